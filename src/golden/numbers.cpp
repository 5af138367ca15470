// The checks of the arithmetic's parts, one by one, so that a failure points to its cause.

#include <algorithm>
#include <array>
#include <memory>

#include "base/hash.h"
#include "golden/check.h"
#include "golden/draws.h"
#include "kernels/elementary.h"
#include "model/parts/parts.h"
#include "os/memory.h"

namespace lockstep::golden {
namespace {

constexpr std::size_t kProductColumns = 512;
/// Kernels have a loop for one row, others for a few, and tiles of up to 32 with a remainder.
constexpr std::array<std::size_t, 5> kProductRows = {1, 2, 3, 7, 37};

std::uint64_t hash_quantised_weights() {
  Draws draws(1);
  std::uint64_t hash = 0;
  for (const formats::TypeInfo& info : formats::kTensorTypes) {
    std::vector<float> values = draws.floats(1024);
    std::vector<std::byte> blocks = draws.blocks(info.type, values.size());
    if (formats::can_quantise(info.type)) formats::quantise(info.type, values, blocks.data());
    formats::dequantise(info.type, blocks.data(), values);
    hash = hash_bytes(std::as_bytes(std::span(values)), hash_bytes(blocks, hash));
  }
  return hash;
}

/// One panel of weights, times the first `rows` of the input for each of kProductRows.
std::uint64_t hash_products(const kernels::Kernels& isa, formats::TensorType type,
                            const std::vector<std::byte>& weights, const std::vector<float>& input,
                            std::uint64_t hash) {
  const Memory panel(kernels::panel_bytes(type, kProductColumns));
  const Buffer<kernels::InputBlock> blocks(input.size() / 32);
  const Buffer<float> tile(kProductRows.back() * kernels::kPanelRows);
  isa.pack_panel(type, weights.data(), kProductColumns, panel.data());
  for (const std::size_t rows : kProductRows) {
    if (formats::is_quantised(type)) {
      for (std::size_t row = 0; row < rows; ++row) {
        isa.quantise_row(&input[row * kProductColumns], kProductColumns, &blocks[row], rows);
      }
      isa.multiply_quantised(type, panel.data(), kProductColumns, blocks.data(), rows, tile.data());
    } else {
      isa.multiply_floats(type, panel.data(), kProductColumns, input.data(), kProductColumns, rows,
                          tile.data());
    }
    hash = hash_bytes(std::as_bytes(std::span(tile.data(), rows * kernels::kPanelRows)), hash);
  }
  return hash;
}

Computation prepare_products() {
  Draws draws(2);
  std::vector<float> input = draws.floats(kProductRows.back() * kProductColumns);
  // The first block has a scale of 1 and all its other values are ties.
  for (int i = 0; i < 32; ++i) input[i] = i == 0 ? 127 : static_cast<float>(i) - 16.5F;
  std::vector<std::vector<std::byte>> weights;
  for (const formats::TypeInfo& info : formats::kTensorTypes) {
    weights.push_back(draws.blocks(info.type, kernels::kPanelRows * kProductColumns));
  }
  return [input = std::move(input), weights = std::move(weights)](const kernels::Kernels& isa) {
    std::uint64_t hash = 0;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      hash = hash_products(isa, formats::kTensorTypes[i].type, weights[i], input, hash);
    }
    return hash;
  };
}

std::uint64_t hash_elementary_functions() {
  std::vector<double> results;
  for (const double x : Draws(3).floats(200, 20)) {
    results.insert(results.end(), {exact::exp(x), exact::log(x + 21), exact::pow(x + 21, -0.37),
                                   exact::tanh(x / 4), exact::sin(x * 1e5), exact::cos(x * 1e5)});
  }
  return hash_bytes(std::as_bytes(std::span(results)));
}

std::uint64_t hash_rope_frequencies() {
  model::ModelFile file;
  file.metadata.set("general.architecture", std::string("llama"));
  const RopeOptions variants[] = {
      {},
      {.scaling = "linear", .scale = 3, .freq_base = 500'000},
      {.scaling = "yarn", .scale = 4, .freq_base = 1e6F, .yarn_orig_ctx = 32768},
      {.scaling = "yarn", .scale = 40, .yarn_orig_ctx = 4096, .yarn_ext_factor = 0.7F},
  };
  std::uint64_t hash = 0;
  for (const RopeOptions& options : variants) {
    model::Rope rope =
        model::read_rope(model::Reader(file, options), 128, model::RopePairing::halves);
    rope.frequencies.push_back(rope.magnitude);
    hash = hash_bytes(std::as_bytes(std::span(rope.frequencies)), hash);
  }
  return hash;
}

}  // namespace

std::vector<Check> number_checks() {
  return {check_without_kernels("quantising weights", 4918260690194013646U, hash_quantised_weights),
          Check{"products of every weight type", 17276965309555353934U, prepare_products},
          check_without_kernels("elementary functions", 17559978493128607420U,
                                hash_elementary_functions),
          check_without_kernels("RoPE scaling", 16618799531259326388U, hash_rope_frequencies)};
}

}  // namespace lockstep::golden
