#include "formats/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <tuple>
#include <unordered_map>

#include "base/error.h"
#include "base/json.h"
#include "formats/stored_tensor.h"
#include "os/entry.h"
#include "os/file.h"

namespace lockstep::formats {
namespace {

constexpr std::uint64_t kMaxSafetensorsHeaderBytes = 32 << 20;
constexpr std::size_t kMaxSafetensorsDimensions = 8;

void check_count(const std::filesystem::path& path, std::string_view what, std::size_t count,
                 std::size_t limit) {
  if (count > limit) {
    fail(ErrorKind::limit_exceeded, "{} has {} {}; the limit is {}", path.string(), count, what,
         limit);
  }
}

// A 64-bit length, that much JSON, and then the tensors with no gap between them.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::filesystem::path& path)
      : file_(std::make_shared<const File>(path)) {}

  Safetensors read() {
    const Json header = read_header();
    check_count(file_->path(), "tensors", header.size(), kMaxTensors);
    std::vector<Tensor> tensors;
    for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
      if (name != "__metadata__") tensors.push_back(read_entry(name, entry));
    }
    check_coverage();
    return {std::move(tensors), {file_->path()}, std::move(unscaled_fp8_), std::move(bytes_)};
  }

 private:
  [[noreturn]] void damaged(std::string_view tensor, std::string_view how) const {
    fail(ErrorKind::invalid_file, "{} is damaged: tensor {} {}", file_->path().string(), tensor,
         how);
  }

  Json read_header() {
    struct [[gnu::packed]] {
      std::uint64_t length;
      char first;
    } start{};
    if (file_->size() >= sizeof start) {
      file_->read_at(0, std::as_writable_bytes(std::span(&start, 1)));
    }
    const std::uint64_t length = start.length;
    // Text that happens to have a brace there gives a length of petabytes.
    if (start.first != '{' || length >> 48 != 0) fail_wrong_format(*file_, "safetensors");
    check_count(file_->path(), "bytes of header", length, kMaxSafetensorsHeaderBytes);
    data_start_ = sizeof length + length;
    if (data_start_ > file_->size()) {
      fail(ErrorKind::invalid_file, "{} is cut short: it has {} bytes, but its header needs {}",
           file_->path().string(), file_->size(), data_start_);
    }
    std::string text(length, '\0');
    file_->read_at(sizeof length, std::as_writable_bytes(std::span(text)));
    return parse_json(text, "the header of " + file_->path().string(), ErrorKind::invalid_file);
  }

  std::vector<std::size_t> read_sizes(std::string_view tensor, const Json& entry,
                                      const char* field) const {
    const auto list = entry.find(field);
    if (list == entry.end() || !list->is_array() || list->size() > kMaxSafetensorsDimensions ||
        !std::all_of(list->begin(), list->end(), std::mem_fn(&Json::is_number_unsigned))) {
      damaged(tensor, fmt::format("has no valid {}", field));
    }
    return list->get<std::vector<std::size_t>>();
  }

  Tensor read_entry(const std::string& name, const Json& entry) {
    check_name(file_->path(), name);
    Tensor tensor{.name = name, .shape = read_sizes(name, entry, "shape")};
    check_shape(*file_, tensor);
    const auto offsets = read_sizes(name, entry, "data_offsets");
    if (offsets.size() != 2 || offsets[0] > offsets[1] || data_start_ + offsets[1] < offsets[1]) {
      damaged(name, "has no valid data_offsets");
    }
    const std::uint64_t start = data_start_ + offsets[0];
    const std::uint64_t size = offsets[1] - offsets[0];
    check_extent(*file_, name, start, size);
    extents_.emplace_back(start, size, name);

    const auto dtype = entry.find("dtype");
    if (dtype == entry.end() || !dtype->is_string()) damaged(name, "has no valid dtype");
    const auto& type_name = dtype->get_ref<const std::string&>();
    check_name(file_->path(), type_name);
    for (const TensorType type : {TensorType::f32, TensorType::f16, TensorType::bf16}) {
      if (type_info(type).name != type_name) continue;
      tensor.type = type;
      if (tensor.bytes() != size) {
        damaged(name, fmt::format("has {} bytes; its shape needs {}", size, tensor.bytes()));
      }
      attach_to_file(tensor, file_, start);
      return tensor;
    }
    if ((type_name == "I64" || type_name == "I32") && is_token_table(tensor)) {
      const std::size_t value_bytes = type_name == "I64" ? 8 : 4;
      if (tensor.columns() * value_bytes != size) damaged(name, "does not have its shape's size");
      attach_token_table(tensor, file_, start, value_bytes);
      return tensor;
    }
    if (type_name == "F8_E4M3" || type_name == "F8_E8M0" || type_name == "U8") {
      const std::size_t values = tensor.rows() * tensor.columns();
      if (values != size) {
        damaged(name, fmt::format("has {} bytes; its shape needs {}", size, values));
      }
      if (type_name == "F8_E4M3") {
        unscaled_fp8_.push_back({name, TensorType::f8_e4m3, tensor.shape, {}});
        attach_to_file(unscaled_fp8_.back(), file_, start);
      } else {
        bytes_.push_back({name, tensor.shape, file_, start});
      }
    }
    // No type is narrower than four bits, so a caller's buffer stays in proportion to the file.
    if (tensor.rows() * tensor.columns() / 2 > size) damaged(name, "is smaller than its shape");
    tensor.read = [file = file_, name, type_name](std::size_t, std::size_t, std::byte*) {
      fail(ErrorKind::unsupported,
           "tensor {} in {} has type {}; F32, F16, BF16 and scaled F8_E4M3 matrices are supported",
           name, file->path().string(), type_name);
    };
    return tensor;
  }

