#include "text/pattern.h"

#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/properties.h"
#include "text/stand_ins.h"
#include "text/unicode.h"

namespace lockstep::text {
namespace {

/// The same expression in PCRE2's syntax. One that has no translation is an `unsupported` error.
std::string translate_pattern(std::string_view source);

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
    } else if ((letter == 'p' || letter == 'P') && rest_.starts_with('{')) {
      property(whole, take_through('}'));
    } else {
      out_ += whole;
      if (letter == 'x' && rest_.starts_with('{')) out_ += take_through('}');
    }
  }

  // A general category is left to PCRE2 and the stand-ins. Any other property is spelled out as
  // ranges, unless PCRE2 has the version of Unicode that the ranges are from.
  void property(std::string_view escaped, std::string_view braced) {
    // PCRE2 counts the punctuation that Chinese uses as part of the bare name.
    if (braced == "{Han}") braced = "{sc=Han}";
    std::string name = loose_name(braced.substr(1, braced.size() - 2));
    const bool negated = name.starts_with('^') != (escaped == "\\P");
    if (name.starts_with('^')) name.erase(0, 1);
    if (pcre2_unicode_version() != kPropertiesVersion && braced.ends_with('}')) {
      const auto members =
          property_members(negated ? '^' + name : name, BareScript::with_extensions);
      if (members) return spell_out(*members);
      if (name.size() > 2) refuse(fmt::format("{}{:.80}", escaped, braced));
    }
    out_ += escaped;
    out_ += braced;
  }

  void spell_out(const std::vector<CodeRange>& ranges) {
    if (!in_class_) out_ += '[';
    if (ranges.empty()) out_ += "\\P{Any}";
    for (const auto& [first, last] : ranges) {
      out_ += fmt::format("\\x{{{:X}}}-\\x{{{:X}}}", std::uint32_t{first}, std::uint32_t{last});
    }
    if (!in_class_) out_ += ']';
    if (out_.size() > kMaxSpelledBytes) refuse("so large a number of properties");
  }

  static constexpr std::size_t kMaxSpelledBytes = 4 << 20;

  std::string_view source_;
  std::string_view rest_;
  std::string out_;
  bool in_class_ = false;
  std::size_t atom_ = 0;             // Where in out_ the thing that a repeat applies to starts.
  std::vector<std::size_t> groups_;  // Where the open groups start.
};

std::string translate_pattern(std::string_view source) {
  for (const auto& [published, linear] : kLinearForms) {
    if (source == published) return PatternTranslator(linear).run();
  }
  return PatternTranslator(source).run();
}

constexpr std::size_t kMaxPatternBytes = 1 << 16;

// Backtracking allowed for one match, and the memory for it. Both grow with the text, so that
// only a pattern that is far from linear meets them.
constexpr std::uint64_t kBaseMatchSteps = 10'000'000;
constexpr std::uint64_t kMatchStepsPerByte = 64;
constexpr std::size_t kBaseJitStackBytes = 1 << 20;
constexpr std::size_t kJitStackBytesPerByte = 128;

