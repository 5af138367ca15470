// Parses Jinja's statements, and so a whole template.

#include <algorithm>

#include "jinja/parser/expression_parser.h"

namespace lockstep::jinja {
namespace {

class StatementParser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  Program run() {
    Block body = parse_block({});
    return {.body = std::move(body), .symbols = std::move(symbols_)};
  }

 private:
  using Kind = Statement::Kind;
  using Endings = std::initializer_list<std::string_view>;

  void expect_tag_end() {
    if (peek().kind != Lexeme::Kind::tag_end) unexpected("the end of the tag");
    next();
  }

  // Stops at the name of a tag among `endings`, or with none at the end of the template.
  Block parse_block(Endings endings) {
    const Level level(*this);
    for (Block block;;) {
      const Lexeme& lexeme = next();
      Statement statement{.line = lexeme.line};
      if (lexeme.kind == Lexeme::Kind::end) {
        if (endings.size() == 0) return block;
        unexpected(fmt::format("'{}'", *std::rbegin(endings)));
      }
      if (lexeme.kind == Lexeme::Kind::text) {
        statement.expressions.push_back(
            {.line = lexeme.line, .value = String::constant(lexeme.text)});
      } else if (lexeme.kind == Lexeme::Kind::print_begin) {
        statement.expressions.push_back(parse_tuple());
        expect_tag_end();
      } else if (std::any_of(endings.begin(), endings.end(), [&](auto end) { return at(end); })) {
        return block;
      } else {
        parse_statement(statement);
        expect_tag_end();
      }
      block.push_back(std::move(statement));
    }
  }

  // Reads from the end of an opening tag, and gives the name of the tag that ends the body.
  std::string_view parse_body(Statement& statement, Endings endings) {
    eat(":");
    expect_tag_end();
    statement.blocks.push_back(parse_block(endings));
    return next().text;
  }

  void parse_statement(Statement& statement) {
    const std::string& tag = expect_name();
    if (tag == "if") return parse_if(statement);
    if (tag == "for") return parse_for(statement);
    if (tag == "set") return parse_set(statement);
    if (tag == "macro") return parse_macro(statement);
    if (tag == "call") return parse_call_block(statement);
    if (tag == "filter") return parse_filter_block(statement);
    if (tag == "with") return parse_with(statement);
    if (tag == "print") return parse_print(statement);
    if (tag == "generation" || tag == "block") return parse_transparent(statement, tag);
    if (tag == "break" || tag == "continue") {
      if (!in_loop_) syntax_error(statement.line, fmt::format("'{}' is outside a loop", tag));
      statement.kind = tag == "break" ? Kind::break_loop : Kind::continue_loop;
      return;
    }
    for (const std::string_view known : {"include", "import", "from", "extends", "autoescape"}) {
      if (tag != known) continue;
      syntax_error(statement.line, fmt::format("'{}' is not supported in a chat template", tag),
                   ErrorKind::unsupported);
    }
    syntax_error(statement.line, fmt::format("unexpected tag '{:.40}'", tag));
  }

  void parse_if(Statement& statement) {
    statement.kind = Kind::branch;
    std::string_view ending;
    do {
      statement.expressions.push_back(parse_tuple());
      ending = parse_body(statement, {"elif", "else", "endif"});
    } while (ending == "elif");
    if (ending == "else") parse_body(statement, {"endif"});
  }

  void parse_for(Statement& statement) {
    statement.kind = Kind::loop;
    statement.expressions.push_back(parse_target());
    expect("in");
    statement.expressions.push_back(parse_unconditional_tuple());
    if (eat("if")) statement.expressions.push_back(parse_expression());
    statement.recursive = eat("recursive");
    const bool outer = std::exchange(in_loop_, true);
    const std::string_view ending = parse_body(statement, {"else", "endfor"});
    in_loop_ = outer;
    if (ending == "else") parse_body(statement, {"endfor"});
  }

  Expression parse_filters(Expression subject) {
    while (eat("|")) subject = parse_filter(std::move(subject));
    return subject;
  }

  void parse_set(Statement& statement) {
    statement.expressions.push_back(parse_target());
    if (eat("=")) {
      statement.kind = Kind::assign;
      statement.expressions.push_back(parse_tuple());
      return;
    }
    statement.kind = Kind::capture;
    statement.expressions.push_back(parse_filters(make(Expression::Kind::captured)));
    parse_body(statement, {"endset"});
  }

  void parse_filter_block(Statement& statement) {
    statement.kind = Kind::filter;
    statement.expressions.push_back(parse_filters(parse_filter(make(Expression::Kind::captured))));
    parse_body(statement, {"endfilter"});
  }

  void parse_parameters(Statement& statement) {
    expect("(");
    while (!at(")")) {
      const Expression variable = parse_variable();
      statement.parameters.push_back({variable.symbol, variable.value.string()});
      if (eat("=")) statement.parameters.back().fallback = parse_expression();
      if (!eat(",")) break;
    }
    expect(")");
  }

  void parse_macro_body(Statement& statement, std::string_view ending) {
    const std::size_t start = position_;
    const bool outer = std::exchange(in_loop_, false);
    parse_body(statement, {ending});
    in_loop_ = outer;
    const auto reads = [&](Symbol symbol) {
      return last_use_[symbol] > start &&
             std::none_of(statement.parameters.begin(), statement.parameters.end(),
                          [&](const Parameter& parameter) { return parameter.symbol == symbol; });
    };
    statement.reads_varargs = reads(kVarargsSymbol);
    statement.reads_kwargs = reads(kKwargsSymbol);
    statement.reads_caller = reads(kCallerSymbol);
  }

  void parse_macro(Statement& statement) {
    statement.kind = Kind::macro;
    statement.expressions.push_back(parse_variable());
    parse_parameters(statement);
    parse_macro_body(statement, "endmacro");
  }

  void parse_call_block(Statement& statement) {
    statement.kind = Kind::call_block;
    if (at("(")) parse_parameters(statement);
    statement.expressions.push_back(parse_expression());
    if (statement.expressions[0].kind != Expression::Kind::call) {
      syntax_error(statement.line, "'call' needs a call");
    }
    parse_macro_body(statement, "endcall");
  }

  void parse_with(Statement& statement) {
    statement.kind = Kind::scope;
    while (peek().kind != Lexeme::Kind::tag_end) {
      if (!statement.expressions.empty()) expect(",");
      statement.expressions.push_back(parse_target());
      expect("=");
      statement.expressions.push_back(parse_expression());
    }
    parse_body(statement, {"endwith"});
  }

  void parse_print(Statement& statement) {
    do {
      statement.expressions.push_back(parse_expression());
    } while (eat(","));
  }

  // `generation` marks text for training, and `block` for inheritance. Here they only print it.
  void parse_transparent(Statement& statement, const std::string& tag) {
    statement.kind = Kind::scope;
    const std::string name = tag == "block" ? expect_name() : "";
    eat("scoped");
    parse_body(statement, {"end" + tag});
    eat(name);
  }

  bool in_loop_ = false;
};

}  // namespace

Program parse_template(std::string_view source) {
  return StatementParser(split_template(source)).run();
}

}  // namespace lockstep::jinja
