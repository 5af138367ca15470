#include "runners/cpu/blocks/body.h"
#include "runners/cpu/blocks/cached_heads.h"

namespace lockstep::cpu {
namespace {

class AttentionBody final : public Body {
 public:
  AttentionBody(Plan& plan, const model::Blueprint& model, const model::Attention& attention)
      : kv_heads_(attention.kv_heads),
        sharing_(attention.heads / attention.kv_heads),
        head_size_(attention.head_size),
        scale_(attention.scale),
        rope_(attention.rope),
        adjacent_(rope_ >= 0 && model.ropes[rope_].pairing == model::RopePairing::adjacent),
        query_(plan.weights.add(attention.query)),
        key_(plan.weights.add(attention.key)),
        value_(plan.weights.add(attention.value)),
        gate_(plan.weights.add(attention.gate)),
        output_(plan.weights.add(attention.output)),
        query_norm_(plan.weights.add(attention.query_norm)),
        key_norm_(plan.weights.add(attention.key_norm)),
        cache_(plan, attention) {
    plan.depends_on(scale_, rope_);
  }

  std::size_t scratch_bytes(std::size_t rows) const override {
    return Rows::bytes(rows, query_.rows) + 2 * Rows::bytes(rows, key_.rows) +
           Rows::bytes(rows, gate_.rows) + Input::bytes(rows, query_.rows) +
           cache_.scratch_bytes(rows);
  }

  void run(const Step& step, const Input& input, Target target) const override {
    const std::size_t rows = input.rows().count;
    const bool attends = target.rows.count > 0;
    const Rows queries = step.scratch.take_rows(target.rows.count, query_.rows);
    const Rows keys = step.scratch.take_rows(rows, key_.rows);
    const Rows values = step.scratch.take_rows(rows, value_.rows);
    const Rows gates = step.scratch.take_rows(rows, gate_.rows);
    if (attends) {
      project(step, input,
              {{query_, {queries}}, {key_, {keys}}, {value_, {values}}, {gate_, {gates}}});
    } else {
      project(step, input, {{key_, {keys}}, {value_, {values}}});
    }

    // By head, because the keys of neighbouring positions share cache lines.
    step.pool.for_each(kv_heads_ * step.feeds.size(), [&](std::size_t task, int) {
      prepare(step, step.feeds[task % step.feeds.size()], task / step.feeds.size(), queries, keys,
              values);
    });
    if (!attends) return;
    cache_.attend(step, queries);

    const Input heads(step, queries, [&](std::size_t row) {
      step.kernels.activate(kernels::Function::sigmoid, gates[row], queries[row], gates.width,
                            queries[row]);
    });
    project(step, heads, {{output_, target}});
  }

 private:
  // Normalises and rotates one key head and the query heads that share it, and caches the key.
  void prepare(const Step& step, const FeedRows& feed, std::size_t kv_head, Rows queries, Rows keys,
               Rows values) const {
    for (std::size_t i = 0; i < feed.count(); ++i) {
      const std::size_t row = feed.first_row + i;
      float* key = keys[row] + kv_head * head_size_;
      position_head(step, row, key_norm_, key);
      cache_.store(step, feed, i, kv_head, key, values[row] + kv_head * head_size_);
      if (queries.count == 0) continue;
      for (std::size_t head = kv_head * sharing_; head < (kv_head + 1) * sharing_; ++head) {
        float* query = queries[row] + head * head_size_;
        position_head(step, row, query_norm_, query);
        step.kernels.scale(scale_, head_size_, query);
      }
    }
  }

  void position_head(const Step& step, std::size_t row, const Normaliser& norm, float* head) const {
    if (norm) norm.apply(step.kernels, head, head);
    if (rope_ < 0) return;
    const Rows& turns = step.turns[rope_];
    step.kernels.rotate(head, turns.width / 4, adjacent_, turns[row]);
  }

  std::size_t kv_heads_;
  std::size_t sharing_;
  std::size_t head_size_;
  float scale_;
  int rope_;
  bool adjacent_;
  const Matrix& query_;
  const Matrix& key_;
  const Matrix& value_;
  const Matrix& gate_;
  const Matrix& output_;
  const Normaliser& query_norm_;
  const Normaliser& key_norm_;
  CachedHeads cache_;
};

}  // namespace

std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::Attention& attention) {
  return std::make_unique<AttentionBody>(plan, model, attention);
}

}  // namespace lockstep::cpu
