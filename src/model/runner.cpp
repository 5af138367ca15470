#include "model/runner.h"

#include <algorithm>

#include "base/error.h"
#include "model/feed_check.h"

namespace lockstep::model {
namespace {

void check_feed(const Feed& feed, int length, const Capabilities& caps) {
  const auto count = static_cast<std::int64_t>(feed.tokens.size());
  if (count == 0 || std::min(feed.outputs, feed.tentative) < 0 ||
      std::max(feed.outputs, feed.tentative) > count) {
    fail(ErrorKind::invalid_argument, "cannot feed {} tokens with {} tentative and {} outputs",
         count, feed.tentative, feed.outputs);
  }
  if (length + count > caps.context_length) {
    fail(ErrorKind::limit_exceeded, "{} tokens after {} do not fit the context of {}", count,
         length, caps.context_length);
  }
  for (const Token token : feed.tokens) {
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
    rows += std::ssize(feed.tokens);
    outputs += feed.outputs;
    if (rows > caps.max_step_tokens || outputs > caps.max_step_outputs) {
      fail(ErrorKind::limit_exceeded,
           "a step takes {} tokens and returns {} rows at most, not {} and {}",
           caps.max_step_tokens, caps.max_step_outputs, rows, outputs);
    }
  }
}

StepOutput Runner::guess(std::span<const Feed> /*feeds*/, const Shortcut& /*shortcut*/) {
  fail(ErrorKind::unsupported, "this runner cannot draft from the model itself");
}

StepOutput Runner::append_rows(SequenceId /*sequence*/, const InputRows& /*rows*/,
                               bool /*output*/) {
  fail(ErrorKind::unsupported, "this runner cannot read images or audio");
}

}  // namespace lockstep::model
