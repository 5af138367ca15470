#include "golden/samplers.h"

#include "base/hash.h"
#include "golden/check.h"
#include "golden/small_tokenizer.h"
#include "sampling/sampler.h"

namespace lockstep::golden {
namespace {

constexpr const char* kSamplerSettings[] = {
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

Computation prepare_samplers() {
  constexpr int kSteps = 48;
  constexpr std::size_t kRowSize = 2049;
  // A few rows come again and again, so that the penalties for repeating have work to do.
  std::vector<std::vector<float>> rows(3);
  std::vector<std::vector<float>> negative_rows(kSteps);
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = random_logits(i, kRowSize, 4);
  for (int i = 0; i < kSteps; ++i) negative_rows[i] = random_logits(i, kRowSize, 1);
  return [=, vocabulary = sampling_vocabulary()](const kernels::Kernels& isa) {
    std::vector<float> seen;
    for (const char* settings : kSamplerSettings) {
      sampling::Sampler sampler(plain_params(settings), vocabulary, vocabulary.encode("abcabc"),
                                nullptr);
      sampling::Workspace workspace(isa);
      for (int step = 0; step < kSteps; ++step) {
        const sampling::Pick pick =
            sampler.sample(rows[step % rows.size()], workspace, negative_rows[step]);
        sampler.accept(pick);
        seen.insert(seen.end(), {static_cast<float>(pick.token), static_cast<float>(pick.feedback),
                                 workspace.candidates.logit_of(pick.token)});
      }
    }
    return hash_bytes(std::as_bytes(std::span(seen)));
  };
}

}  // namespace

tokenizer::Tokenizer sampling_vocabulary() {
  return make_tokenizer({.pieces = {"a", "b", "c", "d", "e", "f", "\n", ":", "First", " of", " all",
                                    "Certainly", " Wait", "$$", "\n\n", "The", "z", "q"},
                         .user_defined = {"<think>", "</think>"}});
}

std::vector<float> random_logits(std::uint64_t seed, std::size_t size, double spread) {
  std::vector<float> row(size);
  for (float& logit : row) {
    std::uint64_t total = 0;
    for (int i = 0; i < 4; ++i) {
      seed = seed * 6364136223846793005 + 1442695040888963407;
      total += seed >> 44;
    }
    logit = static_cast<float>((static_cast<double>(total) / 0x1p20 - 2) * spread);
  }
  return row;
}

Params plain_params(const std::string& fields) {
  return Params::from_json(R"({"seed":1, "top_k":0, "top_p":1, "min_p":0, "temperature":1)" +
                           (fields.empty() ? "" : "," + fields) + "}");
}

Check sampler_check() {
  return {"samplers and their noise", 195882673764592970U, prepare_samplers};
}

}  // namespace lockstep::golden
