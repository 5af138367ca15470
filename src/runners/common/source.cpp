#include "runners/common/source.h"

#include <algorithm>
#include <optional>
#include <string>

#include "base/error.h"
#include "hub/drafters.h"
#include "model/drafters/drafter_file.h"
#include "model/import/ollama.h"
#include "model/rope_options.h"
#include "os/machine.h"

namespace lockstep::runners {
namespace {

/// The message of the `unsupported` error that `open` throws, if it does. Any other error may only
/// mean that the weights are not there yet, so it is left for the load to find.
template <class Open>
std::optional<std::string> why_unsupported(const Open& open) {
  try {
    open();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::out_of_memory) throw;
    if (error.kind() == ErrorKind::unsupported) return error.what();
  }
  return std::nullopt;
}

std::optional<std::string> why_refuse_folder(const std::filesystem::path& folder) {
  std::optional<std::string> reason = why_unsupported([&] { model::open_model_file(folder); });
  if (reason && !hub::holds_drafter(folder)) {
    *reason += ". A GGUF file of this model may run through libllama";
  }
  return reason;
}

std::optional<std::string> why_refuse_gguf(const std::filesystem::path& start, OtherRunner other) {
  std::optional<std::string> reason = why_unsupported([&] {
    model::ModelFile file = formats::read_gguf_start(start);
    model::translate_from_ollama(file);
    model::describe(file);
  });
  if (!reason || other == nullptr) return reason;
  std::optional<std::string> architecture;
  why_unsupported([&] {
    architecture = formats::read_gguf_metadata(start).find<std::string>("general.architecture");
  });
  if (architecture && other(*architecture)) return std::nullopt;
  return *reason + ". There is no libllama here that runs it either";
}

// llama.cpp needs a count of token types, even of a model without them, and both an EOS and a
// separator, for which an encoder has one token.
void write_encoder_keys(Source& source, const tokenizer::Tokenizer& tokenizer) {
  formats::Metadata& metadata = source.file.metadata;
  metadata.set<std::uint32_t>("tokenizer.ggml.token_type_count",
                              source.blueprint.type_embedding.rows());
  const tokenizer::SpecialTokens& special = tokenizer.special();
  if (special.separator.has_value() == special.eos.has_value()) return;
  for (const auto key : {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.seperator_token_id"}) {
    metadata.set<std::uint32_t>(key, special.eos.value_or(special.separator.value_or(0)));
  }
}

}  // namespace

hub::LocateOptions locate_options(const PullOptions& options) {
  const auto on_download = [handler = options.on_progress](const hub::DownloadProgress& download) {
    return !handler || handler({Progress::Stage::download, download.file, download.done_bytes,
                                download.total_bytes});
  };
  return {.update = options.update, .progress = on_download};
}

void refuse_if_unsupported(std::string_view model, const std::filesystem::path& part,
                           OtherRunner other) {
  const std::optional<std::string> reason =
      is_directory(part) ? why_refuse_folder(part) : why_refuse_gguf(part, other);
  if (reason) refuse_before_weights(ErrorKind::unsupported, *reason, model, part);
}

void refuse_before_weights(ErrorKind kind, std::string reason, std::string_view model,
                           const std::filesystem::path& part) {
  // The user knows the model by its name, and not by this place in the cache.
  const std::string place = part.string();
  if (const std::size_t at = reason.find(place); at != std::string::npos) {
    reason.replace(at, place.size(), model);
  }
  fail(kind, "{}. Its weights were not downloaded", reason);
}

hub::ModelLocation locate(std::string_view model, const PullOptions& options, OtherRunner other) {
  hub::LocateOptions checked = locate_options(options);
  checked.with_projector = options.mmproj_auto;
  checked.preview = [&](const std::filesystem::path& part) {
    refuse_if_unsupported(model, part, other);
  };
  return hub::locate_model(model, checked);
}

std::filesystem::path locate_tokenizer(std::string_view model, const ProgressHandler& on_progress) {
  return hub::locate_model(model, locate_options({.on_progress = on_progress})).path;
}

std::filesystem::path locate_projector(std::string_view name, const ProgressHandler& on_progress) {
  hub::LocateOptions options = locate_options({.on_progress = on_progress});
  options.projector = true;
  return hub::locate_model(name, options).path;
}

std::vector<LoraAdapter> locate_adapters(std::vector<LoraAdapter> adapters,
                                         const ProgressHandler& on_progress) {
  hub::LocateOptions options = locate_options({.on_progress = on_progress});
  options.adapter = true;
  for (LoraAdapter& adapter : adapters)
    adapter.path = hub::locate_model(adapter.path, options).path.string();
  return adapters;
}

model::ModelFile open_located(const hub::ModelLocation& location, std::string_view quant,
                              const std::vector<LoraAdapter>& merged) {
  if (quant.empty()) quant = location.load_quant;
  model::ModelFile file = model::open_model_file(location.path, quant, merged);
  if (!quant.empty() || model::drafter_kind(file.metadata).empty()) return file;
  const auto is_quantised = [](const formats::Tensor& tensor) {
    return formats::is_quantised(tensor.type);
  };
  if (!is_directory(location.path) && std::ranges::any_of(file.tensors, is_quantised)) return file;
  return model::open_model_file(location.path, "Q4_0", merged);
}

OpenModel::OpenModel(std::string_view model, std::string_view quant,
                     const ProgressHandler& on_progress, const std::vector<LoraAdapter>& merged) {
  const hub::ModelLocation location =
      locate(model, {.on_progress = on_progress, .mmproj_auto = false});
  path = location.path;
  file = open_located(location, quant, locate_adapters(merged, on_progress));
  fingerprint = std::make_shared<model::Fingerprint>(file);
}

Source::Source(const EngineOptions& options)
    : OpenModel(options.model, options.quant, options.on_progress),
      rope(model::pin_long_rope(options.rope, file, options.context_length)) {}

void Source::complete_reranker(const tokenizer::Tokenizer& tokenizer) {
  model::complete_reranker(
      file, blueprint,
      {.path = path,
       .has_template = tokenizer.chat_templates().contains("rerank"),
       .find_token = [&](std::string_view spelling) { return tokenizer.find(spelling); }});
}

void Source::convert(const std::filesystem::path& destination, int threads,
                     const ProgressHandler& on_progress) {
  if (is_folder()) {
    const tokenizer::Tokenizer tokenizer = tokenizer::Tokenizer::from_folder(path);
    tokenizer.write_gguf(file.metadata, blueprint.vocabulary_size);
    complete_reranker(tokenizer);
    if (blueprint.is_encoder()) write_encoder_keys(*this, tokenizer);
  }
  write_model_file(file, destination, threads, on_progress);
}

void write_model_file(const model::ModelFile& file, const std::filesystem::path& destination,
                      int threads, const ProgressHandler& on_progress) {
  const std::string name = destination.filename().string();
  const auto on_write = [&](std::uint64_t done, std::uint64_t total) {
    report(on_progress, {Progress::Stage::convert, name, done, total});
    return true;
  };
  formats::write_gguf(
      destination, file.metadata, file.tensors,
      {.threads = threads != 0 ? threads : available_cores(), .progress = on_write});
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
