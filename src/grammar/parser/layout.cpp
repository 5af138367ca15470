#include "grammar/parser/layout.h"

#include <algorithm>
#include <optional>

namespace lockstep::grammar {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;

std::string_view indent_of_line(std::string_view text, std::size_t inside) {
  const std::string_view line = text.substr(text.rfind('\n', inside) + 1);
  return line.substr(0, line.find_first_not_of(" \t"));
}

/// What each level adds to the indentation, if `text` puts members on lines of their own.
std::optional<std::string_view> indent_step(std::string_view text) {
  const std::size_t brace = text.rfind("{\n");
  const std::size_t member = text.find_first_not_of(" \t\n", brace == kNowhere ? brace : brace + 1);
  if (member == kNowhere) return text.find('\n') == kNowhere ? std::nullopt : std::optional("  ");
  const std::string_view inner = indent_of_line(text, member);
  return inner.substr(std::min(inner.size(), indent_of_line(text, brace).size()));
}

bool last_line_is_open(std::string_view text) {
  int depth = 0;
  for (const char byte : text.substr(text.rfind('\n') + 1)) {
    if (byte == '{' || byte == '[') ++depth;
    if (byte == '}' || byte == ']') depth = std::max(depth - 1, 0);
  }
  return depth > 0;
}

/// The whole gap between `text`, which does not end in whitespace, and `next`.
std::string usual_gap(std::string_view text, char next) {
  if (next == ':' || next == ',') return "";
  const std::size_t colon = text.substr(0, text.size() - 1).rfind("\":");
  std::string space = colon == kNowhere || text[colon + 2] == ' ' ? " " : "";
  if (text.back() == ':') return space;
  const auto step = indent_step(text);
  std::string line = "\n" + std::string(indent_of_line(text, text.size() - 1));
  if (text.back() == '{' || text.back() == '[') return step ? line + std::string(*step) : "";
  if (!step || last_line_is_open(text)) return text.back() == ',' ? space : "";
  if (text.back() == ',') return line;
  return line.substr(0, line.size() - std::min(step->size(), line.size() - 1));
}

}  // namespace

std::string guess_layout(std::string_view text, const ByteSet& next_bytes) {
  const std::size_t length = text.find_last_not_of(" \t\n\r") + 1;
  if (length == 0 || !next_bytes.covers(kWhitespaceBytes) || !next_bytes.ascii()) return "";
  const std::string_view written = text.substr(length);
  text = text.substr(0, length);
  ByteSet marks = next_bytes & ~kWhitespaceBytes;
  if (text.back() == '{' || text.back() == '[') {
    const ByteSet filled = marks & ~ByteSet::of("}]");  // Few containers are empty.
    if (!filled.empty()) marks = filled;
  }
  const auto mark = marks.only();
  // Vocabularies keep the space before a number apart from it, so that much can be guessed.
  const bool number = text.back() == ':' && (kDigitBytes | ByteSet::of("-")).covers(marks);
  if (!mark && !number) return "";
  const std::string gap = usual_gap(text, static_cast<char>(mark.value_or('0')));
  const std::string guess = gap.starts_with(written) ? gap.substr(written.size()) : "";
  return mark ? guess + static_cast<char>(*mark) : guess;
}

}  // namespace lockstep::grammar
