#include "drafting/model_source.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "drafting/draft_sampler.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::drafting {
namespace {

/// The share of the time that may go to timing a model again, once it was found too slow.
constexpr double kRetimingShare = 0.005;

/// The share of an answer's time that may be staked on reading a backlog. It is lost if the answer
/// then ends, or if the model proves worse than forecast.
constexpr double kBacklogStake = 0.1;
/// The steps that an answer is trusted to last, so that a short prompt is read at once.
constexpr double kTrustedSteps = 16;
/// A backlog is read in pieces, and priced again after each, since its cost is a guess at first and
/// rises with the position. These are enough rows for their cost to be that of reading a prompt.
constexpr int kBulkRows = 64;

}  // namespace

int required_length(const Proposal& proposal) {
  const Params& params = *proposal.params;
  if (*params.draft == DraftMode::automatic) return 0;
  return std::min(*params.speculative_n_min, proposal.max_tokens);
}

std::span<const DraftToken> ModelSource::Draft::hints() const {
  return history != nullptr ? history->continuation() : std::span<const DraftToken>();
}

ModelSource::ModelSource(std::vector<DraftMode> modes, std::unique_ptr<CheapModel> model,
                         const tokenizer::Tokenizer& tokenizer, int vocabulary_size, Stopwatch now)
    : modes_(std::move(modes)),
      model_(std::move(model)),
      tokenizer_(tokenizer),
      vocabulary_size_(vocabulary_size),
      now_(std::move(now)) {}

bool ModelSource::serves(DraftMode mode) const { return std::ranges::count(modes_, mode) > 0; }

double ModelSource::improve(std::span<const Proposal> proposals,
                            std::span<HistoryDraft* const> histories, std::span<Offer> offers,
                            const StepBudget& budget) {
  drafts_.clear();
  for (std::size_t i = 0; i < proposals.size(); ++i) {
    if (!serves(proposals[i].params->draft)) continue;
    ChoiceRecord& record = record_of(proposals[i]);
    record.joint.begin(proposals[i].tokens);
    if (proposals[i].max_tokens == 0 || std::ssize(drafts_) == model_->max_group()) continue;
    if (histories[i] != nullptr) histories[i]->rewind();
    drafts_.push_back({&proposals[i], histories[i], &offers[i], &record,
                       budget.speed(offers[i].tokens) / offers[i].weight});
  }
  if (drafts_.empty()) return 0;
  forget_stale_costs(budget.costs());

  active_.clear();
  for (Draft& draft : drafts_) active_.push_back(&draft);
  drop_losing_drafts(budget);
  std::erase_if(active_, [&](const Draft* draft) { return !catch_up(*draft, budget); });
  if (active_.empty()) return 0;

  idle_steps_ = 0;
  pass_start_ = now_();
  const PassPrices price = prices(budget);
  group_.clear();
  for (Draft* draft : active_) {
    draft->speed += std::max(0.0, draft->gain) / (budget.cost_of_length(draft->places) +
                                                  price.first + (draft->places - 1) * price.later);
    group_.push_back(draft->proposal);
  }
  const double spent = model_->block_tokens(1) > 0 ? run_block(budget) : run_chain(budget);
  for (const Draft& draft : drafts_) make_offer(draft, budget);
  drafts_.clear();  // A sampler's copy holds on to its request's grammar and callbacks.
  return spent;
}

/// A choice inherits the record of its tenant's last one, unless its request names this drafter.
ModelSource::ChoiceRecord& ModelSource::record_of(const Proposal& proposal) {
  if (const auto known = records_.find(proposal.id); known != records_.end()) return known->second;
  const ChoiceRecord& last = last_.edit(proposal.salt);
  ChoiceRecord record = *proposal.params->draft == DraftMode::automatic ? last : ChoiceRecord();
  record.salt = proposal.salt;
  record.allowance = kBacklogStake * kTrustedSteps;
  last_.trim(kMaxSalts, [](const ChoiceRecord&) { return 1; });
  return records_.emplace(proposal.id, std::move(record)).first->second;
}

/// For a pass over the active drafts. A block's further places cost only their rows.
PassPrices ModelSource::prices(const StepBudget& budget) const {
  const CostModel& costs = budget.costs();
  const int choices = static_cast<int>(active_.size());
  const double each = 1.0 * budget.plain_rows() / choices;
  const int block = model_->block_tokens(choices);
  if (block == 0) {
    const double pass = costs.cost(choices) * each;
    return {passes_.first() * pass, passes_.later() * pass};
  }
  const double least = costs.cost(2 * choices);
  const double mask = (costs.cost((block + 2) * choices) - least) / block;
  return {passes_.first() * least * each, passes_.first() * mask * each};
}

