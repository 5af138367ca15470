#include "runners/cpu/embedding.h"

#include "formats/quant.h"
#include "kernels/elementary.h"

namespace lockstep::cpu {
namespace {

void fill_turn(const model::Rope& rope, int position, float* turn) {
  const std::size_t pairs = rope.frequencies.size();
  const bool adjacent = rope.pairing == model::RopePairing::adjacent;
  for (std::size_t i = 0; i < pairs; ++i) {
    // Rounded to a float, as it was when the model was trained.
    const float angle = static_cast<float>(position) * rope.frequencies[i];
    const float cosine = static_cast<float>(exact::cos(angle)) * rope.magnitude;
    const float sine = static_cast<float>(exact::sin(angle)) * rope.magnitude;
    const std::size_t a = adjacent ? 2 * i : i;
    const std::size_t b = adjacent ? 2 * i + 1 : i + pairs;
    turn[a] = turn[b] = cosine;
    turn[2 * pairs + a] = -sine;
    turn[2 * pairs + b] = sine;
  }
}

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
      positions_(model.position_embedding),
      scale_(model.embedding_scale),
      tied_(model.head.weight.name == tokens_.name),
      ropes_(model.ropes) {
  plan.depends_on(scale_, tokens_.type);
  for (const model::Rope& rope : ropes_) {
    plan.depends_on(rope.pairing, rope.magnitude);
    for (const float frequency : rope.frequencies) plan.depends_on(frequency);
  }
}

std::size_t Embedding::scratch_bytes(std::size_t rows) const {
  std::size_t bytes = Scratch::bytes<Rows>(ropes_.size()) + Rows::bytes(2, tokens_.columns());
  for (const model::Rope& rope : ropes_) bytes += Rows::bytes(rows, 4 * rope.frequencies.size());
  return bytes;
}

void Embedding::embed(const Step& step, std::span<const Token> tokens, Rows out) const {
  const Scratch::Scope scope(step.scratch);
  const Rows spare = step.scratch.take_rows(2, out.width);
  const auto read = [&](const formats::Tensor& table, std::size_t index, float* row) {
    auto* blocks = reinterpret_cast<std::byte*>(spare[0]);
    table.read(index, 1, blocks);
    formats::dequantise(table.type, blocks, {row, out.width});
  };
  for (std::size_t row = 0; row < out.count; ++row) {
    read(tokens_, tokens[row], out[row]);
    step.kernels.scale(scale_, out.width, out[row]);
    if (!positions_) continue;
    read(positions_, step.positions[row], spare[1]);
    step.kernels.add_scaled(spare[1], 1, out.width, out[row]);
  }
}

std::span<const Rows> Embedding::turns(const Step& step) const {
  const std::span<Rows> turns = step.scratch.take<Rows>(ropes_.size());
  for (std::size_t i = 0; i < ropes_.size(); ++i) {
    turns[i] = step.scratch.take_rows(step.positions.size(), 4 * ropes_[i].frequencies.size());
    step.for_each_row(turns[i].count, [&](std::size_t row) {
      fill_turn(ropes_[i], step.positions[row], turns[i][row]);
    });
  }
  return turns;
}

// A tied table is already in the hash of the weights, as the head.
std::uint64_t Embedding::hash() const {
  return hash_tensor(positions_, tied_ ? 0 : hash_tensor(tokens_, 0));
}

}  // namespace lockstep::cpu
