// Whether a second branch of a draft pays. It generates with a trained drafter in three ways, which
// take turns on each prompt and must give the same tokens:
//
//   chain      the drafter's own picks, for as long as they are likely
//   doubtful   and its runner-up at the token of the lowest chance
//   selective  and the runner-up that promises most for its rows, if that pays for them
//
//   bench_second_branch MODEL DRAFTER QUESTIONS.jsonl [PROMPTS TOKENS TEMPERATURE THREADS
//   ROW_PRICE]
//
// A branch is a fork, so it computes again the tokens that it shares with the chain. ROW_PRICE is
// the expected tokens that a row must add. History takes no part, which favours the branches: in
// the engine, it supplies some of the same tokens for nothing.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "drafting/cheap_model.h"
#include "drafting/draft_sampler.h"
#include "loaded_model.h"
#include "lockstep/engine.h"

namespace lockstep::drafting {
namespace {

enum class Branching { chain, doubtful, selective };

struct Settings {
  int prompts = 20;
  int tokens = 96;
  float temperature = 0;
  int threads = 2;
  double row_price = 0.12;
};

/// One way of drafting, with what it has learnt and achieved over all the prompts.
struct Way {
  std::string_view name;
  Branching branching;
  JointRecord record;
  Calibration runners_up{1};
  int tokens = 0;
  int rounds = 0;
  int rows = 0;
  int branches = 0;
  int wins = 0;
  double milliseconds = 0;
};

class Generation {
 public:
  /// `prompt` is the state of all the tokens but the last.
  Generation(const LoadedTarget& target, const Settings& settings, const model::State& prompt,
             std::vector<Token> tokens, Way& way)
      : target_(target),
        settings_(settings),
        way_(way),
        head_(make_self_draft_model(target.runner(), {model::DraftPath::Kind::drafter})),
        state_(prompt.fork()),
        tokens_(std::move(tokens)),
        end_(tokens_.size() + settings.tokens),
        sampler_({.seed = 1, .temperature = settings.temperature}, target.tokenizer, tokens_,
                 nullptr) {}

  std::vector<Token> run() {
    const std::size_t before = tokens_.size();
    const double start = milliseconds_now();
    while (!ended_) {
      draft();
      check(choose_branch());
    }
    way_.milliseconds += milliseconds_now() - start;
    way_.tokens += static_cast<int>(tokens_.size() - before);
    way_.record.begin(tokens_);
    way_.record.begin({});
    return tokens_;
  }

 private:
  void draft() {
    constexpr std::size_t kLongest = 12;
    // A further token needs a pass as well as a row.
    constexpr double kPassesAndRow = 1.7;
    JointRecord& record = way_.record;
    record.begin(tokens_);
    seconds_.clear();
    const Proposal proposal = {.tokens = tokens_, .sequence = state_.id()};
    sampling::Sampler sampler = sampler_;
    std::vector<model::State> forks;
    model::StepOutput output = head_->start(std::array{&proposal}, forks);
    while (const std::optional<SampledRow> best = sample(output, output.logits(0), sampler)) {
      const DraftToken chosen = record.choose(best->opinions);
      record.add(chosen, best->opinions);
      if (way_.branching != Branching::chain) add_runner_up(output, chosen.token, sampler);
      const std::size_t length = record.draft().size();
      const double next = prefix_chance(record.draft()) * record.rates(length).hit;
      if (length == kLongest || next < kPassesAndRow * settings_.row_price) return;
      sampler.accept(best->pick);
      output = head_->extend(std::array{model::Feed{forks[0].id(), {&chosen.token, 1}}});
    }
  }

  std::optional<SampledRow> sample(const model::StepOutput& output, std::span<const float> logits,
                                   const sampling::Sampler& sampler) {
    const auto size = static_cast<std::size_t>(target_.runner().caps().vocabulary_size);
    return sample_draft_row({logits, output.tokens(0), size}, sampler, settings_.temperature, {},
                            workspace_);
  }

