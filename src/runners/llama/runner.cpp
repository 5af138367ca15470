// A model::Runner on libllama, which has a fixed number of sequences and cannot cut all of them.
//
// One of our sequences is a prefix of a trunk, which is one of libllama's (trunks.h). So forking
// and cutting change only a length, and a trunk is copied when two of its sequences part ways.
// Windows and recurrent state cannot be cut, so a sequence keeps an anchor: a copy of that state
// alone, from at or shortly before its end. To go back, it restores the anchor and reads the tokens
// since then again.

#include <algorithm>
#include <map>
#include <tuple>

#include "base/error.h"
#include "base/hash.h"
#include "runners/llama/context.h"
#include "runners/llama/sequence.h"

namespace lockstep::llama {
namespace {

using model::Feed;
using model::SequenceId;
using model::StepOutput;

// How far an anchor may lag. A window is large and can nearly always be cut without its anchor,
// while recurrent state is small and evaluates these tokens again after each rejected draft.
constexpr int kWindowAnchorLag = 64;
constexpr int kRecurrentAnchorLag = 8;

constexpr int kSavedStateVersion = 1;

class LlamaRunner final : public model::Runner {
 public:
  LlamaRunner(const std::shared_ptr<llama_model>& model, const Settings& settings,
              std::uint64_t weights_hash)
      : trunks_(model, settings),
        caps_{.vocabulary_size =
                  LLAMA_CALL(llama_vocab_n_tokens)(LLAMA_CALL(llama_model_get_vocab)(model.get())),
              .width = LLAMA_CALL(llama_model_n_embd_out)(model.get()),
              .layers = LLAMA_CALL(llama_model_n_layer)(model.get()),
              .context_length = settings.context_length,
              .max_step_tokens = settings.max_step_tokens,
              .max_step_outputs = std::min(settings.max_step_outputs, settings.max_step_tokens),
              .exact = false,
              .cuts_anywhere = trunks_.kind() == StateKind::attention},
        hidden_states_(settings.hidden_states),
        anchor_lag_(trunks_.kind() == StateKind::window ? kWindowAnchorLag : kRecurrentAnchorLag),
        identity_(hash_text(fmt::format("llama {} {} {} {}", kSavedStateVersion, build_commit(),
                                        formats::type_info(settings.key_type).name,
                                        formats::type_info(settings.value_type).name),
                            weights_hash)) {}

  int slots() const { return trunks_.slots(); }
  const model::Capabilities& caps() const override { return caps_; }

  SequenceId create() override { return adopt(empty()); }
  SequenceId fork(SequenceId id) override { return adopt(sequence(id)); }
  int length(SequenceId id) const override { return sequence(id).length; }

  void drop(SequenceId id) override {
    sequence(id);
    sequences_.erase(id);
    free_ids_.push_back(id);
  }

  StepOutput step(std::span<const Feed> feeds) override {
    const auto has_rows = [](const Feed& feed) { return feed.rows != nullptr; };
    if (std::ranges::any_of(feeds, has_rows)) return append_rows(feeds);
    model::check_feeds(*this, feeds);
    int outputs = 0;
    for (const Feed& feed : feeds) {
      intact(feed.sequence);
      outputs += feed.outputs;
    }
    rows_.resize(outputs * trunks_.row_width());
    changing_trunks([&] { evaluate(feeds); });
    return output();
  }

  int keepable(SequenceId id, int length) const override {
    const Sequence& found = sequence(id);
    if (found.trunk->lost || length <= 0) return 0;
    if (length >= found.length) return found.length;
    if (caps_.cuts_anywhere) return found.outside_spans(length);
    return found.anchor && length >= found.anchor->length() ? length : 0;
  }

  int truncate(SequenceId id, int length) override {
    const int kept = keepable(id, length);
    if (kept == 0) sequence(id) = empty();
    sequence(id).shorten(kept);
    return kept;
  }

  std::size_t state_bytes() const override { return trunks_.total_bytes() + anchor_bytes_; }

  std::size_t growth_bytes(const Feed& feed) const override {
    const Sequence& fed = sequence(feed.sequence);
    const int length = fed.length + static_cast<int>(feed.size());
    const bool shared = fed.trunk.use_count() > 1;
    // Another feed of the same step may take a shared trunk first.
    const std::size_t held = shared ? 0 : trunks_.bytes_for(std::min(length, fed.trunk->length()));
    const int anchors = caps_.cuts_anywhere ? 0 : int{shared} + int{feed.tentative > 0};
    return trunks_.bytes_for(length) - held + anchors * trunks_.snapshot_bytes_for(length);
  }

  std::size_t exclusive_bytes(SequenceId id) const override {
    const Sequence& found = sequence(id);
    return (found.trunk.use_count() == 1 ? trunks_.bytes_for(found.trunk->length()) : 0) +
           (found.anchor.use_count() == 1 ? found.anchor->state().size() : 0);
  }

  std::uint64_t identity() override { return identity_; }

