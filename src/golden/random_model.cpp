#include "golden/random_model.h"

#include <array>
#include <cmath>

#include "formats/transform.h"

namespace lockstep::golden {

using formats::TensorType;

// Each draw is a statement of its own or in a braced list, where the order is defined.
RandomModel::RandomModel(std::uint64_t seed, StateKind kind, WeightTypes types,
                         std::optional<TensorType> weight_type, int adapters)
    : draws(seed), delta_draws_(seed), types_(types), weight_type_(weight_type) {
  blueprint.adapters = adapters;
  blueprint.width = weight_type ? 256 : draws.one_of(std::array{40, 64, 256});
  blueprint.vocabulary_size = draws.between(30, 100);
  blueprint.context_length = 700;
  blueprint.token_embedding = matrix(blueprint.vocabulary_size, blueprint.width);
  blueprint.embedding_deltas = deltas(blueprint.vocabulary_size, blueprint.width);
  blueprint.embedding_scale = 8;
  if (sometimes()) blueprint.position_embedding = matrix(blueprint.context_length, blueprint.width);
  if (sometimes()) options.key_type = TensorType::q8_0;
  if (sometimes()) options.value_type = TensorType::q8_0;
  if (kind == StateKind::any) kind = draw_kind(StateKind::recurrent);
  blueprint.add(0, mixer_block(kind));
  blueprint.add(0, feed_forward_block());
  blueprint.add(1, mixer_block(draw_kind(kind)));
  blueprint.add(1, feed_forward_block());
  blueprint.final_norm = norm(blueprint.width);
  blueprint.head = linear(blueprint.vocabulary_size, blueprint.width);
}

RandomModel RandomModel::with_four_bit_cache(std::uint64_t seed, StateKind kind,
                                             WeightTypes types) {
  using enum TensorType;
  constexpr std::array keys = {q4_0, q4_0, q4_0, q4_0, q4_0, q4_0, f16, q8_0};
  constexpr std::array values = {q4_0, q4_0, q4_0, q4_0, f16, q8_0, q4_0, q4_0};
  for (std::uint64_t next = 100 * seed;; ++next) {
    // Only a model that was drawn with Q8_0 is sure to have heads of whole blocks.
    RandomModel model(next, kind, types);
    if (model.options.key_type != q8_0 || model.blueprint.width > 64) continue;
    model.options.key_type = keys[seed % keys.size()];
    model.options.value_type = values[seed % values.size()];
    return model;
  }
}

void RandomModel::add_draft_head() {
  const std::size_t width = blueprint.width;
  const std::size_t tokens = blueprint.vocabulary_size;
  blueprint.draft_head = {
      .token_embedding = sometimes() ? matrix(tokens, width) : formats::Tensor(),
      .embedding_norm = norm(width),
      .hidden_norm = norm(width),
      .merge = linear(width, 2 * width),
      .attention = mixer_block(StateKind::attention),
      .feed_forward = feed_forward_block(),
      .final_norm = norm(width),
      .head = sometimes() ? linear(tokens, width) : model::Linear()};
}

void RandomModel::set_windows(int first, int others) {
  for (model::Block& block : blueprint.blocks) {
    if (auto* attention = std::get_if<model::Attention>(&block.body)) {
      attention->window = block.layer == 0 ? first : others;
    }
  }
}

void RandomModel::add_rare_fields() {
  blueprint.add(2, {norm(blueprint.width), routed_experts()});
  for (model::Block& block : blueprint.blocks) draw_rare_fields(block);
  const int source = draws.between(0, 1) * 2;
  if (const auto* own = std::get_if<model::Attention>(&blueprint.blocks[source].body)) {
    model::Attention reader = *own;
    reader.kv_source = source;
    reader.key = reader.value = {};
    reader.key_norm = reader.value_norm = {};
    reader.query = linear(own->heads * own->head_size, blueprint.width);
    blueprint.add(3, {norm(blueprint.width), std::move(reader)});
  }
  if (sometimes()) blueprint.logit_scale = 0.25F;
  if (sometimes()) blueprint.logit_soft_cap = 1.5F;
}

void RandomModel::add_rare_activations() {
  using enum model::Activation;
  const auto network = [&](model::Activation activation) {
    model::FeedForward result = feed_forward(draws.one_of(std::array{20, 64}));
    result.activation = activation;
    result.up.scale = 1.5F;
    result.down.scale = 0.25F;
    if (activation == relu_squared) return result;
    result.gate = linear(result.up.weight.rows(), blueprint.width);
    result.bounds = {.gate = 1, .up = 2, .slope = 1.7F};
    return result;
  };
  model::Experts mixture{.routing = {.active = 2}, .router = linear(3, blueprint.width)};
  const model::Activation of_experts = draws.one_of(std::array{relu_squared, clamped_swiglu});
  mixture.experts.push_back(network(of_experts));
  while (mixture.experts.size() < 3) {
    model::FeedForward next = network(of_experts);
    if (next.up.weight.shape == mixture.experts[0].up.weight.shape) mixture.experts.push_back(next);
  }
  const int layer = blueprint.layers();
  blueprint.add(layer, {norm(blueprint.width), std::move(mixture)});
  for (const model::Activation activation : {relu_squared, clamped_swiglu, capped_swiglu}) {
    blueprint.add(layer, {norm(blueprint.width), network(activation)});
  }
}

model::StreamInput RandomModel::stream_input(std::vector<int> own, std::vector<int> message) {
  const std::size_t width = blueprint.width;
  model::StreamInput input{.own = {vector(width, 0, 3), std::move(own)}};
  if (message.empty()) return input;
  const std::size_t rank = draws.one_of(std::array{6, 32});
  input.message = {vector(width, 0, 3), std::move(message)};
  input.bottleneck = linear(rank, 2 * width);
  input.gain = linear(width, rank);
  input.forget = linear(width, rank);
  return input;
}

model::RelativeAttention RandomModel::relative_attention() {
  model::Attention plain = attention(/*windowed=*/sometimes());
  const std::size_t width = blueprint.width;
  const std::size_t heads = plain.heads;
  plain.rope = -1;
  plain.query_norm = plain.key_norm = {};
  plain.value_norm = norm(plain.value_size);
  plain.gate = linear(heads * plain.value_size, width);
  plain.sinks = vector(heads, 0, 1);
  const auto source = [&] {
    const std::size_t taps = draws.between(2, 4);
    return model::RelativeAttention::Source{
        .norm = norm(width),
        .kernel = matrix(plain.kv_heads * plain.head_size, taps),
        .taps = sometimes() ? model::Linear() : linear(plain.kv_heads * taps, width)};
  };
  const std::size_t rank = draws.one_of(std::array{3, 16});
  const std::size_t extent = draws.one_of(std::array{7, 40, 300});
  return {.plain = plain,
          .keys = source(),
          .values = source(),
          .query_scales = vector(heads * plain.head_size, 1, 0.5F),
          .bound = 6,
          .profiles = formats::make_tensor("profiles", {extent, rank}, draws.floats(extent * rank)),
          .profile_weights = linear(heads * rank, width),
          .profile_scales = vector(heads * rank, 1, 0.5F),
          .profile_bound = 2,
          .offset = linear(heads, width),
          .growth = 0.3F,
          .growth_start = 9};
}

void RandomModel::add_streams() {
  const std::size_t width = blueprint.width;
  blueprint.embedding_norm = norm(width);
  const auto block = [&](auto body, const model::StreamInput& input) {
    return model::Block{.input_norm = norm(width),
                        .body = std::move(body),
                        .input = input,
                        .output_kernel = matrix(width, draws.between(2, 4))};
  };
  const auto add_saving = [&](int layer, model::Block saving) {
    saving.saves_stream = true;
    blueprint.add(layer, std::move(saving));
  };
  model::RelativeAttention looped = relative_attention();
  looped.plain.query.identity = 1;
  looped.plain.output.identity = 2;
  add_saving(2, block(looped, {.own = {.streams = {1}}}));
  model::Experts mixture = experts();
  blueprint.add(2, block(std::move(mixture), stream_input({1, 0})));
  looped.keys.input = stream_input({1, 2});
  looped.values.input = stream_input({1}, {2});
  add_saving(3, block(looped, stream_input({1}, {1, 2})));
  blueprint.final_mix = stream_input({1, 2, 0}).own;
}

void RandomModel::add_latent_experts() {
  const int width = blueprint.width;
  const int layer = blueprint.layers();
  model::Attention gated = attention(/*windowed=*/false);
  gated.gate = linear(gated.heads, width);
  blueprint.add(layer, {norm(width), std::move(gated)});

  // Experts are drawn at the blueprint's width.
  const int size = blueprint.width = draws.one_of(std::array{24, 64});
  model::Experts routed = routed_experts();
  blueprint.width = width;
  routed.router = linear(routed.experts.size(), width);
  routed.shared.reset();
  model::LatentExperts latent{.narrow = linear(size, width),
                              .experts = std::move(routed),
                              .widen = linear(width, size),
                              .shared = feed_forward(32)};
  blueprint.add(layer, {norm(width), std::move(latent), sometimes() ? norm(width) : model::Norm()});
}

void RandomModel::add_mamba2() {
  const int groups = draws.between(1, 3);
  const int heads = groups * draws.between(1, 2);
  const int head_size = draws.one_of(std::array{10, 32, 80});
  const int state_size = draws.one_of(std::array{6, 16, 40});
  const int inner = heads * head_size;
  const int channels = inner + 2 * groups * state_size;
  const int width = blueprint.width;
  model::Mamba2 layer{.heads = heads,
                      .head_size = head_size,
                      .groups = groups,
                      .state_size = state_size,
                      .gate = linear(inner, width),
                      .input = linear(channels, width),
                      .step = linear(heads, width),
                      .kernel = matrix(channels, draws.between(2, 4)),
                      .kernel_bias = sometimes() ? formats::Tensor() : vector(channels, 0, 0.3F),
                      .decay_rate = vector(heads, -0.1F, 0.09F),
                      .skip = vector(heads, 1, 0.5F),
                      .norm = {.weight = vector(inner, 1, 0.3F), .epsilon = 1e-5F},
                      .output = linear(width, inner)};
  layer.norm.weight = formats::make_tensor(
      "norm", {static_cast<std::size_t>(groups), static_cast<std::size_t>(inner / groups)},
      formats::to_floats(layer.norm.weight));
  blueprint.blocks.insert(blueprint.blocks.begin() + 1, {norm(width), std::move(layer)});
}

void RandomModel::add_latent_attention() {
  const int width = blueprint.width;
  const int heads = draws.one_of(std::array{1, 3, 10});
  const int latent = draws.one_of(std::array{32, 64});
  const int rotated = options.key_type == TensorType::f16 ? draws.one_of(std::array{6, 32}) : 32;
  const int plain = draws.one_of(std::array{12, 32});
  const int rank = draws.one_of(std::array{0, 20, 32});
  blueprint.ropes.push_back(
      {.pairing = sometimes() ? model::RopePairing::halves : model::RopePairing::adjacent,
       .frequencies = draws.floats(rotated / 2)});
  model::LatentAttention own{.heads = heads,
                             .latent_size = latent,
                             .rotated_size = rotated,
                             .query_latent = rank > 0 ? linear(rank, width) : model::Linear(),
                             .query_norm = rank > 0 ? norm(rank) : model::Norm(),
                             .query = linear(heads * (plain + rotated), rank > 0 ? rank : width),
                             .latent = linear(latent + rotated, width),
                             .latent_norm = norm(latent),
                             .output = linear(width, heads * 32),
                             .rope = static_cast<int>(blueprint.ropes.size()) - 1,
                             .scale = 0.1F};
  for (int head = 0; head < heads; ++head) {
    own.keys.push_back({matrix(latent, plain)});
    own.values.push_back({matrix(32, latent)});
  }
  blueprint.add(blueprint.layers(), {norm(width), std::move(own)});

  model::Attention growing = attention(/*windowed=*/false);
  growing.scale_growth = 0.5F;
  growing.scale_period = 7;
  blueprint.add(blueprint.layers(), {norm(width), std::move(growing)});
}

void RandomModel::add_per_layer_inputs() {
  const int width = blueprint.width;
  const int size = draws.one_of(std::array{12, 32, 64});
  std::vector<model::Block> blocks = std::exchange(blueprint.blocks, {});
  int layer = 0;
  const auto end_layer = [&] {
    blueprint.add(layer, {.body = model::PerLayerInput{.gate = linear(size, width),
                                                       .projection = linear(size, width),
                                                       .norm = norm(size),
                                                       .down = linear(width, size),
                                                       .column = layer * size,
                                                       .table_scale = 3,
                                                       .scale = 0.7F},
                          .output_norm = sometimes() ? model::Norm() : norm(width),
                          .sum_scale = sometimes() ? 0.8F : 1});
    ++layer;
  };
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    blueprint.add(layer, std::move(blocks[i]));
    if (i % 2 == 1) end_layer();
  }
  blueprint.add(layer,
                {.body = model::DenseAndExperts{norm(width), feed_forward(50), norm(width),
                                                norm(width), norm(width), experts(), norm(width)},
                 .output_norm = sometimes() ? model::Norm() : norm(width)});
  end_layer();
  for (const int source : {0, 3}) {
    const auto* own = std::get_if<model::Attention>(&blueprint.blocks[source].body);
    if (own == nullptr) continue;
    model::Attention reader = *own;
    reader.kv_source = source;
    reader.key = reader.value = {};
    reader.key_norm = {};
    reader.query = linear(own->heads * own->head_size, width);
    blueprint.add(layer, {norm(width), std::move(reader)});
    end_layer();
  }
  blueprint.per_layer_embedding = matrix(blueprint.vocabulary_size, layer * size);
}

