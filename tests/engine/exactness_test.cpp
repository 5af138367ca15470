// The promise: nothing but the request decides its answer.

#include <array>
#include <cstdlib>

#include "drafting/auto_drafter.h"
#include "engine/rig.h"
#include "native/random_drafter.h"
#include "os/thread_pool.h"
#include "sampling/ban_queue.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

constexpr int kRequests = 10;
constexpr int kLongestChunk = 20;
constexpr std::array kTenants = {"", "", "first tenant", "second tenant"};

struct Trial {
  TestRequest request;
  Result plain;
};

/// Knows the plain answers. Its drafts are right, spoilt, too long or out of range, or it throws.
class ErraticDrafter final : public drafting::Drafter {
 public:
  ErraticDrafter(const std::vector<Trial>& trials, Draws& draws) : trials_(trials), draws_(draws) {}

  void propose(std::span<const drafting::Proposal> proposals, const drafting::StepShape&,
               int) override {
    if (draws_.between(0, 200) == 0) throw std::runtime_error("a broken drafter");
    for (const drafting::Proposal& proposal : proposals) {
      Tokens& seen = seen_[proposal.id];
      ASSERT_LE(proposal.unchanged, seen.size());
      ASSERT_EQ(first(proposal.tokens, proposal.unchanged), first(seen, proposal.unchanged));
      seen = Tokens() + proposal.tokens;

      Tokens& draft = *proposal.draft;
      draft = right_tokens(proposal);
      draft.resize(draws_.between(0, 9));
      if (!draft.empty() && draws_.between(0, 1) == 0) {
        draft[draws_.between(0, engine::count(draft) - 1)] = draws_.between(-2, 110);
      }
    }
  }

 private:
  Tokens right_tokens(const drafting::Proposal& proposal) const {
    const std::size_t at = proposal.generated;
    for (const Trial& trial : trials_) {
      if (*trial.request.params.seed != *proposal.params->seed) continue;
      for (const Completion& choice : trial.plain.choices) {
        if (at > choice.tokens.size() || choice.tokens[at - 1] != proposal.tokens.back()) continue;
        return Tokens() + std::span(choice.tokens).subspan(at);
      }
    }
    return {};
  }

  const std::vector<Trial>& trials_;
  Draws& draws_;
  std::map<drafting::ChoiceId, Tokens> seen_;
};

/// Some requests, their plain answers, and a run of them all under drawn conditions.
class Scenario {
 public:
  Scenario(std::uint64_t seed, StateKind kind, bool with_media)
      : seed_(seed),
        subject_(seed, kind, seed % 3 == 1 ? RandomModel::kAdapters : 0),
        draws_(subject_.draws) {
    if (kind == StateKind::recurrent && seed % 2 == 0) subject_.add_draft_head();
    if (with_media) subject_.add_media();
    // A model that was drawn with Q8_0 values has heads of whole blocks.
    if (subject_.options.value_type == formats::TensorType::q8_0 && seed % 2 == 1) {
      subject_.options.key_type = subject_.options.value_type = formats::TensorType::q4_0;
    }
    set_batch(1);
    const auto one_token = subject_.make_runner();
    set_batch(2);
    const auto guided = subject_.make_runner();  // one token of each prompt
    for (int i = 0; i < kRequests; ++i) {
      TestRequest request = {draw_prompt(), draw_params(i)};
      for (const model::PlacedChunk& placed : media_in(request.prompt)) {
        request.media.push_back(placed.chunk);
        request.params.prompt_logprobs = -1;
      }
      if (one_in(4)) limit_context(request);
      request.reasoning_is_parsed = one_in(2);
      request.tenant = draws_.one_of(kTenants);
      // Few mixes, so that requests with the same one meet in the cache.
      const std::array<std::vector<LoraScale>, 4> mixes = {
          {{}, {{0, 1}}, {{0, 0.5F}}, {{1, 1}, {2, -0.3F}}}};
      if (subject_.blueprint.adapters > 0) request.params.lora = draws_.one_of(mixes);
      model::Runner& runner = request.params.cfg_scale.is_set() ? *guided : *one_token;
      trials_.push_back(
          {request, Rig(runner, subject_.tokenizer, {.cache_bytes = 0}).run(request)});
      check_against_bare_model(trials_.back(), *one_token);
    }
  }

