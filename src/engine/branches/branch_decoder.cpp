#include "engine/branches/branch_decoder.h"

#include "base/error.h"
#include "base/float_mode.h"
#include "engine/cache/state_store.h"
#include "engine/loop/admission.h"

namespace lockstep::engine {
namespace {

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
  const model::Feed feed = {node.state.id(), tokens, tentative, count(tokens)};
  make_room(lock, lock.runner().growth_bytes(feed));
  const model::StepOutput output = lock.runner().step({&feed, 1});
  take(appends_.front(), tokens.size());
  for (std::size_t row = 0; row < tokens.size(); ++row) {
    node.logits.insert(node.logits.end(), output.logits(row).begin(), output.logits(row).end());
  }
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
    const StateKey wanted = {model::kNoSalt, append.rest.first(append.rest.size() - 1)};
    const Reuse reuse = store.improve_from_disk(wanted, store.memory().find(wanted));
    append.node->state = reuse.copy(lock.runner());
    take(append, reuse.length);
  }
  feeds_.clear();
  for (const Append& append : appends_) {
    feeds_.push_back({.sequence = append.node->state.id(),
                      .tokens = append.rest,
                      .outputs = logits == Logits::keep ? 1 : 0});
  }
  return feeds_;
}

void BranchDecoder::pass(std::span<Append> appends, model::Runner& runner) {
  const model::StepOutput output = runner.step(step_);
  std::size_t row = 0;
  for (std::size_t i = 0; i < step_.size(); ++i) {
    take(appends[i], step_[i].tokens.size());
    if (step_[i].outputs == 0) continue;
    const std::span<const float> values = output.logits(row++);
    appends[i].node->logits.assign(values.begin(), values.end());
  }
}

void BranchDecoder::take(Append& append, std::size_t count) {
  BranchNode& node = *append.node;
  node.logits.clear();
  // They are appended one by one within reserved capacity, because they may be a view of this
  // branch's own tokens.
  for (const Token token : append.rest.first(count)) {
    node.tokens.push_back(token);
    try {
      if (node.sampler) node.sampler->accept(token);
    } catch (...) {
      node.sampler.reset();
      sampler_failure_ = std::current_exception();
    }
  }
  append.rest = append.rest.subspan(count);
}

void BranchDecoder::rewind(BranchNode& node, std::size_t length) {
  const std::span<const Token> tokens = std::span(node.tokens).first(length);
  const StateKey wanted = {model::kNoSalt, tokens.first(length > 0 ? length - 1 : 0)};
  // The new state is built in a second node, so that a failure leaves this one unchanged.
  BranchNode rebuilt;
  const auto release = [&] {
    const Generator::Lock lock(generator_);
    rebuilt.state = {};
  };
  try {
    {
      const Generator::Lock lock(generator_);
      Reuse reuse = lock.store().memory().find(wanted);
      reuse.consider(node.state, count(wanted.tokens));
      rebuilt.tokens.assign(tokens.begin(), tokens.begin() + reuse.length);
      rebuilt.state = reuse.copy(lock.runner());
    }
    begin();
    add(rebuilt, tokens.subspan(rebuilt.tokens.size()));
    finish(Logits::keep);
  } catch (...) {
    release();
    throw;
  }
  std::swap(node.state, rebuilt.state);
  release();
  node.tokens.resize(length);
  node.logits.assign(rebuilt.logits.begin(), rebuilt.logits.end());
}

}  // namespace lockstep::engine
