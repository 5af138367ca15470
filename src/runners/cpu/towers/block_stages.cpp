// Executes a tower's blocks. The arithmetic is that of the same blocks in an encoder of text, with
// keys and values rounded to F16. Attention takes two sweeps, since a query needs all the keys.

#include <algorithm>
#include <variant>

#include "base/error.h"
#include "runners/cpu/rope.h"
#include "runners/cpu/towers/stage.h"

namespace lockstep::cpu {
namespace {

using kernels::kPagePositions;

Input read_normalised(const Pass& pass, const Normaliser& norm, Rows x) {
  const Rows h = pass.scratch.take_rows(x.count, x.width);
  return {pass, h, [&](std::size_t row) { norm.apply(pass.kernels, x[row], h[row]); }};
}

std::size_t bytes_to_read(std::size_t rows, std::size_t width) {
  return Rows::bytes(rows, width) + Input::bytes(rows, width);
}

/// The end of a block: x += output_scale * output_norm(matrix(input)), and x *= sum_scale.
class BlockOutput {
 public:
  BlockOutput(Weights& weights, const model::Block& block, const model::Linear& linear)
      : matrix_(weights, linear),
        norm_(weights.add(block.output_norm)),
        output_scale_(block.output_scale),
        sum_scale_(block.sum_scale) {}

  const BoundedMatrix& matrix() const { return matrix_; }
  std::size_t scratch_bytes(std::size_t rows) const {
    return Rows::bytes(rows, matrix_.outputs()) + matrix_.scratch_bytes(rows);
  }

  void add_to(const Pass& pass, const Input& input, Rows x) const {
    if (!matrix_.has_bounds() && !norm_ && output_scale_ == 1 && sum_scale_ == 1) {
      return matrix_.project(pass, input, {.rows = x, .accumulate = true});
    }
    const Rows result = pass.scratch.take_rows(x.count, x.width);
    matrix_.project(pass, input, {result});
    pass.for_each_row(x.count, [&](std::size_t row) {
      if (norm_) norm_.apply(pass.kernels, result[row], result[row]);
      pass.kernels.add_scaled(result[row], output_scale_, x.width, x[row]);
      if (sum_scale_ != 1) pass.kernels.scale(sum_scale_, x.width, x[row]);
    });
  }

 private:
  BoundedMatrix matrix_;
  const Normaliser& norm_;
  float output_scale_;
  float sum_scale_;
};

class FeedForwardSweep final : public Sweep {
 public:
  FeedForwardSweep(Weights& weights, const model::Block& block, const model::FeedForward& network)
      : function_(function_of(network.activation)),
        norm_(weights.add(block.input_norm)),
        gate_(weights, network.gate),
        up_(weights, network.up),
        output_(weights, block, network.down) {}

  void run(const Pass& pass, const TowerState& state, std::size_t first,
           std::size_t count) const override {
    const Rows x = state.x.rows(first, count);
    output_.add_to(pass, widen(pass, read_normalised(pass, norm_, x)), x);
  }

  std::size_t scratch_bytes(std::size_t rows) const override {
    return bytes_to_read(rows, norm_.width) + bytes_to_read(rows, up_.outputs()) +
           Rows::bytes(rows, gate_.outputs()) + gate_.scratch_bytes(rows) +
           up_.scratch_bytes(rows) + output_.scratch_bytes(rows);
  }

  std::size_t row_work(const TowerState& /*state*/) const override {
    return gate_.row_work() + 2 * up_.row_work();
  }

 private:
  Input widen(const Pass& pass, const Input& input) const {
    const Rows hidden = pass.scratch.take_rows(input.rows().count, up_.outputs());
    const BoundedMatrix& down = output_.matrix();
    if (!gate_.has_bounds() && !up_.has_bounds() && !down.has_bounds()) {
      const Input out(pass, hidden, Input::Unfilled{});
      project_activated(pass, input, {{function_}, gate_.matrix(), up_.matrix(), down.matrix()},
                        out);
      return out;
    }
    const bool gated = gate_.outputs() > 0;
    const Rows gates = pass.scratch.take_rows(hidden.count, gate_.outputs());
    if (gated) gate_.project(pass, input, {gates});
    up_.project(pass, input, {hidden});
    return {pass, hidden, [&](std::size_t row) {
              pass.kernels.activate(function_, gated ? gates[row] : hidden[row],
                                    gated ? hidden[row] : nullptr, hidden.width, hidden[row]);
            }};
  }

  kernels::Function function_;
  const Normaliser& norm_;
  BoundedMatrix gate_;
  BoundedMatrix up_;
  BlockOutput output_;
};

/// The sizes of an attention's heads. Its keys and values lie in TowerState::pages, where a row is
/// one page and each plane is one head's pages.
struct TowerHeads {
  explicit TowerHeads(const model::Attention& attention)
      : count(attention.heads),
        kv_count(attention.kv_heads),
        layout(kernels::TensorType::f16, kernels::TensorType::f16, attention.head_size,
               attention.value_size) {}