  /// Twice with a wrong drafter and then with the real one, restarting in between. Adds what
  /// happened to `totals`.
  void run(Status& totals) {
    const TempDir folder;
    for (int life = 0; life < 3; ++life) {
      set_batch(draws_.one_of(std::array{2, 5, 17, 64, 300}));
      subject_.options.max_step_outputs = draws_.one_of(std::array{2, 7, 64});
      subject_.options.expert_cache_bytes.reset();
      if (const int cache = caches_.between(0, 3); cache < 2) {
        subject_.options.expert_cache_bytes = cache * 50'000;
      }
      // The files of one life are read in the next, which has another trained drafter or none.
      subject_.blueprint.drafter = nullptr;
      if (const std::size_t kind = (seed_ + 3 * life) % 5; kind < kDrafterKinds.size()) {
        add_drafter(subject_, kDrafterKinds[kind], seed_);
      }
      const auto runner = subject_.make_runner("", one_in(4) ? 2 : 1);
      const bool real = life == 2;
      // With 12 threads, the rows of one draft are sampled on several.
      const int threads = std::array{0, 2, 12}[(life + seed_) % 3];
      pool_ = threads > 0 ? std::make_shared<ThreadPool>(threads) : nullptr;
      const auto drafter =
          real ? make_real_drafter(*runner) : std::make_unique<ErraticDrafter>(trials_, draws_);
      Rig rig(*runner, subject_.tokenizer, draw_options(*runner, folder / "cache"), drafter.get());
      if (life > 0) rig.store().load_session(folder / "session");
      run_together(rig, real, life == 0);
      rig.store().save_session(folder / "session", trials_.back().plain.prompt);

      rig.store().memory().clear();
      const Status status = rig.status();
      EXPECT_EQ(status.state_bytes, 0U);
      rig.release_memory();
      EXPECT_EQ(runner->held_bytes(), 0U);
      for (const auto counter : kCounters) totals.*counter += status.*counter;
      totals.expert_misses += status.expert_misses;
    }
  }

  std::size_t released_bytes = 0;
  std::uint64_t spilled_bytes = 0;  // written to the cache folder by steps

  static constexpr std::array kCounters = {&Status::cached_tokens,   &Status::drafted_tokens,
                                           &Status::accepted_tokens, &Status::evictions,
                                           &Status::pauses,          &Status::disk_loads};

 private:
  bool one_in(int n) { return draws_.between(1, n) == 1; }
  float fraction(int low, int high) { return static_cast<float>(draws_.between(low, high)) / 100; }
  std::string letters(int count) { return subject_.tokenizer.decode(subject_.draw_text(count)); }

  void set_batch(int tokens) {
    subject_.options.max_step_tokens = std::max(tokens, subject_.takes_media ? kLongestChunk : 1);
  }

  /// The chunks that start in `tokens`, encoded. The last may be cut short.
  std::vector<model::PlacedChunk> media_in(std::span<const Token> tokens) const {
    std::vector<model::PlacedChunk> media;
    for (int at = 0; at < engine::count(tokens); ++at) {
      const auto found = chunks_.find(tokens[at]);
      if (found != chunks_.end()) media.emplace_back(found->second).start = at;
    }
    return media;
  }

  void append_chunk(Tokens& prompt) {
    model::PlacedChunk placed;
    placed.chunk =
        subject_.draw_chunk(one_in(3) ? kLongestChunk : draws_.between(1, kLongestChunk));
    placed.whole = !placed.chunk->layout().causal;
    const std::unique_ptr<model::Encoding> encoding = placed.chunk->encode(model::kNoSalt);
    while (!placed.rows) placed.rows = encoding->advance();
    prompt = prompt + placed.chunk->tokens();
    chunks_[placed.chunk->tokens().front()] = placed;
  }

  /// Takes away a chunk that an edit has cut, and adds new ones with or without text after them.
  void draw_media(Tokens& prompt) {
    std::vector<model::PlacedChunk> media = media_in(prompt);
    if (!media.empty() && media.back().end() > engine::count(prompt)) {
      prompt.resize(media.back().start);
    }
    for (int i = draws_.between(prompt.empty() ? 1 : 0, 2); i > 0; --i) {
      append_chunk(prompt);
      if (one_in(2)) prompt = prompt + subject_.draw_message(draws_.between(0, 20));
    }
    media = media_in(prompt);
    if (!media.empty() && media.back().whole && media.back().end() == engine::count(prompt)) {
      prompt = prompt + subject_.draw_text(1);
    }
  }

