// The history drafter needs no model. It collects candidates for the next token from matches in
// earlier text (text_index.h) and from the target's earlier rankings (rankings.h), and lets a small
// network pick one (features.h). Text that a grammar forces is drafted too.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "drafting/drafter.h"
#include "drafting/history/features.h"
#include "drafting/history/rankings.h"
#include "drafting/history/text_index.h"
#include "sampling/sampler.h"

namespace lockstep::drafting {

/// The outputs and rankings that requests keep for later ones with the same salt. All salts share
/// one memory budget.
class SharedHistory {
 public:
  static constexpr std::size_t kLeastBytes = std::size_t{1} << 20;

  /// Holds at most `bytes`, half for the rankings and half for the texts.
  explicit SharedHistory(std::size_t bytes);

  /// One table for all salts, which are part of its keys.
  RankingTable& rankings() { return rankings_; }

  /// Null if nothing is kept for this salt. Valid until the next add_text().
  const TextIndex* text(model::Salt salt) { return texts_.find(salt); }
  void add_text(model::Salt salt, std::span<const Token> tokens);
  std::size_t text_bytes() const { return texts_.total(std::mem_fn(&TextIndex::bytes)); }

 private:
  RankingTable rankings_;
  PerSalt<TextIndex> texts_;
  std::size_t max_text_bytes_;
  int max_tokens_;  // for one salt
};

/// Drafts for one choice. In each step, call begin(), then next_token() and extend() in turn, and
/// learn() once the logits are known.
class History {
 public:
  /// With a null `shared`, nothing is taken from other requests or left for them.
  History(const tokenizer::Tokenizer& tokenizer, SharedHistory* shared, model::Salt salt);

  /// Records the ranking after each of a step's inputs, of which `accepted` were correct drafts.
  /// `top_logits` are those of row `accepted`.
  void learn(std::size_t position, std::span<const Token> inputs, std::size_t accepted,
             std::span<const Ranking> rankings, std::span<const TopLogit> top_logits);

  /// Catches up with the choice, and starts a draft at its end. `sibling`, if there is one, is
  /// the started history of another choice of the request, whose index of the prompt it shares.
  void begin(const Proposal& proposal, const History* sibling = nullptr);
  /// Goes back to the start of the draft that begin() started for this proposal.
  void restart(const Proposal& proposal);
  bool started() const { return draft_.sampler.has_value(); }
  /// The draft's next token, if there is a candidate. `features` is scratch space.
  std::optional<DraftToken> next_token(Features& features) const;
  /// Computes the features alone, which needs no fitted weights.
  void gather(Features& features) const;
  /// Adds a token to the draft.
  void extend(Token token);

  /// Keeps the output for later requests.
  void finish(std::span<const Token> tokens);

 private:
  struct Draft {
    std::vector<Token> recent;  // the end of the choice's tokens, then the draft
    std::size_t length = 0;
    Cursor cursor;
    std::optional<sampling::Sampler> sampler;
  };

  /// The text before the output, which is the same for all the choices of a request.
  struct Opening {
    TextIndex text;  // the prediction, then the prompt
    int prompt_start = 0;
    Cursor cursor;
  };

  std::shared_ptr<const Opening> read_opening(std::span<const Token> prompt,
                                              const Params& params) const;
  void start(const Proposal& proposal, const History* sibling);
  const RankingTable& rankings() const { return shared_ != nullptr ? shared_->rankings() : *own_; }
  std::uint64_t key(Context context, std::span<const Token> tokens) const;

  void add_matches(const TextIndex& text, Features& features) const;
  void add_own_match(const Match& match, Features::Candidate& candidate) const;
  void add_cursor(Features& features) const;
  void add_rankings(Features& features) const;
  void add_last_step(Features& features) const;
  void add_uses(Features::Candidate& candidate) const;
  void describe_candidates(Features& features) const;

  const tokenizer::Tokenizer& tokenizer_;
  SharedHistory* shared_;
  model::Salt salt_;
  std::optional<RankingTable> own_;
  float temperature_ = 0;

  std::shared_ptr<const Opening> opening_;
  TextIndex text_;  // the opening, then the output
  int prompt_start_ = 0;
  int output_start_ = 0;
  Cursor cursor_;

  /// The last step's rankings, from the one that gave the newest token on.
  std::vector<Ranking> last_step_;
  RecentTopLogits top_logits_;
  Draft draft_;
};

TokenClass class_of(std::string_view piece);

}  // namespace lockstep::drafting
