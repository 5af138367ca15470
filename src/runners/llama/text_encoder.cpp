#include "runners/llama/text_encoder.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "runners/llama/context.h"
#include "runners/llama/overflow.h"

namespace lockstep::llama {
namespace {

constexpr int kTextsInPass = 32;

class LlamaEncoder final : public TextEncoder {
 public:
  LlamaEncoder(std::shared_ptr<llama_model> model, const Settings& settings,
               enum llama_pooling_type pooling, int width)
      : model_(std::move(model)),
        settings_{.max_step_tokens = settings.max_step_tokens, .threads = settings.threads},
        pooling_(pooling),
        width_(width) {}

  std::span<const float> encode(std::span<const std::span<const Token>> texts) override {
    rows_.clear();
    while (!texts.empty()) {
      const std::size_t count = std::min<std::size_t>(texts.size(), kTextsInPass);
      pass(texts.first(count));
      texts = texts.subspan(count);
    }
    return rows_;
  }

 private:
  /// The graph's memory grows with the square of a pass, so it is sized for the longest so far.
  void make_room(int tokens) {
    if (context_ && tokens <= static_cast<int>(LLAMA_CALL(llama_n_ubatch)(context_.get()))) return;
    context_.reset();
    const int room = std::max<int>(std::bit_ceil<unsigned>(tokens), settings_.max_step_tokens);
    context_ = make_context(*model_, encoder_params(settings_, pooling_, room));
  }

  void pass(std::span<const std::span<const Token>> texts) {
    batch_.clear();
    for (int text = 0; text < std::ssize(texts); ++text) {
      for (int i = 0; i < std::ssize(texts[text]); ++i) batch_.add(texts[text][i], i, text, true);
    }
    make_room(batch_.size());
    LLAMA_CALL(llama_memory_clear)(LLAMA_CALL(llama_get_memory)(context_.get()), /*data=*/false);
    if (!decode(*context_, batch_.view())) {
      fail(ErrorKind::limit_exceeded, "libllama has no room for {} tokens", batch_.size());
    }
    const bool pools = pooling_ != LLAMA_POOLING_TYPE_NONE;
    for (int i = 0; i < (pools ? std::ssize(texts) : batch_.size()); ++i) {
      const float* row = pools ? LLAMA_CALL(llama_get_embeddings_seq)(context_.get(), i)
                               : LLAMA_CALL(llama_get_embeddings_ith)(context_.get(), i);
      if (row == nullptr) fail(ErrorKind::unsupported, "libllama gives this model no embeddings");
      if (has_overflowed(row)) {
        wipe_cache(*context_);
        throw Overflow();
      }
      rows_.insert(rows_.end(), row, row + width_);
    }
  }

  std::shared_ptr<llama_model> model_;
  Settings settings_;
  enum llama_pooling_type pooling_;
  int width_;
  Owned<llama_context> context_{nullptr, nullptr};
  Batch batch_;
  std::vector<float> rows_;
};

}  // namespace

llama_context_params encoder_params(const Settings& settings, enum llama_pooling_type pooling,
                                    int tokens) {
  llama_context_params params = LLAMA_CALL(llama_context_default_params)();
  params.n_ctx = std::max(tokens, kTextsInPass);
  params.n_batch = params.n_ctx;
  params.n_ubatch = params.n_ctx;
  params.n_seq_max = kTextsInPass;
  params.n_threads = settings.threads;
  params.n_threads_batch = settings.threads;
  params.embeddings = true;
  params.pooling_type = pooling;
  params.kv_unified = true;
  return params;
}

std::unique_ptr<TextEncoder> make_text_encoder(std::shared_ptr<llama_model> model,
                                               const Settings& settings,
                                               enum llama_pooling_type pooling, int width) {
  return std::make_unique<LlamaEncoder>(std::move(model), settings, pooling, width);
}

}  // namespace lockstep::llama
