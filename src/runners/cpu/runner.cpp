#include <algorithm>
#include <bit>
#include <optional>

#include "base/error.h"
#include "base/float_mode.h"
#include "runners/cpu/encoder.h"
#include "runners/cpu/native_runner.h"
#include "runners/cpu/network.h"

namespace lockstep::cpu {
namespace {

// Positions become floats for the rotation, which are whole numbers only this far.
constexpr int kMaxContextLength = 1 << 24;
constexpr int kMaxStepTokens = 1 << 16;

Plan start_plan(const model::Blueprint& model, NativeOptions options, int threads) {
  if (options.context_length == 0) {
    options.context_length = std::min(model.context_length, kMaxContextLength);
  }
  const auto check = [](std::string_view name, int value, int most) {
    if (value < 1 || value > most) {
      fail(ErrorKind::invalid_argument, "{} is {}; expected 1 to {}", name, value, most);
    }
  };
  check("the context size", options.context_length,
        model.position_embedding ? model.context_length : kMaxContextLength);
  check("the batch size", options.max_step_tokens, kMaxStepTokens);
  check("the number of outputs in a step", options.max_step_outputs, kMaxStepTokens);
  options.max_step_outputs = std::min(options.max_step_outputs, options.max_step_tokens);
  return {.options = std::move(options), .threads = threads};
}

class NativeRunner final : public model::Runner {
 public:
  NativeRunner(const model::Blueprint& model, const NativeOptions& options,
               std::shared_ptr<ThreadPool> pool)
      : kernels_(kernels::find_kernels(options.isa)),
        pool_(std::move(pool)),
        plan_(start_plan(model, options, pool_->size())),
        network_(plan_, model),
        caps_{.vocabulary_size = model.vocabulary_size,
              .width = model.width,
              .layers = static_cast<int>(model.layers.size()),
              .context_length = plan_.options.context_length,
              .max_step_tokens = plan_.options.max_step_tokens,
              .max_step_outputs = plan_.options.max_step_outputs,
              .exact = true,
              .cuts_anywhere = plan_.state.cuts_anywhere(),
              .exits_early = true,
              .draft_head = network_.has_draft_head()},
        scratch_(network_.scratch_bytes(caps_.max_step_tokens, caps_.max_step_outputs)),
        state_pools_(plan_.state) {
    const FloatMode mode;
    plan_.weights.load(kernels_, *pool_, std::exchange(plan_.options.on_progress, nullptr));
    feed_rows_.reserve(caps_.max_step_tokens);
  }

  const model::Capabilities& caps() const override { return caps_; }

  model::SequenceId create() override { return adopt({state_pools_, caps_.context_length}); }
  model::SequenceId fork(model::SequenceId sequence) override { return adopt(state(sequence)); }
  int length(model::SequenceId sequence) const override { return state(sequence).length(); }

  void drop(model::SequenceId sequence) override {
    state(sequence);
    sequences_[sequence].reset();
    free_ids_.push_back(sequence);
  }

  model::StepOutput step(std::span<const model::Feed> feeds) override {
    return run(feeds, std::nullopt);
  }

  model::StepOutput draft_step(std::span<const model::Feed> feeds,
                               const model::DraftPath& shortcut) override {
    if (shortcut.layers == 0 && !caps_.draft_head) {
      fail(ErrorKind::unsupported, "the model has no multi-token prediction head");
    }
    if (shortcut.layers < 0 || shortcut.layers > caps_.layers || shortcut.vocabulary < 0) {
      fail(ErrorKind::invalid_argument, "cannot guess with {} of {} layers and a vocabulary of {}",
           shortcut.layers, caps_.layers, shortcut.vocabulary);
    }
    const auto several = [](const model::Feed& feed) { return feed.tokens.size() > 1; };
    if (shortcut.layers == 0 && std::ranges::any_of(feeds, several)) {
      fail(ErrorKind::invalid_argument, "the draft head takes one token at a time");
    }
    return run(feeds, shortcut);
  }

  int keepable(model::SequenceId sequence, int length) const override {
    return state(sequence).keepable(std::max(length, 0));
  }
  int truncate(model::SequenceId sequence, int length) override {
    return state(sequence).truncate(std::max(length, 0));
  }

  std::size_t state_bytes() const override { return state_pools_.used_bytes(); }
  std::size_t growth_bytes(const model::Feed& feed) const override {
    return state(feed.sequence).bytes_to_open(feed);
  }
  std::size_t exclusive_bytes(model::SequenceId sequence) const override {
    return state(sequence).exclusive_bytes();
  }

  std::uint64_t identity() override {
    if (!identity_) {
      const std::uint64_t parts[] = {plan_.settings_hash, plan_.weights.hash(*pool_),
                                     network_.embedding_hash()};
      identity_ = hash_bytes(std::as_bytes(std::span(parts)));
    }
    return *identity_;
  }

  void save(model::SequenceId sequence, const model::StateWriter& write,
            std::optional<model::SequenceId> longer) override {
    check_unspoilt(sequence, std::nullopt);
    state(sequence).save(write, longer ? &state(*longer) : nullptr);
  }

