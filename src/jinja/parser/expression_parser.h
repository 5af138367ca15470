// Parses Jinja's expressions by recursive descent. The statement parser derives from this class.
#pragma once

#include <initializer_list>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "jinja/parser/lexer.h"
#include "jinja/syntax.h"

namespace lockstep::jinja {

class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Lexeme> lexemes);

 protected:
  /// Counts one level of recursion against kMaxSyntaxDepth.
  class Level {
   public:
    explicit Level(ExpressionParser& parser);
    ~Level() { --parser_.depth_; }

   private:
    ExpressionParser& parser_;
  };

  const Lexeme& peek(std::size_t ahead = 0) const;
  const Lexeme& next();

  /// Whether a name or symbol with this text comes next.
  bool at(std::string_view word, std::size_t ahead = 0) const;
  bool eat(std::string_view word);
  void expect(std::string_view word);
  const std::string& expect_name();
  [[noreturn]] void unexpected(std::string_view expected) const;

  using Rule = Expression (ExpressionParser::*)();

  /// One item, or a tuple of them without parentheses.
  Expression parse_tuple(Rule item = &ExpressionParser::parse_expression);
  Expression parse_expression();
  Expression parse_filter(Expression subject);
  Expression parse_variable();
  Expression make(Expression::Kind kind) const;
  Expression make(Expression::Kind kind, Expression operand) const;

  /// A tuple of expressions that stops before an `if`.
  Expression parse_unconditional_tuple() { return parse_tuple(&ExpressionParser::parse_or); }

  /// What `for`, `set` and `with` assign to.
  Expression parse_target();

  std::map<std::string, Symbol, std::less<>> symbols_;
  std::vector<std::size_t> last_use_;  ///< For each symbol, the position after its latest lexeme.
  std::size_t position_ = 0;

 private:
  struct Spelling {
    std::string_view text;
    Operator meaning;
  };

  void add(Expression& parent, Expression operand) const;
  Expression constant(Value value) const;
  bool at_tuple_end() const;

  Expression parse_logical(Expression::Kind kind, std::string_view word, Rule operand);
  Expression parse_chain(Expression::Kind kind, std::initializer_list<Spelling> spellings,
                         Rule operand);
  Expression parse_or();
  Expression parse_and();
  Expression parse_not();
  Expression parse_comparison();
  Expression parse_sum();
  Expression parse_concatenation();
  Expression parse_product();
  Expression parse_power();
  Expression parse_filtered();
  Expression parse_unary();
  Expression parse_primary();
  Expression parse_number();
  Expression parse_collection(Expression::Kind kind, std::string_view closing);
  Expression parse_postfix(Expression subject);
  Expression parse_attribute(Expression subject);
  Expression parse_subscript(Expression subject);
  Expression parse_call(Expression callee);
  Expression parse_test(Expression subject);
  Expression parse_target_item();
  void parse_arguments(Expression& call);

  std::vector<Lexeme> lexemes_;
  int depth_ = 0;
};

}  // namespace lockstep::jinja
