#include "jinja/parser/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/error.h"
#include "jinja/builtins/strings.h"

namespace lockstep::jinja {
namespace {

bool is_ascii_digit(char byte) { return byte >= '0' && byte <= '9'; }

// Jinja reads CR and CRLF as LF, and drops one line end at the end of the file.
std::string normalise_line_ends(std::string_view source) {
  std::string result;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i).starts_with("\r\n")) continue;
    result += source[i] == '\r' ? '\n' : source[i];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Lexeme> run() {
    for (std::size_t tag = 0; (tag = find_tag(at_)) != std::string_view::npos;) {
      const char kind = source_[tag + 1];
      read_text_and_opening(tag);
      if (kind == '#') {
        skip_comment();
      } else if (kind == '{' || !read_raw_block()) {
        read_tag(kind == '{');
      }
    }
    if (!rest().empty()) emit(Lexeme::Kind::text, rest());
    at_ = source_.size();
    emit(Lexeme::Kind::end, "");
    return std::move(lexemes_);
  }

 private:
  std::string_view rest() const { return source_.substr(at_); }
  char peek(std::size_t ahead = 0) const { return ahead < rest().size() ? rest()[ahead] : '\0'; }

  bool eat(std::string_view text) {
    if (!rest().starts_with(text)) return false;
    at_ += text.size();
    return true;
  }

  int line() {
    line_ += std::count(source_.begin() + counted_, source_.begin() + at_, '\n');
    counted_ = at_;
    return line_;
  }

