#include "formats/torch_checkpoint.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <set>

#include "base/error.h"
#include "formats/stored_tensor.h"

namespace lockstep::formats {
namespace {

constexpr std::uint64_t kMaxCheckpointIndexBytes = 1 << 20;  // of the pickle, and of the directory
constexpr std::size_t kMaxCheckpointDimensions = 8;

struct TorchStorage {
  std::string_view name;  // as a pickle gives it: the module, a newline and the class
  std::size_t value_bytes;
  std::optional<TensorType> type;
};

constexpr TorchStorage kTorchStorages[] = {
    {"torch\nFloatStorage", 4, TensorType::f32},     {"torch\nHalfStorage", 2, TensorType::f16},
    {"torch\nBFloat16Storage", 2, TensorType::bf16}, {"torch\nLongStorage", 8, std::nullopt},
    {"torch\nIntStorage", 4, std::nullopt},          {"torch\nBoolStorage", 1, std::nullopt}};
constexpr std::string_view kPickledDictionary = "collections\nOrderedDict";
constexpr std::string_view kPickledTensor = "torch._utils\n_rebuild_tensor_v2";
constexpr std::string_view kPickledParameter = "torch._utils\n_rebuild_parameter";

[[noreturn]] void fail_damaged_checkpoint(const File& file, std::string_view how) {
  fail(ErrorKind::invalid_file, "{} is damaged: {}", file.path().string(), how);
}

[[noreturn]] void refuse_checkpoint(const File& file, std::string_view what) {
  fail(ErrorKind::unsupported,
       "{} {}, which is not supported; save its tensors as {} with safetensors.torch.save_file()",
       file.path().string(), what, kSafetensorsFile);
}

/// A part of the file, in memory, which is read from front to back.
class CheckpointBytes {
 public:
  CheckpointBytes(const File& file, std::uint64_t offset, std::uint64_t size) : file_(file) {
    if (offset > file.size() || size > file.size() - offset) {
      fail_damaged_checkpoint(file, "a record lies past its end");
    }
    if (size > kMaxCheckpointIndexBytes) {
      fail(ErrorKind::limit_exceeded, "{} lists its contents in {} bytes; the limit is {}",
           file.path().string(), size, kMaxCheckpointIndexBytes);
    }
    bytes_.resize(size);
    file.read_at(offset, std::as_writable_bytes(std::span(bytes_)));
  }

  std::string_view rest() const { return std::string_view(bytes_).substr(position_); }

  std::string_view take(std::uint64_t count) {
    if (count > rest().size()) fail_damaged_checkpoint(file_, "a record is cut short");
    position_ += count;
    return std::string_view(bytes_).substr(position_ - count, count);
  }

  /// Unsigned and little-endian, in at most 8 bytes.
  std::uint64_t number(std::size_t count) {
    std::uint64_t value = 0;
    std::memcpy(&value, take(count).data(), count);
    return value;
  }

