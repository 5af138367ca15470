#include "model/import/reader.h"

#include <fmt/format.h>

#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "formats/transform.h"
#include "formats/unknown_key.h"
#include "model/import/key_check.h"

namespace lockstep::model {

struct Reader::State {
  const formats::Metadata& metadata;
  std::string architecture;
  std::map<std::string, const Tensor*> tensors;
  std::set<std::string> unused;
  std::set<std::string> read_keys;
  RopeOptions rope;
  bool has_read_rope = false;
  std::span<const Adapter> adapters;
  std::set<MatrixName> adapted;  // those whose deltas were asked for
};

Reader::Reader(const ModelFile& file, RopeOptions rope, std::span<const Adapter> adapters)
    : state_(std::make_shared<State>(
          State{.metadata = file.metadata,
                .architecture = file.metadata.get<std::string>("general.architecture"),
                .rope = std::move(rope),
                .adapters = adapters})) {
  for (const Tensor& entry : file.tensors) {
    state_->tensors.emplace(entry.name, &entry);
    state_->unused.insert(entry.name);
  }
}

Reader Reader::layer(int index) const {
  Reader result = *this;
  result.layer_ = index;
  result.prefix_ = fmt::format("blk.{}.", index);
  return result;
}

Reader Reader::within(std::string prefix) const {
  Reader result = *this;
  result.prefix_ = std::move(prefix);
  return result;
}

Reader Reader::under(std::string_view section) const {
  Reader result = *this;
  result.section_ = fmt::format("{}.", section);
  return result;
}

const std::string& Reader::architecture() const { return state_->architecture; }

const std::string& Reader::source() const { return state_->metadata.source(); }

const formats::Metadata& Reader::metadata() const { return state_->metadata; }

const RopeOptions& Reader::rope_options() const {
  state_->has_read_rope = true;
  return state_->rope;
}

std::string Reader::full_key(std::string_view key) const {
  return stored_key(state_->metadata, state_->architecture, section_ + std::string(key));
}

bool Reader::has_key(std::string_view key) const {
  return state_->metadata.contains(full_key(key));
}

bool Reader::is_list(std::string_view key) const {
  return has_key(key) && state_->metadata.value(full_key(key))->is_array;
}

template <class T>
T Reader::element(std::string_view key) const {
  state_->read_keys.insert(full_key(key));
  if (layer_ < 0 || !is_list(key)) return state_->metadata.get<T>(full_key(key));
  const std::uint64_t size = state_->metadata.value(full_key(key))->count;
  if (size <= static_cast<std::uint64_t>(layer_) || size > kMaxLayers) {
    reject(key, fmt::format("a list of {}", size), "one value for each layer");
  }
  return state_->metadata.get_array<T>(full_key(key))[layer_];
}

int Reader::integer(std::string_view key, int min, int max) const {
  const auto value = element<std::int64_t>(key);
  if (value < min || value > max) {
    reject(key, fmt::to_string(value), fmt::format("an integer from {} to {}", min, max));
  }
  return static_cast<int>(value);
}

int Reader::count(std::string_view key, int max, int fallback) const {
  if (has_key(key)) return count(key, max);
  if (fallback < 1 || fallback > max) {
    reject(key, "missing", fmt::format("an integer from 1 to {}", max));
  }
  return fallback;
}

float Reader::positive(std::string_view key) const {
  const auto value = element<float>(key);
  if (!std::isfinite(value) || value <= 0) reject(key, fmt::to_string(value), "a number above 0");
  return value;
}

float Reader::positive(std::string_view key, float fallback) const {
  return has_key(key) ? positive(key) : fallback;
}

float Reader::number(std::string_view key, float fallback) const {
  return has_key(key) ? element<float>(key) : fallback;
}

std::vector<float> Reader::numbers(std::string_view key, std::size_t count) const {
  state_->read_keys.insert(full_key(key));
  std::vector<float> values = state_->metadata.get_array<float>(full_key(key));
  if (values.size() != count) {
    reject(key, fmt::format("a list of {}", values.size()), fmt::format("{} numbers", count));
  }
  return values;
}

bool Reader::flag(std::string_view key, bool fallback) const {
  return has_key(key) ? element<bool>(key) : fallback;
}

std::string Reader::text(std::string_view key, std::string_view fallback) const {
  return has_key(key) ? element<std::string>(key) : std::string(fallback);
}

void Reader::allow_only(std::string_view key, float value) const {
  const float found = number(key, value);
  if (found != value) {
    reject(key, fmt::to_string(found), fmt::to_string(value), ErrorKind::unsupported);
  }
}

void Reader::reject_for_every_runner(std::string_view key, std::string_view reason) const {
  throw formats::UnknownKey(state_->metadata, full_key(key), reason);
}

void Reader::reject(std::string_view key, std::string_view value, std::string_view expected,
                    ErrorKind kind) const {
  fail(kind, "{}: {} is {:.200}{}; expected {}", source(), full_key(key), value,
       kind == ErrorKind::unsupported ? ", which is not supported" : "", expected);
}

bool Reader::has(std::string_view name) const {
  return state_->tensors.contains(prefix_ + std::string(name));
}

const Tensor& Reader::find(std::string_view name) const {
  const auto found = state_->tensors.find(prefix_ + std::string(name));
  if (found == state_->tensors.end()) {
    fail(ErrorKind::invalid_file, "{}: the tensor {}{} is missing", source(), prefix_, name);
  }
  return *found->second;
}

std::size_t Reader::rows(std::string_view name) const { return find(name).rows(); }

Shape Reader::stored_shape(std::string_view name) const {
  const Tensor& found = find(name);
  return found.shape.empty() ? Shape{1} : found.shape;
}

Tensor Reader::tensor(std::string_view name, const Shape& shape) const {
  const Tensor& found = find(name);
  state_->unused.erase(found.name);
  return with_shape(found, shape, source());
}

Tensor Reader::vector(std::string_view name, int size) const {
  const Tensor stored = tensor(name, find(name).shape);
  return with_shape(formats::retype(flatten_rows(stored, 1), formats::TensorType::f32),
                    shape_of(size), source());
}

Tensor Reader::optional_tensor(std::string_view name, const Shape& shape) const {
  return has(name) ? tensor(name, shape) : Tensor{};
}

std::vector<float> Reader::scales(std::string_view name, int count) const {
  optional_tensor(fmt::format("{}.input_scale", name), shape_of(count));
  if (name == "attn_k" || name == "attn_qkv" || name == "attn_kv_a_mqa") {
    optional_tensor("attn_k.k_scale", {1});
    optional_tensor("attn_v.v_scale", {1});
  }
  const Tensor factors = optional_tensor(fmt::format("{}.scale", name), shape_of(count));
  return factors ? formats::to_floats(factors) : std::vector<float>(count, 1);
}

std::vector<Delta> Reader::deltas(std::string_view name, std::size_t index) const {
  std::vector<Delta> found;
  if (state_->adapters.empty()) return found;
  const MatrixName& matrix = *state_->adapted.emplace(prefix_ + std::string(name), index).first;
  for (int id = 0; id < std::ssize(state_->adapters); ++id) {
    const auto [first, end] = state_->adapters[id].deltas.equal_range(matrix);
    for (auto entry = first; entry != end; ++entry) found.emplace_back(entry->second).adapter = id;
  }
  return found;
}

Linear Reader::linear(std::string_view name, int outputs, int inputs) const {
  Linear result = unbiased(name, outputs, inputs);
  result.bias = optional_tensor(fmt::format("{}.bias", name), shape_of(outputs));
  // A bias is sliced by value when a fused projection is split, and blocks would not allow that.
  if (result.bias) result.bias = formats::retype(result.bias, formats::TensorType::f32);
  return result;
}

Linear Reader::unbiased(std::string_view name, int outputs, int inputs) const {
  return {.weight = tensor(fmt::format("{}.weight", name), shape_of(outputs, inputs)),
          .scale = scales(name, 1).front(),
          .deltas = deltas(name)};
}

Norm Reader::rms_norm(std::string_view name, int width) const {
  return {.kind = NormKind::rms,
          .weight = tensor(fmt::format("{}.weight", name), shape_of(width)),
          .epsilon = positive("attention.layer_norm_rms_epsilon")};
}

Norm Reader::layer_norm(std::string_view name, int width) const {
  return {.kind = NormKind::layer,
          .weight = tensor(fmt::format("{}.weight", name), shape_of(width)),
          .bias = tensor(fmt::format("{}.bias", name), shape_of(width)),
          .epsilon = positive("attention.layer_norm_epsilon")};
}

void Reader::pass_over() const {
  std::erase_if(state_->unused, [&](const std::string& name) { return name.starts_with(prefix_); });
}

void Reader::check_tensors_used() const {
  if (state_->unused.empty()) return;
  fail(ErrorKind::unsupported, "{}: the tensor {} is no part of the {} models that Lockstep runs",
       source(), *state_->unused.begin(), architecture());
}

void Reader::finish() const {
  check_tensors_used();
  for (const Adapter& adapter : state_->adapters) {
    for (const auto& [matrix, delta] : adapter.deltas) {
      if (state_->adapted.contains(matrix)) continue;
      fail(ErrorKind::unsupported, "{}: LoRA on {}.weight is not supported in {} models",
           adapter.source, matrix.first, architecture());
    }
  }
  check_unread_keys(state_->metadata, state_->architecture, state_->read_keys);
  if (!state_->has_read_rope && state_->rope != RopeOptions()) {
    notify(LogLevel::warning, "the rope options have no effect on {} models", architecture());
  }
}

Linear with_outputs(const Linear& linear, const std::function<Tensor(const Tensor&)>& rearrange) {
  Linear result{.weight = rearrange(linear.weight), .scale = linear.scale, .deltas = linear.deltas};
  for (Delta& delta : result.deltas) delta.b = rearrange(delta.b);
  return result;
}

Linear slice_outputs(const Linear& linear, int first, int count) {
  const auto slice = [&](const Tensor& rows) { return formats::slice_rows(rows, first, count); };
  Linear result = with_outputs(linear, slice);
  if (linear.bias) result.bias = slice(linear.bias);
  return result;
}

}  // namespace lockstep::model
