#include "engine/branches/branch_decoder.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/float_mode.h"
#include "engine/cache/state_store.h"
#include "engine/loop/admission.h"

namespace lockstep::engine {
namespace {

constexpr float kNoScore = std::numeric_limits<float>::quiet_NaN();

void check_grammar(const sampling::Sampler& current, std::span<const Token> tokens) {
  std::optional<sampling::Sampler> trial;  // a copy allocates, so a single token makes none
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (!(trial ? *trial : current).allows(tokens[i])) {
      fail(ErrorKind::invalid_argument,
           "the branch's grammar forbids token {} at position {} of the input", tokens[i], i);
    }
    if (i + 1 == tokens.size()) break;
    if (!trial) trial = current;
    trial->accept(tokens[i]);
  }
}

void make_room(const Generator::Lock& lock, std::size_t bytes) {
  if (lock.store().make_room(bytes)) return;
  fail(ErrorKind::out_of_memory,
       "the tokens need {} more bytes of state, but {} of the budget's {} are in use", bytes,
       lock.runner().state_bytes(), lock.store().budget_bytes());
}

void keep_row(BranchNode& node, const model::StepOutput& output, std::size_t row) {
  node.logits.assign(output.logits(row).begin(), output.logits(row).end());
  node.hidden.assign(output.hidden(row).begin(), output.hidden(row).end());
}

}  // namespace

void BranchDecoder::begin() {
  ++call_;
  appends_.clear();
  sampler_failure_ = nullptr;
}

void BranchDecoder::add(BranchNode& node, std::span<const Token> tokens) {
  if (std::exchange(node.last_call, call_) == call_) {
    fail(ErrorKind::invalid_argument, "branch {} appears twice in one call", node.self.index);
  }
  if (tokens.empty()) return;
  check_fit(node, tokens);
  if (node.sampler) check_grammar(node.sampler->current(), tokens);
  // After a pass nothing may fail, or the state would hold more tokens than the list.
  node.tokens.reserve(generator_.caps().context_length);
  node.logits.reserve(generator_.caps().vocabulary_size);
  appends_.push_back({&node, tokens});
}

int BranchDecoder::check_fit(const BranchNode& node, std::span<const Token> tokens) const {
  generator_.admission().check_tokens(tokens, "the input");
  const std::size_t size = node.tokens.size() + tokens.size();
  const std::size_t context = generator_.caps().context_length;
  if (size > context) {
    fail(ErrorKind::limit_exceeded, "the sequence would have {} tokens, but the context holds {}",
         size, context);
  }
  return static_cast<int>(context - size);
}

void BranchDecoder::decode_with_all_logits(BranchNode& node, std::span<const Token> tokens,
                                           int tentative) {
  begin();
  add(node, tokens);
  node.logits.reserve(tokens.size() * generator_.caps().vocabulary_size);
  const Generator::Lock lock(generator_);
  const model::Feed feed = {.sequence = node.state.id(),
                            .tokens = tokens,
                            .tentative = tentative,
                            .outputs = count(tokens),
                            .adapters = node.mix->scales};
  make_room(lock, lock.runner().growth_bytes(feed));
  const model::StepOutput output = lock.runner().step({&feed, 1});
  take(appends_.front(), tokens.size());
  for (std::size_t row = 0; row < tokens.size(); ++row) {
    node.logits.insert(node.logits.end(), output.logits(row).begin(), output.logits(row).end());
  }
}

std::vector<float> BranchDecoder::decode_states(BranchNode& node, std::span<const Token> tokens,
                                                std::span<const int> layers) {
  const FloatMode float_mode;
  const model::Capabilities& caps = generator_.caps();
  if (layers.empty() || layers.size() > static_cast<std::size_t>(caps.layers) + 1) {
    fail(ErrorKind::invalid_argument, "the list of layers has {} entries; expected 1 to {}",
         layers.size(), caps.layers + 1);
  }
  begin();
  add(node, tokens);
  const std::size_t row = layers.size() * caps.width;
  std::vector<float> states(tokens.size() * row);
  std::span<float> room = states;
  model::Feed feed = {
      .sequence = node.state.id(), .tokens = tokens, .outputs = 0, .adapters = node.mix->scales};
  for (std::span<model::Feed> left(&feed, 1); !left.empty();) {
    const Generator::Lock lock(generator_);
    make_room(lock, lock.runner().growth_bytes(feed));
    model::take_step(left, caps, step_);
    const std::size_t taken = step_.front().tokens.size();
    lock.runner().tap_step(step_, layers, room.first(taken * row));
    room = room.subspan(taken * row);
    take(appends_.front(), taken);
  }
  if (sampler_failure_) std::rethrow_exception(sampler_failure_);
  return states;
}