 private:
  const File& file_;
  std::string bytes_;
  std::size_t position_ = 0;
};

struct ZipMember {
  std::uint64_t offset = 0;  // of its bytes in the file
  std::uint64_t size = 0;
};

/// In a field of 32 bits, this says that the value is in a Zip64 record.
constexpr std::uint64_t kSeeZip64 = 0xFFFFFFFF;

CheckpointBytes read_zip_directory(const File& file) {
  // The end record has 22 bytes. torch.save() writes no comment after it.
  CheckpointBytes end(file, file.size() - 22, 22);
  if (end.take(12).substr(0, 4) != "PK\5\6") fail_damaged_checkpoint(file, "its end is missing");
  std::uint64_t size = end.number(4);
  std::uint64_t offset = end.number(4);
  if (size == kSeeZip64 || offset == kSeeZip64) {
    CheckpointBytes locator(file, file.size() - 22 - 12, 8);
    CheckpointBytes long_end(file, locator.number(8), 56);
    long_end.take(40);
    size = long_end.number(8);
    offset = long_end.number(8);
  }
  return {file, offset, size};
}

/// By their names within the archive's one folder.
std::map<std::string, ZipMember> read_zip_members(const File& file) {
  std::map<std::string, ZipMember> members;
  for (CheckpointBytes directory = read_zip_directory(file); !directory.rest().empty();) {
    if (!directory.take(10).starts_with("PK\1\2")) {
      fail_damaged_checkpoint(file, "its directory has a stray record");
    }
    if (directory.number(2) != 0) refuse_checkpoint(file, "is compressed");
    directory.take(8);
    std::uint64_t packed_size = directory.number(4);
    std::uint64_t size = directory.number(4);
    const std::size_t name_bytes = directory.number(2);
    const std::size_t extra_bytes = directory.number(2);
    const std::size_t comment_bytes = directory.number(2);
    directory.take(8);
    std::uint64_t start = directory.number(4);
    const std::string_view name = directory.take(name_bytes);

    const std::size_t before_extras = directory.rest().size();
    if (extra_bytes >= 4 && directory.number(4) % 0x10000 == 1) {  // Zip64's field comes first
      for (std::uint64_t* field : {&size, &packed_size, &start}) {
        if (*field == kSeeZip64) *field = directory.number(8);
      }
    }
    directory.take(extra_bytes + comment_bytes - (before_extras - directory.rest().size()));

    CheckpointBytes header(file, start, 30);
    header.take(26);
    start += 30 + header.number(2);
    start += header.number(2);
    if (start > file.size() || size > file.size() - start) {
      fail_damaged_checkpoint(file, "a member lies past its end");
    }
    members[std::string(name.substr(name.find('/') + 1))] = {start, size};
  }
  return members;
}

/// What a pickle would build. Values refer to each other by their indexes, so nothing recurses.
struct PickledValue {
  enum class Kind { other, integer, text, global, tuple, call, dictionary };

  Kind kind = Kind::other;
  std::uint64_t integer = 0;
  std::string_view text;           // for a call, that of the global that it calls
  std::vector<std::size_t> items;  // a call's one tuple of arguments; keys and values in turn
};

class PickleParser {
 public:
  using Kind = PickledValue::Kind;

  PickleParser(const File& file, ZipMember member)
      : file_(file), bytes_(file, member.offset, member.size) {
    for (int code = next_code(); code != '.'; code = next_code()) apply(code);
    root_ = pop();
  }

  const PickledValue& root() const { return of_kind(root_, Kind::dictionary); }

  const PickledValue& item(const PickledValue& parent, std::size_t index, Kind kind) const {
    if (index >= parent.items.size()) fail_damaged_checkpoint(file_, "its pickle lacks a value");
    return of_kind(parent.items[index], kind);
  }

 private:
  const PickledValue& of_kind(std::size_t index, Kind kind) const {
    if (values_[index].kind != kind) refuse_checkpoint(file_, "is not a dictionary of tensors");
    return values_[index];
  }

  int next_code() { return static_cast<int>(bytes_.number(1)); }

  void push(PickledValue value) {
    stack_.push_back(values_.size());
    values_.push_back(std::move(value));
  }

  std::vector<std::size_t> pop_from(std::size_t depth) {
    if (depth > stack_.size()) fail_damaged_checkpoint(file_, "its pickle lacks a value");
    std::vector<std::size_t> items(stack_.begin() + static_cast<std::ptrdiff_t>(depth),
                                   stack_.end());
    stack_.resize(depth);
    return items;
  }
  std::vector<std::size_t> pop_last(std::size_t count) { return pop_from(stack_.size() - count); }
  std::size_t pop() { return pop_last(1).front(); }
  std::size_t top() { return stack_.emplace_back(pop()); }

  std::vector<std::size_t> pop_to_mark() {
    if (marks_.empty()) fail_damaged_checkpoint(file_, "its pickle lacks a mark");
    const std::size_t depth = marks_.back();
    marks_.pop_back();
    return pop_from(depth);
  }

