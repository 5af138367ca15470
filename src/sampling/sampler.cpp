#include "sampling/sampler.h"

#include <algorithm>
#include <bit>
#include <cassert>

#include "base/error.h"
#include "base/utf8.h"
#include "kernels/elementary.h"
#include "sampling/stages/truncation.h"

namespace lockstep::sampling {

/// What a request fixes for its sampler, prepared once and shared by every copy.
struct SamplerPlan {
  struct Bias {
    Token token;
    float amount;
  };

  SamplerPlan(const Params& params, tokenizer::Tokenizer vocabulary,
              std::span<const Token> prompt_tokens, const ExpiringBias& script);

  bool lists(Stage stage) const;

  tokenizer::Tokenizer tokenizer;
  ChainSettings settings;  ///< Before a script's offsets.
  std::vector<Stage> stages;
  std::vector<Bias> biases;
  std::vector<LogitProcessor> processors;

  std::vector<Token> prompt;  ///< Without media placeholders.
  std::optional<std::vector<Token>> penalty_prompt;
  std::optional<Token> unpenalised;
  std::optional<SequenceBreakers> breakers;  ///< If DRY can ever run.
  TokenLog::Reach reach = TokenLog::Reach::one_chunk;
  std::size_t context_size;

  std::size_t min_tokens;
  std::vector<Token> ends;   ///< The tokens that end the output, ascending.
  float repetition_penalty;  ///< 1 if there is none.

  int first_choice;
  float guidance_scale;
  float banned_bias;

  /// Whether a token far down a row can be drawn, or can change which one is.
  bool reads_whole_row = false;
};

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

std::vector<SamplerPlan::Bias> resolve_biases(const Params& params,
                                              const tokenizer::Tokenizer& tokenizer) {
  std::vector<SamplerPlan::Bias> biases;
  const auto add = [&](std::span<const Token> tokens, float amount) {
    for (const Token token : tokens) biases.push_back({token, amount});
  };
  for (const LogitBias& entry : *params.logit_bias) {
    if (const auto* text = std::get_if<std::string>(&entry.target)) {
      add(tokenizer.encode(*text, {.add_special = false}), entry.bias);
    } else {
      biases.push_back({std::get<Token>(entry.target), entry.bias});
    }
  }
  if (params.ignore_eos) add(tokenizer.end_tokens(), kRemoved);
  add(tokenizer.suppressed_tokens(), kRemoved);
  return biases;
}

std::vector<Token> resolve_penalty_prompt(const TextOrTokens& given,
                                          const tokenizer::Tokenizer& tokenizer) {
  if (const auto* text = std::get_if<std::string>(&given)) {
    return tokenizer.encode(*text, {.add_special = false});
  }
  std::vector<Token> tokens = std::get<std::vector<Token>>(given);
  std::erase_if(tokens,
                [&](Token token) { return static_cast<std::size_t>(token) >= tokenizer.size(); });
  return tokens;
}

// `convert` takes the logarithm of a probability to the value reported.
template <class Convert>
Probabilities report_softmax(Candidates& candidates, Token token, std::size_t top_count,
                             Convert convert) {
  const double highest = candidates.max();
  const double log_sum = exact::log(candidates.total());
  const auto value_at = [&](std::size_t slot) {
    return convert(candidates.logits()[slot] - highest - log_sum);
  };
  const auto slot = candidates.slot_of(token);
  Probabilities report{.value = slot ? value_at(*slot) : convert(kRemoved)};
  const std::span<const Rank> best = candidates.ranked(top_count);
  report.top.reserve(best.size());
  for (const Rank rank : best)
    report.top.push_back({candidates.token(rank_slot(rank)), value_at(rank_slot(rank))});
  return report;
}

}  // namespace

TokenLog::Chunk::~Chunk() {
  // Unlinks the chain in a loop, because destroying it recursively could overflow the stack.
  while (older.use_count() == 1) older = std::shared_ptr<Chunk>(older->older);
}

