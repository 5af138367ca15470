// Finds what drafts for a model, and opens it: a trained drafter, a lone MTP head or a draft model.
//
// One that the options name must work. One that was only found is done without if it cannot be
// used, or if it would cost the model experts in memory, or over a quarter of a fitted context.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "lockstep/info.h"
#include "runners/common/source.h"

namespace lockstep::runners {

/// ModelFacts::drafter_kind for a model that drafts with a tokenizer and a runner of its own.
inline constexpr std::string_view kDraftModelKind = "draft model";

/// Any of the three, whose header has been read.
struct DrafterSource {
  enum class Form { trained, lone_head, draft_model };

  /// `quant`, unless empty, wins over the location's.
  DrafterSource(const hub::ModelLocation& location, std::string_view quant);

  /// Says in the facts that this one is in use.
  void note(ModelFacts& facts) const;

  std::filesystem::path path;
  model::ModelFile file;
  Form form = Form::draft_model;
  std::shared_ptr<model::Fingerprint> fingerprint;  // of the file; seal it after a load
};

/// Whether the options want the drafter that comes with the model.
bool finds_drafter(const EngineOptions& options);

/// The one that the options name. Where its header or settings show that it was made for another
/// target, that is an error before its weights are downloaded.
DrafterSource read_named_drafter(const EngineOptions& options, const Source& target);

/// For a runner that takes only a draft model: refuses the options' one if it is anything else.
void require_draft_model(const EngineOptions& options, OtherRunner runner);

/// The one that comes with the target, if any does. It is downloaded if its repository has it, and
/// `alone`, the plan without it, may leave room.
std::optional<DrafterSource> read_own_drafter(const EngineOptions& options, const Source& target,
                                              const MemoryPlan& alone);

/// Throws `out_of_memory` unless the plan with a drafter fits, holds the experts that the model has
/// alone, and has three quarters of its context. Fitting never goes below `fit_min_context`.
void check_room_for_drafter(const MemoryPlan& with, const MemoryPlan& alone);

/// Runs a step of opening or loading a drafter that was only found, and returns why it failed.
std::optional<std::string> why_drafter_fails(const std::function<void()>& step);

/// Warns, and leaves the facts of a model that runs without its drafter for this reason.
void do_without_drafter(ModelFacts& facts, std::string_view reason);

}  // namespace lockstep::runners
