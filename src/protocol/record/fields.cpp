#include "protocol/record/fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "api/generation_state.h"
#include "base/json_reader.h"
#include "base/strings.h"
#include "protocol/record/format_1.h"
#include "protocol/result.h"
#include "sampling/ban_queue.h"

namespace lockstep::protocol {
namespace {

/// These tell how fast a result came or what its model was called, or have been compared already.
constexpr std::string_view kIncidentalFields[] = {"/tokens",
                                                  "/prompt",
                                                  "/timings",
                                                  "/tokens_cached",
                                                  "/drafted",
                                                  "/id_slot",
                                                  "/warnings",
                                                  "/model",
                                                  "/replay/model",
                                                  "/replay/release",
                                                  "/replay/format",
                                                  "/replay/projector/mmproj",
                                                  "/generation_settings"};

/// A result has these only for some requests, so a replay that lacks one refutes it.
constexpr std::string_view kConditionalFields[] = {"/message",
                                                   "/raw_content",
                                                   "/accumulated_text",
                                                   "/completion_probabilities",
                                                   "/prompt_probabilities",
                                                   "/hidden_states",
                                                   "/timed_out"};

/// The fields that belong to the request, and so are alike in all the choices.
constexpr std::string_view kFieldsOfTheRequest[] = {"model", "prompt", "generation_settings",
                                                    "replay"};

bool is_among(std::string_view field, std::span<const std::string_view> fields) {
  return std::ranges::find(fields, field) != fields.end();
}

/// Unlike optional_field(), it finds a field that is null.
const Json* member_of(const Json& object, std::string_view name) {
  const auto found = object.find(name);
  return found != object.end() ? &*found : nullptr;
}

Mismatch field_mismatch(const Json* saved, const Json* derived) {
  return {.kind = Mismatch::Kind::field,
          .recorded_value = saved != nullptr ? dump_json(*saved) : "",
          .generated_value = derived != nullptr ? dump_json(*derived) : ""};
}

/// Either value may be absent.
std::optional<Mismatch> difference_at(std::string_view path, const Json* saved,
                                      const Json* derived) {
  if (saved == nullptr && derived == nullptr) return std::nullopt;
  std::optional<Mismatch> found = saved != nullptr && derived != nullptr
                                      ? first_difference(*saved, *derived)
                                      : field_mismatch(saved, derived);
  if (found) found->field.insert(0, path);
  return found;
}

/// Checks one choice. Each step does nothing once a mismatch has been found.
class ChoiceCheck {
 public:
  ChoiceCheck(const Json& saved, int choice, const Generation& replay, const Result& result,
              Verdict& verdict)
      : saved_(saved),
        choice_(choice),
        replay_(replay),
        result_(result),
        completion_(result.choices[choice]),
        params_(replay.request().params),
        verdict_(verdict),
        derived_(result_json(replay, result, choice)) {}

  void run(const Json& first_choice, int format) {
    for (const std::string_view name : kFieldsOfTheRequest) {
      compare(fmt::format("/{}", name), member_of(saved_, name), member_of(first_choice, name));
    }
    if (format == 1 && saved_.contains("raw_content")) derive_reply_of_format_1();
    check_prefill();
    check_counts();
    check_adapters();
    if (params_.n_probs > 0) {
      check_probabilities("completion_probabilities", completion_.probabilities,
                          params_.post_sampling_probs);
    }
    if (params_.prompt_logprobs >= 0) {
      check_probabilities("prompt_probabilities", result_.prompt_probabilities, false);
    }
    check_members(saved_, derived_, "");
  }

 private:
  void compare(std::string_view path, const Json* saved, const Json* derived) {
    if (verdict_.mismatch) return;
    verdict_.mismatch = difference_at(path, saved, derived);
    if (verdict_.mismatch) verdict_.mismatch->choice = choice_;
  }

  void leave_unchecked(const std::string& path) {
    settled_.insert(path);
    if (choice_ == 0 || std::ranges::count(verdict_.unchecked, path) == 0) {
      verdict_.unchecked.push_back(path);
    }
  }

  /// A saved result may lack fields, since a request can select them, and may have others, since
  /// its owner can add notes.
  void check_members(const Json& saved, const Json& derived, const std::string& parent) {
    for (const auto& [name, value] : saved.items()) {
      const std::string path = parent + "/" + name;
      if (settled_.contains(path) || is_among(path, kIncidentalFields)) continue;
      const Json* own = member_of(derived, name);
      // The prompt's tokens are replayed, so the engine need not have the template that made them.
      const bool is_unknown = own == nullptr ? !is_among(path, kConditionalFields)
                                             : path == "/replay/template_digest" && value != *own;
      if (is_unknown) {
        leave_unchecked(path);
      } else if ((path == "/replay" || path == "/replay/projector") && value.is_object()) {
        check_members(value, *own, path);
      } else {
        compare(path, &value, own);
      }
    }
  }

  void derive_reply_of_format_1() {
    if (const auto fields = reply_fields_of_format_1(replay_, completion_, saved_)) {
      derived_.update(*fields);
      return;
    }
    derived_["raw_content"] = completion_.text;
    for (const char* path : {"/content", "/message", "/accumulated_text"}) leave_unchecked(path);
  }