void TokenLog::push(Token token) {
  ring_[size_++ % kChunk] = token;
  if (reach_ == Reach::everything && size_ % kChunk == 0) {
    auto chunk = std::make_shared<Chunk>();
    chunk->tokens = ring_;
    chunk->older = std::move(full_);
    full_ = std::move(chunk);
  }
}

std::span<const Token> TokenLog::window(std::span<const Token> prompt, std::size_t count,
                                        std::vector<Token>& storage) const {
  assert(reach_ == Reach::everything || count <= kChunk);
  count = std::min(count, prompt.size() + size_);
  if (storage.size() < count) storage.resize(2 * count);
  std::size_t missing = count;
  const auto prepend = [&](std::span<const Token> tokens) {
    const std::size_t taken = std::min(missing, tokens.size());
    missing -= taken;
    std::copy(tokens.end() - taken, tokens.end(), storage.begin() + missing);
  };
  prepend(std::span(ring_).first(size_ % kChunk));
  if (reach_ == Reach::one_chunk && size_ >= kChunk)
    prepend(std::span(ring_).subspan(size_ % kChunk));
  for (const Chunk* chunk = full_.get(); chunk != nullptr && missing > 0;
       chunk = chunk->older.get()) {
    prepend(chunk->tokens);
  }
  prepend(prompt);
  return std::span(storage).first(count);
}

SamplerPlan::SamplerPlan(const Params& params, tokenizer::Tokenizer vocabulary,
                         std::span<const Token> prompt_tokens, const ExpiringBias& script)
    : tokenizer(std::move(vocabulary)),
      settings(chain_settings(params)),
      stages(running_order(*params.samplers)),
      biases(resolve_biases(params, tokenizer)),
      processors(params.logit_processors),
      prompt(prompt_tokens.begin(), prompt_tokens.end()),
      context_size(params.n_ctx > 0 ? *params.n_ctx : std::numeric_limits<int>::max()),
      min_tokens(params.min_tokens),
      ends(*params.stop_token_ids),
      repetition_penalty(params.repetition_penalty > 0 ? *params.repetition_penalty : 1),
      first_choice(params.choice_index),
      guidance_scale(params.cfg_scale),
      banned_bias(params.banned_bias) {
  std::erase_if(prompt, [](Token token) { return token < 0; });
  ends.insert(ends.end(), tokenizer.end_tokens().begin(), tokenizer.end_tokens().end());
  std::ranges::sort(ends);
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
  if (const auto& given = *params.penalty_prompt)
    penalty_prompt = resolve_penalty_prompt(*given, tokenizer);
  if (!params.penalize_nl) unpenalised = tokenizer.special().newline;
  if (lists(Stage::dry) && (settings.dry_multiplier != 0 || script.may_offset("dry_multiplier"))) {
    breakers.emplace(*params.dry_sequence_breakers, tokenizer);
  }
  const bool long_penalties = settings.repeat_last_n < 0 ||
                              settings.repeat_last_n > static_cast<int>(TokenLog::kChunk) ||
                              script.may_offset("repeat_last_n") || repetition_penalty != 1;
  if (long_penalties || breakers || !processors.empty()) reach = TokenLog::Reach::everything;

  const auto runs = [&](Stage stage) { return lists(stage) && is_on(stage, settings); };
  reads_whole_row = !params.expiring_logit_bias->empty() || settings.mirostat != 0 ||
                    runs(Stage::top_n_sigma) || runs(Stage::adaptive_p) || runs(Stage::infill) ||
                    std::ranges::any_of(biases, [](const Bias& bias) { return bias.amount > 0; });
}

bool SamplerPlan::lists(Stage stage) const {
  return std::find(stages.begin(), stages.end(), stage) != stages.end();
}

Sampler::Sampler(const Params& params, const tokenizer::Tokenizer& tokenizer,
                 std::span<const Token> prompt, std::unique_ptr<Constraint> constraint)
    : script_(*params.expiring_logit_bias, tokenizer),
      plan_(std::make_shared<SamplerPlan>(params, tokenizer, prompt, script_)),
      generated_(plan_->reach),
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

