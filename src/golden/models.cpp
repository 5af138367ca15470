// The checks of whole models, whose shapes, weight types and optional parts are drawn from seeds.

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "golden/check.h"
#include "golden/random_model.h"

namespace lockstep::golden {
namespace {

constexpr int kTwoSegments = 270;  // tokens
constexpr int kLastTokens = 4;     // are text, and a varied reading gives them steps of their own

/// A model with what it is to read.
struct Sample {
  Sample(RandomModel drawn, int length)
      : model(std::move(drawn)), tokens(model.draw_tokens(length)), mix(model.draw_mix()) {
    media = model.draw_media(std::span(tokens).first(length - kLastTokens));
  }

  RandomModel model;
  std::vector<Token> tokens;
  std::vector<LoraScale> mix;
  std::vector<model::PlacedChunk> media;
};

std::uint64_t hash_finite(std::span<const float> values, std::uint64_t hash) {
  if (!std::ranges::all_of(values, [](float x) { return std::isfinite(x); })) {
    fail(ErrorKind::unsupported, "a result is not finite");
  }
  return hash_bytes(std::as_bytes(values), hash);
}

/// A decoder's last logits, or an encoder's last hidden state.
std::uint64_t hash_last_row(const Sample& sample, const kernels::Kernels& isa, Reading reading,
                            int threads, std::uint64_t hash) {
  const model::Blueprint& blueprint = sample.model.blueprint;
  cpu::NativeOptions options = sample.model.options;
  options.kernels = &isa;
  const auto pool = std::make_shared<ThreadPool>(reading == Reading::varied ? threads : 1);
  const std::size_t size = sample.tokens.size();
  if (blueprint.is_encoder()) {
    const model::Passage passage{.tokens = sample.tokens, .second_text = size / 2};
    model::Piece piece{&passage, {0, size}, {size - 1, size}};
    const auto reader = cpu::make_native_reader(blueprint, options, pool);
    return hash_finite({reader->read({&piece, 1})[0], static_cast<std::size_t>(blueprint.width)},
                       hash);
  }
  const auto runner = cpu::make_native_runner(blueprint, options, pool);
  model::Feed feed{.sequence = runner->create(), .media = &sample.media, .adapters = sample.mix};
  const auto read = [&](std::size_t begin, std::size_t end) {
    feed.tokens = std::span(sample.tokens).subspan(begin, end - begin);
    return runner->step({&feed, 1}).logits(0);
  };
  if (reading == Reading::plain) return hash_finite(read(0, size), hash);
  read(0, size - kLastTokens);
  read(size - kLastTokens, size - 1);
  return hash_finite(read(size - 1, size), hash);
}

Check check_of_samples(std::string name, std::uint64_t golden, Reading reading,
                       std::function<std::vector<Sample>()> draw) {
  return {std::move(name), golden, [reading, draw = std::move(draw)]() -> Computation {
            return [reading, samples = draw()](const kernels::Kernels& isa) {
              std::uint64_t hash = 0;
              for (std::size_t i = 0; i < samples.size(); ++i) {
                const int threads = i % 4 == 1 ? 2 : i % 4 == 3 ? 3 : 1;
                hash = hash_last_row(samples[i], isa, reading, threads, hash);
              }
              return hash;
            };
          }};
}

/// The models of the first seeds.
struct Series {
  const char* name;
  std::uint64_t golden;
  std::uint64_t seeds;
  std::uint64_t long_seeds = 0;  // the first ones read kTwoSegments tokens
  int tokens = 20;               // for the others
  StateKind kind = StateKind::any;
  std::array<void (RandomModel::*)(), 2> changes = {};
  int adapters = 0;

