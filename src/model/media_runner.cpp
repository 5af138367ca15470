// The wrapper that lets a runner of rows take media tokens. media.h declares it.

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/hash.h"
#include "model/media.h"

namespace lockstep::model {
namespace {

/// A chunk must reach the model whole, but a feed may end anywhere. So a chunk's tokens are only
/// counted until its last one comes, and then all of its rows go in, in a pass of their own.
class MediaRunner final : public Runner {
 public:
  MediaRunner(std::unique_ptr<Runner> inner, bool keeps_state_format)
      : inner_(std::move(inner)), keeps_state_format_(keeps_state_format) {}

  const Capabilities& caps() const override { return inner_->caps(); }

  SequenceId create() override { return inner_->create(); }

  SequenceId fork(SequenceId sequence) override {
    return adopt(inner_->fork(sequence), waiting(sequence));
  }

  void drop(SequenceId sequence) override {
    inner_->drop(sequence);
    waiting_.erase(sequence);
  }

  int length(SequenceId sequence) const override {
    return inner_->length(sequence) + waiting(sequence);
  }

  StepOutput step(std::span<const Feed> feeds) override {
    if (std::ranges::none_of(feeds, [&](const Feed& feed) { return has_media(feed); })) {
      return inner_->step(feeds);
    }
    logits_.clear();
    hidden_.clear();
    // Text goes in one pass, as far as it can without changing the order of the output rows.
    std::vector<Feed> texts;
    const auto flush = [&] {
      if (!texts.empty()) keep(inner_->step(texts));
      texts.clear();
    };
    for (Feed feed : feeds) {
      if (feed.outputs > 0 && !feed.tokens.empty() && is_media(feed.tokens.back())) flush();
      while (!feed.tokens.empty() && has_media(feed)) read_next_part(feed);
      if (!feed.tokens.empty()) texts.push_back(feed);
    }
    flush();
    const auto vocabulary = static_cast<std::size_t>(caps().vocabulary_size);
    const auto width = static_cast<std::size_t>(hidden_.empty() ? 0 : caps().width);
    return {logits_, hidden_, vocabulary, vocabulary, width};
  }

  StepOutput draft_step(std::span<const Feed> feeds, const DraftPath& path) override {
    return inner_->draft_step(feeds, path);
  }

  int keepable(SequenceId sequence, int length) const override {
    return cuts_only_waiting(sequence, length) ? std::min(length, this->length(sequence))
                                               : inner_->keepable(sequence, length);
  }

  int truncate(SequenceId sequence, int length) override {
    const int kept = cuts_only_waiting(sequence, length) ? keepable(sequence, length)
                                                         : inner_->truncate(sequence, length);
    set_waiting(sequence, kept - inner_->length(sequence));
    return kept;
  }

  std::size_t state_bytes() const override { return inner_->state_bytes(); }
  std::size_t held_bytes() const override { return inner_->held_bytes(); }
  void release_memory() override { inner_->release_memory(); }

  std::size_t growth_bytes(const Feed& feed) const override {
    if (!has_media(feed)) return inner_->growth_bytes(feed);
    const std::vector<Token> as_text(waiting(feed.sequence) + feed.tokens.size());
    return inner_->growth_bytes({.sequence = feed.sequence, .tokens = as_text, .outputs = 0});
  }

  std::size_t exclusive_bytes(SequenceId sequence) const override {
    return inner_->exclusive_bytes(sequence);
  }

  /// Another one if the saved bytes differ. The projector is part of the media tokens.
  std::uint64_t identity() override {
    return keeps_state_format_ ? inner_->identity() : hash_text("with media", inner_->identity());
  }

  void save(SequenceId sequence, const StateWriter& write,
            std::optional<SequenceId> longer) override {
    const std::int32_t count = waiting(sequence);
    if (!keeps_state_format_) {
      write(std::as_bytes(std::span(&count, 1)));
    } else if (count > 0) {
      fail(ErrorKind::unsupported, "the state ends inside an image or a sound");
    }
    inner_->save(sequence, write, longer);
  }

  SequenceId load(const StateReader& read, std::optional<SequenceId> longer) override {
    std::int32_t count = 0;
    if (!keeps_state_format_) read(std::as_writable_bytes(std::span(&count, 1)));
    if (count < 0 || count > caps().context_length) {
      fail(ErrorKind::invalid_file, "the state ends with {} positions of media", count);
    }
    return adopt(inner_->load(read, longer), count);
  }

