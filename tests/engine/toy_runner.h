#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <vector>

#include "base/hash.h"
#include "model/runner.h"

namespace lockstep::testing {

/// A model whose state is its token list. Its logits are noise that depends on that list, except
/// that it strongly favours the token that `script` has at the next position.
class ToyRunner final : public model::Runner {
 public:
  explicit ToyRunner(int vocabulary_size, int context_length = 256, int batch = 32)
      : caps_{.vocabulary_size = vocabulary_size,
              .context_length = context_length,
              .max_step_tokens = batch,
              .max_step_outputs = std::min(batch, 16),
              .exact = true} {}

  std::vector<Token> script;
  /// Only a prefix of the script is continued, so a row after a wrong draft gives nothing away.
  bool strict = false;
  std::uint64_t identity_value = 0x70E;
  std::function<void(std::span<const model::Feed>)> before_step;
  std::function<void(const model::StateWriter&)> before_save;
  std::function<void()> before_identity;

  /// Gives it a trained drafter, which scores `tokens` (or else all) and says `draft_script`.
  void add_drafter(const model::DrafterCapabilities& drafter, std::vector<Token> tokens = {}) {
    caps_.drafter = drafter;
    draft_tokens_ = std::move(tokens);
  }
  std::vector<Token> draft_script;
  /// The drafter's logit for each token of its script; 30 for those past the end of this.
  std::vector<float> draft_logits;
  std::function<void(std::span<const model::Feed>)> before_draft_step;

  std::size_t sequence_count() const { return sequences_.size(); }

  std::vector<float> logits_after(std::span<const Token> tokens) const {
    std::vector<float> row = noise_after(tokens);
    if (tokens.size() < script.size() &&
        (!strict || std::equal(tokens.begin(), tokens.end(), script.begin()))) {
      row[script[tokens.size()]] = 30;
    }
    return row;
  }

  model::StepOutput step(std::span<const model::Feed> feeds) override {
    if (feeds.size() == 1 && feeds[0].rows != nullptr) return append_rows(feeds[0]);
    if (before_step) before_step(feeds);
    rows_.clear();
    for (const model::Feed& feed : feeds) {
      std::vector<Token>& tokens = sequences_.at(feed.sequence);
      tokens.insert(tokens.end(), feed.tokens.begin(), feed.tokens.end());
      for (int later = feed.outputs - 1; later >= 0; --later) {
        const std::vector<float> row = logits_after(std::span(tokens).first(tokens.size() - later));
        rows_.insert(rows_.end(), row.begin(), row.end());
      }
    }
    const auto size = static_cast<std::size_t>(caps_.vocabulary_size);
    return {.all_logits = rows_, .stride = size, .vocabulary_size = size};
  }

  model::StepOutput draft_step(std::span<const model::Feed> feeds,
                               const model::DraftPath& path) override {
    if (!caps_.drafter || path.kind != model::DraftPath::Kind::drafter) {
      return Runner::draft_step(feeds, path);
    }
    model::check_feeds(*this, feeds);
    if (before_draft_step) before_draft_step(feeds);
    const std::size_t size = !draft_tokens_.empty() ? draft_tokens_.size()
                             : path.vocabulary > 0  ? path.vocabulary
                                                    : caps_.vocabulary_size;
    rows_.clear();
    for (const model::Feed& feed : feeds) {
      std::vector<Token>& tokens = sequences_.at(feed.sequence);
      tokens.insert(tokens.end(), feed.tokens.begin(), feed.tokens.end());
      // A mask's row is for its own position, and any other token's is for the next.
      const std::size_t end = tokens.size() + (caps_.drafter->block_tokens > 0 ? 0 : 1);
      for (std::size_t place = end - feed.outputs; place < end; ++place) {
        std::vector<float> row = noise_after(std::span(tokens).first(place));
        if (place < draft_script.size()) {
          row[draft_script[place]] = place < draft_logits.size() ? draft_logits[place] : 30;
        }
        for (std::size_t i = 0; i < size; ++i) {
          rows_.push_back(row[draft_tokens_.empty() ? i : draft_tokens_[i]]);
        }
      }
    }
    return {
        .all_logits = rows_, .stride = size, .vocabulary_size = size, .all_tokens = draft_tokens_};
  }

  /// A row counts as the token of its value, negated if it cannot be parted from the one before.
  model::StepOutput append_rows(const model::Feed& rows) {
    std::vector<Token> tokens;
    for (const float value : rows.rows->values)
      tokens.push_back(static_cast<Token>(tokens.empty() ? value : -value));
    const model::Feed feed = {.sequence = rows.sequence, .tokens = tokens, .outputs = rows.outputs};
    return step({&feed, 1});
  }

  const model::Capabilities& caps() const override { return caps_; }
  model::SequenceId create() override { return adopt({}); }
  model::SequenceId fork(model::SequenceId id) override { return adopt(sequences_.at(id)); }
  void drop(model::SequenceId id) override { sequences_.erase(id); }
  int length(model::SequenceId id) const override { return std::ssize(sequences_.at(id)); }
  int keepable(model::SequenceId id, int most) const override {
    if (most >= length(id)) return length(id);
    while (sequences_.at(id)[most] < 0) --most;
    return most;
  }
  int truncate(model::SequenceId id, int most) override {
    sequences_.at(id).resize(keepable(id, most));
    return length(id);
  }

  // A token takes one byte, and sequences share none.
  std::size_t state_bytes() const override {
    std::size_t bytes = 0;
    for (const auto& [id, tokens] : sequences_) bytes += tokens.size();
    return bytes;
  }
  std::size_t growth_bytes(const model::Feed& feed) const override { return feed.tokens.size(); }
  std::size_t exclusive_bytes(model::SequenceId id) const override { return length(id); }

  std::uint64_t identity() override {
    if (before_identity) before_identity();
    return identity_value;
  }
  void save(model::SequenceId id, const model::StateWriter& write,
            std::optional<model::SequenceId>) override {
    if (before_save) before_save(write);
    const int size = length(id);
    write(std::as_bytes(std::span(&size, 1)));
    write(std::as_bytes(std::span(sequences_.at(id))));
  }
  model::SequenceId load(const model::StateReader& read,
                         std::optional<model::SequenceId>) override {
    int size = 0;
    read(std::as_writable_bytes(std::span(&size, 1)));
    std::vector<Token> tokens(size);
    read(std::as_writable_bytes(std::span(tokens)));
    return adopt(std::move(tokens));
  }

 private:
  std::vector<float> noise_after(std::span<const Token> tokens) const {
    std::vector<float> row(caps_.vocabulary_size);
    std::uint64_t noise = hash_bytes(std::as_bytes(tokens));
    for (float& logit : row) {
      noise = noise * 6364136223846793005U + 1442695040888963407U;
      logit = static_cast<float>(noise >> 44) / (1 << 18);  // 0 to 4
    }
    return row;
  }

  model::SequenceId adopt(std::vector<Token> tokens) {
    sequences_[next_id_] = std::move(tokens);
    return next_id_++;
  }

  model::Capabilities caps_;
  std::map<model::SequenceId, std::vector<Token>> sequences_;
  model::SequenceId next_id_ = 0;
  std::vector<float> rows_;
  std::vector<Token> draft_tokens_;
};

}  // namespace lockstep::testing
