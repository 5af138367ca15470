#include "drafting/model_source.h"

#include <algorithm>
#include <cmath>

#include "lockstep/error.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::drafting {
namespace {

// An optimistic prior for the cost of a pass, until a few have been timed. The cost changes little,
// and timing it again means reading a backlog, so measurements fade far more slowly than hits do.
constexpr double kPriorPassCost = 0.1;
constexpr double kPriorPassSamples = 1;
constexpr double kPassCostKeptEachStep = 0.9995;
constexpr double kPassCostKeptEachDraft = 0.97;
/// A pass that seems to cost more than this, relative to a step, was interrupted.
constexpr double kMaxPassCost = 1.25;

/// Enough rows for their cost to be that of reading a prompt.
constexpr int kBulkRows = 64;

}  // namespace

DraftSampler::DraftSampler(std::unique_ptr<CheapModel> model, const tokenizer::Tokenizer& tokenizer,
                           int vocabulary_size, Stopwatch now)
    : model_(std::move(model)),
      tokenizer_(tokenizer),
      vocabulary_size_(vocabulary_size),
      now_(std::move(now)) {}

DraftSampler::PassTimes DraftSampler::draft(std::span<const Task> tasks) {
  group_.clear();
  for (const Task& task : tasks) {
    model_->read_backlog(*task.proposal);
    group_.push_back(task.proposal);
  }
  const double start = now_();
  const int passes = run_passes(tasks);
  return {passes, now_() - start};
}

int DraftSampler::run_passes(std::span<const Task> tasks) {
  // A fork that outlived the draft would make its source copy a page at the next step.
  std::vector<model::State> scratch;
  model::StepOutput output = model_->start(group_, scratch);
  drafts_.clear();
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    drafts_.push_back({&tasks[i], *tasks[i].proposal->sampler, scratch[i].id(),
                       model_->caps().context_length - scratch[i].length()});
  }
  for (int passes = 1;; ++passes) {
    feeds_.clear();
    std::size_t row = 0;
    for (Draft& draft : drafts_) {
      if (draft.done) continue;
      draft.done = !add_token(draft, output.logits(row++)) || draft.room-- == 0;
      if (!draft.done) feeds_.push_back({.sequence = draft.sequence, .tokens = {&draft.token, 1}});
    }
    if (feeds_.empty()) return passes;
    output = model_->extend(feeds_);
  }
}

/// Samples one more token of the draft, and returns whether a further one is worth a pass.
bool DraftSampler::add_token(Draft& draft, std::span<const float> logits) {
  if (logits.size() != vocabulary_size_) {
    padded_.assign(logits.begin(), logits.end());
    padded_.resize(vocabulary_size_, sampling::kRemoved);
    logits = padded_;
  }
  sampling::Pick pick;
  try {
    pick = draft.sampler.sample(logits, workspace_);
  } catch (const Error&) {
    return false;  // the grammar may allow only tokens that this model lacks
  }
  draft.token = pick.token;
  const Task& task = *draft.task;
  const DraftToken drafted = {pick.token, confidence(draft, logits)};
  if (!may_draft(drafted, *task.proposal->params, tokenizer_)) return false;
  task.record->add(drafted);
  draft.sampler.accept(pick);

  const int length = static_cast<int>(task.record->draft().size());
  if (length >= task.proposal->max_tokens || pick.token >= model_->caps().vocabulary_size) {
    return false;
  }
  return length < task.least_length ||
         task.record->prefix_chance() * task.record->hit_rate() >= task.least_chance;
}

/// The pick's share of a softmax over the ten best tokens that are allowed. The noise is added
/// first, because the target picks another token only if its logits overturn the margin after
/// noise.
float DraftSampler::confidence(const Draft& draft, std::span<const float> logits) {
  constexpr std::size_t kRivals = 10;
  const double temperature = std::max(0.0F, *draft.task->proposal->params->temperature);
  const auto score = [&](Token token) {
    return logits[token] +
           (temperature > 0 ? temperature * draft.sampler.noise().gumbel(token) : 0);
  };
  const double own = score(draft.token);
  double total = 1;
  workspace_.other.reset(logits);
  for (const sampling::Rank rank : workspace_.other.best(kRivals)) {
    const auto token = static_cast<Token>(sampling::rank_slot(rank));
    if (token == draft.token || !draft.sampler.allows(token)) continue;
    // A rival with a higher score lost to a penalty or a filter, and may lose in the target too.
    total += std::exp(std::min(0.0, score(token) - own));
  }
  return static_cast<float>(1 / total);
}

int required_length(const Proposal& proposal) {
  const Params& params = *proposal.params;
  if (*params.draft == DraftMode::automatic) return 0;
  return std::min(*params.speculative_n_min, proposal.max_tokens);
}