  static std::byte* page(const TowerState& state, std::size_t kv_head, std::size_t index) {
    return reinterpret_cast<std::byte*>(
        state.pages.rows()[kv_head * state.pages.grid().width + index]);
  }

  std::size_t count;
  std::size_t kv_count;
  kernels::HeadLayout layout;
};

/// Leaves the queries in TowerState::work, and the keys and values in their pages.
class KeySweep final : public Sweep {
 public:
  KeySweep(TowerPlan& plan, const model::Block& block, const model::Attention& attention)
      : heads_(attention),
        scale_(attention.scale),
        ropes_(attention.rope >= 0 ? plan.tower.ropes : std::vector<model::Rope>()),
        norm_(plan.weights.add(block.input_norm)),
        query_(plan.weights, attention.query),
        key_(plan.weights, attention.key),
        value_(plan.weights, attention.value),
        query_norm_(plan.weights.add(attention.query_norm)),
        key_norm_(plan.weights.add(attention.key_norm)),
        value_norm_(plan.weights.add(attention.value_norm)) {
    for (const model::Rope& rope : ropes_) table_width_ += 4 * rope.frequencies.size();
    if (table_width_ > 2 * heads_.layout.key_size) {
      fail(ErrorKind::invalid_file, "a tower's RoPE is wider than its heads");
    }
  }

  std::size_t begin(TowerState& state) const override {
    const std::size_t rows = state.x.rows().count;
    state.work.reshape(state.x.grid(), query_.outputs());
    state.pages.reshape({.width = static_cast<int>(kernels::divide_up(rows, kPagePositions)),
                         .planes = static_cast<int>(heads_.kv_count)},
                        heads_.layout.page_bytes() / sizeof(float));
    return rows;
  }

  void run(const Pass& pass, const TowerState& state, std::size_t first,
           std::size_t count) const override {
    const Input input = read_normalised(pass, norm_, state.x.rows(first, count));
    const Rows queries = state.work.rows(first, count);
    const Rows keys = pass.scratch.take_rows(count, key_.outputs());
    const Rows values = pass.scratch.take_rows(count, value_.outputs());
    query_.project(pass, input, {queries});
    key_.project(pass, input, {keys});
    value_.project(pass, input, {values});
    const Rows cos_sin = rope_table(pass, state.x.grid(), first, count);

    const kernels::HeadLayout& layout = heads_.layout;
    const std::size_t sharing = heads_.count / heads_.kv_count;
    const std::size_t pages = kernels::divide_up(count, kPagePositions);
    pass.pool.for_each(pages * heads_.kv_count, [&](std::size_t task, int) {
      const std::size_t kv_head = task % heads_.kv_count;
      const std::size_t start = task / heads_.kv_count * kPagePositions;
      std::byte* page = TowerHeads::page(state, kv_head, (first + start) / kPagePositions);
      for (std::size_t row = start; row < std::min(count, start + kPagePositions); ++row) {
        float* key = keys[row] + kv_head * layout.key_size;
        float* value = values[row] + kv_head * layout.value_size;
        prepare(pass.kernels, key_norm_, cos_sin[row], key);
        if (value_norm_) value_norm_.apply(pass.kernels, value, value);
        pass.kernels.store_key_value(layout, key, value, row - start, page);
        for (std::size_t head = kv_head * sharing; head < (kv_head + 1) * sharing; ++head) {
          float* query = queries[row] + head * layout.key_size;
          prepare(pass.kernels, query_norm_, cos_sin[row], query);
          pass.kernels.scale(scale_, layout.key_size, query);
        }
      }
    });
  }

  std::size_t scratch_bytes(std::size_t rows) const override {
    return bytes_to_read(rows, norm_.width) + Rows::bytes(rows, key_.outputs()) +
           Rows::bytes(rows, value_.outputs()) + Rows::bytes(rows, table_width_) +
           std::max(
               {query_.scratch_bytes(rows), key_.scratch_bytes(rows), value_.scratch_bytes(rows)});
  }

  std::size_t row_work(const TowerState& /*state*/) const override {
    return query_.row_work() + key_.row_work() + value_.row_work();
  }

 private:
  /// Each row holds the tables of all the ropes, one after another.
  Rows rope_table(const Pass& pass, const model::Grid& grid, std::size_t first,
                  std::size_t count) const {
    const Rows table = pass.scratch.take_rows(count, table_width_);
    if (ropes_.empty()) return table;
    pass.for_each_row(count, [&](std::size_t i) {
      const auto row = static_cast<int>(first + i);
      float* out = table[i];
      for (const model::Rope& rope : ropes_) {
        fill_cos_sin(rope, {row, row / grid.width % grid.height, row % grid.width}, out);
        out += 4 * rope.frequencies.size();
      }
    });
    return table;
  }

