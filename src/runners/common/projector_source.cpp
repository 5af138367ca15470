#include "runners/common/projector_source.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "hub/selection.h"

namespace lockstep::runners {
namespace {

std::optional<ProjectorFile> read_projector_at(const std::filesystem::path& path,
                                               std::string_view quant) {
  if (!is_directory(path)) {
    ProjectorFile found = {path, formats::read_gguf(path)};
    if (!model::has_sense(found.file.metadata, media::Kind::picture) &&
        !model::has_sense(found.file.metadata, media::Kind::sound)) {
      fail(ErrorKind::invalid_file, "{} is not a projector: it has no encoder for images or audio",
           path.string());
    }
    return found;
  }
  // A mix that Lockstep does not write is a quantised one.
  const bool is_own_mix = std::ranges::count(model::quant_names(), quant) > 0;
  std::optional<model::ModelFile> towers = model::import_projector(path, is_own_mix ? quant : "");
  if (!towers) return std::nullopt;
  return ProjectorFile{path, std::move(*towers)};
}

/// A folder that was saved for text alone often keeps its towers, but not their processor's files.
struct NoProcessor : Error {
  using Error::Error;
};

/// The towers in the model's own folder.
std::optional<ProjectorFile> read_own_towers(std::string_view model,
                                             const std::filesystem::path& folder,
                                             std::string_view quant) {
  std::optional<ProjectorFile> found;
  try {
    found = read_projector_at(folder, quant);
  } catch (const Error& error) {
    const auto is_there = [&](std::string_view file) { return exists(folder / file); };
    if (std::ranges::any_of(hub::kProcessorFiles, is_there)) throw;
    hub::check_processor_is_known(model, folder);
    throw NoProcessor(error.kind(), error.what());
  }
  if (found) hub::check_processor_is_known(model, folder);
  return found;
}

void leave_text_alone(ModelFacts& facts, std::string_view reason) {
  facts.reads_images = facts.reads_audio = false;
  facts.projector.clear();
  facts.audio_encoder.clear();
  facts.why_no_projector = reason;
}

void warn_of_shorter_context(const MemoryPlan& with, const MemoryPlan& without) {
  if (with.context_length >= without.context_length / 3 * 2) return;
  notify(LogLevel::warning,
         "the model's projector leaves room for a context of {} tokens, where text alone has {}; "
         "lower --image-max-tokens or --media-cache, or give --no-mmproj",
         with.context_length, without.context_length);
}

}  // namespace

ProjectorSource::ProjectorSource(ProjectorFile found, const model::PictureBounds& bounds)
    : ProjectorFile(std::move(found)),
      fingerprint(std::make_shared<model::Fingerprint>(file)),
      blueprint(model::describe_projector(file, bounds)) {}

std::optional<ProjectorFile> read_projector(const EngineOptions& options,
                                            const std::filesystem::path& model_path,
                                            std::string_view quant) {
  if (!options.mmproj.empty()) {
    auto named = read_projector_at(locate_projector(options.mmproj, options.on_progress), quant);
    if (named) return named;
    fail(ErrorKind::invalid_file, "{} has no towers for images or audio that Lockstep knows",
         options.mmproj);
  }
  if (!options.mmproj_auto) return std::nullopt;
  if (is_directory(model_path)) return read_own_towers(options.model, model_path, quant);
  const std::filesystem::path path = hub::find_projector(options.model, model_path);
  if (path.empty()) return std::nullopt;
  return read_projector_at(path, quant);
}

bool try_projector(const EngineOptions& options, ModelFacts& facts,
                   const std::function<void()>& step) {
  try {
    step();
    return true;
  } catch (const NoProcessor& error) {
    leave_text_alone(facts, error.what());
    return false;
  } catch (const Error& error) {
    if (!finds_projector(options) || error.kind() == ErrorKind::cancelled) throw;
    do_without_projector(facts, error.what());
    return false;
  }
}

void do_without_projector(ModelFacts& facts, std::string_view reason) {
  notify(
      LogLevel::warning,
      "the model reads text alone, since its projector cannot be used (--no-mmproj skips it): {}",
      reason);
  leave_text_alone(facts, reason);
}

void note_projector(const ProjectorFile& projector, ModelFacts& facts) {
  const formats::Metadata& keys = projector.file.metadata;
  facts.projector = projector.path;
  facts.reads_images = model::has_sense(keys, media::Kind::picture);
  facts.reads_audio = model::has_sense(keys, media::Kind::sound);
  if (!facts.reads_audio) return;
  facts.audio_encoder = keys.find<std::string>("clip.audio.projector_type")
                            .value_or(keys.find<std::string>("clip.projector_type").value_or(""));
}

bool is_crowded_out(const EngineOptions& options, const MemoryPlan& with,
                    const std::function<MemoryPlan()>& plan_without, ModelFacts& facts) {
  if (!finds_projector(options)) return false;
  if (with.fits()) {
    if (options.context_length == 0 && with.context_length < facts.trained_context) {
      warn_of_shorter_context(with, plan_without());
    }
    return false;
  }
  // A plan that does not fit either way is only a risk, while what it takes at once is there.
  const MemoryPlan without = plan_without();
  if (!without.fits() && with.total_bytes() - with.context_bytes <= with.available_bytes) {
    return false;
  }
  do_without_projector(facts,
                       "there is no room for it in memory; lower -c, --image-max-tokens or "
                       "--fit-target, or insist on it with --mmproj");
  return true;
}

}  // namespace lockstep::runners
