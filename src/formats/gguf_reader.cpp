// Reads the header of a GGUF file, and checks every size and offset in it against the file.

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <set>

#include "base/error.h"
#include "formats/gguf.h"
#include "formats/gguf_layout.h"
#include "formats/stored_tensor.h"
#include "os/file.h"

namespace lockstep::formats {
namespace {

constexpr std::uint64_t kMaxGgufHeaderBytes = std::uint64_t{256} << 20;
constexpr std::uint64_t kMaxGgufKeys = 1 << 16;
constexpr int kMaxGgufArrayDepth = 8;
constexpr std::uint32_t kGgufI32 = 26;
constexpr std::uint32_t kGgufI64 = 27;

constexpr std::pair<std::uint32_t, std::string_view> kForeignGgufTypes[] = {
    {9, "Q8_1"}, {15, "Q8_K"}, {24, "I8"}, {25, "I16"}, {26, "I32"}, {27, "I64"}, {28, "F64"},
};

// Walks the header through a small window. A value is measured that way and then read in one
// piece, so nothing is allocated on the word of a count.
class HeaderCursor {
 public:
  explicit HeaderCursor(const File& file) : file_(file) {}

  std::uint64_t position() const { return position_; }

  template <class T>
  T number() {
    const std::uint64_t start = position_;
    skip(1, sizeof(T));
    if (position_ > window_start_ + window_.size()) {
      window_start_ = start;
      window_.resize(std::min<std::uint64_t>(64 << 10, file_.size() - start));
      file_.read_at(start, window_);
    }
    T value;
    std::memcpy(&value, window_.data() + (start - window_start_), sizeof value);
    return value;
  }

  // Refuses `count` items of `bytes` each unless they could follow.
  void expect(std::uint64_t count, std::uint64_t bytes) const {
    if (count > (file_.size() - position_) / bytes) {
      fail(ErrorKind::invalid_file,
           "{} is cut short or damaged: its header runs past its {} bytes, from offset {}",
           file_.path().string(), file_.size(), position_);
    }
    if (position_ + count * bytes > kMaxGgufHeaderBytes) {
      fail(ErrorKind::limit_exceeded, "the header of {} is larger than the limit of {} bytes",
           file_.path().string(), kMaxGgufHeaderBytes);
    }
  }

  void skip(std::uint64_t count, std::uint64_t bytes) {
    expect(count, bytes);
    position_ += count * bytes;
  }

  std::string bytes_since(std::uint64_t start) const {
    std::string bytes(position_ - start, '\0');
    if (start >= window_start_ && position_ <= window_start_ + window_.size()) {
      std::memcpy(bytes.data(), window_.data() + (start - window_start_), bytes.size());
    } else {
      file_.read_at(start, std::as_writable_bytes(std::span(bytes)));
    }
    return bytes;
  }

 private:
  const File& file_;
  std::uint64_t position_ = 0;
  std::uint64_t window_start_ = 0;
  std::vector<std::byte> window_;
};

// One file: a whole model, or one shard of it.
class GgufFile {
 public:
  explicit GgufFile(const std::filesystem::path& path)
      : file_(std::make_shared<const File>(path)), cursor_(*file_), metadata_(path.string()) {
    read_version();
    tensor_count_ = read_count("tensors", kMaxTensors);
    for (std::uint64_t left = read_count("keys", kMaxGgufKeys); left > 0; --left) {
      const std::string key = read_name();
      if (metadata_.contains(key)) damaged(fmt::format("the key {} appears twice", key));
      metadata_.set_value(key, read_value(key));
    }
  }

  const std::filesystem::path& path() const { return file_->path(); }
  Metadata& metadata() { return metadata_; }

  // Merged files keep the key, with a count of 0.
  std::size_t shard_count() const {
    return std::max<std::size_t>(metadata_.find<std::size_t>("split.count").value_or(1), 1);
  }
  std::size_t shard_index() const {
    return shard_count() == 1 ? 0 : metadata_.get<std::uint16_t>("split.no");
  }

  std::vector<Tensor> describe_tensors() {
    std::vector<Tensor> tensors;
    for (std::uint64_t i = 0; i < tensor_count_; ++i) {
      tensors.push_back(read_description());
      tensors.back().read = [](std::size_t, std::size_t, std::byte*) {
        fail(ErrorKind::invalid_file, "only the header of the GGUF file is there");
      };
      cursor_.skip(1, sizeof(std::uint64_t));  // the offset
    }
    return tensors;
  }

