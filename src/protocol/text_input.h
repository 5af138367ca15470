// A custom tool takes one text. The model writes it as the arguments {"input": text}, and OpenAI's
// clients get and send the text alone.

#pragma once

#include <string>
#include <string_view>

namespace lockstep::protocol {

std::string text_input_arguments(const std::string& text);

/// Takes the text out of such arguments, which may arrive in pieces and may never end.
class TextInputDecoder {
 public:
  /// Returns the text that this piece completes.
  std::string add(std::string_view piece);

 private:
  enum class Place { before_value, before_quote, inside, after };

  Place place_ = Place::before_value;
  std::string escape_;  // the start of an escape, or of a pair of them, whose end has not come
};

}  // namespace lockstep::protocol
