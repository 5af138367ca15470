#include "sampling/sampler.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/utf8.h"
#include "kernels/elementary.h"
#include "sampling/sampler_plan.h"
#include "sampling/stages/infill.h"
#include "sampling/stages/tail_free.h"
#include "sampling/stages/truncation.h"

namespace lockstep::sampling {
namespace {

void apply_mask(std::span<const std::uint64_t> mask, std::span<float> logits) {
  for (std::size_t start = 0; start < logits.size(); start += 64) {
    const std::span<float> run =
        logits.subspan(start, std::min<std::size_t>(64, logits.size() - start));
    const std::uint64_t allowed = mask[start / 64];
    if (allowed == 0) {
      std::fill(run.begin(), run.end(), kRemoved);
      continue;
    }
    for (std::uint64_t forbidden = ~allowed; forbidden != 0; forbidden &= forbidden - 1) {
      const auto bit = static_cast<std::size_t>(std::countr_zero(forbidden));
      if (bit < run.size()) run[bit] = kRemoved;
    }
  }
}

void apply_guidance(Candidates& candidates, Candidates& negative, double scale) {
  if (negative.logits().size() != candidates.logits().size()) {
    fail(ErrorKind::invalid_argument, "the negative row has {} logits; expected {}",
         negative.logits().size(), candidates.logits().size());
  }
  const double main_total = candidates.log_total();
  const double negative_total = negative.log_total();
  const std::span<const float> negative_logits = negative.logits();
  const std::span<float> logits = candidates.edit_logits();
  for (std::size_t i = 0; i < logits.size(); ++i) {
    if (logits[i] == kRemoved) continue;
    const double base = std::max(negative_logits[i], kLowestLogit) - negative_total;
    logits[i] = saturate(base + scale * (logits[i] - main_total - base));
  }
}

float probability_at(Candidates& candidates, std::size_t slot) {
  const double offset = double{candidates.logits()[slot]} - candidates.max();
  return static_cast<float>(exact::exp(offset) / candidates.total());
}

// encode() finds added tokens, but some vocabularies make it put a space in front.
std::vector<Token> encode_forced(const tokenizer::Tokenizer& tokenizer, std::string_view text) {
  std::vector<Token> tokens = tokenizer.encode(text, {.add_special = false});
  std::string spelt;
  for (const Token token : tokens) spelt += tokenizer.piece(token);
  return spelt == text ? tokens : tokenizer.encode_continuation(text);
}

}  // namespace

Sampler::Sampler(const Params& params, const tokenizer::Tokenizer& tokenizer,
                 std::span<const Token> prompt, std::unique_ptr<Constraint> constraint)
    : script_(*params.expiring_logit_bias, tokenizer),
      plan_(std::make_shared<SamplerPlan>(params, tokenizer, prompt, script_)),
      history_(plan_->reach),
      constraint_(std::move(constraint)),
      budget_(params, tokenizer) {
  noise_.set_seed(params.seed);
  set_choice(0);
  for (const Token token : prompt) noise_.advance(token);
}

void Sampler::set_choice(int index) {
  noise_.set_choice(std::int64_t{plan_->first_choice} + index);
}

bool Sampler::guided() const { return plan_->guidance_scale > 1; }

Pick Sampler::sample(std::span<const float> logits, Workspace& workspace,
                     std::span<const float> negative_logits) const {
  Candidates& candidates = workspace.candidates;
  candidates.reset(logits);
  if (const std::span<const Token> forced = budget_.forced();
      !forced.empty() && static_cast<std::size_t>(forced[0]) < logits.size() && allows(forced[0])) {
    candidates.keep(forced.first(1));
    candidates.edit_logits()[0] = 0;
    return {forced[0]};
  }
  prepare(negative_logits, workspace);
  const ChainSettings settings = script_.offset(plan_->settings);
  const Pick pick = settings.mirostat != 0 ? draw_with_mirostat(settings, workspace)
                                           : draw_with_stages(settings, workspace);
  candidates.own_logits();
  return pick;
}

// Everything before the stages. Guidance needs the whole rows' softmax, so the mask follows it; the
// result is that of masking first.
void Sampler::prepare(std::span<const float> negative_logits, Workspace& workspace) const {
  Candidates& candidates = workspace.candidates;
  if (guided() && !negative_logits.empty()) {
    workspace.other.reset(negative_logits);
    apply_guidance(candidates, workspace.other, plan_->guidance_scale);
  }
  const bool masked = masking();
  if (masked) {
    workspace.mask.resize(
        mask_words(std::max(candidates.logits().size(), plan_->tokenizer.size())));
    constraint_->fill_mask(workspace.mask);
    apply_mask(workspace.mask, candidates.edit_logits());
  }
  for (const SamplerPlan::Bias& bias : plan_->biases) candidates.add(bias.token, bias.amount);
  script_.add_biases(candidates);
  for (const Token token : bans_) candidates.add(token, plan_->banned_bias);
  if (!plan_->processors.empty()) {
    const auto tokens = history_.window(plan_->prompt, SIZE_MAX, workspace.window);
    for (const LogitProcessor& processor : plan_->processors)
      processor(tokens, candidates.edit_logits());
    if (masked) apply_mask(workspace.mask, candidates.edit_logits());
  }
  candidates.max();  // Refuses a NaN before a stage can drop it unseen.
}

std::span<const Token> Sampler::window(std::span<const Token> prompt, int length,
                                       Workspace& workspace) const {
  return history_.window(prompt, length < 0 ? plan_->context_size : length, workspace.window);
}

void Sampler::penalise(Candidates& candidates, const ChainSettings& settings,
                       Workspace& workspace) const {
  const auto& prompt = plan_->penalty_prompt ? *plan_->penalty_prompt : plan_->prompt;
  apply_penalties(candidates, window(prompt, settings.repeat_last_n, workspace), settings,
                  plan_->unpenalised, workspace.repetition);
}

void Sampler::run_stage(Stage stage, const ChainSettings& settings, Workspace& workspace) const {
  Candidates& candidates = workspace.candidates;
  const auto min_keep = static_cast<std::size_t>(std::max(1, settings.min_keep));
  switch (stage) {
    case Stage::penalties: return penalise(candidates, settings, workspace);
    case Stage::dry:
      if (!plan_->breakers) return;
      return apply_dry(candidates, window(plan_->prompt, settings.dry_penalty_last_n, workspace),
                       settings, *plan_->breakers, workspace.repetition);
    case Stage::top_n_sigma: return keep_top_n_sigma(candidates, settings.top_n_sigma);
    case Stage::top_k: return candidates.keep_best(settings.top_k);
    case Stage::tfs_z:
      return keep_tail_free(candidates, settings.tfs_z, min_keep, workspace.sort_keys);
    case Stage::typ_p:
      return keep_typical(candidates, settings.typical_p, min_keep, workspace.typicality);
    case Stage::top_p: return keep_top_p(candidates, settings.top_p, min_keep);
    case Stage::min_p: return keep_min_p(candidates, settings.min_p, min_keep);
    case Stage::xtc:
      if (noise_.uniform(Noise::Stream::xtc) > settings.xtc_probability) return;
      return exclude_top_choices(candidates, settings.xtc_threshold, min_keep);
    case Stage::temperature:
      if (settings.dynatemp_range <= 0) return apply_temperature(candidates, settings.temperature);
      return apply_dynamic_temperature(candidates, settings.temperature, settings.dynatemp_range,
                                       settings.dynatemp_exponent);
    case Stage::adaptive_p: return adaptive_.reshape(candidates, settings, workspace.probabilities);
    case Stage::infill: return keep_for_infill(candidates, plan_->tokenizer, workspace.infill_end);
  }
}

Pick Sampler::draw_with_mirostat(const ChainSettings& settings, Workspace& workspace) const {
  Candidates& candidates = workspace.candidates;
  const std::size_t vocabulary_size = candidates.logits().size();
  apply_temperature(candidates, settings.temperature);
  mirostat_.truncate(candidates, settings, vocabulary_size);
  const std::size_t slot = noise_.draw(candidates);
  return {candidates.token(slot), probability_at(candidates, slot)};
}

Pick Sampler::draw_with_stages(const ChainSettings& settings, Workspace& workspace) const {
  Candidates& candidates = workspace.candidates;
  Candidates& early = workspace.other;
  const bool adaptive = is_on(Stage::adaptive_p, settings) && plan_->lists(Stage::adaptive_p);
  if (adaptive && !settings.adaptive_updt_w_cur) {
    early.reset(candidates.logits());
    early.own_logits();
    if (is_on(Stage::penalties, settings) && plan_->lists(Stage::penalties))
      penalise(early, settings, workspace);
  }
  workspace.infill_end = allowed_infill_end(candidates, plan_->tokenizer);
  for (const Stage stage : plan_->stages) {
    if (is_on(stage, settings)) run_stage(stage, settings, workspace);
  }
  const std::size_t slot = noise_.draw(candidates);
  const Token token = candidates.token(slot);
  if (!adaptive) return {token};
  if (settings.adaptive_updt_w_cur) return {token, workspace.probabilities[slot]};
  constexpr float kFarthestLogit = 30;  // below the best, for a token to be learnt from
  if (early.logits()[token] < early.max() - kFarthestLogit) return {token};
  return {token, probability_at(early, token)};
}

void Sampler::accept(const Pick& pick) {
  // A lazy constraint that has not fired sleeps through reasoning, and then sees the end tag.
  const bool asleep = constraint_ && budget_.open() && !constraint_->active();
  if (constraint_ && !asleep) constraint_->accept(pick.token);
  const std::string_view piece = plan_->tokenizer.piece(pick.token);
  const std::span<const Token> end_tag = budget_.accept(pick.token, piece);
  if (asleep) {
    for (const Token token : end_tag) constraint_->accept(token);
  }
  if (pick.feedback >= 0) {
    const ChainSettings settings = script_.offset(plan_->settings);
    if (settings.mirostat != 0) {
      mirostat_.learn(pick.feedback, settings);
    } else {
      adaptive_.learn(pick.feedback, settings);
    }
  }
  script_.accept(piece);
  if (pick.token >= 0) history_.push(pick.token);
  noise_.advance(pick.token);
  bans_.clear();
}

std::vector<Token> Sampler::forced_tokens(std::size_t max_count) const {
  std::vector<Token> tokens(budget_.forced().begin(), budget_.forced().end());
  if (tokens.empty() && masking()) {
    constexpr std::size_t kBytesPerToken = 8;
    std::vector<Token> storage;
    std::string recent;
    for (const Token token : history_.window({}, History::kBlock, storage))
      recent += plan_->tokenizer.piece(token);
    std::string text = constraint_->likely_bytes(recent, max_count * kBytesPerToken);
    text.resize(valid_utf8_length(text));
    tokens = encode_forced(plan_->tokenizer, text);
  }
  tokens.resize(std::min(tokens.size(), max_count));
  return tokens;
}

void Sampler::add_processor(LogitProcessor processor) {
  auto plan = std::make_shared<SamplerPlan>(*plan_);
  plan->processors.push_back(std::move(processor));
  plan->reach = History::Reach::everything;
  history_ = History(plan->reach);
  plan_ = std::move(plan);
}

void Sampler::ban(Token token) {
  if (!is_banned(token)) bans_.push_back(token);
}

bool Sampler::is_banned(Token token) const {
  return std::find(bans_.begin(), bans_.end(), token) != bans_.end();
}

}  // namespace lockstep::sampling
