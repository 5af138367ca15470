// Executes a model::Attention, in three stages: the projections to queries, keys and values, the
// softmax over positions, and the output projection.
//
// A decoder calls run(), which does all three and keeps the keys and values in the cache. An
// encoder calls the stages itself, because only the middle one needs all of a text's rows at once.
#pragma once

#include <optional>

#include "runners/cpu/blocks/block.h"
#include "runners/cpu/blocks/cached_heads.h"

namespace lockstep::cpu {

/// What passes between the stages. `results` is `queries` again if the two have the same width.
struct HeadRows {
  Rows queries;
  Rows keys;
  Rows values;
  Rows gates;
  Rows results;

  HeadRows rows(std::size_t first, std::size_t count) const {
    return {queries.rows(first, count), keys.rows(first, count), values.rows(first, count),
            gates.rows(first, count), results.rows(first, count)};
  }
};

class AttentionBody final : public Body {
 public:
  AttentionBody(Plan& plan, const model::Blueprint& model, const model::Attention& attention);

  /// In an encoder this leaves out the HeadRows, which outlive a stage.
  std::size_t scratch_bytes(std::size_t rows) const override;
  void run(const Pass& pass, const Input& input, Target target) const override;

  std::size_t head_rows_bytes(std::size_t rows) const;
  HeadRows take_head_rows(const Pass& pass, std::size_t rows) const;
  /// Whether the two can use the same HeadRows.
  bool has_widths_of(const AttentionBody& other) const;

  void project_heads(const Pass& pass, const Input& input, const HeadRows& rows) const;
  /// For an encoder. With `outputs_only`, only the rows that the feeds ask for get results.
  void attend_uncached(const Pass& pass, const HeadRows& rows, bool outputs_only) const;
  void project_results(const Pass& pass, const HeadRows& rows, Target target) const;

 private:
  void prepare_key_value(const Pass& pass, std::size_t row, float* key, float* value) const;
  void prepare_query(const Pass& pass, std::size_t row, float* query) const;
  void apply_rope(const Pass& pass, std::size_t row, float* head) const;
  void attend_text(const Pass& pass, const HeadRows& rows, const FeedRows& feed, std::size_t head,
                   std::size_t first, std::size_t count, std::byte* memory) const;
  std::size_t partials_bytes() const;

  float scale_;
  float scale_growth_;
  int scale_period_;
  int rope_;
  bool adjacent_;
  bool causal_;
  int window_;
  const Matrix& query_;
  const Matrix& key_;
  const Matrix& value_;
  const Matrix& gate_;
  const Matrix& output_;
  const Normaliser& query_norm_;
  const Normaliser& key_norm_;
  const Normaliser& value_norm_;
  const Vector& position_bias_;  // [2 * bias_reach_ + 1, heads]
  int bias_reach_;
  Heads heads_;
  std::optional<CachedHeads> cache_;  // in a decoder
  std::size_t threads_;
  std::size_t thread_bytes_ = 0;  // in an encoder: a thread's partials, then its pages
};

}  // namespace lockstep::cpu
