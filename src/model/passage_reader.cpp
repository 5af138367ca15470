#include "model/passage_reader.h"

#include <utility>

namespace lockstep::model {
namespace {

class DecoderReader final : public PassageReader {
 public:
  explicit DecoderReader(std::unique_ptr<Runner> runner) : runner_(std::move(runner)) {}

  bool is_causal() const override { return true; }

  HiddenStates read(std::span<Piece> pieces) override {
    std::vector<Feed> feeds;
    for (Piece& piece : pieces) {
      if (!piece.state) piece.state = State(*runner_);
      const std::span<const Token> tokens = piece.passage->tokens;
      feeds.push_back({.sequence = piece.state.id(),
                       .tokens = tokens.subspan(piece.tokens.begin, piece.tokens.size()),
                       .outputs = static_cast<int>(piece.wanted.size())});
    }
    const StepOutput output = runner_->step(feeds);
    return {output.all_hidden.data(), output.width};
  }

  std::size_t release_memory() override {
    const std::size_t before = runner_->held_bytes();
    runner_->release_memory();
    return before - runner_->held_bytes();
  }

 private:
  std::unique_ptr<Runner> runner_;
};

}  // namespace

std::unique_ptr<PassageReader> make_passage_reader(std::unique_ptr<Runner> runner) {
  return std::make_unique<DecoderReader>(std::move(runner));
}

}  // namespace lockstep::model