  /// New, or an earlier conversation repeated, continued or edited.
  Tokens draw_prompt() {
    Tokens prompt;
    if (!trials_.empty() && !one_in(5)) {
      const Result& earlier = trials_[draws_.between(0, std::ssize(trials_) - 1)].plain;
      if (one_in(5)) return earlier.prompt;
      prompt = earlier.prompt + earlier.choices.front().tokens;
      if (one_in(2)) prompt.resize(draws_.between(1, engine::count(prompt)));
    }
    if (subject_.takes_media) {
      draw_media(prompt);
      return prompt;
    }
    for (int i = draws_.between(prompt.empty() ? 1 : 0, 2); i > 0; --i) {
      prompt = prompt + subject_.draw_message(draws_.between(0, 40));
    }
    return prompt;
  }

  Params draw_params(int seed) {
    Params params = {.n_predict = draws_.between(0, 36), .seed = seed, .n_probs = 2};
    params.return_hidden_states = true;
    params.ignore_eos = !one_in(4);
    params.temperature = draws_.one_of(std::array{0.0F, 0.7F, 1.5F, 4.0F});
    params.post_sampling_probs = one_in(5);
    params.cache_prompt = !one_in(8);
    if (one_in(4)) params.n_choices = draws_.one_of(std::array{2, 3, 3, 9});
    if (one_in(6)) params.prompt_logprobs = draws_.between(0, 2);
    if (one_in(3)) params.top_k = draws_.between(0, 8);
    if (one_in(3)) params.repeat_penalty = fraction(110, 200);
    if (one_in(4)) params.dry_multiplier = fraction(50, 200);
    if (one_in(4)) params.xtc_probability = fraction(20, 80);
    if (one_in(6)) params.typical_p = fraction(50, 95);
    if (one_in(6)) params.dynatemp_range = fraction(10, 90);
    if (one_in(6)) params.mirostat = draws_.between(1, 2);
    if (one_in(6)) params.adaptive_target = fraction(10, 90);
    if (one_in(5)) params.stop = {letters(1) + "a", letters(1)};
    if (one_in(6)) {
      params.cfg_negative_prompt = letters(draws_.between(1, 30));
      params.cfg_scale = fraction(110, 300);
    }
    if (one_in(3)) {
      for (int i = 0; i < 12; ++i) params.banned_strings.edit().push_back(letters(1) + "b");
      params.banned_regex = {"[a-d][e-h]..[i-p]"};
      params.banbuffer_size = draws_.between(2, 24);
      params.saturate_predict = one_in(2);
    }
    if (one_in(5)) {
      params.ignore_eos = false;
      params.grammar = R"(root ::= ([a-h]+ " abcdef\n"){2,4})";
    } else if (one_in(4)) {
      params.reasoning_budget_start_tag = "<think>";
      params.reasoning_budget_end_tags = {"</think>"};
      params.reasoning_budget_tokens = draws_.between(0, 6);
      params.reasoning_budget_message = "done\n";
      params.logit_bias = {LogitBias{subject_.id("<think>"), 6}};
    }
    if (one_in(5)) params.repetition_penalty = fraction(110, 200);
    if (one_in(5)) params.min_tokens = draws_.between(1, 20);
    if (one_in(5)) params.stop_token_ids = {subject_.id("a"), subject_.id("e")};
    return params;
  }

  void limit_context(TestRequest& request) {
    Params& params = request.params;
    params.n_ctx = std::max(8, engine::count(request.prompt) + draws_.between(-10, 12));
    // A prompt with media is never trimmed, and the negative prompt may be.
    if (!request.media.empty())
      params.n_ctx = std::max(*params.n_ctx, 1 + engine::count(request.prompt));
    params.trim_prompt = true;
    params.ctx_shift = !one_in(3);
    params.n_keep = draws_.between(0, 3);
    params.n_discard = draws_.between(0, 2);
  }

