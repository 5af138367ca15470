#include "grammar/gbnf/reader.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/json_reader.h"
#include "base/utf8.h"
#include "grammar/compose.h"
#include "grammar/gbnf/rewrite.h"
#include "grammar/lark/reader.h"
#include "grammar/lark/syntax.h"
#include "grammar/lexer/pattern.h"
#include "grammar/lexer/token_index.h"
#include "grammar/schema/schema.h"

namespace lockstep::grammar {
namespace {

constexpr ByteSet kAlphanumeric = kDigitBytes | ByteSet::range('a', 'z') | ByteSet::range('A', 'Z');
constexpr ByteSet kNameBytes = kAlphanumeric | ByteSet::of("-_");

class GbnfReader {
 public:
  GbnfReader(std::string_view text, const GbnfTarget& target)
      : text_(text), rest_(text), target_(target), rules_(target.rules) {}

  NodeId grammar(std::string_view root) {
    for (skip_space(); !rest_.empty();) {
      if (!at_definition()) reject("a rule such as 'name ::= ...'");
      Rule& defined = rule(name());
      take("::=");
      defined.defined = true;
      rules_.define(defined.node, alternatives(target_.depth));
    }
    const auto found = names_.find(root);
    if (found == names_.end()) {
      fail(ErrorKind::invalid_argument, "the grammar has no rule named '{:.100}'", root);
    }
    return finish(found->second.node);
  }

  NodeId term() {
    skip_space();
    const NodeId node = alternatives(target_.depth);
    if (!rest_.empty()) reject("the end of the term");
    return finish(node);
  }

 private:
  struct Rule {
    NodeId node = kNever;
    bool defined = false;
  };

  NodeId finish(NodeId root) {
    std::vector<NodeId> named;
    for (const auto& [rule_name, used] : names_) {
      named.push_back(used.node);
      if (used.defined) continue;
      fail(ErrorKind::invalid_argument, "the grammar uses the undefined rule '{:.100}'", rule_name);
    }
    // In order of first mention, so that `expr` comes before a `sum` that it leads to.
    std::ranges::sort(named);
    for (const NodeId node : named) flatten_operators(rules_, node);
    fold_lexemes(rules_, root, extensions_);
    return root;
  }

  [[noreturn]] void reject(std::string_view expected) const {
    const std::string_view before = text_.substr(0, text_.size() - rest_.size());
    fail(ErrorKind::invalid_argument, "line {} of the grammar: expected {} at '{:.40}'",
         std::ranges::count(before, '\n') + 1, expected, rest_.substr(0, rest_.find('\n')));
  }

  void skip_space() {
    while (!rest_.empty() && (rest_[0] == '#' || kWhitespaceBytes.has(byte()))) {
      rest_.remove_prefix(rest_[0] == '#' ? std::min(rest_.find_first_of("\r\n"), rest_.size())
                                          : 1);
    }
  }

  std::uint8_t byte() const { return rest_.empty() ? 0 : rest_[0]; }

  bool take_exactly(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  bool take(std::string_view text) {
    if (!take_exactly(text)) return false;
    skip_space();
    return true;
  }

  std::string_view name() {
    const std::string_view start = rest_;
    while (kNameBytes.has(byte())) rest_.remove_prefix(1);
    const std::string_view result = start.substr(0, start.size() - rest_.size());
    skip_space();
    return result;
  }

  // A rule runs to the next definition, so it may be laid out over lines in any way.
  bool at_definition() {
    const std::string_view start = rest_;
    const bool found = !name().empty() && rest_.starts_with("::=");
    rest_ = start;
    return found;
  }

  Rule& rule(std::string_view rule_name) {
    Rule& found = names_[rule_name];
    if (found.node == kNever) found.node = rules_.declare();
    return found;
  }

  NodeId alternatives(int depth) {
    if (depth > kMaxNesting) {
      fail(ErrorKind::limit_exceeded, "the grammar nests more than {} deep", kMaxNesting);
    }
    std::vector<NodeId> options;
    do {
      std::vector<NodeId> parts;
      while (!rest_.empty() && byte() != '|' && byte() != ')' && !at_definition()) {
        const NodeId operand = atom(depth);
        skip_space();
        parts.push_back(repeated(operand));
      }
      options.push_back(rules_.sequence(std::move(parts)));
    } while (take("|"));
    return rules_.choice(std::move(options));
  }

  std::optional<std::uint32_t> number() {
    if (!kDigitBytes.has(byte())) return std::nullopt;
    std::uint32_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc{} || value == kUnbounded) reject("a number below 4294967295");
    rest_.remove_prefix(end - rest_.data());
    skip_space();
    return value;
  }

