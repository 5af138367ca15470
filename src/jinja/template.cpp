#include "jinja/template.h"

#include <algorithm>
#include <charconv>
#include <chrono>

#include "base/utf8.h"
#include "jinja/interpreter.h"
#include "os/environment.h"

namespace lockstep::jinja {
namespace {

auto first_ending_after(const std::vector<MarkedText::Range>& ranges, std::size_t offset) {
  return std::partition_point(ranges.begin(), ranges.end(),
                              [&](const MarkedText::Range& range) { return range.end <= offset; });
}

}  // namespace

Origin MarkedText::origin(std::size_t begin, std::size_t end) const {
  const auto range = first_ending_after(caller_, begin);
  return range != caller_.end() && range->begin < end ? Origin::caller : Origin::trusted;
}

void MarkedText::append(std::string_view text, Origin origin) {
  if (origin == Origin::caller) mark(size(), size() + text.size());
  bytes_ += text;
}

void MarkedText::append(const MarkedText& other, std::size_t begin, std::size_t end) {
  if (&other == this) return append(slice(begin, end));
  for (auto range = first_ending_after(other.caller_, begin);
       range != other.caller_.end() && range->begin < end; ++range) {
    mark(size() + std::max(range->begin, begin) - begin,
         size() + std::min(range->end, end) - begin);
  }
  bytes_.append(other.bytes_, begin, end - begin);
}

MarkedText MarkedText::slice(std::size_t begin, std::size_t end) const {
  MarkedText part;
  part.append(*this, begin, end);
  return part;
}

void MarkedText::mark(std::size_t begin, std::size_t end) {
  if (begin == end) return;
  if (!caller_.empty() && caller_.back().end == begin) {
    caller_.back().end = end;
  } else {
    caller_.push_back({begin, end});
  }
}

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
  const std::string fixed = environment_variable("SOURCE_DATE_EPOCH").value_or("");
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
