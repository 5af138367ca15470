#include "native/random_model.h"

#include <array>
#include <cmath>

#include "formats/transform.h"

namespace lockstep::testing {

using formats::TensorType;

// Each draw is a statement of its own or in a braced list, where the order is defined.
RandomModel::RandomModel(std::uint64_t seed) : draws(seed) {
  blueprint.width = draws.one_of(std::array{40, 64, 256});
  blueprint.vocabulary_size = draws.between(30, 100);
  blueprint.context_length = 700;
  blueprint.token_embedding = matrix(blueprint.vocabulary_size, blueprint.width);
  blueprint.embedding_scale = 8;
  if (sometimes()) blueprint.position_embedding = matrix(blueprint.context_length, blueprint.width);
  if (sometimes()) options.key_type = TensorType::q8_0;
  if (sometimes()) options.value_type = TensorType::q8_0;
  for (int i = 0; i < 2; ++i) blueprint.layers.push_back({mixer_block(), feed_forward_block()});
  blueprint.final_norm = norm(blueprint.width);
  blueprint.head = linear(blueprint.vocabulary_size, blueprint.width);
}

formats::Tensor RandomModel::vector(std::size_t size, float centre, float spread) {
  std::vector<float> values = draws.floats(size, spread);
  for (float& value : values) value += centre;
  return formats::make_tensor("vector", {size}, std::move(values));
}

formats::Tensor RandomModel::matrix(std::size_t rows, std::size_t columns) {
  formats::TypeInfo info = draws.one_of(formats::kTensorTypes);
  while (columns % info.block_values != 0) info = draws.one_of(formats::kTensorTypes);
  const std::size_t row_bytes = formats::row_bytes(info.type, columns);
  const auto bytes = std::make_shared<std::vector<std::byte>>(
      draws.blocks(info.type, rows * columns, 3 / std::sqrt(static_cast<float>(columns))));
  return {.name = std::to_string(draws.between(0, 1 << 30)),
          .type = info.type,
          .shape = {rows, columns},
          .read = [=](std::size_t first, std::size_t count, std::byte* out) {
            std::memcpy(out, bytes->data() + first * row_bytes, count * row_bytes);
          }};
}

model::Linear RandomModel::linear(std::size_t rows, std::size_t columns) {
  return {matrix(rows, columns), sometimes() ? vector(rows, 0, 0.2F) : formats::Tensor()};
}

model::Norm RandomModel::norm(std::size_t width) {
  const bool layer = sometimes();
  return {.kind = layer ? model::NormKind::layer : model::NormKind::rms,
          .weight = vector(width, 1, 0.3F),
          .bias = layer ? vector(width, 0, 0.2F) : formats::Tensor(),
          .epsilon = 1e-5F};
}

model::Attention RandomModel::attention() {
  const bool whole_blocks =
      options.key_type != TensorType::f16 || options.value_type != TensorType::f16;
  const int size =
      whole_blocks ? draws.one_of(std::array{32, 64}) : draws.one_of(std::array{8, 36, 64});
  const int kv_heads = draws.between(1, 2);
  const int heads = kv_heads * draws.between(1, 3);
  const int width = blueprint.width;

  model::Rope rope{.pairing =
                       sometimes() ? model::RopePairing::adjacent : model::RopePairing::halves};
  rope.frequencies = draws.floats(sometimes() ? size / 4 : size / 2);
  blueprint.ropes.push_back(rope);
  return {.heads = heads,
          .kv_heads = kv_heads,
          .head_size = size,
          .query = linear(heads * size, width),
          .key = linear(kv_heads * size, width),
          .value = linear(kv_heads * size, width),
          .gate = sometimes() ? linear(heads * size, width) : model::Linear(),
          .output = linear(width, heads * size),
          .query_norm = sometimes() ? norm(size) : model::Norm(),
          .key_norm = sometimes() ? norm(size) : model::Norm(),
          .rope = static_cast<int>(blueprint.ropes.size()) - 1,
          .scale = 0.2F,
          .window = sometimes() ? draws.one_of(std::array{16, 45, 270}) : 0};
}

model::FeedForward RandomModel::feed_forward() {
  const std::size_t hidden = draws.one_of(std::array{50, 96, 256});
  return {.activation = sometimes() ? model::Activation::gelu_tanh : model::Activation::silu,
          .gate = sometimes() ? model::Linear() : linear(hidden, blueprint.width),
          .up = linear(hidden, blueprint.width),
          .down = linear(blueprint.width, hidden)};
}

model::Block RandomModel::mixer_block() {
  return {norm(blueprint.width), attention(), sometimes() ? norm(blueprint.width) : model::Norm()};
}

model::Block RandomModel::feed_forward_block() {
  return {norm(blueprint.width), feed_forward(),
          sometimes() ? norm(blueprint.width) : model::Norm()};
}

std::unique_ptr<model::Runner> RandomModel::make_runner(const std::string& isa, int threads) const {
  model::NativeOptions chosen = options;
  chosen.isa = isa;
  return model::make_native_runner(blueprint, chosen, std::make_shared<ThreadPool>(threads));
}

std::vector<Token> RandomModel::draw_tokens(int count) {
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = draws.between(0, blueprint.vocabulary_size - 1);
  return tokens;
}

std::vector<std::vector<std::uint32_t>> plain_logit_bits(model::Runner& runner,
                                                         std::span<const Token> tokens) {
  std::vector<std::vector<std::uint32_t>> rows;
  const model::SequenceId sequence = runner.create();
  for (const Token& token : tokens) {
    const model::Feed feed{.sequence = sequence, .tokens = {&token, 1}};
    rows.push_back(bits_of(runner.step({&feed, 1}).logits(0)));
  }
  runner.drop(sequence);
  return rows;
}

}  // namespace lockstep::testing
