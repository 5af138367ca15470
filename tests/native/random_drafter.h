// Trained drafters with random weights, for a RandomModel.
#pragma once

#include <numeric>

#include "formats/transform.h"
#include "golden/random_model.h"
#include "model/drafters/trained_drafter.h"

namespace lockstep::testing {

enum class DrafterKind { eagle3, dflash, assistant, detached_head };

inline constexpr std::array kDrafterKinds = {DrafterKind::eagle3, DrafterKind::dflash,
                                             DrafterKind::assistant, DrafterKind::detached_head};

/// It has draws of its own, so a seed's model stays as it is.
class RandomDrafter {
 public:
  RandomDrafter(const model::Blueprint& target, std::uint64_t seed)
      : target_(target), draws_(seed) {}

  std::shared_ptr<const model::TrainedDrafter> draw(DrafterKind kind) {
    const bool is_detached = kind == DrafterKind::detached_head;
    network().width = is_detached ? target_.width : draws_.one_of(std::array{32, 96});
    network().token_embedding = is_detached || kind == DrafterKind::assistant
                                    ? target_.token_embedding
                                    : matrix(target_.vocabulary_size, network().width);
    network().ropes = target_.ropes;
    network().final_norm = norm(network().width);
    switch (kind) {
      case DrafterKind::eagle3: draw_eagle3(); break;
      case DrafterKind::dflash: draw_dflash(); break;
      case DrafterKind::assistant: draw_assistant(); break;
      case DrafterKind::detached_head: draw_detached_head(); break;
    }
    return drafter_;
  }

 private:
  model::Blueprint& network() { return drafter_->network; }
  bool toss() { return draws_.between(0, 1) == 0; }

  formats::Tensor matrix(std::size_t rows, std::size_t columns) {
    return formats::make_tensor("drafter", {rows, columns}, draws_.floats(rows * columns, 0.2F));
  }
  model::Linear linear(std::size_t rows, std::size_t columns) {
    const formats::Tensor weight = matrix(rows, columns);
    const bool has_four_bits = toss() && columns % 32 == 0;
    return {has_four_bits ? formats::retype(weight, formats::TensorType::q4_0) : weight};
  }
  model::Norm norm(std::size_t width) {
    return {.weight = formats::make_tensor("norm", {width}, draws_.floats(width)),
            .epsilon = 1e-5F};
  }

  model::Attention attention(int inputs) {
    network().ropes.push_back({.frequencies = draws_.floats(4)});
    model::Attention drawn{.heads = 4, .kv_heads = 2, .head_size = 8, .value_size = 8};
    drawn.query = linear(32, inputs);
    drawn.key = linear(16, inputs);
    drawn.value = linear(16, inputs);
    drawn.output = linear(network().width, 32);
    drawn.rope = static_cast<int>(network().ropes.size()) - 1;
    drawn.scale = 0.3F;
    return drawn;
  }
  void add_block(decltype(model::Block::body) body) {
    model::Block block;
    block.input_norm = norm(network().width);
    block.body = std::move(body);
    network().add(0, std::move(block));
  }
  void add_feed_forward() {
    model::FeedForward drawn;
    drawn.gate = linear(64, network().width);
    drawn.up = linear(64, network().width);
    drawn.down = linear(network().width, 64);
    add_block(drawn);
  }
  model::Fusion fusion() {
    model::Fusion drawn;
    for (int i = 0; i < 3; ++i) drawn.layers.push_back(draws_.between(0, target_.layers()));
    if (toss()) drawn.tap_norms.assign(3, norm(target_.width));
    drawn.linear = linear(network().width, std::size_t{3} * target_.width);
    return drawn;
  }
  void draw_vocabulary(int size) {
    drafter_->tokens.resize(size);
    std::iota(drafter_->tokens.rbegin(), drafter_->tokens.rend(), target_.vocabulary_size - size);
    network().head = linear(size, network().width);
  }

