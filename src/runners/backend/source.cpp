#include "runners/backend/source.h"

#include "base/error.h"
#include "base/log.h"
#include "formats/unknown_key.h"
#include "runners/llama/model_file.h"

namespace lockstep::runners {
namespace {

hub::LocateOptions locate_options(const PullOptions& options) {
  const auto on_download = [handler = options.on_progress](const hub::DownloadProgress& download) {
    return !handler || handler({Progress::Stage::download, download.file, download.done_bytes,
                                download.total_bytes});
  };
  return {.update = options.update, .progress = on_download};
}

}  // namespace

hub::ModelLocation locate(std::string_view model, const PullOptions& options) {
  return hub::locate_model(model, locate_options(options));
}

std::filesystem::path locate_projector(std::string_view name, const ProgressHandler& on_progress) {
  hub::LocateOptions options = locate_options({.on_progress = on_progress});
  options.projector = true;
  return hub::locate_model(name, options).path;
}

tokenizer::Tokenizer read_gguf_tokenizer(const std::filesystem::path& path,
                                         const formats::Metadata& metadata) {
  std::string reason;
  try {
    return tokenizer::Tokenizer::from_gguf(metadata);
  } catch (const formats::UnknownKey&) {
    throw;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    reason = error.what();
  }
  try {
    tokenizer::Tokenizer tokenizer = llama::read_tokenizer(path, metadata);
    notify(LogLevel::info, "using libllama's tokenizer. {}", reason);
    return tokenizer;
  } catch (const Error& error) {
    fail(ErrorKind::unsupported, "{}. That needs libllama, but {}", reason, error.what());
  }
}

OpenModel::OpenModel(std::string_view model, std::string_view quant,
                     const ProgressHandler& on_progress) {
  const hub::ModelLocation location = locate(model, {.on_progress = on_progress});
  path = location.path;
  checkpoint = model::open_model_file(path, quant.empty() ? location.load_quant : quant);
  fingerprint = std::make_shared<model::Fingerprint>(checkpoint);
}

tokenizer::Tokenizer OpenModel::read_tokenizer() const {
  return is_folder() ? tokenizer::Tokenizer::from_folder(path)
                     : read_gguf_tokenizer(path, checkpoint.metadata);
}

void report(const ProgressHandler& handler, const Progress& progress) {
  if (handler && !handler(progress)) fail(ErrorKind::cancelled, "stopped on request");
}

std::function<void(double)> load_reporter(ProgressHandler handler, std::string model,
                                          std::uint64_t weight_bytes) {
  return [handler = std::move(handler), model = std::move(model), weight_bytes](double share) {
    const auto done = static_cast<std::uint64_t>(share * weight_bytes);
    report(handler, {Progress::Stage::load, model, done, weight_bytes});
  };
}

}  // namespace lockstep::runners
