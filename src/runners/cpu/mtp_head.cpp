#include "runners/cpu/mtp_head.h"

namespace lockstep::cpu {

MtpMerge::MtpMerge(Plan& plan, const model::Norm& embedding_norm, const model::Norm& hidden_norm,
                   const model::Linear& merge)
    : embedding_norm_(plan.weights.add(embedding_norm)),
      hidden_norm_(plan.weights.add(hidden_norm)),
      merge_(plan.weights.add(merge)) {}

MtpHead::MtpHead(Plan& plan, const model::Blueprint& model, const model::DraftHead& head,
                 const Matrix& model_head)
    : width_(model.width),
      embedding_(plan, {.token_embedding =
                            head.token_embedding ? head.token_embedding : model.token_embedding}),
      merge_(plan, head.embedding_norm, head.hidden_norm, head.merge),
      attention_(plan, model, head.attention),
      feed_forward_(plan, model, head.feed_forward),
      final_norm_(plan.weights.add(head.final_norm)),
      head_(head.head.weight ? plan.weights.add(head.head) : model_head),
      carried_(plan, StateOwner::draft_head,
               {.units = 1, .unit_floats = width_, .record_floats = width_}) {}

std::size_t MtpHead::scratch_bytes(std::size_t rows) const {
  return Rows::bytes(rows, width_) + carried_.scratch_bytes() +
         std::max({merge_.scratch_bytes(rows), 2 * Rows::bytes(rows, width_),
                   attention_.scratch_bytes(rows), feed_forward_.scratch_bytes(rows)});
}

Rows MtpHead::start_pairs(const Pass& pass) const {
  const Rows pairs = pass.scratch.take_rows(pass.positions.size(), 2 * width_);
  embedding_.embed(pass, pairs.columns(0, width_));
  return pairs;
}

void MtpHead::follow(const Pass& pass, Rows pairs, Rows hidden) const {
  const Scratch::Scope scope(pass.scratch);
  const Rows x = pass.scratch.take_rows(hidden.count, width_);
  merge(pass, pairs, hidden, x);
  attention_.body().run(pass, attention_.read(pass, x), {});  // only the keys and values
  carry(pass, hidden);
}

void MtpHead::draft(const Pass& pass, Rows hidden) const {
  const Scratch::Scope scope(pass.scratch);
  merge(pass, start_pairs(pass), {}, hidden);
  attention_.add_to(pass, hidden);
  feed_forward_.add_to(pass, hidden);
  pass.for_each_row(hidden.count, [&](std::size_t row) {
    final_norm_.apply(pass.kernels, hidden[row], hidden[row]);
  });
  carry(pass, hidden);
}

// Pairs each token with the hidden state before it, which for a feed's first is the carried one.
void MtpHead::merge(const Pass& pass, Rows pairs, Rows hidden, Rows out) const {
  const auto copy_previous = [&](const FeedRows& feed, std::size_t index, float* to) {
    const auto at = static_cast<std::ptrdiff_t>(index);
    const bool settled = at + carried_.waiting(feed) == 0;
    std::copy_n(settled ? carried_.state(feed) : carried_.record(feed, hidden, at - 1), width_, to);
  };
  merge_.apply(pass, pairs, copy_previous, out);
}

void MtpHead::carry(const Pass& pass, Rows hidden) const {
  carried_.run(pass, hidden, [&](const Recurrence::Task& task) {
    std::copy_n(task.records.back(), width_, task.state);
  });
}

}  // namespace lockstep::cpu
