// A trained drafter as data: a small network that guesses a model's next tokens from that model's
// own hidden states. The model is its target. It never changes what the target computes.
//
// The kinds differ in how the target's knowledge reaches the network:
//
//   EAGLE-3     pairs each token with the fused hidden states of the position before it
//   DFlash      takes its keys and values from the fused states, and fills in a block of masks
//   Assistant   is Gemma 4's, which attends to the target's own keys and values
//   MTP         is a model's own prediction head, when it comes from a file of its own
//
// The rules of blueprint.h on braced lists hold here too.
#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "lockstep/token.h"
#include "model/blueprint.h"

namespace lockstep::model {

/// Joins the states that some of the target's layers read: norm(linear(tap_norms(the states))).
struct Fusion {
  std::vector<int> layers;  // as in Runner::tap_step()
  /// None, or norms that cover the joined states one after another: one for all, or one for each.
  std::vector<Norm> tap_norms;
  Linear linear = Linear();  // [width, layers.size() * the target's width]
  Norm norm = Norm();
};

/// A token's row starts as x, the fused states of the position before. Within a draft there are
/// none, and the network's own last result takes their place. Then
///
///     x += attention([embedding_norm(the token's embedding), hidden_norm(x)])
///
/// and the network's blocks follow. The text's first token has no row.
struct Eagle3 {
  Fusion fusion = Fusion();
  Norm embedding_norm = Norm();
  Norm hidden_norm = Norm();
  Attention attention = Attention();  // its query, key and value read 2 * width values
  bool normalises_residual = false;   // x becomes hidden_norm(x) before the sum
  bool carries_normalised = false;    // the result that a draft passes on is after the final norm
};

/// The network reads the last token and then masks, and each mask's row gives the logits of its own
/// position. Its attention also sees the text before, whose keys and values it projects from the
/// fused states, without its block's norm. Attention that is not causal sees all the masks.
struct DFlash {
  Fusion fusion = Fusion();
  int block_size = 0;  // as trained, counting the last token
  Token mask_token = 0;
};

/// x = merge([the token's embedding, h]), where h is the target's last state after its final norm.
/// Within a draft, h is widen(the network's last state after its own final norm). The network's
/// attention has no keys and values of its own: `kv_source` is one of the target's blocks. All of a
/// draft's rows take the position of its first, and see only the positions before that.
struct Assistant {
  Linear merge = Linear();  // [width, 2 * the target's width]
  Linear widen = Linear();  // [the target's width, width]
  /// If it is present, the head's rows form equal runs, and this scores each run. Only the rows of
  /// the best `active_centroids` runs get logits.
  Linear centroids = Linear();  // [runs, width]
  int active_centroids = 0;
};

/// Computes what a DraftHead does, with that head's two blocks in the network. But a DraftHead is a
/// part of its model and of that model's state files, which open with this or without it.
struct DetachedHead {
  Norm embedding_norm = Norm();
  Norm hidden_norm = Norm();
  Linear merge = Linear();  // [width, 2 * width]
};

struct TrainedDrafter {
  std::variant<Eagle3, DFlash, Assistant, DetachedHead> kind;
  /// Of its fields, these count: width, token_embedding, embedding_scale, ropes, blocks,
  /// final_norm, head, logit_scale and logit_soft_cap. The embedding has a row for each of the
  /// target's tokens, and is usually the target's own. A head without a weight means the target's.
  Blueprint network = Blueprint();
  std::vector<Token> tokens;  // the id of each row of the head; empty if that is its index
};

/// The model's `draft_head`, which it must have, as a drafter.
std::shared_ptr<const TrainedDrafter> detach_draft_head(const Blueprint& model);

}  // namespace lockstep::model
