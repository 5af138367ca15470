// Ollama's /api/embed, and the older /api/embeddings.

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "protocol/ollama/response.h"

namespace lockstep::protocol {
namespace {

struct OllamaVectors {
  std::shared_ptr<const std::vector<Embedding>> all = std::make_shared<std::vector<Embedding>>();
  std::uint64_t tokens = 0;
  LazyObject response;  // all but the vectors
};

/// Embeds the texts in the field `input_name`. Without any, the request has only loaded the model.
OllamaVectors embed_for_ollama(const CallContext& call, const JsonReader& body,
                               std::string_view input_name, EmbedOptions options) {
  if (options.pooling == Pooling::none) {
    fail(ErrorKind::invalid_argument, "the pooling none gives no one vector; use /embedding");
  }
  // Ollama documents this default, and its clients rely on it.
  options.truncate = body["truncate"].get_or(true);
  // The other options are about sampling or speed, and change no vector.
  const auto most_tokens = body["options"]["num_ctx"].get_or<double>(0);
  body.ignore({"keep_alive"});

  OllamaVectors vectors;
  if (const JsonReader input = body[input_name]; !input->empty() && input.json() != "") {
    Json rest = body.unread();
    rest["input"] = input.json();
    vectors.all = embed_inputs(call, JsonReader(std::move(rest), body.path()), options);
  }
  const Embedder& embedder = *call.model->embedder;
  int truncated = 0;
  for (const Embedding& embedding : *vectors.all) {
    if (most_tokens > 0 && embedding.tokens > most_tokens) {
      fail(ErrorKind::unsupported,
           "options.num_ctx is {}, but an input has {} tokens, and only the model's limit of {} "
           "cuts one; leave the option out",
           most_tokens, embedding.tokens, embedder.context_length());
    }
    vectors.tokens += embedding.tokens;
    truncated += embedding.truncated ? 1 : 0;
  }
  if (truncated > 0) {
    notify(LogLevel::warning,
           R"(cut {} of {} inputs to the model's {} tokens; "truncate": false refuses instead)",
           truncated, vectors.all->size(), embedder.context_length());
  }

  Json& fields = vectors.response.fields();
  fields["model"] = call.model->name;
  add_ollama_durations(call, fields);
  fields["prompt_eval_count"] = vectors.tokens;
  fields["truncated"] = truncated > 0;
  fields["replay"] = embeddings_envelope("", embedder, std::move(options), 0)["replay"];
  call.add_warnings(fields);
  return vectors;
}

}  // namespace

EmbeddingAnswer answer_ollama_embed(const CallContext& call, const JsonReader& body,
                                    ProgressHandler on_progress) {
  OllamaVectors vectors =
      embed_for_ollama(call, body, "input", read_embed_options(call, body, std::move(on_progress)));
  const auto write_vector = [all = vectors.all](std::size_t index) {
    return vector_text((*all)[index].values);
  };
  vectors.response.set("embeddings", lazy_array(vectors.all->size(), write_vector));
  return {vectors.response.text(), vectors.tokens};
}

EmbeddingAnswer answer_ollama_embedding(const CallContext& call, const JsonReader& body,
                                        ProgressHandler on_progress) {
  body["prompt"].text_or();  // which refuses a list
  EmbedOptions options = read_embed_options(call, body, std::move(on_progress));
  options.prompt.reset();  // That field is the input here.
  if (!body["embd_normalize"]) options.normalize = -1;
  OllamaVectors vectors = embed_for_ollama(call, body, "prompt", std::move(options));
  vectors.response.set("embedding",
                       vectors.all->empty() ? "[]" : vector_text(vectors.all->front().values));
  return {vectors.response.text(), vectors.tokens};
}

}  // namespace lockstep::protocol