/// Drops the drafts that the next pass would not pay for. Every choice in the step waits for it, so
/// the fewer drafts remain, the more each must gain.
void ModelSource::drop_losing_drafts(const StepBudget& budget) {
  const auto loses = [](const Draft* draft) {
    return draft->gain <= 0 && std::ssize(draft->tokens()) >= required_length(*draft->proposal);
  };
  while (!active_.empty()) {
    const PassPrices price = prices(budget);
    for (Draft* draft : active_) {
      const std::span<const DraftToken> made = draft->tokens();
      const Forecast best = forecast(draft->record->joint, draft->hints(),
                                     draft->proposal->max_tokens, price, budget, draft->speed);
      const std::span<const DraftToken> free = made.empty() ? draft->offer->tokens : draft->hints();
      draft->places = best.places;
      draft->gain = best.surplus - surplus(free, static_cast<int>(made.size()), prefix_chance(made),
                                           budget, draft->speed);
    }
    if (std::erase_if(active_, loses) == 0) return;
  }
}

/// The timings may be from a busy spell or a longer context, so an idle model is timed again.
void ModelSource::forget_stale_costs(const CostModel& costs) {
  const double allowed = kRetimingShare * ++idle_steps_ - RecentCost::kEnough * passes_.first();
  if (allowed < 0 || allowed < backlog_cost(model_->backlog(*drafts_.front().proposal), costs)) {
    return;
  }
  passes_ = {};
  reading_ = {};
  idle_steps_ = 0;
}

double ModelSource::backlog_cost(int tokens, const CostModel& costs) const {
  return tokens * reading_.or_else(passes_.first() * costs.cost(kBulkRows) / kBulkRows);
}

/// Reads the choice's backlog if that is worth its cost, and returns whether none is left.
///
/// The answer's length is unknown, so `auto` waits until the gains missed so far equal the cost, as
/// in the ski-rental rule. Those gains are only a forecast, and an optimistic one for an idle
/// model, so they count for no more than the stake. The tokens that the request has left must repay
/// it too.
bool ModelSource::catch_up(const Draft& draft, const StepBudget& budget) {
  const Proposal& proposal = *draft.proposal;
  const CostModel& costs = budget.costs();
  if (*proposal.params->draft != DraftMode::automatic) {
    read_backlog(proposal, std::numeric_limits<int>::max(), costs);
    return true;
  }
  // These are this choice's part of the step.
  const double step = budget.cost(0) / budget.plain_rows();
  const double saving = draft.gain / draft.speed / budget.plain_rows();
  const double most_saved =
      proposal.remaining / (draft.speed * budget.plain_rows()) * saving / (step + saving);
  double& allowance = draft.record->allowance;
  while (const int backlog = model_->backlog(proposal)) {
    if (costs.seconds_per_step() == 0 ||
        backlog_cost(backlog, costs) > std::min(allowance, most_saved)) {
      allowance += std::min(saving, kBacklogStake * step);
      return false;
    }
    read_backlog(proposal, kBulkRows, costs);
    allowance -= backlog_cost(std::min(backlog, kBulkRows), costs);
  }
  // From here on the gains are real, and they pay for catching up after a long draft of history's.
  allowance += saving;
  return true;
}

void ModelSource::read_backlog(const Proposal& proposal, int most, const CostModel& costs) {
  const double start = now_();
  const int tokens = model_->read_backlog(proposal, most);
  // A shorter piece is mostly the fixed cost of a pass, so it would overprice a long backlog.
  if (tokens >= kBulkRows && costs.seconds_per_step() > 0) {
    reading_.add((now_() - start) / costs.seconds_per_step() / tokens);
  }
}

