// The objects behind the handles that others are made from. Any threads may share each of them.

#pragma once

#include "capi/handles.h"
#include "grammar/compiler.h"
#include "lockstep/embedding.h"
#include "lockstep/engine.h"

namespace lockstep::capi {

template <>
struct Object<lockstep_engine> : Resource {
  static constexpr std::string_view kName = "engine";
  explicit Object(const EngineOptions& options) : value(options) {}
  Engine value;
};

template <>
struct Object<lockstep_embedder> : Resource {
  static constexpr std::string_view kName = "embedder";
  explicit Object(const EmbedderOptions& options) : value(options) {}
  Embedder value;
};

template <>
struct Object<lockstep_tokenizer> : Resource {
  static constexpr std::string_view kName = "tokenizer";
  explicit Object(Tokenizer given) : value(std::move(given)), grammars(value.implementation()) {}
  Tokenizer value;
  grammar::Compiler grammars;  // for samplers without an engine
};

/// Writes to the caller's array what `list()` gives, which is at most `capacity` long.
template <class List>
void give_candidates(lockstep_candidate* candidates, std::size_t capacity, std::size_t* count,
                     const List& list) {
  const auto room = array_argument(candidates, capacity, "candidates");
  required(count, "count");
  for (const auto [token, logit, probability] : list())
    room[(*count)++] = {token, logit, probability};
}

}  // namespace lockstep::capi
