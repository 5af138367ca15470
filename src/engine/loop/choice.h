// One of the `n` completions of a request, as the scheduler sees it.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "drafting/drafter.h"
#include "engine/loop/answer.h"
#include "engine/loop/job.h"
#include "engine/loop/track.h"

namespace lockstep::engine {

/// A choice joins an Answer to the model: it has a track for the prompt and, with guidance, another
/// for the negative prompt. Each step calls plan(), may fill draft(), and then calls add_feeds()
/// and advance().
class Choice {
 public:
  static constexpr std::size_t kMaxTracks = 2;

  /// What the scheduler remembers about a choice whose state it took away.
  struct Pause {
    std::size_t resume_bytes = 0;  // the free state memory that it needs before it resumes
    bool alone = false;            // it was in a step that failed, so it now runs by itself
  };

  Choice(std::shared_ptr<const Job> job, int index, std::vector<Track> tracks,
         sampling::Sampler sampler);
  ~Choice();

  const Job& job() const { return *job_; }
  int index() const { return index_; }
  drafting::ChoiceId id() const { return id_; }
  Answer& answer() { return answer_; }
  std::span<Track> tracks() { return tracks_; }
  Pause& pause() { return pause_; }
  bool stopped() const { return answer_.stopped(); }
  /// Ends the request with the exception in flight.
  void fail() noexcept;

  // The model's state.

  bool has_state() const;
  std::size_t exclusive_bytes() const;
  void drop_state();
  /// Whether `track` may start from what other requests computed.
  bool may_share() const { return job_->params.cache_prompt || prompt_ended_; }
  /// The tokens whose state `track` may take from elsewhere: those that need no logits.
  StateKey reusable(const Track& track) const;
  void on_attached(const Track& track);

  // A step.

  /// The image or sound that it is to read next, unless it has stopped or has text to read first.
  model::PlacedChunk* reached_chunk() const;
  /// Whether that chunk is not encoded yet.
  bool waits_for_rows() const;
  int pending() const;
  /// Whether only the newest token is left to evaluate.
  bool decoding() const;
  /// Plans its share of a step that has room for `tokens` and `outputs`. The share may be empty.
  drafting::StepShape plan(int tokens, int outputs);

  /// The longest draft that the planned step could use.
  int max_draft() const;
  std::vector<Token>& draft() { return draft_; }
  drafting::Proposal proposal(int max_tokens);
  bool uses_drafter() const { return uses_drafter_; }
  void stop_using_drafter() { uses_drafter_ = false; }
  DraftStatistics& draft_statistics() { return statistics_; }

  void add_feeds(std::vector<model::Feed>& feeds);
  /// The rows of logits that those feeds return.
  int outputs() const;
  /// Those of them that it will sample from, if any, given that they start at `first_row`.
  std::optional<Round> round(const model::StepOutput& output, std::size_t first_row) const;
  /// Consumes its rows of the output, from `first_row` on. If it sampled, it returns what the
  /// drafter should be told.
  std::optional<drafting::Observation> advance(const model::StepOutput& output,
                                               std::size_t first_row,
                                               sampling::Workspace& workspace, StateStore& store);

  /// Tells the stream that it has stopped, and why.
  void finish();

 private:
  struct Plan {
    std::array<int, kMaxTracks> counts{};  // pending tokens to feed, for each track
    int main_outputs = 0;                  // before any draft
    bool samples = false;                  // every track reaches its end
  };

  bool scoring() const;
  int scoring_outputs(int count) const;
  void score_prompt(const model::StepOutput& output, std::size_t first_row,
                    sampling::Workspace& workspace);
  void report_progress();
  std::size_t sample_round(const Round& rows, sampling::Workspace& workspace);
  bool append(Token token);
  void count_round(std::size_t accepted);

  std::shared_ptr<const Job> job_;
  int index_;
  drafting::ChoiceId id_;
  std::vector<Track> tracks_;
  Answer answer_;
  Pause pause_;

  bool finished_ = false;
  bool prompt_counted_ = false;
  bool prompt_ended_ = false;
  std::vector<TokenProbabilities> prompt_scores_;

  Plan plan_;
  bool uses_drafter_;
  std::vector<Token> draft_;
  std::vector<Token> inputs_;  // the last token, then the draft
  DraftStatistics statistics_;
};

}  // namespace lockstep::engine
