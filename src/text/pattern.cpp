#include "text/pattern.h"

#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>

#include "base/error.h"
#include "text/pattern_dialect.h"
#include "text/unicode.h"

namespace lockstep::text {
namespace {

constexpr std::size_t kMaxPatternBytes = 1 << 16;

// Backtracking allowed for one match, and the memory for it. Both grow with the text, so that
// only a pattern that is far from linear meets them.
constexpr std::uint64_t kBaseMatchSteps = 10'000'000;
constexpr std::uint64_t kMatchStepsPerByte = 64;
constexpr std::size_t kBaseJitStackBytes = 1 << 20;
constexpr std::size_t kJitStackBytesPerByte = 128;

std::string pcre2_message(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

struct Pattern::Code {
  std::shared_ptr<pcre2_code> compiled;
};

Pattern Pattern::regex(std::string_view source) {
  if (source.size() > kMaxPatternBytes) {
    fail(ErrorKind::limit_exceeded, "a pattern has {} bytes; the limit is {}", source.size(),
         kMaxPatternBytes);
  }
  Pattern pattern;
  for (const char byte : source) {
    pattern.source_ += byte == '\r' ? "\\r" : byte == '\n' ? "\\n" : std::string(1, byte);
  }
  const std::string translated = "(*LF)" + translate_pattern(pattern.source_);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* compiled =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, nullptr);
  if (error == PCRE2_ERROR_HEAP_FAILED) throw std::bad_alloc();
  if (compiled == nullptr) {
    fail(ErrorKind::unsupported, "cannot compile the pattern {:.200}: {}", pattern.source_,
         pcre2_message(error));
  }
  // Where the system forbids generated code, this fails and PCRE2 interprets.
  pcre2_jit_compile(compiled, PCRE2_JIT_COMPLETE);
  pattern.code_ = std::make_shared<Code>(Code{{compiled, pcre2_code_free}});
  return pattern;
}

Pattern Pattern::literal(std::string_view text) {
  Pattern pattern;
  pattern.source_ = text;
  return pattern;
}

struct Matches::Search {
  std::optional<std::string> swapped;
  std::shared_ptr<pcre2_match_data> data;
  std::shared_ptr<pcre2_match_context> context;  // Null until a match needs more room.
  std::shared_ptr<pcre2_jit_stack> stack;

  void make_room(std::size_t text_bytes) {
    const std::size_t stack_bytes = kBaseJitStackBytes + kJitStackBytesPerByte * text_bytes;
    const std::uint64_t steps = kBaseMatchSteps + kMatchStepsPerByte * text_bytes;
    context.reset(pcre2_match_context_create(nullptr), pcre2_match_context_free);
    if (!context) throw std::bad_alloc();
    // The stack is address space until it is touched.
    stack.reset(pcre2_jit_stack_create(stack_bytes, stack_bytes, nullptr), pcre2_jit_stack_free);
    if (!stack) throw std::bad_alloc();
    pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
    pcre2_set_match_limit(context.get(), std::min<std::uint64_t>(steps, UINT32_MAX));
  }
};

Matches::Matches(const Pattern& pattern, std::string_view text) : pattern_(pattern), text_(text) {
  if (pattern.is_literal()) return;
  search_ = std::make_unique<Search>();
  search_->data.reset(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!search_->data) throw std::bad_alloc();
  search_->swapped = with_stand_ins(text);
  if (search_->swapped) text_ = *search_->swapped;
}

Matches::~Matches() = default;

std::optional<Range> Matches::find(std::size_t from) {
  if (pattern_.is_literal()) {
    const std::size_t begin = text_.find(pattern_.source_, from);
    if (begin == std::string_view::npos) return std::nullopt;
    return Range{begin, begin + pattern_.source_.size()};
  }
  const auto match = [&] {
    return pcre2_match(pattern_.code_->compiled.get(), reinterpret_cast<PCRE2_SPTR>(text_.data()),
                       text_.size(), from, PCRE2_NO_UTF_CHECK, search_->data.get(),
                       search_->context.get());
  };
  int result = match();
  if (result < PCRE2_ERROR_NOMATCH && !search_->context) {
    search_->make_room(text_.size());
    result = match();
  }
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result == PCRE2_ERROR_NOMEMORY) throw std::bad_alloc();
  if (result < 0) {
    fail(ErrorKind::limit_exceeded, "the tokenizer's pattern {:.200} failed on {} bytes: {}",
         pattern_.source_, text_.size(), pcre2_message(result));
  }
  const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(search_->data.get());
  return Range{offsets[0], offsets[1]};
}

std::optional<Range> Matches::next() {
  if (text_.empty()) return std::nullopt;
  std::optional<Range> found = find(offset_);
  // An empty match does not count where the previous match ended.
  if (found && matched_ && found->end == offset_) {
    if (offset_ == text_.size()) return std::nullopt;
    found = find(offset_ + character_at(text_, offset_).length);
  }
  if (found) {
    offset_ = found->end;
    matched_ = true;
  }
  return found;
}

}  // namespace lockstep::text
