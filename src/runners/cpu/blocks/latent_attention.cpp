// Executes a model::LatentAttention without ever forming a head's keys or values.
//
// Since q . (K c) = (K' q) . c, each query is projected into the latent's space instead. All the
// heads then attend to one cached key, which is the latent followed by the rotated part. Its value
// is the latent again, and each head projects its weighted sum of latents afterwards.
//
// Forming the keys and values would take fewer operations in a long prompt, but it rounds
// differently, so prompts take this form too.

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "base/error.h"
#include "runners/cpu/blocks/block.h"
#include "runners/cpu/blocks/cached_heads.h"

namespace lockstep::cpu {
namespace {

/// One matrix for each head, all of one size.
class HeadMatrices {
 public:
  HeadMatrices(Plan& plan, const std::vector<model::Linear>& heads) {
    for (const model::Linear& head : heads) matrices_.push_back(&plan.weights.add(head));
    plan.products_per_row = std::max(plan.products_per_row, heads.size());
    // A product writes whole panels, which must not reach into the next head's place.
    if (outputs() % kernels::kPanelRows != 0) {
      fail(ErrorKind::unsupported,
           "latent attention needs latents and values whose sizes are multiples of {}, and one of "
           "this model's is {}",
           kernels::kPanelRows, outputs());
    }
  }

  std::size_t scratch_bytes(std::size_t rows) const {
    return Scratch::bytes<Input>(matrices_.size()) +
           matrices_.size() * Input::bytes(rows, inputs());
  }

  /// The heads have equal shares of `in` and of `out`. Each uses the start of its share.
  void project(const Pass& pass, Rows in, Rows out) const {
    const Scratch::Scope scope(pass.scratch);
    const std::size_t heads = matrices_.size();
    const std::span<Input> shares = pass.scratch.take<Input>(heads);
    for (std::size_t head = 0; head < heads; ++head) {
      std::construct_at(&shares[head], pass, in.columns(head * (in.width / heads), inputs()),
                        Input::Unfilled{});
    }
    pass.for_each_row(in.count, [&](std::size_t row) {
      for (const Input& share : shares) share.quantise(row);
    });
    const LoopProducts products(pass);
    for (std::size_t head = 0; head < heads; ++head) products.add(shares[head], *matrices_[head]);
    const std::size_t tasks = product_tasks(shares.front(), *matrices_.front());
    pass.pool.for_each(heads * tasks, [&](std::size_t task, int) {
      const std::size_t head = task / tasks;
      const Rows target = out.columns(head * (out.width / heads), outputs());
      project_task(pass, shares[head], {*matrices_[head], {target}}, task % tasks);
    });
  }

 private:
  std::size_t inputs() const { return matrices_.front()->columns; }
  std::size_t outputs() const { return matrices_.front()->rows; }

  std::vector<const Matrix*> matrices_;
};

class LatentAttentionBody final : public Body {
 public:
  LatentAttentionBody(Plan& plan, const model::Blueprint& model,
                      const model::LatentAttention& attention)
      : heads_(attention.heads),
        latent_size_(attention.latent_size),
        rotated_size_(attention.rotated_size),
        scale_(attention.scale),
        rope_(attention.rope),
        adjacent_(model.ropes[rope_].pairing == model::RopePairing::adjacent),
        query_latent_(plan.weights.add(attention.query_latent)),
        query_norm_(plan.weights.add(attention.query_norm)),
        query_(plan.weights.add(attention.query)),
        latent_(plan.weights.add(attention.latent)),
        latent_norm_(plan.weights.add(attention.latent_norm)),
        keys_(plan, attention.keys),
        values_(plan, attention.values),
        output_(plan.weights.add(attention.output)),
        cache_(plan, Heads(plan, attention)) {
    plan.depends_on_if(true, "latent", scale_, rope_, latent_size_);
  }

