#include "runners/cpu/network.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <optional>
#include <variant>

#include "base/error.h"
#include "runners/cpu/lora/deltas.h"

namespace lockstep::cpu {
namespace {

std::vector<Residual> make_blocks(Plan& plan, const model::Blueprint& model) {
  std::vector<Residual> blocks;
  if (plan.options.expert_cache_bytes) plan.expert_home = Weights::Home::file;
  for (const model::Block& block : model.blocks) blocks.emplace_back(plan, model, block);
  plan.expert_home = Weights::Home::memory;
  return blocks;
}

// Moves the rows that the feeds ask for to the front, and returns those.
Rows keep_outputs(const Pass& pass, Rows x) {
  x.count = 0;
  for (const FeedRows& feed : pass.feeds) {
    const std::size_t from = feed.first_row + feed.first_output;
    const std::size_t outputs = feed.feed->outputs;
    if (from != x.count) std::memmove(x[x.count], x[from], outputs * x.stride * sizeof(float));
    x.count += outputs;
  }
  return x;
}

// Makes it a pass of only the rows that the feeds ask for. Its tables are compacted in place.
void narrow_to_outputs(Pass& pass) {
  const std::span<Rows> tables = pass.scratch.take<Rows>(pass.cos_sin.size());
  for (std::size_t i = 0; i < tables.size(); ++i) tables[i] = keep_outputs(pass, pass.cos_sin[i]);
  if (pass.per_layer.width > 0) pass.per_layer = keep_outputs(pass, pass.per_layer);
  const std::span<FeedRows> feeds = pass.scratch.take<FeedRows>(pass.feeds.size());
  const std::span<int> positions = pass.scratch.take<int>(pass.positions.size());
  std::size_t used = 0;
  std::size_t rows = 0;
  for (const FeedRows& feed : pass.feeds) {
    const std::size_t outputs = feed.feed->outputs;
    if (outputs == 0) continue;
    std::copy_n(&pass.positions[feed.first_row + feed.first_output], outputs, &positions[rows]);
    feeds[used++] = {.feed = feed.feed,
                     .sequence = feed.sequence,
                     .first_row = rows,
                     .first_output = 0,
                     .skipped = feed.first_output};
    rows += outputs;
  }
  pass.cos_sin = tables;
  pass.feeds = feeds.first(used);
  pass.positions = positions.first(rows);
  if (pass.deltas != nullptr) pass.mixes = pass.deltas->output_mixes();
}

}  // namespace

// An encoder reads a text whole, even one that is longer than a batch.
Network::Network(Plan& plan, const model::Blueprint& model)
    : width_(model.width),
      max_rows_(std::max(plan.options.max_step_tokens,
                         plan.is_encoder ? plan.options.context_length : 0)),
      max_outputs_(plan.is_encoder ? 0 : plan.options.max_step_outputs),
      slab_rows_(plan.is_encoder ? std::min(max_rows_, plan.threads * Input::kMaxGroupRows)
                                 : max_rows_),
      logit_scale_(model.logit_scale),
      logit_soft_cap_(model.logit_soft_cap),
      embedding_(plan, model),
      blocks_(make_blocks(plan, model)),
      streams_(1 + plan.saved_streams),
      final_mix_(plan, model.final_mix, width_),
      final_norm_(plan.weights.add(model.final_norm)),
      head_(plan.weights.add(model.head)),
      layer_ends_(model.layers()),
      deepstack_layers_(model.deepstack_layers) {
  if (deepstack_layers_ > layer_ends_.size()) {
    fail(ErrorKind::invalid_file, "media rows are added after {} layers, and the model has {}",
         model.deepstack_layers, model.layers());
  }
  if (model.draft_head) mtp_head_.emplace(plan, model, *model.draft_head, head_);
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    std::fill(layer_ends_.begin() + model.blocks[i].layer, layer_ends_.end(), i + 1);
    if (!plan.is_encoder || !blocks_[i].mixes_positions()) continue;
    attentions_.push_back(i);
    if (!std::holds_alternative<model::Attention>(model.blocks[i].body) ||
        !attention(i).has_widths_of(attention(attentions_.front()))) {
      fail(ErrorKind::unsupported, "an encoder can mix positions only by attention of one size");
    }
  }
}

