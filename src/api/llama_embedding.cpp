#include "api/llama_embedding.h"

#include "api/llama_backend.h"

namespace lockstep::api {
namespace {

class LlamaEncoderStates final : public engine::PassageReader {
 public:
  LlamaEncoderStates(std::unique_ptr<libllama::TextEncoder> encoder, std::size_t width, bool pools)
      : encoder_(std::move(encoder)), width_(width), pools_(pools) {}

  bool is_causal() const override { return false; }

  model::HiddenStates read(std::span<engine::Piece> pieces) override {
    std::vector<std::span<const Token>> texts;
    for (const engine::Piece& piece : pieces) texts.emplace_back(piece.passage->tokens);
    std::span<const float> rows = encoder_->encode(texts);
    if (pools_) return {rows.data(), width_};
    wanted_.clear();
    for (const engine::Piece& piece : pieces) {
      const auto part = rows.subspan(piece.wanted.begin * width_, piece.wanted.size() * width_);
      wanted_.insert(wanted_.end(), part.begin(), part.end());
      rows = rows.subspan(piece.passage->tokens.size() * width_);
    }
    return {wanted_.data(), width_};
  }

 private:
  std::unique_ptr<libllama::TextEncoder> encoder_;
  std::size_t width_;
  bool pools_;
  std::vector<float> wanted_;
};

}  // namespace

LlamaReaders load_llama_readers(const LlamaSource& source, const EngineOptions& options) {
  libllama::Settings settings = settings_to_load(fit_llama(source, nullptr, options), options);
  settings.hidden_states = true;
  settings.max_step_outputs = settings.max_step_tokens;
  const libllama::Header& header = source.file->header();
  LlamaReaders readers{.context_length = settings.context_length};
  if (header.generates) {
    readers.states = engine::make_passage_reader(source.file->load(settings).runner);
    return readers;
  }
  auto [states, pooled] = source.file->load_encoders(settings);
  readers.states =
      std::make_unique<LlamaEncoderStates>(std::move(states), header.facts.width, false);
  if (pooled) {
    readers.pooled =
        std::make_unique<LlamaEncoderStates>(std::move(pooled), header.pooled_width, true);
  }
  return readers;
}

}  // namespace lockstep::api
