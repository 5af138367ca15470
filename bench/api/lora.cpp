// What LoRA adapters cost, as the speed with them over the speed without, in one runner.
//
//   bench_lora MODEL THREADS [QUANT] [RANK] [ROUNDS]
//
// The adapters are random, and change every matrix of every layer. Steps with and without them
// take turns, and the figure is the median of those pairs' ratios.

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

constexpr Case kCases[] = {{"decode, 1 sequence", 1, 1, 1, 16},
                           {"decode, 8 sequences, 1 adapter", 8, 1, 1, 6},
                           {"decode, 8 sequences, 8 adapters", 8, 8, 1, 6},
                           {"prompt of 256 tokens", 1, 1, 256, 1}};

/// Fresh sequences for a case, with its adapters or without any.
class Trial {
 public:
  Trial(std::span<const model::State> starts, const Case& test, bool is_adapted)
      : tokens_(test.tokens, 100), mixes_(test.sequences) {
    for (int i = 0; i < test.sequences; ++i) {
      mixes_[i].id = i % test.adapters;
      feeds_.push_back({.sequence = sequences_.emplace_back(starts[i].fork()).id(),
                        .tokens = tokens_,
                        .adapters = std::span(&mixes_[i], is_adapted ? 1 : 0)});
    }
  }

  /// Takes one step, and returns its speed in tokens a second.
  double step(model::Runner& runner) const {
    const auto start = std::chrono::steady_clock::now();
    runner.step(feeds_);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    return static_cast<double>(feeds_.size() * tokens_.size()) / time.count();
  }

 private:
  std::vector<Token> tokens_;
  std::vector<LoraScale> mixes_;
  std::vector<model::State> sequences_;
  std::vector<model::Feed> feeds_;
};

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
      const Trial trials[] = {Trial(starts, test, false), Trial(starts, test, true)};
      // The first of several steps is not counted, since it takes new pages.
      for (int step = test.steps > 1 ? -1 : 0; step < test.steps; ++step) {
        double speeds[2] = {};
        for (const int turn : {round % 2, 1 - round % 2}) speeds[turn] = trials[turn].step(*runner);
        if (step < 0) continue;
        plain.push_back(speeds[0]);
        ratios.push_back(speeds[1] / speeds[0]);
      }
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
