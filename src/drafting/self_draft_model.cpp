// Drafts with what the target's own runner holds: a trained drafter, the MTP head, or the target's
// first layers.

#include <algorithm>

#include "drafting/cheap_model.h"

namespace lockstep::drafting {
namespace {

class SelfDraftModel final : public CheapModel {
 public:
  SelfDraftModel(model::Runner& target, model::DraftPath path) : target_(target), path_(path) {
    if (path.kind == model::DraftPath::Kind::drafter) drafter_ = caps().drafter.value_or(drafter_);
  }

  const model::Capabilities& caps() const override { return target_.caps(); }
  int max_group() const override {
    const int least_tokens = drafter_.block_tokens > 0 ? 2 : 1;
    return std::min(caps().max_step_outputs, caps().max_step_tokens / least_tokens);
  }

  model::StepOutput start(std::span<const Proposal* const> group,
                          std::vector<model::State>& scratch) override {
    fork_all(group, scratch);
    return target_.draft_step(starts_, path_);
  }

  int block_tokens(int choices) const override {
    return std::min({drafter_.block_tokens, caps().max_step_outputs / choices,
                     std::max(0, caps().max_step_tokens / choices - 1)});
  }

  model::StepOutput fill_block(std::span<const Proposal* const> group,
                               std::span<const int> counts) override {
    std::vector<model::State> forks;
    fork_all(group, forks);
    const std::size_t stride = *std::ranges::max_element(counts) + 1;
    blocks_.assign(group.size() * stride, drafter_.mask_token);
    for (std::size_t i = 0; i < group.size(); ++i) {
      blocks_[i * stride] = group[i]->tokens.back();
      starts_[i].tokens = std::span(blocks_).subspan(i * stride, counts[i] + 1);
      starts_[i].outputs = counts[i];
    }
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
  void fork_all(std::span<const Proposal* const> group, std::vector<model::State>& forks) {
    starts_.clear();
    for (const Proposal* proposal : group) {
      model::State fork(target_, target_.fork(proposal->sequence));
      starts_.push_back({.sequence = fork.id(),
                         .tokens = proposal->tokens.last(1),
                         .media = proposal->media,
                         .adapters = proposal->adapters});
      forks.push_back(std::move(fork));
    }
    path_.vocabulary = drafter_.has_own_vocabulary ? 0 : common_vocabulary(caps(), group);
  }

  model::Runner& target_;
  model::DraftPath path_;
  model::DrafterCapabilities drafter_;  // the defaults on any other path
  std::vector<Token> blocks_;           // for each choice, its last token and then masks
  std::vector<model::Feed> starts_;  // the first feeds, which have each fork's media and adapters
  std::vector<model::Feed> feeds_;
};

}  // namespace

std::unique_ptr<CheapModel> make_self_draft_model(model::Runner& target, model::DraftPath path) {
  return std::make_unique<SelfDraftModel>(target, path);
}

}  // namespace lockstep::drafting