  void push_global() {
    const std::string_view rest = bytes_.rest();
    const std::string_view name = bytes_.take(rest.find('\n', rest.find('\n') + 1));
    bytes_.take(1);
    if (name != kPickledDictionary && name != kPickledTensor && name != kPickledParameter &&
        std::ranges::count(kTorchStorages, name, &TorchStorage::name) == 0) {
      std::string dotted(name);
      std::ranges::replace(dotted, '\n', '.');
      check_name(file_.path(), dotted);
      refuse_checkpoint(file_, "needs Python's " + dotted);
    }
    push({.kind = Kind::global, .text = name});
  }

  void push_call() {
    const std::size_t arguments = pop();
    const std::string_view callee = of_kind(pop(), Kind::global).text;
    if (callee == kPickledDictionary) return push({.kind = Kind::dictionary});
    push({.kind = Kind::call, .text = callee, .items = {arguments}});
  }

  void push_integer(std::size_t count) {
    if (count > 8) fail_damaged_checkpoint(file_, "its pickle has a number of over 64 bits");
    push({.kind = Kind::integer, .integer = bytes_.number(count)});
  }

  void push_remembered(std::uint64_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) fail_damaged_checkpoint(file_, "its pickle lacks a value");
    stack_.push_back(found->second);
  }

  void add_entries(const std::vector<std::size_t>& entries) {
    of_kind(top(), Kind::dictionary);
    std::vector<std::size_t>& items = values_[top()].items;
    items.insert(items.end(), entries.begin(), entries.end());
  }

  // These are the opcodes of protocol 2 that a state dictionary needs.
  void apply(int code) {
    switch (code) {
      case 0x80: bytes_.take(1); return;  // the protocol's number
      case '(': return marks_.push_back(stack_.size());
      case 'N':
      case 0x88:
      case 0x89: return push({});  // None, True and False
      case 'K': return push_integer(1);
      case 'M': return push_integer(2);
      case 'J': return push_integer(4);
      case 0x8A: return push_integer(bytes_.number(1));
      case 'X': return push({.kind = Kind::text, .text = bytes_.take(bytes_.number(4))});
      case 'c': return push_global();
      case ')': return push({.kind = Kind::tuple});
      case 0x85:
      case 0x86:
      case 0x87: return push({.kind = Kind::tuple, .items = pop_last(code - 0x84)});
      case 't': return push({.kind = Kind::tuple, .items = pop_to_mark()});
      case '}': return push({.kind = Kind::dictionary});
      case 's': return add_entries(pop_last(2));
      case 'u': return add_entries(pop_to_mark());
      case 'R': return push_call();
      case 'Q': return;         // the tuple that identifies a storage stands for it
      case 'b': pop(); return;  // a dictionary's attributes, which are its modules' versions
      case 'q':
      case 'r': memo_[bytes_.number(code == 'q' ? 1 : 4)] = top(); return;
      case 'h':
      case 'j': return push_remembered(bytes_.number(code == 'h' ? 1 : 4));
      default: refuse_checkpoint(file_, fmt::format("has the pickle opcode {:#04x}", code));
    }
  }

  const File& file_;
  CheckpointBytes bytes_;
  std::vector<PickledValue> values_;
  std::vector<std::size_t> stack_;
  std::vector<std::size_t> marks_;  // depths of the stack
  std::map<std::uint64_t, std::size_t> memo_;
  std::size_t root_ = 0;
};

class TorchCheckpoint {
 public:
  using Kind = PickledValue::Kind;

  explicit TorchCheckpoint(std::shared_ptr<const File> file)
      : file_(std::move(file)),
        members_(read_zip_members(*file_)),
        pickle_(*file_, member("data.pkl")) {}

  Safetensors read() const {
    if (members_.contains("byteorder")) {
      const auto [offset, size] = member("byteorder");
      if (CheckpointBytes(*file_, offset, size).rest() != "little") {
        refuse_checkpoint(*file_, "is big-endian");
      }
    }
    Safetensors weights{.files = {file_->path()}};
    std::set<std::string_view> names;
    const PickledValue& entries = pickle_.root();
    for (std::size_t i = 0; i < entries.items.size(); i += 2) {
      const std::string_view name = pickle_.item(entries, i, Kind::text).text;
      check_name(file_->path(), name);
      if (!names.insert(name).second) damaged(name, "appears twice");
      const PickledValue* call = &pickle_.item(entries, i + 1, Kind::call);
      if (call->text == kPickledParameter) {
        call = &pickle_.item(pickle_.item(*call, 0, Kind::tuple), 0, Kind::call);
      }
      if (call->text != kPickledTensor) damaged(name, "is of another class");
      weights.tensors.push_back(read_tensor(name, pickle_.item(*call, 0, Kind::tuple)));
    }
    return weights;
  }

