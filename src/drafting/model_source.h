// Drafts from a cheap model and history together, for the choices on which that is expected to be
// faster than history alone.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "drafting/cheap_model.h"
#include "drafting/drafter.h"
#include "drafting/forecast.h"
#include "drafting/history/history_draft.h"
#include "drafting/joint_record.h"
#include "drafting/sizing.h"
#include "sampling/sampler.h"

namespace lockstep::drafting {

/// Seconds since any fixed time.
using Stopwatch = std::function<double()>;

/// The draft length that a request demands by naming a drafter and setting `speculative_n_min`.
int required_length(const Proposal& proposal);

/// A cheap model's passes take time even if their tokens are rejected. So before each pass, it
/// keeps only the choices whose forecast shows a gain. History continues the drafts of the others.
class ModelSource {
 public:
  /// It serves the choices whose `draft` is one of `modes`.
  ModelSource(std::vector<DraftMode> modes, std::unique_ptr<CheapModel> model,
              const tokenizer::Tokenizer& tokenizer, int vocabulary_size, Stopwatch now);

  bool serves(DraftMode mode) const;

  /// Replaces those offers that it can beat, and returns the cost of drafting. Each proposal has an
  /// offer, and a history that has drafted for it or else null.
  double improve(std::span<const Proposal> proposals, std::span<HistoryDraft* const> histories,
                 std::span<Offer> offers, const StepBudget& budget);
  /// Allocates nothing.
  void forget(ChoiceId id);
  std::size_t release_memory() { return model_->release_memory(); }

 private:
  /// The most salts whose last record is remembered.
  static constexpr std::size_t kMaxSalts = 256;

  struct ChoiceRecord {
    model::Salt salt = model::kNoSalt;
    JointRecord joint;
    double allowance = 0;  // what may be spent on reading a backlog, in the units of CostModel
  };

  /// One choice's draft in one step.
  struct Draft {
    const Proposal* proposal;
    HistoryDraft* history;
    Offer* offer;
    ChoiceRecord* record;
    double speed;     // at which time is priced: the offer's, and then the one forecast
    double gain = 0;  // the surplus that further passes would add
    int places = 0;   // that they would score
    std::optional<sampling::Sampler> sampler;
    model::SequenceId sequence = 0;
    int room = 0;  // in the model's context
    Token last = 0;

    std::span<const DraftToken> tokens() const { return record->joint.draft(); }
    std::span<const DraftToken> hints() const;
  };

  ChoiceRecord& record_of(const Proposal& proposal);
  PassPrices prices(const StepBudget& budget) const;
  void drop_losing_drafts(const StepBudget& budget);
  void forget_stale_costs(const CostModel& costs);
  double backlog_cost(int tokens, const CostModel& costs) const;
  bool catch_up(const Draft& draft, const StepBudget& budget);
  void read_backlog(const Proposal& proposal, int most, const CostModel& costs);

  double run_chain(const StepBudget& budget);
  double run_block(const StepBudget& budget);
  double time_pass(bool is_first, int rows, const CostModel& costs);
  bool add_token(Draft& draft, const model::StepOutput& output, std::size_t row);
  static void make_offer(const Draft& draft, const StepBudget& budget);

  std::vector<DraftMode> modes_;
  std::unique_ptr<CheapModel> model_;
  const tokenizer::Tokenizer& tokenizer_;
  std::size_t vocabulary_size_;  // the target's
  Stopwatch now_;

  PassCosts passes_;
  RecentCost reading_;  // of one token of a backlog
  int idle_steps_ = 0;  // since a pass was last run
  double pass_start_ = 0;
  std::map<ChoiceId, ChoiceRecord> records_;
  PerSalt<ChoiceRecord> last_;  // of the last choice to end

  // Scratch.
  std::vector<Draft> drafts_;
  std::vector<Draft*> active_;  // those in the next pass
  std::vector<const Proposal*> group_;
  std::vector<int> counts_;
  std::vector<model::Feed> feeds_;
  sampling::Workspace workspace_;
  Features features_;
};

}  // namespace lockstep::drafting
