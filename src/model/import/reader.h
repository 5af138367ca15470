// The second half of a family's file works with a Reader, which turns GGUF keys and tensors into a
// blueprint's parts and checks them.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/error.h"
#include "lockstep/rope.h"
#include "model/import/layout.h"
#include "model/lora/adapter.h"
#include "model/model_file.h"

namespace lockstep::model {

/// Hands out a file's hyperparameters and tensors, checked, and notes which of them were
/// used. Keys are given without the architecture in front. The file and the adapters must
/// outlive it.
class Reader {
 public:
  explicit Reader(const ModelFile& file, RopeOptions rope = {},
                  std::span<const Adapter> adapters = {});

  /// A reader of the tensors under `blk.<index>.`, and of that layer's element of a list.
  Reader layer(int index) const;
  /// A reader of the tensors whose names start with `prefix`.
  Reader within(std::string prefix) const;
  /// A reader of the keys under `<architecture>.<section>.`.
  Reader under(std::string_view section) const;
  int layer_index() const { return layer_; }
  const std::string& architecture() const;
  const std::string& source() const;
  /// For the keys outside the architecture.
  const formats::Metadata& metadata() const;
  /// The caller's changes to the file's RoPE. finish() warns of any that nobody asked for.
  const RopeOptions& rope_options() const;

  bool has_key(std::string_view key) const;
  bool is_list(std::string_view key) const;
  int integer(std::string_view key, int min, int max) const;
  int count(std::string_view key, int max) const { return integer(key, 1, max); }
  int count(std::string_view key, int max, int fallback) const;
  /// From 0 to `max`, and 0 if the key is absent.
  int count_or_zero(std::string_view key, int max) const {
    return has_key(key) ? integer(key, 0, max) : 0;
  }
  /// Finite and above 0.
  float positive(std::string_view key) const;
  float positive(std::string_view key, float fallback) const;
  /// The same, but 0 counts as absent, which is how a GGUF file says that there is no such setting.
  float positive_unless_zero(std::string_view key, float fallback) const {
    return number(key, 0) == 0 ? fallback : positive(key);
  }
  float number(std::string_view key, float fallback) const;
  /// A list of exactly `count`.
  std::vector<float> numbers(std::string_view key, std::size_t count) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, std::string_view fallback) const;

  /// An unsupported error unless the key is absent or has this value.
  void allow_only(std::string_view key, float value) const;
  /// Throws formats::UnknownKey, for a value that llama.cpp would not honour either.
  [[noreturn]] void reject_for_every_runner(std::string_view key, std::string_view reason) const;
  /// Throws "<file>: <key> is <value>; expected <expected>".
  [[noreturn]] void reject(std::string_view key, std::string_view value, std::string_view expected,
                           ErrorKind kind = ErrorKind::invalid_file) const;

  bool has(std::string_view name) const;
  /// For a tensor that other architectures may leave out.
  void require(std::string_view name) const { find(name); }
  /// The number of rows of a tensor, which must exist.
  std::size_t rows(std::string_view name) const;
  /// Likewise. It has at least one dimension.
  Shape stored_shape(std::string_view name) const;
  Tensor tensor(std::string_view name, const Shape& shape) const;
  /// `size` values as F32, in whatever shape they are stored.
  Tensor vector(std::string_view name, int size) const;
  /// Empty if there is no such tensor.
  Tensor optional_tensor(std::string_view name, const Shape& shape) const;

  /// The factors in `.scale`, one for each of `count` stacked matrices, or else ones. NVFP4 and FP8
  /// matrices have them. It passes over `.input_scale`, `.k_scale` and `.v_scale`, with which a GPU
  /// would round the inputs and the cached keys and values.
  std::vector<float> scales(std::string_view name, int count) const;
  /// What the adapters add to `.weight`, or to matrix `index` if that is a stack.
  std::vector<Delta> deltas(std::string_view name, std::size_t index = 0) const;
  /// `.weight` with its scale and deltas, and `.bias` if there is one.
  Linear linear(std::string_view name, int outputs, int inputs) const;
  /// The same without a bias.
  Linear unbiased(std::string_view name, int outputs, int inputs) const;
  Norm rms_norm(std::string_view name, int width) const;
  Norm layer_norm(std::string_view name, int width) const;

  /// Counts all the tensors under this reader's prefix as used.
  void pass_over() const;
  /// A tensor or delta that nobody asked for is an unsupported error, and so is such a key if it
  /// could change the result.
  void finish() const;
  /// The part of that which concerns the file's tensors.
  void check_tensors_used() const;

 private:
  struct State;

  std::string full_key(std::string_view key) const;
  const Tensor& find(std::string_view name) const;
  template <class T>
  T element(std::string_view key) const;

  std::shared_ptr<State> state_;
  int layer_ = -1;
  std::string prefix_;
  std::string section_;
};

/// A projection whose weight and deltas have had their rows go through `rearrange`. It has no bias.
Linear with_outputs(const Linear& linear, const std::function<Tensor(const Tensor&)>& rearrange);
/// Outputs `first` to `first + count` of a projection.
Linear slice_outputs(const Linear& linear, int first, int count);

}  // namespace lockstep::model