 private:
  [[noreturn]] void damaged(std::string_view tensor, std::string_view how) const {
    fail_damaged_checkpoint(*file_, fmt::format("tensor {} {}", tensor, how));
  }

  ZipMember member(const std::string& name) const {
    const auto found = members_.find(name);
    if (found != members_.end()) return found->second;
    check_name(file_->path(), name);
    fail_damaged_checkpoint(*file_, fmt::format("it lacks the member {}", name));
  }

  std::vector<std::size_t> read_sizes(std::string_view tensor, const PickledValue& tuple) const {
    if (tuple.items.size() > kMaxCheckpointDimensions) damaged(tensor, "has too many dimensions");
    std::vector<std::size_t> sizes(tuple.items.size());
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      sizes[i] = pickle_.item(tuple, i, Kind::integer).integer;
    }
    return sizes;
  }

  // The arguments are the storage, the index of the first value in it, the shape and the strides.
  // A storage is the word "storage", its class and its member's name.
  Tensor read_tensor(std::string_view name, const PickledValue& arguments) const {
    Tensor tensor{.name = std::string(name),
                  .shape = read_sizes(name, pickle_.item(arguments, 2, Kind::tuple))};
    check_shape(*file_, tensor);
    const std::vector<std::size_t> strides =
        read_sizes(name, pickle_.item(arguments, 3, Kind::tuple));
    if (strides.size() != tensor.shape.size()) damaged(name, "has no valid strides");
    std::size_t values = 1;
    for (std::size_t i = strides.size(); i-- > 0; values *= tensor.shape[i]) {
      if (tensor.shape[i] > 1 && strides[i] != values) {
        refuse_checkpoint(*file_, fmt::format("has tensor {} in a strided layout", name));
      }
    }

    const PickledValue& storage = pickle_.item(arguments, 0, Kind::tuple);
    const auto* form = std::ranges::find(
        kTorchStorages, pickle_.item(storage, 1, Kind::global).text, &TorchStorage::name);
    if (form == std::end(kTorchStorages)) damaged(name, "has no valid storage");
    const ZipMember data = member("data/" + std::string(pickle_.item(storage, 2, Kind::text).text));
    const std::uint64_t first = pickle_.item(arguments, 1, Kind::integer).integer;
    const std::uint64_t stored = data.size / form->value_bytes;
    if (first > stored || values > stored - first) damaged(name, "is larger than its storage");

    const std::uint64_t offset = data.offset + first * form->value_bytes;
    if (form->type) {
      tensor.type = *form->type;
      attach_to_file(tensor, file_, offset);
    } else if (form->value_bytes > 1 && is_token_table(tensor)) {
      attach_token_table(tensor, file_, offset, form->value_bytes);
    } else {
      tensor.read = [file = file_, name = tensor.name](std::size_t, std::size_t, std::byte*) {
        fail(ErrorKind::unsupported, "tensor {} in {} holds integers; expected F32, F16 or BF16",
             name, file->path().string());
      };
    }
    return tensor;
  }

  std::shared_ptr<const File> file_;
  std::map<std::string, ZipMember> members_;
  PickleParser pickle_;
};

}  // namespace

Safetensors read_torch_checkpoint(const std::filesystem::path& path) {
  const auto file = std::make_shared<const File>(path);
  const CheckpointBytes start(*file, 0, std::min<std::uint64_t>(file->size(), 4));
  if (start.rest().starts_with('\x80')) refuse_checkpoint(*file, "has the form before PyTorch 1.6");
  if (start.rest() != "PK\3\4") fail_wrong_format(*file, "PyTorch");
  return TorchCheckpoint(file).read();
}

}  // namespace lockstep::formats