  NodeId repeated(NodeId node) {
    while (true) {
      if (take("*")) {
        node = rules_.repeat(node, 0, kUnbounded);
      } else if (take("+")) {
        node = rules_.repeat(node, 1, kUnbounded);
      } else if (take("?")) {
        node = rules_.optional(node);
      } else if (take("{")) {
        const auto min = number();
        const auto max = take(",") ? number() : min;
        if ((!min && !max) || min.value_or(0) > max.value_or(kUnbounded) || !take("}")) {
          reject("counts in order, such as {2,5}");
        }
        node = rules_.repeat(node, min.value_or(0), max.value_or(kUnbounded));
      } else {
        return node;
      }
    }
  }

  NodeId atom(int depth) {
    if (take_exactly("\"")) return string();
    if (take_exactly("[")) return rules_.lexeme(rules_.speller(Quoting::raw).chars(char_class()));
    if (take(".")) return rules_.lexeme(rules_.speller(Quoting::raw).any_char());
    if (byte() == '<') return rules_.add({.kind = NodeKind::token, .token = token()});
    if (take("!")) return rules_.add({.kind = NodeKind::other_token, .token = token()});
    if (take_exactly("%")) return extension(depth);
    if (take("(")) {
      const NodeId group = alternatives(depth + 1);
      if (!take(")")) reject("')'");
      return group;
    }
    if (!kNameBytes.has(byte())) reject("a string, a character class, a rule name or a group");
    return rule(name()).node;
  }

  char32_t character() {
    const bool escaped = take_exactly("\\");
    if (rest_.empty()) reject("the end of a string or character class");
    if (!escaped || !kAlphanumeric.has(byte())) return take_code_point(rest_);
    if (take_exactly("t")) return '\t';
    if (take_exactly("r")) return '\r';
    if (take_exactly("n")) return '\n';
    const int digits = take_exactly("x") ? 2 : take_exactly("u") ? 4 : take_exactly("U") ? 8 : 0;
    const auto code = take_hex(rest_, digits);
    if (!code) reject(R"(one of the escapes \n, \r, \t, \xHH, \uHHHH and \UHHHHHHHH)");
    return *code;
  }

  NodeId string() {
    std::string text;
    while (!take_exactly("\"")) {
      const char32_t code = character();
      if (code > 0x7f && !CharSet::all().has(code)) reject("the escape of a Unicode character");
      text += to_utf8(code);
    }
    return rules_.literal(text);
  }

  CharSet char_class() {
    const bool negated = take_exactly("^");
    std::vector<CharRange> ranges;
    while (!take_exactly("]")) {
      const char32_t first = character();
      const char32_t last = !rest_.starts_with("-]") && take_exactly("-") ? character() : first;
      if (last < first) reject("a range of characters in order");
      ranges.push_back({first, last});
    }
    const CharSet set(std::move(ranges));
    return negated ? ~set : set;
  }

  Token token() {
    const tokenizer::Tokenizer& tokenizer = target_.tokenizer;
    if (take_exactly("<[")) {
      const auto id = number();
      if (!id || *id >= tokenizer.size() || !take("]>")) {
        reject(fmt::format("a token id below {}, such as <[7]>", tokenizer.size()));
      }
      return static_cast<Token>(*id);
    }
    const std::string_view spelling = rest_.substr(0, rest_.find('>') + 1);
    const auto found = byte() == '<' ? single_token(tokenizer, spelling) : std::nullopt;
    if (!found) reject("a token of the model's vocabulary");
    rest_.remove_prefix(spelling.size());
    return *found;
  }

  NodeId extension(int depth) {
    const std::string_view keyword = name();
    const std::string_view argument = rest_.substr(0, json_value_length(rest_));
    if (argument.empty()) reject("a JSON object, array or string");
    rest_.remove_prefix(argument.size());
    extensions_.push_back(read_extension(
        keyword, argument, {rules_, target_.tokenizer, target_.schema_options, depth + 1}));
    return extensions_.back();
  }

