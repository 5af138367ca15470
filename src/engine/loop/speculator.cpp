#include "engine/loop/speculator.h"

#include <algorithm>

#include "engine/optional_work.h"

namespace lockstep::engine {
namespace {

void add_draft_rows(Choice& choice, drafting::StepShape& shape) {
  const int rows = count(choice.draft()) * static_cast<int>(choice.tracks().size());
  shape.tokens += rows;
  shape.outputs += rows;
}

int longest_draft(Choice& choice, int spare_rows) {
  return std::min(choice.max_draft(), spare_rows / static_cast<int>(choice.tracks().size()));
}

template <class Call>
bool call_drafter(const Call& call) {
  return try_optional("going on without drafts", call);
}

}  // namespace

void Speculator::propose(std::span<Choice* const> planned, drafting::StepShape shape) {
  proposers_.clear();
  for (Choice* choice : planned) {
    // A choice that was in a failed step goes on without drafts, since a draft may be why.
    if (choice->max_draft() == 0 || choice->pause().alone) continue;
    const std::span<const Token> known = choice->answer().expected();
    if (!known.empty()) {
      const int size = std::min(count(known), longest_draft(*choice, spare_rows(shape)));
      choice->draft().assign(known.begin(), known.begin() + size);
      add_draft_rows(*choice, shape);
    } else if (drafter_ != nullptr && choice->uses_drafter()) {
      proposers_.push_back(choice);
    }
  }
  if (!proposers_.empty()) ask_drafter(shape);
}

void Speculator::ask_drafter(drafting::StepShape shape) {
  const auto limit = [&](Choice& choice) {
    return std::min(longest_draft(choice, spare_rows(shape)),
                    *choice.job().params.speculative_n_max);
  };
  proposals_.clear();
  for (Choice* choice : proposers_) proposals_.push_back(choice->proposal(limit(*choice)));
  const Clock::time_point start = Clock::now();
  const bool answered =
      call_drafter([&] { drafter_->propose(proposals_, shape, spare_rows(shape)); });
  const double each_ms =
      milliseconds(Clock::now() - start) / static_cast<double>(proposers_.size());

  const auto invalid = [&](Token token) { return token < 0 || token >= caps_.vocabulary_size; };
  for (Choice* choice : proposers_) {
    choice->draft_statistics().draft_ms += each_ms;
    std::vector<Token>& draft = choice->draft();
    draft.erase(std::ranges::find_if(draft, invalid), draft.end());
    draft.resize(std::min(count(draft), limit(*choice)));
    const Params& params = choice->job().params;
    if (!answered ||
        count(draft) < std::min(*params.speculative_n_min, *params.speculative_n_max)) {
      draft.clear();
    }
    if (!answered) choice->stop_using_drafter();
    add_draft_rows(*choice, shape);
  }
}

int Speculator::spare_rows(const drafting::StepShape& shape) const {
  return std::min(caps_.max_step_tokens - shape.tokens, caps_.max_step_outputs - shape.outputs);
}

void Speculator::observe(Choice& choice, const drafting::Observation& observation) {
  if (drafter_ == nullptr || !choice.uses_drafter()) return;
  const Clock::time_point start = Clock::now();
  if (!call_drafter([&] { drafter_->observe(observation); })) choice.stop_using_drafter();
  choice.draft_statistics().draft_ms += milliseconds(Clock::now() - start);
}

void Speculator::observe_cost(std::span<const model::Feed> feeds, Clock::duration time) {
  if (drafter_ == nullptr) return;
  drafting::StepShape shape = {.sequences = static_cast<int>(feeds.size())};
  for (const model::Feed& feed : feeds) {
    shape.tokens += count(feed.tokens);
    shape.outputs += feed.outputs;
  }
  call_drafter([&] { drafter_->observe_cost(shape, std::chrono::duration<double>(time).count()); });
}

void Speculator::forget(Choice& choice) {
  if (drafter_ == nullptr || *choice.job().params.draft == DraftMode::off) return;
  call_drafter([&] { drafter_->forget(choice.id(), choice.tracks().front().tokens()); });
}

}  // namespace lockstep::engine
