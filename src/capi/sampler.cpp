// The functions of a sampler.

#include "capi/objects.h"
#include "grammar/lexer/token_index.h"
#include "sampling/public_sampler.h"

namespace lockstep::capi {

template <>
struct Object<lockstep_sampler> : Exclusive<Sampler> {
  static constexpr std::string_view kName = "sampler";
  using Exclusive::Exclusive;
};

namespace {

auto make_lone_sampler(lockstep_tokenizer* tokenizer, const Params& params,
                       std::span<const Token> prompt) {
  const auto loaded = find(tokenizer);
  for (const Token token : prompt) loaded->value.implementation().check(token);
  return make<lockstep_sampler>(sampling::make_public_sampler(
      params, loaded->value.implementation(), prompt, loaded->grammars.for_request(params)));
}

std::span<const float> optional_row(const float* logits, std::size_t count) {
  return {logits, logits != nullptr ? count : 0};
}

/// A request takes a word of one token for that token. Here that suits only a special one.
void add_trigger_word(const std::string& word, const tokenizer::Tokenizer& tokenizer,
                      Params& params) {
  GrammarTrigger& trigger =
      params.grammar_triggers.edit().emplace_back(GrammarTrigger{.value = word});
  const std::optional<Token> token = grammar::single_token(tokenizer, word);
  if (!token) return;
  const tokenizer::TokenKind kind = tokenizer.kind(*token);
  if (kind == tokenizer::TokenKind::control || kind == tokenizer::TokenKind::user_defined) {
    return params.preserved_tokens.edit().push_back(word);
  }
  trigger = {.type = GrammarTrigger::Type::pattern};
  for (const char byte : word) {
    if (std::string_view(R"(\^$.|?*+()[]{})").find(byte) != std::string_view::npos)
      trigger.value += '\\';
    trigger.value += byte;
  }
}

}  // namespace
}  // namespace lockstep::capi

using namespace lockstep;
using namespace lockstep::capi;

lockstep_sampler* lockstep_engine_sampler(lockstep_engine* engine, const char* request) {
  return construct<lockstep_sampler>([&] {
    const auto [prompt, params] = Request::from_json(required(request, "request"));
    return make<lockstep_sampler>(find(engine)->value.sampler(prompt, params));
  });
}

lockstep_sampler* lockstep_sampler_create(lockstep_tokenizer* tokenizer, const char* params,
                                          const lockstep_token* prompt, size_t count) {
  return construct<lockstep_sampler>([&] {
    return make_lone_sampler(tokenizer, read_params(params),
                             array_argument(prompt, count, "prompt"));
  });
}

lockstep_sampler* lockstep_sampler_create_lazy(lockstep_tokenizer* tokenizer, const char* params,
                                               const lockstep_token* prompt, size_t count,
                                               const char* const* trigger_words, size_t word_count,
                                               const lockstep_token* trigger_tokens,
                                               size_t token_count) {
  return construct<lockstep_sampler>([&] {
    Params lazy = read_params(params);
    lazy.grammar_lazy = true;
    const tokenizer::Tokenizer vocabulary = find(tokenizer)->value.implementation();
    for (const char* word : array_argument(trigger_words, word_count, "trigger_words")) {
      if (word != nullptr && *word != '\0') add_trigger_word(word, vocabulary, lazy);
    }
    for (const Token token : array_argument(trigger_tokens, token_count, "trigger_tokens")) {
      lazy.grammar_triggers.edit().push_back({.type = GrammarTrigger::Type::token, .token = token});
    }
    return make_lone_sampler(tokenizer, lazy, array_argument(prompt, count, "prompt"));
  });
}

lockstep_sampler* lockstep_sampler_clone(lockstep_sampler* sampler) {
  return construct<lockstep_sampler>([&] {
    return with_lock(sampler, [](const Sampler& value) { return make<lockstep_sampler>(value); });
  });
}

void lockstep_sampler_free(lockstep_sampler* sampler) { destroy(sampler); }

lockstep_status lockstep_sampler_sample(lockstep_sampler* sampler, const float* logits,
                                        const float* negative_logits, size_t count,
                                        lockstep_token* token) {
  return use(sampler, [&](Sampler& value) {
    required(token, "token");
    *token =
        value.sample(array_argument(logits, count, "logits"), optional_row(negative_logits, count));
  });
}

lockstep_status lockstep_sampler_accept(lockstep_sampler* sampler, lockstep_token token) {
  return use(sampler, [&](Sampler& value) { value.accept(token); });
}

lockstep_status lockstep_sampler_candidates(lockstep_sampler* sampler,
                                            lockstep_candidate* candidates, size_t capacity,
                                            size_t* count) {
  clear_outputs(count);
  return use(sampler, [&](const Sampler& value) {
    give_candidates(candidates, capacity, count, [&] { return value.candidates(capacity); });
  });
}

lockstep_status lockstep_sampler_candidates_before_stages(
    lockstep_sampler* sampler, const float* logits, const float* negative_logits, size_t row_size,
    lockstep_candidate* candidates, size_t capacity, size_t* count) {
  clear_outputs(count);
  return use(sampler, [&](const Sampler& value) {
    give_candidates(candidates, capacity, count, [&] {
      return value.candidates_before_stages(array_argument(logits, row_size, "logits"), capacity,
                                            optional_row(negative_logits, row_size));
    });
  });
}

lockstep_status lockstep_sampler_check_draft(lockstep_sampler* sampler, const lockstep_token* draft,
                                             size_t draft_size, const float* logits,
                                             const float* negative_logits, size_t row_size,
                                             lockstep_token* picks, size_t* count) {
  clear_outputs(count);
  return use(sampler, [&](Sampler& value) {
    const auto tokens = array_argument(draft, draft_size, "draft");
    const auto room = array_argument(picks, draft_size + 1, "picks");
    required(count, "count");
    const size_t size = row_size > SIZE_MAX / room.size() ? SIZE_MAX : row_size * room.size();
    for (const Token pick : value.check_draft(tokens, array_argument(logits, size, "logits"),
                                              optional_row(negative_logits, size))) {
      room[(*count)++] = pick;
    }
  });
}

lockstep_status lockstep_sampler_rewind(lockstep_sampler* sampler, size_t count) {
  return use(sampler, [&](Sampler& value) { value.rewind(count); });
}

lockstep_status lockstep_sampler_reset(lockstep_sampler* sampler) {
  return use(sampler, [](Sampler& value) { value.reset(); });
}

lockstep_status lockstep_sampler_reseed(lockstep_sampler* sampler, int64_t seed) {
  return use(sampler, [&](Sampler& value) {
    Params{.seed = seed}.validate();
    value.reseed(seed);
  });
}

lockstep_status lockstep_sampler_info(lockstep_sampler* sampler, char** json) {
  return give_json(json, [&] {
    return with_lock(sampler, [](const Sampler& value) {
      return Json{{"seed", value.seed()},
                  {"tokens", value.recent_tokens()},
                  {"reasoning", value.reasoning()},
                  {"params", options::to_json(value.params(), options::Fields::all)}};
    });
  });
}