const AttentionBody& Network::attention(std::size_t block) const {
  return static_cast<const AttentionBody&>(blocks_[block].body());
}

// What lasts for the whole pass, plus the largest of the stages that follow each other.
std::size_t Network::scratch_bytes() const {
  const std::size_t rows = max_rows_;
  std::size_t largest = Rows::bytes(max_outputs_, width_) + Input::bytes(max_outputs_, width_) +
                        Rows::bytes(max_outputs_, head_.rows);
  for (const Residual& block : blocks_)
    largest = std::max(largest, block.scratch_bytes(slab_rows_));
  if (!attentions_.empty()) largest += attention(attentions_.front()).head_rows_bytes(rows);
  if (mtp_head_)
    largest = Rows::bytes(rows, 2 * width_) + std::max(largest, mtp_head_->scratch_bytes(rows));
  std::size_t lasting = Scratch::bytes<int>(rows) + embedding_.rope_table_bytes(rows) +
                        Rows::bytes(rows, streams_ * width_);
  // Narrowing takes new lists of the feeds, the positions and the RoPE tables.
  lasting +=
      Scratch::bytes<FeedRows>(rows) + Scratch::bytes<int>(rows) + embedding_.rope_table_bytes(0);
  if (embedding_.per_layer_width() > 0) {
    lasting += embedding_.per_layer_bytes(rows) + Rows::bytes(rows, width_) +
               2 * Input::bytes(rows, width_);
  }
  return lasting + std::max(largest, 2 * Rows::bytes(rows, width_));
}

Rows Network::start(Pass& pass, bool stays) const {
  const std::size_t rows = pass.feeds.back().first_row + pass.feeds.back().count();
  const std::span<int> positions = pass.scratch.take<int>(rows);
  for (const FeedRows& feed : pass.feeds) {
    int* first = &positions[feed.first_row];
    std::iota(first, first + feed.count(), feed.sequence != nullptr ? feed.sequence->length() : 0);
    if (stays && feed.sequence != nullptr)
      std::fill_n(first, feed.count(), feed.sequence->draft_start());
  }
  pass.positions = positions;
  pass.cos_sin = embedding_.rope_tables(pass);
  pass.streams = pass.scratch.take_rows(rows, streams_ * width_).columns(0, width_);
  return pass.streams;
}

void Network::expect_next_experts(const Pass& pass, Rows x, std::size_t block,
                                  std::size_t horizon) const {
  if (!blocks_[block].body().stored_group()) return;
  for (std::size_t next = block + 1; next < horizon; ++next) {
    if (blocks_[next].body().stored_group()) return blocks_[next].expect_experts(pass, x);
  }
}

// The blocks before `horizon` are to get these same rows.
void Network::run_blocks(const Pass& pass, Rows x, std::size_t begin, std::size_t end,
                         std::size_t horizon) const {
  for (std::size_t i = begin; i < end; ++i) {
    if (pass.experts != nullptr) expect_next_experts(pass, x, i, horizon);
    blocks_[i].add_to(pass, x);
    for (std::size_t layer = 0; layer < deepstack_layers_; ++layer) {
      if (layer_ends_[layer] == i + 1) Embedding::add_deepstack(pass, layer, x);
    }
    copy_taps(pass, x, i + 1);
  }
}

// The number of blocks that come before the tap. The final norm counts as one more.
std::size_t Network::stage_of_tap(int layer) const {
  if (layer == std::ssize(layer_ends_)) return blocks_.size() + 1;
  return layer > 0 ? layer_ends_[layer - 1] : 0;
}

