#include "jinja/parser/expression_parser.h"

#include <algorithm>

#include "jinja/builtins/builtins.h"
#include "jinja/printing.h"
#include "os/stack.h"

namespace lockstep::jinja {
namespace {

using ExpressionKind = Expression::Kind;

[[noreturn]] void nested_too_deep(int line) {
  syntax_error(line, fmt::format("the template nests deeper than {} levels", kMaxSyntaxDepth),
               ErrorKind::limit_exceeded);
}

}  // namespace

ExpressionParser::Level::Level(ExpressionParser& parser) : parser_(parser) {
  if (parser.depth_ == kMaxSyntaxDepth) nested_too_deep(parser.peek().line);
  if (stack_is_nearly_full()) {
    syntax_error(parser.peek().line, "the template nests too deep for this thread's stack",
                 ErrorKind::limit_exceeded);
  }
  ++parser.depth_;
}

ExpressionParser::ExpressionParser(std::vector<Lexeme> lexemes)
    : symbols_{{"loop", kLoopSymbol},
               {"caller", kCallerSymbol},
               {"varargs", kVarargsSymbol},
               {"kwargs", kKwargsSymbol}},
      last_use_(symbols_.size()),
      lexemes_(std::move(lexemes)) {}

const Lexeme& ExpressionParser::peek(std::size_t ahead) const {
  return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::next() {
  const Lexeme& lexeme = peek();
  ++position_;
  return lexeme;
}

bool ExpressionParser::at(std::string_view word, std::size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Lexeme::Kind::name || lexeme.kind == Lexeme::Kind::symbol) &&
         lexeme.text == word;
}

bool ExpressionParser::eat(std::string_view word) {
  if (!at(word)) return false;
  ++position_;
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!eat(word)) unexpected(fmt::format("'{}'", word));
}

const std::string& ExpressionParser::expect_name() {
  if (peek().kind != Lexeme::Kind::name) unexpected("a name");
  return next().text;
}

void ExpressionParser::unexpected(std::string_view expected) const {
  const std::string found = peek().kind == Lexeme::Kind::end ? "the end of the template"
                                                             : fmt::format("'{:.40}'", peek().text);
  syntax_error(peek().line, fmt::format("expected {}, found {}", expected, found));
}

Expression ExpressionParser::make(ExpressionKind kind) const {
  return {.kind = kind, .line = peek().line};
}

Expression ExpressionParser::make(ExpressionKind kind, Expression operand) const {
  Expression result = make(kind);
  add(result, std::move(operand));
  return result;
}

void ExpressionParser::add(Expression& parent, Expression operand) const {
  // Chains such as a.b.c deepen the tree without deepening the parser.
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxSyntaxDepth) nested_too_deep(peek().line);
  parent.operands.push_back(std::move(operand));
}

Expression ExpressionParser::constant(Value value) const {
  return {.line = peek().line, .value = std::move(value)};
}

bool ExpressionParser::at_tuple_end() const {
  return peek().kind == Lexeme::Kind::tag_end || at(")") || at("in") || at("=");
}

Expression ExpressionParser::parse_tuple(Rule item) {
  Expression first = (this->*item)();
  if (!at(",")) return first;
  Expression tuple = make(ExpressionKind::tuple, std::move(first));
  while (eat(",") && !at_tuple_end()) add(tuple, (this->*item)());
  return tuple;
}

Expression ExpressionParser::parse_target() {
  return parse_tuple(&ExpressionParser::parse_target_item);
}

Expression ExpressionParser::parse_target_item() {
  const Level level(*this);
  if (eat("(")) {
    Expression inner = parse_target();
    expect(")");
    return inner;
  }
  Expression target = parse_variable();
  if (!eat(".")) return target;
  target = make(ExpressionKind::attribute, std::move(target));
  target.value = String::constant(expect_name());
  return target;
}

Expression ExpressionParser::parse_expression() {
  const Level level(*this);
  Expression result = parse_or();
  while (eat("if")) {
    Expression conditional = make(ExpressionKind::conditional, parse_or());
    add(conditional, std::move(result));
    if (eat("else")) add(conditional, parse_expression());
    result = std::move(conditional);
  }
  return result;
}

