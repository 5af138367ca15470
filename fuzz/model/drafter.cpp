// A trained drafter is refused with an Error, or it loads and drafts. An input is a GGUF file, or
// else config.json, a NUL, and model.safetensors.

#include <cstdint>
#include <memory>

#include "lockstep/error.h"
#include "model/drafters/drafter_file.h"
#include "runners/cpu/native_runner.h"
#include "scratch_model.h"

namespace lockstep {

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const model::Blueprint target =
      model::describe(model::open_model_file(FIXTURES "/models/smollm3"));
  static const auto pool = std::make_shared<ThreadPool>(1);
  const std::filesystem::path path = scratch_model({reinterpret_cast<const char*>(data), size},
                                                   "config.json", "model.safetensors");
  try {
    model::Blueprint blueprint = target;
    blueprint.drafter = model::describe_drafter(model::open_model_file(path), target, "smollm3");
    const auto runner =
        cpu::make_native_runner(blueprint, {.context_length = 32, .max_step_tokens = 2}, pool);
    const Token tokens[] = {5, 6};
    model::Feed feed{.sequence = runner->create(), .tokens = tokens};
    runner->step({&feed, 1});
    if (runner->caps().drafter->block_tokens == 0) feed.tokens = feed.tokens.first(1);
    runner->draft_step({&feed, 1}, {.kind = model::DraftPath::Kind::drafter});
  } catch (const Error&) {
  }
  return 0;
}

}  // namespace lockstep
