#include "runners/llama/context.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "model/rope_options.h"

namespace lockstep::llama {
namespace {

// A slot costs little with attention alone, and otherwise a whole window or recurrent state.
constexpr int kCheapSlots = 32;
constexpr int kCostlySlots = 4;

int slot_count(const llama_model& model, int parallel) {
  // One more than is fed, for a cached prefix to be copied from.
  const int wanted = state_kind(model) == StateKind::attention
                         ? std::max(2 * parallel, kCheapSlots)
                         : std::max(parallel + 1, parallel == 0 ? kCostlySlots : 0);
  return std::min<int>(wanted, LLAMA_CALL(llama_max_parallel_sequences)());
}

}  // namespace

StateKind state_kind(const llama_model& model) {
  if (LLAMA_CALL(llama_model_is_recurrent)(&model) || LLAMA_CALL(llama_model_is_hybrid)(&model)) {
    return StateKind::recurrent;
  }
  return LLAMA_CALL(llama_model_n_swa)(&model) > 0 ? StateKind::window : StateKind::attention;
}

void set_rope(const RopeOptions& rope, llama_context_params& params) {
  if (rope.scaling == "none") params.rope_scaling_type = LLAMA_ROPE_SCALING_TYPE_NONE;
  if (rope.scaling == "linear") params.rope_scaling_type = LLAMA_ROPE_SCALING_TYPE_LINEAR;
  if (rope.scaling == "yarn") params.rope_scaling_type = LLAMA_ROPE_SCALING_TYPE_YARN;
  if (const auto factor = model::stretch_factor(rope)) params.rope_freq_scale = 1 / *factor;
  params.rope_freq_base = rope.freq_base;
  params.yarn_orig_ctx = rope.yarn_orig_ctx;
  if (rope.yarn_ext_factor >= 0) params.yarn_ext_factor = rope.yarn_ext_factor;
  if (rope.yarn_beta_fast > 0) params.yarn_beta_fast = rope.yarn_beta_fast;
  if (rope.yarn_beta_slow > 0) params.yarn_beta_slow = rope.yarn_beta_slow;
}

llama_context_params context_params(const llama_model& model, const Settings& settings) {
  if (settings.context_length < 1 || settings.context_length > kMaxCells) {
    fail(ErrorKind::invalid_argument, "the context size is {}; expected 1 to {}",
         settings.context_length, kMaxCells);
  }
  const int slots = slot_count(model, settings.parallel);
  const std::int64_t cells = std::int64_t{settings.context_length} * std::max(settings.parallel, 1);
  llama_context_params params = LLAMA_CALL(llama_context_default_params)();
  params.n_seq_max = slots;
  params.n_ctx = std::clamp<std::int64_t>(cells, slots, kMaxCells);
  params.n_batch = std::clamp<std::uint32_t>(settings.max_step_tokens, slots, params.n_ctx);
  params.n_ubatch = params.n_batch;
  params.n_threads = settings.threads;
  params.n_threads_batch = settings.threads;
  params.type_k = static_cast<ggml_type>(settings.key_type);
  params.type_v = static_cast<ggml_type>(settings.value_type);
  params.embeddings = settings.hidden_states;
  params.pooling_type = LLAMA_POOLING_TYPE_NONE;
  params.kv_unified = true;
  params.swa_full = false;
  params.no_perf = false;
  set_rope(settings.rope, params);
  return params;
}

Owned<llama_context> make_context(llama_model& model, const llama_context_params& params) {
  const Watch watch;
  Owned<llama_context> context(LLAMA_CALL(llama_init_from_model)(&model, params),
                               LLAMA_CALL(llama_free));
  if (context) return context;
  const std::string reason = watch.errors();
  fail(
      reason.find("alloc") != std::string::npos ? ErrorKind::out_of_memory : ErrorKind::unsupported,
      "libllama cannot make a context of {} tokens: {}", params.n_ctx, reason);
}

void Batch::clear() {
  tokens_.clear();
  positions_.clear();
  slots_.clear();
  outputs_.clear();
}

void Batch::add(Token token, llama_pos position, llama_seq_id slot, bool output) {
  tokens_.push_back(token);
  positions_.push_back(position);
  slots_.push_back(slot);
  outputs_.push_back(output ? 1 : 0);
}

llama_batch Batch::view() {
  ones_.resize(slots_.size(), 1);
  slot_lists_.clear();
  for (llama_seq_id& slot : slots_) slot_lists_.push_back(&slot);
  return {.n_tokens = size(),
          .token = tokens_.data(),
          .pos = positions_.data(),
          .n_seq_id = ones_.data(),
          .seq_id = slot_lists_.data(),
          .logits = outputs_.data()};
}

bool decode(llama_context& context, const llama_batch& batch, ThreadPool* shared_cores) {
  std::optional<ThreadPool::Lease> lease;
  if (shared_cores != nullptr) lease.emplace(*shared_cores);
  constexpr int no_room = 1;
  constexpr int no_memory = -2;
  const Watch watch(Watch::Mode::computing);
  // Newer builds deprecate this call, but it is the one that all supported builds have.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  const int status = LLAMA_CALL(llama_decode)(&context, batch);
#pragma GCC diagnostic pop
  if (status == no_room) return false;
  if (status != 0) {
    fail(status == no_memory ? ErrorKind::out_of_memory : ErrorKind::io,
         "libllama failed to evaluate {} tokens, with status {}: {}", batch.n_tokens, status,
         watch.errors());
  }
  LLAMA_CALL(llama_synchronize)(&context);
  return true;
}

void wipe_cache(llama_context& context) {
  LLAMA_CALL(llama_memory_clear)(LLAMA_CALL(llama_get_memory)(&context), /*data=*/true);
}

}  // namespace lockstep::llama
