// The functions of an embedder.

#include "capi/objects.h"
#include "protocol/reports.h"
#include "protocol/routes.h"

using namespace lockstep;
using namespace lockstep::capi;

lockstep_embedder* lockstep_embedder_load(const char* options, lockstep_progress_fn progress,
                                          void* user) {
  return construct<lockstep_embedder>([&] {
    EmbedderOptions load{.on_progress = progress_handler(progress, user)};
    read_options(options, [&](const JsonReader& fields) {
      lockstep::options::table<EmbedderOptions>().read(fields, load);
      if (load.pooling == Pooling::rank && !fields["model"]) load.model = kDefaultRerankModel;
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

lockstep_status lockstep_embedder_release_memory(lockstep_embedder* embedder, uint64_t* bytes) {
  return give_number(bytes, [&] { return find(embedder)->value.release_memory(); });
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
    const JsonReader body = JsonReader::parse(required(request, "request"), "the request");
    const std::vector<EmbedInput> inputs = protocol::read_embedding_inputs(body["input"]);
    EmbedOptions how{.on_progress = progress_handler(progress, user)};
    options::table<EmbedOptions>().read(body, how);
    body.refuse_unread();
    const std::vector<Embedding> embeddings = loaded->value.embed(inputs, how);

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
    const JsonReader body = JsonReader::parse(required(request, "request"), "the request");
    const std::string& query = body["query"].text();
    const auto documents = body["documents"].get<std::vector<std::string>>();
    RerankOptions how{.on_progress = progress_handler(progress, user)};
    options::table<RerankOptions>().read(body, how);
    body.refuse_unread();
    Json ranking = Json::array();
    for (const RankedDocument& ranked : loaded->value.rerank(query, documents, how)) {
      ranking.push_back({{"index", ranked.index},
                         {"score", ranked.score},
                         {"tokens", ranked.tokens},
                         {"truncated", ranked.truncated}});
      if (!ranked.warnings.empty()) ranking.back()["warnings"] = ranked.warnings;
    }
    return ranking;
  });
}