  void add_runner_up(const model::StepOutput& output, Token best,
                     const sampling::Sampler& sampler) {
    const std::span<const Token> ids = output.tokens(0);
    others_.assign(output.logits(0).begin(), output.logits(0).end());
    others_.at(ids.empty() ? best : std::ranges::find(ids, best) - ids.begin()) =
        sampling::kRemoved;
    const std::optional<SampledRow> second = sample(output, others_, sampler);
    seconds_.push_back(second ? second->opinions.pick : DraftToken{best});
  }

  /// The depth at which the branch takes the runner-up.
  std::optional<std::size_t> choose_branch() const {
    const std::span<const DraftToken> chain = way_.record.draft();
    if (seconds_.empty()) return std::nullopt;
    if (way_.branching == Branching::doubtful) {
      return std::ranges::min_element(chain, {}, &DraftToken::chance) - chain.begin();
    }
    std::optional<std::size_t> best;
    double best_surplus = 0;
    for (std::size_t depth = 0; depth < chain.size(); ++depth) {
      const double gain = prefix_chance(chain.first(depth)) * (1 - chain[depth].chance) *
                          way_.runners_up.chance(seconds_[depth].confidence, depth);
      const double surplus = gain - static_cast<double>(depth + 2) * settings_.row_price;
      if (surplus <= best_surplus) continue;
      best_surplus = surplus;
      best = depth;
    }
    return best;
  }

  void check(std::optional<std::size_t> fork_depth) {
    std::vector<Token> chain = {tokens_.back()};
    for (const DraftToken& drafted : way_.record.draft()) {
      const bool is_shared = fork_depth && chain.size() <= *fork_depth;
      if (drafted.prefix_chance < settings_.row_price && !is_shared) break;
      chain.push_back(drafted.token);
    }
    const int rows = static_cast<int>(chain.size());
    std::vector<model::Feed> feeds = {{state_.id(), chain, rows - 1, rows}};
    std::vector<Token> branch;
    model::State fork;
    if (fork_depth) {
      branch.assign(chain.begin(), chain.begin() + static_cast<std::ptrdiff_t>(*fork_depth) + 1);
      branch.push_back(seconds_[*fork_depth].token);
      fork = state_.fork();
      feeds.push_back({fork.id(), branch});
      ++way_.branches;
    }
    const model::StepOutput output = target_.runner().step(feeds);
    ++way_.rounds;
    way_.rows += rows + static_cast<int>(branch.size());

    std::size_t depth = 0;
    Token token = append(output.logits(0));
    while (!ended_ && depth + 1 < chain.size() && token == chain[depth + 1]) {
      token = append(output.logits(++depth));
    }
    if (depth < seconds_.size() && token != way_.record.draft()[depth].token) {
      way_.runners_up.learn(seconds_[depth].confidence, depth, token == seconds_[depth].token);
    }
    if (!ended_ && fork_depth == depth && token == branch.back()) {
      ++way_.wins;
      append(output.logits(rows));
      state_ = std::move(fork);
    }
    state_.truncate(static_cast<int>(tokens_.size()) - 1);
  }

  Token append(std::span<const float> logits) {
    const sampling::Pick pick = sampler_.sample(logits, workspace_);
    sampler_.accept(pick);
    tokens_.push_back(pick.token);
    ended_ = tokens_.size() == end_ || sampler_.is_end(pick.token);
    return pick.token;
  }