  /// A prefill becomes part of the message, so it must really be the end of the prompt.
  void check_prefill() {
    if (!derived_.contains("accumulated_text")) return;
    const std::string& accumulated = derived_["accumulated_text"].get_ref<const std::string&>();
    const std::string prefill = accumulated.substr(0, accumulated.size() - completion_.text.size());
    // Passing it through the tokenizer normalises it as the prompt was.
    const tokenizer::Tokenizer& tokenizer = replay_.implementation().tokenizer.implementation();
    const std::string read = tokenizer.decode(tokenizer.encode(prefill, {.add_special = false}));
    if (trim(derived_["prompt"].get_ref<const std::string&>()).ends_with(trim(read))) return;
    const Json claimed = accumulated;
    const Json output = completion_.text;
    compare("/accumulated_text", &claimed, &output);
  }

  /// The engine may have the adapters under other names and ids, and so in another order.
  void check_adapters() {
    const auto applied_in = [](const Json& result) {
      std::vector<std::pair<std::string, float>> applied =
          JsonReader(result, "the result")["replay"]["lora"].map([](const JsonReader& adapter) {
            return std::pair(adapter["digest"].text(), adapter["scale"].get<float>());
          });
      std::ranges::sort(applied);
      return Json(applied);
    };
    settled_.emplace("/replay/lora");
    const Json saved = applied_in(saved_);
    const Json derived = applied_in(derived_);
    if (saved_.contains("replay")) compare("/replay/lora", &saved, &derived);
  }

  void check_counts() {
    // A server numbers the choices of a list of prompts in one sequence.
    const Json* index = member_of(saved_, "index");
    if (index != nullptr && index->is_number_unsigned() &&
        index->get<std::uint64_t>() % params_.n_choices == static_cast<std::uint64_t>(choice_)) {
      settled_.emplace("/index");
    }
    const bool was_cancelled =
        completion_.stop_reason == StopReason::cancelled || completion_.timed_out;
    // The replay may have gone past the place of the cancellation, and shifted its context there.
    if (was_cancelled && completion_.truncated) leave_unchecked("/truncated");
    // Likewise it may have sampled more tokens that a ban then took back.
    if (was_cancelled && sampling::bans_text(params_)) {
      leave_unchecked("/tokens_predicted");
      return;
    }
    const Json* timings = optional_field(saved_, "timings");
    if (timings == nullptr || !timings->contains("predicted_n")) return;
    compare("/timings/predicted_n", &(*timings)["predicted_n"], &derived_["tokens_predicted"]);
  }

  /// One position at a time, since a whole list can have a million entries.
  void check_probabilities(const std::string& name, std::span<const TokenProbabilities> positions,
                           bool post_sampling) {
    const Json* saved = member_of(saved_, name);
    if (saved == nullptr) return;
    if (!result_.exact) {
      leave_unchecked("/" + name);
      return;
    }
    settled_.insert("/" + name);
    // A request that was cancelled in its prompt has the probabilities of a part of that.
    if (completion_.tokens.empty() && completion_.stop_reason == StopReason::cancelled) {
      positions = positions.first(std::min(positions.size(), saved->size()));
    }
    const std::size_t count = std::max(JsonReader(*saved, name).array().size(), positions.size());
    for (std::size_t i = 0; i < count && !verdict_.mismatch; ++i) {
      const Json derived = probabilities_json(positions.subspan(i, i < positions.size() ? 1 : 0),
                                              replay_.implementation().tokenizer, post_sampling);
      compare(fmt::format("/{}/{}", name, i), i < saved->size() ? &(*saved)[i] : nullptr,
              derived.empty() ? nullptr : &derived.front());
    }
  }

  const Json& saved_;
  const int choice_;
  const Generation& replay_;
  const Result& result_;
  const Completion& completion_;
  const Params& params_;
  Verdict& verdict_;
  Json derived_;
  std::set<std::string> settled_;  // the fields that check_members() is to pass over
};

}  // namespace

std::optional<Mismatch> first_difference(const Json& saved, const Json& derived) {
  if (saved.is_object() && derived.is_object()) {
    for (const auto& [name, value] : derived.items()) {
      if (auto found = difference_at("/" + name, member_of(saved, name), &value)) return found;
    }
    for (const auto& [name, value] : saved.items()) {
      if (!derived.contains(name)) return difference_at("/" + name, &value, nullptr);
    }
    return std::nullopt;
  }
  if (saved.is_array() && derived.is_array()) {
    for (std::size_t i = 0; i < std::max(saved.size(), derived.size()); ++i) {
      auto found = difference_at(fmt::format("/{}", i), i < saved.size() ? &saved[i] : nullptr,
                                 i < derived.size() ? &derived[i] : nullptr);
      if (found) return found;
    }
    return std::nullopt;
  }
  const bool are_floats = saved.is_number() && derived.is_number_float();
  if (are_floats ? saved.get<float>() == derived.get<float>() : saved == derived) {
    return std::nullopt;
  }
  return field_mismatch(&saved, &derived);
}

void check_fields(const Json& saved, int format, const Generation& replay, const Result& result,
                  Verdict& verdict) {
  const int choices = static_cast<int>(std::min(saved.size(), result.choices.size()));
  for (int choice = 0; choice < choices && !verdict.mismatch; ++choice) {
    ChoiceCheck(saved[choice], choice, replay, result, verdict).run(saved.front(), format);
  }
}

}  // namespace lockstep::protocol
