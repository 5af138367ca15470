#include "model/drafters/trained_drafter.h"

namespace lockstep::model {

std::shared_ptr<const TrainedDrafter> detach_draft_head(const Blueprint& model) {
  const DraftHead& head = *model.draft_head;
  auto drafter = std::make_shared<TrainedDrafter>();
  drafter->kind = DetachedHead{head.embedding_norm, head.hidden_norm, head.merge};
  Blueprint& network = drafter->network;
  network.width = model.width;
  network.token_embedding = head.token_embedding ? head.token_embedding : model.token_embedding;
  network.ropes = model.ropes;
  network.add(0, head.attention);
  network.add(0, head.feed_forward);
  network.final_norm = head.final_norm;
  network.head = head.head;
  network.logit_scale = model.logit_scale;
  network.logit_soft_cap = model.logit_soft_cap;
  return drafter;
}

}  // namespace lockstep::model
