// Seed it with the templates in tests/fixtures/jinja/cases.jsonl, or with real chat templates.
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/utf8.h"
#include "jinja/template.h"

namespace lockstep::jinja {

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const Json context = parse_json(
      R"({"messages": [{"role": "user", "content": " é猫 <b>\n"}, {"role": "assistant",
          "content": null, "tool_calls": [{"function": {"name": "f", "arguments": {"n": 1.5}}}]}],
          "text": " a b ", "wide": "é猫🦉z", "numbers": [3, 1, 2], "doc": {"z": "", "a": [null]},
          "people": [{"name": "c", "age": 30}, {"name": "a", "age": 25, "pet": {}}]})",
      "the context");
  constexpr Limits limits = {.text_bytes = 1 << 16, .memory_bytes = 1 << 22, .steps = 20'000};
  try {
    const Template parsed({reinterpret_cast<const char*>(data), size});
    const MarkedText text = parsed.render(context, {.limits = limits});
    if (valid_utf8_length(text.str()) != text.size()) std::abort();
  } catch (const Error&) {
    return 0;
  }
  return 0;
}

}  // namespace lockstep::jinja