  engine::Options draw_options(model::Runner& runner, const std::filesystem::path& folder) {
    const engine::State probe(runner);
    const Tokens tokens(100);
    const std::size_t bytes = runner.growth_bytes({.sequence = probe.id(), .tokens = tokens});
    engine::Options options = {.max_running = draws_.one_of(std::array{1, 3, 16, 16}),
                               .mixed_prompt_tokens = draws_.one_of(std::array{1, 9, 64})};
    if (one_in(2)) options.state_bytes = bytes * draws_.between(1, 4);
    if (one_in(3)) options.cache_bytes = bytes * draws_.between(0, 4);
    if (options.cache_bytes > 0 && !one_in(5)) options.cache_dir = folder;
    options.checkpoints = {.max_count = draws_.between(0, 4),
                           .min_gap = draws_.between(0, 40),
                           .fallback_interval = draws_.one_of(std::array{0, 10, 50})};
    options.write_ahead_bytes = bytes / pieces_.one_of(std::array{1, 100, 3000});
    options.pool = pool_;
    return options;
  }

  /// Without a trained drafter, its draft model is the subject with a short context, or another
  /// that knows nothing of it.
  std::unique_ptr<drafting::Drafter> make_real_drafter(model::Runner& runner) {
    RandomModel other(draws_.between(0, 1000));
    RandomModel draft = one_in(3) ? other : subject_;
    draft.options.context_length = std::min(draft.options.context_length, draws_.between(1, 200));
    return drafting::make_drafter(
        runner, subject_.tokenizer,
        {.shared_history_bytes = one_in(2) ? 0U : 1U << 20,
         .draft_model = runner.caps().drafter ? nullptr : draft.make_runner(),
         .self_layers = draws_.between(0, 3),
         .now = [] { return 0.0; },
         .pool = pool_});
  }

  void draw_drafter(Params& params, const Tokens& answer) {
    const DraftMode head = subject_.blueprint.draft_head ? DraftMode::mtp : DraftMode::self;
    params.draft = draws_.one_of(std::array{DraftMode::automatic, DraftMode::history,
                                            DraftMode::model, DraftMode::self, head});
    params.speculative_n_max = draws_.between(1, 8);
    if (!one_in(3)) params.speculative_n_min = draws_.between(1, params.speculative_n_max);
    if (one_in(5)) params.speculative_p_min = fraction(1, 60);
    if (one_in(2)) params.prediction = answer + subject_.draw_text(3) + answer;
  }

  /// The plain run rewinds and forks too, so hold it to a model that only ever goes forwards.
  void check_against_bare_model(const Trial& trial, model::Runner& runner) const {
    const Completion& answer = trial.plain.choices.back();
    if (answer.truncated || trial.request.params.post_sampling_probs) return;
    const std::size_t start = trial.plain.prompt.size();
    const Tokens tokens = trial.plain.prompt + answer.tokens;
    const engine::State state(runner);
    sampling::Workspace workspace;
    const std::vector<model::PlacedChunk> media = media_in(tokens);
    while (state.length() + 1 < engine::count(tokens)) {
      model::Feed feed =
          least_feed(state.id(), tokens, state.length(), *trial.request.params.lora, media);
      feed.outputs = 1;
      const model::StepOutput output = runner.step({&feed, 1});
      const std::size_t next = state.length();
      const std::span<const float> logits = output.logits(0);
      if (next < start) continue;
      ASSERT_EQ(bits_of(answer.hidden_states.at(next - start)), bits_of(output.hidden(0)));
      ASSERT_EQ(answer.probabilities.at(next - start),
                engine::raw_probabilities(logits, tokens[next], 2, workspace));
    }
  }

  /// The most of a prompt that the other requests of its tenant and adapters can have left in a
  /// cache.
  int most_reusable(const Trial& trial) const {
    int most = 0;
    for (const Trial& other : trials_) {
      if (&other == &trial || other.request.tenant != trial.request.tenant) continue;
      const Params& params = other.request.params;
      if (*params.lora != *trial.request.params.lora) continue;
      const Tokens negative = subject_.tokenizer.encode(*params.cfg_negative_prompt);
      for (const Tokens& start : {other.plain.prompt, negative}) {
        const int common = engine::common_prefix(start, trial.plain.prompt);
        // The answer does not show what a shift or a banned string has put after this start.
        if (params.ctx_shift && common > params.n_keep) return engine::count(trial.plain.prompt);
        if (common > 0 && common == engine::count(start)) return engine::count(trial.plain.prompt);
        most = std::max(most, common);
      }
    }
    return most;
  }

