// Executes a model::RelativeAttention.
//
// Each token's row of `queries` also holds what its bias is made from: the heads' weights of the
// profiles, and their offsets. The bias itself is computed for one segment of the cache at a time,
// since a table of all distances would be many times the size of the queries.

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>
#include <vector>

#include "formats/transform.h"
#include "kernels/elementary.h"
#include "runners/cpu/blocks/block.h"
#include "runners/cpu/blocks/cached_heads.h"
#include "runners/cpu/blocks/recurrence.h"
#include "runners/cpu/blocks/streams.h"

namespace lockstep::cpu {
namespace {

// Shortens a vector whose length is above `bound` to that length, and multiplies it by `factor`.
void clip_length(const kernels::Kernels& kernels, float bound, float factor, std::size_t size,
                 float* x) {
  const float length = std::sqrt(kernels.dot(x, x, size));
  kernels.scale(std::min(bound / (length + model::kClipEpsilon), 1.0F) * factor, size, x);
}

// [rank, extent], with the greatest distance first, which is the order of the keys.
formats::Tensor profiles_in_key_order(const formats::Tensor& profiles) {
  std::vector<std::size_t> order(profiles.rows());
  for (std::size_t i = 0; i < order.size(); ++i) order[i] = order.size() - 1 - i;
  return formats::transpose(formats::permute_rows(profiles, std::move(order)));
}

/// The way from the streams to the keys, or to the values.
class KeyOrValuePath {
 public:
  KeyOrValuePath(Plan& plan, std::size_t width, const model::Linear& projection,
                 const model::RelativeAttention::Source& source, std::size_t head_size)
      : reader_(plan, source.input, width),
        norm_(plan.weights.add(source.norm)),
        projection_(plan.weights.add(projection)),
        taps_(plan.weights.add(source.taps)),
        convolution_(plan, source.kernel, head_size) {}

  std::size_t scratch_bytes(std::size_t rows) const {
    return reader_.scratch_bytes(rows) + 2 * Rows::bytes(rows, projection_.rows) +
           Rows::bytes(rows, taps_.rows) + convolution_.scratch_bytes();
  }

  /// `input` is the block's own.
  Rows run(const Pass& pass, const Input& input) const {
    const auto take = [&](const Matrix& matrix) {
      return pass.scratch.take_rows(input.rows().count, matrix.rows);
    };
    const Rows result = take(projection_);
    const Scratch::Scope scope(pass.scratch);
    const Rows projected = take(projection_);
    const Rows taps = take(taps_);
    project(pass, reader_ ? reader_.read(pass, pass.streams, norm_) : input,
            {{projection_, {projected}}, {taps_, {taps}}});
    convolution_.run(pass, projected, result, taps);
    return result;
  }

 private:
  StreamReader reader_;
  const Normaliser& norm_;
  const Matrix& projection_;
  const Matrix& taps_;
  RowConvolution convolution_;
};

class RelativeAttentionBody final : public Body, private ScoreBias {
 public:
  RelativeAttentionBody(Plan& plan, const model::Blueprint& model,
                        const model::RelativeAttention& own)
      : scale_(own.plain.scale),
        bound_(own.bound),
        profile_bound_(own.profile_bound),
        growth_(own.growth),
        growth_start_(own.growth_start),
        extent_(static_cast<int>(own.profiles.rows())),
        rank_(own.profiles.columns()),
        keys_(plan, model.width, own.plain.key, own.keys, own.plain.head_size),
        values_(plan, model.width, own.plain.value, own.values, own.plain.value_size),
        query_(plan.weights.add(own.plain.query)),
        profile_weights_(plan.weights.add(own.profile_weights)),
        offset_(plan.weights.add(own.offset)),
        gate_(plan.weights.add(own.plain.gate)),
        output_(plan.weights.add(own.plain.output)),
        value_norm_(plan.weights.add(own.plain.value_norm)),
        query_scales_(plan.weights.add(own.query_scales)),
        profile_scales_(plan.weights.add(own.profile_scales)),
        profiles_(plan.weights.add(profiles_in_key_order(own.profiles))),
        weights_at_(query_.panels() * kernels::kPanelRows),
        offsets_at_(weights_at_ + profile_weights_.panels() * kernels::kPanelRows),
        heads_(plan, own.plain),
        cache_(plan, model, own.plain, heads_) {
    cache_.add_to_scores(*this);
    plan.depends_on(scale_, bound_, profile_bound_, growth_, growth_start_, extent_);
  }

