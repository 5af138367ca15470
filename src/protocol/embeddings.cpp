// Embeddings and reranking, in the forms of OpenAI, llama-server, Jina, Cohere and Text Embeddings
// Inference.

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "base/base64.h"
#include "lockstep/version.h"
#include "options/tables.h"
#include "protocol/routes.h"
#include "tokenizer/token_budget.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::protocol {
namespace {

constexpr std::size_t kMaxInputs = 16384;
/// Of all the vectors in one response. Each is about 12 bytes of it.
constexpr std::size_t kMaxEmbeddingValues = std::size_t{1} << 25;

void check_input_count(const JsonReader& list) {
  if (list && list->empty()) fail(ErrorKind::invalid_argument, "{} is empty", list.path());
  if (list->size() <= kMaxInputs || list->front().is_number()) return;
  fail(ErrorKind::limit_exceeded, "{} has {} items; the limit is {}", list.path(), list->size(),
       kMaxInputs);
}

template <class Results>
std::uint64_t total_tokens(const Results& results) {
  std::uint64_t tokens = 0;
  for (const auto& result : results) tokens += result.tokens;
  return tokens;
}

/// vLLM cuts each input to `truncate_prompt_tokens`, or with -1 to the context. This is unset if
/// the request has no such limit below the context, and otherwise that limit.
std::optional<std::uint64_t> short_token_limit(const CallContext& call, const JsonReader& body) {
  const JsonReader field = body["truncate_prompt_tokens"];
  const int limit = field ? field.integer(-1) : -1;
  if (limit < 0 || limit >= call.model->embedder->context_length()) return std::nullopt;
  return limit;
}

bool truncates_by_default(const CallContext& call, const JsonReader& body) {
  return call.options.truncate ||
         (body["truncate_prompt_tokens"] && !short_token_limit(call, body));
}

/// An input is cut only to fit the context, so a shorter limit holds only where it cuts nothing.
template <class Results>
void check_token_limit(std::optional<std::uint64_t> limit, const Results& results) {
  for (const auto& result : results) {
    if (!limit || std::cmp_less_equal(result.tokens, *limit)) continue;
    fail(
        ErrorKind::unsupported,
        "an input has {} tokens, and truncate_prompt_tokens is {}; an input can be cut only to fit "
        "the context, with -1",
        result.tokens, *limit);
  }
}

/// The routes use llama-server's name, since other servers' `normalize` is a switch.
std::string_view name_on_routes(std::string_view option) {
  return option == "normalize" ? "embd_normalize" : option;
}

template <class Options>
Json list_envelope(std::string_view name, const Embedder& embedder, const Options& pinned,
                   std::uint64_t tokens) {
  Json replay = {{"release", version()},
                 {"model", embedder.facts().name},
                 {"digest", fmt::format("xxh3:{:016x}", embedder.digest())},
                 {"quant", embedder.facts().quant},
                 {"runner", embedder.facts().runner},
                 {"n_ctx", embedder.context_length()}};
  for (const auto& row : options::table<Options>()) {
    if (row.is_set(pinned)) replay[name_on_routes(row.name)] = row.write(pinned);
  }
  return {{"object", "list"},
          {"model", name},
          {"usage", {{"prompt_tokens", tokens}, {"total_tokens", tokens}}},
          {"replay", std::move(replay)}};
}

void check_output_size(const Embedder& embedder, std::span<const EmbedInput> inputs,
                       const EmbedOptions& options) {
  std::size_t rows = options.pooling == Pooling::none ? 0 : inputs.size();
  for (std::size_t i = 0; options.pooling == Pooling::none && i < inputs.size(); ++i) {
    rows += embedder.count_tokens(inputs[i], options, fmt::format("input {}", i));
  }
  const int width = embedder.facts().width;
  const std::size_t values =
      rows * (options.dimensions > 0 ? std::min(options.dimensions, width) : width);
  if (values <= kMaxEmbeddingValues) return;
  fail(ErrorKind::limit_exceeded, "the response would hold {} numbers; the limit is {}", values,
       kMaxEmbeddingValues);
}

std::string base64_text(std::span<const float> values) {
  static_assert(std::endian::native == std::endian::little);
  return '"' + to_base64({reinterpret_cast<const char*>(values.data()), values.size_bytes()}) + '"';
}

LazyText with_vectors(Json fields, const Embedding& embedding, LazyText vectors) {
  LazyObject item(std::move(fields));
  item.set("embedding", std::move(vectors));
  if (embedding.truncated) item.fields()["truncated"] = true;
  return item.text();
}

/// A text, or an object with one.
std::string rerank_text(const JsonReader& value) {
  if (!value->is_object()) return value.text();
  value.refuse({"image"});
  return value["text"].text();
}

/// Reads the fields that all the forms of reranking share, which are the last, and runs the model.
struct Ranking {
  Ranking(const CallContext& call, const JsonReader& body, std::string_view list_name,
          ProgressHandler on_progress)
      : options{.truncate = truncates_by_default(call, body),
                .on_progress = std::move(on_progress)},
        top_n(body["top_n"] ? body["top_n"].integer(0) : kMaxInputs),
        verbose(body["verbose"].get_or(false)) {
    const std::string query = rerank_text(body["query"]);
    const JsonReader list = body[list_name];
    list.array();
    check_input_count(list);
    documents = list.map(rerank_text);
    options::table<RerankOptions>().read(body, options);
    body.refuse({"lora"});
    body.warn_of_unread();
    ranked = call.model->embedder->rerank(query, documents, options);
    check_token_limit(short_token_limit(call, body), ranked);
  }

