// A request's parameters are refused with an Error, or they survive a round trip and can sample.
#include <cstdlib>

#include "../../tests/support/tokenizers.h"
#include "lockstep/error.h"
#include "sampling/ban_queue.h"

namespace lockstep::sampling {

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const tokenizer::Tokenizer tokenizer = testing::make_tokenizer({.pieces = {"ab", "abc"}});
  try {
    const Params params = Params::from_json({reinterpret_cast<const char*>(data), size});
    const std::string json = params.to_json();
    if (Params::from_json(json).to_json() != json) std::abort();
    Sampler sampler(params, tokenizer, {}, nullptr);
    BanQueue bans(params);
    Workspace workspace;
    std::vector<float> logits(tokenizer.size());
    for (std::size_t i = 0; i < logits.size(); ++i) logits[i] = 8 / static_cast<float>(i + 1) - 2;
    for (int step = 0; step < 8; ++step) {
      const Pick pick = sampler.sample(logits, workspace, logits);
      if (workspace.candidates.logit_of(pick.token) == kRemoved) std::abort();
      bans.accept(pick, tokenizer.piece(pick.token), sampler);
    }
  } catch (const Error&) {
  }
  return 0;
}

}  // namespace lockstep::sampling