void Network::copy_taps(const Pass& pass, Rows x, std::size_t stage) const {
  for (const Taps& taps : pass.taps) {
    for (std::size_t i = 0; i < taps.layers.size(); ++i) {
      if (stage_of_tap(taps.layers[i]) != stage) continue;
      pass.for_each_row(x.count, [&](std::size_t row) {
        std::copy_n(x[row], width_, taps.states[row] + i * width_);
      });
    }
  }
}

void Network::normalise(const Pass& pass, Rows x) const {
  const Scratch::Scope scope(pass.scratch);
  const Rows mixed = final_mix_ ? pass.scratch.take_rows(x.count, width_) : x;
  pass.for_each_row(x.count, [&](std::size_t row) {
    if (final_mix_) final_mix_.apply(pass.kernels, x[row], mixed[row]);
    final_norm_.apply(pass.kernels, mixed[row], x[row]);
  });
}

model::StepOutput Network::decode(Pass pass, const std::optional<model::DraftPath>& path) const {
  const Scratch::Scope scope(pass.scratch);
  Rows x = start(pass);
  Matrix head = head_;
  if (path && path->kind == model::DraftPath::Kind::mtp_head) {
    mtp_head_->draft(pass, x);
    x = keep_outputs(pass, x);
    head = mtp_head_->head();
  } else {
    x = run_layers(pass, x, path);
  }
  if (path && path->vocabulary > 0) head.rows = std::min<std::size_t>(head.rows, path->vocabulary);
  if (pass.deltas != nullptr) pass.mixes = pass.deltas->output_mixes();
  return read_out(pass, x, head);
}

// Returns the hidden states of the rows that return logits.
Rows Network::run_layers(Pass pass, Rows x, const std::optional<model::DraftPath>& path) const {
  const std::size_t end = path ? layer_ends_[path->layers - 1] : blocks_.size();
  std::size_t written = end;
  while (written > 0 && !blocks_[written - 1].writes_state()) --written;
  const bool updates_mtp_head = mtp_head_ && !path;
  std::size_t tapped = 0;
  for (const Taps& taps : pass.taps) {
    for (const int layer : taps.layers) tapped = std::max(tapped, stage_of_tap(layer));
  }
  written = std::max(written, std::min(tapped, end));
  const bool finishes_all_rows = updates_mtp_head || tapped > end;
  // Only the reads of the model's file can fail. They come first, because the blocks change
  // recurrent state in place, and a step that fails must leave it as it was. Experts cannot be
  // read first, so for them the runner keeps a copy of that state.
  embedding_.embed(pass, x);
  copy_taps(pass, x, 0);
  // An early exit mixes streams that no block has saved yet.
  for (std::size_t row = 0; path && row < x.count; ++row) {
    std::fill_n(x[row] + width_, (streams_ - 1) * width_, 0.0F);
  }
  std::optional<Input> embeddings;
  if (embedding_.per_layer_width() > 0) {
    pass.per_layer = embedding_.per_layer_rows(pass);
    const Rows copy = pass.scratch.take_rows(x.count, width_);
    pass.embeddings = &embeddings.emplace(
        pass, copy, [&](std::size_t row) { std::copy_n(x[row], width_, copy[row]); });
  }
  const Rows pairs = updates_mtp_head ? mtp_head_->start_pairs(pass) : Rows{};
  const auto is_all_output = [](const FeedRows& feed) { return feed.first_output == 0; };
  const bool keeps_rows = finishes_all_rows || std::ranges::all_of(pass.feeds, is_all_output);
  run_blocks(pass, x, 0, written, keeps_rows ? end : written);
  // Only the MTP head and a tap can need more than the outputs of what follows.
  if (!finishes_all_rows) x = keep_outputs(pass, x);
  if (x.count == 0) return x;
  if (x.count < pass.positions.size()) {
    if (embeddings) embeddings.emplace(pass, keep_outputs(pass, embeddings->rows()));
    narrow_to_outputs(pass);
  }
  run_blocks(pass, x, written, end, end);
  normalise(pass, x);
  if (!finishes_all_rows) return x;
  copy_taps(pass, x, end + 1);
  if (updates_mtp_head) mtp_head_->follow(pass, pairs, x);
  return keep_outputs(pass, x);
}

