#include "drafting/model_guesser.h"

#include <algorithm>
#include <cmath>

#include "lockstep/error.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::drafting {

ModelGuesser::ModelGuesser(std::unique_ptr<CheapModel> model, const tokenizer::Tokenizer& tokenizer,
                           int vocabulary_size, Stopwatch now)
    : model_(std::move(model)),
      tokenizer_(tokenizer),
      vocabulary_size_(vocabulary_size),
      now_(std::move(now)) {}

ModelGuesser::Effort ModelGuesser::guess(std::span<const Order> orders) {
  group_.clear();
  for (const Order& order : orders) {
    model_->read_backlog(*order.proposal);
    group_.push_back(order.proposal);
  }
  const double start = now_();
  const int passes = run_passes(orders);
  return {passes, now_() - start};
}

int ModelGuesser::run_passes(std::span<const Order> orders) {
  // A fork that outlived the draft would make its source copy a page at the next step.
  std::vector<model::State> scratch;
  model::StepOutput output = model_->start(group_, scratch);
  lines_.clear();
  for (std::size_t i = 0; i < orders.size(); ++i) {
    lines_.push_back({&orders[i], *orders[i].proposal->sampler, scratch[i].id(),
                      model_->caps().context_length - scratch[i].length()});
  }
  for (int passes = 1;; ++passes) {
    feeds_.clear();
    std::size_t row = 0;
    for (Line& line : lines_) {
      if (line.done) continue;
      line.done = !add_guess(line, output.logits(row++)) || line.room-- == 0;
      if (!line.done) feeds_.push_back({.sequence = line.sequence, .tokens = {&line.token, 1}});
    }
    if (feeds_.empty()) return passes;
    output = model_->extend(feeds_);
  }
}

/// Returns whether another is worth a pass.
bool ModelGuesser::add_guess(Line& line, std::span<const float> logits) {
  if (logits.size() != vocabulary_size_) {
    padded_.assign(logits.begin(), logits.end());
    padded_.resize(vocabulary_size_, sampling::kRemoved);
    logits = padded_;
  }
  sampling::Pick pick;
  try {
    pick = line.sampler.sample(logits, workspace_);
  } catch (const Error&) {
    return false;  // the grammar may allow only tokens that this model lacks
  }
  line.token = pick.token;
  const Order& order = *line.order;
  const Guess guess = {pick.token, confidence(line, logits)};
  if (!may_draft(guess, *order.proposal->params, tokenizer_)) return false;
  order.record->add(guess);
  line.sampler.accept(pick);

  const int length = static_cast<int>(order.record->draft().size());
  if (length >= order.proposal->max_tokens || pick.token >= model_->caps().vocabulary_size) {
    return false;
  }
  return length < order.least_length ||
         order.record->reach() * order.record->hit_rate() >= order.least_reach;
}

/// The pick's share of a softmax over the ten best tokens that are allowed. The noise is added
/// first: it is the margin after it that the target's logits would have to overturn.
float ModelGuesser::confidence(const Line& line, std::span<const float> logits) {
  constexpr std::size_t kRivals = 10;
  const double temperature = std::max(0.0F, *line.order->proposal->params->temperature);
  const auto score = [&](Token token) {
    return logits[token] + (temperature > 0 ? temperature * line.sampler.noise().gumbel(token) : 0);
  };
  const double own = score(line.token);
  double total = 1;
  workspace_.other.reset(logits);
  for (const sampling::Rank rank : workspace_.other.best(kRivals)) {
    const auto token = static_cast<Token>(sampling::rank_slot(rank));
    if (token == line.token || !line.sampler.allows(token)) continue;
    // A rival that scores higher has lost to a penalty or a filter, and may do so in the target
    // too.
    total += std::exp(std::min(0.0, score(token) - own));
  }
  return static_cast<float>(1 / total);
}

}  // namespace lockstep::drafting
