// What model_file.h declares, in a build without libllama.

#include "base/error.h"
#include "runners/llama/model_file.h"

namespace lockstep::llama {
namespace {

[[noreturn]] void fail_as_absent() {
  fail(ErrorKind::unsupported, "this build has no libllama; {}", kHowToInstall);
}

}  // namespace

void require_library() { fail_as_absent(); }

bool libllama_has_architecture(std::string_view) { return false; }

std::unique_ptr<CheckedFile> open_model(const std::filesystem::path&, const formats::Metadata&) {
  fail_as_absent();
}

tokenizer::Tokenizer read_tokenizer(const std::filesystem::path&, const formats::Metadata&) {
  fail_as_absent();
}

std::vector<DeviceMemory> find_gpus(std::span<const std::string>) { fail_as_absent(); }

}  // namespace lockstep::llama
