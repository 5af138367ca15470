#include "runners/backend/runner_choice.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "formats/unknown_key.h"

namespace lockstep::runners {
namespace {

bool asks_for_gpu(const Offload& offload) {
  if (offload.gpu_layers == 0 || offload.devices == std::vector<std::string>{"none"}) return false;
  return offload.gpu_layers || !offload.devices.empty() || !offload.tensor_split.empty() ||
         !offload.override_tensor.empty();
}

/// Only a GPU that is there is worth giving up exactness for.
bool gets_gpu(const Offload& offload) {
  if (!asks_for_gpu(offload)) return false;
  try {
    if (!llama::find_gpus(offload.devices).empty()) return true;
    warn_of_no_gpu(offload, "libllama finds no GPU");
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    warn_of_no_gpu(offload, error.what());
  }
  return false;
}

LlamaSource open_in_place_of_native(const EngineOptions& options, std::string_view reason) {
  try {
    LlamaSource source(options.model, options.quant, options.on_progress);
    notify(LogLevel::warning, "using libllama, whose tokens are not exact. {}", reason);
    return source;
  } catch (const formats::UnknownKey&) {
    throw;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) throw;
    fail(error.kind(), "{}. That needs libllama, but {}", reason, error.what());
  }
}

}  // namespace

void check_runner_options(const EngineOptions& options) {
  const std::string& runner = options.runner;
  if (runner == "cuda") {
    fail(ErrorKind::unsupported,
         "the cuda runner is not supported in this release; the llama runner uses GPUs");
  }
  if (!runner.empty() && runner != "auto" && runner != "native" && runner != "llama") {
    fail(ErrorKind::invalid_argument, "runner is '{}'; expected auto, native, llama or cuda",
         runner);
  }
  if (runner == "native" && !options.mmproj.empty()) {
    fail(ErrorKind::unsupported, "the native runner reads no images or audio; mmproj needs llama");
  }
  if (options.offload.gpu_layers.value_or(0) < -1) {
    fail(ErrorKind::invalid_argument, "gpu_layers is {}; expected a count, or -1 for all",
         *options.offload.gpu_layers);
  }
  const std::vector<float>& split = options.offload.tensor_split;
  const auto is_share = [](float share) { return share >= 0 && share <= 1e9F; };
  if (!split.empty() && (!std::ranges::all_of(split, is_share) || std::ranges::max(split) == 0)) {
    fail(ErrorKind::invalid_argument, "tensor_split needs shares from 0 to 1e9, and one above 0");
  }
}

std::variant<Source, LlamaSource> open_for_runner(const EngineOptions& options) {
  if (options.runner == "llama") {
    return LlamaSource(options.model, options.quant, options.on_progress);
  }
  const bool is_native = options.runner == "native";
  if (is_native) warn_of_no_gpu(options.offload, "the native runner uses the CPU alone");
  if (!is_native && !options.mmproj.empty()) {
    return open_in_place_of_native(options, "The native runner reads no images or audio");
  }
  if (!is_native && gets_gpu(options.offload)) {
    return open_in_place_of_native(options, "The native runner uses no GPU");
  }
  const std::filesystem::path path =
      pull_model(options.model, {.on_progress = options.on_progress});
  try {
    return Source(options.model, options.quant, options.on_progress);
  } catch (const formats::UnknownKey&) {
    throw;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    if (std::filesystem::is_directory(path)) {
      fail(error.kind(), "{}. A GGUF file of this model may run through libllama", error.what());
    }
    if (is_native) fail(error.kind(), "{}. The llama runner may run it", error.what());
    return open_in_place_of_native(options, error.what());
  }
}

void warn_of_no_gpu(const Offload& offload, std::string_view reason) {
  if (!asks_for_gpu(offload)) return;
  notify(LogLevel::warning, "offloading (-ngl and the like) has no effect: {}", reason);
}

}  // namespace lockstep::runners