void RandomModel::make_encoder() {
  options.key_type = options.value_type = TensorType::f16;
  model::Block first = mixer_block(StateKind::attention);
  draw_rare_fields(first);
  blueprint.blocks.clear();
  blueprint.head = {};
  blueprint.type_embedding = matrix(2, blueprint.width);
  for (int layer = 0; layer < 2; ++layer) {
    auto& attention = std::get<model::Attention>(first.body);
    attention.causal = layer > 0 && sometimes();
    attention.window = draws.one_of(std::array{0, 0, 5, 45});
    attention.key = linear(attention.kv_heads * attention.head_size, blueprint.width);
    blueprint.add(layer, first);
    blueprint.add(layer, feed_forward_block());
    draw_rare_fields(blueprint.blocks.back());
  }
}

void RandomModel::add_position_biases() {
  for (model::Block& block : blueprint.blocks) {
    auto* attention = std::get_if<model::Attention>(&block.body);
    if (attention == nullptr) continue;
    const std::size_t rows = 2 * draws.one_of(std::array{3, 12, 280}) + 1;
    const std::size_t heads = attention->heads;
    attention->position_bias =
        formats::make_tensor("bias", {rows, heads}, draws.floats(rows * heads, 2));
  }
}

void RandomModel::draw_rare_fields(model::Block& block) {
  if (sometimes()) block.norm_position = model::NormPosition::post;
  if (sometimes()) block.output_scale = 0.6F;
  if (sometimes()) block.sum_scale = 0.8F;
  if (block.layer > 0 && block.output_norm.weight && sometimes()) block.input_norm = {};
  auto* attention = std::get_if<model::Attention>(&block.body);
  if (attention == nullptr) return;
  if (!sometimes()) {
    const bool whole_blocks = options.value_type != TensorType::f16;
    attention->value_size = draws.one_of(whole_blocks ? std::array{32, 96} : std::array{10, 80});
    const int results = attention->heads * attention->value_size;
    attention->value = linear(attention->kv_heads * attention->value_size, blueprint.width);
    if (attention->gate.weight) attention->gate = linear(results, blueprint.width);
    attention->output = linear(blueprint.width, results);
  }
  if (sometimes()) attention->value_norm = norm(attention->value_size);
  if (sometimes()) attention->sinks = vector(attention->heads, 2, 3);
}

