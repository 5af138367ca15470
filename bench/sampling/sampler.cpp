// Times the sampler on 152,000 logits, beside llama.cpp's if its library is given.
// Usage: bench_sampler [PATH/libllama.so]
#include "sampling/sampler.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <new>
#include <optional>
#include <random>

#include "base/error.h"
#include "tokenizer/definition.h"

namespace {
std::size_t allocations = 0;
}

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace lockstep::sampling {
namespace {

constexpr int kVocabulary = 152'000;
// More than the L2 cache holds, as when other threads have just written the logits.
constexpr int kRows = 16;

using Row = std::vector<float>;

struct Shape {
  std::string_view name;
  std::vector<Row> rows;
};

template <class LogitOfRank>
Shape make_shape(std::string_view name, LogitOfRank logit_of_rank) {
  std::mt19937 random(1);
  Row row(kVocabulary);
  for (int rank = 0; rank < kVocabulary; ++rank) row[rank] = logit_of_rank(rank, random);
  Shape shape{name};
  for (int i = 0; i < kRows; ++i) {
    std::shuffle(row.begin(), row.end(), random);
    shape.rows.push_back(row);
  }
  return shape;
}

Shape zipf_shape(std::string_view name, double exponent) {
  return make_shape(name, [=](int rank, auto&) { return 20 - exponent * std::log(rank + 1.0); });
}

tokenizer::Tokenizer numbered_tokenizer() {
  tokenizer::Definition definition;
  for (int byte = 0; byte < 256; ++byte) {
    definition.vocabulary.add(tokenizer::byte_spelling(byte), tokenizer::TokenKind::byte);
  }
  for (int token = 256; token < kVocabulary; ++token) {
    definition.vocabulary.add(fmt::format("w{}", token), tokenizer::TokenKind::normal);
  }
  definition.model.byte_fallback = true;
  return tokenizer::Tokenizer(std::move(definition));
}

struct Cost {
  double microseconds;
  double allocations;
};

// The median over five batches of the processor time for one call of step(i).
template <class Step>
Cost measure(int calls, Step step) {
  for (int i = 0; i < 4 * calls; ++i) step(i);  // Scratch memory grows meanwhile.
  const std::size_t allocations_before = allocations;
  std::array<double, 5> times{};
  for (double& time : times) {
    const std::clock_t start = std::clock();
    for (int i = 0; i < calls; ++i) step(i);
    time = static_cast<double>(std::clock() - start) * 1e6 / CLOCKS_PER_SEC / calls;
  }
  std::sort(times.begin(), times.end());
  return {times[2], static_cast<double>(allocations - allocations_before) / (5.0 * calls)};
}

// llama.cpp's sampler, through the part of its C interface that is the same in every recent build.
// That leaves out the penalties and DRY. It has no TFS.
class Peer {
 public:
  explicit Peer(const char* path) : library_(dlopen(path, RTLD_NOW)) {
    if (library_ == nullptr) fail(ErrorKind::not_found, "{}", dlerror());
  }

  double microseconds(const Params& params, const Shape& shape) const {
    const std::vector<void*> chain = make_chain(params);
    std::vector<TokenData> data(kVocabulary);
    const auto apply = function<void, void*, TokenArray*>("apply");
    const auto accept = function<void, void*, Token>("accept");
    const Cost cost = measure(4, [&](int i) {
      const Row& row = shape.rows[i % kRows];
      for (Token token = 0; token < kVocabulary; ++token) data[token] = {token, row[token], 0};
      TokenArray array{data.data(), data.size(), -1, false};
      for (void* stage : chain) apply(stage, &array);
      for (void* stage : chain) accept(stage, array.data[array.selected].id);
    });
    for (void* stage : chain) function<void, void*>("free")(stage);
    return cost.microseconds;
  }

 private:
  struct TokenData {
    Token id;
    float logit, probability;
  };
  struct TokenArray {
    TokenData* data;
    std::size_t size;
    std::int64_t selected;
    bool sorted;
  };

  template <class Result, class... Arguments>
  auto function(std::string_view name) const -> Result (*)(Arguments...) {
    void* address = dlsym(library_, fmt::format("llama_sampler_{}", name).c_str());
    if (address == nullptr) fail(ErrorKind::not_found, "{}", dlerror());
    return reinterpret_cast<Result (*)(Arguments...)>(address);
  }

  template <class... Arguments>
  void* stage(std::string_view name, Arguments... arguments) const {
    return function<void*, Arguments...>(fmt::format("init_{}", name))(arguments...);
  }

  std::vector<void*> make_chain(const Params& p) const {
    constexpr std::size_t kKeep = 0;
    constexpr std::uint32_t kSeed = 1;
    if (p.mirostat == 2) {
      return {stage("temp", *p.temperature),
              stage("mirostat_v2", kSeed, *p.mirostat_tau, *p.mirostat_eta)};
    }
    return {stage("top_n_sigma", *p.top_n_sigma),
            stage("top_k", *p.top_k),
            stage("typical", *p.typical_p, kKeep),
            stage("top_p", *p.top_p, kKeep),
            stage("min_p", *p.min_p, kKeep),
            stage("xtc", *p.xtc_probability, *p.xtc_threshold, kKeep, kSeed),
            stage("temp_ext", *p.temperature, *p.dynatemp_range, *p.dynatemp_exponent),
            p.adaptive_target < 0
                ? stage("dist", kSeed)
                : stage("adaptive_p", *p.adaptive_target, *p.adaptive_decay, kSeed)};
  }

  void* library_;
};

struct Chain {
  std::string_view name;
  std::string settings;
};

std::vector<Chain> chains() {
  const std::string most =
      R"("top_k":0, "repeat_penalty":1.1, "frequency_penalty":0.1, "presence_penalty":0.1,
         "dry_multiplier":0.8, "typical_p":0.95, "xtc_probability":0.5, "dynatemp_range":0.3,
         "adaptive_target":0.3)";
  return {
      {"default", ""},
      {"greedy", R"("temperature":0)"},
      {"default, top-k off", R"("top_k":0)"},
      {"every stage, top-k off", most + R"(, "tfs_z":0.95, "top_n_sigma":3)"},
      {"the same less top-n-sigma", most + R"(, "tfs_z":0.95)"},
      {"the same less TFS too", most},
      {"temperature alone", R"("top_k":0, "top_p":1, "min_p":0)"},
      {"mirostat 2", R"("mirostat":2)"},
  };
}

Params parse_settings(std::string_view settings) {
  Params params = Params::from_json(fmt::format("{{{}}}", settings));
  params.seed = 1;
  return params;
}

std::vector<Token> random_prompt(std::size_t length) {
  std::mt19937 random(2);
  std::vector<Token> prompt(length);
  for (Token& token : prompt) token = static_cast<Token>(256 + random() % 2000);
  return prompt;
}

void time_chains(const tokenizer::Tokenizer& tokenizer, std::span<const Shape> shapes,
                 const std::optional<Peer>& peer) {
  fmt::print("| Chain | Logits | us | Allocations | Copy, us | llama.cpp, us | Ratio |\n");
  for (const Chain& chain : chains()) {
    const Params params = parse_settings(chain.settings);
    for (const Shape& shape : shapes) {
      Sampler sampler(params, tokenizer, random_prompt(4096), nullptr);
      Workspace workspace;
      const Cost cost = measure(
          64, [&](int i) { sampler.accept(sampler.sample(shape.rows[i % kRows], workspace)); });
      Sampler copy = sampler;
      const Cost copying = measure(10'000, [&](int) { copy = Sampler(sampler); });
      const double theirs = peer ? peer->microseconds(params, shape) : NAN;
      fmt::print("| {} | {} | {:.0f} | {:.2f} | {:.3f} | {:.0f} | {:.1f} |\n", chain.name,
                 shape.name, cost.microseconds, cost.allocations, copying.microseconds, theirs,
                 theirs / cost.microseconds);
    }
  }
}

// A row of 2,256 logits leaves nearly all of the time to DRY.
void time_dry(const tokenizer::Tokenizer& tokenizer, const Row& logits) {
  fmt::print("\n| DRY window | Random tokens, ns each | One token repeated, ns each |\n");
  const Params params = parse_settings(R"("dry_multiplier":0.8, "samplers":"dk")");
  for (const std::size_t window : {4096, 32'768, 262'144}) {
    fmt::print("| {} |", window);
    for (const auto& prompt : {random_prompt(window), std::vector<Token>(window, 300)}) {
      const Sampler sampler(params, tokenizer, prompt, nullptr);
      Workspace workspace;
      const Cost cost =
          measure(8, [&](int) { sampler.sample(std::span(logits).first(2256), workspace); });
      fmt::print(" {:.1f} |", cost.microseconds * 1000 / static_cast<double>(window));
    }
    fmt::print("\n");
  }
}

void run(const char* peer_library) {
  std::optional<Peer> peer;
  if (peer_library != nullptr) peer.emplace(peer_library);
  const tokenizer::Tokenizer tokenizer = numbered_tokenizer();
  const Shape shapes[] = {
      zipf_shape("peaked", 2),
      zipf_shape("broad", 1.1),
      make_shape("flat", [](int, auto& random) { return std::normal_distribution()(random); }),
  };
  time_chains(tokenizer, shapes, peer);
  time_dry(tokenizer, shapes[0].rows[0]);
}

}  // namespace
}  // namespace lockstep::sampling

int main(int count, char** arguments) try {
  lockstep::sampling::run(count > 1 ? arguments[1] : nullptr);
} catch (const lockstep::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