Expression ExpressionParser::parse_logical(ExpressionKind kind, std::string_view word,
                                           Rule operand) {
  Expression first = (this->*operand)();
  if (!at(word)) return first;
  Expression chain = make(kind, std::move(first));
  while (eat(word)) add(chain, (this->*operand)());
  return chain;
}

Expression ExpressionParser::parse_chain(ExpressionKind kind,
                                         std::initializer_list<Spelling> spellings, Rule operand) {
  Expression result = (this->*operand)();
  for (bool chained = false;; chained = true) {
    const auto* found = std::find_if(spellings.begin(), spellings.end(), [&](const Spelling& one) {
      return at(one.text) && (one.meaning != Operator::not_in || at("in", 1));
    });
    if (found == spellings.end()) return result;
    if (!chained) result = make(kind, std::move(result));
    position_ += found->meaning == Operator::not_in ? 2 : 1;
    result.operators.push_back(found->meaning);
    add(result, (this->*operand)());
  }
}

Expression ExpressionParser::parse_or() {
  return parse_logical(ExpressionKind::logical_or, "or", &ExpressionParser::parse_and);
}

Expression ExpressionParser::parse_and() {
  return parse_logical(ExpressionKind::logical_and, "and", &ExpressionParser::parse_not);
}

Expression ExpressionParser::parse_not() {
  if (!eat("not")) return parse_comparison();
  const Level level(*this);
  return make(ExpressionKind::logical_not, parse_not());
}

Expression ExpressionParser::parse_comparison() {
  return parse_chain(ExpressionKind::comparison,
                     {{"==", Operator::equal},
                      {"!=", Operator::not_equal},
                      {"<", Operator::less},
                      {"<=", Operator::less_equal},
                      {">", Operator::greater},
                      {">=", Operator::greater_equal},
                      {"in", Operator::in},
                      {"not", Operator::not_in}},
                     &ExpressionParser::parse_sum);
}

Expression ExpressionParser::parse_sum() {
  return parse_chain(ExpressionKind::arithmetic, {{"+", Operator::add}, {"-", Operator::subtract}},
                     &ExpressionParser::parse_concatenation);
}

Expression ExpressionParser::parse_concatenation() {
  return parse_chain(ExpressionKind::arithmetic, {{"~", Operator::concatenate}},
                     &ExpressionParser::parse_product);
}

Expression ExpressionParser::parse_product() {
  return parse_chain(ExpressionKind::arithmetic,
                     {{"*", Operator::multiply},
                      {"/", Operator::divide},
                      {"//", Operator::floor_divide},
                      {"%", Operator::modulo}},
                     &ExpressionParser::parse_power);
}

// Unlike Python's, Jinja's ** groups from the left and binds less tightly than a sign.
Expression ExpressionParser::parse_power() {
  return parse_chain(ExpressionKind::arithmetic, {{"**", Operator::power}},
                     &ExpressionParser::parse_filtered);
}

Expression ExpressionParser::parse_filtered() {
  Expression result = parse_unary();
  while (at("|") || at("is") || at("(")) {
    result = eat("|")    ? parse_filter(std::move(result))
             : eat("is") ? parse_test(std::move(result))
                         : parse_call(std::move(result));
  }
  return result;
}

Expression ExpressionParser::parse_unary() {
  if (!at("-") && !at("+")) return parse_postfix(parse_primary());
  const Level level(*this);
  const ExpressionKind kind = next().text == "-" ? ExpressionKind::negate : ExpressionKind::plus;
  return make(kind, parse_unary());
}

Expression ExpressionParser::parse_primary() {
  if (eat("true") || eat("True")) return constant(true);
  if (eat("false") || eat("False")) return constant(false);
  if (eat("none") || eat("None")) return constant(None{});
  if (eat("[")) return parse_collection(ExpressionKind::list, "]");
  if (eat("{")) return parse_collection(ExpressionKind::dict, "}");
  if (eat("(")) {
    Expression inner = at(")") ? make(ExpressionKind::tuple) : parse_tuple();
    expect(")");
    return inner;
  }
  switch (peek().kind) {
    case Lexeme::Kind::name: return parse_variable();
    case Lexeme::Kind::integer:
    case Lexeme::Kind::floating: return parse_number();
    case Lexeme::Kind::string: {
      std::string text;
      while (peek().kind == Lexeme::Kind::string) text += next().text;
      return constant(String::constant(text));
    }
    default: unexpected("an expression");
  }
}

