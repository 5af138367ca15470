#include "formats/json_file.h"

#include <string_view>

namespace lockstep {

std::string respell_infinities(std::string text) {
  constexpr std::string_view kWord = "Infinity";
  if (text.find(kWord) == std::string::npos) return text;
  std::string result;
  std::size_t copied = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (text[i] == '\\') ++i;
    } else if (text.compare(i, kWord.size(), kWord) == 0) {
      result.append(text, copied, i - copied).append(R"({"__float__": "Infinity"})");
      copied = i + kWord.size();
    }
  }
  result.append(text, copied);
  return result;
}

}  // namespace lockstep
