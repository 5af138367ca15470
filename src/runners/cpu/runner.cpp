// The native runner's two faces: a model::Runner for decoders, and a model::PassageReader for
// encoders.

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/float_mode.h"
#include "runners/cpu/drafters/drafter.h"
#include "runners/cpu/experts/expert_cache.h"
#include "runners/cpu/lora/deltas.h"
#include "runners/cpu/media_rows.h"
#include "runners/cpu/native_runner.h"
#include "runners/cpu/network.h"

namespace lockstep::cpu {
namespace {

// RoPE takes a position as a float, which holds every whole number only this far.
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
  return {.options = std::move(options), .threads = threads, .is_encoder = model.is_encoder()};
}

/// Completes the plan, which has the model's own network already.
std::unique_ptr<Drafter> plan_drafter(Plan& plan, const Network& network,
                                      const model::Blueprint& model) {
  auto drafter = model.drafter ? std::make_unique<Drafter>(plan, network, model) : nullptr;
  plan.kv_places.clear();
  return drafter;
}

/// A network with its weights loaded, and all that a pass needs besides its feeds.
struct LoadedNetwork {
  LoadedNetwork(const model::Blueprint& model, const NativeOptions& options,
                std::shared_ptr<ThreadPool> threads)
      : kernels(options.kernels != nullptr ? *options.kernels : kernels::find_kernels(options.isa)),
        pool(std::move(threads)),
        plan(start_plan(model, options, pool->size())),
        network(plan, model),
        drafter(plan_drafter(plan, network, model)),
        scratch(network.scratch_bytes()),
        deltas(plan) {
    plan.weights.load(kernels, *pool, std::exchange(plan.options.on_progress, nullptr));
    if (drafter) drafter->load(kernels, *pool);
    feeds.reserve(plan.options.max_step_tokens);
    if (plan.stored_experts.all().empty()) return;
    experts =
        std::make_unique<ExpertCache>(plan.stored_experts, kernels, *options.expert_cache_bytes,
                                      options.reads_experts_uncached, options.on_experts_released);
  }

  /// These two are as in model::Runner, without the state.
  std::size_t held_bytes() const {
    return scratch.held_bytes() + (experts ? experts->held_bytes() : 0) +
           (drafter ? drafter->held_bytes() : 0);
  }
  void release_memory() {
    scratch.release_memory();
    if (experts) experts->release_memory();
    if (drafter) drafter->release_memory();
  }

  /// Asking for the lease ensures that the caller has the pool, and the right floating-point mode.
  Pass pass(const ThreadPool::Lease& /*lease*/) {
    Pass next{.kernels = kernels, .pool = *pool, .scratch = scratch, .feeds = feeds};
    next.experts = experts.get();
    deltas.attach(next);
    return next;
  }

  const kernels::Kernels& kernels;
  std::shared_ptr<ThreadPool> pool;
  Plan plan;
  Network network;
  std::unique_ptr<Drafter> drafter;
  Scratch scratch;
  Deltas deltas;
  std::vector<FeedRows> feeds;
  std::unique_ptr<ExpertCache> experts;
};

/// It keeps nothing between passes. A pass is one text, or several that fit in a batch together.
class NativeEncoder final : public model::PassageReader {
 public:
  NativeEncoder(const model::Blueprint& model, const NativeOptions& options,
                std::shared_ptr<ThreadPool> pool)
      : model_(model, options, std::move(pool)) {}

  bool is_causal() const override { return false; }

  model::HiddenStates read(std::span<model::Piece> pieces) override {
    if (pieces.empty()) return {};
    std::vector<model::Feed> feeds(pieces.size());
    model_.feeds.clear();
    for (std::size_t i = 0, rows = 0; i < pieces.size(); rows += feeds[i++].size()) {
      const model::Piece& piece = pieces[i];
      feeds[i] = {.tokens = piece.passage->tokens,
                  .outputs = static_cast<int>(piece.wanted.size())};
      model_.feeds.push_back(
          {&feeds[i], nullptr, rows, piece.wanted.begin, piece.passage->second_text});
    }
    const ThreadPool::Lease lease(*model_.pool);
    const Rows states = model_.network.encode(model_.pass(lease));
    return {states.data, states.stride};
  }

  std::size_t release_memory() override {
    const std::size_t bytes = model_.held_bytes();
    model_.release_memory();
    return bytes;
  }

