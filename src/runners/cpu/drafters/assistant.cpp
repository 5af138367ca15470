// Executes a model::Assistant.
//
// Its only state is the hidden state of the last token. It keeps those that a step returns, since a
// draft always follows a row of logits, and the target then need not finish a prompt's other rows.

#include <algorithm>
#include <numeric>

#include "runners/cpu/drafters/target_states.h"

namespace lockstep::cpu {
namespace {

class AssistantDrafter final : public DrafterKind {
 public:
  AssistantDrafter(const DrafterParts& parts, const model::Assistant& assistant)
      : network_(parts.network),
        target_(parts.target),
        target_width_(parts.plan.target->width),
        max_outputs_(parts.plan.options.max_step_outputs),
        merge_(parts.plan.weights.add(assistant.merge)),
        widen_(parts.plan.weights.add(assistant.widen)),
        centroids_(parts.plan.weights.add(assistant.centroids)),
        active_runs_(centroids_.rows > 0 ? assistant.active_centroids : 0),
        run_rows_(centroids_.rows > 0 ? network_.head().rows / centroids_.rows : 0),
        tokens_(parts.tokens),
        carried_(parts.plan, target_width_) {}

  // The network's own figure has room for the logits.
  std::size_t scratch_bytes(std::size_t rows) const override {
    return Rows::bytes(rows, 2 * target_width_) + Input::bytes(rows, 2 * target_width_) +
           2 * Rows::bytes(rows, target_width_) + 2 * Input::bytes(rows, merge_.rows) +
           Rows::bytes(1, centroids_.rows) + Scratch::bytes<std::size_t>(centroids_.rows) +
           Scratch::bytes<Token>(max_outputs_ * active_runs_ * run_rows_);
  }

  model::StepOutput step(Pass own, Pass target) const override {
    const model::StepOutput output = target_.decode(target, std::nullopt);
    std::size_t row = 0;
    for (const FeedRows& feed : own.feeds) {
      for (int i = 0; i < feed.feed->outputs; ++i) {
        carried_.keep(feed, feed.first_output + i, output.hidden(row++).data());
      }
    }
    return output;
  }

  model::StepOutput draft(Pass own, const Matrix& head) const override {
    const Rows x = network_.start(own, /*stays=*/true);
    const Rows pairs = own.scratch.take_rows(x.count, 2 * target_width_);
    const Rows first_halves = pairs.columns(0, target_width_);
    network_.embed(own, first_halves);
    const Input paired(own, pairs, [&](std::size_t row) {
      carried_.copy_previous(own.feeds[row], 0, {}, pairs[row] + target_width_);
    });
    project(own, paired, {{merge_, {x}}});
    for (const Residual& block : network_.blocks()) block.add_to(own, x);
    network_.normalise(own, x);
    project(own, Input(own, x), {{widen_, {first_halves}}});
    carried_.keep(own, first_halves);
    return active_runs_ > 0 ? read_best_runs(own, x) : network_.read_outputs(own, x, head);
  }

 private:
  model::StepOutput read_best_runs(const Pass& own, Rows x) const {
    std::size_t outputs = 0;
    for (const FeedRows& feed : own.feeds) outputs += feed.feed->outputs;
    const Rows logits = own.scratch.take_rows(outputs, active_runs_ * run_rows_);
    const std::span<Token> tokens = own.scratch.take<Token>(outputs * logits.width);
    for (std::size_t row = 0, out = 0; row < x.count; ++row) {
      if (own.feeds[row].feed->outputs == 0) continue;
      score_best_runs(own, x.rows(row, 1), logits[out], &tokens[out * logits.width]);
      ++out;
    }
    network_.finish_logits(own, logits);
    return {.all_logits = {logits.data, outputs * logits.stride},
            .stride = logits.stride,
            .vocabulary_size = logits.width,
            .all_tokens = tokens,
            .token_stride = logits.width};
  }

  /// Multiplies one row by only those panels of the head that its best runs reach into.
  void score_best_runs(const Pass& own, Rows row, float* logits, Token* tokens) const {
    constexpr std::size_t panel_rows = kernels::kPanelRows;
    const Scratch::Scope scope(own.scratch);
    const Input input(own, row);
    const Rows scores = own.scratch.take_rows(1, centroids_.rows);
    project(own, input, {{centroids_, {scores}}});
    const std::span<std::size_t> runs = own.scratch.take<std::size_t>(centroids_.rows);
    std::iota(runs.begin(), runs.end(), 0);
    std::partial_sort(runs.begin(), runs.begin() + static_cast<std::ptrdiff_t>(active_runs_),
                      runs.end(),
                      [&](std::size_t a, std::size_t b) { return scores[0][a] > scores[0][b]; });
    own.pool.for_each(active_runs_, [&](std::size_t rank, int) {
      alignas(kernels::kCacheLine) float tile[panel_rows];
      for (std::size_t i = 0; i < run_rows_; ++i) {
        const std::size_t at = runs[rank] * run_rows_ + i;
        if (i == 0 || at % panel_rows == 0)
          input.multiply(network_.head(), at / panel_rows, 0, tile);
        logits[rank * run_rows_ + i] = tile[at % panel_rows];
        tokens[rank * run_rows_ + i] = tokens_.empty() ? static_cast<Token>(at) : tokens_[at];
      }
    });
  }

  const Network& network_;
  const Network& target_;
  std::size_t target_width_;
  std::size_t max_outputs_;
  const Matrix& merge_;
  const Matrix& widen_;
  const Matrix& centroids_;
  std::size_t active_runs_;
  std::size_t run_rows_;
  std::span<const Token> tokens_;
  CarriedRows carried_;
};

}  // namespace

std::unique_ptr<DrafterKind> make_kind(const DrafterParts& parts,
                                       const model::Assistant& assistant) {
  return std::make_unique<AssistantDrafter>(parts, assistant);
}

}  // namespace lockstep::cpu
