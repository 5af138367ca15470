#include "engine/loop/track.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep::engine {
namespace {

constexpr int kMinUnprotectedTokens = 4;

/// Tokens between anchors. Copying a recurrent state costs about as much as evaluating one token,
/// and a rewind evaluates up to this many tokens again.
constexpr int kAnchorInterval = 16;

}  // namespace

int protected_tokens(const Params& params, std::size_t prompt_length) {
  const int limit = params.n_ctx - kMinUnprotectedTokens;
  if (limit < 0) {
    fail(ErrorKind::invalid_argument, "trimming and shifting need a context of {} tokens, not {}",
         kMinUnprotectedTokens, *params.n_ctx);
  }
  const std::size_t wanted = params.n_keep < 0 ? prompt_length : *params.n_keep;
  return static_cast<int>(std::min<std::size_t>(wanted, limit));
}

ContextWindow::ContextWindow(std::vector<Token> prompt, const Params& params)
    : prompt_(std::make_shared<const std::vector<Token>>(std::move(prompt))),
      capacity_(params.n_ctx) {
  if (!params.ctx_shift || std::ranges::any_of(*prompt_, is_media)) return;
  protected_ = protected_tokens(params, prompt_->size()) + 1;
  const int movable = capacity_ - 1 - protected_;  // the newest token has yet to be evaluated
  if (params.n_discard > movable) {
    fail(ErrorKind::invalid_argument,
         "n_discard is {}; with this n_keep and a context of {} tokens it can be at most {}",
         *params.n_discard, capacity_, movable);
  }
  shift_ = params.n_discard > 0 ? *params.n_discard : movable / 2;
}

int ContextWindow::push(Token token) {
  if (tokens_.empty()) {
    tokens_.reserve(prompt_->size() + reserved_);
    tokens_.assign(prompt_->begin(), prompt_->end());
  }
  tokens_.push_back(token);
  if (room() > 0 || shift_ == 0) return size() - 1;
  const auto first = tokens_.begin() + protected_;
  removed_.insert(removed_.end(), first, first + shift_);
  tokens_.erase(first, first + shift_);
  return protected_;
}

int ContextWindow::pop() {
  const bool caused_shift = shifted() && room() == shift_;
  tokens_.pop_back();
  if (!caused_shift) return size();
  tokens_.insert(tokens_.begin() + protected_, removed_.end() - shift_, removed_.end());
  removed_.resize(removed_.size() - shift_);
  return protected_;
}

void Track::attach(State state, Checkpoints checkpoints, StateStore& store) {
  state_ = std::move(state);
  evaluated_ = state_.length();
  checkpoints_ = std::move(checkpoints);
  take_copies(0, store);
}

State Track::detach() {
  anchors_.clear();
  checkpoints_.lengths.clear();
  pause_ = kNoPause;
  // After a failure, the state may hold tokens that the list does not.
  if (state_.length() != std::exchange(evaluated_, 0)) state_ = {};
  return std::move(state_);
}

const model::PlacedChunk* Track::cut_chunk(int length) const {
  const model::PlacedChunk* placed = model::chunk_at(chunks(), length);
  return placed != nullptr && placed->whole && placed->start < length ? placed : nullptr;
}

void Track::pause_at(int length) {
  const model::PlacedChunk* cut = cut_chunk(length);
  pause_ = std::min(pause_, cut != nullptr ? cut->end() : length);
}

int Track::uncut(int count) const {
  const model::PlacedChunk* cut = cut_chunk(evaluated_ + count);
  return cut != nullptr ? cut->start - evaluated_ : count;
}

model::PlacedChunk* Track::reached_chunk() const {
  const std::span<model::PlacedChunk> all = chunks();
  const model::PlacedChunk* placed = attached() ? model::chunk_at(all, evaluated_) : nullptr;
  return placed != nullptr ? &all[placed - all.data()] : nullptr;
}

int Track::reach() const {
  if (!attached()) return 0;
  int end = std::min(window_.size(), pause_);
  if (!checkpoints_.lengths.empty()) end = std::min(end, checkpoints_.lengths.front());
  // Sampling the first token again needs the state before the prompt's last.
  if (anchored_ && anchors_.empty() && pending() > 1) end = std::min(end, window_.size() - 1);
  for (const model::PlacedChunk& placed : chunks()) {
    if (!placed.rows && placed.end() > evaluated_) {
      end = std::min(end, std::max(placed.start, evaluated_));
      break;
    }
  }
  return end - evaluated_;
}

void Track::fed(int count) {
  evaluated_ += count;
  if (count > 0) pause_ = kNoPause;
}

void Track::push(Token token) { keep_only(window_.push(token)); }

void Track::rewind(int count) {
  for (int i = 0; i < count; ++i) keep_only(window_.pop());
  evaluated_ = std::min(evaluated_, window_.size() - 1);
}

void Track::keep_only(int length) {
  evaluated_ = std::min(evaluated_, length);
  unchanged_ = std::min(unchanged_, length);
}

void Track::settle(int revocable, StateStore& store) {
  if (!attached()) return;
  cut_state();
  if (attached()) take_copies(revocable, store);
}

void Track::cut_state() {
  while (!anchors_.empty() && anchors_.back().length() > evaluated_) anchors_.pop_back();
  if (state_.keepable(evaluated_) == evaluated_) {
    state_.truncate(evaluated_);
  } else if (!anchors_.empty()) {
    state_ = anchors_.back().fork();
    evaluated_ = state_.length();
  } else {
    detach();  // to start again from the best checkpoint
  }
}

void Track::take_copies(int revocable, StateStore& store) {
  if (auto& due = checkpoints_.lengths; !due.empty() && due.front() == evaluated_) {
    due.erase(due.begin());
    store.keep_checkpoint(key(), state_.fork(), checkpoints_.in_question);
  }
  if (!anchored_ || pending() != 1) return;
  if (anchors_.empty() || evaluated_ >= anchors_.back().length() + kAnchorInterval) {
    anchors_.push_back(state_.fork());
  }
  while (anchors_.size() > 1 && anchors_[1].length() <= evaluated_ - revocable) {
    anchors_.erase(anchors_.begin());
  }
}

}  // namespace lockstep::engine
