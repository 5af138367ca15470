// What LoRA adapters cost, as the speed with them over the speed without, in one runner.
//
//   bench_lora MODEL THREADS [QUANT] [RANK] [ROUNDS]
//
// The adapters are random, and change every matrix of every layer. Each round times a case with
// and without them, in turns, and the figure is the median of the rounds' ratios.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "formats/transform.h"
#include "model/state.h"
#include "runners/common/source.h"
#include "runners/cpu/native_runner.h"

namespace lockstep {
namespace {

constexpr int kAdapters = 8;
constexpr int kDepth = 64;  // tokens that a sequence holds when its timing starts

model::Adapter random_adapter(const model::ModelFile& base, std::size_t rank,
                              std::mt19937& random) {
  const auto factor = [&](std::size_t rows, std::size_t columns) {
    std::vector<float> values(rows * columns);
    for (float& value : values) value = static_cast<float>(random() % 2001) * 1e-5F - 0.01F;
    return formats::make_tensor("random", {rows, columns}, std::move(values));
  };
  model::Adapter adapter;
  for (const formats::Tensor& tensor : base.tensors) {
    const bool is_matrix = tensor.shape.size() == 2 && tensor.columns() >= 32;
    if (!tensor.name.starts_with("blk.") || !is_matrix || tensor.name.ends_with("norm.weight")) {
      continue;
    }
    adapter.deltas.emplace(
        model::MatrixName(tensor.name.substr(0, tensor.name.rfind('.')), 0),
        model::Delta{.a = factor(rank, tensor.columns()), .b = factor(tensor.rows(), rank)});
  }
  return adapter;
}

struct Case {
  std::string_view name;
  int sequences;
  int adapters;  // that the sequences share out
  int tokens;    // of each sequence in a step
  int steps;
};

constexpr Case kCases[] = {{"decode, 1 sequence", 1, 1, 1, 8},
                           {"decode, 8 sequences, 1 adapter", 8, 1, 1, 6},
                           {"decode, 8 sequences, 8 adapters", 8, 8, 1, 6},
                           {"prompt of 256 tokens", 1, 1, 256, 1}};

/// In tokens a second. The first step of a run of several only warms the caches.
double speed(model::Runner& runner, std::span<const model::State> starts, const Case& test,
             bool is_adapted) {
  const std::vector<Token> tokens(test.tokens, 100);
  std::vector<model::State> sequences;
  std::vector<LoraScale> mixes(test.sequences);
  std::vector<model::Feed> feeds;
  for (int i = 0; i < test.sequences; ++i) {
    mixes[i].id = i % test.adapters;
    feeds.push_back({.sequence = sequences.emplace_back(starts[i].fork()).id(),
                     .tokens = tokens,
                     .adapters = std::span(&mixes[i], is_adapted ? 1 : 0)});
  }
  if (test.steps > 1) runner.step(feeds);
  const auto start = std::chrono::steady_clock::now();
  for (int step = 0; step < test.steps; ++step) runner.step(feeds);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  return test.sequences * test.tokens * test.steps / time.count();
}

void measure(const std::vector<std::string>& arguments) {
  const auto argument = [&](std::size_t index, const char* usual) {
    return index < arguments.size() ? arguments[index] : usual;
  };
  const runners::OpenModel base(arguments[0], argument(2, ""), {});
  std::mt19937 random;  // NOLINT(cert-msc*): the values do not matter
  std::vector<model::Adapter> adapters(kAdapters);
  for (model::Adapter& adapter : adapters) {
    adapter = random_adapter(base.file, std::stoi(argument(3, "16")), random);
  }
  const auto runner =
      cpu::make_native_runner(model::describe(base.file, {}, adapters), {.context_length = 1024},
                              std::make_shared<ThreadPool>(std::stoi(arguments[1])));
  const std::vector<Token> history(kDepth, 100);
  std::vector<model::State> starts;
  for (int i = 0; i < kAdapters; ++i) {
    const model::Feed feed{.sequence = starts.emplace_back(*runner).id(), .tokens = history};
    runner->step({&feed, 1});
  }

  fmt::print("| Case | Without, tokens/s | With, as a ratio | Quartiles |\n|---|---|---|---|\n");
  for (const Case& test : kCases) {
    std::vector<double> plain;
    std::vector<double> ratios;
    for (int round = 0; round < std::stoi(argument(4, "21")); ++round) {
      double speeds[2] = {};
      for (const int turn : {round % 2, 1 - round % 2}) {
        speeds[turn] = speed(*runner, starts, test, turn == 1);
      }
      plain.push_back(speeds[0]);
      ratios.push_back(speeds[1] / speeds[0]);
    }
    std::ranges::sort(plain);
    std::ranges::sort(ratios);
    const std::size_t count = ratios.size();
    fmt::print("| {} | {:.0f} | {:.3f} | {:.3f} to {:.3f} |\n", test.name, plain.at(count / 2),
               ratios[count / 2], ratios[count / 4], ratios[3 * count / 4]);
  }
}

}  // namespace
}  // namespace lockstep

int main(int count, char** given) try {
  if (count < 3) {
    std::fputs("usage: bench_lora MODEL THREADS [QUANT] [RANK] [ROUNDS]\n", stderr);
    return 2;
  }
  lockstep::measure({given + 1, given + count});
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