model::Experts RandomModel::routed_experts() {
  constexpr int count = 12;
  model::Experts experts{.router = linear(count, blueprint.width)};
  model::Routing& routing = experts.routing;
  routing.active = draws.between(1, 4);
  routing.normalise = !sometimes();
  if (!sometimes()) routing.scores = model::Routing::Scores::sigmoid;
  if (!sometimes()) routing.selection_bias = vector(count, 0, 0.3F);
  if (!sometimes()) {
    routing.groups = 4;
    routing.active_groups = 2;
    routing.group_top = draws.between(1, 2);
  }
  if (sometimes()) routing.scale = 2.5F;
  for (int i = 0; i < count; ++i) experts.experts.push_back(feed_forward(20));
  if (!sometimes()) experts.shared = feed_forward(32);
  return experts;
}

StateKind RandomModel::draw_kind(StateKind most) {
  return static_cast<StateKind>(
      draws.between(static_cast<int>(StateKind::attention), static_cast<int>(most)));
}

formats::Tensor RandomModel::vector(std::size_t size, float centre, float spread) {
  std::vector<float> values = draws.floats(size, spread);
  for (float& value : values) value += centre;
  return formats::make_tensor("vector", {size}, std::move(values));
}

formats::Tensor RandomModel::matrix(std::size_t rows, std::size_t columns) {
  formats::TypeInfo info =
      weight_type_ ? formats::type_info(*weight_type_) : draws.one_of(kDrawnTypes);
  while (columns % info.block_values != 0) info = draws.one_of(kDrawnTypes);
  if (types_ == WeightTypes::floats) info = formats::type_info(TensorType::f32);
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
  return {.weight = matrix(rows, columns),
          .bias = sometimes() ? vector(rows, 0, 0.2F) : formats::Tensor(),
          .deltas = deltas(rows, columns)};
}

