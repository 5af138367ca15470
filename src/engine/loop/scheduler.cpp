#include "engine/loop/scheduler.h"

#include <algorithm>
#include <iterator>

#include "engine/cache/prefix_cache.h"

namespace lockstep::engine {
namespace {

/// Waiting for another request costs a step, and a step evaluates about this many extra tokens at
/// little cost.
constexpr int kMinTokensWorthWaitingFor = 16;

/// A running track that has yet to evaluate a prefix that it shares with the wanted key.
struct Leader {
  Track* track = nullptr;
  int shared = 0;
  int min_gain = 0;
};

/// A quick test that most tracks fail once a good one has been found.
bool may_share_more_than(int length, const StateKey& a, const StateKey& b) {
  return a.salt == b.salt && length < std::min(count(a.tokens), count(b.tokens)) &&
         a.tokens[length] == b.tokens[length];
}

/// Only this many choices of a request leave their state in the cache. A thousand would push out
/// everybody else's entries, and the first already holds the prompt.
constexpr int kMaxCachedChoices = 16;

/// Counts the requests that have a choice that meets the condition. A request's choices are
/// adjacent.
template <class Condition>
int count_requests(std::span<const std::unique_ptr<Choice>> choices, Condition condition) {
  int requests = 0;
  const Job* last = nullptr;
  for (const std::unique_ptr<Choice>& choice : choices) {
    if (condition(*choice) && std::exchange(last, &choice->job()) != &choice->job()) ++requests;
  }
  return requests;
}

bool holds_state(const Choice& choice) { return choice.has_state(); }

int reached_chunk_size(const Choice* choice) {
  return choice != nullptr ? count(choice->reached_chunk()->chunk->tokens()) : 0;
}

}  // namespace

void StateFinder::attach(Choice& choice, Track& track,
                         std::span<const std::unique_ptr<Choice>> running) {
  const StateKey wanted = choice.reusable(track);
  const bool shares = store_.caching() && choice.may_share();
  Reuse live;
  Leader leader;
  std::array<KnownPrompt, Choice::kMaxTracks> known{};
  for (const std::unique_ptr<Choice>& other : running) {
    const bool sibling = &other->job() == &choice.job();
    if (!shares && !sibling) continue;
    for (std::size_t i = 0; i < other->tracks().size(); ++i) {
      Track& candidate = other->tracks()[i];
      if (!candidate.attached() || !may_share_more_than(live.length, candidate.key(), wanted))
        continue;
      const int common = common_with(candidate, wanted, known[i]);
      live.consider(candidate.state(), wanted.reusable(std::min(common, candidate.evaluated())));
      const int shared = wanted.reusable(std::min(common, candidate.window().size() - 1));
      if (shared > std::max(candidate.evaluated(), leader.shared) && !other->stopped()) {
        leader = {&candidate, shared, sibling ? 1 : kMinTokensWorthWaitingFor};
      }
    }
  }

  const auto better = [&](Reuse stored) { return stored.length > live.length ? stored : live; };
  Reuse best = shares ? better(store_.memory().find(wanted)) : live;
  if (leader.track != nullptr && leader.shared - best.length >= leader.min_gain) {
    leader.track->pause_at(leader.shared);
    return;
  }
  if (shares) best = better(store_.improve_from_disk(wanted, best));
  track.attach(best.copy(runner_),
               {checkpoints_for(choice, track, best.length), choice.job().is_question}, store_);
  choice.on_attached(track);
}

void StateFinder::attach_to_twin(Choice& choice, Track& track, Track& twin) {
  if (!twin.attached()) return;
  if (twin.pending() > 1) {
    twin.pause_at(twin.window().size() - 1);
    return;
  }
  track.attach(twin.state().fork(), {}, store_);
  choice.on_attached(track);
}

/// The choices of a request are neighbours and share their prompt, so it is compared only once.
int StateFinder::common_with(const Track& candidate, const StateKey& wanted, KnownPrompt& known) {
  const auto compare = [&](std::span<const Token> tokens, int start) {
    const int more = common_prefix(tokens.subspan(start), wanted.tokens.subspan(start));
    compared_tokens_ += more + 1;
    return start + more;
  };
  const ContextWindow& window = candidate.window();
  if (window.shifted()) return compare(window.tokens(), 0);
  const std::span<const Token> prompt = window.prompt();
  if (known.tokens != prompt.data()) known = {prompt.data(), compare(prompt, 0)};
  return known.common < count(prompt) ? known.common : compare(window.tokens(), known.common);
}

std::vector<int> StateFinder::checkpoints_for(const Choice& choice, const Track& track,
                                              int resume) const {
  if (runner_.caps().cuts_anywhere || !store_.caching()) return {};
  return plan_checkpoints(choice.job().tokenizer, track.key(), resume,
                          store_.memory().longest_common(choice.reusable(track)), checkpoints_);
}

Scheduler::Scheduler(model::Runner& runner, StateStore& store, const Options& options)
    : runner_(runner),
      store_(store),
      finder_(runner, store, options.checkpoints),
      max_running_(options.max_running),
      mixed_prompt_tokens_(options.mixed_prompt_tokens) {}

void Scheduler::add(Choices&& choices) {
  stopped_.reserve(choices_.size() + choices.size());
  choices_.insert(choices_.end(), std::make_move_iterator(choices.begin()),
                  std::make_move_iterator(choices.end()));
}

void Scheduler::cancel_all() {
  for (const std::unique_ptr<Choice>& choice : choices_) choice->job().channel->cancel();
}

std::span<Choice* const> Scheduler::schedule() {
  planned_.clear();
  admit();
  attach_states();
  encodings_.advance(running());
  for (plan(); store_.limited() && !planned_.empty(); plan()) {
    const std::size_t growth = collect_feeds();
    if (store_.make_room(growth) || !pause_newest(growth)) break;
  }
  return planned_;
}

void Scheduler::admit() {
  running_count_ = 0;
  int requests = 0;
  const Job* last = nullptr;
  for (const std::unique_ptr<Choice>& choice : choices_) {
    if (std::exchange(last, &choice->job()) != &choice->job()) ++requests;
    if (requests <= max_running_) {
      ++running_count_;
      choice->answer().start();
    }
    try {
      if (choice->job().channel->cancelled()) choice->answer().stop(StopReason::cancelled);
    } catch (...) {
      choice->fail();
    }
  }
}

void Scheduler::attach_states() {
  std::size_t promised_bytes = 0;  // reserved for resumed choices that are catching up
  bool blocked = false;            // no choice may overtake one that waits for memory
  const Job* job = nullptr;
  Twins twins{};
  for (const std::unique_ptr<Choice>& choice : running()) {
    if (choice->stopped()) continue;
    if (!choice->has_state()) {
      blocked = blocked || !may_resume(*choice, promised_bytes);
      if (blocked) continue;
    }
    promised_bytes += choice->pause().resume_bytes;
    if (std::exchange(job, &choice->job()) != &choice->job()) twins = {};
    try {
      attach_tracks(*choice, twins);
    } catch (...) {
      choice->fail();
    }
  }
}

void Scheduler::attach_tracks(Choice& choice, Twins& twins) {
  for (std::size_t i = 0; i < choice.tracks().size(); ++i) {
    Track& track = choice.tracks()[i];
    const bool at_prompt = track.window().at_prompt();
    if (at_prompt && twins[i] != nullptr) {
      if (!track.attached()) finder_.attach_to_twin(choice, track, *twins[i]);
      continue;
    }
    if (!track.attached()) finder_.attach(choice, track, running());
    if (at_prompt) twins[i] = &track;
  }
}

bool Scheduler::may_resume(Choice& choice, std::size_t promised_bytes) {
  const Choice::Pause& pause = choice.pause();
  if (pause.resume_bytes == 0 && !pause.alone) return true;
  if (count_requests(running(), holds_state) == 0) return true;
  return !pause.alone && store_.make_room(promised_bytes + pause.resume_bytes);
}

/// Every request gets a row before any gets a second, so many choices hold up no other request. A
/// chunk that must be fed whole comes before even those, or it might never find room.
void Scheduler::plan() {
  planned_.clear();
  shape_ = {};
  list_decoders();
  const int max_tokens = runner_.caps().max_step_tokens;
  Choice* const at_whole_chunk = first_at_whole_chunk();
  plan_decoding(first_choices_, max_tokens - reached_chunk_size(at_whole_chunk));
  plan_prompts(at_whole_chunk);
  plan_decoding(further_choices_, max_tokens);
}

Choice* Scheduler::first_at_whole_chunk() const {
  for (const std::unique_ptr<Choice>& choice : running()) {
    const model::PlacedChunk* placed = choice->reached_chunk();
    if (placed != nullptr && placed->whole && placed->rows) return choice.get();
  }
  return nullptr;
}

/// Lists as many choices of a request as one step can hold. The others start as those end, and
/// until then they need no pages, no copy of the prompt and no drafter's memory of their own.
void Scheduler::list_decoders() {
  first_choices_.choices.clear();
  further_choices_.choices.clear();
  const int most = runner_.caps().max_step_outputs;
  const Job* job = nullptr;
  int listed = 0;
  for (const std::unique_ptr<Choice>& choice : running()) {
    if (std::exchange(job, &choice->job()) != &choice->job()) listed = 0;
    if (listed == most || choice->stopped() || !choice->decoding()) continue;
    if (choice->waits_for_rows()) continue;
    (listed++ == 0 ? first_choices_ : further_choices_).choices.push_back(choice.get());
  }
}

void Scheduler::plan_decoding(Rotation& rotation, int max_tokens) {
  for (std::size_t i = 0; i < rotation.choices.size(); ++i) {
    const std::size_t at = (rotation.next + i) % rotation.choices.size();
    if (!plan_one(*rotation.choices[at], max_tokens - shape_.tokens)) {
      rotation.next = at;
      return;
    }
  }
}

/// The shortest prompt goes first, so that a long one holds up no other. The oldest keeps a share,
/// so that a stream of short ones cannot hold it up for ever.
void Scheduler::plan_prompts(Choice* at_whole_chunk) {
  int end = runner_.caps().max_step_tokens;
  // An encoding gets one piece for each step, so long steps would hold it up as they do a stream.
  if (shape_.tokens > 0 || encodings_.busy()) {
    end = shape_.tokens + std::min(end - shape_.tokens, mixed_prompt_tokens_);
  }
  if (at_whole_chunk != nullptr) {
    end = std::max(end, shape_.tokens + reached_chunk_size(at_whole_chunk));
    plan_one(*at_whole_chunk, end - shape_.tokens);
  }

  prompts_.clear();
  for (const std::unique_ptr<Choice>& choice : running()) {
    if (choice.get() == at_whole_chunk || choice->waits_for_rows()) continue;
    if (!choice->stopped() && choice->has_state() && !choice->decoding()) {
      prompts_.push_back(choice.get());
    }
  }
  if (prompts_.empty()) return;

  const Choice* oldest = prompts_.front();
  int kept_for_oldest = std::min((end - shape_.tokens) / 4, oldest->pending());
  std::ranges::sort(prompts_, {}, [](const Choice* choice) {
    return std::pair(choice->pending(), choice->id());
  });
  for (Choice* choice : prompts_) {
    if (choice == oldest) kept_for_oldest = 0;
    plan_one(*choice, end - shape_.tokens - kept_for_oldest);
  }
}

bool Scheduler::plan_one(Choice& choice, int max_tokens) {
  const drafting::StepShape part =
      choice.plan(max_tokens, runner_.caps().max_step_outputs - shape_.outputs);
  if (part.tokens == 0) return false;
  shape_.sequences += part.sequences;
  shape_.tokens += part.tokens;
  shape_.outputs += part.outputs;
  planned_.push_back(&choice);
  return true;
}

/// Lists the planned feeds. If the state has a limit, returns how many bytes they would add to it.
std::size_t Scheduler::collect_feeds() {
  feeds_.clear();
  for (Choice* choice : planned_) choice->add_feeds(feeds_);
  std::size_t growth = 0;
  if (store_.limited()) {
    for (const model::Feed& feed : feeds_) growth += runner_.growth_bytes(feed);
  }
  return growth;
}

std::span<const model::Feed> Scheduler::feeds() {
  if (!store_.make_room(collect_feeds())) {
    for (Choice* choice : planned_) choice->draft().clear();
    collect_feeds();
  }
  return feeds_;
}

/// The last choice with any state is never paused, so there is always progress.
bool Scheduler::pause_newest(std::size_t step_bytes) {
  Choice* newest = nullptr;
  int holders = 0;
  for (const std::unique_ptr<Choice>& choice : running()) {
    if (!choice->has_state() || choice->stopped()) continue;
    newest = choice.get();
    ++holders;
  }
  if (holders < 2) return false;
  // The margin keeps it from being paused again as soon as it has caught up.
  const std::size_t held = newest->exclusive_bytes();
  std::size_t& resume_bytes = newest->pause().resume_bytes;
  resume_bytes = std::max(resume_bytes, held + held / 4 + step_bytes + 1);
  newest->drop_state();
  ++pauses_;
  return true;
}

void Scheduler::recover() {
  // The step may have failed for lack of memory, so empty the cache.
  store_.clear();
  const int suspects = count_requests(running(), holds_state);
  for (const std::unique_ptr<Choice>& choice : running()) {
    if (suspects > 0 && !choice->has_state()) continue;
    if (suspects > 1 || !choice->pause().alone) {
      choice->drop_state();
      choice->pause().alone = true;
    } else {
      choice->fail();
    }
  }
}

Choices& Scheduler::take_stopped() {
  encodings_.release(running());
  const std::size_t were_running = running_count_;
  for (std::size_t i = 0; i < choices_.size(); ++i) {
    Choice& choice = *choices_[i];
    if (!choice.stopped()) continue;
    if (choice.index() >= kMaxCachedChoices) choice.drop_state();
    for (Track& track : choice.tracks()) store_.keep_finished(track.key(), track.detach());
    stopped_.push_back(std::move(choices_[i]));
    if (i < were_running) --running_count_;
  }
  std::erase(choices_, nullptr);
  return stopped_;
}

void Scheduler::trim_cache() {
  if (!store_.grown()) return;
  store_.enforce_cache_limit([this] {
    std::size_t bytes = 0;
    for (const std::unique_ptr<Choice>& choice : running()) {
      // A choice that waits behind its siblings has only a fork, and counting its pages is slow.
      const bool waits =
          choice->index() > 0 && choice->answer().length() == 0 && choice->decoding();
      if (!waits) bytes += choice->exclusive_bytes();
    }
    return bytes;
  });
}

void Scheduler::write_ahead() {
  if (!store_.writes_ahead() || idle()) return;
  std::int64_t running_tokens = 0;
  for (const std::unique_ptr<Choice>& choice : running()) {
    for (const Track& track : choice->tracks()) running_tokens += track.evaluated();
  }
  store_.write_ahead(shape_.tokens, running_tokens);
}

void Scheduler::report(Status& status) const {
  const int requests = count_requests(choices_, [](const Choice&) { return true; });
  status.running = std::min(requests, max_running_);
  status.waiting = requests - status.running;
  status.pauses = pauses_;
}

}  // namespace lockstep::engine
