#include "lockstep/model_files.h"

#include "api/reranker_source.h"
#include "api/source.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "base/machine.h"

namespace lockstep {
namespace {

// llama.cpp needs a count of token types, even of a model without them, and both an EOS and a
// separator, for which an encoder has one token.
void write_encoder_keys(api::Source& source, const text::Tokenizer& tokenizer) {
  formats::Metadata& metadata = source.checkpoint.metadata;
  metadata.set<std::uint32_t>("tokenizer.ggml.token_type_count",
                              source.blueprint.type_embedding.rows());
  const text::SpecialTokens& special = tokenizer.special();
  if (special.separator.has_value() == special.eos.has_value()) return;
  for (const auto key : {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.seperator_token_id"}) {
    metadata.set<std::uint32_t>(key, special.eos.value_or(special.separator.value_or(0)));
  }
}

}  // namespace

std::filesystem::path pull_model(std::string_view model, const PullOptions& options) {
  return api::locate(model, options).path;
}

std::vector<CachedModel> cached_models() {
  std::vector<CachedModel> models;
  for (const formats::CachedModel& model : formats::list_cached_models()) {
    models.push_back({model.name, model.path, model.bytes});
  }
  return models;
}

void convert_model(std::string_view model, const std::filesystem::path& destination,
                   const ConvertOptions& options) {
  const FloatMode float_mode;
  api::Source source(model, options.quant, options.on_progress);
  for (const std::filesystem::path& file : source.checkpoint.files) {
    std::error_code absent;
    if (std::filesystem::equivalent(file, destination, absent)) {
      fail(ErrorKind::invalid_argument, "{} is the model being converted; write to another file",
           destination.string());
    }
  }
  if (source.is_folder()) {
    const text::Tokenizer tokenizer = source.read_tokenizer();
    tokenizer.write_gguf(source.checkpoint.metadata, source.blueprint.vocabulary_size);
    api::complete_reranker(source, tokenizer);
    if (source.blueprint.is_encoder) write_encoder_keys(source, tokenizer);
  }

  const std::string name = destination.filename();
  const auto on_write = [&](std::uint64_t done, std::uint64_t total) {
    api::report(options.on_progress, {Progress::Stage::convert, name, done, total});
    return true;
  };
  const int threads = options.threads != 0 ? options.threads : available_cores();
  formats::write_gguf(destination, source.checkpoint.metadata, source.checkpoint.tensors,
                      {.threads = threads, .progress = on_write});
}

}  // namespace lockstep