std::vector<model::Delta> RandomModel::deltas(std::size_t rows, std::size_t columns) {
  const auto factor = [&](std::size_t outputs, std::size_t inputs) {
    const float largest = 1 / std::sqrt(static_cast<float>(inputs));
    return formats::make_tensor("factor", {outputs, inputs},
                                delta_draws_.floats(outputs * inputs, largest));
  };
  std::vector<model::Delta> all;
  for (int adapter = 0; adapter < blueprint.adapters; ++adapter) {
    const std::size_t rank = delta_draws_.one_of(std::array{0, 1, 3, 8, 16, 37});
    if (rank > 0)
      all.push_back(model::Delta{adapter, factor(rank, columns), factor(rows, rank), 0.7F});
  }
  return all;
}

std::vector<LoraScale> RandomModel::draw_mix() {
  std::vector<LoraScale> mix;
  for (int id = blueprint.adapters - 1; id >= 0; --id) {
    if (draws.between(0, 1) == 0) mix.push_back({id, draws.one_of(std::array{1.0F, 1.0F, -0.3F})});
  }
  return mix;
}

model::Norm RandomModel::norm(std::size_t width) {
  const bool layer = sometimes();
  return {.kind = layer ? model::NormKind::layer : model::NormKind::rms,
          .weight = vector(width, 1, 0.3F),
          .bias = layer ? vector(width, 0, 0.2F) : formats::Tensor(),
          .epsilon = 1e-5F};
}

