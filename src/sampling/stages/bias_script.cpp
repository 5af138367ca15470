#include "sampling/stages/bias_script.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/utf8.h"
#include "sampling/chain_settings.h"
#include "sampling/spelling.h"

namespace lockstep::sampling {
namespace {

constexpr std::size_t kEveryLaterPhase = std::numeric_limits<std::size_t>::max();

struct Lexeme {
  enum class Kind { string, word, mark };
  Kind kind;
  std::string_view text;  // of a string: between the quotes, with its escapes

  bool is(char mark) const { return kind == Kind::mark && text.front() == mark; }
};

using Lexemes = std::span<const Lexeme>;

std::vector<Lexemes> split_at(Lexemes lexemes, char mark) {
  std::vector<Lexemes> parts;
  std::size_t start = 0;
  for (std::size_t i = 0; i <= lexemes.size(); ++i) {
    if (i < lexemes.size() && !lexemes[i].is(mark)) continue;
    parts.push_back(lexemes.subspan(start, i - start));
    start = i + 1;
  }
  return parts;
}

// The first of `bytes` from `from` on that is not part of an escape, or else text.size().
std::size_t find_unescaped(std::string_view text, std::string_view bytes, std::size_t from) {
  while (from < text.size() && bytes.find(text[from]) == std::string_view::npos) {
    const std::string_view pair = text.substr(from, 2);
    from += pair == R"(\")" || pair == R"(\\)" ? 2 : 1;
  }
  return from;
}

bool in_parentheses(Lexemes lexemes) {
  return lexemes.size() >= 2 && lexemes.front().is('(') && lexemes.back().is(')');
}

Lexemes inside(Lexemes lexemes) { return lexemes.subspan(1, lexemes.size() - 2); }

class BiasScriptParser {
 public:
  BiasScript parse(std::span<const std::string> script_lines) {
    script_.phases.emplace_back();
    for (const std::string& text : script_lines) {
      ++line_;
      parse_line(text);
    }
    return std::move(script_);
  }

 private:
  [[noreturn]] void reject(std::string_view problem, std::string_view found = {}) const {
    fail(ErrorKind::invalid_argument, "expiring_logit_bias, line {}: {}{}{:.80}", line_, problem,
         found.empty() ? "" : ": ", found);
  }

  // Also cuts the comment off `text`.
  std::vector<Lexeme> lex(std::string_view& text) const {
    constexpr std::string_view kMarks = "():,~";
    std::vector<Lexeme> lexemes;
    std::size_t at = 0;
    while ((at = text.find_first_not_of(kWhitespace, at)) < text.size() && text[at] != '#') {
      std::size_t end = at + 1;
      if (text[at] == '"') {
        end = find_unescaped(text, "\"", end);
        if (end == text.size()) reject("a string has no closing quote");
        lexemes.push_back({Lexeme::Kind::string, text.substr(at + 1, end - at - 1)});
        ++end;
      } else if (kMarks.find(text[at]) != std::string_view::npos) {
        lexemes.push_back({Lexeme::Kind::mark, text.substr(at, 1)});
      } else {
        end = find_unescaped(text, " \t\r\n():,~\"#", at);
        lexemes.push_back({Lexeme::Kind::word, text.substr(at, end - at)});
      }
      at = end;
    }
    text = trim(text.substr(0, at));
    return lexemes;
  }

  void parse_line(std::string_view text) {
    const std::vector<Lexeme> lexemes = lex(text);
    if (lexemes.empty()) return;
    if (!lexemes.front().is('(')) return close_phase(text, lexemes);
    if (!in_parentheses(lexemes)) reject("an entry must end with ')'");
    const Lexemes body = inside(lexemes);
    if (!in_parentheses(body)) return add_entry(body, phase());
    if (!inside(body).empty()) return add_entry(inside(body), kEveryLaterPhase);
    for (; forgotten_ < script_.entries.size(); ++forgotten_) {
      std::size_t& last = script_.entries[forgotten_].last_phase;
      last = std::min(last, phase());
    }
  }