 private:
  int waiting(SequenceId sequence) const {
    const auto found = waiting_.find(sequence);
    return found != waiting_.end() ? found->second : 0;
  }

  void set_waiting(SequenceId sequence, int count) {
    if (count > 0) {
      waiting_[sequence] = count;
    } else {
      waiting_.erase(sequence);
    }
  }

  /// Takes a new sequence of the inner runner, and drops it if that fails.
  SequenceId adopt(SequenceId sequence, int waiting_tokens) {
    try {
      set_waiting(sequence, waiting_tokens);
    } catch (...) {
      inner_->drop(sequence);
      throw;
    }
    return sequence;
  }

  bool has_media(const Feed& feed) const {
    return waiting(feed.sequence) > 0 || std::ranges::any_of(feed.tokens, is_media);
  }

  bool cuts_only_waiting(SequenceId sequence, int length) const {
    return waiting(sequence) > 0 && length >= inner_->length(sequence);
  }

  /// Takes the text or the chunk at the front of a feed.
  void read_next_part(Feed& feed) {
    if (waiting(feed.sequence) == 0 && !is_media(feed.tokens.front())) {
      const std::size_t size = std::ranges::find_if(feed.tokens, is_media) - feed.tokens.begin();
      const Feed text = {.sequence = feed.sequence, .tokens = take(feed, size), .outputs = 0};
      inner_->step({&text, 1});
      return;
    }
    const PlacedChunk& placed = next_chunk(feed);
    const MediaChunk& chunk = *placed.chunk;
    const std::span<const Token> missing = chunk.tokens().subspan(waiting(feed.sequence));
    const std::size_t size = std::min(missing.size(), feed.tokens.size());
    if (size < missing.size()) {
      take(feed, size);
      return set_waiting(feed.sequence, waiting(feed.sequence) + static_cast<int>(size));
    }
    const bool output = size == feed.tokens.size() && feed.outputs == 1;
    if (output) feed.outputs = 0;
    take(feed, size);
    const Feed whole{
        .sequence = feed.sequence, .outputs = output ? 1 : 0, .rows = &placed.encoded()};
    const StepOutput rows = inner_->step({&whole, 1});
    waiting_.erase(feed.sequence);
    if (output) keep(rows);
  }

  static std::span<const Token> take(Feed& feed, std::size_t size) {
    const std::span<const Token> taken = feed.tokens.first(size);
    feed.tokens = feed.tokens.subspan(size);
    if (std::max(feed.outputs, feed.tentative) > std::ssize(feed.tokens)) {
      fail(ErrorKind::unsupported, "there are no logits before the end of an image or a sound");
    }
    return taken;
  }

  const PlacedChunk& next_chunk(const Feed& feed) const {
    const int start = inner_->length(feed.sequence);
    if (feed.media != nullptr) {
      const auto found = std::ranges::find(*feed.media, start, &PlacedChunk::start);
      if (found != feed.media->end() && length(feed.sequence) < found->end()) return *found;
    }
    fail(ErrorKind::invalid_argument, "no image or sound is given for position {}", start);
  }

  /// The inner runner's rows last only until its next pass.
  void keep(const StepOutput& output) {
    const auto append = [](std::vector<float>& all, std::span<const float> row) {
      all.insert(all.end(), row.begin(), row.end());
    };
    for (std::size_t row = 0; row * output.stride < output.all_logits.size(); ++row) {
      append(logits_, output.logits(row));
      if (!output.all_hidden.empty()) append(hidden_, output.hidden(row));
    }
  }

  std::unique_ptr<Runner> inner_;
  bool keeps_state_format_;
  std::unordered_map<SequenceId, int> waiting_;  // tokens of a chunk that is not yet whole
  std::vector<float> logits_;
  std::vector<float> hidden_;
};

}  // namespace

std::unique_ptr<Runner> with_media(std::unique_ptr<Runner> runner, bool keeps_state_format) {
  if (runner->caps().reads_chunks) return runner;
  return std::make_unique<MediaRunner>(std::move(runner), keeps_state_format);
}

}  // namespace lockstep::model
