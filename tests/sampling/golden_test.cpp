// One hash of what every kind of sampler picks from fixed logits. It is the same on every
// instruction set, x86 and ARM alike, and in every release.

#include "base/hash.h"
#include "helpers.h"
#include "kernels/kernels.h"

namespace lockstep::sampling {
namespace {

constexpr const char* kGoldenSettings[] = {
    R"("temperature":0)",
    R"("top_k":40, "top_p":0.95, "min_p":0.05, "temperature":0.8)",
    R"("top_n_sigma":2, "typical_p":0.9, "dynatemp_range":0.4)",
    R"("tfs_z":0.95, "xtc_probability":0.5, "xtc_threshold":0.02)",
    R"("adaptive_target":0.1, "min_p":0.001)",
    R"("mirostat":1)",
    R"("mirostat":2, "cfg_scale":1.5, "temperature":1.3)",
    R"("repeat_penalty":1.3, "frequency_penalty":0.4, "presence_penalty":0.2, "top_k":4)",
    R"("dry_multiplier":0.8, "dry_allowed_length":1, "top_k":3)",
};

TEST(GoldenTokens, AreThoseOfThisArithmeticVersion) {
  for (const kernels::Kernels* isa : kernels::available_kernels()) {
    std::vector<float> seen;
    for (const char* settings : kGoldenSettings) {
      Rig rig(settings, "abcabc");
      rig.workspace = Workspace(*isa);
      for (int step = 0; step < 48; ++step) {
        // A few rows come again and again, so that the penalties for repeating have work to do.
        const Row row = random_logits(step % 3, 2049, 4);
        const Pick pick = rig.sampler.sample(row, rig.workspace, random_logits(step, 2049, 1));
        rig.sampler.accept(pick);
        seen.insert(seen.end(), {static_cast<float>(pick.token), static_cast<float>(pick.feedback),
                                 rig.workspace.candidates.logit_of(pick.token)});
      }
    }
    EXPECT_EQ(std::pair(kernels::kArithmeticVersion, hash_bytes(std::as_bytes(std::span(seen)))),
              std::pair(1, std::uint64_t{195882673764592970U}))
        << isa->name;
  }
}

}  // namespace
}  // namespace lockstep::sampling