  std::string_view text_;
  std::string_view rest_;
  const GbnfTarget& target_;
  Rules& rules_;
  std::map<std::string_view, Rule> names_;
  std::vector<NodeId> extensions_;
};

Syntax read_syntax(const JsonReader& notation, const GbnfTarget& target) {
  const auto term = [&](const JsonReader& text) {
    return text ? read_gbnf_term(text.text(), target) : kNoText;
  };
  Syntax syntax{.options = target.schema_options,
                .any_order = notation["any_order"].get_or(false),
                .closed = notation["closed"].get_or(false),
                .python = notation["python"].get_or(false),
                .multiline = notation["multiline"].get_or(false),
                .bare_keys = notation["bare_keys"].get_or(false)};
  if (const JsonReader text = notation["string_delimiter"]) syntax.string_delimiter = term(text);
  notation["max_whitespace"].read(syntax.options.max_whitespace);
  notation["raw_excludes"].read(syntax.raw_excludes);
  if (const JsonReader layout = notation["members"]) {
    Syntax::Members read = {term(layout["before_name"]), term(layout["before_value"]),
                            term(layout["after_value"]), term(layout["separator"])};
    if (const JsonReader raw = layout["raw"]) {
      read.raw = {term(raw["before"]), term(raw["after"]), raw["prefix"].text_or(),
                  raw["suffix"].text_or(), raw["cdata"].get_or(false)};
    }
    if (const JsonReader text = layout["after_name_again"]) read.after_name_again = term(text);
    read.array_item = layout["array_item"].text_or();
    syntax.members = std::move(read);
  }
  if (const JsonReader strings = notation["strings"]) {
    const bool lark = static_cast<bool>(strings["lark"]);
    const TextInput input{lark ? TextInput::Syntax::lark : TextInput::Syntax::regex,
                          strings[lark ? "lark" : "regex"].text()};
    syntax.strings = [input, &rules = target.rules](Quoting quoting, Expr permitted) {
      return read_text_input(input, quoting, permitted, rules);
    };
  }
  return syntax;
}

NodeId read_schema_term(const JsonReader& argument, const GbnfTarget& target) {
  const JsonReader schema = argument["schema"];
  if (!schema) schema.reject("a schema");
  const std::string label = argument["label"].text_or();
  try {
    return add_schema(schema.json(), read_syntax(argument, target), target.rules);
  } catch (const Error& error) {
    if (label.empty()) throw;
    fail(error.kind(), "{:.300}: {}", label, error.what());
  }
}

}  // namespace

NodeId read_grammar(std::string_view text, std::string_view root, const GbnfTarget& target) {
  if (is_lark(checked_utf8(text, "the grammar"))) return read_lark(text, root, target);
  return GbnfReader(clean_text(text, "the grammar", LoneCr::is_text), target).grammar(root);
}

NodeId read_gbnf_term(std::string_view text, const GbnfTarget& target) {
  return GbnfReader(text, target).term();
}

std::size_t json_value_length(std::string_view text) {
  std::size_t depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    if (byte == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (byte == '\\') ++at;
    } else if (byte == '{' || byte == '[') {
      ++depth;
    } else if (depth == 0) {
      return 0;
    } else if (byte == '}' || byte == ']') {
      --depth;
    }
    if (depth == 0 && !in_string) return at + 1;
  }
  return 0;
}

NodeId read_extension(std::string_view keyword, std::string_view json, const GbnfTarget& target) {
  Rules& rules = target.rules;
  rules.expressions().budget().charge(json.size());
  const std::string name = fmt::format("%{:.40}", keyword);
  const JsonReader argument = JsonReader::parse(json, "the value after " + name);
  Speller& raw = rules.speller(Quoting::raw);
  if (keyword == "json") return add_schema(argument.json(), {target.schema_options}, rules);
  if (keyword == "text") {
    return rules.lexeme(raw.text_without(argument.get<std::vector<std::string>>()));
  }
  if (keyword == "regex")
    return rules.lexeme(compile_pattern(argument.text(), Anchoring::whole, raw));
  if (keyword == "schema") return read_schema_term(argument, target);
  if (keyword == "grammar")
    return read_grammar(argument["text"].text(), argument["root"].text(), target);
  fail(ErrorKind::invalid_argument,
       "the grammar has the term {}; expected %json, %schema, %regex, %text or %grammar", name);
}

}  // namespace lockstep::grammar