  void save(SequenceId id, const model::StateWriter& write,
            std::optional<SequenceId> longer) override {
    Sequence saved = intact(id);
    if (longer) {
      sequence(*longer);
      if (!caps_.cuts_anywhere && !saved.anchor) saved.anchor = anchor_at_end(*saved.trunk);
      saved.save(write, /*with_anchor=*/!caps_.cuts_anywhere);
      return;
    }
    if (saved.length < saved.trunk->length()) {
      saved.trunk = trunks_.copy(*saved.trunk);
      changing_trunks([&] { catch_up(saved); });
    }
    saved.save(write, /*with_anchor=*/false);
    write_bytes(write, trunks_.save(*saved.trunk));
  }

  SequenceId load(const model::StateReader& read, std::optional<SequenceId> longer) override {
    const Sequence* base = longer ? &intact(*longer) : nullptr;
    Sequence loaded =
        Sequence::load(read, caps_, base != nullptr && !caps_.cuts_anywhere, anchor_bytes_);
    if (base != nullptr && loaded.length > base->length) {
      fail(ErrorKind::invalid_file, "the saved state has {} tokens, and is part of one with {}",
           loaded.length, base->length);
    }
    loaded.trunk = base != nullptr ? base->trunk : trunks_.load(read_bytes(read), loaded.end());
    return adopt(std::move(loaded));
  }

 private:
  /// What a step evaluates for one feed.
  struct Work {
    std::vector<Token> tokens;  // those that the trunk lacks, and then the feed's
    bool anchors_late = false;  // between the firm tokens and the tentative ones
    std::shared_ptr<const Anchor> late_anchor;
  };

  /// The rows may be more than max_step_tokens, since they take as many passes as they need.
  StepOutput append_rows(std::span<const Feed> feeds) {
    if (feeds.size() > 1 || !feeds[0].tokens.empty() || feeds[0].tentative != 0 ||
        feeds[0].outputs > 1) {
      fail(ErrorKind::unsupported,
           "libllama takes rows only alone in a step, with none tentative and one output at most");
    }
    const model::InputRows& rows = *feeds[0].rows;
    const bool wanted = feeds[0].outputs == 1;
    Sequence& fed = intact(feeds[0].sequence);
    if (rows.count > caps_.context_length - fed.length) {
      fail(ErrorKind::limit_exceeded, "{} positions after {} do not fit the context of {}",
           rows.count, fed.length, caps_.context_length);
    }
    trunks_.check(rows);
    rows_.resize(wanted ? trunks_.row_width() : 0);
    changing_trunks([&] {
      catch_up(fed);
      trunks_.append(*fed.trunk, fed.end().position, rows, wanted ? rows_.data() : nullptr);
    });
    fed.spans.push_back(
        {fed.length, rows.count, rows.coordinates.empty() ? rows.count : rows.positions});
    fed.length += rows.count;
    fed.anchor = nullptr;
    fed.since_anchor.clear();
    return output();
  }

  Sequence empty() { return {.trunk = std::make_shared<Trunk>(trunks_)}; }

  Sequence& sequence(SequenceId id) const {
    const auto found = sequences_.find(id);
    if (found == sequences_.end()) fail(ErrorKind::not_found, "there is no sequence {}", id);
    return *found->second;
  }

  Sequence& intact(SequenceId id) const {
    Sequence& found = sequence(id);
    if (found.trunk->lost) {
      fail(ErrorKind::io, "sequence {} lost its state in an earlier failure of libllama", id);
    }
    return found;
  }

  SequenceId adopt(Sequence adopted) {
    if (free_ids_.empty()) free_ids_.push_back(static_cast<SequenceId>(sequences_.size()));
    const SequenceId id = free_ids_.back();
    sequences_.emplace(id, std::make_unique<Sequence>(std::move(adopted)));
    free_ids_.pop_back();
    return id;
  }

  StepOutput output() const {
    if (hidden_states_) return {.all_hidden = rows_, .width = trunks_.row_width()};
    return {
        .all_logits = rows_, .stride = trunks_.row_width(), .vocabulary_size = trunks_.row_width()};
  }

  std::shared_ptr<const Anchor> anchor_at_end(Trunk& trunk) {
    return std::make_shared<Anchor>(trunk.length(), trunks_.snapshot(trunk), anchor_bytes_);
  }

  /// libllama keeps what a failed pass had done so far, so the trunks in it are given up.
  template <class Change>
  void changing_trunks(const Change& change) {
    claimed_.clear();
    try {
      change();
    } catch (...) {
      for (Trunk* trunk : claimed_) trunk->lost = true;
      work_.clear();
      throw;
    }
  }

  /// Gives a sequence a trunk that it may cut and append to. All of a step's claims come before its
  /// cuts, which leave a trunk too short to copy for a while.
  void claim_trunk(Sequence& fed) {
    if (fed.trunk.use_count() > 1) part_from_others(fed);
    claimed_.push_back(fed.trunk.get());
  }

  /// Cuts a sequence's trunk to its length or less, and returns the tokens that the trunk lacks.
  std::span<const Token> cut_trunk(const Sequence& fed) {
    if (trunks_.cut(*fed.trunk, fed.end())) return {};
    if (!fed.anchor) fail(ErrorKind::unsupported, "libllama cannot cut this model's state");
    trunks_.rewind(*fed.trunk, fed.point(fed.anchor->length()), fed.anchor->state());
    return fed.since_anchor;
  }

