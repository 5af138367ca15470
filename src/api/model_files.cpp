// The public functions that download, list and convert models.

#include "lockstep/model_files.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/optional_work.h"
#include "base/typed_errors.h"
#include "formats/gguf_layout.h"
#include "hub/installed.h"
#include "hub/pairing.h"
#include "model/drafters/drafter_file.h"
#include "options/tables.h"
#include "os/entry.h"
#include "os/file.h"
#include "runners/backend/loader.h"
#include "runners/common/projector_source.h"

namespace lockstep {
namespace {

void check_destination(const std::filesystem::path& destination, bool force) {
  // This refuses a folder, a device and a place that cannot be written, and leaves nothing.
  const AtomicFile trial(destination);
  if (!force && holds_other_data(destination, formats::kGgufMagic)) {
    fail(ErrorKind::invalid_argument,
         "{} exists and is not a GGUF file; write to another file, or replace it with --force "
         "(the option `force`)",
         destination.string());
  }
}

/// Whether a file of this name holds weights, settings, a tokenizer or a template in a Hugging Face
/// folder, for Lockstep or for transformers.
bool is_model_part(const std::filesystem::path& file) {
  const std::filesystem::path extension = file.extension();
  return extension == ".safetensors" || extension == ".json" || extension == ".jinja" ||
         extension == ".model" || extension == ".bin" || file.filename() == "vocab.txt" ||
         file.filename() == "merges.txt";
}

/// The source's files. Modules and further templates lie one folder down.
std::vector<std::filesystem::path> files_of(const runners::OpenModel& source) {
  std::vector<std::filesystem::path> files = source.file.files;
  if (!source.is_folder()) return files;
  for (const std::filesystem::path& entry : list_folder(source.path)) {
    if (is_model_part(entry)) files.push_back(entry);
    std::ranges::copy_if(list_folder(entry), std::back_inserter(files), is_model_part);
  }
  return files;
}

void check_not_source(const std::filesystem::path& destination, const runners::OpenModel& source) {
  if (!std::filesystem::exists(destination)) return;
  for (const std::filesystem::path& file : files_of(source)) {
    if (is_same_file(file, destination)) {
      fail(ErrorKind::invalid_argument,
           "{} belongs to the model being converted; write to another file", destination.string());
    }
  }
}

/// Those of a folder, if they can be used.
std::optional<model::ModelFile> towers_of(std::string_view name, const runners::Source& source) {
  std::optional<model::ModelFile> towers;
  if (!source.is_folder()) return towers;
  const EngineOptions usual = {.model = std::string(name)};
  ModelFacts unused;
  runners::try_projector(usual, unused, [&] {
    runners::locate(name, {});  // A cached folder may lack its processor's files.
    auto found = runners::read_projector(usual, source.path, model::quant_name(source.file));
    if (!found) return;
    model::describe_projector(found->file);
    towers = std::move(found->file);
  });
  return towers;
}

/// By then the model's file is there, so an error must say that the two are no pair.
void write_towers(const model::ModelFile& towers, const std::filesystem::path& file,
                  const ConvertOptions& options) try {
  runners::write_model_file(towers, file, options.threads, options.on_progress);
} catch (const Error& error) {
  fail(error.kind(), "the model was written, but its projector {} {}: {}", file.string(),
       find_facts(file) ? "is still the earlier file" : "was not", error.what());
}

/// A GGUF file's projector is a file already, which its converted model may not find.
void warn_of_left_projector(const std::filesystem::path& own,
                            const std::filesystem::path& destination,
                            const std::filesystem::path& beside) noexcept {
  try_optional("the new file may not find its projector", [&] {
    if (!hub::find_projector(destination.string(), destination).empty()) return;
    notify(LogLevel::warning, "the new file reads text alone until you copy {} to {}", own.string(),
           beside.string());
  });
}

}  // namespace

std::filesystem::path pull_model(std::string_view model, const PullOptions& options) {
  return entry_point([&] {
    std::filesystem::path path =
        runners::locate(model, options, runners::libllama_has_architecture).path;
    if (options.drafter_auto) runners::pull_drafter(model, path, options.on_progress);
    return path;
  });
}

std::vector<CachedModel> cached_models() {
  return entry_point([] {
    std::vector<CachedModel> models;
    for (const hub::InstalledModel& model : hub::InstalledModels().list()) {
      models.push_back({model.name, model.path, model.bytes});
    }
    return models;
  });
}

std::filesystem::path convert_model(std::string_view model,
                                    const std::filesystem::path& destination,
                                    const ConvertOptions& options) {
  return entry_point([&] {
    options::check_ranges(options);
    check_destination(destination, options.force);
    runners::OpenModel opened(model, options.quant, options.on_progress, options.lora);
    check_not_source(destination, opened);
    if (!model::drafter_kind(opened.file.metadata).empty()) {
      // Its shapes can be checked only beside its target.
      runners::write_model_file(opened.file, destination, options.threads, options.on_progress);
      return std::filesystem::path();
    }
    runners::Source source(std::move(opened));
    const std::filesystem::path beside =
        destination.parent_path() / hub::projector_name_for(destination.filename().string());
    const std::optional<model::ModelFile> towers =
        options.mmproj_auto ? towers_of(model, source) : std::nullopt;
    std::filesystem::path left_behind;
    if (towers) {
      check_destination(beside, options.force);
      check_not_source(beside, source);
    } else if (find_facts(beside)) {
      notify(LogLevel::warning,
             "{} was there already, and will be taken for this model's projector", beside.string());
    } else if (options.mmproj_auto && !source.is_folder()) {
      left_behind = hub::find_projector(model, source.path);
    }
    // Once the model is written, only the writing of its towers may fail.
    std::filesystem::path written = towers ? beside : std::filesystem::path();
    source.convert(destination, options.threads, options.on_progress);
    if (towers) write_towers(*towers, beside, options);
    if (!left_behind.empty()) warn_of_left_projector(left_behind, destination, beside);
    return written;
  });
}

}  // namespace lockstep