  void run_together(Rig& rig, bool real_drafter, bool is_first_life) {
    std::vector<Stream> streams;
    std::array<bool, kRequests> cancelled{};
    for (const Trial& trial : trials_) {
      TestRequest request = trial.request;
      if (real_drafter) draw_drafter(request.params, trial.plain.choices.front().tokens);
      if (one_in(6)) request.params.draft = DraftMode::off;
      if (one_in(6)) request.known_tokens = {trial.plain.choices.front().tokens};
      streams.push_back(rig.submit(request));
      for (int steps = draws_.one_of(std::array{0, 0, 1, 5, 30}); steps > 0; --steps) {
        const std::uint64_t written = rig.store().written_bytes();
        rig.step();
        spilled_bytes += rig.store().written_bytes() - written;
        if (warnings_.between(0, 24) == 0) released_bytes += rig.release_memory();
      }
      if (one_in(6)) {
        const int victim = draws_.between(0, std::ssize(streams) - 1);
        streams[victim].cancel();
        cancelled[victim] = true;
      }
      if (one_in(8)) rig.finish();
    }
    rig.finish();
    for (std::size_t i = 0; i < streams.size(); ++i) {
      SCOPED_TRACE(trials_[i].request.params.to_json());
      check(streams[i], trials_[i], cancelled[i]);
      // In a later life, a request may also find what it computed itself.
      const int reused = streams[i].completion(0).timings.cache_n;
      EXPECT_TRUE(!is_first_life || reused <= most_reusable(trials_[i]))
          << reused << " tokens came from another tenant, or from other adapters";
    }
  }

  static void check(Stream& stream, const Trial& trial, bool cancelled) {
    const Result& result = stream.result();
    std::vector<std::string> streamed(result.choices.size());
    while (const std::optional<Event> event = stream.next()) streamed[event->choice] += event->text;
    for (std::size_t i = 0; i < result.choices.size(); ++i) {
      const Completion& found = result.choices[i];
      const Completion& plain = trial.plain.choices[i];
      EXPECT_EQ(streamed[i], found.text);
      // Cancelling lets out held tokens that a later ban might have taken back.
      if (cancelled && sampling::bans_text(trial.request.params)) continue;
      if (cancelled && found.stop_reason == StopReason::cancelled) {
        EXPECT_TRUE(engine::starts_with(plain.tokens, found.tokens));
        continue;
      }
      EXPECT_TRUE(same_answer(found, plain));
      EXPECT_TRUE(i > 0 || result.prompt_probabilities == trial.plain.prompt_probabilities);
    }
  }

  std::uint64_t seed_;
  std::shared_ptr<ThreadPool> pool_;  // for sampling and drafting
  Subject subject_;
  Draws& draws_;
  std::vector<Trial> trials_;
  std::map<Token, model::PlacedChunk> chunks_;  // by their first token
  Draws caches_{seed_};                         // of experts
  Draws warnings_{seed_};                       // of low memory
  Draws pieces_{seed_};                         // of files
};

void check_scenarios(StateKind kind, bool with_media) {
  const char* more = std::getenv("LOCKSTEP_TEST_SEEDS");
  const int seeds = more != nullptr ? std::stoi(more) : with_media ? 2 : 6;
  Status totals;
  std::size_t released_bytes = 0;
  std::uint64_t spilled_bytes = 0;
  for (int seed = 0; seed < seeds && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Scenario scenario(seed, kind, with_media);
    scenario.run(totals);
    released_bytes += scenario.released_bytes;
    spilled_bytes += scenario.spilled_bytes;
  }
  EXPECT_GT(released_bytes, 0U);
  EXPECT_GT(spilled_bytes, 0U);
  for (std::size_t i = 0; i < Scenario::kCounters.size(); ++i) {
    EXPECT_GT(totals.*Scenario::kCounters[i], 0U) << "no seed exercised counter " << i;
  }
  EXPECT_TRUE(with_media || totals.expert_misses > 0) << "no seed read experts from a file";
  EXPECT_LT(totals.accepted_tokens, totals.drafted_tokens);
}

TEST_P(EachState, EveryWayOfRunningGivesThePlainAnswer) {
  check_scenarios(GetParam(), /*with_media=*/false);
}

TEST_P(EachState, EveryWayOfRunningMediaGivesThePlainAnswer) {
  check_scenarios(GetParam(), /*with_media=*/true);
}

}  // namespace
}  // namespace lockstep::testing