void BranchDecoder::finish(Logits logits) {
  const FloatMode float_mode;
  if (appends_.empty()) return;
  std::span<model::Feed> left;
  do {
    const Generator::Lock lock(generator_);
    if (left.empty()) left = prepare(lock, logits);
    const std::span<Append> unfinished = std::span(appends_).last(left.size());
    model::take_step(left, lock.runner().caps(), step_);
    pass(unfinished, lock.runner());
  } while (!left.empty());
  if (sampler_failure_) std::rethrow_exception(sampler_failure_);
}

/// Makes room for all the queued tokens, and starts empty branches from the cache. Returns a feed
/// of the tokens that each branch still lacks.
std::span<model::Feed> BranchDecoder::prepare(const Generator::Lock& lock, Logits logits) {
  StateStore& store = lock.store();
  std::size_t growth = 0;
  for (const Append& append : appends_) {
    growth +=
        lock.runner().growth_bytes({.sequence = append.node->state.id(), .tokens = append.rest});
  }
  make_room(lock, growth);
  for (Append& append : appends_) {
    if (!append.node->tokens.empty()) continue;
    const StateKey wanted = {append.node->mix->salted(), append.rest.first(append.rest.size() - 1)};
    const Reuse reuse = store.improve_from_disk(wanted, store.memory().find(wanted));
    append.node->state = reuse.copy(lock.runner());
    take(append, reuse.length);
  }
  feeds_.clear();
  for (const Append& append : appends_) {
    feeds_.push_back({.sequence = append.node->state.id(),
                      .tokens = append.rest,
                      .outputs = logits == Logits::keep ? 1 : 0,
                      .adapters = append.node->mix->scales});
  }
  return feeds_;
}

void BranchDecoder::pass(std::span<Append> appends, model::Runner& runner) {
  const model::StepOutput output = runner.step(step_);
  std::size_t row = 0;
  for (std::size_t i = 0; i < step_.size(); ++i) {
    take(appends[i], step_[i].tokens.size());
    if (step_[i].outputs > 0) keep_row(*appends[i].node, output, row++);
  }
}

void BranchDecoder::take(Append& append, std::size_t count) {
  BranchNode& node = *append.node;
  // They are appended one by one within reserved capacity, because they may be a view of this
  // branch's own tokens.
  for (const Token token : append.rest.first(count)) {
    push(node, token, node.logits);
    node.logits.clear();
  }
  append.rest = append.rest.subspan(count);
}

/// Records a token that the state already holds. It cannot fail. `logits_before` may be empty.
void BranchDecoder::push(BranchNode& node, Token token, std::span<const float> logits_before) {
  node.tokens.push_back(token);
  try {
    if (node.sampler) node.sampler->accept(token);
  } catch (...) {
    node.sampler.reset();
    sampler_failure_ = std::current_exception();
  }
  if (!node.keeps_scores || logits_before.empty()) return;
  try {
    node.scores.resize(node.tokens.size(), kNoScore);
    node.scores.back() = sampling::raw_logprobs(logits_before, token, 0, workspace_).value;
  } catch (const std::exception&) {
    node.scores.clear();  // score() meets the same error if the scores are ever wanted.
  }
}

std::size_t BranchDecoder::check_draft(BranchNode& node, std::span<const Token> draft) {
  const FloatMode float_mode;
  begin();
  check_fit(node, draft);
  const model::Capabilities& caps = generator_.caps();
  const std::size_t most = std::min(caps.max_step_tokens, caps.max_step_outputs);
  std::size_t accepted = 0;
  for (bool goes_on = true; goes_on && accepted < draft.size() &&
                            node.sampler->sample(node.logits, workspace_) == draft[accepted];) {
    const std::span<const Token> rest = draft.subspan(accepted);
    accepted += check_run(node, rest.first(std::min(most, rest.size())), goes_on);
    if (sampler_failure_) std::rethrow_exception(sampler_failure_);
  }
  return accepted;
}

