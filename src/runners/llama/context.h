// libllama's contexts, which run the passes, and the runner and the encoder that are built on them.
#pragma once

#include <cmath>

#include "runners/llama/library.h"
#include "runners/llama/model_file.h"

namespace lockstep::llama {

/// What a model keeps for a sequence besides the keys and values of every token.
enum class StateKind { attention, window, recurrent };

StateKind state_kind(const llama_model& model);

/// Sets all but `yarn_attn_factor`, which is applied as the weights are read.
void set_rope(const RopeOptions& rope, llama_context_params& params);

/// For a runner: one cache whose cells all sequences draw on.
llama_context_params context_params(const llama_model& model, const Settings& settings);

/// Throws with libllama's own reason if it refuses. The model must outlive the result.
Owned<llama_context> make_context(llama_model& model, const llama_context_params& params);

/// The arrays of a llama_batch, in which each row belongs to one sequence.
class Batch {
 public:
  void clear();
  void add(Token token, llama_pos position, llama_seq_id slot, bool output);
  int size() const { return static_cast<int>(tokens_.size()); }

  /// Valid until this changes.
  llama_batch view();

 private:
  std::vector<llama_token> tokens_;
  std::vector<llama_pos> positions_;
  std::vector<llama_seq_id> slots_;
  std::vector<std::int8_t> outputs_;
  std::vector<std::int32_t> ones_;
  std::vector<llama_seq_id*> slot_lists_;
};

/// Waits for the pass to end. False means that the cache has no room, and that nothing changed.
/// `shared_cores` is as in Settings.
[[nodiscard]] bool decode(llama_context& context, const llama_batch& batch,
                          ThreadPool* shared_cores);

/// Whether a row of logits or a hidden state was computed from a NaN. Each value of a row depends
/// on all of the layer before it, so the first one tells.
inline bool has_overflowed(const float* row) { return std::isnan(row[0]); }

/// Empties the cache and zeroes its memory. Freeing a cell is not enough after an Overflow, because
/// libllama goes on multiplying what is in it by zero.
void wipe_cache(llama_context& context);

/// `weights_hash` stands for all that the state depends on in the model.
Loaded make_runner(std::shared_ptr<llama_model> model, const Settings& settings,
                   std::uint64_t weights_hash);

/// Its passes throw Overflow for a NaN. `width` is that of a row under this pooling. It takes no
/// memory until it is used.
std::unique_ptr<model::PassageReader> make_encoder(std::shared_ptr<llama_model> model,
                                                   const Settings& settings,
                                                   enum llama_pooling_type pooling, int width);

/// For texts of up to `tokens` together.
llama_context_params encoder_params(const Settings& settings, enum llama_pooling_type pooling,
                                    int tokens);

}  // namespace lockstep::llama
