#include "chat/reply/values.h"

#include <fmt/format.h>

#include "chat/strings.h"

namespace lockstep::chat {

void append_escaped(char byte, std::string& out) {
  if (const auto at = std::string_view("\"\\\n\r\t").find(byte); at != std::string_view::npos) {
    out += {'\\', "\"\\nrt"[at]};
  } else if (static_cast<unsigned char>(byte) < 0x20) {
    out += fmt::format("\\u{:04x}", static_cast<int>(byte));
  } else {
    out += byte;
  }
}

void JsonTranscoder::push(char byte, std::string& out) {
  std::string coded;
  bool at_delimiter = false;
  if (quote_ == Quote::none || quote_ == Quote::delimiter) {
    at_delimiter = delimiters_.push(syntax_->string_delimiter, byte, coded).has_value();
  } else {
    coded = byte;
  }
  std::string text;
  tokens_->append_decoded(coded, text);
  for (const char one : text) push_text(one, out);
  if (!at_delimiter) return;
  quote_ = quote_ == Quote::none ? Quote::delimiter : Quote::none;
  expects_key_ = false;
  out += '"';
}

void JsonTranscoder::finish(std::string& out) {
  out += word_ == "True" ? "true" : word_ == "False" ? "false" : word_ == "None" ? "null" : word_;
  word_.clear();
}

void JsonTranscoder::push_text(char byte, std::string& out) {
  if (quote_ == Quote::delimiter) return append_escaped(byte, out);
  if (quote_ != Quote::none) return push_quoted(byte, out);
  const bool in_bare_key =
      expects_key_ && syntax_->bare_keys && (!word_.empty() || (!is_space(byte) && byte != '}'));
  if (!in_bare_key) return push_structure(byte, out);
  if (byte != ':') return append_escaped(byte, word_);
  out += fmt::format("\"{}\":", trim(word_));
  word_.clear();
  expects_key_ = false;
}

void JsonTranscoder::push_quoted(char byte, std::string& out) {
  if (std::exchange(after_backslash_, false)) {
    if (byte != '\'') out += '\\';
    out += byte;
  } else if (byte == '\\') {
    after_backslash_ = true;
  } else if (byte == static_cast<char>(quote_)) {
    quote_ = Quote::none;
    out += '"';
  } else {
    append_escaped(byte, out);
  }
}

void JsonTranscoder::push_structure(char byte, std::string& out) {
  if (!is_space(byte) && std::string_view("{}[],:\"'").find(byte) == std::string_view::npos) {
    word_ += byte;
    return;
  }
  finish(out);
  out += byte == '\'' ? '"' : byte;
  if (is_space(byte)) return;
  if (byte == '"' || byte == '\'') quote_ = static_cast<Quote>(byte);
  if (byte == '{' || byte == '[') containers_ += byte;
  if ((byte == '}' || byte == ']') && !containers_.empty()) containers_.pop_back();
  expects_key_ = byte == '{' || (byte == ',' && containers_.ends_with('{'));
}

}  // namespace lockstep::chat