/// One pass for each place.
double ModelSource::run_chain(const StepBudget& budget) {
  // A fork that outlived the draft would make its source copy a page at the next step.
  std::vector<model::State> scratch;
  model::StepOutput output = model_->start(group_, scratch);
  for (std::size_t i = 0; i < active_.size(); ++i) {
    active_[i]->sequence = scratch[i].id();
    active_[i]->room = model_->caps().context_length - scratch[i].length();
  }
  double spent = 0;
  for (bool is_first = true;; is_first = false) {
    const std::size_t rows = active_.size();
    for (std::size_t row = 0; row < rows; ++row) {
      Draft& draft = *active_[row];
      // While the cost of a pass is unknown, only those that the request demands are run.
      const bool goes_on =
          add_token(draft, output, row) && draft.room-- > 0 &&
          draft.last < model_->caps().vocabulary_size &&
          (passes_.known() || std::ssize(draft.tokens()) < required_length(*draft.proposal));
      if (!goes_on) active_[row] = nullptr;
    }
    std::erase(active_, nullptr);
    spent += time_pass(is_first, static_cast<int>(rows), budget.costs());
    drop_losing_drafts(budget);
    if (active_.empty()) return spent;
    feeds_.clear();
    for (const Draft* draft : active_) {
      feeds_.push_back({.sequence = draft->sequence, .tokens = {&draft->last, 1}});
    }
    output = model_->extend(feeds_);
  }
}

/// One pass for all the places.
double ModelSource::run_block(const StepBudget& budget) {
  const int most = model_->block_tokens(static_cast<int>(active_.size()));
  counts_.clear();
  for (const Draft* draft : active_) {
    // The forecast is for an average round, and a good one repays a place more.
    const int wanted = std::max(draft->places + 1, required_length(*draft->proposal));
    counts_.push_back(std::min({wanted, most, draft->proposal->max_tokens}));
  }
  const model::StepOutput output = model_->fill_block(group_, counts_);
  int row = 0;
  for (std::size_t i = 0; i < active_.size(); ++i) {
    for (int place = 0; place < counts_[i]; ++place) {
      if (!add_token(*active_[i], output, row + place)) break;
    }
    row += counts_[i];
  }
  return time_pass(true, row + static_cast<int>(active_.size()), budget.costs());
}

/// Returns the cost of the pass that has just been sampled from, and starts to time the next.
double ModelSource::time_pass(bool is_first, int rows, const CostModel& costs) {
  const double end = now_();
  const double seconds = end - std::exchange(pass_start_, end);
  if (costs.seconds_per_step() == 0) return 0;
  const double cost = seconds / costs.seconds_per_step();
  passes_.observe(is_first, cost / costs.cost(rows));
  return cost;
}

/// Adds a token to the draft from this row and from history, and returns whether one may follow.
bool ModelSource::add_token(Draft& draft, const model::StepOutput& output, std::size_t row) {
  const Params& params = *draft.proposal->params;
  std::optional<DraftToken> hint;
  if (!draft.hints().empty()) hint = draft.hints().front();
  if (!draft.sampler) draft.sampler = *draft.proposal->sampler;
  sampling::Sampler& sampler = *draft.sampler;
  const std::optional<SampledRow> sampled =
      sample_draft_row({output.logits(row), output.tokens(row), vocabulary_size_}, sampler,
                       params.temperature, hint, workspace_);
  if (!sampled) return false;
  JointRecord& joint = draft.record->joint;
  const DraftToken chosen = joint.choose(sampled->opinions);
  if (!may_draft(chosen, params, tokenizer_)) return false;
  joint.add(chosen, sampled->opinions);
  if (draft.history != nullptr) draft.history->follow(joint.draft(), features_);
  draft.last = chosen.token;
  if (std::ssize(joint.draft()) >= draft.proposal->max_tokens) return false;
  sampler.accept(chosen.token == sampled->pick.token ? sampled->pick
                                                     : sampling::Pick{chosen.token});
  return true;
}

/// The joint draft knows all that history's own does, so it replaces that even if it promises less.
void ModelSource::make_offer(const Draft& draft, const StepBudget& budget) {
  if (draft.tokens().empty()) return;
  for (const DraftToken& hint : draft.hints()) draft.record->joint.add(hint);
  Offer& offer = *draft.offer;
  if (offer.is_joint && budget.speed(offer.tokens) > budget.speed(draft.tokens())) return;
  offer.tokens = draft.tokens();
  offer.is_joint = true;
}

void ModelSource::forget(ChoiceId id) {
  model_->forget(id);
  auto record = records_.extract(id);
  ChoiceRecord* last = record ? last_.find(record.mapped().salt) : nullptr;
  if (last == nullptr) return;
  *last = std::move(record.mapped());
  last->joint.begin({});
}

}  // namespace lockstep::drafting
