#include "runners/cpu/draft_network.h"

namespace lockstep::cpu {

DraftNetwork::DraftNetwork(Plan& plan, const model::Blueprint& model, const model::DraftHead& head,
                           const Matrix& model_head)
    : width_(model.width),
      embedding_(plan, {.token_embedding =
                            head.token_embedding ? head.token_embedding : model.token_embedding}),
      embedding_norm_(plan.weights.add(head.embedding_norm)),
      hidden_norm_(plan.weights.add(head.hidden_norm)),
      merge_(plan.weights.add(head.merge)),
      mixer_(plan, model, head.layer.mixer),
      feed_forward_(plan, model, head.layer.feed_forward),
      final_norm_(plan.weights.add(head.final_norm)),
      head_(head.head.weight ? plan.weights.add(head.head) : model_head),
      carried_(plan, Keeper::draft_head,
               {.units = 1, .unit_floats = width_, .record_floats = width_}) {}

std::size_t DraftNetwork::scratch_bytes(std::size_t rows) const {
  const std::size_t merging = Input::bytes(rows, 2 * width_) + Scratch::bytes<const float*>(rows) +
                              embedding_.scratch_bytes(rows);
  return Rows::bytes(rows, width_) + carried_.scratch_bytes() +
         std::max({merging, mixer_.scratch_bytes(rows), feed_forward_.scratch_bytes(rows)});
}

Rows DraftNetwork::start_pairs(const Step& step, std::span<const Token> tokens) const {
  const Rows pairs = step.scratch.take_rows(tokens.size(), 2 * width_);
  embedding_.embed(step, tokens, pairs.columns(0, width_));
  return pairs;
}

void DraftNetwork::follow(const Step& step, Rows pairs, Rows hidden) const {
  const Scratch::Scope scope(step.scratch);
  const Rows x = step.scratch.take_rows(hidden.count, width_);
  merge(step, pairs, hidden, x);
  mixer_.remember(step, x);
  carry(step, hidden);
}

void DraftNetwork::guess(const Step& step, std::span<const Token> tokens, Rows hidden) const {
  const Scratch::Scope scope(step.scratch);
  merge(step, start_pairs(step, tokens), {}, hidden);
  mixer_.add_to(step, hidden);
  feed_forward_.add_to(step, hidden);
  step.for_each_row(hidden.count, [&](std::size_t row) {
    final_norm_.apply(step.kernels, hidden[row], hidden[row]);
  });
  carry(step, hidden);
}

// Pairs each token with the hidden state before it, which for a feed's first is the carried one.
void DraftNetwork::merge(const Step& step, Rows pairs, Rows hidden, Rows out) const {
  const Scratch::Scope scope(step.scratch);
  const std::span<const float*> before = step.scratch.take<const float*>(out.count);
  for (const FeedRows& feed : step.feeds) {
    for (std::ptrdiff_t i = 0; i < std::ssize(feed.feed->tokens); ++i) {
      const bool settled = i + carried_.waiting(feed) == 0;
      before[feed.first_row + i] =
          settled ? carried_.state(feed) : carried_.record(feed, hidden, i - 1);
    }
  }
  const Input input(step, pairs, [&](std::size_t row) {
    embedding_norm_.apply(step.kernels, pairs[row], pairs[row]);
    hidden_norm_.apply(step.kernels, before[row], pairs[row] + width_);
  });
  project(step, input, {{merge_, {out}}});
}

void DraftNetwork::carry(const Step& step, Rows hidden) const {
  carried_.run(step, hidden, [&](const Recurrence::Run& run) {
    std::copy_n(run.records.back(), width_, run.state);
  });
}

}  // namespace lockstep::cpu
