#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "drafting/cheap_model.h"
#include "drafting/track_record.h"
#include "sampling/sampler.h"

namespace lockstep::drafting {

/// Seconds since any fixed time.
using Stopwatch = std::function<double()>;

/// Drafts for several choices at once, by sampling from a cheap model with copies of their
/// samplers. A copy has the target's noise, so it picks the same token whenever the logits are
/// close.
class ModelGuesser {
 public:
  struct Order {
    const Proposal* proposal = nullptr;
    TrackRecord* record = nullptr;  // takes the guesses
    int least_length = 0;
    double least_reach = 0;  // what a further guess must be expected to have
  };

  ModelGuesser(std::unique_ptr<CheapModel> model, const tokenizer::Tokenizer& tokenizer,
               int vocabulary_size, Stopwatch now);

  CheapModel& model() const { return *model_; }

  struct Effort {
    int passes = 0;
    double seconds = 0;  // in those, and not in reading a backlog
  };
  /// At least one pass, for up to CheapModel::max_group() orders.
  Effort guess(std::span<const Order> orders);

 private:
  struct Line {
    const Order* order;
    sampling::Sampler sampler;
    model::SequenceId sequence;
    int room;  // in the model's context
    Token token = 0;
    bool done = false;
  };

  int run_passes(std::span<const Order> orders);
  bool add_guess(Line& line, std::span<const float> logits);
  float confidence(const Line& line, std::span<const float> logits);

  std::unique_ptr<CheapModel> model_;
  const tokenizer::Tokenizer& tokenizer_;
  std::size_t vocabulary_size_;  // the target's
  Stopwatch now_;

  sampling::Workspace workspace_;
  std::vector<float> padded_;
  std::vector<const Proposal*> group_;
  std::vector<Line> lines_;
  std::vector<model::Feed> feeds_;
};

}  // namespace lockstep::drafting
