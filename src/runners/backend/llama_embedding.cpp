#include "runners/backend/llama_embedding.h"

#include <algorithm>
#include <limits>

#include "runners/backend/llama_backend.h"
#include "runners/llama/overflow.h"

namespace lockstep::runners {
namespace {

class LlamaEncoderStates final : public engine::PassageReader {
 public:
  LlamaEncoderStates(std::unique_ptr<llama::TextEncoder> encoder, std::size_t width, bool pools)
      : encoder_(std::move(encoder)), width_(width), pools_(pools) {}

  bool is_causal() const override { return false; }

  cpu::HiddenStates read(std::span<engine::Piece> pieces) override {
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
  std::unique_ptr<llama::TextEncoder> encoder_;
  std::size_t width_;
  bool pools_;
  std::vector<float> wanted_;
};

/// Keeps one passage's NaN from the others in its pass. After an Overflow, it reads each passage
/// again alone, and only one that overflows by itself gets NaN for its states.
class IsolatingReader final : public engine::PassageReader {
 public:
  IsolatingReader(std::unique_ptr<engine::PassageReader> reader, std::size_t width,
                  std::size_t max_step_tokens)
      : reader_(std::move(reader)), width_(width), max_step_tokens_(max_step_tokens) {}

  bool is_causal() const override { return reader_->is_causal(); }

  cpu::HiddenStates read(std::span<engine::Piece> pieces) override {
    const auto lost_state = [](const engine::Piece& piece) {
      return piece.tokens.begin > 0 && !piece.state;
    };
    try {
      if (std::ranges::none_of(pieces, lost_state)) return reader_->read(pieces);
    } catch (const llama::Overflow&) {
      return read_each_alone(pieces);
    }
    return read_each_alone(pieces);
  }

 private:
  cpu::HiddenStates read_each_alone(std::span<engine::Piece> pieces) {
    states_.clear();
    for (engine::Piece& piece : pieces) {
      const std::size_t size = piece.wanted.size() * width_;
      try {
        read_earlier_tokens(piece);
        const cpu::HiddenStates states = reader_->read({&piece, 1});
        states_.insert(states_.end(), states.values, states.values + size);
      } catch (const llama::Overflow&) {
        piece.state = {};
        states_.insert(states_.end(), size, std::numeric_limits<float>::quiet_NaN());
      }
    }
    return {states_.data(), width_};
  }

  /// Makes the piece's state anew.
  void read_earlier_tokens(engine::Piece& piece) {
    engine::Piece earlier{.passage = piece.passage};
    while (earlier.tokens.end < piece.tokens.begin) {
      const std::size_t begin = earlier.tokens.end;
      earlier.tokens = {begin, std::min(begin + max_step_tokens_, piece.tokens.begin)};
      reader_->read({&earlier, 1});
    }
    piece.state = std::move(earlier.state);
  }

  std::unique_ptr<engine::PassageReader> reader_;
  std::size_t width_;
  std::size_t max_step_tokens_;
  std::vector<float> states_;
};

}  // namespace

LlamaReaders load_llama_readers(const LlamaSource& source, const EngineOptions& options) {
  llama::Settings settings = settings_to_load(fit_llama(source, nullptr, options), options);
  settings.hidden_states = true;
  settings.max_step_outputs = settings.max_step_tokens;
  const llama::Header& header = source.file->header();
  LlamaReaders readers{.context_length = settings.context_length};
  const auto isolated = [&](std::unique_ptr<engine::PassageReader> reader, int width) {
    return std::make_unique<IsolatingReader>(std::move(reader), width, settings.max_step_tokens);
  };
  const int width = header.facts.width;
  if (header.generates) {
    llama::Loaded loaded = source.file->load(settings);
    readers.states = isolated(engine::make_passage_reader(std::move(loaded.runner)), width);
    readers.digest = loaded.digest;
    return readers;
  }
  auto [states, pooled, digest] = source.file->load_encoders(settings);
  readers.states =
      isolated(std::make_unique<LlamaEncoderStates>(std::move(states), width, false), width);
  if (pooled) {
    readers.pooled =
        isolated(std::make_unique<LlamaEncoderStates>(std::move(pooled), header.pooled_width, true),
                 header.pooled_width);
  }
  readers.digest = digest;
  return readers;
}

}  // namespace lockstep::runners
