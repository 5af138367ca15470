#include "engine/loop/admission.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"
#include "base/float_mode.h"
#include "base/log.h"
#include "options/tables.h"
#include "sampling/ban_queue.h"

namespace lockstep::engine {
namespace {

/// The step loop must be able to feed such a chunk at once, and the prompt's last token by itself.
void check_whole_chunk(const model::PlacedChunk& placed, int prompt_length,
                       const model::Capabilities& caps) {
  if (const int rows = placed.end() - placed.start; rows > caps.max_step_tokens) {
    fail(ErrorKind::limit_exceeded,
         "the model must read an image's {} tokens in one step, and batch_size (-b) is {}", rows,
         caps.max_step_tokens);
  }
  if (placed.end() == prompt_length) {
    fail(ErrorKind::invalid_argument, "this model needs a token after the prompt's last image");
  }
}

/// Finds the position of each image or sound in the prompt. Every media token must belong to one.
std::vector<model::PlacedChunk> place_chunks(const PinnedRequest& request,
                                             const Submission& submission, model::Salt salt,
                                             const model::Capabilities& caps) {
  const std::span<const Token> prompt = request.prompt;
  std::vector<model::PlacedChunk> placed;
  for (int at = 0; at < count(prompt); ++at) {
    if (!is_media(prompt[at])) continue;
    if (placed.size() == submission.media.size() ||
        !starts_with(prompt.subspan(at), submission.media[placed.size()]->tokens())) {
      fail(ErrorKind::invalid_argument,
           "the prompt's token at position {} stands for an image or a sound that is not given, or "
           "is from another projector",
           at);
    }
    const std::shared_ptr<const model::MediaChunk>& chunk = submission.media[placed.size()];
    const bool whole = caps.reads_chunks && !chunk->layout().causal;
    placed.push_back(model::PlacedChunk{at, chunk, salt, whole});
    if (whole) check_whole_chunk(placed.back(), count(prompt), caps);
    at = placed.back().end() - 1;
  }
  if (placed.size() < submission.media.size()) {
    fail(ErrorKind::invalid_argument,
         "an image or a sound is given that has no place in the prompt");
  }
  if (!placed.empty() && request.params.prompt_logprobs >= 0) {
    fail(ErrorKind::unsupported, "a prompt with an image or a sound has no prompt_logprobs");
  }
  return placed;
}

}  // namespace

PromptTooLong::PromptTooLong(std::string_view name, std::size_t prompt_tokens, int capacity,
                             Count count)
    : Error(
          ErrorKind::limit_exceeded,
          fmt::format("{} has {}{} tokens, but the context holds {}, and the answer needs at least "
                      "one of them; shorten it, raise the context size (-c), or let a text be "
                      "trimmed (trim_prompt, --trim-prompt)",
                      name, count == Count::at_least ? "at least " : "", prompt_tokens, capacity)),
      tokens(prompt_tokens),
      context_length(capacity) {}

tokenizer::TokenBudget prompt_budget(const Params& params, std::string_view name) {
  // Trimming keeps the end of a prompt, and where it cuts depends on the exact length.
  if (params.trim_prompt || params.ctx_shift) return {};
  const int capacity = params.n_ctx;
  return tokenizer::TokenBudget::refusing(capacity, [name, capacity](std::size_t least_tokens) {
    throw PromptTooLong(name, least_tokens, capacity, PromptTooLong::Count::at_least);
  });
}

bool fit_prompt(std::vector<Token>& prompt, const Params& params, std::string_view name) {
  const std::ptrdiff_t length = std::ssize(prompt);
  if (length < params.n_ctx) return false;
  if ((!params.trim_prompt && !params.ctx_shift) || std::ranges::any_of(prompt, is_media)) {
    throw PromptTooLong(name, length, params.n_ctx);
  }
  const int keep = protected_tokens(params, prompt.size());
  const int block = (params.n_ctx - keep) / 2;
  const std::ptrdiff_t removed = (length - keep - block) / block * block;
  prompt.erase(prompt.begin() + keep, prompt.begin() + keep + removed);
  return true;
}

Choices Admission::admit(PinnedRequest request, Submission submission) const {
  const WarningCollector collector;
  const Params& params = request.params;
  if (request.prompt.empty()) fail(ErrorKind::invalid_argument, "the prompt has no tokens");
  check_text_tokens(request.prompt, "the prompt");
  check_tokens(*params.stop_token_ids, "stop_token_ids");
  AdapterMix mix = adapters_.mix(*params.lora);
  const model::Salt salt =
      mix.salted(model::add_to_salt(model::kNoSalt, "tenant", submission.tenant));
  std::vector<model::PlacedChunk> media = place_chunks(request, submission, salt, caps_);
  bool trimmed = fit_prompt(request.prompt, params, "the prompt");
  if (std::ssize(submission.known_tokens) > params.n_choices) {
    fail(ErrorKind::invalid_argument, "there are known tokens for {} choices, but n is {}",
         submission.known_tokens.size(), *params.n_choices);
  }
  submission.known_tokens.resize(params.n_choices);
  for (const auto& known : submission.known_tokens) check_tokens(known, "the known output");

  const sampling::Sampler sampler = make_sampler(params, request.prompt, submission.tenant);
  std::vector<Token> negative;
  if (sampler.guided()) {
    negative = negative_prompt(params);
    trimmed |= fit_prompt(negative, params, "the negative prompt");
  }

  Result result = {.choices = std::vector<Completion>(params.n_choices),
                   .prompt = request.prompt,
                   .seed = params.seed,
                   .context_length = params.n_ctx,
                   .exact = caps_.exact,
                   .warnings = collector.warnings()};
  const auto job = std::make_shared<const Job>(Job{
      .params = params,
      .salt = salt,
      .adapters = std::move(mix.scales),
      .tokenizer = tokenizer_,
      .renderer = TokenRenderer(tokenizer_, params),
      .stops = text::StopMatcher(*params.stop),
      .bans = sampling::BanQueue(params),
      .reasoning_is_parsed = request.reasoning_is_parsed,
      .trimmed = trimmed,
      .is_question = submission.is_question,
      .calls_user_code = !params.logit_processors.empty() || grammars_.uses_added_engine(params),
      .known_tokens = std::move(submission.known_tokens),
      .media = std::move(media),
      .channel = std::make_shared<Channel>(std::move(result), expected_tokens(params))});

  std::vector<ContextWindow> windows;
  windows.emplace_back(std::move(request.prompt), params);
  if (sampler.guided()) windows.emplace_back(std::move(negative), params);
  for (ContextWindow& window : windows) window.reserve(expected_tokens(params));
  const bool anchored = !caps_.cuts_anywhere && sampling::bans_text(params);

  Choices choices;
  for (int index = 0; index < params.n_choices; ++index) {
    std::vector<Track> tracks;
    for (const ContextWindow& window : windows) {
      tracks.emplace_back(window, salt, anchored, tracks.empty() ? &job->media : nullptr);
    }
    choices.push_back(std::make_unique<Choice>(job, index, std::move(tracks), sampler));
  }
  return choices;
}

void Admission::pin(Params& params) const {
  params.validate();
  options::pin_seed(params);
  if (std::vector<LoraScale> scales = adapters_.pin(*params.lora); !scales.empty()) {
    params.lora = std::move(scales);
  }
  if (params.n_ctx > caps_.context_length) {
    fail(ErrorKind::limit_exceeded, "n_ctx is {}, but the engine's context holds {} tokens",
         *params.n_ctx, caps_.context_length);
  }
  if (params.n_ctx == 0) params.n_ctx = caps_.context_length;
}

sampling::Sampler Admission::make_sampler(const Params& pinned, std::span<const Token> prompt,
                                          std::string_view tenant) const {
  const FloatMode float_mode;
  return {pinned, tokenizer_, prompt, grammars_.for_request(pinned, tenant)};
}

void Admission::check_tokens(std::span<const Token> tokens, std::string_view name) const {
  for (const Token& token : tokens) check_token(token, &token - tokens.data(), name);
}

void Admission::check_text_tokens(std::span<const Token> tokens, std::string_view name) const {
  for (const Token& token : tokens) {
    if (!is_media(token)) check_token(token, &token - tokens.data(), name);
  }
}

void Admission::check_token(Token token, std::ptrdiff_t position, std::string_view name) const {
  if (token < 0 || token >= caps_.vocabulary_size) {
    fail(ErrorKind::invalid_argument, "{} has token {} at position {}; expected 0 to {}", name,
         token, position, caps_.vocabulary_size - 1);
  }
}

std::vector<Token> Admission::negative_prompt(const Params& params) const {
  if (std::min(caps_.max_step_tokens, caps_.max_step_outputs) < 2) {
    fail(ErrorKind::unsupported, "cfg_scale needs a batch of at least 2 tokens");
  }
  tokenizer::TokenBudget budget = prompt_budget(params, "the negative prompt");
  std::vector<Token> tokens = tokenizer_.encode(*params.cfg_negative_prompt, {.budget = &budget});
  if (tokens.empty()) {
    fail(ErrorKind::invalid_argument,
         "cfg_scale needs a cfg_negative_prompt, since this model starts a text with no token");
  }
  check_tokens(tokens, "the negative prompt");
  return tokens;
}

}  // namespace lockstep::engine
