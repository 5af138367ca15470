// The JSON of each route. A route that generates has a reader, which also picks the writer of its
// response. Any other has one function from its body to its response.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/request.h"

namespace lockstep::protocol {

GenerationRequest read_chat_completion(const CallContext& call, const JsonReader& body);
GenerationRequest read_text_completion(const CallContext& call, const JsonReader& body);
GenerationRequest read_responses_request(const CallContext& call, const JsonReader& body);
GenerationRequest read_anthropic_request(const CallContext& call, const JsonReader& body);
GenerationRequest read_native_completion(const CallContext& call, const JsonReader& body);
GenerationRequest read_native_infill(const CallContext& call, const JsonReader& body);
GenerationRequest read_transcription(const CallContext& call, const JsonReader& body);
/// That route's body is a form, or else JSON with the file in base 64.
JsonReader parse_transcription_body(std::string_view body, std::string_view content_type);

/// A count of 0 asks for the chosen token's probability alone, and for that `n_probs` must be 1.
void allow_zero_alternatives(const JsonReader& count, Params& params, Delivery& delivery);

/// What goes before the call's id in the id of a chat completion.
inline constexpr std::string_view kChatIdPrefix = "chatcmpl-";

// Routes that need a tokenizer or a template, and no weights.

LazyObject answer_tokenize(const CallContext& call, const JsonReader& body);
LazyObject answer_detokenize(const CallContext& call, const JsonReader& body);
/// vLLM's /tokenizer_info: the special tokens and the chat template.
Json tokenizer_info_json(const ServedModel& model);
LazyObject answer_apply_template(const CallContext& call, const JsonReader& body);

// Embeddings and reranking. `on_progress` can cancel them.

struct EmbeddingAnswer {
  LazyText body;
  std::uint64_t tokens = 0;  ///< Of all the inputs.
};

EmbeddingAnswer answer_embeddings(const CallContext& call, const JsonReader& body,
                                  ProgressHandler on_progress);
/// llama-server's form, in which each input has a list of vectors.
EmbeddingAnswer answer_native_embedding(const CallContext& call, const JsonReader& body,
                                        ProgressHandler on_progress);
EmbeddingAnswer answer_rerank(const CallContext& call, const JsonReader& body,
                              ProgressHandler on_progress);
/// Cohere's second version, whose scores are from 0 to 1.
EmbeddingAnswer answer_cohere_rerank(const CallContext& call, const JsonReader& body,
                                     ProgressHandler on_progress);

// Their parts, which the commands and the C ABI share.

EmbedOptions read_embed_options(const CallContext& call, const JsonReader& body,
                                ProgressHandler on_progress);
/// Reads all that is left of the body. The response writes the vectors as the client reads them.
std::shared_ptr<const std::vector<Embedding>> embed_inputs(const CallContext& call,
                                                           const JsonReader& body,
                                                           const EmbedOptions& options);
/// A text, a list of tokens, or a list of either.
std::vector<EmbedInput> read_embedding_inputs(const JsonReader& input);
/// A vector, in which each number has the fewest digits that give the same float back.
std::string vector_text(std::span<const float> values);
/// An item of OpenAI's list, given the JSON text of its vector.
LazyText embedding_item(std::size_t index, const Embedding& embedding, LazyText vector);
/// The fields beside the list: `object`, `model`, `usage`, and `replay`, which has the model's
/// digest and the options in force.
Json embeddings_envelope(std::string_view name, const Embedder& embedder, EmbedOptions options,
                         std::uint64_t tokens);
/// Jina's form, with the best `top_n`. It has the texts of `documents` unless that is empty.
Json ranking_json(std::string_view name, const Embedder& reranker, const RerankOptions& options,
                  std::span<const RankedDocument> ranking, std::size_t top_n,
                  std::span<const std::string> documents);

// What a server tells about itself.

/// With the fields of OpenAI, of Anthropic and of llama-server.
Json model_json(std::string_view name, const std::vector<std::string>& aliases,
                std::string_view task, const ModelFacts& facts, int context_length,
                std::int64_t created);
/// The model need not be loaded. `loaded` has the options that it has, or would get.
Json props_json(const ServedModel& model, const EngineOptions& loaded,
                const options::ServiceOptions& service, int slots);
/// What /slots adds for a slot that is running a request.
Json busy_slot_json(std::uint64_t number, const Params& params, int choices, int generated);

}  // namespace lockstep::protocol
