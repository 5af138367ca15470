#include "drafting/auto_drafter.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <optional>

#include "base/error.h"
#include "drafting/history/history.h"
#include "drafting/model_source.h"

namespace lockstep::drafting {
namespace {

constexpr int kUsualSelfLayers = 2;
/// The prior variance of the error in history's log-odds. It is small, because they were fitted.
constexpr double kHistoryVariance = 0.3;

double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

bool uses_history(const Params& params) {
  return *params.draft == DraftMode::automatic || *params.draft == DraftMode::history;
}

class AutoDrafter final : public Drafter {
 public:
  AutoDrafter(model::Runner& target, tokenizer::Tokenizer tokenizer, Options options)
      : tokenizer_(std::move(tokenizer)) {
    if (options.shared_history_bytes >= SharedHistory::kLeastBytes) {
      shared_.emplace(options.shared_history_bytes);
    }
    const model::Capabilities& caps = target.caps();
    const auto add = [&](DraftMode mode, bool automatic, std::unique_ptr<CheapModel> model) {
      sources_.emplace_back(mode, automatic,
                            DraftSampler(std::move(model), tokenizer_, caps.vocabulary_size,
                                         options.now ? options.now : steady_seconds));
    };
    // The cheapest comes first, since a source drafts only if it can beat the earlier ones.
    if (caps.draft_head) add(DraftMode::mtp, true, make_self_draft_model(target, {}));
    if (caps.exits_early) {
      const int layers = options.self_layers > 0 ? options.self_layers : kUsualSelfLayers;
      add(DraftMode::self, options.self_layers > 0,
          make_self_draft_model(
              target, {model::DraftPath::Kind::early_exit, std::min(layers, caps.layers)}));
    }
    if (options.draft_model) {
      add(DraftMode::model, true, make_draft_model(std::move(options.draft_model)));
    }
  }

  void check(const Params& params) const override {
    const DraftMode mode = params.draft;
    if (uses_history(params) || mode == DraftMode::off ||
        std::ranges::count(sources_, mode, &ModelSource::mode) > 0) {
      return;
    }
    if (mode == DraftMode::model) {
      fail(ErrorKind::invalid_argument, "draft is model, but no draft model is loaded (-md)");
    }
    if (mode == DraftMode::mtp) {
      fail(ErrorKind::unsupported,
           "draft is mtp, but this model has no MTP head loaded; only the native runner loads one");
    }
    fail(ErrorKind::unsupported,
         "draft is self, but this runner cannot stop after the first layers");
  }

  void propose(std::span<const Proposal> proposals, const StepShape& shape,
               int spare_rows) override {
    const StepBudget budget(costs_, shape, spare_rows);
    offers_.clear();
    for (const Proposal& proposal : proposals) {
      offers_.push_back({draft_from_history(proposal, budget), proposal.rows_per_token});
    }
    double spent = 0;
    for (ModelSource& source : sources_)
      spent += source.improve(proposals, offers_, budget, costs_);
    for (std::size_t i = 0; i < proposals.size(); ++i) {
      offers_[i].length = std::min<int>(required_length(proposals[i]), offers_[i].tokens.size());
    }
    sizer_.size(offers_, budget, spent);
    for (std::size_t i = 0; i < proposals.size(); ++i) {
      for (const DraftToken& drafted : offers_[i].tokens.first(offers_[i].length)) {
        proposals[i].draft->push_back(drafted.token);
      }
    }
  }

  void observe(const Observation& observation) override {
    if (!uses_history(*observation.params)) return;
    rankings_.clear();
    for (std::size_t row = 0; row < observation.inputs.size(); ++row) {
      rankings_.push_back(rank(observation.output->logits(observation.first_row + row), scratch_));
    }
    const std::size_t newest = observation.first_row + observation.accepted;
    find_top_logits(observation.output->logits(newest), scratch_, top_logits_);
    history_of(observation.id, observation.salt)
        .history.learn(observation.position, observation.inputs, observation.accepted, rankings_,
                       top_logits_);
  }

  void observe_cost(const StepShape& shape, double seconds) override {
    costs_.observe(shape, seconds);
  }

  void forget(ChoiceId id, std::span<const Token> tokens) override {
    // All is released before anything allocates, so that a failure leaks nothing.
    const auto entry = histories_.extract(id);
    for (ModelSource& source : sources_) source.forget(id);
    if (entry) entry.mapped().history.finish(tokens);
  }

 private:
  struct ChoiceHistory {
    ChoiceHistory(const tokenizer::Tokenizer& tokenizer, SharedHistory* shared, model::Salt salt)
        : history(tokenizer, shared, salt) {}

    History history;
    TrackRecord record{kHistoryVariance};
    const Params* request = nullptr;  // set once the history has started
  };

  ChoiceHistory& history_of(ChoiceId id, model::Salt salt) {
    return histories_.try_emplace(id, tokenizer_, shared_ ? &*shared_ : nullptr, salt)
        .first->second;
  }

  /// The started history of another choice of the same request, or null.
  const History* sibling_of(const Proposal& proposal) const {
    for (const auto& [id, entry] : histories_) {
      if (entry.request == proposal.params) return &entry.history;
    }
    return nullptr;
  }

  /// Drafts from history, until the next token is too unlikely to pay for its row.
  std::span<const DraftToken> draft_from_history(const Proposal& proposal,
                                                 const StepBudget& budget) {
    if (!uses_history(*proposal.params)) return {};
    auto& [history, record, request] = history_of(proposal.id, proposal.salt);
    history.begin(proposal, history.started() ? nullptr : sibling_of(proposal));
    request = proposal.params;
    record.begin(proposal.tokens);
    constexpr int kRowsAhead = 4;
    const double least_chance =
        (budget.cost(kRowsAhead) / budget.cost(0) - 1) / kRowsAhead * budget.plain_rows();
    for (int length = 1; length <= proposal.max_tokens; ++length) {
      const std::optional<DraftToken> drafted = history.next_token(features_);
      if (!drafted || !may_draft(*drafted, *proposal.params, tokenizer_)) break;
      record.add(*drafted);
      if (record.prefix_chance() < least_chance && length >= required_length(proposal)) break;
      history.extend(drafted->token);
    }
    return record.draft();
  }

  tokenizer::Tokenizer tokenizer_;
  CostModel costs_;
  std::optional<SharedHistory> shared_;
  std::map<ChoiceId, ChoiceHistory> histories_;
  std::vector<ModelSource> sources_;

  // Scratch.
  Sizer sizer_;
  Features features_;
  sampling::Candidates scratch_;
  std::vector<Ranking> rankings_;
  std::vector<TopLogit> top_logits_;
  std::vector<Offer> offers_;
};

}  // namespace

std::unique_ptr<Drafter> make_drafter(model::Runner& target, tokenizer::Tokenizer tokenizer,
                                      Options options) {
  return std::make_unique<AutoDrafter>(target, std::move(tokenizer), std::move(options));
}

}  // namespace lockstep::drafting