  std::size_t scratch_bytes(std::size_t rows) const override {
    return Rows::bytes(rows, latent_.rows) + Rows::bytes(rows, query_latent_.rows) +
           Input::bytes(rows, query_latent_.rows) + Rows::bytes(rows, query_.rows) +
           Rows::bytes(rows, heads_ * latent_.rows) + Rows::bytes(rows, heads_ * latent_size_) +
           Rows::bytes(rows, output_.columns) + Input::bytes(rows, output_.columns) +
           cache_.scratch_bytes(rows) +
           std::max(keys_.scratch_bytes(rows), values_.scratch_bytes(rows));
  }

  void run(const Pass& pass, const Input& input, Target target) const override {
    const std::size_t rows = input.rows().count;
    const Rows latents = pass.scratch.take_rows(rows, latent_.rows);
    if (target.rows.count == 0) {
      project(pass, input, {{latent_, {latents}}});
      return store(pass, latents);
    }
    const Rows queries = pass.scratch.take_rows(rows, query_.rows);
    project_input(pass, input, queries, latents);
    store(pass, latents);

    const Rows sums = pass.scratch.take_rows(rows, heads_ * latent_size_);
    cache_.attend(pass, to_latent_space(pass, queries), sums);
    const Rows results = pass.scratch.take_rows(rows, output_.columns);
    values_.project(pass, sums, results);
    project(pass, Input(pass, results), {{output_, target}});
  }

 private:
  void project_input(const Pass& pass, const Input& input, Rows queries, Rows latents) const {
    if (query_latent_.rows == 0) {
      return project(pass, input, {{query_, {queries}}, {latent_, {latents}}});
    }
    const Rows narrow = pass.scratch.take_rows(queries.count, query_latent_.rows);
    project(pass, input, {{query_latent_, {narrow}}, {latent_, {latents}}});
    const Input normalised(pass, narrow, [&](std::size_t row) {
      query_norm_.apply(pass.kernels, narrow[row], narrow[row]);
    });
    project(pass, normalised, {{query_, {queries}}});
  }

  // A task is one feed, because the keys of neighbouring positions share cache lines.
  void store(const Pass& pass, Rows latents) const {
    cache_.for_each_key(pass, [&](const FeedRows& feed, std::size_t i, std::size_t kv_head) {
      float* key = latents[feed.first_row + i];
      latent_norm_.apply(pass.kernels, key, key);
      rotate(pass, feed.first_row + i, key);
      cache_.store(pass, feed, i, kv_head, key, /*value=*/nullptr);
    });
  }

  // Gives each head's query the form of the cached key. It is projected, rotated and then scaled.
  Rows to_latent_space(const Pass& pass, Rows queries) const {
    const Rows out = pass.scratch.take_rows(queries.count, heads_ * latent_.rows);
    keys_.project(pass, queries, out);
    const std::size_t query_size = query_.rows / heads_;
    pass.for_each_row(queries.count, [&](std::size_t row) {
      for (std::size_t head = 0; head < heads_; ++head) {
        float* query = out[row] + head * latent_.rows;
        std::copy_n(queries[row] + (head + 1) * query_size - rotated_size_, rotated_size_,
                    query + latent_size_);
        rotate(pass, row, query);
      }
      pass.kernels.scale(scale_, out.width, out[row]);
    });
    return out;
  }

  void rotate(const Pass& pass, std::size_t row, float* head) const {
    const Rows& cos_sin = pass.cos_sin[rope_];
    pass.kernels.rotate(head + latent_size_, cos_sin.width / 4, adjacent_, cos_sin[row]);
  }

  std::size_t heads_;
  std::size_t latent_size_;
  std::size_t rotated_size_;
  float scale_;
  int rope_;
  bool adjacent_;
  const Matrix& query_latent_;
  const Normaliser& query_norm_;
  const Matrix& query_;
  const Matrix& latent_;
  const Normaliser& latent_norm_;
  HeadMatrices keys_;
  HeadMatrices values_;
  const Matrix& output_;
  CachedHeads cache_;
};

}  // namespace

std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::LatentAttention& attention) {
  return std::make_unique<LatentAttentionBody>(plan, model, attention);
}

}  // namespace lockstep::cpu
