// A script is refused with an Error, or it runs. After a NUL byte the input is the tokens to
// accept.
#include <cstdlib>

#include "../../tests/support/tokenizers.h"
#include "base/spelling.h"
#include "lockstep/error.h"
#include "sampling/sampler.h"

namespace lockstep::sampling {

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const tokenizer::Tokenizer tokenizer =
      testing::make_tokenizer({.pieces = {"ab", "abc", "\n\n", "$$", "aaaa", "a b"}});
  static const std::vector<float> logits = [] {
    std::vector<float> row(tokenizer.size());
    for (std::size_t i = 0; i < row.size(); ++i) row[i] = static_cast<float>(i * 37 % 101) / 16;
    return row;
  }();
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::size_t script_size = std::min(input.find('\0'), size);
  Params params;
  params.seed = 1;
  params.expiring_logit_bias = lines(input.substr(0, script_size));
  try {
    Sampler sampler(params, tokenizer, {}, nullptr);
    Workspace workspace;
    for (const char byte : input.substr(script_size, 64)) {
      Pick pick = sampler.sample(logits, workspace);
      if (workspace.candidates.logit_of(pick.token) == kRemoved) std::abort();
      pick.token = static_cast<std::uint8_t>(byte);
      sampler.accept(pick);
    }
  } catch (const Error&) {
  }
  return 0;
}

}  // namespace lockstep::sampling
