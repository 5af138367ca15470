// An adapter is refused with an Error, or it loads and runs. An input is a GGUF adapter, or else
// adapter_config.json, a NUL, and adapter_model.safetensors.

#include "model/lora/adapter.h"

#include <cstdint>
#include <fstream>
#include <memory>
#include <string_view>

#include "lockstep/error.h"
#include "model/model_file.h"
#include "os/temporary_folder.h"
#include "runners/cpu/native_runner.h"

namespace lockstep {
namespace {

std::filesystem::path write_adapter(std::string_view input) {
  static TemporaryFolder folder;
  static const std::filesystem::path gguf = folder.file("adapter.gguf");
  static const std::filesystem::path settings = folder.file("adapter_config.json");
  static const std::filesystem::path weights = folder.file("adapter_model.safetensors");
  const auto write = [](const std::filesystem::path& path, std::string_view bytes) {
    std::filesystem::remove(path);  // truncating would make the file system flush it
    std::ofstream(path, std::ios::binary) << bytes;
  };
  if (input.starts_with("GGUF")) {
    write(gguf, input);
    return gguf;
  }
  const std::size_t end = input.find('\0');
  write(settings, input.substr(0, end));
  write(weights, input.substr(end + 1));
  return weights.parent_path();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const model::ModelFile bases[] = {model::open_model_file(FIXTURES "/models/llama"),
                                           model::open_model_file(FIXTURES "/models/phi"),
                                           model::open_model_file(FIXTURES "/models/qwen35"),
                                           model::open_model_file(FIXTURES "/models/deepseek-v3")};
  static const auto pool = std::make_shared<ThreadPool>(1);
  const std::filesystem::path path = write_adapter({reinterpret_cast<const char*>(data), size});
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