model::StepOutput Network::read_outputs(const Pass& pass, Rows x, const Matrix& head) const {
  return read_out(pass, keep_outputs(pass, x), head);
}

void Network::finish_logits(const Pass& pass, Rows logits) const {
  if (logit_scale_ == 1 && logit_soft_cap_ == 0) return;
  pass.pool.for_each(logits.count, [&](std::size_t row, int) {
    if (logit_scale_ != 1) pass.kernels.scale(logit_scale_, logits.width, logits[row]);
    if (logit_soft_cap_ != 0) pass.kernels.soft_cap(logit_soft_cap_, logits.width, logits[row]);
  });
}

model::StepOutput Network::read_out(const Pass& pass, Rows x, const Matrix& head) const {
  if (x.count == 0) return {.vocabulary_size = head.rows, .width = x.width};
  const Rows hidden{pass.scratch.take<float>(x.count * x.width).data(), x.count, x.width, x.width};
  const Input input(pass, hidden,
                    [&](std::size_t row) { std::copy_n(x[row], x.width, hidden[row]); });
  const Rows logits = pass.scratch.take_rows(x.count, head.rows);
  project(pass, input, {{head, {logits}}});
  finish_logits(pass, logits);
  return {.all_logits = {logits.data, x.count * logits.stride},
          .all_hidden = {hidden.data, x.count * x.width},
          .stride = logits.stride,
          .vocabulary_size = head.rows,
          .width = x.width};
}

// Calls `visit(first, count)` for slabs of about equal size.
template <class Visit>
void Network::for_each_slab(const Pass& pass, std::size_t rows, const Visit& visit) const {
  if (rows == 0) return;
  const std::size_t even = kernels::divide_up(rows, kernels::divide_up(rows, slab_rows_));
  const std::size_t size = std::min(slab_rows_, kernels::round_up(even, 8));
  for (std::size_t first = 0; first < rows; first += size) {
    const Scratch::Scope scope(pass.scratch);
    visit(first, std::min(size, rows - first));
  }
}

Rows Network::encode(Pass pass) const {
  const Scratch::Scope scope(pass.scratch);
  Rows x = start(pass);
  embedding_.embed(pass, x);
  HeadRows heads = attention(attentions_.front()).take_head_rows(pass, x.count);

  // Runs a slab up to block `end`. Block `next` may be attention that lacks only its last stage.
  std::size_t next = 0;
  const auto run_up_to = [&](std::size_t end, Rows slab, const HeadRows& own) {
    for (std::size_t i = next; i < end; ++i) {
      if (!blocks_[i].mixes_positions()) {
        blocks_[i].add_to(pass, slab);
      } else {
        blocks_[i].write(pass, slab,
                         [&](Target sum) { attention(i).project_results(pass, own, sum); });
      }
    }
  };
  for (const std::size_t i : attentions_) {
    for_each_slab(pass, x.count, [&](std::size_t first, std::size_t count) {
      run_up_to(i, x.rows(first, count), heads.rows(first, count));
      attention(i).project_heads(pass, blocks_[i].read(pass, x.rows(first, count)),
                                 heads.rows(first, count));
    });
    attention(i).attend_uncached(pass, heads, /*outputs_only=*/i == attentions_.back());
    next = i;
  }

  x = keep_outputs(pass, x);
  heads.results = keep_outputs(pass, heads.results);
  if (heads.gates.width > 0) heads.gates = keep_outputs(pass, heads.gates);
  for_each_slab(pass, x.count, [&](std::size_t first, std::size_t count) {
    run_up_to(blocks_.size(), x.rows(first, count), heads.rows(first, count));
    normalise(pass, x.rows(first, count));
  });
  return x;
}

}  // namespace lockstep::cpu
