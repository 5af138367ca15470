// A LoRA adapter in the terms of one model's file.
//
// open_adapter() gives a PEFT folder or a GGUF adapter the names and the layout of the base model's
// tensors. describe() then hands each delta to the Linear that is made from its tensor, and
// whatever cuts that Linear up cuts its deltas too. So no runner knows where an adapter came from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/gguf.h"
#include "model/blueprint.h"

namespace lockstep::model {

constexpr int kMaxRank = 4096;

/// A matrix of a model's file: a tensor's name without `.weight`, and the matrix's index if the
/// tensor is a stack, of experts or of heads. Otherwise the index is 0.
using MatrixName = std::pair<std::string, std::size_t>;

constexpr std::string_view kEmbeddingName = "token_embd";
/// A delta may have this name even if the model uses its embedding as the output matrix.
constexpr std::string_view kOutputName = "output";

struct Adapter {
  std::string source;  // the path that errors name
  /// Each has the shape of its matrix. Their `adapter` is not yet filled in.
  std::multimap<MatrixName, Delta> deltas;
  std::vector<std::filesystem::path> files;
};

/// Opens a PEFT folder or a GGUF adapter. One that does not fit `base` is an invalid_argument
/// error, and a setting or tensor that is not implemented is an unsupported one. Both name it.
Adapter open_adapter(const std::filesystem::path& path, const formats::Gguf& base);

/// A hash of the deltas, which reads them all. It is the same on every machine and in every
/// release, because saved results and state files hold it.
std::uint64_t adapter_digest(const Adapter& adapter);

/// All the values of `a` or `b`. One that is not finite is an invalid_file error.
std::vector<float> read_factor(const Tensor& tensor);

/// The delta of `count` of a matrix's rows.
Delta slice_outputs(Delta delta, std::size_t first, std::size_t count);
/// The delta of the transposed matrix.
Delta transposed(Delta delta);

/// Builds an Adapter for the two readers, and holds each delta to the base's shapes.
class AdapterBuilder {
 public:
  AdapterBuilder(std::string source, const formats::Gguf& base);

  const std::string& source() const { return adapter_.source; }
  const formats::Gguf& base() const { return base_; }
  /// The base's tensor `<name>.weight`, or null.
  const Tensor* find(std::string_view name) const;
  /// The tensor that add() would choose for this name, or null.
  const Tensor* find_place(std::string_view name) const;
  bool has_place(std::string_view name) const { return find_place(name) != nullptr; }

  /// `module` is what the adapter's own file calls it. If the base has fused the matrix with
  /// others, the delta is widened to the fused one.
  void add(const MatrixName& name, Delta delta, std::string_view module);
  Adapter finish(std::vector<std::filesystem::path> files);

  /// Throws an error that names the adapter, the base and this reason.
  [[noreturn]] void fail_for_other_base(std::string_view reason) const;
  /// Throws unless `a` and `b` are matrices of one rank.
  void check_factors(const Delta& delta, std::string_view module) const;

 private:
  const formats::Gguf& base_;
  std::map<std::string, const Tensor*, std::less<>> tensors_;
  Adapter adapter_;
};

}  // namespace lockstep::model
