#include "grammar/lark/reader.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json_reader.h"
#include "base/utf8.h"
#include "grammar/compose.h"
#include "grammar/gbnf/rewrite.h"
#include "grammar/lark/regex.h"
#include "grammar/lark/substrings.h"
#include "grammar/lark/syntax.h"
#include "grammar/lexer/token_index.h"
#include "grammar/schema/schema.h"

namespace lockstep::grammar {
namespace {

/// Of terminals that are made of other terminals, with the groups in them.
constexpr int kMaxTerminalNesting = 512;

/// Each id of a range such as <[10-20]> is a node, and a mask tries each id against each node.
constexpr std::size_t kMaxListedTokens = 1024;

struct LarkTarget {
  Rules& rules;
  const GbnfTarget* whole;  ///< Null for the content of a string.
  Quoting quoting = Quoting::raw;
  Expr permitted = kAnything;
};

/// Turns the terms of one grammar's terminals into regular expressions.
class LarkTerminals {
 public:
  LarkTerminals(const LarkGrammar& grammar, Speller& speller)
      : grammar_(grammar), speller_(speller), pool_(speller.expressions()) {}

  const LarkDefinition& definition(const LarkTerm& name) const {
    const auto found = grammar_.definitions.find(name.source.rest());
    if (found != grammar_.definitions.end()) return found->second;
    name.source.reject(ErrorKind::invalid_argument,
                       fmt::format("'{:.100}' is not defined", name.source.rest()));
  }

  Expr expression(const LarkTerm& term, int depth = 0) {
    using Kind = LarkTerm::Kind;
    term.source.check_nesting(depth, kMaxTerminalNesting);
    std::vector<Expr> parts;
    parts.reserve(term.children.size());
    for (const LarkTerm& child : term.children) parts.push_back(expression(child, depth + 1));
    switch (term.kind) {
      case Kind::text:
        return term.ignore_case ? any_case(term.text) : speller_.spellings(term.text);
      case Kind::range: return speller_.chars({{term.min, term.max}});
      case Kind::regex: return compile_rust_regex(term.source, term.text, speller_);
      case Kind::substrings:
        return term.source.locate_errors(
            [&] { return compile_substrings(term.source.rest(), speller_); });
      case Kind::name: return named(term, depth);
      case Kind::sequence: return in_order(parts);
      case Kind::choice: return pool_.either(parts);
      case Kind::both: return pool_.both(parts);
      case Kind::complement: return pool_.both({speller_.any_text(), pool_.complement(parts[0])});
      case Kind::repeat: return pool_.repeat(parts[0], term.min, term.max);
      case Kind::token:
      case Kind::json:
      case Kind::grammar: break;
    }
    term.source.reject(ErrorKind::invalid_argument,
                       "a terminal or a lazy rule cannot hold a special token, %json or %lark");
  }

 private:
  Expr in_order(const std::vector<Expr>& parts) {
    Expr all = kEmpty;
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) all = pool_.concat(*part, all);
    return all;
  }

  Expr any_case(std::string_view text) {
    std::vector<Expr> parts;
    while (!text.empty()) {
      parts.push_back(speller_.chars(CharSet::single(take_code_point(text)).case_folded()));
    }
    return in_order(parts);
  }

  Expr named(const LarkTerm& name, int depth) {
    const LarkDefinition& terminal = definition(name);
    const auto reject = [&](std::string_view fault) {
      name.source.reject(ErrorKind::invalid_argument,
                         fmt::format("'{:.100}' {}", name.source.rest(), fault));
    };
    if (terminal.is_rule) reject("is a rule, so a terminal or a lazy rule cannot use it");
    const auto [known, added] = known_.emplace(&terminal, kAbsent);
    if (added) known->second = expression(terminal.body, depth + 1);
    if (known->second == kAbsent) reject("is a terminal, so it cannot be made of itself");
    return known->second;
  }

  const LarkGrammar& grammar_;
  Speller& speller_;
  Expressions& pool_;
  std::map<const LarkDefinition*, Expr> known_;  // kAbsent while it is being made.
};

/// Adds the rules that one grammar's start leads to. As in llguidance, the others are not checked.
class LarkReader {
 public:
  LarkReader(const LarkGrammar& grammar, const LarkTarget& target)
      : grammar_(grammar),
        target_(target),
        rules_(target.rules),
        terminals_(grammar, rules_.speller(target.quoting)) {}

