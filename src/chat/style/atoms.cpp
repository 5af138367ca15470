// Cuts markup into atoms.

#include "chat/style/atoms.h"

#include <algorithm>
#include <cstddef>

#include "chat/strings.h"

namespace lockstep::chat {
namespace {

bool is_word_byte(char byte) { return is_letter(byte) || byte == '_' || (byte & 0x80) != 0; }
bool is_digit_byte(char byte) { return byte >= '0' && byte <= '9'; }
bool is_capital_tag_byte(char byte) {
  return (byte >= 'A' && byte <= 'Z') || byte == '_' || byte == '/';
}
bool is_angle_tag_byte(char byte) { return !is_space(byte) && !contains("<>{\"", {&byte, 1}); }

/// The size of the first byte, and of the bytes of one class that follow it.
std::size_t run_size(std::string_view text, bool (*belongs)(char)) {
  return std::find_if_not(text.begin() + 1, text.end(), belongs) - text.begin();
}

std::size_t atom_size(std::string_view text) {
  const auto enclosed = [&](bool (*belongs)(char), char close) -> std::size_t {
    const std::size_t size = run_size(text, belongs);
    return size > 1 && text.substr(size).starts_with(close) ? size + 1 : 1;
  };
  if (text.front() == '<') {
    return std::max(run_size(text, is_angle_tag_byte), enclosed(is_angle_tag_byte, '>'));
  }
  if (text.front() == '[') return enclosed(is_capital_tag_byte, ']');
  if (text.front() == '{') return enclosed(is_word_byte, '}');
  for (const auto belongs : {is_word_byte, is_digit_byte, is_space}) {
    if (belongs(text.front())) return run_size(text, belongs);
  }
  return 1;
}

}  // namespace

std::vector<std::string_view> split_atoms(std::string_view text) {
  std::vector<std::string_view> atoms;
  for (; !text.empty(); text.remove_prefix(atoms.back().size())) {
    atoms.push_back(text.substr(0, atom_size(text)));
  }
  return atoms;
}

bool starts_with_tag(std::string_view text) {
  return (text.starts_with('<') || text.starts_with('[')) && atom_size(text) > 1;
}

std::string_view common_start(std::string_view text, std::string_view other) {
  const std::vector<std::string_view> ours = split_atoms(text);
  const std::vector<std::string_view> theirs = split_atoms(other);
  const auto first = std::mismatch(ours.begin(), ours.end(), theirs.begin(), theirs.end()).first;
  return first == ours.end() ? text : text.substr(0, first->data() - text.data());
}

std::string_view common_end(std::string_view text, std::string_view other) {
  const std::vector<std::string_view> ours = split_atoms(text);
  const std::vector<std::string_view> theirs = split_atoms(other);
  const auto last = std::mismatch(ours.rbegin(), ours.rend(), theirs.rbegin(), theirs.rend()).first;
  return last == ours.rend() ? text : text.substr(last->data() + last->size() - text.data());
}

}  // namespace lockstep::chat