  void draw_eagle3() {
    model::Eagle3 eagle;
    eagle.fusion = fusion();
    eagle.embedding_norm = norm(network().width);
    eagle.hidden_norm = norm(network().width);
    eagle.attention = attention(2 * network().width);
    eagle.normalises_residual = toss();
    eagle.carries_normalised = toss();
    add_feed_forward();
    if (toss()) add_block(attention(network().width));
    draw_vocabulary(target_.vocabulary_size / 2);
    drafter_->kind = eagle;
  }

  void draw_dflash() {
    model::DFlash dflash{.block_size = 5, .mask_token = 3};
    dflash.fusion = fusion();
    dflash.fusion.norm = norm(network().width);
    for (const int window : {0, 40}) {
      model::Attention drawn = attention(network().width);
      drawn.window = window;
      drawn.causal = window > 0 && toss();
      add_block(drawn);
      add_feed_forward();
    }
    if (network().width != target_.width)
      network().head = linear(target_.vocabulary_size, network().width);
    drafter_->kind = dflash;
  }

  void draw_assistant() {
    model::Assistant assistant;
    assistant.merge = linear(network().width, std::size_t{2} * target_.width);
    assistant.widen = linear(target_.width, network().width);
    for (int i = 0; i < std::ssize(target_.blocks); ++i) {
      const auto* source = std::get_if<model::Attention>(&target_.blocks[i].body);
      if (source == nullptr || source->kv_source >= 0) continue;
      model::Attention reader{source->kv_heads, source->kv_heads, source->head_size,
                              source->value_size};
      reader.query = linear(source->key.weight.rows(), network().width);
      reader.output = linear(network().width, source->value.weight.rows());
      reader.rope = source->rope;
      reader.scale = source->scale;
      reader.window = source->window;
      reader.kv_source = i;
      add_block(reader);
    }
    add_feed_forward();
    constexpr int kRuns = 6;
    draw_vocabulary(target_.vocabulary_size / kRuns * kRuns);
    if (toss()) {
      assistant.centroids = linear(kRuns, network().width);
      assistant.active_centroids = 2;
    }
    drafter_->kind = assistant;
  }

  void draw_detached_head() {
    model::DetachedHead head;
    head.embedding_norm = norm(target_.width);
    head.hidden_norm = norm(target_.width);
    head.merge = linear(target_.width, std::size_t{2} * target_.width);
    add_block(attention(target_.width));
    add_feed_forward();
    drafter_->kind = head;
  }

  const model::Blueprint& target_;
  golden::Draws draws_;
  std::shared_ptr<model::TrainedDrafter> drafter_ = std::make_shared<model::TrainedDrafter>();
};

/// Gives the runners that it makes from now on a drafter. Call it once the model is complete.
inline void add_drafter(golden::RandomModel& model, DrafterKind kind, std::uint64_t seed) {
  model.blueprint.drafter = RandomDrafter(model.blueprint, seed).draw(kind);
}

/// The bits of two steps of a draft after the sequence, or of a whole block, with their tokens.
inline std::vector<std::uint32_t> drafted_bits(model::Runner& runner, model::SequenceId sequence,
                                               model::DraftPath::Kind kind) {
  const model::SequenceId fork = runner.fork(sequence);
  const int block =
      kind == model::DraftPath::Kind::drafter ? runner.caps().drafter->block_tokens : 0;
  const std::vector<Token> tokens(1 + block, 7);
  const model::Feed feed{.sequence = fork, .tokens = tokens};
  if (block == 0) runner.draft_step({&feed, 1}, {kind});
  const model::StepOutput output = runner.draft_step({&feed, 1}, {kind});
  std::vector<std::uint32_t> bits(output.tokens(0).begin(), output.tokens(0).end());
  for (const float logit : output.logits(0)) bits.push_back(std::bit_cast<std::uint32_t>(logit));
  runner.drop(fork);
  return bits;
}

}  // namespace lockstep::testing
