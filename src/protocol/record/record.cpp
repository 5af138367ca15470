// Reads a saved /completion result back, as a Record.
//
// Format 2 has all of format 1, and also the model's digest and, for a chat, the layout of the
// reply. See docs/api.md.

#include "base/typed_errors.h"
#include "options/tables.h"
#include "protocol/history/history.h"
#include "protocol/record/format_1.h"
#include "protocol/request.h"

namespace lockstep {
namespace {

ModelSettings read_model_settings(const JsonReader& result, int format) {
  const JsonReader replay = result["replay"];
  for (const char* name : {"quant", "cache_type_k", "cache_type_v", "runner"}) replay[name].text();
  // The result's own `model` may be a server's alias, which nothing can be loaded by.
  EngineOptions loaded{.model = (replay["model"] ? replay : result)["model"].text()};
  const options::Table<EngineOptions> recorded = options::recorded_options();
  recorded.read(replay, loaded);
  recorded.read(replay["projector"], loaded);
  ModelSettings settings = options::settings_of(loaded);
  settings.release = replay["release"].text();
  if (format > 1) settings.digest = replay["digest"].text();
  settings.template_digest = replay["template_digest"].text_or();
  settings.adapters = replay["lora"].map([](const JsonReader& adapter) {
    return LoadedAdapter{adapter["id"].get<int>(), adapter["path"].text(),
                         adapter["digest"].text()};
  });
  return settings;
}

PinnedRequest read_pinned_request(const JsonReader& result) {
  const JsonReader replay = result["replay"];
  if (!replay["prompt_tokens"]) {
    fail(ErrorKind::invalid_argument,
         "the result has no tokens. Only a whole result of `run --json`, /completion or the "
         "library can be verified, and it must be asked for with return_tokens");
  }
  const JsonReader settings = result["generation_settings"];
  PinnedRequest request;
  request.prompt = replay["prompt_tokens"].tokens();
  request.params = options::read_params(settings);
  settings.warn_of_unread();
  request.reasoning_is_parsed = replay["reasoning_is_parsed"].boolean();
  request.template_time = replay["template_time"].optional<std::int64_t>();
  request.media = replay["media"].map(protocol::read_media);
  if (replay["reply"]) request.reply_layout = dump_json(replay["reply"].json());
  if (const auto seed = result["seed"].get<std::int64_t>(); seed != request.params.seed) {
    fail(ErrorKind::invalid_argument, "the result gives the seed as both {} and {}", seed,
         *request.params.seed);
  }
  return request;
}

}  // namespace

Record Record::from_json(std::string_view json) {
  return entry_point([&] {
    const JsonReader whole = JsonReader::parse(json, "the result");
    const std::vector<JsonReader> choices =
        whole->is_array() ? whole.map(std::identity()) : std::vector{whole};
    const JsonReader first = whole->is_array() ? whole.item(0) : whole;
    Record record{.format = first["replay"]["format"].get<int>()};
    if (record.format < 1 || record.format > kRecordFormat) {
      fail(ErrorKind::unsupported, "the result is in format {}; this release reads formats 1 to {}",
           record.format, kRecordFormat);
    }
    record.settings = read_model_settings(first, record.format);
    record.request = read_pinned_request(first);
    record.prompt_text = first["prompt"].optional<std::string>();
    record.result = json;
    if (record.format == 1) protocol::upgrade_format_1(record.request.params);
    for (const JsonReader& choice : choices) {
      record.tokens.push_back(choice["tokens"].tokens());
      const JsonReader text = choice[choice->contains("raw_content") ? "raw_content" : "content"];
      record.endings.push_back(
          {text.optional<std::string>(), choice["stop_type"].text_or() == "none"});
    }
    return record;
  });
}

}  // namespace lockstep
