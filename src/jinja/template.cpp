#include "jinja/template.h"

#include <charconv>
#include <chrono>
#include <cstdlib>

#include "base/utf8.h"
#include "jinja/interpreter.h"

namespace lockstep::jinja {

Template::Template(std::string_view source, std::string_view name) {
  if (source.size() > kMaxTemplateBytes) {
    fail(ErrorKind::limit_exceeded, "{} has {} bytes; the limit is {}", name, source.size(),
         kMaxTemplateBytes);
  }
  const std::string text = clean_text(source, name);
  try {
    auto program = std::make_shared<Program>(parse_template(text));
    program->name = name;
    program_ = std::move(program);
  } catch (const Error& error) {
    fail(error.kind(), "{}, {}", name, error.what());
  }
}

MarkedText Template::render(const Json& context, const RenderOptions& options) const {
  const Budget budget(options.limits);
  Interpreter interpreter(*program_, options);
  try {
    return interpreter.run(context);
  } catch (const Error& error) {
    if (interpreter.line() == 0) fail(error.kind(), "{}: {}", program_->name, error.what());
    fail(error.kind(), "{}, line {}: {}", program_->name, interpreter.line(), error.what());
  }
}

bool Template::mentions(std::string_view variable) const {
  return program_->symbols.contains(variable);
}

std::int64_t current_time() {
  const char* variable = std::getenv("SOURCE_DATE_EPOCH");
  const std::string_view fixed = variable != nullptr ? variable : "";
  if (fixed.empty()) return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now());
  std::int64_t seconds = 0;
  const auto [end, error] = std::from_chars(fixed.data(), fixed.data() + fixed.size(), seconds);
  if (error != std::errc() || end != fixed.data() + fixed.size()) {
    fail(ErrorKind::invalid_argument, "SOURCE_DATE_EPOCH is '{}'; expected seconds since 1970",
         fixed);
  }
  return seconds;
}

}  // namespace lockstep::jinja