  void append_tensors(std::vector<Tensor>& tensors) {
    std::vector<std::pair<std::uint64_t, std::size_t>> places;  // an offset and an index
    for (std::uint64_t i = 0; i < tensor_count_; ++i) {
      tensors.push_back(read_description());
      places.emplace_back(cursor_.number<std::uint64_t>(), tensors.size() - 1);
    }
    std::sort(places.begin(), places.end());

    const std::uint64_t alignment = gguf_alignment(metadata_);
    const std::uint64_t data_start = align_up(cursor_.position(), alignment);
    std::uint64_t end = 0;
    for (const auto& [offset, index] : places) {
      Tensor& tensor = tensors[index];
      const std::uint64_t start = data_start + offset;
      if (offset % alignment != 0 || start < offset) {
        damaged(fmt::format("tensor {} is at offset {}; expected a multiple of {} in the file",
                            tensor.name, offset, alignment));
      }
      if (start < end) damaged(fmt::format("tensor {} overlaps another", tensor.name));
      end = start + attach(tensor, start);
    }
    // Writers pad the last tensor fully or not at all.
    if (file_->size() > end && file_->size() < align_up(end, alignment)) {
      fail(ErrorKind::invalid_file, "{} is cut short: it has {} bytes; expected {}",
           path().string(), file_->size(), align_up(end, alignment));
    }
  }

 private:
  [[noreturn]] void damaged(std::string_view how) const {
    fail(ErrorKind::invalid_file, "{} is damaged: {}", path().string(), how);
  }

  // Returns how many bytes the tensor takes in the file.
  std::uint64_t attach(Tensor& tensor, std::uint64_t start) const {
    const auto table = id_bytes_.find(tensor.name);
    const bool is_table = table != id_bytes_.end() && is_token_table(tensor);
    const std::uint64_t bytes = is_table ? tensor.columns() * table->second : tensor.bytes();
    check_extent(*file_, tensor.name, start, bytes);
    if (is_table) {
      attach_token_table(tensor, file_, start, table->second);
    } else {
      attach_to_file(tensor, file_, start);
    }
    return bytes;
  }

  void read_version() {
    if (file_->size() < kGgufMagic.size()) fail_wrong_format(*file_, "GGUF");
    cursor_.number<std::uint32_t>();
    if (cursor_.bytes_since(0) != kGgufMagic) fail_wrong_format(*file_, "GGUF");
    const auto version = cursor_.number<std::uint32_t>();
    if (version == 2U << 24 || version == 3U << 24) {
      fail(ErrorKind::unsupported, "{} is big-endian GGUF, which is not supported",
           path().string());
    }
    if (version != 2 && version != 3) {
      fail(ErrorKind::unsupported, "{} is GGUF version {}; versions 2 and 3 are supported",
           path().string(), version);
    }
  }

  std::uint64_t read_count(std::string_view what, std::uint64_t limit) {
    const auto count = cursor_.number<std::uint64_t>();
    if (count > limit) {
      fail(ErrorKind::limit_exceeded, "{} claims {} {}; the limit is {}", path().string(), count,
           what, limit);
    }
    return count;
  }

  std::string read_name() {
    const std::uint64_t length = read_count("bytes for a name", kMaxNameBytes);
    cursor_.skip(length, 1);
    std::string name = cursor_.bytes_since(cursor_.position() - length);
    check_name(path(), name);
    return name;
  }

  ValueType read_value_type(std::string_view key) {
    const auto type = cursor_.number<std::uint32_t>();
    if (type > static_cast<std::uint32_t>(ValueType::f64)) {
      damaged(fmt::format("the key {} has the unknown type {}", key, type));
    }
    return static_cast<ValueType>(type);
  }

  MetadataValue read_value(std::string_view key) {
    MetadataValue value{.type = read_value_type(key)};
    if (value.type == ValueType::array) {
      value.is_array = true;
      value.type = read_value_type(key);
      value.count = cursor_.number<std::uint64_t>();
    }
    const std::uint64_t start = cursor_.position();
    skip_elements(key, value.type, value.count, 1);
    value.encoded = cursor_.bytes_since(start);
    return value;
  }

  void skip_elements(std::string_view key, ValueType type, std::uint64_t count, int depth) {
    if (value_bytes(type) != 0) return cursor_.skip(count, value_bytes(type));
    if (depth > kMaxGgufArrayDepth) {
      fail(ErrorKind::limit_exceeded, "{} in {} nests deeper than {} arrays", key, path().string(),
           kMaxGgufArrayDepth);
    }
    cursor_.expect(count, sizeof(std::uint64_t));
    for (; count > 0; --count) {
      if (type == ValueType::string) {
        cursor_.skip(cursor_.number<std::uint64_t>(), 1);
      } else {
        const ValueType inner = read_value_type(key);
        skip_elements(key, inner, cursor_.number<std::uint64_t>(), depth + 1);
      }
    }
  }

