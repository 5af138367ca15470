#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

namespace lockstep::text {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

bool is_white_space(char32_t code) {
  if ((code >= '\t' && code <= '\r') || code == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc's own ordering is a bubble sort, which is quadratic on a run of marks.
void order_marks(CodePoints& codes) {
  const auto is_starter = [](utf8proc_int32_t code) { return combining_class(code) == 0; };
  for (auto run = codes.begin(); run != codes.end();) {
    run = std::find_if_not(run, codes.end(), is_starter);
    const auto end = std::find_if(run, codes.end(), is_starter);
    if (end - run > 1) {
      std::stable_sort(run, end, [](auto a, auto b) {  //
        return combining_class(a) < combining_class(b);
      });
    }
    run = end;
  }
}

class NormalFormWriter {
 public:
  explicit NormalFormWriter(NormalForm form) {
    int options = UTF8PROC_STABLE;
    if (form == NormalForm::nfkc || form == NormalForm::nfkd) options |= UTF8PROC_COMPAT;
    const bool composed = form == NormalForm::nfc || form == NormalForm::nfkc;
    options_ = utf8proc_option_t(options | (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
  }

  void add(char32_t code) {
    std::array<utf8proc_int32_t, 18> parts{};  // U+FDFA has the longest decomposition.
    const auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), options_, nullptr);
    codes_.insert(codes_.end(), parts.begin(), parts.begin() + count);
  }

  void flush(std::string& out) {
    order_marks(codes_);
    codes_.resize(utf8proc_normalize_utf32(codes_.data(), codes_.size(), options_));
    for (const utf8proc_int32_t code : codes_) append_character(code, out);
    codes_.clear();
  }

 private:
  utf8proc_option_t options_;
  CodePoints codes_;
};

}  // namespace

void append_character(char32_t code, std::string& out) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  out.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data()));
}

std::size_t skip_white_space(std::string_view text, std::size_t offset) {
  while (offset < text.size() && is_white_space(character_at(text, offset).code)) {
    offset += character_at(text, offset).length;
  }
  return offset;
}

std::size_t skip_white_space_back(std::string_view text, std::size_t offset) {
  while (offset > 0 && is_white_space(character_before(text, offset).code)) {
    offset -= character_before(text, offset).length;
  }
  return offset;
}

bool is_word_character(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  const bool joiner = code == 0x200C || code == 0x200D;
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || joiner;
}

std::size_t grapheme_length(std::string_view text) {
  Character last = character_at(text, 0);
  std::size_t end = last.length;
  for (utf8proc_int32_t state = 0; end < text.size(); end += last.length) {
    const Character next = character_at(text, end);
    if (last.code < 0x80 && next.code < 0x80 && last.code != '\r') break;
    if (utf8proc_grapheme_break_stateful(static_cast<utf8proc_int32_t>(last.code),
                                         static_cast<utf8proc_int32_t>(next.code), &state)) {
      break;
    }
    last = next;
  }
  return end;
}

std::string to_lowercase(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  for (std::size_t at = 0; at < text.size();) {
    const auto [code, length] = character_at(text, at);
    append_character(utf8proc_tolower(code), out);
    if (code == U'İ') append_character(0x307, out);  // The one lower case that is two characters.
    at += length;
  }
  return out;
}

std::string to_normal_form(std::string_view text, NormalForm form) {
  const auto is_ascii = [&](std::size_t at) { return at == text.size() || (text[at] & 0x80) == 0; };
  std::string out;
  out.reserve(text.size());
  NormalFormWriter writer(form);
  for (std::size_t at = 0; at < text.size();) {
    // Nothing combines across a border that has ASCII after it.
    if (is_ascii(at) && is_ascii(at + 1)) {
      out += text[at++];
      continue;
    }
    do {
      const auto [code, length] = character_at(text, at);
      // Some versions of utf8proc swallow this vowel after a Hangul syllable.
      if (code == 0x11A7) writer.flush(out);
      writer.add(code);
      at += length;
    } while (!is_ascii(at));
    writer.flush(out);
  }
  return out;
}

}  // namespace lockstep::text