 private:
  LoadedNetwork model_;
};

class NativeRunner final : public model::Runner {
 public:
  NativeRunner(const model::Blueprint& model, const NativeOptions& options,
               std::shared_ptr<ThreadPool> pool)
      : model_(model, options, std::move(pool)),
        caps_{.vocabulary_size = model.vocabulary_size,
              .width = model.width,
              .layers = model.layers(),
              .context_length = model_.plan.options.context_length,
              .max_step_tokens = model_.plan.options.max_step_tokens,
              .max_step_outputs = model_.plan.options.max_step_outputs,
              .exact = true,
              .cuts_anywhere = model_.plan.state.cuts_anywhere(),
              .exits_early = true,
              .draft_head = model_.network.has_mtp_head(),
              .reads_chunks = true,
              .adapters = model.adapters,
              .saves_in_place = true},
        media_width_(model.width * (1 + model.deepstack_layers)),
        state_pools_(model_.plan.state) {
    if (model_.drafter) caps_.drafter = model_.drafter->caps();
    if (!model_.experts) return;
    const ExpertSizes& sizes = model_.plan.stored_experts.sizes();
    const auto all = static_cast<double>(sizes.all);
    caps_.experts_on_disk =
        std::max(1 - static_cast<double>(*options.expert_cache_bytes) / all, 0.0);
    caps_.experts_per_row = std::min(static_cast<double>(sizes.per_token) / all, 1.0);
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
                               const model::DraftPath& path) override {
    const bool uses_head = path.kind == model::DraftPath::Kind::mtp_head;
    const bool uses_drafter = path.kind == model::DraftPath::Kind::drafter;
    if (uses_drafter && !caps_.drafter) {
      fail(ErrorKind::unsupported, "the model has no trained drafter");
    }
    if (uses_head && !caps_.draft_head) {
      fail(ErrorKind::unsupported, "the model has no multi-token prediction head");
    }
    if ((!uses_head && !uses_drafter && (path.layers < 1 || path.layers > caps_.layers)) ||
        path.vocabulary < 0) {
      fail(ErrorKind::invalid_argument, "cannot draft with {} of {} layers and a vocabulary of {}",
           path.layers, caps_.layers, path.vocabulary);
    }
    const auto several = [](const model::Feed& feed) { return feed.size() > 1; };
    const bool takes_one = uses_head || (uses_drafter && caps_.drafter->block_tokens == 0);
    if (takes_one && std::ranges::any_of(feeds, several)) {
      fail(ErrorKind::invalid_argument, "the draft head takes one token at a time");
    }
    const auto is_empty = [&](const model::Feed& feed) { return length(feed.sequence) == 0; };
    if (uses_drafter && std::ranges::any_of(feeds, is_empty)) {
      fail(ErrorKind::invalid_argument, "a trained drafter cannot start on an empty sequence");
    }
    if (uses_drafter && std::ranges::any_of(feeds, has_media_rows)) {
      fail(ErrorKind::invalid_argument, "a trained drafter drafts from text, and got media rows");
    }
    return run(feeds, path);
  }

  void tap_step(std::span<const model::Feed> feeds, std::span<const int> layers,
                std::span<float> states) override {
    for (const int layer : layers) {
      if (layer < 0 || layer > caps_.layers) {
        fail(ErrorKind::invalid_argument, "there is no hidden state {}; expected 0 to {}", layer,
             caps_.layers);
      }
    }
    std::vector<model::Feed> silent(feeds.begin(), feeds.end());
    std::size_t rows = 0;
    for (model::Feed& feed : silent) {
      feed.outputs = 0;
      rows += feed.size();
    }
    const std::size_t width = layers.size() * caps_.width;
    if (states.size() != rows * width) {
      fail(ErrorKind::invalid_argument, "there is room for {} values of hidden states; expected {}",
           states.size(), rows * width);
    }
    run(silent, std::nullopt, {layers, Rows{states.data(), rows, width, width}});
  }

  int keepable(model::SequenceId sequence, int length) const override {
    return state(sequence).keepable(std::max(length, 0));
  }
  int truncate(model::SequenceId sequence, int length) override {
    return state(sequence).truncate(std::max(length, 0));
  }

  std::size_t state_bytes() const override { return state_pools_.used_bytes(); }
  std::size_t growth_bytes(const model::Feed& feed) const override {
    return state(feed.sequence).bytes_to_open(feed, backs_up());
  }
  std::size_t exclusive_bytes(model::SequenceId sequence) const override {
    return state(sequence).exclusive_bytes();
  }

  std::size_t held_bytes() const override {
    return state_pools_.held_bytes() + model_.held_bytes();
  }
  void release_memory() override {
    state_pools_.release_memory();
    model_.release_memory();
  }
  model::ExpertReads expert_reads() const override {
    return model_.experts ? model_.experts->reads() : model::ExpertReads();
  }

  std::uint64_t identity() override {
    if (!identity_) {
      const Plan& plan = model_.plan;
      const std::uint64_t parts[] = {
          plan.settings_hash,
          plan.weights.hash(model_.kernels, *model_.pool, plan.options.reads_experts_uncached),
          model_.network.embedding_hash()};
      identity_ = hash_bytes(std::as_bytes(std::span(parts)));
    }
    return *identity_;
  }

  void save(model::SequenceId sequence, const model::StateWriter& write,
            std::optional<model::SequenceId> longer) override {
    check_draft_path(sequence, std::nullopt);
    state(sequence).save(write, longer ? &state(*longer) : nullptr, drafter_identity());
  }

  model::SequenceId load(const model::StateReader& read,
                         std::optional<model::SequenceId> longer) override {
    SequenceState loaded(state_pools_, caps_.context_length);
    loaded.load(caps_.context_length, read, longer ? &state(*longer) : nullptr, drafter_identity());
    return adopt(std::move(loaded));
  }

 private:
  /// Reading an expert may fail after a layer has changed recurrent state.
  bool backs_up() const { return model_.experts != nullptr; }

