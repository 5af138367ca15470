#include "lockstep/model_files.h"

#include <algorithm>

#include "base/error.h"
#include "base/float_mode.h"
#include "base/typed_errors.h"
#include "formats/gguf_layout.h"
#include "os/file.h"
#include "os/machine.h"
#include "runners/backend/reranker_source.h"
#include "runners/backend/source.h"

namespace lockstep {
namespace {

// llama.cpp needs a count of token types, even of a model without them, and both an EOS and a
// separator, for which an encoder has one token.
void write_encoder_keys(runners::Source& source, const tokenizer::Tokenizer& tokenizer) {
  formats::Metadata& metadata = source.checkpoint.metadata;
  metadata.set<std::uint32_t>("tokenizer.ggml.token_type_count",
                              source.blueprint.type_embedding.rows());
  const tokenizer::SpecialTokens& special = tokenizer.special();
  if (special.separator.has_value() == special.eos.has_value()) return;
  for (const auto key : {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.seperator_token_id"}) {
    metadata.set<std::uint32_t>(key, special.eos.value_or(special.separator.value_or(0)));
  }
}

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
std::vector<std::filesystem::path> files_of(const runners::Source& source) {
  std::vector<std::filesystem::path> files = source.checkpoint.files;
  if (!source.is_folder()) return files;
  for (const std::filesystem::path& entry : list_folder(source.path)) {
    if (is_model_part(entry)) files.push_back(entry);
    std::ranges::copy_if(list_folder(entry), std::back_inserter(files), is_model_part);
  }
  return files;
}

void check_not_source(const std::filesystem::path& destination, const runners::Source& source) {
  if (!std::filesystem::exists(destination)) return;
  for (const std::filesystem::path& file : files_of(source)) {
    std::error_code absent;
    if (std::filesystem::equivalent(file, destination, absent)) {
      fail(ErrorKind::invalid_argument,
           "{} belongs to the model being converted; write to another file", destination.string());
    }
  }
}

}  // namespace

std::filesystem::path pull_model(std::string_view model, const PullOptions& options) try {
  return runners::locate(model, options).path;
} catch (...) {
  rethrow_as_error();
}

std::vector<CachedModel> cached_models() try {
  std::vector<CachedModel> models;
  for (const hub::CachedModel& model : hub::list_cached_models()) {
    models.push_back({model.name, model.path, model.bytes});
  }
  return models;
} catch (...) {
  rethrow_as_error();
}

void convert_model(std::string_view model, const std::filesystem::path& destination,
                   const ConvertOptions& options) try {
  const FloatMode float_mode;
  check_destination(destination, options.force);
  runners::Source source(model, options.quant, options.on_progress);
  check_not_source(destination, source);
  if (source.is_folder()) {
    const tokenizer::Tokenizer tokenizer = source.read_tokenizer();
    tokenizer.write_gguf(source.checkpoint.metadata, source.blueprint.vocabulary_size);
    runners::complete_reranker(source, tokenizer);
    if (source.blueprint.is_encoder) write_encoder_keys(source, tokenizer);
  }

  const std::string name = destination.filename();
  const auto on_write = [&](std::uint64_t done, std::uint64_t total) {
    runners::report(options.on_progress, {Progress::Stage::convert, name, done, total});
    return true;
  };
  const int threads = options.threads != 0 ? options.threads : available_cores();
  formats::write_gguf(destination, source.checkpoint.metadata, source.checkpoint.tensors,
                      {.threads = threads, .progress = on_write});
} catch (...) {
  rethrow_as_error();
}

}  // namespace lockstep