  void close_phase(std::string_view text, Lexemes lexemes) {
    const auto quoted = std::find_if(lexemes.begin(), lexemes.end(), [](const Lexeme& lexeme) {
      return lexeme.kind == Lexeme::Kind::string;
    });
    const bool has_quotes = quoted != lexemes.end();
    script_.phases.back().exit_word = unescape(has_quotes ? quoted->text : text);
    if (script_.phases.back().exit_word.empty()) reject("the exit word is empty");
    if (has_quotes && text.ends_with(">>")) {
      for (; without_jump_ < phase(); ++without_jump_) {
        script_.phases[without_jump_].jump_target = phase() + 1;
      }
    }
    script_.phases.emplace_back();
  }

  void add_entry(Lexemes body, std::size_t last_phase) {
    BiasScript::Entry entry{.line = line_,
                            .first_phase = phase(),
                            .last_phase = last_phase,
                            .duration = last_phase == phase() ? 1 : BiasScript::kUnlimited};
    std::vector<Lexemes> parts = split_at(body, ':');
    read_values(parts.back(), entry);
    parts.pop_back();
    if (!parts.empty() && parts[0].size() == 1 && parts[0][0].kind == Lexeme::Kind::word) {
      const auto duration = parse_integer(parts[0][0].text);
      if (!duration) reject("expected a whole number of tokens", parts[0][0].text);
      entry.duration =
          *duration < 0 ? BiasScript::kUnlimited : std::min(*duration, BiasScript::kUnlimited);
      parts.erase(parts.begin());
    }
    if (parts.size() > 1) reject("expected at most a duration, phrases and values");
    if (!parts.empty()) read_phrases(parts[0], entry);
    if (entry.duration == 0 || (entry.offsets.empty() && entry.phrases.empty())) return;
    script_.entries.push_back(std::move(entry));
  }

  void read_phrases(Lexemes lexemes, BiasScript::Entry& entry) const {
    for (const Lexeme& lexeme : lexemes) {
      if (lexeme.is(',')) continue;
      if (lexeme.kind != Lexeme::Kind::string) reject("expected a quoted phrase", lexeme.text);
      const std::string& phrase = entry.phrases.emplace_back(unescape(lexeme.text));
      if (phrase.empty()) reject("a phrase is empty");
      if (entry.offsets.empty() && valid_utf8_length(phrase) != phrase.size()) {
        reject("a biased phrase must be UTF-8", lexeme.text);
      }
    }
  }

  void read_values(Lexemes lexemes, BiasScript::Entry& entry) const {
    const std::vector<Lexemes> items = split_at(lexemes, ',');
    for (const Lexemes item : items) {
      if (item.size() == 1) {
        entry.biases.push_back(item[0].text == "-inf" ? -INFINITY : number(item[0]));
      } else if (item.size() != 3 || !item[1].is('~')) {
        reject("expected biases, first ~ last, or name ~ delta");
      } else if (items.size() == 1 && parse_real(item[0].text)) {
        entry.biases = {number(item[0]), number(item[2])};
        entry.ramp = true;
      } else {
        const auto field = find_chain_field(ascii_lower(item[0].text));
        if (!field) reject("not a parameter that can be offset", item[0].text);
        const double delta = number(item[2]);
        entry.offsets.push_back({*field, is_whole_field(*field) ? std::round(delta) : delta});
      }
    }
    if (!entry.biases.empty() && !entry.offsets.empty()) reject("biases and offsets are mixed");
  }

  float number(const Lexeme& lexeme) const {
    const auto value = lexeme.kind == Lexeme::Kind::word ? parse_real(lexeme.text) : std::nullopt;
    if (!value || !(std::fabs(*value) <= std::numeric_limits<float>::max())) {
      reject("expected a finite number", lexeme.text);
    }
    return static_cast<float>(*value);
  }

  std::size_t phase() const { return script_.phases.size() - 1; }

  BiasScript script_;
  std::size_t line_ = 0;
  std::size_t forgotten_ = 0;     // No entry before this one is still persistent.
  std::size_t without_jump_ = 0;  // The first phase that has no jump word.
};

}  // namespace

BiasScript parse_bias_script(std::span<const std::string> script_lines) {
  std::size_t bytes = 0;
  for (const std::string& line : script_lines) bytes += line.size();
  if (bytes > kMaxBiasScriptBytes) {
    fail(ErrorKind::limit_exceeded, "expiring_logit_bias has {} bytes; the limit is {}", bytes,
         kMaxBiasScriptBytes);
  }
  return BiasScriptParser().parse(script_lines);
}

}  // namespace lockstep::sampling