bool Sampler::is_end(Token token) const { return std::ranges::binary_search(plan_->ends, token); }

std::optional<Token> Sampler::gather(std::span<const float> logits, Workspace& workspace,
                                     std::span<const float> negative_logits) const {
  Candidates& candidates = workspace.candidates;
  candidates.reset(logits);
  if (const std::span<const Token> forced = budget_.forced();
      !forced.empty() && static_cast<std::size_t>(forced[0]) < logits.size() && allows(forced[0])) {
    candidates.keep(forced.first(1));
    candidates.edit_logits()[0] = 0;
    return forced[0];
  }
  prepare(negative_logits, workspace);
  return std::nullopt;
}

Pick Sampler::sample(std::span<const float> logits, Workspace& workspace,
                     std::span<const float> negative_logits) const {
  if (const auto forced = gather(logits, workspace, negative_logits)) return {*forced};
  const ChainSettings settings = script_.offset(plan_->settings);
  const Pick pick = settings.mirostat != 0 ? draw_with_mirostat(settings, workspace)
                                           : draw_with_stages(settings, workspace);
  workspace.candidates.own_logits();
  return pick;
}

// Applies all that comes before the stages. Guidance needs the softmax of whole rows, so it comes
// before the mask. The result is the same as if the mask came first.
void Sampler::prepare(std::span<const float> negative_logits, Workspace& workspace) const {
  Candidates& candidates = workspace.candidates;
  if (guided() && !negative_logits.empty()) {
    workspace.other.reset(negative_logits);
    apply_guidance(candidates, workspace.other, plan_->guidance_scale);
  }
  const bool masked = masking();
  if (masked) {
    fill_mask(candidates.logits().size(), workspace);
    apply_mask(workspace.mask, candidates.edit_logits());
  }
  apply_biases(workspace);
  if (!plan_->processors.empty()) {
    const auto tokens = generated_.window(plan_->prompt, SIZE_MAX, workspace.window);
    for (const LogitProcessor& processor : plan_->processors)
      processor(tokens, candidates.edit_logits());
    if (masked) apply_mask(workspace.mask, candidates.edit_logits());
  }
  candidates.max();  // Refuses a NaN before a stage can drop it unseen.
}

void Sampler::fill_mask(std::size_t row_size, Workspace& workspace) const {
  workspace.mask.resize(mask_words(std::max(row_size, plan_->tokenizer.size())));
  constraint_->fill_mask(workspace.mask);
}

void Sampler::apply_biases(Workspace& workspace) const {
  Candidates& candidates = workspace.candidates;
  for (const SamplerPlan::Bias& bias : plan_->biases) candidates.add(bias.token, bias.amount);
  script_.add_biases(candidates);
  for (const Token token : bans_) candidates.add(token, plan_->banned_bias);
  if (generated_.size() < plan_->min_tokens) hold_back_ends(workspace);
  if (plan_->repetition_penalty != 1) {
    apply_penalties(candidates, window(plan_->prompt, -1, workspace),
                    {.repeat_penalty = plan_->repetition_penalty}, std::nullopt,
                    workspace.repetition);
  }
}

Pick Sampler::guess(const PartialRow& row, Workspace& workspace) const {
  make_shortlist(row, workspace);
  if (!plan_->reads_whole_row && plan_->processors.empty() && budget_.forced().empty()) {
    workspace.candidates.reset(workspace.shortlist);
    apply_biases(workspace);
    workspace.candidates.max();  // Refuses a shortlist that the biases have emptied.
    return draw_with_stages(plan_->settings, workspace);
  }
  std::vector<float>& whole = workspace.whole_row;
  whole.assign(row.whole_size, kRemoved);
  for (std::size_t slot = 0; slot < row.logits.size(); ++slot) {
    if (const std::size_t id = row.token(slot); id < whole.size()) whole[id] = row.logits[slot];
  }
  return sample(whole, workspace);
}