  void emit(Lexeme::Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line()});
  }

  std::size_t find_tag(std::size_t from) const {
    for (; (from = source_.find('{', from)) < source_.size() - 1; ++from) {
      if (std::string_view("{%#").find(source_[from + 1]) != std::string_view::npos) return from;
    }
    return std::string_view::npos;
  }

  void read_text_and_opening(std::size_t tag) {
    std::string_view text = source_.substr(at_, tag - at_);
    const char sign = peek(text.size() + 2);
    if (sign == '-') {
      text = without_trailing_spaces(text);
    } else if (sign != '+' && source_[tag + 1] != '{') {
      const std::size_t line_start = text.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && skip_spaces(text, line_start) == text.size()) {
        text = text.substr(0, line_start);
      }
    }
    if (!text.empty()) emit(Lexeme::Kind::text, text);
    at_ = tag + (sign == '-' || sign == '+' ? 3 : 2);
  }

  // `closing` is "}}", "%}" or "#}".
  bool eat_closing(std::string_view closing) {
    const bool is_block = closing != "}}";
    const char sign = peek() == '-' || (is_block && peek() == '+') ? peek() : '\0';
    if (!rest().substr(sign != '\0' ? 1 : 0).starts_with(closing)) return false;
    at_ += sign != '\0' ? 3 : 2;
    if (sign == '-') at_ = skip_spaces(source_, at_);
    if (sign == '\0' && is_block) eat("\n");
    return true;
  }

  void skip_comment() {
    const int first_line = line();
    while (!eat_closing("#}")) {
      if (rest().empty()) syntax_error(first_line, "the comment is not closed");
      ++at_;
    }
  }

  // Where "%}" starts, if the block tag whose inside starts at `from` holds only this word.
  std::optional<std::size_t> lone_word_end(std::size_t from, std::string_view word) const {
    from = skip_spaces(source_, from);
    if (!source_.substr(from).starts_with(word)) return std::nullopt;
    from = skip_spaces(source_, from + word.size());
    for (const std::string_view closing : {"%}", "-%}", "+%}"}) {
      if (source_.substr(from).starts_with(closing)) return from;
    }
    return std::nullopt;
  }

  bool read_raw_block() {
    const auto opening = lone_word_end(at_, "raw");
    if (!opening) return false;
    at_ = *opening;
    if (!eat("%}")) eat_closing("%}");  // trim_blocks does not apply to this tag.
    for (std::size_t tag = at_; (tag = source_.find("{%", tag)) != std::string_view::npos; ++tag) {
      const char sign = peek(tag - at_ + 2);
      if (const auto end = lone_word_end(tag + (sign == '-' || sign == '+' ? 3 : 2), "endraw")) {
        read_text_and_opening(tag);
        at_ = *end;
        return eat_closing("%}");
      }
    }
    syntax_error(line(), "the raw block is not closed");
  }

  void read_tag(bool prints) {
    const std::string_view closing = prints ? "}}" : "%}";
    const int first_line = line();
    emit(prints ? Lexeme::Kind::print_begin : Lexeme::Kind::block_begin, prints ? "{{" : "{%");
    for (int open_brackets = 0;;) {
      at_ = skip_spaces(source_, at_);
      const int end_line = line();
      if (open_brackets <= 0 && eat_closing(closing)) {
        return lexemes_.push_back({Lexeme::Kind::tag_end, std::string(closing), end_line});
      }
      if (rest().empty()) syntax_error(first_line, "the tag is not closed");
      if (peek() == '(' || peek() == '[' || peek() == '{') ++open_brackets;
      if (peek() == ')' || peek() == ']' || peek() == '}') --open_brackets;
      read_word();
    }
  }

  void read_word() {
    if (is_ascii_digit(peek())) return read_number();
    if (peek() == '"' || peek() == '\'') return read_string();
    const std::size_t start = at_;
    for (std::size_t next = at_;
         next < source_.size() && is_word_character(next_character(source_, next));) {
      at_ = next;
    }
    if (at_ > start) return emit(Lexeme::Kind::name, source_.substr(start, at_ - start));
    for (const std::string_view symbol : {"//", "**", "==", "!=", ">=", "<="}) {
      if (eat(symbol)) return emit(Lexeme::Kind::symbol, symbol);
    }
    next_character(source_, at_);
    const std::string_view symbol = source_.substr(start, at_ - start);
    if (std::string_view("+-/*%~[](){}<>=.:|,").find(symbol) == std::string_view::npos) {
      syntax_error(line(), fmt::format("unexpected character '{}'", symbol));
    }
    emit(Lexeme::Kind::symbol, symbol);
  }

  void read_digits(std::string& number, std::string_view digits = "0123456789") {
    const auto at_digit = [&](int ahead) { return digits.find(peek(ahead)) != digits.npos; };
    while (at_digit(0) || (peek() == '_' && at_digit(1))) {
      if (!eat("_")) number += source_[at_++];
    }
  }

  void read_number() {
    const bool is_index = source_[at_ - 1] == '.';  // As in a.0.1
    std::string number;
    if (peek() == '0' && std::string_view("xXoObB").find(peek(1)) != std::string_view::npos) {
      number = rest().substr(0, 2);
      at_ += 2;
      read_digits(number, "0123456789abcdefABCDEF");
      return emit(Lexeme::Kind::integer, number);
    }
    read_digits(number);
    const std::size_t whole_digits = number.size();
    if (!is_index && peek() == '.' && is_ascii_digit(peek(1))) {
      number += source_[at_++];
      read_digits(number);
    }
    const std::size_t marker = peek(1) == '+' || peek(1) == '-' ? 2 : 1;
    if (!is_index && (peek() == 'e' || peek() == 'E') && is_ascii_digit(peek(marker))) {
      number += rest().substr(0, marker);
      at_ += marker;
      read_digits(number);
    }
    emit(number.size() == whole_digits ? Lexeme::Kind::integer : Lexeme::Kind::floating, number);
  }

  void read_string() {
    const int first_line = line();
    const char quote = source_[at_++];
    std::string text;
    while (!rest().empty() && peek() != quote) {
      if (rest().size() > 1 && eat("\\")) {
        text += read_escape();
      } else {
        text += source_[at_++];
      }
    }
    if (rest().empty()) syntax_error(first_line, "the string is not closed");
    ++at_;
    lexemes_.push_back({Lexeme::Kind::string, std::move(text), first_line});
  }

  std::string read_escape() {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (const std::size_t index = kLetters.find(peek()); index != std::string_view::npos) {
      ++at_;
      return {kMeanings[index]};
    }
    if (eat("\n")) return "";
    if (eat("x")) return read_code(2, 16);
    if (eat("u")) return read_code(4, 16);
    if (eat("U")) return read_code(8, 16);
    if (peek() >= '0' && peek() <= '7') return read_code(3, 8);
    if (eat("N{")) syntax_error(line(), "\\N escapes are not supported", ErrorKind::unsupported);
    return "\\";
  }

  std::string read_code(std::size_t digits, int base) {
    const std::string_view field = rest().substr(0, digits);
    std::uint32_t code = 0;
    const std::size_t used =
        std::from_chars(field.data(), field.data() + field.size(), code, base).ptr - field.data();
    if ((base == 16 && used != digits) || !is_scalar_value(code)) {
      syntax_error(line(), "the escape does not name a character");
    }
    at_ += used;
    return to_utf8(code);
  }

  std::string_view source_;
  std::size_t at_ = 0;
  std::size_t counted_ = 0;  // line_ is the line of this offset.
  int line_ = 1;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> split_template(std::string_view source) {
  return Lexer(normalise_line_ends(source)).run();
}

void syntax_error(int line, std::string_view problem, ErrorKind kind) {
  fail(kind, "line {}: {}", line, problem);
}

}  // namespace lockstep::jinja