/// One pass over a part of a draft, whose first token the sampler has just picked. Returns how many
/// tokens it kept, and sets `goes_on` to whether the next part may match too.
std::size_t BranchDecoder::check_run(BranchNode& node, std::span<const Token> run, bool& goes_on) {
  const Generator::Lock lock(generator_);
  const model::Feed feed = {.sequence = node.state.id(),
                            .tokens = run,
                            .tentative = count(run) - 1,
                            .outputs = count(run),
                            .adapters = node.mix->scales};
  make_room(lock, lock.runner().growth_bytes(feed));
  const model::StepOutput output = lock.runner().step({&feed, 1});
  std::size_t kept = 0;
  do {
    push(node, run[kept], kept == 0 ? node.logits : output.logits(kept - 1));
    goes_on = node.sampler && !node.sampler->current().is_end(run[kept]);
    if (++kept == run.size() || !goes_on) break;
    try {
      goes_on = node.sampler->sample(output.logits(kept - 1), workspace_) == run[kept];
    } catch (...) {
      sampler_failure_ = std::current_exception();
      goes_on = false;
    }
  } while (goes_on);
  node.state.truncate(count(node.tokens));
  keep_row(node, output, kept - 1);
  return kept;
}

/// Calls `work` with a second node, which has as many of the first `most` tokens as can be had
/// without evaluating any. A failure then leaves the first node unchanged.
void BranchDecoder::with_prefix(const BranchNode& node, std::size_t most,
                                const std::function<void(BranchNode& prefix)>& work) {
  const StateKey wanted = {node.mix->salted(), std::span(node.tokens).first(most)};
  BranchNode prefix{.mix = node.mix};
  const auto release = [&] {
    const Generator::Lock lock(generator_);
    prefix.state = {};
  };
  try {
    {
      const Generator::Lock lock(generator_);
      Reuse reuse = lock.store().memory().find(wanted);
      reuse.consider(node.state, count(wanted.tokens));
      prefix.tokens.assign(node.tokens.begin(), node.tokens.begin() + reuse.length);
      prefix.state = reuse.copy(lock.runner());
    }
    work(prefix);
  } catch (...) {
    release();
    throw;
  }
  release();
}

void BranchDecoder::rewind(BranchNode& node, std::size_t length) {
  with_prefix(node, length > 0 ? length - 1 : 0, [&](BranchNode& rebuilt) {
    begin();
    add(rebuilt, std::span(node.tokens).first(length).subspan(rebuilt.tokens.size()));
    finish(Logits::keep);
    std::swap(node.state, rebuilt.state);
    node.tokens.resize(length);
    node.scores.resize(std::min(length, node.scores.size()));
    node.logits.assign(rebuilt.logits.begin(), rebuilt.logits.end());
    node.hidden.assign(rebuilt.hidden.begin(), rebuilt.hidden.end());
  });
}

void BranchDecoder::score(BranchNode& node, std::size_t from) {
  const FloatMode float_mode;
  node.scores.resize(node.tokens.size(), kNoScore);
  std::size_t end = node.scores.size();
  while (from < end && !std::isnan(node.scores[from])) ++from;
  while (from < end && !std::isnan(node.scores[end - 1])) --end;
  if (from == end) return;
  with_prefix(node, from - 1, [&](const BranchNode& prefix) {
    model::Feed feed = {
        .sequence = prefix.state.id(),
        .tokens = std::span(node.tokens).first(end - 1).subspan(prefix.tokens.size()),
        .outputs = static_cast<int>(end - from),
        .adapters = node.mix->scales};
    for (std::span<model::Feed> left(&feed, 1); !left.empty();) {
      const Generator::Lock lock(generator_);
      model::take_step(left, lock.runner().caps(), step_);
      make_room(lock, lock.runner().growth_bytes(step_.front()));
      const model::StepOutput output = lock.runner().step(step_);
      for (int row = 0; row < step_.front().outputs; ++row, ++from) {
        node.scores[from] =
            sampling::raw_logprobs(output.logits(row), node.tokens[from], 0, workspace_).value;
      }
    }
  });
}

}  // namespace lockstep::engine