  const LoadedTarget& target_;
  const Settings& settings_;
  Way& way_;
  std::unique_ptr<CheapModel> head_;
  model::State state_;
  std::vector<Token> tokens_;
  std::size_t end_;
  bool ended_ = false;
  sampling::Sampler sampler_;
  sampling::Workspace workspace_;
  std::vector<DraftToken> seconds_;  // the runner-up at each depth of the draft
  std::vector<float> others_;
};

/// Evenly spaced first turns, of those that are short enough to read in a moment.
std::vector<std::vector<Token>> read_prompts(const std::string& model, const std::string& path,
                                             const Settings& settings) {
  constexpr std::size_t kLongestBytes = 600;
  std::vector<std::string> texts;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.find('{') == std::string::npos) continue;
    std::string text = nlohmann::json::parse(line).at("turns").at(0);
    if (text.size() <= kLongestBytes) texts.push_back(std::move(text));
  }
  if (texts.empty()) throw std::runtime_error("no short prompt could be read from " + path);
  Engine engine(LoadedTarget::options_for(model, "", settings.threads));
  const std::size_t count = std::min<std::size_t>(settings.prompts, texts.size());
  std::vector<std::vector<Token>> prompts;
  for (std::size_t i = 0; i < count; ++i) {
    const nlohmann::json message = {{"role", "user"}, {"content", texts[i * texts.size() / count]}};
    const nlohmann::json body = {{"messages", nlohmann::json::array({message})}};
    const Request request = Request::from_json(body.dump());
    prompts.push_back(engine.pin(request.prompt, request.params).prompt);
  }
  return prompts;
}

void compare_ways(const std::vector<std::string>& arguments) {
  Settings settings;
  if (arguments.size() > 3) settings.prompts = std::stoi(arguments[3]);
  if (arguments.size() > 4) settings.tokens = std::max(1, std::stoi(arguments[4]));
  if (arguments.size() > 5) settings.temperature = std::stof(arguments[5]);
  if (arguments.size() > 6) settings.threads = std::stoi(arguments[6]);
  if (arguments.size() > 7) settings.row_price = std::stod(arguments[7]);
  const auto prompts = read_prompts(arguments.at(0), arguments.at(2), settings);
  const LoadedTarget target(arguments[0], arguments[1], settings.threads);
  if (const auto& drafter = target.runner().caps().drafter; drafter && drafter->block_tokens > 0) {
    throw std::runtime_error("this needs a drafter that takes one token at a time");
  }

  std::array ways = {Way{"chain", Branching::chain}, Way{"doubtful", Branching::doubtful},
                     Way{"selective", Branching::selective}};
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    const model::State state(target.runner());
    model::Feed feed = {state.id(), std::span(prompts[i]).first(prompts[i].size() - 1), 0, 0};
    model::feed_all(target.runner(), {&feed, 1});
    std::vector<Token> first;
    for (std::size_t turn = 0; turn < ways.size(); ++turn) {
      Way& way = ways[(i + turn) % ways.size()];
      const std::vector<Token> text = Generation(target, settings, state, prompts[i], way).run();
      if (turn == 0) first = text;
      if (text != first)
        throw std::runtime_error(fmt::format("the answers to prompt {} differ", i));
    }
  }
  fmt::print("{} prompts and {} tokens at temperature {}, the same in each way.\n\n",
             prompts.size(), ways[0].tokens, settings.temperature);
  fmt::print(
      "| Draft | Tokens a round | Rows a round | Rounds with a branch | Won | Tokens/s | Ratio "
      "|\n");
  fmt::print("| --- | --- | --- | --- | --- | --- | --- |\n");
  for (const Way& way : ways) {
    fmt::print("| {} | {:.2f} | {:.2f} | {:.0f}% | {:.0f}% | {:.1f} | {:.2f}× |\n", way.name,
               1.0 * way.tokens / way.rounds, 1.0 * way.rows / way.rounds,
               100.0 * way.branches / way.rounds, 100.0 * way.wins / std::max(1, way.branches),
               1000 * way.tokens / way.milliseconds, ways[0].milliseconds / way.milliseconds);
  }
}

}  // namespace
}  // namespace lockstep::drafting

int main(int count, char** given) try {
  lockstep::drafting::compare_ways({given + 1, given + count});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
