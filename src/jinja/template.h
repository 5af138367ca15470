#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/json.h"
#include "jinja/marked_text.h"

namespace lockstep::jinja {

struct Program;

constexpr std::size_t kMaxTemplateBytes = std::size_t{4} << 20;
constexpr int kMaxSyntaxDepth = 100;       ///< Blocks and expressions inside each other.
constexpr int kMaxEvaluationDepth = 1000;  ///< The same, through all the macro calls under way.

/// What one rendering may spend. Templates come with downloaded models, so none is relied on.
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
