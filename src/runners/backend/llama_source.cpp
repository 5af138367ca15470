#include "runners/backend/llama_source.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "model/import/key_check.h"
#include "runners/backend/source.h"

namespace lockstep::runners {
namespace {

bool keeps_types(std::string_view quant) {
  const auto lower = [](char letter) { return letter | ' '; };
  return quant.empty() || std::ranges::equal(quant, std::string_view("none"), {}, lower);
}

}  // namespace

LlamaSource::LlamaSource(std::string_view model, std::string_view quant,
                         const ProgressHandler& on_progress) {
  llama::require_library();
  const hub::ModelLocation location = locate(model, {.on_progress = on_progress});
  gguf = location.path;
  if (std::filesystem::is_directory(gguf) || !keeps_types(quant)) {
    notify(LogLevel::info, "converting {} for libllama; `lockstep convert` does that once", model);
    converted = std::make_unique<TemporaryFolder>();
    gguf = converted->file("model.gguf");
    try {
      convert_model(model, gguf, {.quant = std::string(quant), .on_progress = on_progress});
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unsupported) throw;
      fail(error.kind(),
           "libllama takes a GGUF file as it is, and Lockstep cannot convert this: {}",
           error.what());
    }
  }
  metadata = formats::read_gguf_metadata(gguf);
  model::check_keys_for_libllama(metadata);
  file = llama::open_model(gguf, metadata);
  facts = file->header().facts;
  facts.name = model;
  facts.path = location.path;
}

tokenizer::Tokenizer LlamaSource::read_tokenizer() const {
  return read_gguf_tokenizer(gguf, metadata);
}

}  // namespace lockstep::runners
