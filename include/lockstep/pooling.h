#pragma once

#include <string_view>

namespace lockstep {

/// How the tokens' final hidden states become a result. The values are GGUF's.
enum class Pooling {
  none = 0,  ///< A vector for each token.
  mean = 1,
  cls = 2,   ///< The first token's.
  last = 3,  ///< The last token's.
  rank = 4,  ///< The model's scoring head, which makes it a reranker.
  max = 5,   ///< The largest value of each dimension. llama.cpp lacks it.
};

/// "none", "mean", "cls", "last", "rank" or "max", in any letter case. Another name is an error.
Pooling parse_pooling(std::string_view name);
std::string_view pooling_name(Pooling pooling);

}  // namespace lockstep