  std::size_t scratch_bytes(std::size_t rows) const override {
    return keys_.scratch_bytes(rows) + values_.scratch_bytes(rows) +
           Rows::bytes(rows, offsets_at_ + offset_.rows) + 2 * Rows::bytes(rows, output_.columns) +
           cache_.scratch_bytes(rows) + Input::bytes(rows, output_.columns);
  }

  void run(const Pass& pass, const Input& input, Target target) const override {
    const std::size_t rows = input.rows().count;
    const Rows keys = keys_.run(pass, input);
    store(pass, keys, values_.run(pass, input));
    const Rows queries = pass.scratch.take_rows(rows, offsets_at_ + offset_.rows);
    const Rows gates = pass.scratch.take_rows(rows, output_.columns);
    const Rows results = pass.scratch.take_rows(rows, output_.columns);
    project(pass, input,
            {{query_, {queries}},
             {profile_weights_, {queries.columns(weights_at_, profile_weights_.rows)}},
             {offset_, {queries.columns(offsets_at_, offset_.rows)}},
             {gate_, {gates}}});
    pass.for_each_row(rows, [&](std::size_t row) {
      prepare_queries(pass.kernels, pass.positions[row], queries[row]);
    });
    cache_.attend(pass, queries, results);
    const Input gated(pass, results, [&](std::size_t row) {
      pass.kernels.activate(kernels::Function::sigmoid, gates[row], results[row], gate_.rows,
                            results[row]);
    });
    project(pass, gated, {{output_, target}});
  }

 private:
  // A task is one head of one feed, because the keys of neighbouring positions share cache lines.
  void store(const Pass& pass, Rows keys, Rows values) const {
    const kernels::HeadLayout& layout = heads_.layout;
    pass.pool.for_each(heads_.kv_heads * pass.feeds.size(), [&](std::size_t task, int) {
      const FeedRows& feed = pass.feeds[task % pass.feeds.size()];
      const std::size_t kv_head = task / pass.feeds.size();
      for (std::size_t i = 0; i < feed.count(); ++i) {
        float* key = keys[feed.first_row + i] + kv_head * layout.key_size;
        float* value = values[feed.first_row + i] + kv_head * layout.value_size;
        clip_length(pass.kernels, bound_, 1, layout.key_size, key);
        if (value_norm_) value_norm_.apply(pass.kernels, value, value);
        cache_.store(pass, feed, i, kv_head, key, value);
      }
    });
  }

  void prepare_queries(const kernels::Kernels& kernels, int position, float* row) const {
    const double past_start = std::max((position + 1.0) / growth_start_, 1.0);
    const auto sharpness = static_cast<float>(1 + growth_ * exact::log(past_start));
    const std::size_t size = heads_.layout.key_size;
    float* weights = row + weights_at_;
    kernels.multiply(row, query_scales_.values, query_.rows, row);
    kernels.multiply(weights, profile_scales_.values, profile_weights_.rows, weights);
    for (std::size_t head = 0; head < offset_.rows; ++head) {
      clip_length(kernels, bound_, sharpness * scale_, size, row + head * size);
      clip_length(kernels, profile_bound_, sharpness, rank_, weights + head * rank_);
    }
  }

  // A bias starts as minus the offset, and takes in the profiles in their order.
  void fill(const kernels::Kernels& kernels, const float* row, std::size_t head, int distance,
            float* biases) const override {
    constexpr int kPositions = kernels::kSegmentPositions;
    std::fill_n(biases, kPositions, -row[offsets_at_ + head]);
    const int begin = std::max(distance - extent_ + 1, 0);
    const int end = std::min(distance + 1, kPositions);
    if (begin >= end) return;
    const float* profile = profiles_.values + (extent_ - 1 - (distance - begin));
    for (std::size_t i = 0; i < rank_; ++i) {
      kernels.add_scaled(profile + i * extent_, row[weights_at_ + head * rank_ + i], end - begin,
                         biases + begin);
    }
  }

  float scale_;
  float bound_;
  float profile_bound_;
  float growth_;
  int growth_start_;
  int extent_;
  std::size_t rank_;
  KeyOrValuePath keys_;
  KeyOrValuePath values_;
  const Matrix& query_;
  const Matrix& profile_weights_;
  const Matrix& offset_;
  const Matrix& gate_;
  const Matrix& output_;
  const Normaliser& value_norm_;
  const Vector& query_scales_;
  const Vector& profile_scales_;
  const Vector& profiles_;
  std::size_t weights_at_;  // in a row of queries, where each part starts on a whole panel
  std::size_t offsets_at_;
  Heads heads_;
  CachedHeads cache_;
};

}  // namespace

std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::RelativeAttention& attention) {
  return std::make_unique<RelativeAttentionBody>(plan, model, attention);
}

}  // namespace lockstep::cpu
