#include "formats/stored_tensor.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "formats/quant.h"
#include "formats/unaligned.h"
#include "os/entry.h"

namespace lockstep::formats {
namespace {

std::string_view describe_content(std::string_view start) {
  if (start.empty()) return "it is empty";
  if (start.starts_with("GGUF")) return "it is a GGUF file";
  if (start.starts_with("PK\3\4")) return "it is a zip archive, such as a PyTorch checkpoint";
  if (start.size() > 9 && start.substr(7, 3) == std::string_view("\0{\"", 3)) {
    return "it is a safetensors file, which is loaded by naming its folder";
  }
  start.remove_prefix(std::min(start.find_first_not_of("\xEF\xBB\xBF \t\r\n"), start.size()));
  if (start.starts_with("version https://git-lfs")) {
    return "it is a Git LFS pointer; run `git lfs pull` to fetch the real file";
  }
  if (start.starts_with('<')) return "it is an HTML page, probably from a failed download";
  return "it does not start like one";
}

bool is_plain_name(std::string_view name) {
  const auto is_control = [](unsigned char byte) { return byte < 0x20 || byte == 0x7F; };
  return !name.empty() && name.size() <= kMaxNameBytes && valid_utf8_length(name) == name.size() &&
         std::none_of(name.begin(), name.end(), is_control);
}

bool is_clamp_bound(const Tensor& tensor) {
  return tensor.rows() * tensor.columns() == 1 &&
         std::ranges::any_of(kClampBoundEndings, [&](std::string_view ending) {
           return tensor.name.ends_with(ending);
         });
}

}  // namespace

bool is_inner_path(std::string_view name) {
  const std::string enclosed = fmt::format("/{}/", name);
  const auto has = [&](std::string_view part) { return enclosed.find(part) != std::string::npos; };
  const bool has_drive = name.size() > 1 && name[1] == ':';  // As Windows would read it.
  const auto stays_inside = [](std::string_view part) {
    return part == "." || is_entry_name(part);
  };
  return is_plain_name(name) && !has("//") && !has("\\") && !has_drive &&
         std::ranges::all_of(words(name, "/"), stays_inside);
}

void check_name(const std::filesystem::path& file, std::string_view name) {
  if (!is_plain_name(name)) {
    fail(ErrorKind::invalid_file,
         "{} is damaged: it has a name of {} bytes; expected 1 to {} bytes of plain text",
         file.string(), name.size(), kMaxNameBytes);
  }
}

void check_shape(const File& file, const Tensor& tensor) {
  std::size_t room = std::size_t{1} << 48;
  for (const std::size_t size : tensor.shape) room /= std::max<std::size_t>(size, 1);
  if (room == 0) {
    fail(ErrorKind::invalid_file, "{} is damaged: tensor {} has more than 2^48 values",
         file.path().string(), tensor.name);
  }
}

void check_extent(const File& file, std::string_view tensor, std::uint64_t offset,
                  std::uint64_t size) {
  if (offset > file.size() || size > file.size() - offset) {
    fail(ErrorKind::invalid_file,
         "{} is cut short: it has {} bytes, but tensor {} needs {} from offset {}",
         file.path().string(), file.size(), tensor, size, offset);
  }
}

void attach_to_file(Tensor& tensor, std::shared_ptr<const File> file, std::uint64_t offset) {
  tensor.read = [file = std::move(file), offset, name = tensor.name, type = tensor.type,
                 columns = tensor.columns(), is_bound = is_clamp_bound(tensor)](
                    std::size_t first, std::size_t count, std::byte* out) {
    const std::size_t bytes = row_bytes(type, columns);
    file->read_at(offset + first * bytes, {out, count * bytes});
    if (!is_bound && !all_finite(type, out, count * columns)) {
      fail(ErrorKind::invalid_file, "tensor {} in {} has a value that is not finite", name,
           file->path().string());
    }
  };
}

bool is_token_table(const Tensor& tensor) {
  return tensor.shape.size() == 1 &&
         (contains(tensor.name, "d2t") || contains(tensor.name, "ordering"));
}

void attach_token_table(Tensor& tensor, std::shared_ptr<const File> file, std::uint64_t offset,
                        std::size_t value_bytes) {
  tensor.type = TensorType::f32;
  tensor.read = [file = std::move(file), offset, value_bytes, name = tensor.name,
                 columns = tensor.columns()](std::size_t, std::size_t rows, std::byte* out) {
    constexpr std::int64_t kLargestExact = 1 << 24;
    std::vector<std::byte> stored(rows * columns * value_bytes);  // the table is one row
    file->read_at(offset, stored);
    for (std::size_t i = 0; i < rows * columns; ++i) {
      const std::int64_t id = value_bytes == 8 ? load_unaligned<std::int64_t>(stored.data(), i)
                                               : load_unaligned<std::int32_t>(stored.data(), i);
      if (id < -kLargestExact || id > kLargestExact) {
        fail(ErrorKind::invalid_file, "tensor {} in {} has the value {}, which is no token's id",
             name, file->path().string(), id);
      }
      const auto value = static_cast<float>(id);
      std::memcpy(out + i * sizeof value, &value, sizeof value);
    }
  };
}

void fail_wrong_format(const File& file, std::string_view format) {
  std::string start(std::min<std::uint64_t>(file.size(), 256), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(start)));
  fail(ErrorKind::invalid_file, "{} is not a {} file: {}", file.path().string(), format,
       describe_content(start));
}

}  // namespace lockstep::formats
