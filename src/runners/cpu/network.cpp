#include "runners/cpu/network.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace lockstep::cpu {
namespace {

std::vector<Residual> make_blocks(Plan& plan, const model::Blueprint& model) {
  std::vector<Residual> blocks;
  for (const model::Layer& layer : model.layers) {
    blocks.emplace_back(plan, model, layer.mixer);
    blocks.emplace_back(plan, model, layer.feed_forward);
  }
  return blocks;
}

// Moves the rows that return logits to the front, and returns those.
Rows keep_outputs(const Step& step, Rows x) {
  x.count = 0;
  for (const FeedRows& feed : step.feeds) {
    const std::size_t outputs = feed.feed->outputs;
    std::memmove(x[x.count], x[feed.first_row + feed.count() - outputs],
                 outputs * x.stride * sizeof(float));
    x.count += outputs;
  }
  return x;
}

model::StepOutput read_out(const Step& step, Rows x, const Matrix& head) {
  if (x.count == 0) return {.vocabulary_size = head.rows, .width = x.width};
  const Rows hidden{step.scratch.take<float>(x.count * x.width).data(), x.count, x.width, x.width};
  const Input input(step, hidden,
                    [&](std::size_t row) { std::copy_n(x[row], x.width, hidden[row]); });
  const Rows logits = step.scratch.take_rows(x.count, head.rows);
  project(step, input, {{head, {logits}}});
  return {.all_logits = {logits.data, x.count * logits.stride},
          .all_hidden = {hidden.data, x.count * x.width},
          .stride = logits.stride,
          .vocabulary_size = head.rows,
          .width = x.width};
}

}  // namespace

Network::Network(Plan& plan, const model::Blueprint& model)
    : width_(model.width),
      embedding_(plan, model),
      blocks_(make_blocks(plan, model)),
      final_norm_(plan.weights.add(model.final_norm)),
      head_(plan.weights.add(model.head)) {
  if (model.draft_head) draft_.emplace(plan, model, *model.draft_head, head_);
}

std::size_t Network::scratch_bytes(std::size_t rows, std::size_t outputs) const {
  std::size_t largest = Rows::bytes(outputs, width_) + Input::bytes(outputs, width_) +
                        Rows::bytes(outputs, head_.rows);
  for (const Residual& block : blocks_) largest = std::max(largest, block.scratch_bytes(rows));
  if (draft_) largest = std::max(largest, draft_->scratch_bytes(rows));
  const std::size_t pairs = draft_ ? Rows::bytes(rows, 2 * width_) : 0;
  return Scratch::bytes<Token>(rows) + Scratch::bytes<int>(rows) + Rows::bytes(rows, width_) +
         embedding_.scratch_bytes(rows) + pairs + largest;
}

model::StepOutput Network::forward(Step step,
                                   const std::optional<model::DraftPath>& shortcut) const {
  const Scratch::Scope scope(step.scratch);
  const std::span<const Token> tokens = lay_out(step);
  Rows x = step.scratch.take_rows(tokens.size(), width_);
  Matrix head = head_;
  if (draft_ && shortcut && shortcut->layers == 0) {
    draft_->guess(step, tokens, x);
    x = keep_outputs(step, x);
    head = draft_->head();
  } else {
    x = run_layers(step, tokens, x, shortcut);
  }
  if (shortcut && shortcut->vocabulary > 0) {
    head.rows = std::min<std::size_t>(head.rows, shortcut->vocabulary);
  }
  return read_out(step, x, head);
}

std::span<const Token> Network::lay_out(Step& step) const {
  const std::size_t rows = step.feeds.back().first_row + step.feeds.back().count();
  const std::span<Token> tokens = step.scratch.take<Token>(rows);
  const std::span<int> positions = step.scratch.take<int>(rows);
  for (const FeedRows& feed : step.feeds) {
    std::copy(feed.feed->tokens.begin(), feed.feed->tokens.end(), &tokens[feed.first_row]);
    int* first = &positions[feed.first_row];
    std::iota(first, first + feed.count(), feed.sequence->length());
  }
  step.positions = positions;
  step.turns = embedding_.turns(step);
  return tokens;
}

// Returns the hidden states of the rows that return logits.
Rows Network::run_layers(const Step& step, std::span<const Token> tokens, Rows x,
                         const std::optional<model::DraftPath>& shortcut) const {
  const std::size_t last = (shortcut ? 2 * shortcut->layers : blocks_.size()) - 1;
  const bool followed = draft_ && !shortcut;
  // Only these two reads of the model's file can fail. They come first, because the layers change
  // recurrent state in place, and a step that fails must leave it as it was.
  embedding_.embed(step, tokens, x);
  const Rows pairs = followed ? draft_->start_pairs(step, tokens) : Rows{};
  for (std::size_t i = 0; i < last; ++i) blocks_[i].add_to(step, x);
  // No state but the draft head's depends on what follows the last mixer.
  if (!followed) x = keep_outputs(step, x);
  if (x.count == 0) return x;
  blocks_[last].add_to(step, x);
  step.for_each_row(x.count,
                    [&](std::size_t row) { final_norm_.apply(step.kernels, x[row], x[row]); });
  if (!followed) return x;
  draft_->follow(step, pairs, x);
  return keep_outputs(step, x);
}

}  // namespace lockstep::cpu
