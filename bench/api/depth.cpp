// The speed of each KV type deep in a context.
//
//   bench_depth MODEL THREADS [DEPTH] [ROUNDS]
//
// Reading a long prompt would take minutes. So the model reads 512 random tokens, and copies of
// their pages fill the cache up to the depth. The copies are memory of their own, and attention
// does the same work whatever a page holds. The types take turns, and each figure is a median.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "base/error.h"
#include "model/state.h"
#include "runners/common/source.h"
#include "runners/cpu/native_runner.h"

namespace lockstep {
namespace {

constexpr int kReadTokens = 512;
constexpr int kPromptTokens = 64;
constexpr int kDecodingSteps = 8;  // in a round

/// A runner with one KV type, and a sequence at the depth.
class DeepSequence {
 public:
  DeepSequence(const model::Blueprint& blueprint, formats::TensorType type, std::int32_t depth,
               const std::shared_ptr<ThreadPool>& pool)
      : runner_(cpu::make_native_runner(
            blueprint,
            {.context_length = depth + kReadTokens, .key_type = type, .value_type = type}, pool)),
        tokens_(kReadTokens) {
    std::mt19937 random;  // NOLINT(cert-msc*): every type reads the same tokens
    for (Token& token : tokens_) token = static_cast<Token>(random() % blueprint.vocabulary_size);
    const model::State start(*runner_);
    speed(start, kReadTokens);

    // A state of full attention is saved as its length, its first page's number and its pages.
    std::vector<std::vector<std::byte>> pieces;
    runner_->save(start.id(), [&](std::span<const std::byte> piece) {
      pieces.emplace_back(piece.begin(), piece.end());
    });
    constexpr std::size_t pages = kReadTokens / 32;
    if (pieces.size() != 2 + pages) {
      fail(ErrorKind::unsupported, "the model has other state than that of full attention");
    }
    std::ranges::copy(std::as_bytes(std::span(&depth, 1)), pieces[0].begin());
    std::size_t next = 0;
    const auto read = [&](std::span<std::byte> piece) {
      std::ranges::copy(pieces[next < 2 ? next : 2 + next % pages], piece.begin());
      ++next;
    };
    deep_ = model::State(*runner_, runner_->load(read));
  }

  void take_turn() {
    const model::State fork = deep_.fork();
    speed(fork, 1);  // takes a new page
    for (int step = 0; step < kDecodingSteps; ++step) decoding.push_back(speed(fork, 1));
    prompts.push_back(speed(fork, kPromptTokens));
  }

  std::vector<double> decoding;  // in tokens a second
  std::vector<double> prompts;

 private:
  double speed(const model::State& sequence, int count) {
    const model::Feed feed{.sequence = sequence.id(), .tokens = std::span(tokens_).first(count)};
    const auto start = std::chrono::steady_clock::now();
    runner_->step({&feed, 1});
    return count / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  std::unique_ptr<model::Runner> runner_;
  std::vector<Token> tokens_;
  model::State deep_;
};

double median_speed(std::vector<double> speeds) {
  std::ranges::sort(speeds);
  return speeds.at(speeds.size() / 2);
}

void compare_kv_types(const std::vector<std::string>& arguments) {
  using enum formats::TensorType;
  const int depth = arguments.size() > 2 ? std::stoi(arguments[2]) : 16384;
  const int rounds = arguments.size() > 3 ? std::stoi(arguments[3]) : 5;
  const runners::Source source(arguments[0], "", {});
  const auto pool = std::make_shared<ThreadPool>(std::stoi(arguments[1]));
  constexpr formats::TensorType types[] = {f16, q8_0, q4_0};
  std::vector<std::unique_ptr<DeepSequence>> all;
  for (const formats::TensorType type : types) {
    all.push_back(std::make_unique<DeepSequence>(source.blueprint, type, depth, pool));
  }
  for (int round = 0; round < rounds; ++round) {
    for (const auto& one : all) one->take_turn();
  }
  fmt::print("| KV type | Decode, tokens/s | Over F16 | A prompt of {}, tokens/s |\n",
             kPromptTokens);
  fmt::print("| --- | --- | --- | --- |\n");
  for (std::size_t i = 0; i < all.size(); ++i) {
    const double decoding = median_speed(all[i]->decoding);
    fmt::print("| {} | {:.1f} | {:.2f} | {:.0f} |\n", formats::type_info(types[i]).name, decoding,
               decoding / median_speed(all[0]->decoding), median_speed(all[i]->prompts));
  }
}

}  // namespace
}  // namespace lockstep

int main(int count, char** given) try {
  if (count < 3) {
    std::fputs("usage: bench_depth MODEL THREADS [DEPTH] [ROUNDS]\n", stderr);
    return 2;
  }
  lockstep::compare_kv_types({given + 1, given + count});
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