  TensorType read_tensor_type(const Tensor& tensor) {
    const auto number = cursor_.number<std::uint32_t>();
    if ((number == kGgufI32 || number == kGgufI64) && is_token_table(tensor)) {
      id_bytes_[tensor.name] = number == kGgufI64 ? 8 : 4;
      return TensorType::f32;
    }
    for (const TypeInfo& info : kTensorTypes) {
      if (static_cast<std::uint32_t>(info.type) == number) return info.type;
    }
    std::string name = std::to_string(number);
    for (const auto& [foreign, foreign_name] : kForeignGgufTypes) {
      if (foreign == number) name = foreign_name;
    }
    fail(ErrorKind::unsupported, "tensor {} in {} has type {}, which is not supported", tensor.name,
         path().string(), name);
  }

  Tensor read_description() {
    Tensor tensor{.name = read_name()};
    const auto dimensions = cursor_.number<std::uint32_t>();
    if (dimensions > kMaxGgufDimensions) {
      damaged(fmt::format("tensor {} has {} dimensions; expected at most {}", tensor.name,
                          dimensions, kMaxGgufDimensions));
    }
    tensor.shape.resize(dimensions);
    std::generate(tensor.shape.rbegin(), tensor.shape.rend(),
                  [&] { return cursor_.number<std::uint64_t>(); });
    check_shape(*file_, tensor);
    tensor.type = read_tensor_type(tensor);
    const TypeInfo& info = type_info(tensor.type);
    if (tensor.columns() % info.block_values != 0) {
      damaged(fmt::format("tensor {} has {} columns; {} needs a multiple of {}", tensor.name,
                          tensor.columns(), info.name, info.block_values));
    }
    return tensor;
  }

  std::shared_ptr<const File> file_;
  HeaderCursor cursor_;
  Metadata metadata_;
  std::uint64_t tensor_count_ = 0;
  std::map<std::string, std::size_t> id_bytes_;  // of a value, for each table of integers
};

// Looks beside the name that was given, never beside the target of a link: in the hub's cache the
// targets are named by their hashes.
std::unique_ptr<GgufFile> open_sibling(const GgufFile& known, std::size_t index) {
  const std::size_t count = known.shard_count();
  const auto name = ShardName::parse(known.path().filename().string());
  if (count > kMaxShards) {
    fail(ErrorKind::limit_exceeded, "{} claims {} shards; the limit is {}", known.path().string(),
         count, kMaxShards);
  }
  if (!name || name->count != count || name->number != known.shard_index() + 1) {
    fail(ErrorKind::invalid_file,
         "{0} is shard {1} of {2}; to find the others its name must end in -{1:05}-of-{2:05}.gguf",
         known.path().string(), known.shard_index() + 1, count);
  }
  auto shard = std::make_unique<GgufFile>(known.path().parent_path() / name->sibling(index + 1));
  if (shard->shard_index() != index || shard->shard_count() != count) {
    fail(ErrorKind::invalid_file, "{} says that it is shard {} of {}; expected {} of {}",
         shard->path().string(), shard->shard_index() + 1, shard->shard_count(), index + 1, count);
  }
  return shard;
}

std::unique_ptr<GgufFile> open_first_shard(const std::filesystem::path& path) {
  auto given = std::make_unique<GgufFile>(path);
  return given->shard_index() == 0 ? std::move(given) : open_sibling(*given, 0);
}

Metadata without_split_keys(Metadata metadata) {
  for (const char* key : {"split.no", "split.count", "split.tensors.count"}) metadata.erase(key);
  return metadata;
}

}  // namespace

Metadata read_gguf_metadata(const std::filesystem::path& path) {
  return without_split_keys(std::move(open_first_shard(path)->metadata()));
}

Gguf read_gguf_start(const std::filesystem::path& path) {
  GgufFile file(path);
  Gguf model{.tensors = file.describe_tensors()};
  if (file.shard_count() > 1) model.tensors.clear();
  model.metadata = without_split_keys(std::move(file.metadata()));
  return model;
}

Gguf read_gguf(const std::filesystem::path& path) {
  const auto first = open_first_shard(path);
  Gguf model{.files = {first->path()}};
  first->append_tensors(model.tensors);
  for (std::size_t index = 1; index < first->shard_count(); ++index) {
    const auto shard = open_sibling(*first, index);
    shard->append_tensors(model.tensors);
    model.files.push_back(shard->path());
  }

  const auto promised = first->metadata().find<std::size_t>("split.tensors.count");
  if (first->shard_count() > 1 && promised && *promised != model.tensors.size()) {
    fail(ErrorKind::invalid_file, "the shards of {} hold {} tensors; expected {}", path.string(),
         model.tensors.size(), *promised);
  }
  std::set<std::string_view> names;
  for (const Tensor& tensor : model.tensors) {
    if (!names.insert(tensor.name).second) {
      fail(ErrorKind::invalid_file, "{} is damaged: tensor {} appears twice", path.string(),
           tensor.name);
    }
  }
  model.metadata = without_split_keys(std::move(first->metadata()));
  return model;
}

}  // namespace lockstep::formats
