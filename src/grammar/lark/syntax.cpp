#include "grammar/lark/syntax.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "base/json_reader.h"
#include "base/strings.h"
#include "grammar/gbnf/reader.h"

namespace lockstep::grammar {
namespace {

/// The terminals that `%import common` offers, as regexes.
const std::map<std::string_view, std::string>& common_terminals() {
  static const auto terminals = [] {
    const std::string decimal = R"((?:[0-9]+\.[0-9]*|\.[0-9]+))";
    const std::string exponent = "(?:[eE][+-]?[0-9]+)";
    const std::string real = fmt::format("(?:{0}{1}?|[0-9]+{1})", decimal, exponent);
    const std::string number = fmt::format("(?:{}|[0-9]+)", real);
    return std::map<std::string_view, std::string>{{"DIGIT", "[0-9]"},
                                                   {"HEXDIGIT", "[0-9A-Fa-f]"},
                                                   {"INT", "[0-9]+"},
                                                   {"SIGNED_INT", "[+-]?[0-9]+"},
                                                   {"DECIMAL", decimal},
                                                   {"_EXP", exponent},
                                                   {"FLOAT", real},
                                                   {"SIGNED_FLOAT", "[+-]?" + real},
                                                   {"NUMBER", number},
                                                   {"SIGNED_NUMBER", "[+-]?" + number},
                                                   {"ESCAPED_STRING", R"("(?:\\.|[^\\"])*")"},
                                                   {"LCASE_LETTER", "[a-z]"},
                                                   {"UCASE_LETTER", "[A-Z]"},
                                                   {"LETTER", "[a-zA-Z]"},
                                                   {"WORD", "[a-zA-Z]+"},
                                                   {"CNAME", "[a-zA-Z_][a-zA-Z0-9_]*"},
                                                   {"WS_INLINE", "[\t ]+"},
                                                   {"WS", "[\t\n\f\r ]+"},
                                                   {"CR", "\r"},
                                                   {"LF", "\n"},
                                                   {"NEWLINE", "(?:\r\n|\n)+"},
                                                   {"SH_COMMENT", "#.*"},
                                                   {"CPP_COMMENT", "//.*"},
                                                   {"SQL_COMMENT", "--.*"},
                                                   {"C_COMMENT", R"(/\*(?:[^*]|\*+[^*/])*\*+/)"}};
  }();
  return terminals;
}

enum class Lines : std::uint8_t { stay, cross };

void skip_lark_space(Cursor& in, Lines lines) {
  while (true) {
    if (in.peek() == '#' || in.rest().starts_with("//")) {
      in.skip_line();
    } else if (!in.take(" ") && !in.take("\t") && !in.take("\r") &&
               !(lines == Lines::cross && in.take("\n"))) {
      return;
    }
  }
}

/// Empty if no name comes next.
Cursor take_lark_name(Cursor& in) {
  constexpr ByteSet kFirst = ByteSet::range('a', 'z') | ByteSet::range('A', 'Z') | ByteSet::of("_");
  constexpr ByteSet kLater = kFirst | kDigitBytes | ByteSet::of("-");
  std::size_t size = 0;
  while ((size == 0 ? kFirst : kLater).has(in.peek(size)) && in.rest().substr(size, 2) != "->") {
    ++size;
  }
  return in.take_part(size);
}

/// Lark lets `!` and `?` stand before a rule's name. They shape its parse tree and nothing else.
void skip_tree_marks(Cursor& in) {
  in.take("!");
  in.take("?");
}

class LarkParser {
 public:
  LarkParser(Cursor& in, int depth, Budget& budget) : in_(in), depth_(depth), budget_(budget) {}

  /// Reads up to the end of the text or a closing brace.
  LarkGrammar grammar() {
    grammar_.source = in_;
    for (skip_lark_space(in_, Lines::cross); !in_.at_end() && in_.peek() != '}';
         skip_lark_space(in_, Lines::cross)) {
      in_.peek() == '%' ? statement() : definition();
    }
    return std::move(grammar_);
  }

 private:
  using Kind = LarkTerm::Kind;

  /// A line ends a definition, unless a bracket is open.
  void skip() { skip_lark_space(in_, open_brackets_ > 0 ? Lines::cross : Lines::stay); }

  bool take(std::string_view text) {
    if (!in_.take(text)) return false;
    skip();
    return true;
  }

  void expect(std::string_view text) {
    if (!take(text)) in_.expected(fmt::format("'{}'", text));
  }

  Cursor name(std::string_view what) {
    const Cursor found = take_lark_name(in_);
    if (found.at_end()) in_.expected(what);
    skip();
    return found;
  }

  std::optional<std::uint32_t> count() {
    const std::optional<std::uint32_t> found = in_.take_count();
    skip();
    return found;
  }

  Cursor json() {
    skip_lark_space(in_, Lines::cross);
    const bool is_true = in_.rest().starts_with("true");
    const Cursor value = in_.take_part(is_true ? 4 : json_value_length(in_.rest()));
    if (value.at_end()) in_.expected("a JSON object with its closing brace");
    skip();
    return value;
  }

  // Statements and definitions.

  void statement() {
    const Cursor start = in_;
    in_.take("%");
    const std::string_view keyword = name("a statement").rest();
    if (keyword == "ignore") {
      grammar_.ignored.push_back(choice());
    } else if (keyword == "import") {
      import_terminals();
    } else if (keyword == "llguidance") {
      // llama.cpp asks only that a grammar starts with this word.
      Cursor ahead = in_;
      skip_lark_space(ahead, Lines::cross);
      if (ahead.peek() == '{') options(json());
    } else {
      start.refuse(fmt::format("the statement %{:.40}", keyword));
    }
  }

  void options(const Cursor& text) {
    text.locate_errors([&] {
      const JsonReader options = JsonReader::parse(text.rest(), "%llguidance");
      options["ignore_once"].read(grammar_.ignore_once);
      options["allow_initial_skip"].read(grammar_.allow_initial_skip);
      options["no_forcing"].get_or(false);  // No token is ever forced.
      options.refuse({"allow_invalid_utf8"});
      options.refuse_unread(ErrorKind::unsupported);
    });
  }

  void import_terminals() {
    const Cursor start = in_;
    if (take_lark_name(in_).rest() != "common") start.refuse("an import from outside `common`");
    skip();
    if (take(".")) {
      const Cursor imported = name("a terminal's name");
      return import_terminal(imported, take("->") ? name("a terminal's name") : imported);
    }
    expect("(");
    do {
      const Cursor imported = name("a terminal's name");
      import_terminal(imported, imported);
    } while (take(","));
    expect(")");
  }

  void import_terminal(const Cursor& imported, const Cursor& local) {
    const auto found = common_terminals().find(imported.rest());
    if (found == common_terminals().end()) imported.expected("one of the terminals of `common`");
    define(local, {.body = term(Kind::regex, Cursor(found->second))});
  }

  void define(const Cursor& defined, LarkDefinition definition) {
    budget_.charge(sizeof(definition));
    if (grammar_.definitions.emplace(defined.rest(), std::move(definition)).second) return;
    defined.reject(ErrorKind::invalid_argument,
                   fmt::format("'{:.100}' is defined twice", defined.rest()));
  }

  void definition() {
    skip_tree_marks(in_);
    const Cursor defined = name("a rule such as 'name: ...'");
    if (in_.rest().starts_with("::")) in_.refuse("a parametric rule");
    if (in_.peek() == '{') in_.refuse("a template");
    if (in_.peek() == '.') in_.refuse("a priority");
    const std::string_view letters = trim(defined.rest(), "_");
    LarkDefinition made{.is_rule = !letters.empty() && letters[0] >= 'a'};
    std::optional<LarkTerm> suffix;
    if (made.is_rule && take("[")) {
      do {
        attribute(made, suffix);
      } while (take(",") && in_.peek() != ']');
      expect("]");
    }
    expect(":");
    made.body = choice();
    if (suffix) {
      std::vector<LarkTerm> parts;
      parts.push_back(std::move(made.body));
      parts.push_back(std::move(*suffix));
      made.body = joined(Kind::sequence, defined, std::move(parts));
    }
    define(defined, std::move(made));
  }

  void attribute(LarkDefinition& rule, std::optional<LarkTerm>& suffix) {
    const Cursor key = name("an attribute");
    if (key.rest() == "lazy") {
      rule.lazy = true;
    } else if (key.rest() == "capture" || key.rest() == "stop_capture") {
      if (take("=")) string();  // A capture names a part of the output, and changes none.
    } else if (key.rest() == "suffix" || key.rest() == "stop") {
      if (suffix) key.expected("no more than one of suffix and stop");
      expect("=");
      suffix = value();
      if (suffix->kind == Kind::text && suffix->text.empty()) return;
      rule.lazy = true;
      if (key.rest() == "stop") rule.stop = suffix;
    } else {
      key.refuse(fmt::format("the attribute {:.40}", key.rest()));
    }
  }

  // Terms, from the loosest binding to the tightest.

  LarkTerm term(Kind kind, const Cursor& source) {
    budget_.charge(sizeof(LarkTerm));
    return {.kind = kind, .source = source};
  }

  LarkTerm joined(Kind kind, const Cursor& source, std::vector<LarkTerm> children) {
    if (children.size() == 1) return std::move(children.front());
    LarkTerm made = term(kind, source);
    made.children = std::move(children);
    return made;
  }

  LarkTerm around(Kind kind, const Cursor& source, LarkTerm child, std::uint32_t min = 0,
                  std::uint32_t max = 0) {
    LarkTerm made = term(kind, source);
    made.min = min;
    made.max = max;
    made.children.push_back(std::move(child));
    return made;
  }

  bool take_bar() {
    Cursor ahead = in_;
    skip_lark_space(ahead, Lines::cross);
    if (ahead.peek() == '|') in_ = ahead;
    return take("|");
  }

  LarkTerm choice() {
    const Cursor start = in_;
    start.check_nesting(depth_ + open_brackets_);
    std::vector<LarkTerm> options;
    do {
      const Cursor option = in_;
      std::vector<LarkTerm> conjuncts;
      do {
        conjuncts.push_back(sequence());
      } while (take("&"));
      options.push_back(joined(Kind::both, option, std::move(conjuncts)));
      if (take("->")) name("an alias");  // It names a node of Lark's parse tree.
    } while (take_bar());
    return joined(Kind::choice, start, std::move(options));
  }

  LarkTerm sequence() {
    constexpr ByteSet kEnds = ByteSet::of("\n|&)]}");
    const Cursor start = in_;
    std::vector<LarkTerm> parts;
    while (!in_.at_end() && !kEnds.has(in_.peek()) && !in_.rest().starts_with("->")) {
      const Cursor part = in_;
      parts.push_back(repeated(part, take("~") ? around(Kind::complement, part, atom()) : atom()));
    }
    return joined(Kind::sequence, start, std::move(parts));
  }

  LarkTerm repeated(const Cursor& source, LarkTerm body) {
    const Cursor mark = in_;
    const auto repeat = [&](std::uint32_t min, std::uint32_t max) {
      if (min > max) mark.expected("counts in order");
      return around(Kind::repeat, source, std::move(body), min, max);
    };
    if (take("*")) return repeat(0, kUnbounded);
    if (take("+")) return repeat(1, kUnbounded);
    if (take("?")) return repeat(0, 1);
    if (take("{")) {
      const std::optional<std::uint32_t> min = count();
      const bool has_comma = take(",");
      if (!min && !has_comma) mark.refuse("a template");
      const std::optional<std::uint32_t> max = has_comma ? count() : min;
      expect("}");
      return repeat(min.value_or(0), max.value_or(kUnbounded));
    }
    if (const std::optional<std::uint32_t> min = take("~") ? count() : std::nullopt) {
      const std::optional<std::uint32_t> max = take("..") ? count() : min;
      if (!max) in_.expected("a count");
      return repeat(*min, *max);
    }
    in_ = mark;  // A tilde without a count negates the next term.
    return body;
  }

  LarkTerm atom() {
    const Cursor start = in_;
    const bool optional = in_.take("[");
    if (!optional && !in_.take("(")) return value();
    ++open_brackets_;
    skip();
    LarkTerm inside = choice();
    --open_brackets_;
    expect(optional ? "]" : ")");
    if (optional) return around(Kind::repeat, start, std::move(inside), 0, 1);
    return inside;
  }

  LarkTerm value() {
    const Cursor start = in_;
    if (in_.peek() == '"') return string_or_range();
    if (in_.take("/")) return regex();
    if (in_.peek() == '<') return token();
    if (in_.take("%json")) return term(Kind::json, json());
    if (in_.take("%regex")) return term(Kind::substrings, json());
    if (take("%lark")) return nested_grammar(start);
    if (in_.rest().starts_with("%if")) in_.refuse("a parametric rule");
    if (in_.peek() == '@') in_.refuse("a reference to another grammar");
    const Cursor used = name("a string, a regex, a name or a group");
    if (in_.rest().starts_with("::")) in_.refuse("a parametric rule");
    return term(Kind::name, used);
  }

  /// Moves past the text up to `mark` and the mark itself, and returns that text.
  Cursor up_to(std::uint8_t mark, const ByteSet& forbidden) {
    std::size_t size = 0;
    for (; in_.peek(size) != mark; size += in_.peek(size) == '\\' ? 2 : 1) {
      if (size >= in_.rest().size() || forbidden.has(in_.peek(size))) {
        in_.expected(fmt::format("a closing {:c}", mark));
      }
    }
    const Cursor inside = in_.take_part(size);
    in_.take_part(1);
    return inside;
  }

  /// Its escapes are JSON's, and \xHH.
  LarkTerm string() {
    LarkTerm made = term(Kind::text, in_);
    if (!in_.take("\"")) in_.expected("a string");
    Cursor inside = up_to('"', ByteSet::of("\n"));
    made.text = inside.rest();
    if (contains(made.text, "\\")) {
      std::string json = "\"";
      while (!inside.at_end()) {
        json +=
            inside.take("\\x") ? "\\u00" : inside.take_part(inside.peek() == '\\' ? 2 : 1).rest();
      }
      made.text = made.source.locate_errors(
          [&] { return JsonReader::parse(json + '"', "the string").text(); });
    }
    made.ignore_case = in_.take("i");
    skip();
    return made;
  }

  LarkTerm string_or_range() {
    LarkTerm first = string();
    if (!take("..")) return first;
    const auto only_char = [](const LarkTerm& end) {
      std::string_view rest = end.text;
      const char32_t code = rest.empty() ? 0 : take_code_point(rest);
      if (end.text.empty() || !rest.empty() || end.ignore_case) {
        end.source.expected("one character at each end of a range");
      }
      return code;
    };
    LarkTerm range = term(Kind::range, first.source);
    range.min = only_char(first);
    range.max = only_char(string());
    if (range.min > range.max) range.source.expected("a range in order");
    return range;
  }

  LarkTerm regex() {
    LarkTerm made = term(Kind::regex, up_to('/', {}));
    made.text = in_.take_part(in_.rest().find_first_not_of("imsux")).rest();
    if (in_.peek() == 'l') in_.refuse("the regex flag l");
    skip();
    return made;
  }

  LarkTerm token() {
    const std::size_t end = in_.rest().find_first_of("<> \t\n", 1);
    if (in_.peek(end) != '>') in_.expected("a token such as <|end|> or <[7]>");
    LarkTerm made = term(Kind::token, in_.take_part(end + 1));
    skip();
    return made;
  }

  LarkTerm nested_grammar(const Cursor& start) {
    expect("{");
    LarkTerm made = term(Kind::grammar, start);
    made.min = static_cast<std::uint32_t>(grammar_.nested.size());
    grammar_.nested.push_back(LarkParser(in_, depth_ + open_brackets_ + 1, budget_).grammar());
    expect("}");
    return made;
  }

  Cursor& in_;
  int depth_;
  int open_brackets_ = 0;
  Budget& budget_;
  LarkGrammar grammar_;
};

}  // namespace

LarkGrammar parse_lark(std::string_view text, int depth, Budget& budget) {
  Cursor in(text);
  LarkGrammar grammar = LarkParser(in, depth, budget).grammar();
  if (!in.at_end()) in.expected("a rule such as 'name: ...'");
  return grammar;
}

bool is_lark(std::string_view text) {
  Cursor in(text);
  in.take("\xEF\xBB\xBF");
  skip_lark_space(in, Lines::cross);
  if (in.take("%")) {
    const std::string_view keyword = take_lark_name(in).rest();
    return keyword == "llguidance" || keyword == "import" || keyword == "ignore" ||
           keyword == "declare" || keyword == "override";
  }
  skip_tree_marks(in);
  if (take_lark_name(in).at_end()) return false;
  skip_lark_space(in, Lines::stay);
  // A misspelt `::=` should get GBNF's error.
  if (in.take(":=") || (in.rest().starts_with("::") && in.peek(2) != '_')) return false;
  return ByteSet::of(":[.{").has(in.peek());
}

}  // namespace lockstep::grammar
