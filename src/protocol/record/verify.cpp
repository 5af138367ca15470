// Engine::verify(). A record's request runs again with its tokens as the draft, and the tokens are
// compared as they come. If they all match, fields.cpp compares the rest of the saved result.

#include <algorithm>

#include "api/generation_state.h"
#include "base/error.h"
#include "base/typed_errors.h"
#include "engine/loop/answer.h"
#include "engine/loop/job.h"
#include "lockstep/engine.h"
#include "options/tables.h"
#include "protocol/record/fields.h"
#include "tokenizer/tokenizer.h"

namespace lockstep {
namespace {

std::vector<std::string> other_settings(const Record& record, const ModelSettings& own) {
  const ModelSettings& recorded = record.settings;
  std::vector<std::string> differences;
  const auto compare = [&](std::string_view name, const Json& was, const Json& is) {
    if (was == is || was == "") return;
    const auto shown = [](const Json& value) {
      return value.is_string() ? value.get<std::string>() : dump_json(value);
    };
    differences.push_back(fmt::format("{} was {} and is {}", name, shown(was), shown(is)));
  };
  const EngineOptions then = options::options_of(recorded);
  const EngineOptions now = options::options_of(own);
  for (const auto& row : options::recorded_options()) {
    // A record has the projector's options only if its request used one.
    if (row.group == "Media" && record.request.media.empty()) continue;
    compare(row.name, row.write(then), row.write(now));
  }
  compare("release", recorded.release, own.release);
  return differences;
}

std::optional<Mismatch> compare_texts(Mismatch::Kind kind, int choice,
                                      const std::optional<std::string>& recorded,
                                      std::string_view text) {
  if (!recorded || *recorded == text) return std::nullopt;
  const std::size_t index = std::ranges::mismatch(*recorded, text).in1 - recorded->begin();
  return Mismatch{.kind = kind, .choice = choice, .index = index};
}

/// How much of a choice's answer a record holds.
enum class Extent {
  whole,
  cancelled,  // All its fields describe the answer up to the cancellation.
  timed_out,  // The same, but `t_max_predict_ms` ended it, at a line end.
  excerpt,    // Its owner shortened the tokens and the text, and marked it as unfinished.
};

std::vector<Extent> extents_of(const Record& record, const Json& saved) {
  std::vector<Extent> extents(record.tokens.size(), Extent::whole);
  for (std::size_t i = 0; i < std::min(extents.size(), record.endings.size()); ++i) {
    const Json* timed_out = i < saved.size() ? optional_field(saved[i], "timed_out") : nullptr;
    if (timed_out != nullptr && record.request.params.t_max_predict_ms > 0)
      extents[i] = Extent::timed_out;
    if (!record.endings[i].cancelled) continue;
    const Json* interrupted = i < saved.size() ? optional_field(saved[i], "interrupted") : nullptr;
    const bool is_excerpt = interrupted != nullptr && *interrupted == false;
    extents[i] = is_excerpt ? Extent::excerpt : Extent::cancelled;
  }
  return extents;
}

/// Compares a replay's tokens with its record's as they come, so that a false record costs no
/// generating.
class TokenComparison {
 public:
  TokenComparison(const Record& record, std::span<const Extent> extents)
      : recorded_(record.tokens), extents_(extents), matched_(record.tokens.size()) {}

  std::size_t tokens() const { return tokens_; }

  /// Whether every choice was stopped early in the record, and has been matched to that point.
  bool has_seen_enough() const {
    for (std::size_t choice = 0; choice < matched_.size(); ++choice) {
      const bool is_matched = matched_[choice] == recorded_[choice].size();
      const bool was_stopped =
          extents_[choice] == Extent::cancelled || extents_[choice] == Extent::timed_out;
      if (!was_stopped || !is_matched) return false;
    }
    return true;
  }

  std::optional<Mismatch> add(const Chunk& chunk) {
    const std::vector<Token>& recorded = recorded_[chunk.choice];
    std::size_t& index = matched_[chunk.choice];
    const auto mismatch = [&](std::optional<Token> generated) {
      Mismatch found = {.choice = chunk.choice, .index = index, .generated = generated};
      if (index < recorded.size()) found.recorded = recorded[index];
      return found;
    };
    for (const Token token : chunk.tokens) {
      if (index == recorded.size() && extents_[chunk.choice] != Extent::whole) break;
      if (index == recorded.size() || token != recorded[index]) return mismatch(token);
      ++index;
      ++tokens_;
    }
    const bool ends_early = chunk.kind == Event::Kind::finished && index < recorded.size();
    return ends_early ? std::optional(mismatch(std::nullopt)) : std::nullopt;
  }

