#include <algorithm>

#include "base/error.h"
#include "lockstep/engine.h"
#include "text/tokenizer.h"

namespace lockstep {
namespace {

std::vector<std::string> other_settings(const ModelSettings& recorded, const ModelSettings& own) {
  constexpr std::pair<std::string_view, std::string ModelSettings::*> kSettings[] = {
      {"model", &ModelSettings::model},
      {"quant", &ModelSettings::quant},
      {"cache_type_k", &ModelSettings::cache_type_k},
      {"cache_type_v", &ModelSettings::cache_type_v},
      {"runner", &ModelSettings::runner},
      {"release", &ModelSettings::release}};
  std::vector<std::string> differences;
  for (const auto& [name, member] : kSettings) {
    if (recorded.*member == own.*member) continue;
    differences.push_back(fmt::format("{} was {} and is {}", name, recorded.*member, own.*member));
  }
  return differences;
}

std::optional<Mismatch> compare_texts(Mismatch::Kind kind, int choice,
                                      const std::optional<std::string>& recorded,
                                      std::string_view text) {
  if (!recorded || *recorded == text) return std::nullopt;
  const std::size_t index = std::ranges::mismatch(*recorded, text).in1 - recorded->begin();
  return Mismatch{.kind = kind, .choice = choice, .index = index};
}

/// Compares a replay with its record as it goes, so that a false record costs no generating.
class Comparison {
 public:
  explicit Comparison(const Record& record) : record_(record), matched_(record.tokens.size()) {}

  std::size_t tokens() const { return tokens_; }

  /// Whether every choice was cancelled in the record, and has been matched to that point.
  bool has_seen_enough() const {
    for (std::size_t choice = 0; choice < matched_.size(); ++choice) {
      if (!cancelled(choice) || matched_[choice] < record_.tokens[choice].size()) return false;
    }
    return true;
  }

  std::optional<Mismatch> add(const Chunk& chunk) {
    const std::vector<Token>& recorded = record_.tokens[chunk.choice];
    std::size_t& index = matched_[chunk.choice];
    const auto mismatch = [&](std::optional<Token> generated) {
      Mismatch found = {.choice = chunk.choice, .index = index, .generated = generated};
      if (index < recorded.size()) found.recorded = recorded[index];
      return found;
    };
    for (const Token token : chunk.tokens) {
      if (index == recorded.size() && cancelled(chunk.choice)) break;
      if (index == recorded.size() || token != recorded[index]) return mismatch(token);
      ++index;
      ++tokens_;
    }
    const bool ends_early = chunk.kind == Event::Kind::finished && index < recorded.size();
    return ends_early ? std::optional(mismatch(std::nullopt)) : std::nullopt;
  }

  std::optional<Mismatch> check_texts(const Result& result) const {
    for (std::size_t choice = 0; choice < record_.endings.size(); ++choice) {
      const Record::Ending& ending = record_.endings[choice];
      std::string_view text = result.choices.at(choice).text;
      if (ending.cancelled && ending.text) text = text.substr(0, ending.text->size());
      if (auto found = compare_texts(Mismatch::Kind::text, choice, ending.text, text)) return found;
    }
    return std::nullopt;
  }

 private:
  bool cancelled(std::size_t choice) const {
    return choice < record_.endings.size() && record_.endings[choice].cancelled;
  }

  const Record& record_;
  std::vector<std::size_t> matched_;
  std::size_t tokens_ = 0;
};

}  // namespace

Verdict Engine::verify(Record record) {
  if (const int choices = record.request.params.n_choices; std::ssize(record.tokens) != choices) {
    fail(ErrorKind::invalid_argument,
         "the request has {} choices, and the record has tokens for {}", choices,
         record.tokens.size());
  }
  record.request.params.draft = DraftMode::off;  // it may name a drafter that is not loaded
  Generation generation = replay(record);
  Verdict verdict = {.other_settings = other_settings(record.settings, settings())};
  verdict.mismatch = compare_texts(Mismatch::Kind::prompt, 0, record.prompt_text,
                                   tokenizer().implementation().decode(record.request.prompt));
  Comparison comparison(record);
  while (!verdict.mismatch && !comparison.has_seen_enough()) {
    const std::optional<Chunk> chunk = generation.next();
    if (!chunk) break;
    verdict.mismatch = comparison.add(*chunk);
  }
  generation.cancel();
  const Result& result = generation.result();
  if (!verdict.mismatch) verdict.mismatch = comparison.check_texts(result);
  verdict.exact = result.exact;
  verdict.tokens = comparison.tokens();
  verdict.timings = result.choices.front().timings;
  return verdict;
}

}  // namespace lockstep
