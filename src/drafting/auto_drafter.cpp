#include "drafting/auto_drafter.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <optional>

#include "base/error.h"
#include "drafting/history/history_draft.h"
#include "drafting/model_source.h"
#include "drafting/pacing.h"

namespace lockstep::drafting {
namespace {

constexpr int kUsualSelfLayers = 2;

double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

bool uses_history(const Params& params) {
  return *params.draft == DraftMode::automatic || *params.draft == DraftMode::history;
}

class AutoDrafter final : public Drafter {
 public:
  AutoDrafter(model::Runner& target, tokenizer::Tokenizer tokenizer, Options options)
      : tokenizer_(std::move(tokenizer)),
        pool_(std::move(options.pool)),
        has_trained_drafter_(target.caps().drafter.has_value()),
        costs_(target.caps()),
        scratch_(pool_ ? pool_->size() : 1) {
    if (options.shared_history_bytes >= SharedHistory::kLeastBytes) {
      shared_.emplace(options.shared_history_bytes);
    }
    const model::Capabilities& caps = target.caps();
    const auto add = [&](std::vector<DraftMode> modes, std::unique_ptr<CheapModel> model) {
      sources_.emplace_back(std::move(modes), std::move(model), tokenizer_, caps.vocabulary_size,
                            options.now ? options.now : steady_seconds);
    };
    // The cheapest comes first, since a source drafts only if it can beat the earlier ones.
    if (caps.drafter) {
      std::vector modes = {DraftMode::automatic, DraftMode::model};
      if (caps.drafter->is_mtp_head) modes.push_back(DraftMode::mtp);
      add(std::move(modes), make_self_draft_model(target, {model::DraftPath::Kind::drafter}));
    }
    if (caps.draft_head) {
      add({DraftMode::automatic, DraftMode::mtp}, make_self_draft_model(target, {}));
    }
    if (caps.exits_early) {
      const int layers = options.self_layers > 0 ? options.self_layers : kUsualSelfLayers;
      std::vector modes = {DraftMode::self};
      if (options.self_layers > 0) modes.push_back(DraftMode::automatic);
      add(std::move(modes), make_self_draft_model(target, {model::DraftPath::Kind::early_exit,
                                                           std::min(layers, caps.layers)}));
    }
    if (options.draft_model) {
      add({DraftMode::automatic, DraftMode::model},
          make_draft_model(std::move(options.draft_model)));
    }
  }

