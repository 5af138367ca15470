// Drafts with a part of the target itself: its first layers, or its MTP head.

#include <algorithm>

#include "drafting/cheap_model.h"

namespace lockstep::drafting {
namespace {

class SelfDraftModel final : public CheapModel {
 public:
  SelfDraftModel(model::Runner& target, model::DraftPath path) : target_(target), path_(path) {}

  const model::Capabilities& caps() const override { return target_.caps(); }

  model::StepOutput start(std::span<const Proposal* const> group,
                          std::vector<model::State>& scratch) override {
    starts_.clear();
    for (const Proposal* proposal : group) {
      model::State fork(target_, target_.fork(proposal->sequence));
      starts_.push_back({.sequence = fork.id(),
                         .tokens = proposal->tokens.last(1),
                         .media = proposal->media,
                         .adapters = proposal->adapters});
      scratch.push_back(std::move(fork));
    }
    const int common = caps().vocabulary_size / kCommonPart;
    const auto is_plain = [&](const Proposal* one) { return keeps_below(common, one->tokens); };
    path_.vocabulary = std::ranges::all_of(group, is_plain) ? common : 0;
    return target_.draft_step(starts_, path_);
  }

  model::StepOutput extend(std::span<const model::Feed> feeds) override {
    feeds_.assign(feeds.begin(), feeds.end());
    for (model::Feed& feed : feeds_) {
      const model::Feed& first = *std::ranges::find(starts_, feed.sequence, &model::Feed::sequence);
      feed.media = first.media;
      feed.adapters = first.adapters;
    }
    return target_.draft_step(feeds_, path_);
  }

 private:
  /// The output head is most of a draft step's cost. Tokenizers number common tokens lowest, so a
  /// part of the head serves, but not for every language.
  static constexpr int kCommonPart = 3;

  static bool keeps_below(int limit, std::span<const Token> tokens) {
    constexpr std::size_t kSample = 64;
    constexpr int kMostAbove = 6;
    return tokens.size() >= kSample &&
           std::ranges::count_if(tokens.last(kSample),
                                 [&](Token token) { return token >= limit; }) <= kMostAbove;
  }

  model::Runner& target_;
  model::DraftPath path_;
  std::vector<model::Feed> starts_;  // the first feeds, which have each fork's media and adapters
  std::vector<model::Feed> feeds_;
};

}  // namespace

std::unique_ptr<CheapModel> make_self_draft_model(model::Runner& target, model::DraftPath path) {
  return std::make_unique<SelfDraftModel>(target, path);
}

}  // namespace lockstep::drafting
