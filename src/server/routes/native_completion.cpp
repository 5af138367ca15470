// llama-server's /completion and /infill.

#include <algorithm>

#include "api/generation_state.h"
#include "protocol/probabilities_json.h"
#include "protocol/request_json.h"
#include "protocol/result_json.h"
#include "server/line_limits.h"
#include "server/prompts.h"
#include "server/routes/routes.h"

namespace lockstep::server {
namespace {

/// A name such as "timings/cache_n" reaches into the result, and stays the name of its value.
LazyObject select_fields(const LazyObject& result, const std::vector<std::string>& paths) {
  LazyObject selected;
  for (const std::string& path : paths) {
    if (const LazyText* lazy = result.lazy_value(path)) selected.set(path, *lazy);
    const Json* value = &result.fields();
    for (std::size_t begin = 0; value != nullptr && begin <= path.size();) {
      const std::size_t end = std::min(path.find('/', begin), path.size());
      value = optional_field(*value, std::string_view(path).substr(begin, end - begin));
      begin = end + 1;
    }
    if (value != nullptr) selected.fields()[path] = *value;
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
    if (!fields.empty()) fields.emplace_back("warnings");
  }

  LineLimits limits;
  std::vector<std::string> fields;  // empty is all
};

/// How much of a choice's output belongs to its answer.
struct AnswerExtent {
  std::size_t bytes = 0;
  std::size_t tokens = 0;
  bool cut = false;  // by the line limits; whatever the engine adds after that is dropped
};

/// Turns a choice's /completion result into the one that these routes send.
class NativeResultForm {
 public:
  NativeResultForm(const Delivery& delivery, const NativeOptions& options)
      : delivery_(delivery), selected_(options.fields) {}

  LazyText text(const PromptResults& results, int index, const AnswerExtent& extent) const {
    LazyObject result = results.object(index);
    Json& fields = result.fields();
    fields["id_slot"] = -1;
    if (delivery_.return_drafted) fields["drafted"] = results.completion(index).drafted;
    if (extent.cut) report_cut(result, results.generation(), results.completion(index), extent);
    if (delivery_.stream) {
      fields["content"] = "";
      fields["tokens"] = Json::array();
      fields.erase("completion_probabilities");
      fields.erase("drafted");
    }
    return selected_.empty() ? result.text() : select_fields(result, selected_).text();
  }

 private:
  static void report_cut(LazyObject& result, const Generation& generation,
                         const Completion& completion, const AnswerExtent& extent) {
    Json& fields = result.fields();
    fields["content"].get_ref<std::string&>().resize(extent.bytes);
    for (const char* name : {"tokens", "drafted"}) {
      if (!fields.contains(name) || fields[name].empty()) continue;
      fields[name].get_ref<Json::array_t&>().resize(extent.tokens);
    }
    if (!completion.probabilities.empty()) {
      const auto kept = std::span(completion.probabilities).first(extent.tokens);
      result.set("completion_probabilities",
                 protocol::probabilities_text({kept.begin(), kept.end()},
                                              generation.implementation().tokenizer,
                                              generation.request().params.post_sampling_probs));
    }
    for (const char* name : {"stopped_eos", "stopped_word", "interrupted", "context_full"}) {
      fields[name] = false;
    }
    fields.update({{"stop_type", "limit"},
                   {"stopped_limit", true},
                   {"stopping_word", ""},
                   {"tokens_predicted", extent.tokens}});
    // The pinned request does not hold the line limits, so this leaves out what `verify` would run.
    fields["replay"] = protocol::replay_json(generation);
  }

  Delivery delivery_;
  std::vector<std::string> selected_;  // empty is all
};

class NativeWriter {
 public:
  NativeWriter(Call& call, const Delivery& delivery, Run& run, const NativeOptions& options)
      : call_(call),
        delivery_(delivery),
        run_(run),
        form_(std::make_shared<const NativeResultForm>(delivery, options)),
        choices_(run.choices(), {options.limits}),
        results_(run.choices()) {}

  HttpResponse respond() {
    while (std::optional<Chunk> chunk = run_.next()) take(*chunk);
    if (delivery_.stream) return call_.end_stream();
    if (results_.size() == 1) return {.body = std::move(results_.front())};
    return {.body = lazy_array(std::move(results_))};
  }

 private:
  struct Choice {
    LineLimits limits;
    AnswerExtent extent;
    bool finished = false;  // in the engine
    bool ended = false;     // there or here
  };

  void take(Chunk& chunk) {
    Choice& choice = choices_[chunk.choice];
    if (chunk.kind == Event::Kind::finished) return take_end(chunk.choice);
    if (choice.ended) return;
    if (const auto kept = choice.limits.push(chunk.text, chunk.timings.predicted_ms)) {
      chunk.text.resize(*kept);
      choice.extent.cut = true;
      end(chunk.choice);
    }
    choice.extent.bytes += chunk.text.size();
    choice.extent.tokens += chunk.tokens.size();
    if (!delivery_.stream) return;
    const std::size_t prompt_tokens = run_.generation_of(chunk.choice).request().prompt.size();
    LazyObject event(Json{{"index", chunk.choice},
                          {"content", chunk.text},
                          {"tokens", chunk.tokens},
                          {"stop", false},
                          {"id_slot", -1},
                          {"tokens_predicted", choice.extent.tokens},
                          {"tokens_evaluated", prompt_tokens}});
    run_.add_tokens(event, chunk);
    run_.add_progress(event.fields(), chunk);
    call_.emit(event.text());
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
    const std::shared_ptr<const PromptResults> results = run_.results_of(index);
    const int count = run_.params().n_choices;
    const int first = index - index % count;
    for (int own = first; own < first + count; ++own) {
      LazyText result(1, [form = form_, results, own, extent = choices_[own].extent](std::size_t) {
        return form->text(*results, own, extent);
      });
      if (delivery_.stream) {
        call_.emit(std::move(result));
      } else {
        results_[own] = std::move(result);
      }
    }
  }

  Call& call_;
  const Delivery& delivery_;
  Run& run_;
  std::shared_ptr<const NativeResultForm> form_;
  std::vector<Choice> choices_;
  std::vector<LazyText> results_;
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
  skip_template_time(body);
  body.set("spm_infill", body.take_flag("spm_infill").value_or(call.context.options.spm_infill));
  Request request = protocol::read_infill_request(body.json());
  Run run(call, delivery, {std::move(request.prompt)}, std::move(request.params));
  return NativeWriter(call, delivery, run, options).respond();
}

}  // namespace lockstep::server
