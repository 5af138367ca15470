#include "model/model_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/float_mode.h"
#include "model/arch/architectures.h"
#include "model/import/folder_check.h"
#include "model/import/generation_config.h"
#include "model/import/scoring.h"
#include "model/import/sentence_modules.h"
#include "model/recipe.h"

namespace lockstep::model {
namespace {

const Architecture& find_architecture(std::string_view Architecture::*field, std::string_view value,
                                      std::string_view source) {
  std::set<std::string_view> known;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.*field == value) return architecture;
    known.insert(architecture.*field);
  }
  fail(ErrorKind::unsupported,
       "{}: the architecture '{:.100}' is not supported; expected one of {}", source, value,
       fmt::to_string(fmt::join(known, ", ")));
}

/// The folder's name, or the repository's for `models--owner--name/snapshots/<commit>`.
std::string model_name(const std::filesystem::path& given) {
  std::filesystem::path folder = absolute(given).lexically_normal();
  if (!folder.has_filename()) folder = folder.parent_path();
  const std::string repository = folder.parent_path().parent_path().filename().string();
  if (!repository.starts_with("models--")) return folder.filename().string();
  return repository.substr(repository.rfind("--") + 2);
}

ModelFile import_folder(const std::filesystem::path& folder) {
  refuse_weight_changes(folder);
  if (!exists(folder / "config.json")) {
    fail(ErrorKind::not_found,
         "{} has no config.json; expected a Hugging Face model folder, or the path of a GGUF file",
         folder.string());
  }
  const Config config(folder / "config.json");
  const Architecture& architecture =
      find_architecture(&Architecture::model_type, config.text("model_type"), folder.string());
  refuse_foreign_settings(config);
  const Importer importer(folder, config, architecture.name);
  import_sentence_modules(folder, importer);
  architecture.import_folder(importer);
  ModelFile checkpoint = importer.finish();
  checkpoint.metadata.set("general.name", model_name(folder));
  import_generation_config(folder, checkpoint.metadata);
  return checkpoint;
}

}  // namespace

ModelFile open_model_file(const std::filesystem::path& path, std::string_view quant) {
  const FloatMode float_mode;
  const bool is_folder = is_directory(path);
  if (quant.empty()) quant = is_folder ? "Q8_0" : "none";
  const Recipe* recipe = find_recipe(quant);
  if (path.extension() == ".safetensors") {
    fail(ErrorKind::invalid_argument,
         "{} holds weights alone; give the folder with its config.json", path.string());
  }
  ModelFile checkpoint = is_folder ? import_folder(path) : formats::read_gguf(path);
  if (is_folder || recipe != nullptr) apply_recipe(recipe, checkpoint);
  return checkpoint;
}

Blueprint describe(const ModelFile& checkpoint) {
  const FloatMode float_mode;
  const Reader reader(checkpoint);
  const Architecture& architecture =
      find_architecture(&Architecture::name, reader.architecture(), reader.source());
  if (checkpoint.tensors.empty()) {
    fail(ErrorKind::invalid_file, "{} holds no weights; it may be a vocabulary alone",
         reader.source());
  }
  if (is_lone_draft_head(checkpoint)) {
    fail(ErrorKind::invalid_file,
         "{} holds a multi-token prediction head alone; give it as the draft model",
         reader.source());
  }
  Blueprint blueprint = architecture.describe(reader);
  blueprint.pooling = read_pooling(reader);
  reader.finish();
  return blueprint;
}

}  // namespace lockstep::model
