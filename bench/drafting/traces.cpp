// Records what a model generates and ranks, and replays that to History without the model, for
// scripts/fit_drafter.py.
//
//   bench_traces record FOLDER < requests > traces
//   bench_traces replay FOLDER alone|shared < traces > features
//
// A request is a line of JSON with a `prompt` and `params`. Its trace adds `rounds`.

#include <cstdio>
#include <iostream>
#include <list>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "drafting/history/history.h"
#include "model/model_file.h"
#include "model/state.h"
#include "runners/cpu/native_runner.h"

namespace lockstep::drafting {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Ranked, token, share)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TopLogit, token, gap)

namespace {

struct Round {
  std::vector<Token> inputs;
  std::vector<Ranking> rankings;
  std::vector<Token> yield;
  std::vector<TopLogit> top_logits;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Round, inputs, rankings, yield, top_logits)

/// A request as History sees it.
struct Story {
  Story(const std::string& line, const tokenizer::Tokenizer& tokenizer, SharedHistory* shared)
      : json(nlohmann::json::parse(line)),
        params(Params::from_json(json.at("params").dump())),
        tokens(tokenizer.encode(json.at("prompt").get<std::string>())),
        sampler(params, tokenizer, tokens, nullptr),
        history(tokenizer, shared, model::kNoSalt) {}

  void begin_draft() {
    history.begin({.params = &params,
                   .sampler = &sampler,
                   .tokens = tokens,
                   .unchanged = std::exchange(unchanged, tokens.size()),
                   .generated = generated});
  }

  void add(const Round& round) {
    history.learn(tokens.size() - 1, round.inputs, round.yield.size() - 1, round.rankings,
                  round.top_logits);
    for (const Token token : round.yield) sampler.accept(token);
    tokens.insert(tokens.end(), round.yield.begin(), round.yield.end());
    generated += round.yield.size();
  }

  nlohmann::json json;
  Params params;
  std::vector<Token> tokens;
  sampling::Sampler sampler;
  History history;
  std::size_t unchanged = 0;
  std::size_t generated = 0;
};

class Recorder {
 public:
  Recorder(const std::filesystem::path& folder, const tokenizer::Tokenizer& tokenizer)
      : tokenizer_(tokenizer),
        runner_(cpu::make_native_runner(model::describe(model::open_model_file(folder)),
                                        {.max_step_tokens = 4096, .max_step_outputs = 256},
                                        std::make_shared<ThreadPool>())) {}

  void run() {
    constexpr std::size_t kAtOnce = 16;
    std::string line;
    do {
      while (running_.size() < kAtOnce && std::getline(std::cin, line)) admit(line);
      step();
    } while (!running_.empty() || std::cin);
  }

 private:
  struct Running : Story {
    using Story::Story;
    model::State state;
    Round round;
  };

  void admit(const std::string& line) {
    Running& one = running_.emplace_back(line, tokenizer_, nullptr);
    one.state = model::State(*runner_);
    const model::Feed feed = {one.state.id(), std::span(one.tokens).first(one.tokens.size() - 1)};
    runner_->step({&feed, 1});
  }

  /// About as long as on a processor whose rows are cheap.
  void draft(Running& one) {
    constexpr std::size_t kMostInputs = 12;
    constexpr float kLeastReach = 0.08F;
    one.round = {.inputs = {one.tokens.back()}};
    if (one.generated == 0) return;
    one.begin_draft();
    for (float prefix_chance = 1; one.round.inputs.size() < kMostInputs;) {
      const std::optional<DraftToken> drafted = one.history.next_token(features_);
      if (!drafted || tokenizer_.is_end(drafted->token)) break;
      prefix_chance *= drafted->confidence;
      if (prefix_chance < kLeastReach && one.round.inputs.size() > 1) break;
      one.round.inputs.push_back(drafted->token);
      one.history.extend(drafted->token);
    }
  }

  void step() {
    std::vector<model::Feed> feeds;
    for (Running& one : running_) {
      draft(one);
      const int rows = static_cast<int>(one.round.inputs.size());
      feeds.push_back({one.state.id(), one.round.inputs, rows - 1, rows});
    }
    const model::StepOutput output = runner_->step(feeds);
    std::size_t row = 0;
    for (Running& one : running_) {
      check(one, output, row);
      row += one.round.inputs.size();
    }
    running_.remove_if([&](const Running& one) {
      const bool ended = tokenizer_.is_end(one.tokens.back()) ||
                         static_cast<int>(one.generated) >= one.params.n_predict;
      if (ended) std::cout << one.json << '\n' << std::flush;
      return ended;
    });
  }

  void check(Running& one, const model::StepOutput& output, std::size_t first_row) {
    Round& round = one.round;
    sampling::Sampler sampler = one.sampler;
    bool right = true;
    for (std::size_t i = 0; i < round.inputs.size(); ++i) {
      round.rankings.push_back(rank(output.logits(first_row + i), workspace_.other));
      right = right && (i == 0 || round.inputs[i] == round.yield.back());
      if (!right) continue;
      round.yield.push_back(sampler.sample(output.logits(first_row + i), workspace_).token);
      sampler.accept(round.yield.back());
    }
    find_top_logits(output.logits(first_row + round.yield.size() - 1), workspace_.other,
                    round.top_logits);
    one.add(round);
    one.json["rounds"].push_back(round);
    one.state.truncate(static_cast<int>(one.tokens.size()) - 1);
  }

  const tokenizer::Tokenizer& tokenizer_;
  std::unique_ptr<model::Runner> runner_;
  std::list<Running> running_;
  sampling::Workspace workspace_;
  Features features_;
};

void write_floats(std::span<const float> values) {
  std::fwrite(values.data(), sizeof(float), values.size(), stdout);
}

/// After the two sizes, each position is the trace's number, the number of candidates, the right
/// one's index (their number if none is), the context's features, and each candidate's.
void replay(const tokenizer::Tokenizer& tokenizer, SharedHistory* shared) {
  write_floats({{context_feature::kCount, token_feature::kCount}});
  Features features;
  std::string line;
  for (int number = 0; std::getline(std::cin, line); ++number) {
    Story story(line, tokenizer, shared);
    for (const Round& round : story.json.at("rounds").get<std::vector<Round>>()) {
      if (story.generated > 0) story.begin_draft();
      for (std::size_t i = 0; story.generated > 0 && i < round.yield.size(); ++i) {
        story.history.gather(features);
        const auto& candidates = features.candidates;
        const auto right =
            std::ranges::find(candidates, round.yield[i], &Features::Candidate::token);
        write_floats({{static_cast<float>(number), static_cast<float>(candidates.size()),
                       static_cast<float>(right - candidates.begin())}});
        write_floats(features.context);
        for (const Features::Candidate& candidate : candidates) write_floats(candidate.values);
        story.history.extend(round.yield[i]);
      }
      story.add(round);
    }
    story.history.finish(story.tokens);
  }
}

}  // namespace
}  // namespace lockstep::drafting

int main(int count, char** given) try {
  using namespace lockstep;
  const std::vector<std::string> arguments(given + 1, given + count);
  const tokenizer::Tokenizer tokenizer = tokenizer::Tokenizer::from_folder(arguments.at(1));
  if (arguments[0] == "record") {
    drafting::Recorder(arguments[1], tokenizer).run();
  } else {
    drafting::SharedHistory shared(std::size_t{16} << 20);
    drafting::replay(tokenizer, arguments.at(2) == "shared" ? &shared : nullptr);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
