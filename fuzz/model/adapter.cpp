// An adapter is refused with an Error, or it loads and runs. An input is a GGUF adapter, or else
// adapter_config.json, a NUL, and adapter_model.safetensors.

#include "model/lora/adapter.h"

#include <cstdint>
#include <memory>

#include "lockstep/error.h"
#include "model/model_file.h"
#include "runners/cpu/native_runner.h"
#include "scratch_model.h"

namespace lockstep {

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const model::ModelFile bases[] = {model::open_model_file(FIXTURES "/models/llama"),
                                           model::open_model_file(FIXTURES "/models/phi"),
                                           model::open_model_file(FIXTURES "/models/qwen35"),
                                           model::open_model_file(FIXTURES "/models/deepseek-v3")};
  static const auto pool = std::make_shared<ThreadPool>(1);
  const std::filesystem::path path =
      scratch_model({reinterpret_cast<const char*>(data), size}, "adapter_config.json",
                    "adapter_model.safetensors");
  for (const model::ModelFile& base : bases) {
    try {
      const model::Adapter adapter = model::open_adapter(path, base);
      const auto runner =
          cpu::make_native_runner(model::describe(base, {}, {&adapter, 1}),
                                  {.context_length = 32, .max_step_tokens = 2}, pool);
      const Token tokens[] = {5, 6};
      const LoraScale mix;
      const model::Feed feed{.sequence = runner->create(), .tokens = tokens, .adapters = {&mix, 1}};
      runner->step({&feed, 1});
    } catch (const Error&) {
    }
  }
  return 0;
}

}  // namespace lockstep
