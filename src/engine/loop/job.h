// What the choices of one accepted request share.
#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/loop/channel.h"
#include "lockstep/params.h"
#include "model/media.h"
#include "model/salt.h"
#include "sampling/ban_queue.h"
#include "text/stop_matcher.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/vocabulary.h"

namespace lockstep::engine {

using Clock = std::chrono::steady_clock;

inline double milliseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

/// Decides how each token appears in a request's text.
class TokenRenderer {
 public:
  TokenRenderer(const tokenizer::Tokenizer& tokenizer, const Params& params)
      : tokenizer_(tokenizer), show_control_(params.special), stops_(*params.stop_token_ids) {
    std::ranges::sort(stops_);
    for (const std::string& text : *params.preserved_tokens) {
      const std::vector<Token> tokens = tokenizer.encode(text, {.add_special = false});
      if (tokens.size() == 1) preserved_.push_back(tokens.front());
    }
    std::ranges::sort(preserved_);
  }

  /// Whether it is one of the model's end tokens, or of the request's.
  bool is_end(Token token) const {
    return tokenizer_.is_end(token) || std::ranges::binary_search(stops_, token);
  }

  /// Empty for an end token, and for a control token that the request has not asked to see.
  std::string_view piece(Token token) const {
    const bool hidden = is_control(tokenizer_.kind(token)) && !show_control_ && !preserved(token);
    return hidden || is_end(token) ? std::string_view() : tokenizer_.piece(token);
  }

  /// A marker is a special token. The output says where each one lies in the text.
  bool is_marker(Token token) const {
    const tokenizer::TokenKind kind = tokenizer_.kind(token);
    return is_control(kind) || kind == tokenizer::TokenKind::user_defined || preserved(token);
  }

 private:
  bool preserved(Token token) const { return std::ranges::binary_search(preserved_, token); }

  const tokenizer::Tokenizer& tokenizer_;
  bool show_control_;
  std::vector<Token> stops_;      // ascending
  std::vector<Token> preserved_;  // ascending
};

/// A job does not change after admission, so its choices read it without a lock. The exception is
/// the rows of its media, which only the step loop's thread touches.
struct Job {
  Params params;  // with the seed and the context size pinned
  model::Salt salt;
  std::vector<LoraScale> adapters;  // as a feed takes them
  const tokenizer::Tokenizer& tokenizer;
  TokenRenderer renderer;
  text::StopMatcher stops;
  sampling::BanQueue bans;  // empty; each choice takes a copy, which shares the compiled rules
  bool reasoning_is_parsed = false;
  bool trimmed = false;
  bool is_question = false;
  bool calls_user_code = false;  // while sampling: a logit processor, or a plugged-in constraint
  std::vector<std::vector<Token>> known_tokens;  // one list for each choice
  mutable std::vector<model::PlacedChunk> media;
  std::shared_ptr<Channel> channel;
  Clock::time_point submitted = Clock::now();
};

/// How many output tokens a choice reserves memory for at the start.
inline std::size_t expected_tokens(const Params& params) {
  constexpr int kLongAnswer = 1024;
  return params.n_predict >= 0 && params.n_predict < kLongAnswer ? *params.n_predict : kLongAnswer;
}

}  // namespace lockstep::engine