model::Attention RandomModel::attention(bool windowed) {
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
          .value_size = size,
          .query = linear(heads * size, width),
          .key = linear(kv_heads * size, width),
          .value = linear(kv_heads * size, width),
          .gate = sometimes() ? linear(heads * size, width) : model::Linear(),
          .output = linear(width, heads * size),
          .query_norm = sometimes() ? norm(size) : model::Norm(),
          .key_norm = sometimes() ? norm(size) : model::Norm(),
          .rope = static_cast<int>(blueprint.ropes.size()) - 1,
          .scale = 0.2F,
          .window = windowed ? draws.one_of(std::array{16, 45, 270}) : 0};
}

model::ShortConvolution RandomModel::short_convolution() {
  const std::size_t width = blueprint.width;
  return {.input = linear(3 * width, width),
          .kernel = matrix(width, draws.between(2, 4)),
          .output = linear(width, width)};
}

model::DeltaNet RandomModel::delta_net() {
  const int key_heads = draws.between(1, 3);
  const int heads = key_heads * draws.between(1, 2);
  const int key_size = draws.one_of(std::array{6, 16, 32});
  const int value_size = draws.one_of(std::array{10, 32, 48});
  const int values = heads * value_size;
  const int channels = 2 * key_heads * key_size + values;
  const int width = blueprint.width;
  return {.key_heads = key_heads,
          .value_heads = heads,
          .key_size = key_size,
          .value_size = value_size,
          .input = linear(channels, width),
          .kernel = matrix(channels, draws.between(2, 4)),
          .gate = linear(values, width),
          .strength = linear(heads, width),
          .decay = linear(heads, width),
          .decay_rate = vector(heads, -0.1F, 0.09F),
          .norm = norm(value_size),
          .output = linear(width, values)};
}

