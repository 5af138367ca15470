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

}  // namespace

void BranchDecoder::begin() {
  ++call_;
  runs_.clear();
  sampler_failure_ = nullptr;
}

void BranchDecoder::add(BranchNode& node, std::span<const Token> tokens) {
  if (std::exchange(node.last_call, call_) == call_) {
    fail(ErrorKind::invalid_argument, "branch {} appears twice in one call", node.self.index);
  }
  if (tokens.empty()) return;
  generator_.admission().check_tokens(tokens, "the input");
  const std::size_t capacity = generator_.caps().context_length;
  if (tokens.size() > capacity - node.tokens.size()) {
    fail(ErrorKind::limit_exceeded, "the branch would have {} tokens, but the context holds {}",
         node.tokens.size() + tokens.size(), capacity);
  }
  if (node.sampler) check_grammar(node.sampler->current(), tokens);
  // After a pass nothing may fail, or the state would hold more tokens than the list.
  node.tokens.reserve(capacity);
  node.logits.reserve(generator_.caps().vocabulary_size);
  runs_.push_back({&node, tokens});
}

void BranchDecoder::finish(Logits logits) {
  const FloatMode float_mode;
  std::span<Run> left = runs_;
  for (bool first = true; !left.empty(); first = false) {
    const Generator::Turn turn(generator_);
    if (first) prepare(turn);
    pass(left, logits, turn.runner());
    while (!left.empty() && left.front().rest.empty()) left = left.subspan(1);
  }
  if (sampler_failure_) std::rethrow_exception(sampler_failure_);
}

/// Makes room for all the runs, and starts empty branches from the cache.
void BranchDecoder::prepare(const Generator::Turn& turn) {
  StateStore& store = turn.store();
  std::size_t growth = 0;
  for (const Run& run : runs_) {
    growth += turn.runner().growth_bytes({.sequence = run.node->state.id(), .tokens = run.rest});
  }
  if (!store.make_room(growth)) {
    fail(ErrorKind::out_of_memory,
         "the branches need {} more bytes of state, but {} of the budget's {} are in use", growth,
         turn.runner().state_bytes(), store.budget_bytes());
  }
  for (Run& run : runs_) {
    if (!run.node->tokens.empty()) continue;
    const StateKey wanted = {model::kNoSalt, run.rest.first(run.rest.size() - 1)};
    const Reuse reuse = store.improve_from_disk(wanted, store.memory().find(wanted));
    run.node->state = reuse.copy(turn.runner());
    take(run, reuse.length);
  }
}

void BranchDecoder::pass(std::span<Run> runs, Logits logits, model::Runner& runner) {
  std::size_t tokens_left = runner.caps().max_step_tokens;
  int outputs_left = runner.caps().max_step_outputs;
  feeds_.clear();
  for (const Run& run : runs) {
    if (tokens_left == 0 || outputs_left == 0) break;
    const std::size_t size = std::min(run.rest.size(), tokens_left);
    const int outputs = size == run.rest.size() && logits == Logits::keep ? 1 : 0;
    feeds_.push_back(
        {.sequence = run.node->state.id(), .tokens = run.rest.first(size), .outputs = outputs});
    tokens_left -= size;
    outputs_left -= outputs;
  }
  const model::StepOutput output = runner.step(feeds_);
  std::size_t row = 0;
  for (std::size_t i = 0; i < feeds_.size(); ++i) {
    take(runs[i], feeds_[i].tokens.size());
    if (feeds_[i].outputs == 0) continue;
    const std::span<const float> values = output.logits(row++);
    runs[i].node->logits.assign(values.begin(), values.end());
  }
}

void BranchDecoder::take(Run& run, std::size_t count) {
  BranchNode& node = *run.node;
  node.logits.clear();
  // One at a time, within the room reserved: the run may be a view of this branch's own tokens.
  for (const Token token : run.rest.first(count)) {
    node.tokens.push_back(token);
    try {
      if (node.sampler) node.sampler->accept(token);
    } catch (...) {
      node.sampler.reset();
      sampler_failure_ = std::current_exception();
    }
  }
  run.rest = run.rest.subspan(count);
}

void BranchDecoder::rewind(BranchNode& node, std::size_t length) {
  const std::span<const Token> tokens = std::span(node.tokens).first(length);
  const StateKey wanted = {model::kNoSalt, tokens.first(length > 0 ? length - 1 : 0)};
  // Built beside the node, which a failure then leaves as it was.
  BranchNode rebuilt;
  const auto release = [&] {
    const Generator::Turn turn(generator_);
    rebuilt.state = {};
  };
  try {
    {
      const Generator::Turn turn(generator_);
      Reuse reuse = turn.store().memory().find(wanted);
      reuse.consider(node.state, count(wanted.tokens));
      rebuilt.tokens.assign(tokens.begin(), tokens.begin() + reuse.length);
      rebuilt.state = reuse.copy(turn.runner());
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
