#include "engine/loop/choice.h"

#include <algorithm>
#include <atomic>
#include <new>

namespace lockstep::engine {
namespace {

constexpr std::size_t kUsualDraftTokens = 64;

drafting::ChoiceId next_choice_id() {
  static std::atomic<drafting::ChoiceId> next = 0;
  return ++next;
}

}  // namespace

Choice::Choice(std::shared_ptr<const Job> job, int index, std::vector<Track> tracks,
               sampling::Sampler sampler)
    : job_(std::move(job)),
      index_(index),
      id_(next_choice_id()),
      tracks_(std::move(tracks)),
      answer_(*job_, index, std::move(sampler)),
      uses_drafter_(*job_->params.draft != DraftMode::off) {
  draft_.reserve(kUsualDraftTokens);
  inputs_.reserve(kUsualDraftTokens + 1);
  statistics_.accepted_at_depth.reserve(kUsualDraftTokens);
}

Choice::~Choice() {
  if (!finished_) job_->channel->abandon();  // an allocation failed on the way
}

void Choice::fail() noexcept {
  answer_.abort();
  drop_state();
  Channel& channel = *job_->channel;
  try {
    throw;
  } catch (const Error& error) {
    channel.fail(error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    channel.fail(ErrorKind::out_of_memory, "out of memory while generating");
  } catch (const std::exception& error) {  // from a callback in the request
    channel.fail(ErrorKind::invalid_argument, error.what());
  } catch (...) {
    channel.fail(ErrorKind::invalid_argument, "a callback in the request threw an exception");
  }
}

bool Choice::has_state() const { return std::ranges::any_of(tracks_, &Track::attached); }

std::size_t Choice::exclusive_bytes() const {
  std::size_t bytes = 0;
  for (const Track& track : tracks_) bytes += track.state().exclusive_bytes();
  return bytes;
}

void Choice::drop_state() {
  for (Track& track : tracks_) track.detach();
}

StateKey Choice::reusable(const Track& track) const {
  const bool scored = scoring() && &track == &tracks_.front();
  const StateKey key = track.key();
  return key.first(scored ? prompt_scores_.size() : key.reusable(count(key.tokens) - 1));
}

void Choice::on_attached(const Track& track) {
  if (&track != &tracks_.front() || std::exchange(prompt_counted_, true)) return;
  answer_.count_prompt(track.evaluated(), track.window().size());
  report_progress();
}

model::PlacedChunk* Choice::reached_chunk() const {
  return job_->media.empty() || stopped() ? nullptr : tracks_.front().reached_chunk();
}

bool Choice::waits_for_rows() const {
  const model::PlacedChunk* placed = reached_chunk();
  return placed != nullptr && !placed->rows;
}

int Choice::pending() const {
  int total = 0;
  for (const Track& track : tracks_) total += track.pending();
  return total;
}

bool Choice::decoding() const {
  return std::ranges::all_of(tracks_, &Track::attached) && pending() == std::ssize(tracks_);
}

drafting::StepShape Choice::plan(int tokens, int outputs) {
  draft_.clear();
  const Track& main = tracks_.front();
  const int track_count = static_cast<int>(tracks_.size());
  const int final_outputs = std::max(1, scoring_outputs(main.pending()));
  const auto can_finish = [](const Track& track) { return track.reach() == track.pending(); };
  plan_ = {.samples = std::ranges::all_of(tracks_, can_finish) && pending() <= tokens &&
                      final_outputs + track_count - 1 <= outputs};

  drafting::StepShape shape;
  for (int i = 0; i < track_count; ++i) {
    const Track& track = tracks_[i];
    // The tracks' last tokens must go in one step, since one sample needs both rows.
    int count = plan_.samples
                    ? track.pending()
                    : std::min({track.reach(), track.pending() - 1, tokens - shape.tokens});
    if (i == 0) count -= std::max(0, scoring_outputs(count) - outputs);
    count = track.uncut(count);
    plan_.counts[i] = count;
    shape.tokens += count;
    shape.sequences += count > 0 ? 1 : 0;
  }
  plan_.main_outputs = plan_.samples ? final_outputs : scoring_outputs(plan_.counts[0]);
  shape.outputs = this->outputs();
  return shape;
}

int Choice::max_draft() const {
  if (!plan_.samples || !decoding() || answer_.length() == 0) return 0;
  // A round yields one token more than it accepts.
  int limit = answer_.remaining() - 1;
  for (const Track& track : tracks_) limit = std::min(limit, track.window().room() - 1);
  return limit;
}

drafting::Proposal Choice::proposal(int max_tokens) {
  Track& main = tracks_.front();
  return {.id = id_,
          .salt = job_->salt,
          .params = &job_->params,
          .sampler = &answer_.sampler(),
          .tokens = main.tokens(),
          .sequence = main.state().id(),
          .unchanged = static_cast<std::size_t>(main.take_unchanged()),
          .generated = static_cast<std::size_t>(answer_.length()),
          .max_tokens = max_tokens,
          .remaining = answer_.remaining(),
          .rows_per_token = static_cast<int>(tracks_.size()),
          .draft = &draft_,
          .calls_user_code = job_->calls_user_code,
          .adapters = job_->adapters,
          .media = main.media()};
}

void Choice::add_feeds(std::vector<model::Feed>& feeds) {
  inputs_.assign(1, tracks_.front().tokens().back());
  inputs_.insert(inputs_.end(), draft_.begin(), draft_.end());
  const int drafted = count(draft_);
  for (std::size_t i = 0; i < tracks_.size(); ++i) {
    if (plan_.counts[i] == 0) continue;
    const Track& track = tracks_[i];
    const int outputs = i == 0 ? plan_.main_outputs : static_cast<int>(plan_.samples);
    feeds.push_back({.sequence = track.state().id(),
                     .tokens = drafted > 0
                                   ? std::span<const Token>(inputs_)
                                   : track.tokens().subspan(track.evaluated(), plan_.counts[i]),
                     .tentative = drafted,
                     .outputs = outputs + drafted,
                     .media = track.media(),
                     .adapters = job_->adapters});
  }
}

int Choice::outputs() const {
  const int guide_outputs = plan_.samples && tracks_.size() > 1 ? 1 + count(draft_) : 0;
  return plan_.main_outputs + count(draft_) + guide_outputs;
}

std::optional<Round> Choice::round(const model::StepOutput& output, std::size_t first_row) const {
  if (!plan_.samples) return std::nullopt;
  return Round{&output, first_row + plan_.main_outputs - 1, draft_, tracks_.size() > 1};
}

std::optional<drafting::Observation> Choice::advance(const model::StepOutput& output,
                                                     std::size_t first_row,
                                                     sampling::Workspace& workspace,
                                                     StateStore& store) {
  for (std::size_t i = 0; i < tracks_.size(); ++i) tracks_[i].fed(plan_.counts[i]);
  if (!prompt_ended_ && plan_.counts[0] > 0) {
    if (scoring()) score_prompt(output, first_row, workspace);
    report_progress();
  }
  std::optional<drafting::Observation> observation;
  if (const std::optional<Round> rows = round(output, first_row)) {
    pause_.resume_bytes = 0;
    if (!std::exchange(prompt_ended_, true)) {
      if (index_ == 0) job_->channel->set_prompt_probabilities(std::move(prompt_scores_));
      answer_.end_prompt();
    }
    observation = {.id = id_,
                   .salt = job_->salt,
                   .params = &job_->params,
                   .inputs = inputs_,
                   .position = tracks_.front().tokens().size() - 1,
                   .output = &output,
                   .first_row = rows->first_row};
    observation->accepted = sample_round(*rows, workspace);
    count_round(observation->accepted);
  }
  for (Track& track : tracks_) track.settle(answer_.held(), store);
  return observation;
}

/// Samples row after row for as long as the samples match the draft, and returns how many did.
/// Plain decoding is the case of an empty draft.
std::size_t Choice::sample_round(const Round& rows, sampling::Workspace& workspace) {
  std::size_t accepted = 0;
  while (!stopped()) {
    const Answer::Sampled sampled = answer_.extend(rows, accepted, workspace);
    if (sampled.discarded > 0) {
      for (Track& track : tracks_) track.rewind(sampled.discarded - 1);
      break;
    }
    const bool matches_draft = sampled.token == rows.draft_token(accepted);
    accepted += matches_draft ? 1 : 0;
    if (stopped() || !append(sampled.token) || !matches_draft) break;
    for (Track& track : tracks_) track.confirm();
  }
  answer_.forget_ahead();
  return accepted;
}

/// Returns whether the rows after this token are still valid, which a context shift ends.
bool Choice::append(Token token) {
  for (Track& track : tracks_) {
    track.push(token);
    if (track.window().room() == 0) answer_.stop(StopReason::context_full);
  }
  return !stopped() && decoding();
}

void Choice::count_round(std::size_t accepted) {
  if (draft_.empty()) return;
  ++statistics_.rounds;
  statistics_.drafted += count(draft_);
  statistics_.accepted += static_cast<int>(accepted);
  std::vector<int>& depths = statistics_.accepted_at_depth;
  depths.resize(std::max(depths.size(), draft_.size()));
  for (std::size_t depth = 0; depth < accepted; ++depth) ++depths[depth];
}

bool Choice::scoring() const {
  return index_ == 0 && !prompt_ended_ && job_->params.prompt_logprobs >= 0;
}

/// How many of the main track's next `count` tokens need logits for prompt_logprobs.
int Choice::scoring_outputs(int count) const {
  if (!scoring()) return 0;
  return std::max(0, tracks_.front().evaluated() + count - static_cast<int>(prompt_scores_.size()));
}

void Choice::score_prompt(const model::StepOutput& output, std::size_t first_row,
                          sampling::Workspace& workspace) {
  const std::span<const Token> prompt = tracks_.front().tokens();
  for (int i = 0; i < plan_.main_outputs && prompt_scores_.size() + 1 < prompt.size(); ++i) {
    prompt_scores_.push_back(raw_probabilities(output.logits(first_row + i),
                                               prompt[prompt_scores_.size() + 1],
                                               job_->params.prompt_logprobs, workspace));
  }
}

void Choice::report_progress() {
  if (index_ != 0 || !job_->params.return_progress) return;
  job_->channel->add_progress(answer_.progress(tracks_.front().evaluated()));
}

void Choice::finish() {
  Completion completion = answer_.ending();
  completion.draft = std::move(statistics_);
  completion.truncated = job_->trimmed;
  for (const Track& track : tracks_) completion.truncated |= track.window().shifted();
  job_->channel->finish(index_, std::move(completion));
  finished_ = true;
}

}  // namespace lockstep::engine