Expression ExpressionParser::parse_number() {
  const Lexeme& literal = next();
  if (literal.kind == Lexeme::Kind::floating) {
    if (const auto number = parse_float(literal.text)) return constant(*number);
  } else if (const auto number = parse_integer(literal.text, 0)) {
    return constant(*number);
  }
  syntax_error(literal.line, fmt::format("{:.60} is not a number within range", literal.text));
}

Expression ExpressionParser::parse_variable() {
  Expression variable = make(ExpressionKind::variable);
  const std::string& name = expect_name();
  variable.value = String::constant(name);
  variable.symbol = symbols_.try_emplace(name, symbols_.size()).first->second;
  last_use_.resize(symbols_.size());
  last_use_[variable.symbol] = position_;
  return variable;
}

Expression ExpressionParser::parse_collection(ExpressionKind kind, std::string_view closing) {
  Expression collection = make(kind);
  while (!at(closing)) {
    add(collection, parse_expression());
    if (kind == ExpressionKind::dict) {
      expect(":");
      add(collection, parse_expression());
    }
    if (!eat(",")) break;
  }
  expect(closing);
  return collection;
}

Expression ExpressionParser::parse_postfix(Expression subject) {
  while (at(".") || at("[") || at("(")) {
    subject = eat(".")   ? parse_attribute(std::move(subject))
              : eat("[") ? parse_subscript(std::move(subject))
                         : parse_call(std::move(subject));
  }
  return subject;
}

Expression ExpressionParser::parse_attribute(Expression subject) {
  const bool is_index = peek().kind == Lexeme::Kind::integer;
  Expression result =
      make(is_index ? ExpressionKind::item : ExpressionKind::attribute, std::move(subject));
  if (is_index) {
    add(result, parse_number());
  } else {
    result.value = String::constant(expect_name());
  }
  return result;
}

Expression ExpressionParser::parse_subscript(Expression subject) {
  Expression result = make(ExpressionKind::item, std::move(subject));
  add(result, at(":") ? constant(None{}) : parse_tuple());
  if (at(":")) {
    result.kind = ExpressionKind::slice;
    for (int bound = 0; bound < 2; ++bound) {
      add(result, eat(":") && !at(":") && !at("]") ? parse_expression() : constant(None{}));
    }
  }
  expect("]");
  return result;
}

Expression ExpressionParser::parse_call(Expression callee) {
  Expression call = make(ExpressionKind::call, std::move(callee));
  parse_arguments(call);
  return call;
}

void ExpressionParser::parse_arguments(Expression& call) {
  expect("(");
  while (!at(")")) {
    if (eat("*")) {
      add(call, make(ExpressionKind::unpack, parse_expression()));
    } else if (eat("**")) {
      add(call, make(ExpressionKind::unpack_dict, parse_expression()));
    } else if (at("=", 1)) {
      const String name = String::constant(expect_name());
      expect("=");
      add(call, make(ExpressionKind::keyword, parse_expression()));
      call.operands.back().value = name;
    } else {
      add(call, parse_expression());
    }
    if (!eat(",")) break;
  }
  expect(")");
}

// An unknown filter or test fails only when it is reached, since templates guard their uses.
Expression ExpressionParser::parse_filter(Expression subject) {
  Expression filter = make(ExpressionKind::filter, std::move(subject));
  filter.value = String::constant(expect_name());
  filter.builtin = find_filter(filter.value.string().view());
  if (at("(")) parse_arguments(filter);
  return filter;
}

Expression ExpressionParser::parse_test(Expression subject) {
  const bool negated = eat("not");
  Expression test = make(ExpressionKind::test, std::move(subject));
  test.value = String::constant(expect_name());
  test.builtin = find_test(test.value.string().view());
  const bool at_operand = peek().kind == Lexeme::Kind::symbol
                              ? at("[") || at("{")
                              : peek().kind != Lexeme::Kind::tag_end && !at("if") && !at("else") &&
                                    !at("or") && !at("and");
  if (at("(")) {
    parse_arguments(test);
  } else if (at_operand) {
    add(test, parse_postfix(parse_primary()));
  }
  return negated ? make(ExpressionKind::logical_not, std::move(test)) : std::move(test);
}

}  // namespace lockstep::jinja
