#include "engine/embedding/passage_reader.h"

namespace lockstep::engine {
namespace {

class EncoderStates final : public PassageReader {
 public:
  EncoderStates(const model::Blueprint& blueprint, const cpu::NativeOptions& options,
                std::shared_ptr<ThreadPool> pool)
      : encoder_(blueprint, options, std::move(pool)) {}

  bool is_causal() const override { return false; }

  cpu::HiddenStates read(std::span<Piece> pieces) override {
    std::vector<cpu::EncoderInput> inputs;
    for (const Piece& piece : pieces) {
      inputs.push_back({.tokens = piece.passage->tokens,
                        .second_text = piece.passage->second_text,
                        .first_output = piece.wanted.begin,
                        .outputs = piece.wanted.size()});
    }
    return encoder_.encode(inputs);
  }

 private:
  cpu::Encoder encoder_;
};

class DecoderStates final : public PassageReader {
 public:
  explicit DecoderStates(std::unique_ptr<model::Runner> runner) : runner_(std::move(runner)) {}

  bool is_causal() const override { return true; }

  cpu::HiddenStates read(std::span<Piece> pieces) override {
    std::vector<model::Feed> feeds;
    for (Piece& piece : pieces) {
      if (!piece.state) piece.state = model::State(*runner_);
      const std::span<const Token> tokens = piece.passage->tokens;
      feeds.push_back({.sequence = piece.state.id(),
                       .tokens = tokens.subspan(piece.tokens.begin, piece.tokens.size()),
                       .outputs = static_cast<int>(piece.wanted.size())});
    }
    const model::StepOutput output = runner_->step(feeds);
    return {output.all_hidden.data(), output.width};
  }

 private:
  std::unique_ptr<model::Runner> runner_;
};

}  // namespace

std::unique_ptr<PassageReader> make_passage_reader(const model::Blueprint& blueprint,
                                                   const cpu::NativeOptions& options,
                                                   std::shared_ptr<ThreadPool> pool) {
  if (blueprint.is_encoder) {
    return std::make_unique<EncoderStates>(blueprint, options, std::move(pool));
  }
  return make_passage_reader(cpu::make_native_runner(blueprint, options, std::move(pool)));
}

std::unique_ptr<PassageReader> make_passage_reader(std::unique_ptr<model::Runner> runner) {
  return std::make_unique<DecoderStates>(std::move(runner));
}

}  // namespace lockstep::engine
