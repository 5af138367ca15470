#include "engine/admission.h"

#include "base/error.h"
#include "base/float_mode.h"
#include "sampling/ban_queue.h"
#include "sampling/param_table.h"

namespace lockstep::engine {

Choices Admission::admit(Request request) const {
  Params& params = request.params;
  pin(params);
  if (request.prompt.empty()) fail(ErrorKind::invalid_argument, "the prompt has no tokens");
  check_tokens(request.prompt, "the prompt");
  bool trimmed = fit_prompt(request.prompt, params, "the prompt");
  if (std::ssize(request.known_tokens) > params.n_choices) {
    fail(ErrorKind::invalid_argument, "there are known tokens for {} choices, but n is {}",
         request.known_tokens.size(), *params.n_choices);
  }
  request.known_tokens.resize(params.n_choices);
  for (const auto& known : request.known_tokens) check_tokens(known, "the known output");

  const sampling::Sampler sampler = make_sampler(params, request.prompt);
  std::vector<Token> negative;
  if (sampler.guided()) {
    negative = negative_prompt(params);
    trimmed |= fit_prompt(negative, params, "the negative prompt");
  }

  Result result = {.choices = std::vector<Completion>(params.n_choices),
                   .prompt = request.prompt,
                   .seed = params.seed,
                   .context_length = params.n_ctx,
                   .exact = caps_.exact};
  const auto job = std::make_shared<const Job>(
      Job{.params = params,
          .tokenizer = tokenizer_,
          .renderer = TokenRenderer(tokenizer_, params),
          .stops = text::StopMatcher(*params.stop),
          .reasoning_is_parsed = request.reasoning_is_parsed,
          .trimmed = trimmed,
          .known_tokens = std::move(request.known_tokens),
          .channel = std::make_shared<Channel>(std::move(result), expected_tokens(params))});

  Choices choices;
  for (int index = 0; index < params.n_choices; ++index) {
    std::vector<Track> tracks;
    tracks.push_back(make_track(request.prompt, params));
    if (sampler.guided()) tracks.push_back(make_track(negative, params));
    choices.push_back(std::make_unique<Choice>(job, index, std::move(tracks), sampler));
  }
  return choices;
}

void Admission::pin(Params& params) const {
  params.validate();
  sampling::pin_seed(params);
  if (params.n_ctx > caps_.context_length) {
    fail(ErrorKind::limit_exceeded, "n_ctx is {}, but the engine's context holds {} tokens",
         *params.n_ctx, caps_.context_length);
  }
  if (params.n_ctx == 0) params.n_ctx = caps_.context_length;
}

sampling::Sampler Admission::make_sampler(const Params& pinned,
                                          std::span<const Token> prompt) const {
  const FloatMode float_mode;
  return {pinned, tokenizer_, prompt, grammars_.for_request(pinned)};
}

void Admission::check_tokens(std::span<const Token> tokens, std::string_view name) const {
  for (const Token& token : tokens) {
    if (token < 0 || token >= caps_.vocabulary_size) {
      fail(ErrorKind::invalid_argument, "{} has token {} at position {}; expected 0 to {}", name,
           token, &token - tokens.data(), caps_.vocabulary_size - 1);
    }
  }
}

std::vector<Token> Admission::negative_prompt(const Params& params) const {
  if (std::min(caps_.max_step_tokens, caps_.max_step_outputs) < 2) {
    fail(ErrorKind::unsupported, "cfg_scale needs a batch of at least 2 tokens");
  }
  std::vector<Token> tokens = tokenizer_.encode(*params.cfg_negative_prompt);
  if (tokens.empty()) {
    fail(ErrorKind::invalid_argument,
         "cfg_scale needs a cfg_negative_prompt, since this model starts a text with no token");
  }
  check_tokens(tokens, "the negative prompt");
  return tokens;
}

Track Admission::make_track(const std::vector<Token>& prompt, const Params& params) const {
  ContextWindow window(prompt, params);
  window.reserve(expected_tokens(params));
  return {std::move(window), !caps_.cuts_anywhere && sampling::bans_text(params)};
}

}  // namespace lockstep::engine