std::string pcre2_message(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

template <class T>
using Pcre2Pointer = std::unique_ptr<T, void (*)(T*)>;

template <class T>
Pcre2Pointer<T> own_pcre2(T* object, void (*release)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

PCRE2_SPTR pcre2_bytes(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

}  // namespace

/// PCRE2's compiled form of a pattern in either dialect.
struct CompiledPattern {
  /// A pattern that does not compile is an error of `kind`. Errors start with `description`.
  CompiledPattern(std::string_view source, std::uint32_t options, std::string description,
                  ErrorKind kind)
      : name(std::move(description)) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    code.reset(
        pcre2_compile(pcre2_bytes(source), source.size(), options, &error, &offset, nullptr));
    if (error == PCRE2_ERROR_HEAP_FAILED) throw std::bad_alloc();
    if (!code)
      fail(kind, "{} is not a valid pattern: {} at byte {}", name, pcre2_message(error), offset);
  }

  Pcre2Pointer<pcre2_match_data> make_data() const {
    return own_pcre2(pcre2_match_data_create_from_pattern(code.get(), nullptr),
                     pcre2_match_data_free);
  }

  int match(std::string_view text, std::size_t from, std::uint32_t options, pcre2_match_data& data,
            pcre2_match_context* context) const {
    return pcre2_match(code.get(), pcre2_bytes(text), text.size(), from, options, &data, context);
  }

  /// Throws unless `result` is a number of groups, PCRE2_ERROR_NOMATCH or PCRE2_ERROR_PARTIAL.
  int checked(int result) const {
    if (result == PCRE2_ERROR_NOMEMORY) throw std::bad_alloc();
    if (result < 0 && result != PCRE2_ERROR_NOMATCH && result != PCRE2_ERROR_PARTIAL) {
      fail(ErrorKind::limit_exceeded, "{} gave up: {}", name, pcre2_message(result));
    }
    return result;
  }

  std::string name;
  Pcre2Pointer<pcre2_code> code{nullptr, pcre2_code_free};
  Pcre2Pointer<pcre2_match_context> limits{nullptr, pcre2_match_context_free};  // of an EcmaPattern
  std::vector<char32_t> named;  // The characters that a Pattern spells out.
};

Pattern Pattern::regex(std::string_view source) {
  if (source.size() > kMaxPatternBytes) {
    fail(ErrorKind::limit_exceeded, "a pattern has {} bytes; the limit is {}", source.size(),
         kMaxPatternBytes);
  }
  Pattern pattern;
  for (const char byte : source) {
    pattern.source_ += byte == '\r' ? "\\r" : byte == '\n' ? "\\n" : std::string(1, byte);
  }
  const std::string translated = "(*LF)" + translate_pattern(pattern.source_);
  auto code = std::make_shared<CompiledPattern>(
      translated, PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE,
      fmt::format("the tokenizer's {:.200}", pattern.source_), ErrorKind::unsupported);
  // Where the system forbids generated code, this fails and PCRE2 interprets.
  pcre2_jit_compile(code->code.get(), PCRE2_JIT_COMPLETE);
  code->named = named_characters(translated);
  pattern.code_ = std::move(code);
  return pattern;
}

Pattern Pattern::literal(std::string_view text) {
  Pattern pattern;
  pattern.source_ = text;
  return pattern;
}

struct Matches::Search {
  std::optional<std::string> swapped;
  std::shared_ptr<pcre2_match_data> data;
  std::shared_ptr<pcre2_match_context> context;  // Null until a match needs more room.
  std::shared_ptr<pcre2_jit_stack> stack;

  void make_room(std::size_t text_bytes) {
    const std::size_t stack_bytes = kBaseJitStackBytes + kJitStackBytesPerByte * text_bytes;
    const std::uint64_t steps = kBaseMatchSteps + kMatchStepsPerByte * text_bytes;
    context = own_pcre2(pcre2_match_context_create(nullptr), pcre2_match_context_free);
    // The stack is address space until it is touched.
    stack =
        own_pcre2(pcre2_jit_stack_create(stack_bytes, stack_bytes, nullptr), pcre2_jit_stack_free);
    pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
    pcre2_set_match_limit(context.get(), std::min<std::uint64_t>(steps, UINT32_MAX));
  }
};

Matches::Matches(const Pattern& pattern, std::string_view text) : pattern_(pattern), text_(text) {
  if (pattern.is_literal()) return;
  search_ = std::make_unique<Search>();
  search_->data = pattern.code_->make_data();
  search_->swapped = with_stand_ins(text, pattern.code_->named);
  if (search_->swapped) text_ = *search_->swapped;
}

Matches::~Matches() = default;

std::optional<Range> Matches::find(std::size_t from) {
  if (pattern_.is_literal()) {
    const std::size_t begin = text_.find(pattern_.source_, from);
    if (begin == std::string_view::npos) return std::nullopt;
    return Range{begin, begin + pattern_.source_.size()};
  }
  const auto match = [&] {
    return pattern_.code_->match(text_, from, PCRE2_NO_UTF_CHECK, *search_->data,
                                 search_->context.get());
  };
  int result = match();
  if (result < PCRE2_ERROR_NOMATCH && !search_->context) {
    search_->make_room(text_.size());
    result = match();
  }
  if (pattern_.code_->checked(result) == PCRE2_ERROR_NOMATCH) return std::nullopt;
  const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(search_->data.get());
  return Range{offsets[0], offsets[1]};
}

std::optional<Range> Matches::next() {
  if (text_.empty()) return std::nullopt;
  std::optional<Range> found = find(offset_);
  // An empty match does not count where the previous match ended.
  if (found && matched_ && found->end == offset_) {
    if (offset_ == text_.size()) return std::nullopt;
    found = find(offset_ + character_at(text_, offset_).length);
  }
  if (found) {
    offset_ = found->end;
    matched_ = true;
  }
  return found;
}

std::size_t next_character(std::string_view text, std::size_t at) {
  while (at < text.size() && is_continuation_byte(text[at])) ++at;
  return std::min(at, text.size());
}

EcmaPattern::EcmaPattern(std::string_view source, std::string_view field, Case letter_case) {
  constexpr std::uint32_t kEcmaScript =
      PCRE2_ALT_BSUX | PCRE2_ALLOW_EMPTY_CLASS | PCRE2_MATCH_UNSET_BACKREF | PCRE2_DOLLAR_ENDONLY;
  constexpr std::uint32_t kText = PCRE2_UTF | PCRE2_MATCH_INVALID_UTF | PCRE2_NEVER_BACKSLASH_C;
  constexpr std::uint32_t kMaxSteps = 1'000'000;
  constexpr std::uint32_t kMaxHeapKib = 64 << 10;

  const std::uint32_t options =
      kEcmaScript | kText | (letter_case == Case::insensitive ? PCRE2_CASELESS : 0);
  auto code = std::make_shared<CompiledPattern>(
      source, options, fmt::format("{} \"{:.200}\"", field, source), ErrorKind::invalid_argument);
  code->limits = own_pcre2(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_match_limit(code->limits.get(), kMaxSteps);
  pcre2_set_heap_limit(code->limits.get(), kMaxHeapKib);
  code_ = std::move(code);
}

std::optional<EcmaPattern::Match> EcmaPattern::search(std::string_view text,
                                                      std::size_t from) const {
  const auto data = code_->make_data();
  const int groups =
      code_->checked(code_->match(text, from, PCRE2_NOTEMPTY, *data, code_->limits.get()));
  if (groups == PCRE2_ERROR_NOMATCH) return std::nullopt;
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data.get());
  for (int group = 1; group < groups; ++group) {
    if (bounds[2 * group] < bounds[2 * group + 1])
      return Match{bounds[0], bounds[1], bounds[2 * group]};
  }
  return Match{bounds[0], bounds[1], bounds[0]};
}

std::size_t EcmaPattern::first_undecided(std::string_view text, std::size_t from) const {
  const auto data = code_->make_data();
  while (from < text.size()) {
    const int result = code_->checked(
        code_->match(text, from, PCRE2_NOTEMPTY | PCRE2_PARTIAL_HARD, *data, code_->limits.get()));
    if (result == PCRE2_ERROR_NOMATCH) break;
    const std::size_t start = pcre2_get_ovector_pointer(data.get())[0];
    if (result == PCRE2_ERROR_PARTIAL) return start;
    // No more text can change this match, so look past it.
    from = next_character(text, std::max(from, start) + 1);
  }
  return text.size();
}

}  // namespace lockstep::text
