#include "chat/reply/pattern.h"

#include <algorithm>

#include "base/error.h"
#include "chat/strings.h"

namespace lockstep::chat {
namespace {

using StepKind = Step::Kind;

struct Symbol {
  std::string_view spelling;
  StepKind kind;
};

constexpr Symbol kSymbols[] = {{"{?", StepKind::optional_begin},
                               {"?}", StepKind::optional_end},
                               {"{calls}", StepKind::calls},
                               {"{name}", StepKind::name},
                               {"{id}", StepKind::id},
                               {"{index}", StepKind::index},
                               {"{arguments}", StepKind::arguments},
                               {"{key}", StepKind::key},
                               {"{is_string}", StepKind::is_string},
                               {"{value}", StepKind::value}};

std::string_view spelling_of(StepKind kind) {
  return std::ranges::find(kSymbols, kind, &Symbol::kind)->spelling;
}

/// A space between two letters, as in `<invoke name=`, cannot be left out.
bool is_gap(std::string_view text, std::size_t at) {
  const bool joins = text[at] == ' ' && at > 0 && at + 1 < text.size() && is_letter(text[at - 1]) &&
                     is_letter(text[at + 1]);
  return is_space(text[at]) && !joins;
}

Pattern split_pattern(std::string_view text) {
  Pattern pattern;
  for (std::size_t at = 0; at < text.size();) {
    const auto* symbol = std::ranges::find_if(
        kSymbols, [&](const Symbol& one) { return text.substr(at).starts_with(one.spelling); });
    if (symbol != std::end(kSymbols)) {
      pattern.push_back({symbol->kind, std::string(symbol->spelling)});
      at += symbol->spelling.size();
      continue;
    }
    const StepKind kind = is_gap(text, at) ? StepKind::gap : StepKind::word;
    if (pattern.empty() || pattern.back().kind != kind) pattern.push_back({kind, ""});
    pattern.back().text += text[at++];
  }
  return pattern;
}

}  // namespace

Pattern parse_pattern(std::string_view text, std::string_view field,
                      std::initializer_list<StepKind> required,
                      std::initializer_list<StepKind> allowed) {
  Pattern pattern = split_pattern(text);
  const auto* next = required.begin();
  bool in_optional = false;
  for (const auto& [kind, spelling] : pattern) {
    if (kind == StepKind::word || kind == StepKind::gap) continue;
    if (kind == (in_optional ? StepKind::optional_end : StepKind::optional_begin)) {
      in_optional = !in_optional;
    } else if (!in_optional && next != required.end() && kind == *next) {
      ++next;
    } else if (std::ranges::count(allowed, kind) == 0) {
      fail(ErrorKind::invalid_argument, "{} has {} where it cannot stand", field, spelling);
    }
  }
  if (in_optional) fail(ErrorKind::invalid_argument, "{} has {{? without ?}}", field);
  if (next != required.end()) {
    fail(ErrorKind::invalid_argument, "{} lacks {}", field, spelling_of(*next));
  }
  return pattern;
}

std::size_t find_step(const Pattern& pattern, StepKind kind) {
  return std::ranges::find(pattern, kind, &Step::kind) - pattern.begin();
}

std::string gap_at(const Pattern& pattern, std::size_t index) {
  return pattern[index].kind == StepKind::gap ? pattern[index].text : "";
}

Pattern landmarks(const Pattern& pattern) {
  Pattern kept;
  bool in_optional = false;
  for (const Step& step : pattern) {
    if (step.kind == StepKind::optional_begin || step.kind == StepKind::optional_end) {
      in_optional = !in_optional;
    } else if (!in_optional && step.kind != StepKind::gap && step.kind != StepKind::id &&
               step.kind != StepKind::index) {
      kept.push_back(step);
    }
  }
  return kept;
}

}  // namespace lockstep::chat
