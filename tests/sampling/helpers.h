#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "golden/samplers.h"
#include "sampling/sampler.h"
#include "support/errors.h"
#include "support/tokenizers.h"

namespace lockstep::sampling {

using Row = std::vector<float>;
using Tokens = std::vector<Token>;
using golden::plain_params;
using golden::random_logits;
using testing::fails_with;

/// The tokens before the end token and the bytes.
constexpr std::size_t kWords = 20;

inline const tokenizer::Tokenizer& vocabulary() {
  static const tokenizer::Tokenizer tokenizer = golden::sampling_vocabulary();
  return tokenizer;
}

inline Tokens encode(std::string_view text) { return vocabulary().encode(text); }
inline Token id(std::string_view piece) { return encode(piece).at(0); }

/// A row over the whole vocabulary in which one piece leads by far.
inline Row favouring(std::string_view piece) {
  Row row(vocabulary().size());
  row[id(piece)] = 100;
  return row;
}

/// A sampler with its workspace.
struct Rig {
  explicit Rig(const Params& params, std::string_view prompt = "",
               std::unique_ptr<Constraint> constraint = nullptr)
      : sampler(params, vocabulary(), encode(prompt), std::move(constraint)) {}
  explicit Rig(const std::string& fields, std::string_view prompt = "",
               std::unique_ptr<Constraint> constraint = nullptr)
      : Rig(plain_params(fields), prompt, std::move(constraint)) {}

  Token pick(const Row& row) { return sampler.sample(row, workspace).token; }

  /// What the draw sees of each token.
  Row final_logits(const Row& row, const Row& negative = {}) {
    sampler.sample(row, workspace, negative);
    Row logits;
    for (Token token = 0; token < std::ssize(row); ++token) {
      logits.push_back(workspace.candidates.logit_of(token));
    }
    return logits;
  }

  Tokens survivors(const Row& row) {
    const Row logits = final_logits(row);
    Tokens tokens;
    for (Token token = 0; token < std::ssize(row); ++token) {
      if (logits[token] != kRemoved) tokens.push_back(token);
    }
    return tokens;
  }

  void accept(std::string_view text) {
    for (const Token token : encode(text)) sampler.accept(token);
  }

  /// The text of `count` tokens drawn from one row.
  std::string write(const Row& row, int count) {
    std::string text;
    for (int i = 0; i < count; ++i) {
      const Pick drawn = sampler.sample(row, workspace);
      sampler.accept(drawn);
      text += vocabulary().piece(drawn.token);
    }
    return text;
  }

  Sampler sampler;
  Workspace workspace;
};

/// Allows `text` over and over. With a trigger, it allows anything up to that piece.
class Cycle : public Constraint {
 public:
  explicit Cycle(std::string_view text, std::string_view trigger = "")
      : tokens_(encode(text)), trigger_(trigger.empty() ? -1 : id(trigger)) {}

  std::unique_ptr<Constraint> clone() const override { return std::make_unique<Cycle>(*this); }
  bool active() const override { return trigger_ < 0; }
  bool allows(Token token) const override { return !active() || token == next(); }
  bool can_end() const override { return false; }

  void fill_mask(std::span<std::uint64_t> mask) const override {
    std::fill(mask.begin(), mask.end(), 0);
    mask[next() / 64] = std::uint64_t{1} << next() % 64;
  }

  void accept(Token token) override {
    if (!allows(token)) throw Error(ErrorKind::invalid_argument, "not in the cycle");
    if (active()) ++position_;
    if (token == trigger_) trigger_ = -1;
  }

  std::string forced_bytes(std::size_t) const override {
    return std::string(vocabulary().piece(next()));
  }

 private:
  Token next() const { return tokens_[position_ % tokens_.size()]; }

  Tokens tokens_;
  Token trigger_;
  std::size_t position_ = 0;
};

inline void expect_near(const Row& found, const Row& expected) {
  ASSERT_EQ(found.size(), expected.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i] == expected[i]) continue;
    EXPECT_NEAR(found[i], expected[i], 1e-4) << "token " << i;
  }
}

}  // namespace lockstep::sampling
