// The command `bench`.

#include <nlohmann/json.hpp>

#include <algorithm>

#include "cli/flags.h"
#include "cli/models_folder.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress_bar.h"
#include "protocol/reports.h"

namespace lockstep::cli {
namespace {

/// One step is too short to time, so a repeat of rowsN takes the mean of several.
constexpr int kStepsInRowsTest = 8;

/// Adds the integers of a list such as "128,512".
Apply append_integers(std::vector<int>& target, int least) {
  return [&target, least](std::string_view list) {
    for (std::size_t begin = 0; begin <= list.size();) {
      const std::size_t end = std::min(list.find(',', begin), list.size());
      target.push_back(
          static_cast<int>(parse_integer(list.substr(begin, end - begin), least, kMaxCount)));
      begin = end + 1;
    }
  };
}

void print_heading(const Engine& engine) {
  const EngineOptions& options = engine.options();
  note(fmt::format("{} at {}, {}, {} threads", options.model, engine.info().facts.quant,
                   options.isa, options.threads));
  print_line(fmt::format("{:<14}{:>9}{:>7}{:>11}{:>9}{:>10}", "test", "parallel", "depth",
                         "tokens/s", "stddev", "ms/step"));
}

void print_row(const BenchResult& result) {
  print_line(fmt::format("{:<14}{:>9}{:>7}{:>11.2f}{:>9.2f}{:>10.2f}",
                         protocol::test_name(result.test), result.test.parallel, result.test.depth,
                         result.both.tokens_per_second, result.both.tokens_per_second_stddev,
                         protocol::ms_per_step(result)));
}

class BenchCommand : public Command {
 public:
  Flags flags() override {
    const Flags own = {
        {"-p,--pp", "N,...", "Time reading a prompt of N tokens (default: 512)",
         append_integers(prompts_, 0)},
        {"-n,--tg", "N,...", "Time generating N tokens, without speculation (default: 128)",
         append_integers(generations_, 0)},
        {"--rows", "N,...", "Time one step of N tokens of one sequence, with logits for all",
         append_integers(rows_, 0)},
        {"-pg,--pg", "PP,TG", "Time a prompt and then generation",
         [this](const std::string& pair) { add_combined(pair); }},
        {"-pps,--pp-shared", "", "In --pg, the sequences share one prompt",
         assign(shared_prompt_, true)},
        {"-np,--parallel", "N,...", "Sequences at once, for all but --rows (default: 1)",
         append_integers(parallels_, 1)},
        {"-d,--depth", "N,...", "Tokens in each sequence before the test (default: 0)",
         append_integers(depths_, 0)},
        {"-r,--repetitions", "N", "Repeats of each test (default: 3)",
         store_integer(bench_.repeats, 1)},
        {"-s,--seed", "N", "For the random tokens (default: 0)",
         [this](const std::string& seed) {
           bench_.seed = JsonReader::parse(seed, "the value").get<std::uint64_t>();
         }},
        {"--draft", "off", "Speculation is always off here",
         [](const std::string& mode) { parse_choice(mode, {"off"}); }},
        {"--json", "", "Print an object with the setup and a list of results", assign(json_, true)},
        folder_.flag(),
    };
    return own + model_flags(options_);
  }

  void run() override {
    folder_.resolve(options_);
    const std::vector<BenchTest> tests = list_tests();
    EngineOptions options = options_for(tests);
    options.mmproj_auto = options.drafter_auto = false;
    const Engine engine = load_engine(options);
    const InterruptGuard interrupts;
    bench_.should_stop = [&] { return interrupts.interrupted(); };
    if (!json_) {
      print_heading(engine);
      bench_.on_result = print_row;
    }
    const std::vector<BenchResult> results = engine.bench(tests, bench_);
    if (json_) print_line(dump_json(protocol::bench_json(engine, results)));
    if (interrupts.interrupted()) fail(ErrorKind::cancelled, "interrupted");
  }

 private:
  void add_combined(const std::string& pair) {
    std::vector<int> sizes;
    append_integers(sizes, 1)(pair);
    if (sizes.size() != 2) {
      fail(ErrorKind::invalid_argument, "the value is '{}'; expected two numbers", pair);
    }
    combined_.push_back({.prompt_tokens = sizes[0], .steps = sizes[1]});
  }

  /// The tests that run for each number of sequences. A size of 0 asks for none.
  std::vector<BenchTest> parallel_tests() const {
    if (prompts_.empty() && generations_.empty() && rows_.empty() && combined_.empty()) {
      return {{.prompt_tokens = 512}, {.steps = 128}};
    }
    std::vector<BenchTest> tests;
    for (const int size : prompts_) tests.push_back({.prompt_tokens = size});
    for (const int size : generations_) tests.push_back({.steps = size});
    std::erase_if(tests, [](const BenchTest& test) { return test.context_length() == 0; });
    for (const BenchTest& test : combined_) tests.emplace_back(test).shared_prompt = shared_prompt_;
    return tests;
  }

  std::vector<BenchTest> list_tests() const {
    if (shared_prompt_ && combined_.empty()) throw UsageError("--pp-shared needs --pg");
    std::vector<BenchTest> tests;
    for (const int depth : depths_.empty() ? std::vector{0} : depths_) {
      for (const int parallel : parallels_.empty() ? std::vector{1} : parallels_) {
        for (BenchTest test : parallel_tests()) {
          test.parallel = parallel;
          test.depth = depth;
          tests.push_back(test);
        }
      }
      for (const int rows : rows_) {
        if (rows == 0) continue;
        tests.push_back({.steps = kStepsInRowsTest, .rows = rows, .depth = depth, .rewind = true});
      }
    }
    if (tests.empty()) throw UsageError("every size is 0, so there is nothing to time");
    return tests;
  }

  /// Makes room for the largest test.
  EngineOptions options_for(std::span<const BenchTest> tests) const {
    EngineOptions options = options_;
    int longest = 0;
    for (const BenchTest& test : tests) {
      longest = std::max(longest, static_cast<int>(test.context_length()));
      options.parallel = std::max(options.parallel, test.parallel);
      options.logit_rows = std::max(options.logit_rows, test.rows);
      options.batch_size = std::max({options.batch_size, test.rows, test.parallel});
    }
    if (options.context_length == 0) options.context_length = longest;
    return options;
  }

  EngineOptions options_;
  ModelsFolder folder_;
  BenchOptions bench_;
  std::vector<int> prompts_;
  std::vector<int> generations_;
  std::vector<int> rows_;
  std::vector<BenchTest> combined_;
  std::vector<int> parallels_;
  std::vector<int> depths_;
  bool shared_prompt_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_bench() { return std::make_unique<BenchCommand>(); }

}  // namespace lockstep::cli
