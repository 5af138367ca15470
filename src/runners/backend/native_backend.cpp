#include <algorithm>
#include <optional>

#include "drafting/auto_drafter.h"
#include "os/machine.h"
#include "runners/backend/backend.h"
#include "runners/backend/loader.h"
#include "runners/backend/memory_plan.h"

namespace lockstep::runners {
namespace {

// A row takes memory only once a step has returned it, and few steps return more than this.
constexpr int kUsualLogitRows = 16;

class NativeBackend final : public Backend {
 public:
  NativeBackend(Source source, EngineOptions options)
      : source_(std::move(source)), options_(std::move(options)) {
    if (!options_.draft_model.empty()) open_draft_model();
    const MemoryDemand demand{
        .footprint = [&](int context_length) { return footprint(context_length); },
        .other_bytes = program_bytes(source_.blueprint.vocabulary_size),
        .trained_context = source_.blueprint.context_length};
    info_ = {facts_of(source_, options_.model), plan_memory(demand, options_, available_memory())};
  }

  const ModelInfo& info() const override { return info_; }
  const formats::Metadata& metadata() const override { return source_.checkpoint.metadata; }
  tokenizer::Tokenizer read_tokenizer() const override { return source_.read_tokenizer(); }

  Runners load() override {
    const MemoryPlan& plan = info_.memory;
    check_fit(plan);
    source_.checkpoint = {};
    cpu::NativeOptions native = native_options(options_, plan.context_length);
    native.on_progress = load_reporter(options_.on_progress, options_.model, plan.model_bytes);
    const auto pool = std::make_shared<ThreadPool>(options_.threads);
    Runners runners{cpu::make_native_runner(source_.blueprint, native, pool)};
    if (draft_) {
      runners.draft = cpu::make_native_runner(*draft_, draft_options(plan.context_length), pool);
    }
    source_.fingerprint->seal(options_.threads);
    runners.digest = source_.fingerprint->digest();
    runners.check_files = [fingerprint = source_.fingerprint] { fingerprint->check(); };
    return runners;
  }

 private:
  /// A file with only an MTP head becomes part of the target instead.
  void open_draft_model() {
    const OpenModel draft(options_.draft_model, options_.draft_quant, options_.on_progress);
    if (model::is_lone_draft_head(draft.checkpoint)) {
      model::attach_draft_head(draft.checkpoint, source_.checkpoint);
      source_.blueprint = model::describe(source_.checkpoint);
      return;
    }
    drafting::check_same_vocabulary(source_.read_tokenizer(), draft.read_tokenizer());
    draft_ = model::describe(draft.checkpoint);
    draft_->draft_head.reset();
  }

  /// Its keys and values are always F16, which suits any size of head.
  cpu::NativeOptions draft_options(int context_length) const {
    return {.context_length =
                std::min({options_.draft_context_length, draft_->context_length, context_length}),
            .isa = options_.isa};
  }

  cpu::NativeFootprint footprint(int context_length) const {
    cpu::NativeOptions native = native_options(options_, context_length);
    native.max_step_outputs =
        std::min(native.max_step_outputs, std::max(options_.parallel, kUsualLogitRows));
    auto total = cpu::native_footprint(source_.blueprint, native);
    if (!draft_) return total;
    const auto draft = cpu::native_footprint(*draft_, draft_options(context_length));
    total.weights += draft.weights;
    total.scratch += draft.scratch;
    total.kv += draft.kv;
    total.recurrent += draft.recurrent;
    return total;
  }

  Source source_;
  EngineOptions options_;
  std::optional<model::Blueprint> draft_;
  ModelInfo info_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(Source source, const EngineOptions& options) {
  return std::make_unique<NativeBackend>(std::move(source), options);
}

}  // namespace lockstep::runners
