// A trained drafter is refused with an Error, or it loads and drafts. An input is a GGUF file, or
// else config.json, a NUL, and model.safetensors.

#include <cstdint>
#include <fstream>
#include <memory>
#include <string_view>

#include "lockstep/error.h"
#include "model/drafters/drafter_file.h"
#include "os/temporary_folder.h"
#include "runners/cpu/native_runner.h"

namespace lockstep {
namespace {

std::filesystem::path write_drafter(std::string_view input) {
  static TemporaryFolder folder;
  static const std::filesystem::path gguf = folder.file("drafter.gguf");
  static const std::filesystem::path settings = folder.file("config.json");
  static const std::filesystem::path weights = folder.file("model.safetensors");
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
  static const model::Blueprint target =
      model::describe(model::open_model_file(FIXTURES "/models/smollm3"));
  static const auto pool = std::make_shared<ThreadPool>(1);
  const std::filesystem::path path = write_drafter({reinterpret_cast<const char*>(data), size});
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
