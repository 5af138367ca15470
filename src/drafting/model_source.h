// Drafts from a cheap model, for the choices on which that is expected to be faster.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "drafting/cheap_model.h"
#include "drafting/drafter.h"
#include "drafting/sizing.h"
#include "drafting/track_record.h"
#include "sampling/sampler.h"

namespace lockstep::drafting {

/// Seconds since any fixed time.
using Stopwatch = std::function<double()>;

/// Drafts for several choices at once, by sampling from a cheap model with copies of their
/// samplers. A copy has the target's noise, so it picks the same token whenever the logits are
/// close.
class DraftSampler {
 public:
  struct Task {
    const Proposal* proposal = nullptr;
    TrackRecord* record = nullptr;  // receives the draft
    int least_length = 0;
    double least_chance = 0;  // the least expected prefix_chance that is worth another pass
  };

  DraftSampler(std::unique_ptr<CheapModel> model, const tokenizer::Tokenizer& tokenizer,
               int vocabulary_size, Stopwatch now);

  CheapModel& model() const { return *model_; }

  struct PassTimes {
    int passes = 0;
    double seconds = 0;  // in those passes, without reading backlogs
  };
  /// Runs at least one pass, for up to CheapModel::max_group() tasks.
  PassTimes draft(std::span<const Task> tasks);

 private:
  struct Draft {
    const Task* task;
    sampling::Sampler sampler;
    model::SequenceId sequence;
    int room;  // in the model's context
    Token token = 0;
    bool done = false;
  };

  int run_passes(std::span<const Task> tasks);
  bool add_token(Draft& draft, std::span<const float> logits);
  float confidence(const Draft& draft, std::span<const float> logits);

  std::unique_ptr<CheapModel> model_;
  const tokenizer::Tokenizer& tokenizer_;
  std::size_t vocabulary_size_;  // the target's
  Stopwatch now_;

  sampling::Workspace workspace_;
  std::vector<float> padded_;
  std::vector<const Proposal*> group_;
  std::vector<Draft> drafts_;
  std::vector<model::Feed> feeds_;
};

/// The draft length that a request demands by naming a drafter and setting `speculative_n_min`.
int required_length(const Proposal& proposal);

/// A cheap model's passes take time even if their tokens are rejected. So it drafts only for
/// choices whose past acceptance and pass cost predict a gain.
class ModelSource {
 public:
  /// With `automatic`, it also serves choices that name no drafter.
  ModelSource(DraftMode mode, bool automatic, DraftSampler sampler)
      : mode_(mode), automatic_(automatic), draft_sampler_(std::move(sampler)) {}

  DraftMode mode() const { return mode_; }

  /// Replaces those offers, one for each proposal, that it can beat. Returns the cost of drafting.
  double improve(std::span<const Proposal> proposals, std::span<Offer> offers,
                 const StepBudget& budget, const CostModel& costs);
  /// Allocates nothing.
  void forget(ChoiceId id);
  std::size_t release_memory() { return draft_sampler_.model().release_memory(); }

 private:
  /// The prior variance of the error in its log-odds. It is large, because a model's confidence in
  /// its own pick says little about the target's.
  static constexpr double kConfidenceVariance = 1.5;

  /// The most salts whose last record is remembered.
  static constexpr std::size_t kMaxSalts = 256;

  struct ChoiceRecord {
    model::Salt salt = model::kNoSalt;
    TrackRecord accuracy{kConfidenceVariance};
    FadingMean pass_cost;  // as a share of a step without drafts
    double forgone = 0;    // what drafting would have saved, had the backlog been read
  };

  struct Candidate {
    const Proposal* proposal;
    Offer* offer;
    ChoiceRecord* record;
    double speed_to_beat;
    double pass = 0;   // the cost of one pass
    double speed = 0;  // expected
  };

  ChoiceRecord& record_of(const Proposal& proposal);
  void drop_losing_candidates(const StepBudget& budget);
  bool is_backlog_worth_reading(const Candidate& candidate, const CostModel& costs);
  double draft(const StepBudget& budget, const CostModel& costs);

  DraftMode mode_;
  bool automatic_;
  DraftSampler draft_sampler_;
  std::map<ChoiceId, ChoiceRecord> records_;
  PerSalt<ChoiceRecord> last_;  // of the last choice to end
  std::vector<Candidate> candidates_;
  std::vector<DraftSampler::Task> tasks_;
};

}  // namespace lockstep::drafting
