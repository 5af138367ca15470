// What the readers of both file formats share.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "formats/tensor.h"
#include "os/file.h"

namespace lockstep::formats {

constexpr std::size_t kMaxTensors = std::size_t{1} << 18;
constexpr std::size_t kMaxShards = 1000;
constexpr std::size_t kMaxNameBytes = 1024;

/// How the names end of the single values that a matrix's inputs and outputs are clamped to.
constexpr std::string_view kClampBoundEndings[] = {".input_min", ".input_max", ".output_min",
                                                   ".output_max"};

/// Refuses a key or tensor name that could not be shown in a message: one that is empty, long, not
/// UTF-8, or has control characters.
void check_name(const std::filesystem::path& file, std::string_view name);

/// Whether `name` is a plain relative path that cannot lead out of the folder it is joined to.
bool is_inner_path(std::string_view name);

/// Refuses a shape so large that sizes computed from it could overflow.
void check_shape(const File& file, const Tensor& tensor);

/// Refuses `size` bytes at `offset` unless they are all in the file.
void check_extent(const File& file, std::string_view tensor, std::uint64_t offset,
                  std::uint64_t size);

/// Makes `tensor` read from `offset` in `file`. A value that is not finite is then an error,
/// except in a clamp's bound, which is infinite if nothing is clamped and which its user checks.
void attach_to_file(Tensor& tensor, std::shared_ptr<const File> file, std::uint64_t offset);

/// Whether it is a drafter's list of token ids. Those are the only integers that are ever read.
bool is_token_table(const Tensor& tensor);

/// Makes `tensor` read signed integers of 4 or 8 bytes as F32. One that a float cannot hold exactly
/// is then an error.
void attach_token_table(Tensor& tensor, std::shared_ptr<const File> file, std::uint64_t offset,
                        std::size_t value_bytes);

/// Says that the file is not of `format`, and what it looks like instead.
[[noreturn]] void fail_wrong_format(const File& file, std::string_view format);

}  // namespace lockstep::formats