  /// It keeps the trunk if all who share it are prefixes of it.
  void part_from_others(Sequence& fed) {
    Trunk& trunk = *fed.trunk;
    bool must_copy = fed.length == 0 || std::ranges::count(claimed_, &trunk) > 0;
    std::vector<Sequence*> unanchored;
    for (const auto& [id, other] : sequences_) {
      if (other->trunk != fed.trunk || other.get() == &fed) continue;
      must_copy |= other->length > fed.length;
      if (!caps_.cuts_anywhere && !other->anchor) unanchored.push_back(other.get());
    }
    if (must_copy) {
      fed.trunk = fed.length == 0 ? empty().trunk : trunks_.copy(trunk);
    } else if (!unanchored.empty()) {
      const std::shared_ptr<const Anchor> anchor = anchor_at_end(trunk);
      for (Sequence* other : unanchored) other->anchor = anchor;
    }
  }

  void catch_up(Sequence& fed) {
    claim_trunk(fed);
    const std::span<const Token> lacking = cut_trunk(fed);
    const TokenRun run{fed.trunk.get(), lacking, fed.point(fed.trunk->length()).position};
    if (!lacking.empty()) trunks_.append({&run, 1});
  }

  void evaluate(std::span<const Feed> feeds) {
    if (work_.size() < feeds.size()) work_.resize(feeds.size());
    runs_.clear();
    early_runs_.clear();
    for (const Feed& feed : feeds) claim_trunk(sequence(feed.sequence));
    float* rows = rows_.data();
    for (std::size_t i = 0; i < feeds.size(); ++i) {
      plan(feeds[i], work_[i], rows);
      rows += feeds[i].outputs * trunks_.row_width();
    }
    trunks_.append(early_runs_);
    for (std::size_t i = 0; i < feeds.size(); ++i) {
      if (work_[i].anchors_late) work_[i].late_anchor = anchor_at_end(*runs_[i].trunk);
    }
    trunks_.append(runs_);
    for (std::size_t i = 0; i < feeds.size(); ++i) {
      commit(feeds[i], std::move(work_[i].late_anchor));
    }
  }

  void plan(const Feed& feed, Work& work, float* rows) {
    Sequence& fed = sequence(feed.sequence);
    const std::span<const Token> lacking = cut_trunk(fed);
    work.tokens.assign(lacking.begin(), lacking.end());
    work.tokens.insert(work.tokens.end(), feed.tokens.begin(), feed.tokens.end());
    TokenRun run{fed.trunk.get(), work.tokens, fed.point(fed.trunk->length()).position,
                 feed.outputs, rows};

    const int firm = std::ssize(feed.tokens) - feed.tentative;
    const bool needs_anchor = !caps_.cuts_anywhere && feed.tentative > 0 &&
                              (!fed.anchor || std::ssize(fed.since_anchor) + firm > anchor_lag_);
    work.anchors_late = needs_anchor && (!lacking.empty() || firm > anchor_lag_);
    if (work.anchors_late) {
      std::tie(early_runs_.emplace_back(), run) =
          split(run, std::ssize(lacking) + firm, trunks_.row_width());
    } else if (needs_anchor) {
      fed.anchor = anchor_at_end(*fed.trunk);
      fed.since_anchor.clear();
    }
    runs_.push_back(run);
  }

  void commit(const Feed& feed, std::shared_ptr<const Anchor> late_anchor) {
    Sequence& fed = sequence(feed.sequence);
    fed.length += std::ssize(feed.tokens);
    if (late_anchor) fed.anchor = std::move(late_anchor);
    if (!fed.anchor) return;
    const int lag = fed.length - fed.anchor->length();
    std::vector<Token>& since = fed.since_anchor;
    since.insert(since.end(), feed.tokens.begin(), feed.tokens.end());
    since.erase(since.begin(), since.end() - lag);
    if (feed.tentative == 0 && lag > anchor_lag_) {
      fed.anchor = nullptr;
      since.clear();
    }
  }

  Trunks trunks_;
  model::Capabilities caps_;
  bool hidden_states_;
  int anchor_lag_;
  std::uint64_t identity_;

  std::size_t anchor_bytes_ = 0;
  std::map<SequenceId, std::unique_ptr<Sequence>> sequences_;
  std::vector<SequenceId> free_ids_;

  std::vector<Trunk*> claimed_;  // by the change in progress
  std::vector<Work> work_;       // by feed
  std::vector<TokenRun> early_runs_;
  std::vector<TokenRun> runs_;
  std::vector<float> rows_;
};

}  // namespace

Loaded make_runner(std::shared_ptr<llama_model> model, const Settings& settings,
                   std::uint64_t weights_hash) {
  auto runner = std::make_unique<LlamaRunner>(model, settings, weights_hash);
  const int slots = runner->slots();
  return {std::move(runner), std::move(model), slots};
}

}  // namespace lockstep::llama
