// An encoder such as BERT on libllama. It reads whole texts and keeps nothing between passes.

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "runners/llama/context.h"

namespace lockstep::llama {
namespace {

constexpr int kTextsInPass = 32;

class LlamaEncoder final : public model::PassageReader {
 public:
  LlamaEncoder(std::shared_ptr<llama_model> model, const Settings& settings,
               enum llama_pooling_type pooling, int width)
      : model_(std::move(model)),
        settings_{.max_step_tokens = settings.max_step_tokens,
                  .threads = settings.threads,
                  .shared_cores = settings.shared_cores},
        pooling_(pooling),
        width_(width) {}

  bool is_causal() const override { return false; }

  model::HiddenStates read(std::span<model::Piece> pieces) override {
    rows_.clear();
    while (!pieces.empty()) {
      const std::size_t count = std::min<std::size_t>(pieces.size(), kTextsInPass);
      pass(pieces.first(count));
      pieces = pieces.subspan(count);
    }
    return {rows_.data(), static_cast<std::size_t>(width_)};
  }

 private:
  /// The graph's memory grows with the square of a pass, so it is sized for the longest so far.
  void make_room(int tokens) {
    if (context_ && tokens <= static_cast<int>(LLAMA_CALL(llama_n_ubatch)(context_.get()))) return;
    context_.reset();
    const int room = std::max<int>(std::bit_ceil<unsigned>(tokens), settings_.max_step_tokens);
    context_ = make_context(*model_, encoder_params(settings_, pooling_, room));
  }

  void pass(std::span<const model::Piece> pieces) {
    batch_.clear();
    for (int text = 0; text < std::ssize(pieces); ++text) {
      const std::vector<Token>& tokens = pieces[text].passage->tokens;
      for (int i = 0; i < std::ssize(tokens); ++i) batch_.add(tokens[i], i, text, true);
    }
    make_room(batch_.size());
    LLAMA_CALL(llama_memory_clear)(LLAMA_CALL(llama_get_memory)(context_.get()), /*data=*/false);
    if (!decode(*context_, batch_.view(), settings_.shared_cores.get())) {
      fail(ErrorKind::limit_exceeded, "libllama has no room for {} tokens", batch_.size());
    }
    for (int text = 0, first = 0; text < std::ssize(pieces); ++text) {
      const model::Piece& piece = pieces[text];
      if (pooling_ != LLAMA_POOLING_TYPE_NONE) {
        keep(LLAMA_CALL(llama_get_embeddings_seq)(context_.get(), text), true);
        continue;
      }
      for (std::size_t i = 0; i < piece.passage->tokens.size(); ++i) {
        keep(LLAMA_CALL(llama_get_embeddings_ith)(context_.get(), first++),
             i >= piece.wanted.begin && i < piece.wanted.end);
      }
    }
  }

  void keep(const float* row, bool is_wanted) {
    if (row == nullptr) fail(ErrorKind::unsupported, "libllama gives this model no embeddings");
    if (has_overflowed(row)) {
      wipe_cache(*context_);
      throw Overflow();
    }
    if (is_wanted) rows_.insert(rows_.end(), row, row + width_);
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
  set_rope(settings.rope, params);
  return params;
}

std::unique_ptr<model::PassageReader> make_encoder(std::shared_ptr<llama_model> model,
                                                   const Settings& settings,
                                                   enum llama_pooling_type pooling, int width) {
  return std::make_unique<LlamaEncoder>(std::move(model), settings, pooling, width);
}

}  // namespace lockstep::llama