  NodeId read(std::string_view start) {
    const auto found = grammar_.definitions.find(start);
    if (found == grammar_.definitions.end() || !found->second.is_rule) {
      grammar_.source.reject(ErrorKind::invalid_argument,
                             fmt::format("there is no rule named '{:.100}'", start));
    }
    if (const std::optional<LarkTerm>& stop = found->second.stop) refuse_stop(*stop);
    add_scope();
    const NodeId root = rule(found->second);
    // Defining a rule adds to the list, so rules that lead on for long make no deep recursion.
    for (std::size_t next = 0; next < used_.size(); ++next) {
      const auto [definition, declared] = used_[next];
      rules_.define(declared, definition->lazy ? lazy_lexeme(*definition) : node(definition->body));
    }
    for (const auto& [definition, declared] : used_) flatten_operators(rules_, declared);
    return root;
  }

 private:
  using Kind = LarkTerm::Kind;

  void add_scope() {
    std::vector<Expr> ignored;
    ignored.reserve(grammar_.ignored.size());
    for (const LarkTerm& term : grammar_.ignored) ignored.push_back(permitted(term));
    scope_ = rules_.add_scope({.character = rules_.speller(target_.quoting).free_char(),
                               .ignored = rules_.expressions().either(ignored),
                               .ignores_once = grammar_.ignore_once,
                               .ignores_at_start = grammar_.allow_initial_skip});
  }

  Expr permitted(const LarkTerm& term) {
    const Expr expr = rules_.expressions().both({terminals_.expression(term), target_.permitted});
    return rules_.automaton().alive(expr) ? expr : kNothing;
  }

  NodeId rule(const LarkDefinition& definition) {
    const auto [known, added] = nodes_.emplace(&definition, kNever);
    if (added) used_.emplace_back(&definition, known->second = rules_.declare());
    return known->second;
  }

  NodeId lexeme(Expr expr, Lexing lexing = Lexing::greedy) {
    if (expr == kNothing) return kNever;
    return rules_.add({.kind = NodeKind::lexeme, .lexing = lexing, .scope = scope_, .expr = expr});
  }

  NodeId lazy_lexeme(const LarkDefinition& definition) {
    const Expr expr = permitted(definition.body);
    return rules_.expressions().nullable(expr) ? lexeme(kEmpty) : lexeme(expr, Lexing::lazy);
  }

  NodeId node(const LarkTerm& term) {
    switch (term.kind) {
      case Kind::sequence: return sequence(term.children);
      case Kind::choice: {
        std::vector<NodeId> options;
        options.reserve(term.children.size());
        for (const LarkTerm& option : term.children) options.push_back(node(option));
        return rules_.choice(std::move(options));
      }
      case Kind::repeat: return rules_.repeat(node(term.children[0]), term.min, term.max);
      case Kind::both:
        term.source.reject(ErrorKind::invalid_argument,
                           "only a terminal can have '&'; give this a name in upper case");
      case Kind::token: return tokens(term.source);
      case Kind::json: return embedded(json(term.source));
      case Kind::grammar:
        return embedded(LarkReader(grammar_.nested[term.min], target_).read("start"));
      case Kind::name: {
        const LarkDefinition& definition = terminals_.definition(term);
        if (definition.stop) refuse_stop(term);
        if (definition.is_rule) return rule(definition);
        break;
      }
      case Kind::text:
        if (term.text.empty()) return kNoText;
        break;
      default: break;
    }
    return lexeme(permitted(term));
  }

  // llguidance takes a rule's stop back out of the output, which a mask cannot do. But where the
  // same text comes next it would be written again, and the two together are a suffix.
  NodeId sequence(std::span<const LarkTerm> terms) {
    std::vector<NodeId> parts;
    for (std::size_t at = 0; at < terms.size(); ++at) {
      const LarkDefinition* named =
          terms[at].kind == Kind::name ? &terminals_.definition(terms[at]) : nullptr;
      if (named && named->stop && at + 1 < terms.size() && is_same(*named->stop, terms[at + 1])) {
        parts.push_back(rule(*named));
        ++at;
      } else {
        parts.push_back(node(terms[at]));
      }
    }
    return rules_.sequence(std::move(parts));
  }

  bool is_same(const LarkTerm& stop, const LarkTerm& next) {
    const bool is_terminal = next.kind == Kind::text || next.kind == Kind::regex ||
                             (next.kind == Kind::name && !terminals_.definition(next).is_rule);
    return is_terminal && terminals_.expression(stop) == terminals_.expression(next);
  }

  [[noreturn]] static void refuse_stop(const LarkTerm& place) {
    place.source.reject(ErrorKind::unsupported,
                        "the attribute stop is supported only where the same text follows the "
                        "rule; use suffix, which leaves that text in the output");
  }