  model::SequenceId load(const model::StateReader& read,
                         std::optional<model::SequenceId> longer) override {
    SequenceState loaded(state_pools_, caps_.context_length);
    loaded.load(caps_.context_length, read, longer ? &state(*longer) : nullptr);
    return adopt(std::move(loaded));
  }

 private:
  SequenceState& state(model::SequenceId id) const {
    if (id < 0 || static_cast<std::size_t>(id) >= sequences_.size() || !sequences_[id]) {
      fail(ErrorKind::not_found, "there is no sequence {}", id);
    }
    return *sequences_[id];
  }

  model::SequenceId adopt(SequenceState sequence) {
    if (free_ids_.empty()) {
      // With room for every id, drop() allocates nothing, so destructors may call it.
      free_ids_.reserve(std::bit_ceil(sequences_.size() + 1));
      sequences_.emplace_back();
      free_ids_.push_back(static_cast<model::SequenceId>(sequences_.size() - 1));
    }
    const model::SequenceId id = free_ids_.back();
    sequences_[id] = std::make_unique<SequenceState>(std::move(sequence));
    free_ids_.pop_back();
    return id;
  }

  model::StepOutput run(std::span<const model::Feed> feeds,
                        const std::optional<model::DraftPath>& shortcut) {
    if (feeds.empty()) return {};
    for (const model::Feed& feed : feeds) check_unspoilt(feed.sequence, shortcut);
    lay_out(feeds);
    const FloatMode mode;
    try {
      for (const FeedRows& rows : feed_rows_) {
        if (shortcut) rows.sequence->give_over_to_guesses(shortcut->layers);
        rows.sequence->open(*rows.feed);
      }
      const model::StepOutput output = network_.forward(
          {.kernels = kernels_, .pool = *pool_, .scratch = scratch_, .feeds = feed_rows_},
          shortcut);
      for (const FeedRows& rows : feed_rows_) rows.sequence->commit(*rows.feed);
      return output;
    } catch (...) {
      for (const FeedRows& rows : feed_rows_) rows.sequence->truncate(rows.sequence->length());
      throw;
    }
  }

  void check_unspoilt(model::SequenceId id, const std::optional<model::DraftPath>& shortcut) const {
    const std::optional<int> layers = state(id).guessed_with();
    if (layers && (!shortcut || shortcut->layers != *layers)) {
      fail(ErrorKind::invalid_argument,
           "sequence {} holds guesses, and takes only more by the same shortcut", id);
    }
  }

  void lay_out(std::span<const model::Feed> feeds) {
    model::check_feeds(*this, feeds);
    for (const model::Feed& feed : feeds) {
      if (feed.rows != nullptr) fail(ErrorKind::unsupported, "this runner cannot read rows");
    }
    feed_rows_.clear();
    std::size_t rows = 0;
    for (const model::Feed& feed : feeds) {
      feed_rows_.push_back({&feed, &state(feed.sequence), rows});
      rows += feed.tokens.size();
    }
  }

  const kernels::Kernels& kernels_;
  std::shared_ptr<ThreadPool> pool_;
  Plan plan_;
  Network network_;
  model::Capabilities caps_;
  Scratch scratch_;
  StatePools state_pools_;
  std::vector<std::unique_ptr<SequenceState>> sequences_;  // by id
  std::vector<model::SequenceId> free_ids_;
  std::vector<FeedRows> feed_rows_;
  std::optional<std::uint64_t> identity_;
};

}  // namespace

std::unique_ptr<model::Runner> make_native_runner(const model::Blueprint& blueprint,
                                                  const NativeOptions& options,
                                                  std::shared_ptr<ThreadPool> pool) {
  if (blueprint.is_encoder) {
    fail(ErrorKind::unsupported,
         "a {} model cannot generate text; it is an encoder, for embeddings and reranking",
         blueprint.architecture);
  }
  return std::make_unique<NativeRunner>(blueprint, options, std::move(pool));
}

NativeFootprint native_footprint(const model::Blueprint& blueprint, const NativeOptions& options) {
  Plan plan = start_plan(blueprint, options, 1);
  if (blueprint.is_encoder) return Encoder::footprint(blueprint, plan.options);
  const Network network(plan, blueprint);
  const NativeOptions& limits = plan.options;
  NativeFootprint footprint{
      .weights = plan.weights.bytes(),
      .scratch = network.scratch_bytes(limits.max_step_tokens, limits.max_step_outputs)};
  for (const KvGroup& group : plan.state.kv_groups) {
    footprint.kv += group.peak_bytes(limits.context_length, limits.max_step_tokens);
    if (group.window > 0) footprint.checkpoint += group.peak_bytes(limits.context_length, 0);
  }
  for (const RecurrentGroup& group : plan.state.recurrent_groups) {
    footprint.recurrent += group.state_floats * sizeof(float);
  }
  footprint.checkpoint += footprint.recurrent;
  return footprint;
}

}  // namespace lockstep::cpu
