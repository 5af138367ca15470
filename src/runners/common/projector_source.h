// Finds the projector that goes with a model, and opens it.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "model/towers/projector_file.h"
#include "runners/common/source.h"

namespace lockstep::runners {

/// A projector whose header has been read and checked.
struct ProjectorSource {
  std::filesystem::path path;  // its file, or the model's folder
  model::ModelFile file;
  std::shared_ptr<model::Fingerprint> fingerprint;  // of the file; seal it after a load
  model::ProjectorBlueprint blueprint;
};

/// The one that the options name, or else the one that comes with the model, if any does.
std::optional<ProjectorSource> open_projector(const EngineOptions& options, const OpenModel& model);

}  // namespace lockstep::runners
