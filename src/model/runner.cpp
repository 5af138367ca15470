#include "model/runner.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep::model {
namespace {

void check_feed(const Feed& feed, int length, const Capabilities& caps) {
  const auto count = static_cast<std::int64_t>(feed.size());
  if (count == 0 || std::min(feed.outputs, feed.tentative) < 0 ||
      std::max(feed.outputs, feed.tentative) > count) {
    fail(ErrorKind::invalid_argument, "cannot feed {} tokens with {} tentative and {} outputs",
         count, feed.tentative, feed.outputs);
  }
  if (feed.rows != nullptr && !feed.tokens.empty()) {
    fail(ErrorKind::invalid_argument, "a feed has both tokens and rows");
  }
  if (length + count > caps.context_length) {
    fail(ErrorKind::limit_exceeded, "{} tokens after {} do not fit the context of {}", count,
         length, caps.context_length);
  }
  const auto is_unknown = [&](const LoraScale& entry) {
    return entry.id < 0 || entry.id >= caps.adapters ||
           std::ranges::count(feed.adapters, entry.id, &LoraScale::id) > 1;
  };
  if (std::ranges::any_of(feed.adapters, is_unknown)) {
    fail(ErrorKind::invalid_argument,
         "a feed repeats an adapter, or has one beyond the runner's {}", caps.adapters);
  }
  for (const Token token : feed.tokens) {
    if (is_media(token) && caps.reads_chunks) continue;
    if (token < 0 || token >= caps.vocabulary_size) {
      fail(ErrorKind::invalid_argument, "token {} is outside the vocabulary of {}", token,
           caps.vocabulary_size);
    }
  }
}

}  // namespace

void check_feeds(const Runner& runner, std::span<const Feed> feeds) {
  const Capabilities& caps = runner.caps();
  std::int64_t rows = 0;
  int outputs = 0;
  for (const Feed& feed : feeds) {
    check_feed(feed, runner.length(feed.sequence), caps);
    if (std::ranges::count(feeds.data(), &feed, feed.sequence, &Feed::sequence) > 0) {
      fail(ErrorKind::invalid_argument, "sequence {} is fed twice in one step", feed.sequence);
    }
    rows += static_cast<std::int64_t>(feed.size());
    outputs += feed.outputs;
    if (rows > caps.max_step_tokens || outputs > caps.max_step_outputs) {
      fail(ErrorKind::limit_exceeded,
           "a step takes {} tokens and returns {} rows at most, not {} and {}",
           caps.max_step_tokens, caps.max_step_outputs, rows, outputs);
    }
  }
}

void take_step(std::span<Feed>& feeds, const Capabilities& caps, std::vector<Feed>& step) {
  int tokens_left = caps.max_step_tokens;
  int outputs_left = caps.max_step_outputs;
  for (step.clear(); !feeds.empty(); feeds = feeds.subspan(1)) {
    Feed& feed = feeds.front();
    const int size = static_cast<int>(feed.tokens.size());
    const int before_outputs = size - feed.outputs;
    const int taken = std::min({size, tokens_left, before_outputs + outputs_left});
    if (taken > 0) {
      Feed& part = step.emplace_back(feed);
      part.tokens = feed.tokens.first(taken);
      part.outputs = std::max(taken - before_outputs, 0);
      feed.tokens = feed.tokens.subspan(taken);
      feed.outputs -= part.outputs;
      tokens_left -= taken;
      outputs_left -= part.outputs;
    }
    if (!feed.tokens.empty()) return;
  }
}

void feed_all(Runner& runner, std::span<Feed> feeds, const StepHandler& on_step) {
  std::vector<Feed> step;
  for (take_step(feeds, runner.caps(), step); !step.empty();
       take_step(feeds, runner.caps(), step)) {
    const StepOutput output = runner.step(step);
    if (on_step) on_step(step, output);
  }
}

StepOutput Runner::draft_step(std::span<const Feed> /*feeds*/, const DraftPath& /*path*/) {
  fail(ErrorKind::unsupported, "this runner cannot draft from the model itself");
}

void Runner::tap_step(std::span<const Feed> /*feeds*/, std::span<const int> /*layers*/,
                      std::span<float> /*states*/) {
  fail(ErrorKind::unsupported, "only the native runner gives the hidden states of inner layers");
}

}  // namespace lockstep::model