  // This also finds a name that is given twice, since only its last entry is seen.
  void check_coverage() {
    std::sort(extents_.begin(), extents_.end());
    std::uint64_t end = data_start_;
    for (const auto& [start, size, name] : extents_) {
      if (start != end) damaged(name, start < end ? "overlaps another" : "follows a gap");
      end = start + size;
    }
    if (end != file_->size()) {
      fail(ErrorKind::invalid_file, "{} is damaged: {} bytes follow its last tensor",
           file_->path().string(), file_->size() - end);
    }
  }

  std::shared_ptr<const File> file_;
  std::uint64_t data_start_ = 0;
  std::vector<std::tuple<std::uint64_t, std::uint64_t, std::string_view>> extents_;
  std::vector<Tensor> unscaled_fp8_;
  std::vector<ByteTensor> bytes_;
};

template <class Named>
std::unordered_map<std::string_view, const Named*> index_by_name(const std::vector<Named>& list) {
  std::unordered_map<std::string_view, const Named*> index;
  for (const Named& entry : list) index[entry.name] = &entry;
  return index;
}

Safetensors read_indexed_shards(const std::filesystem::path& folder) {
  Safetensors model;
  for (const auto& [shard, names] : read_safetensors_index(folder / kSafetensorsIndex)) {
    const std::filesystem::path& path = model.files.emplace_back(folder / shard);
    const Safetensors stored = SafetensorsFile(path).read();
    const auto by_name = index_by_name(stored.tensors);
    const auto fp8_by_name = index_by_name(stored.unscaled_fp8);
    const auto bytes_by_name = index_by_name(stored.bytes);
    for (const std::string& name : names) {
      if (!by_name.contains(name)) {
        fail(ErrorKind::invalid_file, "{} lacks tensor {}, which {} assigns to it", path.string(),
             name, kSafetensorsIndex);
      }
      model.tensors.push_back(*by_name.at(name));
      if (fp8_by_name.contains(name)) model.unscaled_fp8.push_back(*fp8_by_name.at(name));
      if (bytes_by_name.contains(name)) model.bytes.push_back(*bytes_by_name.at(name));
    }
  }
  return model;
}

}  // namespace

std::map<std::string, std::vector<std::string>> read_safetensors_index(
    const std::filesystem::path& path) {
  const Json index = parse_json(read_text_file(path, kMaxSafetensorsHeaderBytes), path.string(),
                                ErrorKind::invalid_file);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || map->empty()) {
    fail(ErrorKind::invalid_file, "{} has no weight_map", path.string());
  }
  check_count(path, "tensors", map->size(), kMaxTensors);
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& [name, shard] : map->get_ref<const Json::object_t&>()) {
    check_name(path, name);
    if (!shard.is_string() || !is_inner_path(shard.get_ref<const std::string&>())) {
      fail(ErrorKind::invalid_file,
           "{} assigns tensor {} to {:.200}; expected a file in its folder", path.string(), name,
           dump_json(shard));
    }
    shards[shard.get<std::string>()].push_back(name);
  }
  check_count(path, "shards", shards.size(), kMaxShards);
  return shards;
}

Safetensors read_safetensors(const std::filesystem::path& path) {
  if (!is_directory(path)) return SafetensorsFile(path).read();
  const auto has = [&](std::string_view name) {
    return is_link(path / name) || exists(path / name);
  };
  if (has(kSafetensorsFile)) return SafetensorsFile(path / kSafetensorsFile).read();
  if (has(kSafetensorsIndex)) return read_indexed_shards(path);
  fail(ErrorKind::not_found, "{} has neither {} nor {}{}", path.string(), kSafetensorsFile,
       kSafetensorsIndex, has("pytorch_model.bin") ? "; pytorch_model.bin cannot be read" : "");
}

}  // namespace lockstep::formats