  /// The empty lexeme lets this grammar's ignored text come before another grammar.
  NodeId embedded(NodeId inner) { return rules_.sequence({lexeme(kEmpty), inner}); }

  NodeId json(const Cursor& text) {
    if (target_.whole == nullptr) text.refuse("%json in the grammar of a tool's input");
    const NodeId first = rules_.size();
    const NodeId value = text.locate_errors([&] {
      rules_.expressions().budget().charge(text.rest().size());
      const JsonReader schema = JsonReader::parse(text.rest(), "the schema");
      Syntax syntax{.options = target_.whole->schema_options};
      if (schema->is_object()) {
        const JsonReader layout = schema["x-guidance"];
        if (!layout["whitespace_flexible"].get_or(true)) syntax.options.max_whitespace = 0;
        layout.ignore({"coerce_one_of", "lenient"});  // They only let llguidance enforce less.
        layout.refuse_unread(ErrorKind::unsupported);
      }
      return add_schema(schema.json(), syntax, rules_);
    });
    for (NodeId added = first; added < rules_.size(); ++added) {
      rules_[added].lexing = Lexing::embedded;
      rules_[added].scope = scope_;
    }
    return value;
  }

  NodeId token_node(NodeKind kind, Token token) {
    return rules_.add({.kind = kind, .lexing = Lexing::greedy, .scope = scope_, .token = token});
  }

  NodeId tokens(const Cursor& source) {
    if (target_.whole == nullptr) source.refuse("a special token in the grammar of a tool's input");
    const tokenizer::Tokenizer& tokenizer = target_.whole->tokenizer;
    Cursor in = source;
    if (!in.take("<[")) {
      const std::optional<Token> token = single_token(tokenizer, source.rest());
      if (!token) source.expected("a token of the model's vocabulary");
      return token_node(NodeKind::token, *token);
    }
    if (in.take("*]>")) return token_node(NodeKind::other_token, -1);
    const NodeKind kind = in.take("^") ? NodeKind::other_token : NodeKind::token;
    std::vector<NodeId> options;
    do {
      const std::optional<std::uint32_t> first = in.take_count();
      const std::optional<std::uint32_t> last = in.take("-") ? in.take_count() : first;
      if (!first || !last || *first > *last || *last >= tokenizer.size()) {
        source.expected(fmt::format("token ids in order and below {}", tokenizer.size()));
      }
      if (options.size() + (*last - *first) >= kMaxListedTokens) {
        source.reject(ErrorKind::limit_exceeded,
                      fmt::format("the list has more than {} tokens", kMaxListedTokens));
      }
      for (std::uint32_t id = *first; id <= *last; ++id) {
        options.push_back(token_node(kind, static_cast<Token>(id)));
      }
    } while (in.take(","));
    if (!in.take("]>")) in.expected("']>'");
    if (kind == NodeKind::other_token && options.size() > 1) {
      source.refuse("a negated list of several tokens");
    }
    return rules_.choice(std::move(options));
  }

  const LarkGrammar& grammar_;
  const LarkTarget& target_;
  Rules& rules_;
  LarkTerminals terminals_;
  ScopeId scope_ = 0;
  std::map<const LarkDefinition*, NodeId> nodes_;
  std::vector<std::pair<const LarkDefinition*, NodeId>> used_;  // In order of first use.
};

NodeId add_lark(std::string_view text, std::string_view start, const LarkTarget& target) {
  const std::string clean = clean_text(checked_utf8(text, "the grammar"), "the grammar");
  const int depth = target.whole != nullptr ? target.whole->depth : 0;
  const LarkGrammar grammar = parse_lark(clean, depth, target.rules.expressions().budget());
  return LarkReader(grammar, target).read(start);
}

}  // namespace

NodeId read_lark(std::string_view text, std::string_view root, const GbnfTarget& target) {
  return add_lark(text, root == "root" ? "start" : root, {target.rules, &target});
}

NodeId read_text_input(const TextInput& input, Quoting quoting, Expr permitted, Rules& rules) {
  if (input.syntax == TextInput::Syntax::lark) {
    return add_lark(input.definition, "start", {rules, nullptr, quoting, permitted});
  }
  Speller& speller = rules.speller(quoting);
  const Expr text = input.syntax == TextInput::Syntax::regex
                        ? compile_rust_regex(Cursor(input.definition), "", speller)
                        : rules.expressions().star(speller.free_char());
  return rules.lexeme(rules.expressions().both({text, permitted}));
}

}  // namespace lockstep::grammar