  std::optional<std::uint64_t> drafter_identity() {
    if (!model_.drafter) return std::nullopt;
    return model_.drafter->identity(model_.kernels, *model_.pool);
  }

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
                        const std::optional<model::DraftPath>& path, const Taps& taps = {}) {
    if (feeds.empty()) return {};
    for (const model::Feed& feed : feeds) check_draft_path(feed.sequence, path);
    lay_out(feeds);
    try {
      const ThreadPool::Lease lease(*model_.pool);
      for (const FeedRows& rows : model_.feeds) {
        if (path) rows.sequence->become_draft(*path);
        if (backs_up()) rows.sequence->back_up();
        rows.sequence->open(*rows.feed, *model_.pool);
      }
      Pass pass = model_.pass(lease);
      pass.taps.front() = taps;
      const model::StepOutput output = decode(pass, path);
      for (const FeedRows& rows : model_.feeds) rows.sequence->commit(*rows.feed);
      return output;
    } catch (...) {
      for (const FeedRows& rows : model_.feeds) rows.sequence->abandon();
      throw;
    }
  }

  model::StepOutput decode(const Pass& pass, const std::optional<model::DraftPath>& path) const {
    if (path && path->kind == model::DraftPath::Kind::drafter) {
      return model_.drafter->draft(pass, path->vocabulary);
    }
    return model_.drafter && !path ? model_.drafter->step(pass) : model_.network.decode(pass, path);
  }

  /// A sequence that has taken a draft step has up-to-date state only for that path.
  void check_draft_path(model::SequenceId id, const std::optional<model::DraftPath>& path) const {
    const std::optional<model::DraftPath>& taken = state(id).draft_path();
    if (taken && (!path || path->kind != taken->kind || path->layers != taken->layers)) {
      fail(ErrorKind::invalid_argument,
           "sequence {} holds a draft, and takes only more draft steps on the same path", id);
    }
  }

  void lay_out(std::span<const model::Feed> feeds) {
    model::check_feeds(*this, feeds);
    model_.feeds.clear();
    std::size_t rows = 0;
    for (const model::Feed& feed : feeds) {
      check_media(feed, length(feed.sequence), media_width_);
      model_.feeds.push_back({&feed, &state(feed.sequence), rows, feed.size() - feed.outputs});
      rows += feed.size();
    }
  }

  LoadedNetwork model_;
  model::Capabilities caps_;
  int media_width_;
  StatePools state_pools_;
  std::vector<std::unique_ptr<SequenceState>> sequences_;  // by id
  std::vector<model::SequenceId> free_ids_;
  std::optional<std::uint64_t> identity_;
};

}  // namespace

std::unique_ptr<model::Runner> make_native_runner(const model::Blueprint& blueprint,
                                                  const NativeOptions& options,
                                                  std::shared_ptr<ThreadPool> pool) {
  const FloatMode float_mode;
  if (blueprint.is_encoder()) {
    fail(ErrorKind::unsupported,
         "a {} model cannot generate text; it is an encoder, for embeddings and reranking",
         blueprint.architecture);
  }
  return std::make_unique<NativeRunner>(blueprint, options, std::move(pool));
}

std::unique_ptr<model::PassageReader> make_native_reader(const model::Blueprint& blueprint,
                                                         const NativeOptions& options,
                                                         std::shared_ptr<ThreadPool> pool) {
  const FloatMode float_mode;
  if (blueprint.is_encoder())
    return std::make_unique<NativeEncoder>(blueprint, options, std::move(pool));
  return model::make_passage_reader(make_native_runner(blueprint, options, std::move(pool)));
}

NativeFootprint native_footprint(const model::Blueprint& blueprint, const NativeOptions& options) {
  Plan plan = start_plan(blueprint, options, 1);
  const Network network(plan, blueprint);
  const std::unique_ptr<Drafter> drafter = plan_drafter(plan, network, blueprint);
  const NativeOptions& limits = plan.options;
  NativeFootprint footprint{.weights = plan.weights.bytes() + plan.weights.factors().bytes(),
                            .scratch = network.scratch_bytes() + Deltas::bytes(plan)};
  if (drafter) {
    footprint.weights += drafter->weight_bytes();
    footprint.scratch += drafter->scratch_bytes();
  }
  for (const KvGroup& group : plan.state.kv_groups) {
    footprint.kv += group.peak_bytes(limits.context_length, limits.max_step_tokens);
    if (group.window > 0 && !plan.state.cuts_anywhere())
      footprint.checkpoint += group.peak_bytes(limits.context_length, 0);
  }
  for (const RecurrentGroup& group : plan.state.recurrent_groups) {
    footprint.recurrent += group.state_floats * sizeof(float);
  }
  footprint.checkpoint += footprint.recurrent;
  footprint.experts = plan.stored_experts.sizes();
  footprint.scratch += ExpertCache::working_bytes(plan.stored_experts);
  // A step that reads experts keeps the recurrent state that it started from.
  if (footprint.experts.all > 0) footprint.recurrent *= 2;
  return footprint;
}

}  // namespace lockstep::cpu