  std::vector<Sample> draw() const {
    std::vector<Sample> samples;
    for (std::uint64_t seed = 0; seed < seeds; ++seed) {
      RandomModel model(seed, kind, WeightTypes::any, std::nullopt, adapters);
      for (const auto change : changes) {
        if (change != nullptr) (model.*change)();
      }
      samples.emplace_back(std::move(model), seed < long_seeds ? kTwoSegments : tokens);
    }
    return samples;
  }
};

constexpr Series kSeries[] = {
    {.name = "attention, experts and recurrences",
     .golden = 12260706273841062567U,
     .seeds = 16,
     .long_seeds = 3},
    {.name = "routing, sinks, shared keys, scales and the soft cap",
     .golden = 899242089293063031U,
     .seeds = 16,
     .long_seeds = 2,
     .changes = {&RandomModel::add_rare_fields}},
    {.name = "streams and the rarer activations",
     .golden = 17860374967058895527U,
     .seeds = 5,
     .long_seeds = 1,
     .changes = {&RandomModel::add_streams, &RandomModel::add_rare_activations}},
    {.name = "Mamba2",
     .golden = 7050945604894748683U,
     .seeds = 6,
     .tokens = 39,
     .changes = {&RandomModel::add_mamba2}},
    {.name = "latent experts and gates by head",
     .golden = 18437297239422831253U,
     .seeds = 6,
     .changes = {&RandomModel::add_latent_experts}},
    {.name = "latent attention and a growing scale",
     .golden = 5371181350634277874U,
     .seeds = 6,
     .long_seeds = 1,
     .changes = {&RandomModel::keep_first_layer, &RandomModel::add_latent_attention}},
    {.name = "per-layer inputs and a network beside experts",
     .golden = 9593012226161142253U,
     .seeds = 6,
     .kind = StateKind::window,
     .changes = {&RandomModel::add_per_layer_inputs}},
    {.name = "LoRA adapters",
     .golden = 12256784729011801075U,
     .seeds = 6,
     .adapters = RandomModel::kAdapters},
    {.name = "media rows, M-RoPE, deepstack and joined pictures",
     .golden = 8369473334490587028U,
     .seeds = 6,
     .long_seeds = 1,
     .tokens = 40,
     .changes = {&RandomModel::add_media}},
    {.name = "encoders",
     .golden = 3126096362839830042U,
     .seeds = 2,
     .changes = {&RandomModel::make_encoder, &RandomModel::add_position_biases}},
};

/// For the types after kDrawnTypes.
constexpr std::pair<formats::TensorType, std::uint64_t> kLaterTypes[] = {
    {formats::TensorType::iq3_s, 6914693213303880978U},
    {formats::TensorType::iq3_xxs, 5298801183999146569U},
    {formats::TensorType::iq2_s, 1503732771691930070U},
    {formats::TensorType::iq2_xs, 12980495484803535229U},
    {formats::TensorType::iq2_xxs, 2234139392483857304U},
    {formats::TensorType::iq1_m, 579791375169662277U},
    {formats::TensorType::iq1_s, 16216895057244559166U},
    {formats::TensorType::mxfp4, 7339054226324875935U},
    {formats::TensorType::nvfp4, 14390082780082295919U},
    {formats::TensorType::tq2_0, 10402736823852808370U},
    {formats::TensorType::tq1_0, 17398575074139813889U},
    {formats::TensorType::q2_0, 5127167976446912431U},
    {formats::TensorType::q1_0, 1633841460747548199U},
    {formats::TensorType::f8_e4m3, 16871426036659225583U},
};
static_assert(kDrawnTypes.size() + std::size(kLaterTypes) == std::size(formats::kTensorTypes),
              "a new weight type needs a golden hash");

std::vector<Sample> draw_model_of(formats::TensorType type) {
  const auto seed = static_cast<std::uint64_t>(type);
  return {Sample(RandomModel(seed, StateKind::any, WeightTypes::any, type), 27)};
}

/// One model, with each pair of types for its keys and values.
std::vector<Sample> draw_kv_types() {
  using enum formats::TensorType;
  // Only a model that was drawn with Q8_0 is sure to have heads of whole blocks.
  RandomModel model(0, StateKind::attention);
  for (std::uint64_t seed = 1; model.options.key_type != q8_0 || model.blueprint.width > 64;) {
    model = RandomModel(seed++, StateKind::attention);
  }
  std::vector<Sample> samples;
  for (const formats::TensorType keys : {f16, q8_0}) {
    for (const formats::TensorType values : {f16, q8_0}) {
      model.options.key_type = keys;
      model.options.value_type = values;
      samples.emplace_back(model, 40);
    }
  }
  return samples;
}

std::vector<Sample> draw_four_bit_caches() {
  std::vector<Sample> samples;
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    RandomModel model = RandomModel::with_four_bit_cache(seed, StateKind::attention);
    model.keep_first_layer();
    if (seed == 1) model.add_latent_attention();
    if (seed == 2) model.add_rare_fields();
    samples.emplace_back(std::move(model), seed == 0 ? kTwoSegments : 36);
  }
  return samples;
}

}  // namespace

std::vector<Check> model_checks(Reading reading) {
  std::vector<Check> checks = {
      check_of_samples("each KV type", 9381507425792186603U, reading, draw_kv_types),
      check_of_samples("keys and values in Q4_0", 11028294770768141988U, reading,
                       draw_four_bit_caches)};
  for (const Series& series : kSeries) {
    checks.push_back(
        check_of_samples(series.name, series.golden, reading, [&series] { return series.draw(); }));
  }
  for (const auto& row : kLaterTypes) {
    checks.push_back(
        check_of_samples(fmt::format("a model in {}", formats::type_info(row.first).name),
                         row.second, reading, [&row] { return draw_model_of(row.first); }));
  }
  checks.push_back(tower_check(reading));
  return checks;
}

}  // namespace lockstep::golden
