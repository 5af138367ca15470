// The whole of this folder in a build without libmtmd.

#include "base/error.h"
#include "runners/llama/media/projector.h"
#include "runners/llama/model_file.h"

namespace lockstep::llama {
namespace {

[[noreturn]] void fail_without_mtmd() {
  fail(ErrorKind::unsupported, "images and audio need libmtmd, which this build lacks; {}",
       kHowToInstall);
}

}  // namespace

ProjectorFacts inspect_projector(const std::filesystem::path&) { fail_without_mtmd(); }

std::shared_ptr<model::Projector> load_projector(const std::shared_ptr<const llama_model>&,
                                                 const ProjectorSettings&) {
  fail_without_mtmd();
}

}  // namespace lockstep::llama
