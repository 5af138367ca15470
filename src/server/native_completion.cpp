// llama-server's /completion and /infill.

#include <algorithm>

#include "api/request_json.h"
#include "server/line_limits.h"
#include "server/prompts.h"
#include "server/routes.h"

namespace lockstep::server {
namespace {

/// A name such as "timings/cache_n" reaches into the result, and stays the name of its value.
Json select_fields(const Json& result, const std::vector<std::string>& paths) {
  Json selected = Json::object();
  for (const std::string& path : paths) {
    const Json* value = &result;
    for (std::size_t begin = 0; value != nullptr && begin <= path.size();) {
      const std::size_t end = std::min(path.find('/', begin), path.size());
      value = optional_field(*value, std::string_view(path).substr(begin, end - begin));
      begin = end + 1;
    }
    if (value != nullptr) selected[path] = *value;
  }
  return selected;
}

struct NativeOptions {
  explicit NativeOptions(Body& body)
      : limits(body.take_integer("n_indent", 0).value_or(0),
               body.take_integer("t_max_predict_ms", -1).value_or(0)) {
    body.skip({"t_max_prompt_ms"});  // which llama-server reads and does not use
    const Json paths = body.take("response_fields");
    if (paths.is_null()) return;
    for_each_item(paths, "response_fields",
                  [&](const Json& path) { fields.push_back(as_string(path, "it")); });
  }

  LineLimits limits;
  std::vector<std::string> fields;  // empty is all
};

class NativeWriter {
 public:
  NativeWriter(Call& call, const Delivery& delivery, Run& run, const NativeOptions& options)
      : call_(call),
        delivery_(delivery),
        run_(run),
        options_(options),
        choices_(run.choices(), {options.limits}) {}

  HttpResponse respond() {
    while (std::optional<Chunk> chunk = run_.next()) take(*chunk);
    if (delivery_.stream) return call_.end_stream();
    return json_response(results_.size() == 1 ? results_.front() : results_);
  }

 private:
  struct Choice {
    LineLimits limits;
    std::size_t bytes = 0;
    std::size_t tokens = 0;
    bool finished = false;  // in the engine
    bool ended = false;     // there or here
    bool cut = false;       // by the limits; whatever the engine adds after that is dropped
  };

  void take(Chunk& chunk) {
    Choice& choice = choices_[chunk.choice];
    if (chunk.kind == Event::Kind::finished) return take_end(chunk.choice);
    if (choice.ended) return;
    if (const auto kept = choice.limits.push(chunk.text, chunk.timings.predicted_ms)) {
      chunk.text.resize(*kept);
      choice.cut = true;
      end(chunk.choice);
    }
    choice.bytes += chunk.text.size();
    choice.tokens += chunk.tokens.size();
    if (!delivery_.stream) return;
    Json event = {{"index", chunk.choice},
                  {"content", chunk.text},
                  {"tokens", chunk.tokens},
                  {"stop", false},
                  {"id_slot", -1},
                  {"tokens_predicted", choice.tokens},
                  {"tokens_evaluated", run_.generation_of(chunk.choice).request().prompt.size()}};
    run_.add_tokens(event, chunk);
    run_.add_progress(event, chunk);
    call_.emit(event);
  }

  /// Whether this holds for every choice of the same prompt.
  bool all_beside(int index, bool Choice::*flag) const {
    const int count = run_.params().n_choices;
    const auto first = choices_.begin() + (index - index % count);
    return std::all_of(first, first + count, [&](const Choice& choice) { return choice.*flag; });
  }

  void end(int index) {
    choices_[index].ended = true;
    if (all_beside(index, &Choice::ended)) run_.cancel_prompt_of(index);
  }

  void take_end(int index) {
    end(index);
    choices_[index].finished = true;
    if (!all_beside(index, &Choice::finished)) return;
    for (Json& result : run_.result_list(index)) {
      const int own = result["index"];
      finish(result, own);
      if (delivery_.stream) call_.emit(result);
      results_[own] = std::move(result);
    }
  }

  void finish(Json& result, int index) const {
    const Choice& choice = choices_[index];
    result["id_slot"] = -1;
    if (delivery_.return_drafted) result["drafted"] = run_.completion(index).drafted;
    if (choice.cut) report_cut(result, choice);
    if (delivery_.stream) {
      result["content"] = "";
      result["tokens"] = Json::array();
      result.erase("completion_probabilities");
      result.erase("drafted");
    }
    if (!options_.fields.empty()) result = select_fields(result, options_.fields);
  }

  static void report_cut(Json& result, const Choice& choice) {
    result["content"].get_ref<std::string&>().resize(choice.bytes);
    for (const char* name : {"tokens", "completion_probabilities", "drafted"}) {
      if (!result.contains(name) || result[name].empty()) continue;
      result[name].get_ref<Json::array_t&>().resize(choice.tokens);
    }
    for (const char* name : {"stopped_eos", "stopped_word", "interrupted", "context_full"}) {
      result[name] = false;
    }
    result.update({{"stop_type", "limit"},
                   {"stopped_limit", true},
                   {"stopping_word", ""},
                   {"tokens_predicted", choice.tokens}});
    result.erase("replay");  // the pinned request does not hold these limits
  }

  Call& call_;
  const Delivery& delivery_;
  Run& run_;
  const NativeOptions& options_;
  std::vector<Choice> choices_;
  Json results_ = Json::array();
};

}  // namespace

HttpResponse post_native_completion(Call& call) {
  const Delivery delivery(call);
  const NativeOptions options(call.body);
  const std::vector<Prompt> prompts = take_prompts(call);
  Run run(call, delivery, prompts, take_params(call.body));
  return NativeWriter(call, delivery, run, options).respond();
}

HttpResponse post_infill(Call& call) {
  const Delivery delivery(call);
  const NativeOptions options(call.body);
  Body& body = call.body;
  if (!body.json().contains("input_prefix") && !body.json().contains("input_suffix")) {
    fail(ErrorKind::invalid_argument, "the request needs input_prefix or input_suffix");
  }
  body.set("spm_infill", body.take_flag("spm_infill").value_or(call.context.options.spm_infill));
  Request request = api::read_infill_request(body.json());
  Run run(call, delivery, {std::move(request.prompt)}, std::move(request.params));
  return NativeWriter(call, delivery, run, options).respond();
}

}  // namespace lockstep::server
