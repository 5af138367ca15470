#include "text/ecma_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <string>

#include "base/error.h"

namespace lockstep::text {
namespace {

template <class T>
std::unique_ptr<T, void (*)(T*)> own_pcre2(T* object, void (*release)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

std::string pcre2_reason(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

PCRE2_SPTR pcre2_bytes(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

}  // namespace

std::size_t next_character(std::string_view text, std::size_t at) {
  while (at < text.size() && (static_cast<unsigned char>(text[at]) & 0xc0) == 0x80) ++at;
  return std::min(at, text.size());
}

struct EcmaPattern::Code {
  using MatchData = std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)>;

  MatchData make_data() const {
    return own_pcre2(pcre2_match_data_create_from_pattern(compiled.get(), nullptr),
                     pcre2_match_data_free);
  }

  /// Returns the number of groups, PCRE2_ERROR_NOMATCH or PCRE2_ERROR_PARTIAL.
  int match(std::string_view text, std::size_t from, std::uint32_t options,
            const MatchData& data) const {
    const int result = pcre2_match(compiled.get(), pcre2_bytes(text), text.size(), from,
                                   PCRE2_NOTEMPTY | options, data.get(), limits.get());
    if (result == PCRE2_ERROR_NOMEMORY) throw std::bad_alloc();
    if (result < 0 && result != PCRE2_ERROR_NOMATCH && result != PCRE2_ERROR_PARTIAL) {
      fail(ErrorKind::limit_exceeded, "{} gave up: {}", name, pcre2_reason(result));
    }
    return result;
  }

  std::string name;  // for errors
  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> compiled;
  std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> limits;
};

EcmaPattern::EcmaPattern(std::string_view source, std::string_view field, Case letter_case) {
  constexpr std::uint32_t kEcmaScript =
      PCRE2_ALT_BSUX | PCRE2_ALLOW_EMPTY_CLASS | PCRE2_MATCH_UNSET_BACKREF | PCRE2_DOLLAR_ENDONLY;
  constexpr std::uint32_t kText = PCRE2_UTF | PCRE2_MATCH_INVALID_UTF | PCRE2_NEVER_BACKSLASH_C;
  constexpr std::uint32_t kMaxSteps = 1'000'000;
  constexpr std::uint32_t kMaxHeapKib = 64 << 10;

  std::string name = fmt::format("{} \"{:.200}\"", field, source);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* compiled =
      pcre2_compile(pcre2_bytes(source), source.size(),
                    kEcmaScript | kText | (letter_case == Case::insensitive ? PCRE2_CASELESS : 0),
                    &error, &offset, nullptr);
  if (compiled == nullptr) {
    if (error == PCRE2_ERROR_HEAP_FAILED) throw std::bad_alloc();
    fail(ErrorKind::invalid_argument, "{} is not a valid pattern: {} at byte {}", name,
         pcre2_reason(error), offset);
  }
  code_ = std::make_shared<Code>(
      Code{std::move(name), own_pcre2(compiled, pcre2_code_free),
           own_pcre2(pcre2_match_context_create(nullptr), pcre2_match_context_free)});
  pcre2_set_match_limit(code_->limits.get(), kMaxSteps);
  pcre2_set_heap_limit(code_->limits.get(), kMaxHeapKib);
}

std::optional<EcmaPattern::Match> EcmaPattern::search(std::string_view text,
                                                      std::size_t from) const {
  const Code::MatchData data = code_->make_data();
  const int groups = code_->match(text, from, 0, data);
  if (groups == PCRE2_ERROR_NOMATCH) return std::nullopt;
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data.get());
  for (int group = 1; group < groups; ++group) {
    if (bounds[2 * group] < bounds[2 * group + 1])
      return Match{bounds[0], bounds[1], bounds[2 * group]};
  }
  return Match{bounds[0], bounds[1], bounds[0]};
}

std::size_t EcmaPattern::first_undecided(std::string_view text, std::size_t from) const {
  const Code::MatchData data = code_->make_data();
  while (from < text.size()) {
    const int result = code_->match(text, from, PCRE2_PARTIAL_HARD, data);
    if (result == PCRE2_ERROR_NOMATCH) break;
    const std::size_t start = pcre2_get_ovector_pointer(data.get())[0];
    if (result == PCRE2_ERROR_PARTIAL) return start;
    // No more text can change this match, so look past it.
    from = next_character(text, std::max(from, start) + 1);
  }
  return text.size();
}

}  // namespace lockstep::text