 private:
  const std::vector<std::vector<Token>>& recorded_;
  std::span<const Extent> extents_;
  std::vector<std::size_t> matched_;
  std::size_t tokens_ = 0;
};

/// Whether the answer has ended by itself at that length, so that nothing could cancel it there.
bool ends_at(const Completion& completion, std::size_t length) {
  const StopReason reason = completion.stop_reason;
  return length > 0 && completion.tokens.size() == length && reason != StopReason::cancelled &&
         reason != StopReason::context_full;
}

/// Makes a completion what it would be had it been cancelled after `length` tokens.
void cancel_after(std::size_t length, const Generation& replay, Completion& completion) {
  const engine::TokenRenderer renderer(replay.implementation().tokenizer.implementation(),
                                       replay.request().params);
  completion.tokens.resize(length);
  completion.probabilities.resize(std::min(length, completion.probabilities.size()));
  completion.hidden_states.resize(std::min(length, completion.hidden_states.size()));
  completion.text.clear();
  completion.markers.clear();
  engine::Transcript transcript{text::StopMatcher()};
  for (const Token token : completion.tokens) {
    transcript.push(token, renderer, engine::Transcript::Stops::ignore, completion);
  }
  transcript.finish(completion);
  completion.stop_reason = StopReason::cancelled;
  completion.stopping_word.clear();
  completion.timings.predicted_n = static_cast<int>(length);
}

/// Compares a choice's text, and leaves `completion` and `saved` ready for check_fields().
std::optional<Mismatch> check_ending(const Record& record, int choice, Extent extent,
                                     const Generation& replay, Completion& completion,
                                     Json& saved) {
  const std::size_t length = record.tokens[choice].size();
  const std::optional<std::string>& recorded = record.endings[choice].text;
  if (extent == Extent::timed_out) {
    // The clock cannot be replayed, so any line end in the tokens' text could have been the last.
    cancel_after(length, replay, completion);
    if (recorded && recorded->ends_with('\n') && completion.text.starts_with(*recorded)) {
      completion.text = *recorded;
      std::erase_if(completion.markers, [&](const Marker& marker) {
        return marker.offset + marker.size > recorded->size();
      });
      completion.stop_reason = StopReason::token_limit;
      completion.timed_out = true;
    }
    return compare_texts(Mismatch::Kind::text, choice, recorded, completion.text);
  }
  if (extent == Extent::whole || ends_at(completion, length)) {
    return compare_texts(Mismatch::Kind::text, choice, recorded, completion.text);
  }
  if (extent == Extent::cancelled) {
    cancel_after(length, replay, completion);
    return compare_texts(Mismatch::Kind::text, choice, recorded, completion.text);
  }
  Json& excerpt = saved[choice];
  excerpt.erase("stop_type");
  excerpt[excerpt.contains("raw_content") ? "raw_content" : "content"] = completion.text;
  return compare_texts(Mismatch::Kind::text, choice, recorded,
                       completion.text.substr(0, recorded.value_or("").size()));
}

/// The choices of the saved result, or none if the record has only its tokens.
Json saved_choices(const Record& record) {
  if (record.result.empty()) return Json::array();
  Json choices = parse_json(record.result, "the result");
  if (!choices.is_array()) choices = Json::array({std::move(choices)});
  return choices;
}

/// For a replay that gave the items other tokens, which it does only for a record of format 1.
void leave_media_tokens(Json& saved, Verdict& verdict) {
  verdict.unchecked.emplace_back("/replay/prompt_tokens");
  for (Json& choice : saved) {
    if (choice.contains("replay") && choice["replay"].is_object()) {
      choice["replay"].erase("prompt_tokens");
    }
  }
}

}  // namespace

Verdict Engine::verify(Record record) {
  return entry_point([&] {
    if (const int choices = record.request.params.n_choices; std::ssize(record.tokens) != choices) {
      fail(ErrorKind::invalid_argument,
           "the request has {} choices, and the record has tokens for {}", choices,
           record.tokens.size());
    }
    Json saved = saved_choices(record);
    const std::vector<Extent> extents = extents_of(record, saved);
    record.request.params.draft = DraftMode::off;  // it may name a drafter that is not loaded
    Generation generation = replay(record);
    Verdict verdict = {.other_settings = other_settings(record, settings())};
    if (generation.request().prompt != record.request.prompt) leave_media_tokens(saved, verdict);
    verdict.mismatch = compare_texts(Mismatch::Kind::prompt, 0, record.prompt_text,
                                     tokenizer().implementation().decode(record.request.prompt));
    if (!verdict.mismatch && record.request.params.prompt_logprobs >= 0) {
      generation.implementation().stream.prompt_probabilities();  // waits for all of them
    }
    TokenComparison comparison(record, extents);
    while (!verdict.mismatch && !comparison.has_seen_enough()) {
      const std::optional<Chunk> chunk = generation.next();
      if (!chunk) break;
      verdict.mismatch = comparison.add(*chunk);
    }
    generation.cancel();
    Result result = generation.result();
    verdict.exact = result.exact;
    verdict.tokens = comparison.tokens();
    verdict.timings = result.choices.front().timings;

    const int endings = static_cast<int>(std::min(record.endings.size(), extents.size()));
    for (int choice = 0; choice < endings && !verdict.mismatch; ++choice) {
      verdict.mismatch =
          check_ending(record, choice, extents[choice], generation, result.choices[choice], saved);
    }
    if (!verdict.mismatch)
      protocol::check_fields(saved, record.format, generation, result, verdict);
    return verdict;
  });
}

}  // namespace lockstep
