// Jinja, for chat templates. parser/ turns a source into a syntax tree (syntax.h), and the
// Interpreter walks it with Python's values (value.h) and the builtins/. Every string records which
// of its bytes the template wrote and which came from the caller, so that a message cannot forge a
// control token. All work and memory are counted, since templates come with downloads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace lockstep::jinja {

/// Who wrote a piece of text. Only trusted text may yield control tokens.
enum class Origin : bool { caller, trusted };

/// UTF-8 text that knows the origin of each of its bytes.
class MarkedText {
 public:
  struct Range {
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  MarkedText() = default;
  MarkedText(std::string_view text, Origin origin) { append(text, origin); }

  const std::string& str() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }

  /// The caller's bytes: ascending, never empty and never adjacent. All others are trusted.
  const std::vector<Range>& caller_ranges() const { return caller_; }

  /// Trusted only if every byte of [begin, end) is.
  Origin origin(std::size_t begin, std::size_t end) const;

  void append(std::string_view text, Origin origin);
  void append(const MarkedText& other) { append(other, 0, other.size()); }

  /// Appends bytes [begin, end) of another text.
  void append(const MarkedText& other, std::size_t begin, std::size_t end);
  MarkedText slice(std::size_t begin, std::size_t end) const;

 private:
  void mark(std::size_t begin, std::size_t end);

  std::string bytes_;
  std::vector<Range> caller_;
};

struct Program;

constexpr std::size_t kMaxTemplateBytes = std::size_t{4} << 20;
constexpr int kMaxSyntaxDepth = 100;       ///< Blocks and expressions inside each other.
constexpr int kMaxEvaluationDepth = 1000;  ///< The same, through all the macro calls under way.

/// What one rendering may spend.
struct Limits {
  std::size_t text_bytes = std::size_t{256} << 20;  ///< The output, and any one string.
  std::size_t memory_bytes = std::size_t{1} << 30;  ///< All the values alive at one time.
  std::uint64_t steps = 100'000'000;                ///< A step is an operation or 64 bytes of work.
};

struct RenderOptions {
  /// What strftime_now() reads, in seconds since 1970 UTC.
  std::int64_t time = 0;

  /// The strings of the context that count as the template's own text: those for which this is
  /// true. `key` is the variable or object member that holds the string, `depth` is 0 for a
  /// variable, and 2 for a member of an object in a list. Null trusts none.
  std::function<bool(std::string_view key, int depth, std::string_view text)> trusts;

  Limits limits;

  /// `{% set x.key = value %}` on a dict gives the variable a changed copy. Jinja2 refuses it.
  bool assigns_into_dicts = false;
};

/// A Jinja template, with the settings and additions that transformers gives chat templates.
/// Immutable: copies are cheap, and any threads may share one.
class Template {
 public:
  /// A syntax error is an invalid_argument Error that gives `name` and the line.
  explicit Template(std::string_view source, std::string_view name = "chat template");

  /// `context` is a JSON object of variables. A failure, raise_exception() included, is an
  /// invalid_argument or limit_exceeded Error that gives the line.
  MarkedText render(const Json& context, const RenderOptions& options = {}) const;

  /// Whether the template reads a variable of this name anywhere.
  bool mentions(std::string_view variable) const;

 private:
  std::shared_ptr<const Program> program_;
};

/// SOURCE_DATE_EPOCH if it is set, or else the present, in seconds since 1970 UTC.
std::int64_t current_time();

}  // namespace lockstep::jinja
