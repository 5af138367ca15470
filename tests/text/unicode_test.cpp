// Holds the Unicode tables and algorithms to utf8proc where that is at Unicode 15.0, and on every
// system to hashes of the same results.
#include "text/unicode.h"

#include <gtest/gtest.h>

#ifdef HAS_UTF8PROC
#include <utf8proc.h>
#endif

#include <cstdint>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

#include "base/utf8.h"
#include "text/characters.h"

namespace lockstep::text {
namespace {

constexpr char32_t kPastUnicode = 0x110000;
constexpr NormalForm kForms[] = {NormalForm::nfc, NormalForm::nfd, NormalForm::nfkc,
                                 NormalForm::nfkd};

struct Digest {
  std::uint64_t value = 0;

  void add(std::uint64_t number) {
    value = (value + number + 1) * 0x9E3779B97F4A7C15U;
    value ^= value >> 32;
  }

  void add(const std::string& text) {
    for (const char* byte = text.data(); byte != text.data() + text.size(); ++byte) {
      add(static_cast<unsigned char>(*byte));
    }
    add(text.size());
  }
};

struct Properties {
  int category, combining, grapheme;
  bool raised_or_lowered;
  char32_t lower, upper, title;

  bool operator==(const Properties&) const = default;
};

Properties properties_of(char32_t code) {
  return {static_cast<int>(category_of(code)),
          combining_class(code),
          static_cast<int>(grapheme_class(code)),
          is_superscript_or_subscript(code),
          simple_lowercase(code),
          simple_uppercase(code),
          simple_titlecase(code)};
}

/// The characters that are assigned, other than surrogates and those for private use.
std::vector<char32_t> public_characters() {
  std::vector<char32_t> codes;
  for (const auto& [first, last, category] : category_runs()) {
    if (category == Category::cn || category >= Category::cs) continue;
    for (char32_t code = first; code <= last; ++code) codes.push_back(code);
  }
  return codes;
}

/// Every public character in order, and then short random texts of characters that interact.
std::vector<std::string> sample_texts() {
  std::vector<std::string> texts;
  std::vector<std::u32string> pools(static_cast<int>(GraphemeClass::pictographic) + 1);
  std::u32string marks, composites;
  std::size_t count = 0;
  for (const char32_t code : public_characters()) {
    if (count++ % 512 == 0) texts.emplace_back();
    append_character(code, texts.back());
    pools[static_cast<int>(grapheme_class(code))] += code;
    if (combining_class(code) != 0) marks += code;
    std::u32string parts;
    append_decomposition(code, Equivalence::canonical, parts);
    if (parts.size() > 1 && (code < 0xAC00 || code > 0xD7A3 || code % 64 == 0)) composites += code;
  }
  pools.insert(pools.end(), {marks, composites, U"aeouAU <=\u0300\u0301\u0308\u0323\u0338\u0345",
                             U"\u1100\u1161\u11A7\u11A8\u11C2\u11C3\uAC00\uAC01",
                             U"\U0001F468\u200D\uFE0F\U0001F1E9\U0001FAFF\U000E0080"});
  std::mt19937 random(15);
  const auto pick = [&](const auto& from) -> const auto& { return from[random() % from.size()]; };
  for (int round = 0; round < 10'000; ++round) {
    std::u32string codes;
    if (round % 2 == 0) append_decomposition(pick(composites), Equivalence::canonical, codes);
    const std::u32string* const chosen[] = {&pick(pools), &pick(pools), &pick(pools)};
    for (auto left = 1 + random() % 8; left > 0; --left) {
      const char32_t code = pick(*chosen[random() % 3]);
      codes.insert(random() % (codes.size() + 1), 1, code);
    }
    texts.emplace_back();
    for (const char32_t code : codes) append_character(code, texts.back());
  }
  return texts;
}

std::vector<std::size_t> grapheme_starts(std::string_view text) {
  std::vector<std::size_t> starts;
  for (std::size_t at = 0; at < text.size(); at += grapheme_length(text.substr(at))) {
    starts.push_back(at);
  }
  return starts;
}

/// Every string of four of the bytes at which the rules of UTF-8 change.
std::vector<std::string> border_bytes() {
  const std::string leads = "\x7F\x80\xC1\xC2\xDF\xE0\xE1\xEC\xED\xEE\xEF\xF0\xF1\xF3\xF4\xF5\xFF";
  const std::string seconds = "\x7F\x80\x8F\x90\x9F\xA0\xBF\xC0\xC2";
  const std::string others = "\x7F\x80\xBF\xC0";
  std::vector<std::string> texts;
  for (const char lead : leads) {
    for (const char second : seconds) {
      for (const char third : others) {
        for (const char fourth : others) texts.push_back({lead, second, third, fourth});
      }
    }
  }
  return texts;
}

TEST(Unicode, PropertiesAreFixed) {
  Digest digest;
  for (char32_t code = 0; code <= kPastUnicode; ++code) {
    const Properties found = properties_of(code);
    digest.add(found.category << 16 | found.combining << 8 | found.grapheme << 1 |
               static_cast<int>(found.raised_or_lowered));
    digest.add(std::uint64_t{found.lower} << 42 | std::uint64_t{found.upper} << 21 | found.title);
  }
  for (const char32_t code : public_characters()) {
    for (const char32_t part : fold_case(code)) digest.add(part);
  }
  EXPECT_EQ(digest.value, 0x9493548EED5160DDU);
}

TEST(Unicode, NormalFormsAndGraphemesAreFixed) {
  Digest digest;
  for (const std::string& text : sample_texts()) {
    for (const NormalForm form : kForms) digest.add(to_normal_form(text, form));
    for (const std::size_t start : grapheme_starts(text)) digest.add(start);
  }
  for (const std::string& bytes : border_bytes()) digest.add(valid_utf8_length(bytes));
  EXPECT_EQ(digest.value, 0x61D16F10338A3EC3U);
}

#ifdef HAS_UTF8PROC

class UnicodeReference : public testing::Test {
  void SetUp() override {
    const std::string version = utf8proc_unicode_version();
    if (version != "15.0.0") GTEST_SKIP() << "utf8proc is at Unicode " << version << ", not 15.0";
  }
};

const utf8proc_uint8_t* unsigned_bytes(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

TEST_F(UnicodeReference, HasTheSameProperties) {
  // These are in the order of GraphemeClass.
  const int bounds[] = {UTF8PROC_BOUNDCLASS_OTHER,
                        UTF8PROC_BOUNDCLASS_CR,
                        UTF8PROC_BOUNDCLASS_LF,
                        UTF8PROC_BOUNDCLASS_CONTROL,
                        UTF8PROC_BOUNDCLASS_EXTEND,
                        UTF8PROC_BOUNDCLASS_ZWJ,
                        UTF8PROC_BOUNDCLASS_REGIONAL_INDICATOR,
                        UTF8PROC_BOUNDCLASS_PREPEND,
                        UTF8PROC_BOUNDCLASS_SPACINGMARK,
                        UTF8PROC_BOUNDCLASS_L,
                        UTF8PROC_BOUNDCLASS_V,
                        UTF8PROC_BOUNDCLASS_T,
                        UTF8PROC_BOUNDCLASS_LV,
                        UTF8PROC_BOUNDCLASS_LVT,
                        UTF8PROC_BOUNDCLASS_EXTENDED_PICTOGRAPHIC};
  for (utf8proc_int32_t code = 0; code <= 0x110000; ++code) {
    const utf8proc_property_t& known = *utf8proc_get_property(code);
    Properties found = properties_of(code);
    found.grapheme = bounds[found.grapheme];
    const Properties expected{known.category,
                              known.combining_class,
                              static_cast<int>(known.boundclass),
                              known.decomp_type == UTF8PROC_DECOMP_TYPE_SUPER ||
                                  known.decomp_type == UTF8PROC_DECOMP_TYPE_SUB,
                              static_cast<char32_t>(utf8proc_tolower(code)),
                              static_cast<char32_t>(utf8proc_toupper(code)),
                              static_cast<char32_t>(utf8proc_totitle(code))};
    if (found != expected) FAIL() << "U+" << std::hex << code;
  }
  for (const auto& [first, last, category] : category_runs()) {
    ASSERT_EQ(category_name(category), utf8proc_category_string(first));
    ASSERT_EQ(category_name(category), utf8proc_category_string(last));
  }
  for (const char32_t code : public_characters()) {
    utf8proc_int32_t parts[4];
    const auto count = utf8proc_decompose_char(code, parts, 4, UTF8PROC_CASEFOLD, nullptr);
    if (fold_case(code) != std::u32string(parts, parts + count)) {
      FAIL() << "the folding of U+" << std::hex << std::uint32_t{code};
    }
  }
}

std::string reference_form(std::string_view text, NormalForm form) {
  // utf8proc 2.8 wrongly drops U+11A7 after a syllable. Nothing combines with it, so cut there.
  if (const std::size_t cut = text.find("\xE1\x86\xA7", 1); cut != std::string_view::npos) {
    return reference_form(text.substr(0, cut), form) + reference_form(text.substr(cut), form);
  }
  const bool composed = form == NormalForm::nfc || form == NormalForm::nfkc;
  int options = UTF8PROC_STABLE | (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE);
  if (form == NormalForm::nfkc || form == NormalForm::nfkd) options |= UTF8PROC_COMPAT;
  utf8proc_uint8_t* mapped = nullptr;
  const auto length = utf8proc_map(unsigned_bytes(text), std::ssize(text), &mapped,
                                   static_cast<utf8proc_option_t>(options));
  std::string result(reinterpret_cast<const char*>(mapped), length);
  std::free(mapped);
  return result;
}

// Each cluster is read from a fresh state, as the tokenizer reads it.
std::vector<std::size_t> reference_starts(std::string_view text) {
  std::vector<std::size_t> starts;
  utf8proc_int32_t last = 0, next = 0, state = 0;
  for (std::size_t at = 0, length = 0; at < text.size(); at += length, last = next) {
    length = utf8proc_iterate(unsigned_bytes(text) + at, std::ssize(text.substr(at)), &next);
    if (at == 0 || utf8proc_grapheme_break_stateful(last, next, &state)) {
      starts.push_back(at);
      state = 0;
    }
  }
  return starts;
}

TEST_F(UnicodeReference, HasTheSameNormalFormsAndGraphemes) {
  for (const std::string& text : sample_texts()) {
    for (const NormalForm form : kForms) {
      ASSERT_EQ(to_normal_form(text, form), reference_form(text, form)) << text;
    }
    ASSERT_EQ(grapheme_starts(text), reference_starts(text)) << testing::PrintToString(text);
  }
}

TEST_F(UnicodeReference, AcceptsTheSameBytes) {
  for (const std::string& bytes : border_bytes()) {
    for (utf8proc_ssize_t size = 1; size <= 4; ++size) {
      utf8proc_ssize_t valid = 0;
      for (utf8proc_int32_t code = 0; valid < size;) {
        const auto length = utf8proc_iterate(unsigned_bytes(bytes) + valid, size - valid, &code);
        if (length < 0) break;
        valid += length;
      }
      ASSERT_EQ(valid_utf8_length(std::string_view(bytes).substr(0, size)),
                static_cast<std::size_t>(valid))
          << testing::PrintToString(bytes);
    }
  }
}

#else

TEST(UnicodeReference, IsInstalled) {
  GTEST_SKIP() << "this build has no utf8proc to compare with";
}

#endif

}  // namespace
}  // namespace lockstep::text
