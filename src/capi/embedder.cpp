#include "capi/callbacks.h"
#include "capi/engine_options.h"
#include "capi/fields.h"
#include "capi/objects.h"
#include "protocol/report_json.h"

using namespace lockstep;
using namespace lockstep::capi;

namespace {

std::vector<EmbedInput> read_inputs(const Json& given) {
  if (!given.is_array()) return {as_string(given, "input")};
  if (!given.empty() && given.front().is_number()) return {as_tokens(given, "input")};
  std::vector<EmbedInput> inputs;
  for (const Json& item : given) {
    const std::string name = fmt::format("input[{}]", inputs.size());
    inputs.push_back(item.is_array() ? EmbedInput(as_tokens(item, name)) : as_string(item, name));
  }
  return inputs;
}

}  // namespace

lockstep_embedder* lockstep_embedder_load(const char* options, lockstep_progress_fn progress,
                                          void* user) {
  return construct<lockstep_embedder>([&] {
    EmbedderOptions load{.on_progress = progress_handler(progress, user)};
    read_options(options, [&](Fields& field) {
      field("pooling", load.pooling);
      if (load.pooling == Pooling::rank) load.model = kDefaultRerankModel;
      field("model", load.model);
      field("quant", load.quant);
      for_each_runner_option(load, field);
      field("context_length", load.context_length);
      field("threads", load.threads);
      field("isa", load.isa);
      field("batch_size", load.batch_size);
    });
    return make<lockstep_embedder>(load);
  });
}

void lockstep_embedder_free(lockstep_embedder* embedder) { destroy(embedder); }

lockstep_status lockstep_embedder_info(lockstep_embedder* embedder, char** json) {
  return give_json(json, [&] {
    const auto loaded = find(embedder);
    Json info = protocol::facts_json(loaded->value.facts());
    info["pooling"] = pooling_name(loaded->value.pooling());
    info["context_length"] = loaded->value.context_length();
    return info;
  });
}

lockstep_status lockstep_embedder_embed(lockstep_embedder* embedder, const char* request,
                                        lockstep_progress_fn progress, void* user, float** values,
                                        size_t* rows, size_t* width, char** json) {
  clear_outputs(values, rows, width, json);
  return guard([&] {
    required(values, "values");
    required(rows, "rows");
    required(width, "width");
    const auto loaded = find(embedder);
    const Json body = parse_json(required(request, "request"), "the request");
    Json input;
    EmbedOptions options{.on_progress = progress_handler(progress, user)};
    Fields::read(body, "the request", [&](Fields& field) {
      field.needed("input", input);
      field("pooling", options.pooling);
      field("normalize", options.normalize);
      field("dimensions", options.dimensions);
      field("prompt", options.prompt);
      field("truncate", options.truncate);
    });
    const std::vector<Embedding> embeddings = loaded->value.embed(read_inputs(input), options);

    Json items = Json::array();
    std::size_t total = 0;
    for (const Embedding& item : embeddings) {
      items.push_back(
          {{"rows", item.rows()}, {"tokens", item.tokens}, {"truncated", item.truncated}});
      if (!item.warnings.empty()) items.back()["warnings"] = item.warnings;
      total += item.values.size();
    }
    Owned<float> joined = allocate<float>(total);
    if (json != nullptr) give(dump_json(items), json);
    float* end = joined.get();
    for (const Embedding& item : embeddings) {
      end = std::ranges::copy(item.values, end).out;
      *rows += item.rows();
      *width = item.width;
    }
    *values = joined.release();
  });
}

lockstep_status lockstep_embedder_rerank(lockstep_embedder* embedder, const char* request,
                                         lockstep_progress_fn progress, void* user, char** json) {
  return give_json(json, [&] {
    const auto loaded = find(embedder);
    const Json body = parse_json(required(request, "request"), "the request");
    std::string query;
    std::vector<std::string> documents;
    RerankOptions options{.on_progress = progress_handler(progress, user)};
    Fields::read(body, "the request", [&](Fields& field) {
      field.needed("query", query);
      field.needed("documents", documents);
      field("instruction", options.instruction);
      field("truncate", options.truncate);
    });

    Json ranking = Json::array();
    for (const RankedDocument& ranked : loaded->value.rerank(query, documents, options)) {
      ranking.push_back({{"index", ranked.index},
                         {"score", ranked.score},
                         {"tokens", ranked.tokens},
                         {"truncated", ranked.truncated}});
      if (!ranked.warnings.empty()) ranking.back()["warnings"] = ranked.warnings;
    }
    return ranking;
  });
}
