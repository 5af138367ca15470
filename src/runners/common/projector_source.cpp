#include "runners/common/projector_source.h"

#include <utility>

namespace lockstep::runners {

std::optional<ProjectorSource> open_projector(const EngineOptions& options,
                                              const OpenModel& model) {
  ProjectorSource source;
  if (!options.mmproj.empty()) {
    source.path = locate_projector(options.mmproj, options.on_progress);
    source.file = formats::read_gguf(source.path);
  } else {
    if (!model.is_folder()) return std::nullopt;
    std::optional<model::ModelFile> own = model::import_projector(model.path, options.quant);
    if (!own) return std::nullopt;
    source.path = model.path;
    source.file = std::move(*own);
  }
  source.fingerprint = std::make_shared<model::Fingerprint>(source.file);
  source.blueprint =
      model::describe_projector(source.file, {options.image_min_tokens, options.image_max_tokens});
  return source;
}

}  // namespace lockstep::runners