double ModelSource::improve(std::span<const Proposal> proposals, std::span<Offer> offers,
                            const StepBudget& budget, const CostModel& costs) {
  candidates_.clear();
  for (std::size_t i = 0; i < proposals.size(); ++i) {
    const DraftMode mode = proposals[i].params->draft;
    if (mode != mode_ && (mode != DraftMode::automatic || !automatic_)) continue;
    ChoiceRecord& record = record_of(proposals[i]);
    record.accuracy.begin(proposals[i].tokens);
    record.pass_cost.fade(kPassCostKeptEachStep);
    if (proposals[i].max_tokens == 0 ||
        std::ssize(candidates_) == draft_sampler_.model().max_group()) {
      continue;
    }
    candidates_.push_back({&proposals[i], &offers[i], &record, budget.speed(offers[i].tokens)});
  }
  drop_losing_candidates(budget);
  std::erase_if(candidates_,
                [&](const Candidate& one) { return !is_backlog_worth_reading(one, costs); });
  return candidates_.empty() ? 0 : draft(budget, costs);
}

/// A choice inherits the record of its tenant's last one, unless its request names this drafter.
ModelSource::ChoiceRecord& ModelSource::record_of(const Proposal& proposal) {
  if (const auto known = records_.find(proposal.id); known != records_.end()) return known->second;
  const ChoiceRecord& last = last_.edit(proposal.salt);
  ChoiceRecord record = *proposal.params->draft == DraftMode::automatic ? last : ChoiceRecord();
  record.salt = proposal.salt;
  last_.trim(kMaxSalts, [](const ChoiceRecord&) { return 1; });
  return records_.emplace(proposal.id, std::move(record)).first->second;
}

/// Drops the candidates that would lose. Every choice in the step waits for the passes, so the
/// fewer candidates remain, the more each must gain.
void ModelSource::drop_losing_candidates(const StepBudget& budget) {
  const auto loses = [](const Candidate& one) {
    return one.speed <= one.speed_to_beat && required_length(*one.proposal) == 0;
  };
  do {
    for (Candidate& one : candidates_) {
      one.pass = one.record->pass_cost.with_prior(kPriorPassCost, kPriorPassSamples) *
                 budget.cost(0) * budget.plain_rows() / static_cast<double>(candidates_.size());
      one.speed = budget.speed(one.record->accuracy.hit_rate(), one.pass, one.proposal->max_tokens);
    }
  } while (std::erase_if(candidates_, loses) > 0);
}

/// The ski-rental rule: the answer's length is unknown, so the backlog is read once the gains
/// missed so far equal its cost. That costs at most twice the optimum.
bool ModelSource::is_backlog_worth_reading(const Candidate& candidate, const CostModel& costs) {
  if (*candidate.proposal->params->draft != DraftMode::automatic) return true;
  ChoiceRecord& record = *candidate.record;
  const double price = draft_sampler_.model().backlog(*candidate.proposal) *
                       record.pass_cost.with_prior(kPriorPassCost, kPriorPassSamples) *
                       costs.cost(kBulkRows) / kBulkRows;
  record.forgone += 1 - candidate.speed_to_beat / candidate.speed;
  if (record.forgone < price) return false;
  record.forgone = 0;
  return true;
}

double ModelSource::draft(const StepBudget& budget, const CostModel& costs) {
  tasks_.clear();
  const double row = budget.cost_of_length(2) - budget.cost_of_length(1);
  for (const Candidate& one : candidates_) {
    // While the cost of a pass is unknown, only one pass is run.
    const bool untimed = one.record->pass_cost.empty();
    tasks_.push_back({.proposal = one.proposal,
                      .record = &one.record->accuracy,
                      .least_length = required_length(*one.proposal),
                      .least_chance = untimed ? 1 : one.speed * (one.pass + row)});
  }
  const DraftSampler::PassTimes times = draft_sampler_.draft(tasks_);
  const double unit = costs.seconds_per_step();
  const double spent = unit > 0 ? times.seconds / unit : 0;
  for (const Candidate& one : candidates_) {
    if (unit > 0) {
      one.record->pass_cost.fade(kPassCostKeptEachDraft);
      one.record->pass_cost.add(std::min(kMaxPassCost, spent / times.passes / budget.cost(0)));
    }
    const std::span<const DraftToken> tokens = one.record->accuracy.draft();
    if (budget.speed(tokens) >= one.speed_to_beat) one.offer->tokens = tokens;
  }
  return spent;
}

void ModelSource::forget(ChoiceId id) {
  draft_sampler_.model().forget(id);
  auto record = records_.extract(id);
  ChoiceRecord* last = record ? last_.find(record.mapped().salt) : nullptr;
  if (last == nullptr) return;
  *last = std::move(record.mapped());
  last->accuracy.begin({});
  last->forgone = 0;
}

}  // namespace lockstep::drafting
