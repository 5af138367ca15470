#include "sampling/stages/bias_script.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/spelling.h"
#include "base/strings.h"
#include "base/utf8.h"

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

struct ExpiringBias::Program {
  struct PhraseToken {
    Token token;
    float bias;
    std::size_t end;  // of its piece in the phrase's text
  };

  struct Phrase {
    const BiasScript::Entry* entry;
    std::string text;  // the pieces joined
    std::vector<PhraseToken> parts;
  };

  struct ToggleWord {
    const BiasScript::Entry* entry;
    std::string_view word;
  };

  Program(BiasScript parsed, const tokenizer::Tokenizer& tokenizer) : script(std::move(parsed)) {
    holds.resize(script.phases.size());
    for (const BiasScript::Entry& entry : script.entries) {
      std::int64_t hold = 0;
      for (const std::string& phrase : entry.phrases) {
        if (entry.offsets.empty()) {
          hold = std::max(
              hold, add_phrase(entry, tokenizer.encode(phrase, {.add_special = false}), tokenizer));
        } else {
          toggle_words.push_back({&entry, phrase});
        }
      }
      if (entry.duration == BiasScript::kUnlimited) continue;
      for (std::size_t phase = entry.first_phase; phase < holds.size() && entry.joins(phase);
           ++phase) {
        holds[phase] = std::max(holds[phase], hold);
      }
    }
  }

  // Returns how many tokens the phase must last for this phrase to be completed.
  std::int64_t add_phrase(const BiasScript::Entry& entry, std::span<const Token> tokens,
                          const tokenizer::Tokenizer& tokenizer) {
    Phrase& phrase = phrases.emplace_back(Phrase{&entry});
    std::int64_t hold = 0;
    for (std::size_t j = 0; j < tokens.size(); ++j) {
      float bias = entry.biases[std::min(j, entry.biases.size() - 1)];
      if (entry.ramp) {
        const double share = tokens.size() == 1
                                 ? 1
                                 : static_cast<double>(j) / static_cast<double>(tokens.size() - 1);
        bias = static_cast<float>(entry.biases[0] * (1 - share) + entry.biases[1] * share);
      }
      phrase.text += tokenizer.piece(tokens[j]);
      phrase.parts.push_back({tokens[j], bias, phrase.text.size()});
      if (j > 0 && bias > 0) hold = entry.duration + static_cast<std::int64_t>(j);
    }
    longest_phrase = std::max(longest_phrase, phrase.text.size());
    return hold;
  }

  BiasScript script;
  std::vector<Phrase> phrases;
  std::vector<ToggleWord> toggle_words;
  std::vector<std::int64_t> holds;  // for each phase, the tokens before it can end
  std::size_t longest_phrase = 0;
};

ExpiringBias::ExpiringBias(std::span<const std::string> script_lines,
                           const tokenizer::Tokenizer& tokenizer) {
  BiasScript script = parse_bias_script(script_lines);
  if (script.entries.empty()) return;
  program_ = std::make_shared<Program>(std::move(script), tokenizer);
  toggles_.resize(program_->toggle_words.size());
}

void ExpiringBias::add_biases(Candidates& candidates) const {
  if (!program_) return;
  for (const Program::Phrase& phrase : program_->phrases) {
    if (!phrase.entry->joins(phase_)) continue;
    const auto ends_with_token = [&](std::size_t j) {
      return text_.ends_with(std::string_view(phrase.text).substr(0, phrase.parts[j].end));
    };
    for (std::size_t j = 0; j < phrase.parts.size(); ++j) {
      if (count_ >= phrase.entry->duration + static_cast<std::int64_t>(j)) continue;
      if (j == 0 ? !ends_with_token(0) : ends_with_token(j - 1)) {
        candidates.add(phrase.parts[j].token, phrase.parts[j].bias);
      }
    }
  }
}

ChainSettings ExpiringBias::offset(const ChainSettings& base) const {
  if (!program_) return base;
  ChainOffsets offsets{};
  const auto add = [&](const BiasScript::Entry& entry) {
    if (!entry.joins(phase_) || count_ >= entry.duration) return;
    for (const auto& [field, delta] : entry.offsets) offsets[field] += delta;
  };
  for (const BiasScript::Entry& entry : program_->script.entries) {
    if (entry.phrases.empty()) add(entry);
  }
  for (std::size_t i = 0; i < toggles_.size(); ++i) {
    if (toggles_[i].on) add(*program_->toggle_words[i].entry);
  }
  return with_offsets(base, offsets);
}

bool ExpiringBias::may_offset(std::string_view name) const {
  if (!program_) return false;
  const auto field = find_chain_field(name);
  for (const BiasScript::Entry& entry : program_->script.entries) {
    for (const BiasScript::Offset& offset : entry.offsets) {
      if (offset.field == field) return true;
    }
  }
  return false;
}

void ExpiringBias::accept(std::string_view piece) {
  if (!program_) return;
  text_ += piece;
  ++count_;
  std::size_t needed = text_end() - std::min(text_.size(), program_->longest_phrase);
  needed = std::min(needed, follow_phases());
  needed = std::min(needed, follow_toggles());
  text_.erase(0, needed - text_start_);
  text_start_ = needed;
}

bool ExpiringBias::find(std::string_view word, std::size_t& from) const {
  const std::size_t found = text_.find(word, from - text_start_);
  if (found != std::string::npos) {
    from = text_start_ + found;
    return true;
  }
  from = std::max(from, text_end() - std::min(text_.size(), word.size() - 1));
  return false;
}

void ExpiringBias::open_phase(std::size_t phase, std::size_t word_end) {
  phase_ = phase;
  count_ = 0;
  exit_from_ = word_end + 1;
  jump_from_ = word_end + 1;
  std::fill(toggles_.begin(), toggles_.end(), Toggle{.from = word_end});
}

std::size_t ExpiringBias::follow_phases() {
  const std::vector<BiasScript::Phase>& phases = program_->script.phases;
  if (phase_ + 1 == phases.size()) return text_end();
  const std::size_t target = phases[phase_].jump_target;
  const std::string_view exit_word = phases[phase_].exit_word;
  const bool jumps = target != 0 && find(phases[target - 1].exit_word, jump_from_);
  const bool exits = find(exit_word, exit_from_);
  if (count_ < program_->holds[phase_] || (!jumps && !exits)) {
    return target == 0 ? exit_from_ : std::min(exit_from_, jump_from_);
  }
  if (jumps) {
    open_phase(target, jump_from_ + phases[target - 1].exit_word.size());
  } else {
    open_phase(phase_ + 1, exit_from_ + exit_word.size());
  }
  return exit_from_;
}

std::size_t ExpiringBias::follow_toggles() {
  std::size_t needed = text_end();
  for (std::size_t i = 0; i < toggles_.size(); ++i) {
    const auto& [entry, word] = program_->toggle_words[i];
    if (!entry->joins(phase_)) continue;
    Toggle& toggle = toggles_[i];
    for (; find(word, toggle.from); toggle.from += word.size()) toggle.on = !toggle.on;
    needed = std::min(needed, toggle.from);
  }
  return needed;
}

}  // namespace lockstep::sampling
