#include "engine/loop/answer.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "sampling/sampler.h"
#include "tokenizer/vocabulary.h"

namespace lockstep::engine {
namespace {

TokenProbabilities for_result(Token token, const sampling::Probabilities& found) {
  TokenProbabilities result = {.chosen = {token, found.value}};
  result.top.reserve(found.top.size());
  for (const auto& candidate : found.top) result.top.push_back({candidate.token, candidate.value});
  return result;
}

}  // namespace

Transcript::Transcript(text::StopMatcher stops) : stops_(std::move(stops)) {
  gated_.reserve(kUsualPieceBytes);
  matched_.reserve(kUsualPieceBytes);
}

std::optional<std::size_t> Transcript::push(Token token, const TokenRenderer& renderer, Stops stops,
                                            Output& out) {
  const std::string_view piece = renderer.piece(token);
  gate_.push(piece, gated_);
  if (!piece.empty() && renderer.is_marker(token) && gated_.ends_with(piece)) {
    const std::size_t end = matched_.size() + stops_.held().size() + gated_.size();
    markers_.push_back({.token = token, .offset = end - piece.size(), .size = piece.size()});
  }
  const std::optional<std::size_t> stop = match_gated(stops);
  hand_over(stop ? Ending::yes : Ending::no, out);
  if (stop) gate_ = {};
  return stop;
}

std::optional<std::size_t> Transcript::finish(Output& out) {
  gate_.finish(gated_);
  const std::optional<std::size_t> stop = match_gated(Stops::apply);
  stops_.finish(matched_);
  hand_over(Ending::yes, out);
  return stop;
}

std::optional<std::size_t> Transcript::match_gated(Stops stops) {
  std::optional<std::size_t> stop;
  if (stops == Stops::apply) {
    stop = stops_.push(gated_, matched_);
  } else {
    stops_.finish(matched_);
    matched_ += gated_;
  }
  gated_.clear();
  return stop;
}

void Transcript::hand_over(Ending ending, Output& out) {
  std::size_t size = matched_.size();
  auto marker = markers_.begin();
  for (; marker != markers_.end() && marker->offset + marker->size <= size; ++marker) {
    out.markers.push_back({marker->token, out.text.size() + marker->offset, marker->size});
  }
  // If a stop string cuts a marker, the part that remains is ordinary text.
  markers_.erase(markers_.begin(), ending == Ending::yes ? markers_.end() : marker);
  if (!markers_.empty()) size = std::min(size, markers_.front().offset);
  for (Marker& waiting : markers_) waiting.offset -= size;
  out.text.append(matched_, 0, size);
  matched_.erase(0, size);
}

TokenProbabilities raw_probabilities(std::span<const float> logits, Token token, int top_count,
                                     sampling::Workspace& workspace) {
  return for_result(token, sampling::raw_logprobs(logits, token, top_count, workspace));
}

std::span<const float> required_hidden_state(std::span<const float> state) {
  if (state.empty()) fail(ErrorKind::unsupported, "this model's runner gives no hidden states");
  return state;
}

Answer::Answer(const Job& job, int index, sampling::Sampler sampler)
    : job_(job),
      index_(index),
      sampler_(std::move(sampler)),
      bans_(job.bans),
      transcript_(job.stops),
      line_limits_(job.params.n_indent, job.params.t_max_predict_ms) {
  sampler_.set_choice(index);
  unsent_.text.reserve(Transcript::kUsualPieceBytes);
}

void Answer::start() {
  if (started_) return;
  started_ = Clock::now();
  timings_.queue_ms = milliseconds(*started_ - job_.submitted);
}

void Answer::count_prompt(int cached, int total) {
  timings_.cache_n = cached;
  timings_.prompt_n = total - cached;
}

PromptProgress Answer::progress(int processed) const {
  return {.total = timings_.cache_n + timings_.prompt_n,
          .cached = timings_.cache_n,
          .processed = processed,
          .elapsed_ms = milliseconds(Clock::now() - started_.value_or(Clock::now()))};
}

void Answer::end_prompt() {
  timings_.prompt_ms = progress(0).elapsed_ms;
  if (remaining() == 0) stop(StopReason::token_limit);
}

Answer::Sample Answer::sample(const sampling::Sampler& sampler, const Round& round, std::size_t i,
                              sampling::Workspace& workspace) const {
  const sampling::Pick pick = sampler.sample(round.logits(i), workspace, round.negative_logits(i));
  return {pick, probabilities(pick.token, round.logits(i), workspace)};
}

void Answer::sample_ahead(const Round& round, std::size_t begin, std::size_t end,
                          sampling::Workspace& workspace) {
  std::optional<sampling::Sampler> copy;
  std::size_t accepted = 0;
  for (std::size_t i = begin; i < end; ++i) {
    try {
      if (i > 0 && !copy) copy = sampler_;
      for (; accepted < i; ++accepted) {
        const Token token = round.draft[accepted];
        if (job_.renderer.is_end(token) || !copy->allows(token)) return;
        copy->accept(token);
      }
    } catch (const std::exception&) {
      return;  // If the answer does come this way, it meets the same error itself.
    }
    try {
      const sampling::Pick pick =
          ahead_[i].sample.emplace(sample(copy ? *copy : sampler_, round, i, workspace)).pick;
      if (pick.token != round.draft_token(i) || pick.feedback >= 0) return;
    } catch (...) {
      ahead_[i].error = std::current_exception();
      return;
    }
  }
}

Answer::Sample Answer::next_sample(const Round& round, std::size_t i,
                                   sampling::Workspace& workspace) {
  if (ahead_.empty()) return sample(sampler_, round, i, workspace);
  Ahead& ahead = ahead_[i];
  if (ahead.error) std::rethrow_exception(ahead.error);
  Sample next = ahead.sample ? std::move(*ahead.sample) : sample(sampler_, round, i, workspace);
  // The sampler will learn from this pick, which the copies for later rows did not.
  if (next.pick.feedback >= 0) forget_ahead();
  return next;
}

Answer::Sampled Answer::extend(const Round& round, std::size_t i, sampling::Workspace& workspace) {
  end_reasoning_if_asked();
  auto [pick, scores] = next_sample(round, i, workspace);
  count_sample(pick.token);
  held_.push_back({pick.token, Transcript::Stops::apply, std::move(scores),
                   pick.token == round.draft_token(i)});
  if (job_.params.return_hidden_states) {
    const std::span<const float> state = required_hidden_state(round.hidden(i));
    held_.back().hidden_state.assign(state.begin(), state.end());
  }
  if (job_.renderer.is_end(pick.token)) {
    stop(StopReason::end_token);
    return {pick.token};
  }

  const bool was_reasoning = sampler_.reasoning();
  const auto verdict = bans_.accept(pick, job_.renderer.piece(pick.token), sampler_);
  const bool in_reasoning = job_.reasoning_is_parsed && (was_reasoning || sampler_.reasoning());
  if (in_reasoning || length_ <= job_.params.min_tokens) {
    held_.back().stops = Transcript::Stops::ignore;
  }
  const int discarded = static_cast<int>(verdict.discarded);
  discard(discarded);
  release(verdict.released);
  if (remaining() == 0) stop(StopReason::token_limit);
  job_.channel->add_output(index_, unsent_, timings_);
  return {pick.token, discarded};
}

/// Ends the reasoning block if the stream's reader has asked for that. It keeps asking the sampler
/// until the block has closed, because a banned string may restore an older copy of the sampler.
void Answer::end_reasoning_if_asked() {
  const unsigned asked = job_.channel->reasoning_ends();
  if (std::exchange(reasoning_ends_, asked) != asked) closing_reasoning_ = true;
  if (!closing_reasoning_) return;
  closing_reasoning_ = sampler_.reasoning();
  sampler_.end_reasoning();
  forget_ahead();
}

TokenProbabilities Answer::probabilities(Token token, std::span<const float> logits,
                                         sampling::Workspace& workspace) const {
  const int top_count = job_.params.n_probs;
  if (top_count == 0) return {};
  if (!job_.params.post_sampling_probs) {
    return raw_probabilities(logits, token, top_count, workspace);
  }
  return for_result(token, sampling::final_probabilities(token, top_count, workspace));
}

void Answer::count_sample(Token token) {
  const std::span<const Token> known = expected();
  if (!known.empty() && known.front() == token) ++known_matched_;
  ++length_;
  ++timings_.predicted_n;
  const Clock::time_point now = Clock::now();
  if (!first_sampled_) {
    first_sampled_ = now;
    timings_.prompt_ms = progress(0).elapsed_ms;
  }
  timings_.predicted_ms = milliseconds(now - *first_sampled_);
}

void Answer::discard(int count) {
  held_.erase(held_.end() - count, held_.end());
  length_ -= count;
  known_matched_ = std::min(known_matched_, length_);
  if (job_.params.saturate_predict) timings_.predicted_n -= count;
}

void Answer::release(std::size_t count) {
  for (Held& held : std::span(held_).first(count)) {
    unsent_.tokens.push_back(held.token);
    unsent_.drafted.push_back(held.drafted);
    if (job_.params.n_probs > 0) unsent_.probabilities.push_back(std::move(held.probabilities));
    if (!held.hidden_state.empty()) unsent_.hidden_states.push_back(std::move(held.hidden_state));
    const std::size_t before = unsent_.text.size();
    const auto stop = transcript_.push(held.token, job_.renderer, held.stops, unsent_);
    if (stops_at_line(before)) return;
    if (stop) {
      stop_at_string(*stop);
      return;
    }
  }
  held_.erase(held_.begin(), held_.begin() + static_cast<std::ptrdiff_t>(count));
}

/// Applies the line limits to the unsent text after `checked_bytes`.
bool Answer::stops_at_line(std::size_t checked_bytes) {
  const auto cut = line_limits_.push(std::string_view(unsent_.text).substr(checked_bytes),
                                     timings_.predicted_ms);
  if (!cut) return false;
  unsent_.text.resize(checked_bytes + cut->kept_bytes);
  std::erase_if(unsent_.markers, [&](const Marker& marker) {
    return marker.offset + marker.size > unsent_.text.size();
  });
  held_.clear();
  stop_reason_ = StopReason::token_limit;
  timed_out_ = cut->timed_out;
  return true;
}

void Answer::stop_at_string(std::size_t index) {
  held_.clear();
  stop_reason_ = StopReason::stop_string;
  stopping_word_ = (*job_.params.stop)[index];
}

void Answer::stop(StopReason reason) {
  if (stopped()) return;
  release(held_.size());
  if (!stopped()) {
    stop_reason_ = reason;
    // A character cut short becomes U+FFFD only now, and a stop string may hold that.
    const std::size_t before = unsent_.text.size();
    const auto stop = transcript_.finish(unsent_);
    if (!stops_at_line(before) && stop) stop_at_string(*stop);
  }
  job_.channel->add_output(index_, unsent_, timings_);
}

int Answer::remaining() const {
  const int limit = job_.params.n_predict;
  return limit < 0 ? std::numeric_limits<int>::max() : limit - timings_.predicted_n;
}

std::span<const Token> Answer::expected() const {
  if (known_matched_ < length_) return {};
  return std::span(job_.known_tokens[index_]).subspan(known_matched_);
}

Completion Answer::ending() const {
  Completion completion;
  completion.stop_reason = stop_reason_.value_or(StopReason::cancelled);
  completion.stopping_word = stopping_word_;
  completion.timings = timings_;
  completion.timed_out = timed_out_;
  return completion;
}

}  // namespace lockstep::engine