model::FeedForward RandomModel::feed_forward(std::size_t hidden) {
  return {.activation = sometimes() ? model::Activation::gelu_tanh : model::Activation::silu,
          .gate = sometimes() ? model::Linear() : linear(hidden, blueprint.width),
          .up = linear(hidden, blueprint.width),
          .down = linear(blueprint.width, hidden)};
}

model::Experts RandomModel::experts() {
  const int count = draws.between(3, 7);
  model::Experts experts{.routing = {.active = draws.between(1, 3), .normalise = !sometimes()},
                         .router = linear(count, blueprint.width)};
  const std::size_t hidden = draws.one_of(std::array{20, 64});
  for (int i = 0; i < count; ++i) experts.experts.push_back(feed_forward(hidden));
  if (sometimes()) return experts;
  experts.shared = feed_forward(draws.one_of(std::array{12, 96}));
  experts.shared_gate = linear(1, blueprint.width);
  return experts;
}

model::Block RandomModel::mixer_block(StateKind kind) {
  model::Block block{
      norm(blueprint.width), {}, sometimes() ? norm(blueprint.width) : model::Norm()};
  if (kind != StateKind::recurrent) {
    block.body = attention(kind == StateKind::window);
  } else if (sometimes()) {
    block.body = short_convolution();
  } else {
    block.body = delta_net();
  }
  return block;
}

model::Block RandomModel::feed_forward_block() {
  model::Block block{
      norm(blueprint.width), {}, sometimes() ? norm(blueprint.width) : model::Norm()};
  if (sometimes()) {
    block.body = experts();
  } else {
    block.body = feed_forward(draws.one_of(std::array{50, 96, 256}));
  }
  return block;
}

std::unique_ptr<model::Runner> RandomModel::make_runner(const std::string& isa, int threads) const {
  cpu::NativeOptions chosen = options;
  chosen.isa = isa;
  return cpu::make_native_runner(blueprint, chosen, std::make_shared<ThreadPool>(threads));
}

std::vector<Token> RandomModel::draw_tokens(int count) {
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = draws.between(0, blueprint.vocabulary_size - 1);
  return tokens;
}

}  // namespace lockstep::golden
