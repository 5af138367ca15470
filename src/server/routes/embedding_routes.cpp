// Embeddings and reranking.

#include <algorithm>

#include "server/prompts.h"
#include "server/routes/embedding_response.h"
#include "server/routes/routes.h"

namespace lockstep::server {
namespace {

constexpr std::size_t kMaxInputs = 16384;
/// Of all the vectors in one response. Each is about 12 bytes of it.
constexpr std::size_t kMaxEmbeddingValues = std::size_t{1} << 25;

void check_input_count(const Json& list, std::string_view name) {
  if (list.size() <= kMaxInputs) return;
  fail(ErrorKind::limit_exceeded, "{} has {} items; the limit is {}", name, list.size(),
       kMaxInputs);
}

/// Stops the model between passes once the request is no longer wanted, and then says why.
template <class Options, class Compute>
auto while_wanted(const Call& call, Options options, const Compute& compute) {
  options.on_progress = [&call](const Progress&) {
    return !call.request.stop.stop_requested() && Clock::now() < call.deadline;
  };
  try {
    return compute(options);
  } catch (const Error&) {
    call.check_wanted();
    throw;
  }
}

std::vector<EmbedInput> take_embedding_inputs(Body& body) {
  const bool is_native = !body.json().contains("input") && body.json().contains("content");
  const std::string_view name = is_native ? "content" : "input";
  const Json given = body.take_required(name);
  if (given.empty()) fail(ErrorKind::invalid_argument, "{} is empty", name);
  const auto read = [&](const Json& input) {
    return input.is_array() ? EmbedInput(as_tokens(input, name)) : as_string(input, name);
  };
  if (!given.is_array() || given.front().is_number()) return {read(given)};
  check_input_count(given, name);
  std::vector<EmbedInput> inputs;
  for_each_item(given, name, [&](const Json& input) { inputs.push_back(read(input)); });
  return inputs;
}

EmbedOptions take_embedding_options(Call& call) {
  Body& body = call.body;
  EmbedOptions options{.pooling = call.context.embedder().pooling(),
                       .normalize = body.take_integer("embd_normalize", -1),
                       .dimensions = body.take_integer("dimensions", 1).value_or(0),
                       .truncate = body.take_flag("truncate").value_or(false),
                       .prompt = body.take_text("prompt")};
  if (const auto name = body.take_text("pooling")) options.pooling = parse_pooling(*name);
  if (!options.normalize && options.pooling != Pooling::none) {
    options.normalize = call.context.options.embedding_normalize;
  }
  return options;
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

/// Reads all that is left of the body.
std::vector<Embedding> embed_request(Call& call, const EmbedOptions& options) {
  const Embedder& embedder = call.context.embedder();
  const std::vector<EmbedInput> inputs = take_embedding_inputs(call.body);
  call.body.skip({"model", "user"});
  call.body.warn_of_rest();
  check_output_size(embedder, inputs, options);
  return while_wanted(call, options, [&](const auto& all) { return embedder.embed(inputs, all); });
}

template <class Results>
std::uint64_t count_input_tokens(Call& call, const Results& results) {
  std::uint64_t tokens = 0;
  for (const auto& result : results) tokens += result.tokens;
  call.tenant.metrics.count_embedded(tokens);
  return tokens;
}

/// A text, or an object with one.
std::string rerank_text(const Json& value, std::string_view name) {
  if (!value.is_object()) return as_string(value, name);
  Body(value, name).refuse({"image"});
  return string_field(value, "text");
}

}  // namespace

HttpResponse post_embeddings(Call& call) {
  const std::string format = call.body.take_text("encoding_format").value_or("float");
  if (format != "float" && format != "base64") {
    fail(ErrorKind::invalid_argument, "encoding_format is '{:.100}'; expected float or base64",
         format);
  }
  const EmbedOptions options = take_embedding_options(call);
  if (options.pooling == Pooling::none) {
    fail(ErrorKind::invalid_argument,
         "the pooling none gives a vector for each token; use /embedding");
  }
  std::vector<Embedding> embeddings = embed_request(call, options);
  const std::uint64_t tokens = count_input_tokens(call, embeddings);
  return embeddings_response(call, std::move(embeddings), format == "base64", tokens);
}

HttpResponse post_native_embedding(Call& call) {
  std::vector<Embedding> embeddings = embed_request(call, take_embedding_options(call));
  count_input_tokens(call, embeddings);
  return native_embeddings_response(call, std::move(embeddings));
}

HttpResponse post_rerank(Call& call) {
  Body& body = call.body;
  const Embedder& reranker = call.context.reranker();
  // Text Embeddings Inference has one form of request and response, and Jina and Cohere another.
  const bool is_tei = body.json().contains("texts");
  const std::string_view list_name = is_tei ? "texts" : "documents";
  const std::string query = rerank_text(body.take_required("query"), "query");
  const Json list = body.take_required(list_name);
  check_input_count(list, list_name);
  std::vector<std::string> documents;
  for_each_item(list, list_name,
                [&](const Json& item) { documents.push_back(rerank_text(item, "it")); });
  if (documents.empty()) fail(ErrorKind::invalid_argument, "{} is empty", list_name);
  const std::size_t top_n = body.take_integer("top_n", 0).value_or(kMaxInputs);
  const bool with_text =
      body.take_flag(is_tei ? "return_text" : "return_documents").value_or(false);
  const RerankOptions options{.instruction = body.take_text("instruction"),
                              .truncate = body.take_flag("truncate").value_or(false)};
  body.skip({"model"});
  body.warn_of_rest();

  std::vector<RankedDocument> ranking = while_wanted(
      call, options, [&](const auto& all) { return reranker.rerank(query, documents, all); });
  const std::uint64_t tokens = count_input_tokens(call, ranking);
  ranking.resize(std::min(ranking.size(), top_n));
  Json results = Json::array();
  for (const RankedDocument& ranked : ranking) {
    Json result = {{"index", ranked.index}, {is_tei ? "score" : "relevance_score", ranked.score}};
    if (with_text) (is_tei ? result : result["document"])["text"] = documents[ranked.index];
    if (ranked.truncated) result["truncated"] = true;
    results.push_back(std::move(result));
  }
  if (is_tei) return json_response(call, std::move(results));
  return json_response(call, {{"object", "list"},
                              {"model", call.context.name_of(reranker.facts())},
                              {"results", std::move(results)},
                              {"usage", {{"prompt_tokens", tokens}, {"total_tokens", tokens}}}});
}

}  // namespace lockstep::server