void Sampler::make_shortlist(const PartialRow& row, Workspace& workspace) const {
  // These are beside the `top_k` best, since biases and penalties may push some of those out.
  constexpr int kSpare = 24;
  constexpr int kWithoutTopK = 104;
  constexpr int kLargestTopK = 1000;
  Candidates& allowed = workspace.other;
  allowed.reset(row.logits);
  allowed.max();  // Refuses a NaN, which cannot be ranked.
  if (masking()) {
    fill_mask(std::max(row.logits.size(), row.whole_size), workspace);
    const std::span<float> logits = allowed.edit_logits();
    if (row.tokens.empty()) apply_mask(workspace.mask, logits);
    for (std::size_t slot = 0; slot < row.tokens.size(); ++slot) {
      if (!mask_allows(workspace.mask, row.tokens[slot])) logits[slot] = kRemoved;
    }
  }
  const int top_k = plan_->settings.top_k;
  const int count = (top_k > 0 ? std::min(top_k, kLargestTopK) : kWithoutTopK) + kSpare;
  workspace.shortlist.clear();
  for (const std::int32_t slot : allowed.best(count)) {
    if (static_cast<std::size_t>(row.token(slot)) >= row.whole_size) continue;
    workspace.shortlist.push_back({row.token(slot), row.logits[slot]});
  }
  std::ranges::sort(workspace.shortlist, {}, &TokenValue::token);
}

// A constraint whose text is complete leaves only end tokens, and then one of them must be drawn.
void Sampler::hold_back_ends(Workspace& workspace) const {
  const std::span<const float> logits = workspace.candidates.logits();
  for (std::size_t slot = 0; slot < logits.size(); ++slot) {
    if (logits[slot] == kRemoved || is_end(workspace.candidates.token(slot))) continue;
    for (const Token token : plan_->ends) workspace.candidates.add(token, kRemoved);
    return;
  }
}

std::span<const Token> Sampler::window(std::span<const Token> prompt, int length,
                                       Workspace& workspace) const {
  return generated_.window(prompt, length < 0 ? plan_->context_size : length, workspace.window);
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
  constexpr float kFarthestLogit = 30;  // adaptive-p ignores tokens further below the best
  if (early.logits()[token] < early.max() - kFarthestLogit) return {token};
  return {token, probability_at(early, token)};
}

void Sampler::accept(const Pick& pick) {
  // A lazy constraint that has not fired is not shown the reasoning, only its end tag.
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
  if (pick.token >= 0) generated_.push(pick.token);
  noise_.advance(pick.token);
  bans_.clear();
}

std::vector<Token> Sampler::forced_tokens(std::size_t max_count) const {
  std::vector<Token> tokens(budget_.forced().begin(), budget_.forced().end());
  if (tokens.empty() && masking()) {
    constexpr std::size_t kBytesPerToken = 8;
    std::vector<Token> storage;
    std::string recent;
    for (const Token token : generated_.window({}, TokenLog::kChunk, storage))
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
  plan->reach = TokenLog::Reach::everything;
  generated_ = TokenLog(plan->reach);
  plan_ = std::move(plan);
}

void Sampler::ban(Token token) {
  if (!is_banned(token)) bans_.push_back(token);
}

bool Sampler::is_banned(Token token) const {
  return std::find(bans_.begin(), bans_.end(), token) != bans_.end();
}

Probabilities raw_logprobs(std::span<const float> logits, Token token, std::size_t top_count,
                           Workspace& workspace) {
  workspace.other.reset(logits);
  Probabilities report = report_softmax(workspace.other, token, top_count, saturate);
  for (std::size_t id = 0; id < logits.size() && report.top.size() < top_count; ++id) {
    if (logits[id] == kRemoved) report.top.push_back({static_cast<Token>(id), kLowestLogit});
  }
  return report;
}

Probabilities final_probabilities(Token token, std::size_t top_count, Workspace& workspace) {
  return report_softmax(workspace.candidates, token, top_count,
                        [](double logprob) { return static_cast<float>(exact::exp(logprob)); });
}

}  // namespace lockstep::sampling
