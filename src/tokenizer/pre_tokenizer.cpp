#include "tokenizer/pre_tokenizer.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "tokenizer/normalizer.h"
#include "tokenizer/vocabulary.h"

namespace lockstep::tokenizer {
namespace {

constexpr std::array<std::string_view, 3> kPrependSchemeNames = {"never", "first", "always"};

bool joins_previous(SplitBehavior behavior, bool previous_is_delimiter, bool is_delimiter) {
  switch (behavior) {
    case SplitBehavior::merged_with_previous: return is_delimiter && !previous_is_delimiter;
    case SplitBehavior::merged_with_next: return previous_is_delimiter && !is_delimiter;
    case SplitBehavior::contiguous: return is_delimiter == previous_is_delimiter;
    default: return false;
  }
}

template <class Emit>
void split_text(const PreTokenizer& step, std::string_view text, Emit emit) {
  text::Range pending;
  bool previous_is_delimiter = false;
  const auto take = [&](text::Range range, bool matched) {
    const bool is_delimiter = matched != step.invert;
    if (!joins_previous(step.behavior, previous_is_delimiter, is_delimiter)) {
      emit(pending);
      const bool removed = is_delimiter && step.behavior == SplitBehavior::removed;
      pending.begin = removed ? range.end : range.begin;
    }
    pending.end = range.end;
    previous_is_delimiter = is_delimiter;
  };
  text::Matches matches(step.pattern, text);
  while (const std::optional<text::Range> match = matches.next()) {
    if (match->begin > pending.end) take({pending.end, match->begin}, false);
    take(*match, true);
  }
  if (pending.end < text.size()) take({pending.end, text.size()}, false);
  emit(pending);
}

std::string mark_spaces(const PreTokenizer& step, std::string_view text, bool at_start) {
  std::string marked = replace_matches(text, text::Pattern::literal(" "), step.space);
  const bool prepend =
      step.scheme == PrependScheme::always || (step.scheme == PrependScheme::first && at_start);
  if (prepend && !marked.starts_with(step.space)) marked.insert(0, step.space);
  return marked;
}

}  // namespace

PreTokenizer split_on(std::string_view regex, SplitBehavior behavior) {
  return {.pattern = text::Pattern::regex(regex), .behavior = behavior};
}

PreTokenizer split_before(std::string_view sign) {
  return {.pattern = text::Pattern::literal(sign), .behavior = SplitBehavior::merged_with_next};
}

std::vector<PreTokenizer> bert_pre_tokenizers() {
  return {split_on(R"(\s+)", SplitBehavior::removed), split_on(kPunctuationPattern)};
}

std::vector<PreTokenizer> without_metaspace(std::vector<PreTokenizer> steps) {
  std::erase_if(
      steps, [](const PreTokenizer& step) { return step.type == PreTokenizer::Type::metaspace; });
  return steps;
}

std::string_view prepend_scheme_name(PrependScheme scheme) {
  return kPrependSchemeNames[static_cast<std::size_t>(scheme)];
}

PrependScheme parse_prepend_scheme(std::string_view name) {
  const auto* found = std::find(kPrependSchemeNames.begin(), kPrependSchemeNames.end(), name);
  if (found == kPrependSchemeNames.end()) {
    fail(ErrorKind::unsupported, "the prepend scheme \"{:.80}\" is not supported", name);
  }
  return static_cast<PrependScheme>(found - kPrependSchemeNames.begin());
}

void pre_tokenize(std::span<const PreTokenizer> steps, std::string_view text, bool at_start,
                  const WordHandler& handle) {
  if (text.empty()) return;
  if (steps.empty()) return handle(text);
  const PreTokenizer& step = steps.front();
  const std::span<const PreTokenizer> rest = steps.subspan(1);
  switch (step.type) {
    case PreTokenizer::Type::split:
      return split_text(step, text, [&](text::Range part) {
        pre_tokenize(rest, text.substr(part.begin, part.end - part.begin),
                     at_start && part.begin == 0, handle);
      });
    case PreTokenizer::Type::metaspace:
      return pre_tokenize(rest, mark_spaces(step, text, at_start), at_start, handle);
    case PreTokenizer::Type::byte_level: {
      std::string letters;
      append_byte_level(text, letters);
      return pre_tokenize(rest, letters, at_start, handle);
    }
  }
}

}  // namespace lockstep::tokenizer
