// Finds the projector that goes with a model, and opens it.
//
// One that the options name must work. One that was only found is done without if it cannot be
// used, since its model still reads text.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "lockstep/info.h"
#include "model/towers/projector_file.h"
#include "runners/common/source.h"

namespace lockstep::runners {

/// It ends ModelFacts::why_no_projector if the projector is of a kind that the native runner lacks.
inline constexpr std::string_view kTryLibllama = ". It may run with --runner llama";

/// A projector whose header has been read.
struct ProjectorFile {
  std::filesystem::path path;  // its file, or a model's folder
  model::ModelFile file;
};

/// One that has been checked for the native runner too.
struct ProjectorSource : ProjectorFile {
  ProjectorSource(ProjectorFile found, const model::PictureBounds& bounds);

  std::shared_ptr<model::Fingerprint> fingerprint;  // of the file; seal it after a load
  model::ProjectorBlueprint blueprint;
};

/// Whether the projector is the one that comes with the model.
inline bool finds_projector(const EngineOptions& options) {
  return options.mmproj.empty() && options.mmproj_auto;
}

/// The one that the options name, or else the one that comes with the model at `model_path`, if
/// any does. `quant` is the model's, as ModelFacts::quant, and decides the types of a folder's.
std::optional<ProjectorFile> read_projector(const EngineOptions& options,
                                            const std::filesystem::path& model_path,
                                            std::string_view quant);

/// Runs a step of opening or loading the projector, and returns whether it worked. If it fails for
/// one that was only found, it calls do_without_projector(). For a folder without any file of its
/// processor it sets the same facts, but does not warn.
bool try_projector(const EngineOptions& options, ModelFacts& facts,
                   const std::function<void()>& step);

/// Warns, and leaves the facts of a model that reads text alone for this reason.
void do_without_projector(ModelFacts& facts, std::string_view reason);

/// Says in the facts what this projector reads.
void note_projector(const ProjectorFile& projector, ModelFacts& facts);

/// Calls do_without_projector() and returns true if one that was only found would cost the model
/// its place in memory. `with` is the plan with it. One that costs a third of the fitted context
/// is a warning.
bool is_crowded_out(const EngineOptions& options, const MemoryPlan& with,
                    const std::function<MemoryPlan()>& plan_without, ModelFacts& facts);

}  // namespace lockstep::runners
