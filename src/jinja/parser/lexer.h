// Splits a template into text, tags and the words inside the tags.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lockstep/error.h"

namespace lockstep::jinja {

struct Lexeme {
  enum class Kind {
    text,
    print_begin,  ///< {{
    block_begin,  ///< {%
    tag_end,      ///< }} or %}
    name,
    string,   ///< With its escapes decoded.
    integer,  ///< Without underscores, as is a float.
    floating,
    symbol,
    end,
  };

  Kind kind;
  std::string text;
  int line;
};

/// Splits a template, applying whitespace control with trim_blocks and lstrip_blocks on. The last
/// lexeme is an `end`. `source` is valid UTF-8.
std::vector<Lexeme> split_template(std::string_view source);

/// Throws "line N: problem".
[[noreturn]] void syntax_error(int line, std::string_view problem,
                               ErrorKind kind = ErrorKind::invalid_argument);

}  // namespace lockstep::jinja
