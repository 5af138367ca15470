#include "cli/models_folder.h"

#include "base/error.h"
#include "hub/installed.h"

namespace lockstep::cli {

Flag ModelsFolder::flag() {
  return {"--models-dir", "DIR", "A folder of models, in place of the Hugging Face cache",
          [this](const std::string& folder) {
            // An unset shell variable must not turn `rm` on the cache.
            if (folder.empty()) fail(ErrorKind::invalid_argument, "the folder's name is empty");
            path = folder;
          }};
}

std::string ModelsFolder::resolve(std::string& model, std::string& quant) const {
  if (path.empty()) return {};
  const hub::InstalledModels installed(path);
  if (const std::optional<hub::InstalledModel> found = installed.find(model)) {
    model = found->path.string();
    if (quant.empty()) quant = found->load_quant;
    return found->name;
  }
  if (std::error_code unusable; allows_others || std::filesystem::exists(model, unusable))
    return {};
  const std::string similar = installed.suggest(model);
  fail(ErrorKind::not_found, "{} has no model named '{}'; {}", path.string(), model,
       similar.empty() ? "name one that `lockstep list --models-dir` shows"
                       : "did you mean " + similar + "?");
}

void ModelsFolder::resolve(EngineOptions& options) const {
  resolve(options.model, options.quant);
  resolve_drafter(options);
}

void ModelsFolder::resolve_drafter(EngineOptions& options) const {
  if (options.draft_model.empty()) return;
  ModelsFolder{path, /*allows_others=*/true}.resolve(options.draft_model, options.draft_quant);
}

}  // namespace lockstep::cli