  void check(const Params& params) const override {
    const DraftMode mode = params.draft;
    if (uses_history(params) || mode == DraftMode::off ||
        std::ranges::any_of(sources_, [&](const ModelSource& one) { return one.serves(mode); })) {
      return;
    }
    if (mode == DraftMode::model) {
      fail(ErrorKind::invalid_argument, "draft is model, but no draft model is loaded (-md)");
    }
    if (mode == DraftMode::mtp && has_trained_drafter_) {
      fail(ErrorKind::unsupported,
           "draft is mtp, but this model has no MTP head of its own; its drafter is draft=model");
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
    draft_from_history(proposals, budget);
    double spent = 0;
    for (ModelSource& source : sources_)
      spent += source.improve(proposals, begun_, offers_, budget);
    for (std::size_t i = 0; i < proposals.size(); ++i) {
      offers_[i].length = std::min<int>(required_length(proposals[i]), offers_[i].tokens.size());
    }
    pacer_.charge(sizer_.size(offers_, budget, spent) / budget.cost(0));
    for (std::size_t i = 0; i < proposals.size(); ++i) {
      for (const DraftToken& drafted : offers_[i].tokens.first(offers_[i].length)) {
        proposals[i].draft->push_back(drafted.token);
      }
    }
  }

  void expect_rows(std::size_t rows, int threads) override {
    for (RowSummary& summary : summaries_) summary.ready = false;
    if (summaries_.size() < rows) summaries_.resize(rows);
    if (std::ssize(scratch_) < threads) scratch_.resize(threads);
  }

  // Which row's top logits will be wanted is not yet known, so it finds those of each.
  void read_row(const Params& params, const model::StepOutput& output, std::size_t row,
                int thread) override {
    if (!uses_history(params)) return;
    find_top_logits(output.logits(row), scratch_[thread].candidates, summaries_[row].top_logits);
    summaries_[row].ready = true;
  }

  void observe(const Observation& observation) override {
    if (!uses_history(*observation.params)) return;
    sampling::Candidates& candidates = scratch_.front().candidates;
    rankings_.clear();
    for (std::size_t i = 0; i < observation.inputs.size(); ++i) {
      const std::size_t row = observation.first_row + i;
      const bool is_read = row < summaries_.size() && summaries_[row].ready;
      const std::span<const float> logits = observation.output->logits(row);
      if (i != observation.accepted) {
        rankings_.push_back(is_read ? rank(summaries_[row].top_logits) : rank(logits, candidates));
        continue;
      }
      if (is_read) {
        top_logits_ = summaries_[row].top_logits;
      } else {
        find_top_logits(logits, candidates, top_logits_);
      }
      rankings_.push_back(rank(top_logits_));
    }
    history_of(observation.id, observation.salt)
        .draft.history()
        .learn(observation.position, observation.inputs, observation.accepted, rankings_,
               top_logits_);
  }

  void observe_cost(const StepShape& shape, double seconds) override {
    costs_.observe(shape, seconds);
  }

  void forget(ChoiceId id, std::span<const Token> tokens) override {
    // All is released before anything allocates, so that a failure leaks nothing.
    auto entry = histories_.extract(id);
    pacer_.forget(id);
    for (ModelSource& source : sources_) source.forget(id);
    if (entry) entry.mapped().draft.history().finish(tokens);
  }

  std::size_t release_memory() override {
    std::size_t bytes = 0;
    for (ModelSource& source : sources_) bytes += source.release_memory();
    return bytes;
  }

 private:
  struct ChoiceHistory {
    ChoiceHistory(const tokenizer::Tokenizer& tokenizer, SharedHistory* shared, model::Salt salt)
        : draft(tokenizer, shared, salt) {}

    HistoryDraft draft;
    const Params* request = nullptr;  // set once the history has started
  };

  struct alignas(64) ThreadScratch {
    Features features;
    sampling::Candidates candidates;
  };

  /// What read_row() has found in a row of the last step.
  struct alignas(64) RowSummary {
    bool ready = false;
    std::vector<TopLogit> top_logits;
  };

  ChoiceHistory& history_of(ChoiceId id, model::Salt salt) {
    return histories_.try_emplace(id, tokenizer_, shared_ ? &*shared_ : nullptr, salt)
        .first->second;
  }

  /// The started history of another choice of the same request, or null.
  const History* sibling_of(const Proposal& proposal) {
    for (auto& [id, entry] : histories_) {
      if (entry.request == proposal.params) return &entry.draft.history();
    }
    return nullptr;
  }

  /// Makes an offer for each proposal. Once begun, a history writes nothing that it shares with
  /// others, so the drafts can be made on any threads.
  void draft_from_history(std::span<const Proposal> proposals, const StepBudget& budget) {
    offers_.clear();
    begun_.clear();
    for (const Proposal& proposal : proposals) {
      offers_.push_back({{}, proposal.rows_per_token});
      begun_.push_back(nullptr);
      if (!uses_history(*proposal.params)) continue;
      ChoiceHistory& entry = history_of(proposal.id, proposal.salt);
      entry.draft.begin(proposal, entry.request != nullptr ? nullptr : sibling_of(proposal));
      entry.request = proposal.params;
      begun_.back() = &entry.draft;
    }
    pacer_.weigh(proposals, offers_, budget);
    // A draft goes on until its next token is too unlikely to pay for its row.
    constexpr int kRowsAhead = 4;
    const double least_chance =
        (budget.cost(kRowsAhead) / budget.cost(0) - 1) / kRowsAhead * budget.plain_rows();
    const auto draft = [&](std::size_t i, int thread) {
      if (begun_[i] == nullptr) return;
      offers_[i].tokens =
          begun_[i]->draft(least_chance / offers_[i].weight, required_length(proposals[i]),
                           scratch_[thread].features);
    };
    const bool may_share = pool_ && std::ranges::none_of(proposals, &Proposal::calls_user_code);
    if (may_share && pool_->try_for_each(proposals.size(), draft)) return;
    for (std::size_t i = 0; i < proposals.size(); ++i) draft(i, 0);
  }

  tokenizer::Tokenizer tokenizer_;
  std::shared_ptr<ThreadPool> pool_;
  bool has_trained_drafter_;
  CostModel costs_;
  Pacer pacer_;
  std::optional<SharedHistory> shared_;
  std::map<ChoiceId, ChoiceHistory> histories_;
  std::vector<ModelSource> sources_;

  // Scratch.
  Sizer sizer_;
  std::vector<ThreadScratch> scratch_;
  std::vector<RowSummary> summaries_;
  std::vector<Ranking> rankings_;
  std::vector<TopLogit> top_logits_;
  std::vector<Offer> offers_;
  std::vector<HistoryDraft*> begun_;  // for each proposal, or null
};

}  // namespace

std::unique_ptr<Drafter> make_drafter(model::Runner& target, tokenizer::Tokenizer tokenizer,
                                      Options options) {
  return std::make_unique<AutoDrafter>(target, std::move(tokenizer), std::move(options));
}

}  // namespace lockstep::drafting
