#include "sampling/public_sampler.h"

#include <algorithm>

#include "base/error.h"
#include "base/float_mode.h"
#include "sampling/param_table.h"
#include "sampling/probabilities.h"
#include "sampling/sampler.h"

namespace lockstep {

struct Sampler::State {
  struct Step {
    sampling::Pick pick;
    bool ended_reasoning;  // before this token
  };

  // Memory that a copy need not have.
  struct Scratch {
    Scratch() = default;
    Scratch(const Scratch&) {}
    sampling::Workspace workspace;
    bool sampled = false;
  };

  // Replaying is cheap, and spares keeping a copy of the constraint for every token.
  void replay() {
    const FloatMode mode;
    current = initial;
    for (const Step& step : steps) {
      if (step.ended_reasoning) current.end_reasoning();
      current.accept(step.pick);
    }
    if (ended_reasoning) current.end_reasoning();
    drawn.reset();
  }

  Params params;
  sampling::Sampler initial;
  sampling::Sampler current;
  std::size_t vocabulary_size;
  std::vector<Step> steps;
  std::optional<sampling::Pick> drawn;  // at this position
  bool ended_reasoning = false;         // at this position
  Scratch scratch;
};

Sampler sampling::make_public_sampler(Params params, const text::Tokenizer& tokenizer,
                                      std::span<const Token> prompt,
                                      std::unique_ptr<Constraint> constraint) {
  const FloatMode mode;
  params.validate();
  pin_seed(params);
  const sampling::Sampler initial(params, tokenizer, prompt, std::move(constraint));
  using State = lockstep::Sampler::State;
  return lockstep::Sampler(
      std::make_unique<State>(State{std::move(params), initial, initial, tokenizer.size()}));
}

Sampler::Sampler(std::unique_ptr<State> state) : state_(std::move(state)) {}
Sampler::Sampler(const Sampler& other) : state_(std::make_unique<State>(*other.state_)) {}
Sampler& Sampler::operator=(const Sampler& other) { return *this = Sampler(other); }
Sampler::Sampler(Sampler&&) noexcept = default;
Sampler& Sampler::operator=(Sampler&&) noexcept = default;
Sampler::~Sampler() = default;

Token Sampler::sample(std::span<const float> logits, std::span<const float> negative_logits) {
  if (logits.empty()) fail(ErrorKind::invalid_argument, "there are no logits to sample from");
  if (state_->current.guided() && negative_logits.empty()) {
    fail(ErrorKind::invalid_argument, "cfg_scale is {}, but there are no negative logits",
         *state_->params.cfg_scale);
  }
  const FloatMode mode;
  state_->vocabulary_size = std::max(state_->vocabulary_size, logits.size());
  state_->scratch.sampled = false;
  state_->drawn = state_->current.sample(logits, state_->scratch.workspace, negative_logits);
  state_->scratch.sampled = true;
  return state_->drawn->token;
}

void Sampler::accept(Token token) {
  if (static_cast<std::size_t>(token) >= state_->vocabulary_size) {
    fail(ErrorKind::invalid_argument, "the token is {}; expected an id from 0 to {}", token,
         state_->vocabulary_size - 1);
  }
  const FloatMode mode;
  const bool was_drawn = state_->drawn && state_->drawn->token == token;
  const sampling::Pick pick = was_drawn ? *state_->drawn : sampling::Pick{token};
  state_->current.accept(pick);
  state_->steps.push_back({pick, std::exchange(state_->ended_reasoning, false)});
  state_->drawn.reset();
}

std::vector<Candidate> Sampler::candidates(std::size_t max_count) const {
  if (!state_->scratch.sampled) return {};
  const FloatMode mode;
  sampling::Workspace& workspace = state_->scratch.workspace;
  const sampling::Probabilities best = sampling::final_probabilities(0, max_count, workspace);
  std::vector<Candidate> found;
  found.reserve(best.top.size());
  for (const auto [token, probability] : best.top) {
    found.push_back({token, workspace.candidates.logit_of(token), probability});
  }
  return found;
}

std::size_t Sampler::position() const { return state_->steps.size(); }

std::vector<Token> Sampler::recent_tokens(std::size_t max_count) const {
  std::vector<Token> tokens;
  for (const State::Step& step : std::span(state_->steps).last(std::min(max_count, position()))) {
    tokens.push_back(step.pick.token);
  }
  return tokens;
}

void Sampler::rewind(std::size_t count) {
  if (count > position()) {
    fail(ErrorKind::invalid_argument, "cannot rewind {} tokens; {} have been accepted", count,
         position());
  }
  state_->steps.resize(position() - count);
  state_->ended_reasoning = false;
  state_->replay();
}

std::int64_t Sampler::seed() const { return state_->params.seed; }

void Sampler::reseed(std::int64_t seed) {
  state_->params.seed = seed;
  sampling::pin_seed(state_->params);
  state_->initial.reseed(state_->params.seed);
  state_->current.reseed(state_->params.seed);
}

void Sampler::add_processor(LogitProcessor processor) {
  if (!processor) fail(ErrorKind::invalid_argument, "the logit processor is empty");
  state_->params.logit_processors.push_back(processor);
  state_->initial.add_processor(std::move(processor));
  state_->replay();
}

bool Sampler::reasoning() const { return state_->current.reasoning(); }

bool Sampler::end_reasoning() {
  if (!state_->current.end_reasoning()) return false;
  state_->ended_reasoning = true;
  return true;
}

const Params& Sampler::params() const { return state_->params; }

}  // namespace lockstep
