#include "runners/cpu/embedding.h"

#include <algorithm>

#include "formats/quant.h"
#include "runners/cpu/media_rows.h"
#include "runners/cpu/rope.h"

namespace lockstep::cpu {
namespace {

std::uint64_t hash_tensor(const formats::Tensor& tensor, std::uint64_t hash) {
  constexpr std::size_t rows_at_once = 256;
  const std::size_t row_bytes = formats::row_bytes(tensor.type, tensor.columns());
  std::vector<std::byte> rows;
  for (std::size_t first = 0; tensor && first < tensor.rows(); first += rows_at_once) {
    const std::size_t count = std::min(rows_at_once, tensor.rows() - first);
    rows.resize(count * row_bytes);
    tensor.read(first, count, rows.data());
    hash = hash_bytes(rows, hash);
  }
  return hash;
}

}  // namespace

Embedding::Embedding(Plan& plan, const model::Blueprint& model)
    : tokens_(model.token_embedding),
      positions_(plan.is_encoder ? formats::Tensor() : model.position_embedding),
      per_layer_(model.per_layer_embedding),
      factors_(plan.weights.factors().add_embedding(model.embedding_deltas)),
      threads_(plan.threads),
      norm_(plan.weights.add(model.embedding_norm)),
      loaded_positions_(
          plan.weights.add(plan.is_encoder ? model.position_embedding : formats::Tensor())),
      types_(plan.weights.add(model.type_embedding)),
      second_type_(model.type_embedding.rows() > 1 ? 1 : 0),
      scale_(model.embedding_scale),
      tied_(model.head.weight.name == tokens_.name),
      ropes_(model.ropes) {
  plan.depends_on(scale_, tokens_.type);
  plan.depends_on_if(static_cast<bool>(norm_), "embedding_norm");
  plan.depends_on_if(static_cast<bool>(per_layer_), "per_layer_embedding", per_layer_.type);
  // What only media rows feel is left out, here and in the blocks, so that the state of text loads
  // with a projector and without.
  for (const model::Rope& rope : ropes_) {
    plan.depends_on(rope.pairing, rope.magnitude);
    for (const float frequency : rope.frequencies) plan.depends_on(frequency);
  }
}

// For each adapter and each of its ranks in turn, row = fma(a[rank], b[token][rank] * scale, row),
// where the scale is the feed's times the factors'.
void Embedding::add_deltas(const kernels::Kernels& kernels, Mix mix, Token token,
                           float* row) const {
  const std::size_t width = tokens_.columns();
  for (const LoraScale& chosen : mix) {
    for (const EmbeddingFactors& own : factors_) {
      if (own.adapter != chosen.id || chosen.scale == 0) continue;
      for (std::size_t i = 0; i < own.rank; ++i) {
        const float weight = own.b[token * own.rank + i] * (chosen.scale * own.scale);
        kernels.add_scaled(&own.a[i * width], weight, width, row);
      }
    }
  }
}

void Embedding::embed(const Pass& pass, Rows out) const {
  const Scratch::Scope scope(pass.scratch);
  const std::size_t width = out.width;
  const Rows stored = pass.scratch.take_rows(out.count, width);  // rows as the file holds them
  const Rows spare = pass.scratch.take_rows(out.count, width);
  pass.for_each_row(out.count, [&](std::size_t row) {
    const FeedRows& feed = pass.feed_of(row);
    const std::size_t index = row - feed.first_row;
    const auto read = [&](const formats::Tensor& table, std::size_t entry, float* values) {
      auto* blocks = reinterpret_cast<std::byte*>(stored[row]);
      table.read(entry, 1, blocks);
      formats::dequantise(table.type, blocks, {values, width});
    };
    const auto add = [&](const float* values) {
      pass.kernels.add_scaled(values, 1, width, out[row]);
    };
    if (const std::span<const float> given = media_row(feed, pass.positions[row]); !given.empty()) {
      // A drafter may be wider than the model that the row was made for.
      std::fill(std::copy_n(given.data(), std::min(width, given.size()), out[row]),
                out[row] + width, 0.0F);
    } else {
      read(tokens_, feed.feed->tokens[index], out[row]);
      add_deltas(pass.kernels, feed.feed->adapters, feed.feed->tokens[index], out[row]);
      if (scale_ != 1) pass.kernels.scale(scale_, width, out[row]);
      if (norm_) norm_.apply(pass.kernels, out[row], out[row]);
    }
    if (types_.values != nullptr) {
      const bool second = feed.second_text > 0 && index >= feed.second_text;
      add(types_.values + (second ? second_type_ * width : 0));
    }
    if (loaded_positions_.values != nullptr)
      add(loaded_positions_.values + pass.positions[row] * width);
    if (positions_) {
      read(positions_, pass.positions[row], spare[row]);
      add(spare[row]);
    }
  });
}

void Embedding::add_deepstack(const Pass& pass, std::size_t layer, Rows x) {
  const auto has_media = [](const FeedRows& feed) { return has_media_rows(*feed.feed); };
  if (std::ranges::none_of(pass.feeds, has_media)) return;
  pass.for_each_row(x.count, [&](std::size_t row) {
    const std::span<const float> given = media_row(pass.feed_of(row), pass.positions[row]);
    if (!given.empty()) pass.kernels.add_scaled(&given[(1 + layer) * x.width], 1, x.width, x[row]);
  });
}

// A task is one row, since its read may have to wait for the disk.
Rows Embedding::per_layer_rows(const Pass& pass) const {
  const Rows out = pass.scratch.take_rows(pass.positions.size(), per_layer_width());
  const Rows stored = pass.scratch.take_rows(threads_, out.width);
  pass.pool.for_each(out.count, [&](std::size_t row, int thread) {
    const FeedRows& feed = pass.feed_of(row);
    const bool is_given = !media_row(feed, pass.positions[row]).empty();
    const Token token = is_given ? 0 : feed.feed->tokens[row - feed.first_row];
    auto* blocks = reinterpret_cast<std::byte*>(stored[thread]);
    per_layer_.read(token, 1, blocks);
    formats::dequantise(per_layer_.type, blocks, {out[row], out.width});
  });
  return out;
}

std::size_t Embedding::per_layer_bytes(std::size_t rows) const {
  return Rows::bytes(rows + threads_, per_layer_width());
}

std::span<const Rows> Embedding::rope_tables(const Pass& pass) const {
  const std::span<Rows> tables = pass.scratch.take<Rows>(ropes_.size());
  for (std::size_t i = 0; i < ropes_.size(); ++i) {
    tables[i] = pass.scratch.take_rows(pass.positions.size(), 4 * ropes_[i].frequencies.size());
    pass.for_each_row(tables[i].count, [&](std::size_t row) {
      const int position = pass.positions[row];
      const Coordinates at = ropes_[i].axes.empty() ? Coordinates{position, position, position}
                                                    : coordinates_at(pass.feed_of(row), position);
      fill_cos_sin(ropes_[i], at, tables[i][row]);
    });
  }
  return tables;
}

std::size_t Embedding::rope_table_bytes(std::size_t rows) const {
  std::size_t bytes = Scratch::bytes<Rows>(ropes_.size());
  for (const model::Rope& rope : ropes_) bytes += Rows::bytes(rows, 4 * rope.frequencies.size());
  return bytes;
}

// A tied table is already in the hash of the weights, as the head.
std::uint64_t Embedding::hash() const {
  return hash_tensor(per_layer_, hash_tensor(positions_, tied_ ? 0 : hash_tensor(tokens_, 0)));
}

}  // namespace lockstep::cpu