  void prepare(const kernels::Kernels& kernels, const Normaliser& norm, const float* cos_sin,
               float* head) const {
    if (norm) norm.apply(kernels, head, head);
    for (const model::Rope& rope : ropes_) {
      const std::size_t pairs = rope.frequencies.size();
      kernels.rotate(head, pairs, rope.pairing == model::RopePairing::adjacent, cos_sin);
      head += 2 * pairs;
      cos_sin += 4 * pairs;
    }
  }

  TowerHeads heads_;
  float scale_;
  std::vector<model::Rope> ropes_;
  std::size_t table_width_ = 0;
  const Normaliser& norm_;
  BoundedMatrix query_;
  BoundedMatrix key_;
  BoundedMatrix value_;
  const Normaliser& query_norm_;
  const Normaliser& key_norm_;
  const Normaliser& value_norm_;
};

/// Has each query attend to all the rows, and adds the block's result to x.
class QuerySweep final : public Sweep {
 public:
  QuerySweep(TowerPlan& plan, const model::Block& block, const model::Attention& attention)
      : heads_(attention),
        threads_(plan.threads),
        partial_floats_(kernels::partial_floats(attention.value_size)),
        output_(plan.weights, block, attention.output) {}

  void run(const Pass& pass, const TowerState& state, std::size_t first,
           std::size_t count) const override {
    const Rows results = pass.scratch.take_rows(count, results_width());
    float* partials = pass.scratch.take<float>(threads_ * kQueries * partial_floats_).data();
    // The tasks of a head follow each other, so that its pages stay in one core's cache.
    const std::size_t runs = kernels::divide_up(count, kQueries);
    pass.pool.for_each(heads_.count * runs, [&](std::size_t task, int thread) {
      const std::size_t start = task % runs * kQueries;
      const std::size_t size = std::min(kQueries, count - start);
      attend(pass.kernels, state, task / runs, state.work.rows(first + start, size),
             partials + thread * kQueries * partial_floats_, results.rows(start, size));
    });
    output_.add_to(pass, Input(pass, results), state.x.rows(first, count));
  }

  std::size_t scratch_bytes(std::size_t rows) const override {
    return bytes_to_read(rows, results_width()) +
           Scratch::bytes<float>(threads_ * kQueries * partial_floats_) +
           output_.scratch_bytes(rows);
  }

  std::size_t row_work(const TowerState& state) const override {
    return 3 * results_width() * state.x.rows().count + output_.matrix().row_work();
  }

 private:
  static constexpr std::size_t kQueries = 64;  // in one call of the kernel

  std::size_t results_width() const { return heads_.count * heads_.layout.value_size; }

  void attend(const kernels::Kernels& kernels, const TowerState& state, std::size_t head,
              Rows query_rows, float* partials, Rows results) const {
    const kernels::HeadLayout& layout = heads_.layout;
    const std::size_t kv_head = head / (heads_.count / heads_.kv_count);
    const std::size_t all = state.x.rows().count;
    const std::size_t rows =
        state.input.attended > 0 ? std::min<std::size_t>(state.input.attended, all) : all;
    const float* queries[kQueries];
    for (std::size_t i = 0; i < results.count; ++i) {
      queries[i] = query_rows[i] + head * layout.key_size;
    }
    for (std::size_t start = 0; start < rows; start += kernels::kSegmentPositions) {
      const std::size_t seen = std::min(kernels::kSegmentPositions, rows - start);
      kernels::Visible visible[kQueries];
      std::fill_n(visible, results.count, kernels::Visible{0, static_cast<std::int32_t>(seen)});
      kernels::Segment segment{
          .layout = &layout, .query_count = results.count, .queries = queries, .visible = visible};
      for (std::size_t i = 0; i < std::size(segment.pages) && start + i * kPagePositions < rows;
           ++i) {
        segment.pages[i] = TowerHeads::page(state, kv_head, start / kPagePositions + i);
      }
      kernels.attend(segment, start > 0, partials);
    }
    for (std::size_t i = 0; i < results.count; ++i) {
      kernels.finish_partial(partials + i * partial_floats_, layout.value_size,
                             results[i] + head * layout.value_size);
    }
  }

  TowerHeads heads_;
  std::size_t threads_;
  std::size_t partial_floats_;
  BlockOutput output_;
};

}  // namespace

void add_stage(TowerPlan& plan, const model::Block& block) {
  if (const auto* attention = std::get_if<model::Attention>(&block.body)) {
    plan.sweeps.push_back(std::make_unique<KeySweep>(plan, block, *attention));
    plan.sweeps.push_back(std::make_unique<QuerySweep>(plan, block, *attention));
  } else {
    plan.sweeps.push_back(std::make_unique<FeedForwardSweep>(
        plan.weights, block, std::get<model::FeedForward>(block.body)));
  }
}

}  // namespace lockstep::cpu
