#include "sampling/public_sampler.h"

#include <algorithm>

#include "base/error.h"
#include "base/float_mode.h"
#include "options/tables.h"
#include "sampling/ban_queue.h"
#include "sampling/sampler.h"
#include "sampling/timeline.h"

namespace lockstep {

struct Sampler::State {
  Params params;
  sampling::Timeline timeline;
  std::size_t vocabulary_size;  // the tokenizer's with its padding, or that of the longest row
  // Not copied with the rest.
  sampling::Workspace workspace;
  bool has_candidates = false;
  sampling::Workspace spare_workspace;  // for calls that must leave the candidates as they are

  void check_rows(std::span<const float> logits, std::span<const float> negative_logits) const {
    if (logits.empty()) fail(ErrorKind::invalid_argument, "there are no logits to sample from");
    if (timeline.current().guided() && negative_logits.empty()) {
      fail(ErrorKind::invalid_argument, "cfg_scale is {}, but there are no negative logits",
           *params.cfg_scale);
    }
  }
};

Sampler sampling::make_public_sampler(Params params, const tokenizer::Tokenizer& tokenizer,
                                      std::span<const Token> prompt,
                                      std::unique_ptr<Constraint> constraint) {
  const FloatMode mode;
  params.validate();
  if (bans_text(params)) {
    fail(ErrorKind::unsupported,
         "banned_strings and banned_regex rewind the model, which a sampler alone cannot do");
  }
  options::pin_seed(params);
  Timeline timeline({params, tokenizer, prompt, std::move(constraint)});
  using State = lockstep::Sampler::State;
  return lockstep::Sampler(std::make_unique<State>(
      State{std::move(params), std::move(timeline), tokenizer.padded_size()}));
}

std::vector<Candidate> sampling::list_candidates(Workspace& workspace, std::size_t max_count) {
  const Probabilities best = final_probabilities(0, max_count, workspace);
  std::vector<Candidate> found;
  found.reserve(best.top.size());
  for (const auto [token, probability] : best.top) {
    found.push_back({token, workspace.candidates.logit_of(token), probability});
  }
  return found;
}

Sampler::Sampler(std::unique_ptr<State> state) : state_(std::move(state)) {}
Sampler::Sampler(const Sampler& other)
    : state_(std::make_unique<State>(
          State{other.state_->params, other.state_->timeline, other.state_->vocabulary_size})) {}
Sampler& Sampler::operator=(const Sampler& other) { return *this = Sampler(other); }
Sampler::Sampler(Sampler&&) noexcept = default;
Sampler& Sampler::operator=(Sampler&&) noexcept = default;
Sampler::~Sampler() = default;

Token Sampler::sample(std::span<const float> logits, std::span<const float> negative_logits) {
  state_->check_rows(logits, negative_logits);
  const FloatMode mode;
  state_->vocabulary_size = std::max(state_->vocabulary_size, logits.size());
  state_->has_candidates = false;
  const Token token = state_->timeline.sample(logits, state_->workspace, negative_logits);
  state_->has_candidates = true;
  return token;
}

void Sampler::accept(Token token) {
  if (static_cast<std::size_t>(token) >= state_->vocabulary_size) {
    fail(ErrorKind::invalid_argument, "the token is {}; expected an id from 0 to {}", token,
         state_->vocabulary_size - 1);
  }
  const FloatMode mode;
  state_->timeline.accept(token);
}

std::vector<Candidate> Sampler::candidates(std::size_t max_count) const {
  if (!state_->has_candidates) return {};
  const FloatMode mode;
  return sampling::list_candidates(state_->workspace, max_count);
}

std::vector<Candidate> Sampler::candidates_before_stages(
    std::span<const float> logits, std::size_t max_count,
    std::span<const float> negative_logits) const {
  state_->check_rows(logits, negative_logits);
  const FloatMode mode;
  state_->timeline.current().gather(logits, state_->spare_workspace, negative_logits);
  return sampling::list_candidates(state_->spare_workspace, max_count);
}

std::vector<Token> Sampler::check_draft(std::span<const Token> draft, std::span<const float> logits,
                                        std::span<const float> negative_logits) {
  state_->check_rows(logits, negative_logits);
  const std::size_t rows = draft.size() + 1;
  if (logits.size() % rows != 0) {
    fail(ErrorKind::invalid_argument,
         "a draft of {} tokens needs {} rows of logits, but there are {} values", draft.size(),
         rows, logits.size());
  }
  if (!negative_logits.empty() && negative_logits.size() != logits.size()) {
    fail(ErrorKind::invalid_argument, "there are {} logits, but {} negative logits", logits.size(),
         negative_logits.size());
  }
  const FloatMode mode;
  const std::size_t width = logits.size() / rows;
  const auto row = [&](std::span<const float> all, std::size_t index) {
    return all.empty() ? all : all.subspan(index * width, width);
  };
  state_->has_candidates = false;
  sampling::Sampler trial = state_->timeline.current();  // so that a failure accepts nothing
  std::vector<sampling::Pick> picks;
  std::vector<Token> tokens;
  for (std::size_t at = 0; at < rows; ++at) {
    picks.push_back(trial.sample(row(logits, at), state_->workspace, row(negative_logits, at)));
    const Token token = tokens.emplace_back(picks.back().token);
    trial.accept(picks.back());
    if (at == draft.size() || token != draft[at] || trial.is_end(token)) break;
  }
  for (const sampling::Pick& pick : picks) state_->timeline.accept(pick);
  state_->vocabulary_size = std::max(state_->vocabulary_size, width);
  state_->has_candidates = true;
  return tokens;
}

std::size_t Sampler::position() const { return state_->timeline.size(); }

std::vector<Token> Sampler::recent_tokens(std::size_t max_count) const {
  std::vector<Token> tokens;
  for (std::size_t at = position() - std::min(max_count, position()); at < position(); ++at) {
    tokens.push_back(state_->timeline.token(at));
  }
  return tokens;
}

void Sampler::rewind(std::size_t count) {
  if (count > position()) {
    fail(ErrorKind::invalid_argument, "cannot rewind {} tokens; {} have been accepted", count,
         position());
  }
  const FloatMode mode;
  state_->timeline.rewind_to(position() - count);
}

std::int64_t Sampler::seed() const { return state_->params.seed; }

void Sampler::reseed(std::int64_t seed) {
  state_->params.seed = seed;
  options::pin_seed(state_->params);
  state_->timeline.reseed(state_->params.seed);
}

void Sampler::add_processor(LogitProcessor processor) {
  if (!processor) fail(ErrorKind::invalid_argument, "the logit processor is empty");
  const FloatMode mode;
  state_->params.logit_processors.push_back(processor);
  state_->timeline.add_processor(std::move(processor));
}

bool Sampler::reasoning() const { return state_->timeline.current().reasoning(); }

bool Sampler::end_reasoning() { return state_->timeline.end_reasoning(); }

const Params& Sampler::params() const { return state_->params; }

}  // namespace lockstep