  Json json(const CallContext& call, bool with_text) const {
    return ranking_json(call.model->name, *call.model->embedder, options, ranked, top_n,
                        std::span(documents).first(with_text ? documents.size() : 0));
  }

  RerankOptions options;
  std::size_t top_n;
  bool verbose;
  std::vector<std::string> documents;
  std::vector<RankedDocument> ranked;
};

EmbeddingAnswer answer_tei_rerank(const CallContext& call, const JsonReader& body,
                                  ProgressHandler on_progress) {
  const bool with_text = body["return_text"].get_or(false);
  const bool raw_scores = body["raw_scores"].get_or(false);
  if (const JsonReader side = body["truncation_direction"]) {
    side.one_of({"right", "Right"}, ErrorKind::unsupported);
  }
  const Ranking ranking(call, body, "texts", std::move(on_progress));
  Json results = Json::array();
  for (const RankedDocument& ranked : ranking.ranked) {
    if (results.size() == ranking.top_n) break;
    Json& result = results.emplace_back(
        Json{{"index", ranked.index}, {"score", raw_scores ? ranked.score : ranked.probability}});
    if (with_text) result["text"] = ranking.documents[ranked.index];
    if (ranked.truncated) result["truncated"] = true;
  }
  if (!results.empty()) {
    if (ranking.verbose) results.front()["replay"] = ranking.json(call, false)["replay"];
    call.add_warnings(results.front());
  }
  return {dump_json(results), total_tokens(ranking.ranked)};
}

/// Cohere cuts each document to `max_tokens_per_doc`. A document is cut here only to fit the
/// context, so the field is accepted where it would cut nothing more.
void check_document_tokens(const CallContext& call, const JsonReader& body) {
  const JsonReader field = body["max_tokens_per_doc"];
  if (!field || field.integer(1) >= call.model->embedder->context_length()) return;
  const auto most = field.get<std::size_t>();
  check_input_count(body["documents"]);
  body["documents"].each([&](const JsonReader& document) {
    auto budget = tokenizer::TokenBudget::truncating(most);
    const std::vector<Token> tokens = call.model->tokenizer.implementation().encode(
        rerank_text(document), {.add_special = false, .parse_special = false, .budget = &budget});
    if (tokens.size() <= most) return;
    fail(ErrorKind::unsupported,
         "{} is longer than max_tokens_per_doc, {}; a document can be cut only to fit the context, "
         "with truncate",
         document.path(), most);
  });
}

}  // namespace

EmbedOptions read_embed_options(const CallContext& call, const JsonReader& body,
                                ProgressHandler on_progress) {
  EmbedOptions read{.pooling = call.model->embedder->pooling(),
                    .truncate = truncates_by_default(call, body),
                    .on_progress = std::move(on_progress)};
  for (const auto& row : options::table<EmbedOptions>()) {
    if (const JsonReader value = body[name_on_routes(row.name)]) row.read(value, read);
  }
  // vLLM and Text Embeddings Inference have a switch.
  if (const Json* scales = optional_field(body.json(), "normalize");
      scales != nullptr && scales->is_boolean()) {
    if (!body["normalize"].boolean() && !read.normalize) read.normalize = -1;
  }
  if (!read.normalize && read.pooling != Pooling::none) {
    read.normalize = call.options.embedding_normalize;
  }
  return read;
}

std::shared_ptr<const std::vector<Embedding>> embed_inputs(const CallContext& call,
                                                           const JsonReader& body,
                                                           const EmbedOptions& options) {
  const JsonReader given =
      body[body->contains("content") && !body->contains("input") ? "content" : "input"];
  check_input_count(given);
  const std::vector<EmbedInput> inputs = read_embedding_inputs(given);
  const std::optional<std::uint64_t> limit = short_token_limit(call, body);
  if (const JsonReader adds = body["add_special_tokens"]; !adds.get_or(true)) {
    adds.reject("true, or tokens as the input", ErrorKind::unsupported);
  }
  body.ignore({"user"});
  body.refuse({"lora"});
  body.warn_of_unread();
  check_output_size(*call.model->embedder, inputs, options);
  std::vector<Embedding> embeddings = call.model->embedder->embed(inputs, options);
  check_token_limit(limit, embeddings);
  return std::make_shared<const std::vector<Embedding>>(std::move(embeddings));
}

