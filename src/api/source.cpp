#include "api/source.h"

#include "base/error.h"

namespace lockstep::api {

formats::ModelLocation locate(std::string_view model, const PullOptions& options) {
  const auto on_download = [&](const formats::DownloadProgress& download) {
    return !options.on_progress || options.on_progress({Progress::Stage::download, download.file,
                                                        download.done_bytes, download.total_bytes});
  };
  return formats::locate_model(model, {.update = options.update, .progress = on_download});
}

OpenModel::OpenModel(std::string_view model, std::string_view quant,
                     const ProgressHandler& on_progress) {
  const formats::ModelLocation location = locate(model, {.on_progress = on_progress});
  path = location.path;
  checkpoint = model::open_checkpoint(path, quant.empty() ? location.load_quant : quant);
}

text::Tokenizer OpenModel::read_tokenizer() const {
  return is_folder() ? text::Tokenizer::from_folder(path)
                     : text::Tokenizer::from_gguf(checkpoint.metadata);
}

void report(const ProgressHandler& handler, const Progress& progress) {
  if (handler && !handler(progress)) fail(ErrorKind::cancelled, "stopped on request");
}

}  // namespace lockstep::api
