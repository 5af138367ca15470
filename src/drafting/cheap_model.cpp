#include "drafting/cheap_model.h"

#include <algorithm>

namespace lockstep::drafting {

int common_vocabulary(const model::Capabilities& caps, std::span<const Proposal* const> group) {
  constexpr int kCommonPart = 3;
  constexpr std::size_t kSample = 64;
  constexpr int kMostRare = 6;
  const int common = caps.vocabulary_size / kCommonPart;
  const auto is_rare = [&](Token token) { return token >= common; };
  const auto is_plain = [&](const Proposal* one) {
    return one->tokens.size() >= kSample &&
           std::ranges::count_if(one->tokens.last(kSample), is_rare) <= kMostRare;
  };
  return std::ranges::all_of(group, is_plain) ? common : 0;
}

}  // namespace lockstep::drafting