EmbeddingAnswer answer_embeddings(const CallContext& call, const JsonReader& body,
                                  ProgressHandler on_progress) {
  const JsonReader format = body["encoding_format"];
  const bool as_base64 = format && format.one_of({"float", "base64"}) == "base64";
  const EmbedOptions options = read_embed_options(call, body, std::move(on_progress));
  if (options.pooling == Pooling::none) {
    fail(ErrorKind::invalid_argument,
         "the pooling none gives a vector for each token; use /embedding");
  }
  const auto all = embed_inputs(call, body, options);
  const auto write_item = [all, as_base64](std::size_t index) {
    const Embedding& embedding = (*all)[index];
    return embedding_item(
        index, embedding,
        as_base64 ? base64_text(embedding.values) : vector_text(embedding.values));
  };
  const std::uint64_t tokens = total_tokens(*all);
  LazyObject response(
      embeddings_envelope(call.model->name, *call.model->embedder, options, tokens));
  response.set("data", lazy_array(all->size(), write_item));
  call.add_warnings(response.fields());
  return {response.text(), tokens};
}

EmbeddingAnswer answer_native_embedding(const CallContext& call, const JsonReader& body,
                                        ProgressHandler on_progress) {
  const bool verbose = body["verbose"].get_or(false);
  const EmbedOptions options = read_embed_options(call, body, std::move(on_progress));
  const auto all = embed_inputs(call, body, options);
  // A list has no room for what is about the whole request, so its first item gets that.
  Json first = {{"index", 0}};
  if (verbose)
    first["replay"] = embeddings_envelope("", *call.model->embedder, options, 0)["replay"];
  call.add_warnings(first);
  const auto write_item = [all, first](std::size_t index) {
    const auto write_row = [all, index](std::size_t row) {
      return vector_text((*all)[index].row(row));
    };
    const Embedding& embedding = (*all)[index];
    return with_vectors(index == 0 ? first : Json{{"index", index}}, embedding,
                        lazy_array(embedding.rows(), write_row));
  };
  return {lazy_array(all->size(), write_item), total_tokens(*all)};
}

EmbeddingAnswer answer_rerank(const CallContext& call, const JsonReader& body,
                              ProgressHandler on_progress) {
  // Text Embeddings Inference has one form of request and response, and Jina another.
  if (body->contains("texts")) return answer_tei_rerank(call, body, std::move(on_progress));
  const bool with_text = body["return_documents"].get_or(false);
  const Ranking ranking(call, body, "documents", std::move(on_progress));
  Json response = ranking.json(call, with_text);
  call.add_warnings(response);
  return {dump_json(response), total_tokens(ranking.ranked)};
}

EmbeddingAnswer answer_cohere_rerank(const CallContext& call, const JsonReader& body,
                                     ProgressHandler on_progress) {
  body.ignore({"priority"});
  body.refuse({"relevant_spans"});
  const bool with_text = body["return_documents"].get_or(false);
  check_document_tokens(call, body);
  Ranking ranking(call, body, "documents", std::move(on_progress));
  for (RankedDocument& ranked : ranking.ranked) ranked.score = ranked.probability;
  Json response = ranking.json(call, with_text);
  response["id"] = call.id;
  response["meta"] = {{"api_version", {{"version", "2"}}},
                      {"tokens", {{"input_tokens", total_tokens(ranking.ranked)}}}};
  call.add_warnings(response);
  return {dump_json(response), total_tokens(ranking.ranked)};
}

std::vector<EmbedInput> read_embedding_inputs(const JsonReader& input) {
  const auto read_one = [](const JsonReader& one) {
    return one->is_array() ? EmbedInput(one.tokens()) : one.text();
  };
  if (input->is_array() && (input->empty() || !input->front().is_number()))
    return input.map(read_one);
  std::vector<EmbedInput> inputs;
  inputs.push_back(read_one(input));
  return inputs;
}

// A JSON value would print each float as a double of 17 digits.
std::string vector_text(std::span<const float> values) {
  return fmt::format("[{}]", fmt::join(values, ","));
}

LazyText embedding_item(std::size_t index, const Embedding& embedding, LazyText vector) {
  return with_vectors({{"object", "embedding"}, {"index", index}}, embedding, std::move(vector));
}

Json embeddings_envelope(std::string_view name, const Embedder& embedder, EmbedOptions options,
                         std::uint64_t tokens) {
  const Pooling pooling = options.pooling.value_or(embedder.pooling());
  const bool is_vector = pooling != Pooling::none && pooling != Pooling::rank;
  options.pooling = pooling;
  options.normalize = options.normalize.value_or(is_vector ? 2 : -1);
  return list_envelope(name, embedder, options, tokens);
}

Json ranking_json(std::string_view name, const Embedder& reranker, const RerankOptions& options,
                  std::span<const RankedDocument> ranking, std::size_t top_n,
                  std::span<const std::string> documents) {
  Json response = list_envelope(name, reranker, options, total_tokens(ranking));
  Json& results = response["results"] = Json::array();
  for (const RankedDocument& ranked : ranking.first(std::min(top_n, ranking.size()))) {
    Json& result =
        results.emplace_back(Json{{"index", ranked.index}, {"relevance_score", ranked.score}});
    if (!documents.empty()) result["document"]["text"] = documents[ranked.index];
    if (ranked.truncated) result["truncated"] = true;
  }
  return response;
}

}  // namespace lockstep::protocol
