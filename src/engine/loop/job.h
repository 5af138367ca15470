#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "engine/loop/channel.h"
#include "engine/loop/transcript.h"
#include "lockstep/params.h"
#include "model/media.h"
#include "model/salt.h"
#include "sampling/ban_queue.h"

namespace lockstep::engine {

using Clock = std::chrono::steady_clock;

inline double milliseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

/// What the choices of one accepted request share. It does not change.
struct Job {
  Params params;  // with the seed and the context size pinned
  model::Salt salt;
  const tokenizer::Tokenizer& tokenizer;
  TokenRenderer renderer;
  text::StopMatcher stops;
  sampling::BanQueue bans;  // empty; each choice takes a copy, which shares the compiled rules
  bool reasoning_is_parsed = false;
  bool trimmed = false;
  std::vector<std::vector<Token>> known_tokens;  // one list for each choice
  std::vector<model::PlacedChunk> media;
  std::shared_ptr<Channel> channel;
  Clock::time_point submitted = Clock::now();
};

/// How many tokens a choice makes room for at the start. A longer answer doubles it.
inline std::size_t expected_tokens(const Params& params) {
  constexpr int kLongAnswer = 1024;
  return params.n_predict >= 0 && params.n_predict < kLongAnswer ? *params.n_predict : kLongAnswer;
}

}  // namespace lockstep::engine
