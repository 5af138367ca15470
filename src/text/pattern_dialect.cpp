#include "text/pattern_dialect.h"

#include <pcre2.h>

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/unicode.h"

namespace lockstep::text {
namespace {

struct StandIn {
  char32_t first, last, replacement;
};

constexpr StandIn kStandIns[] = {
#include "text/stand_ins.inc"
};

// Published patterns that take quadratic time on a long run, and equivalents that do not. \G is the
// end of the previous match: after a number's first group, the rest are whole groups of three.
constexpr std::pair<std::string_view, std::string_view> kLinearForms[] = {
    {R"(\s+$)", R"((?<![^\S\n])\s+$)"},
    {R"(\d{1,3}(?=(?:\d{3})*\b))", R"(\G(?<=\d)\d{3}|(?<!\d)\d{1,3}(?=(?:\d{3})*+\b))"},
};

// PCRE2's own \w leaves out marks, connectors and the letters in circles and squares.
constexpr std::string_view kWordMembers =
    R"(\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{24B6}-\x{24E9}\x{1F130}-\x{1F149}\x{1F150}-\x{1F169})"
    R"(\x{1F170}-\x{1F189})";

class PatternTranslator {
 public:
  explicit PatternTranslator(std::string_view source) : source_(source), rest_(source) {}

  std::string run() {
    while (!rest_.empty()) {
      if (!in_class_ && rest_.front() == '{') {
        repeat();
        continue;
      }
      if (!in_class_) atom_ = out_.size();
      if (rest_.front() == '\\' && rest_.size() > 1) {
        escape();
      } else {
        plain();
      }
    }
    return std::move(out_);
  }

 private:
  [[noreturn]] void refuse(std::string_view what) const {
    fail(ErrorKind::unsupported, "{} is not supported, in the pattern {:.200}", what, source_);
  }

  std::string_view take(std::size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_through(char last) {
    return take(std::min(rest_.find(last), rest_.size()) + 1);
  }

  void plain() {
    const char first = rest_.front();
    if (in_class_ && (first == '[' || rest_.starts_with("&&"))) refuse("a nested class");
    if (first == '[') in_class_ = true;
    if (first == ']') in_class_ = false;
    if (!in_class_ && first == '(') groups_.push_back(out_.size());
    if (!in_class_ && first == ')' && !groups_.empty()) {
      atom_ = groups_.back();
      groups_.pop_back();
    }
    out_ += take(character_at(rest_, 0).length);
  }

  // Oniguruma reads x{1,3}+ as (?:x{1,3})+, not as possessive.
  void repeat() {
    const std::size_t close = rest_.find_first_not_of("0123456789,", 1);
    if (close == std::string_view::npos || close == 1 || rest_[close] != '}') {
      atom_ = out_.size();
      out_ += '\\';
      out_ += take(1);
      return;
    }
    out_ += take(1);
    if (rest_.front() == ',') out_ += '0';
    out_ += take(close);
    if (!rest_.starts_with('+')) return;
    out_.insert(atom_, "(?:");
    out_ += ')';
  }

  void escape() {
    const char letter = rest_[1];
    const std::string_view whole = take(1 + character_at(rest_, 1).length);
    const std::string word = fmt::format("[{}]", kWordMembers);
    if (letter == 'u') {
      out_ += fmt::format("\\x{{{}}}", take(4));
    } else if (letter == 'v') {
      out_ += "\\x0B";
    } else if (letter == 'w') {
      out_ += in_class_ ? kWordMembers : word;
    } else if (letter == 'W' && !in_class_) {
      out_ += fmt::format("[^{}]", kWordMembers);
    } else if (letter == 'b' && !in_class_) {
      out_ += fmt::format("(?:(?<={0})(?!{0})|(?<!{0})(?={0}))", word);
    } else if (std::string_view("WBhHCKQ").find(letter) != std::string_view::npos) {
      refuse(whole);
    } else {
      out_ += whole;
      const bool braced = letter == 'p' || letter == 'P' || letter == 'x';
      if (braced && rest_.starts_with('{')) out_ += property(take_through('}'));
    }
  }

  // From 10.40, PCRE2 counts the punctuation that Chinese uses as part of the bare name.
  static std::string_view property(std::string_view braced) {
    return braced == "{Han}" && kHasScriptPrefix ? "{sc=Han}" : braced;
  }

  static constexpr bool kHasScriptPrefix = PCRE2_MINOR >= 40;

  std::string_view source_;
  std::string_view rest_;
  std::string out_;
  bool in_class_ = false;
  std::size_t atom_ = 0;             // Where in out_ the thing that a repeat applies to starts.
  std::vector<std::size_t> groups_;  // Where the open groups start.
};

}  // namespace

std::string translate_pattern(std::string_view source) {
  for (const auto& [published, linear] : kLinearForms) {
    if (source == published) return PatternTranslator(linear).run();
  }
  return PatternTranslator(source).run();
}

std::optional<std::string> with_stand_ins(std::string_view text) {
  std::optional<std::string> swapped;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (static_cast<std::uint8_t>(text[at]) < 0xE0) continue;  // All are of three or four bytes.
    const auto [code, length] = character_at(text, at);
    const StandIn* row = std::partition_point(
        std::begin(kStandIns), std::end(kStandIns),
        [wanted = code](const StandIn& candidate) { return candidate.last < wanted; });
    if (row == std::end(kStandIns) || code < row->first) continue;
    std::string replacement;
    append_character(row->replacement, replacement);
    if (!swapped) swapped.emplace(text);
    swapped->replace(at, length, replacement);
  }
  return swapped;
}

}  // namespace lockstep::text
