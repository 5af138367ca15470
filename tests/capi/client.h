#pragma once

// A small binding, through which the tests call the shared library.

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/json.h"
#include "lockstep/lockstep_c.h"
#include "support/files.h"

namespace lockstep::testing {

using Tokens = std::vector<lockstep_token>;

inline void check(lockstep_status status) {
  if (status != LOCKSTEP_OK)
    throw std::runtime_error(std::to_string(status) + lockstep_last_error());
}

/// Owns a handle, and converts to it.
template <class Handle, void (*free)(Handle*)>
class Held {
 public:
  explicit Held(Handle* handle) : handle_(handle, free) {
    if (handle == nullptr) throw std::runtime_error(lockstep_last_error());
  }
  operator Handle*() const { return handle_.get(); }
  void reset() { handle_.reset(); }

 private:
  std::unique_ptr<Handle, void (*)(Handle*)> handle_;
};

using HeldEngine = Held<lockstep_engine, lockstep_engine_free>;
using HeldGeneration = Held<lockstep_generation, lockstep_generation_free>;
using HeldEmbedder = Held<lockstep_embedder, lockstep_embedder_free>;
using HeldService = Held<lockstep_service, lockstep_service_free>;
using HeldExchange = Held<lockstep_exchange, lockstep_exchange_free>;
using HeldTokenizer = Held<lockstep_tokenizer, lockstep_tokenizer_free>;
using HeldSampler = Held<lockstep_sampler, lockstep_sampler_free>;
using HeldBranches = Held<lockstep_branches, lockstep_branches_free>;
using HeldMtp = Held<lockstep_mtp, lockstep_mtp_free>;

inline std::string take(char* text) {
  const std::unique_ptr<char, void (*)(void*)> owner(text, lockstep_free);
  return text;
}

inline Tokens take(lockstep_token* tokens, std::size_t count) {
  const std::unique_ptr<lockstep_token, void (*)(void*)> owner(tokens, lockstep_free);
  return {tokens, tokens + count};
}

/// Calls a function whose last parameter is a text to return.
template <class Function, class... Arguments>
std::string text_of(Function function, const Arguments&... arguments) {
  char* text = nullptr;
  check(function(arguments..., &text));
  return take(text);
}

template <class Function, class... Arguments>
Json json_of(Function function, const Arguments&... arguments) {
  return parse_json(text_of(function, arguments...), "the output");
}

/// `options` with a tiny model of tests/fixtures.
inline std::string options_for(std::string_view model, const Json& options = Json::object()) {
  Json all = {{"model", fixture(model).string()}, {"threads", 1}};
  all.update(options);
  return all.dump();
}

inline HeldEngine load_tiny(const Json& options = Json::object()) {
  return HeldEngine(
      lockstep_engine_load(options_for("models/llama", options).c_str(), nullptr, nullptr));
}

inline Json short_request(const Json& fields = Json::object()) {
  Json request = {{"prompt", "the kettle"},
                  {"n_predict", 12},
                  {"seed", 5},
                  {"ignore_eos", true},
                  {"return_tokens", true}};
  request.update(fields);
  return request;
}

/// One that ends only when it is cancelled.
inline Json endless_request() {
  return short_request({{"n_predict", -1}, {"n_ctx", 64}, {"ctx_shift", true}});
}

inline HeldGeneration start(lockstep_engine* engine, const Json& request) {
  return HeldGeneration(lockstep_generation_start(engine, request.dump().c_str()));
}

inline Json result_of(lockstep_generation* generation) {
  return json_of(lockstep_generation_result, generation, -1);
}

inline Json generate(lockstep_engine* engine, const Json& request) {
  return result_of(start(engine, request));
}

inline Tokens encode(lockstep_tokenizer* tokenizer, std::string_view text, uint32_t flags = 0) {
  lockstep_token* tokens = nullptr;
  std::size_t count = 0;
  check(lockstep_tokenizer_encode(tokenizer, text.data(), text.size(), flags, &tokens, &count));
  return take(tokens, count);
}

/// Whether a call returned this status, and left this kind and these words for its thread.
inline ::testing::AssertionResult failed(lockstep_status returned, lockstep_status status,
                                         std::string_view kind, std::string_view words) {
  const std::string_view message = lockstep_last_error();
  if (returned == status && lockstep_last_status() == status &&
      lockstep_last_error_kind() == kind && message.find(words) != message.npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure()
         << "it returned " << returned << " (" << lockstep_last_error_kind() << "): " << message;
}

/// The same for a constructor.
inline ::testing::AssertionResult failed(const void* handle, lockstep_status status,
                                         std::string_view kind, std::string_view words) {
  return failed(handle == nullptr ? lockstep_last_status() : LOCKSTEP_OK, status, kind, words);
}

template <class Returned>
::testing::AssertionResult refused(Returned returned, std::string_view words) {
  return failed(returned, LOCKSTEP_INVALID_ARGUMENT, "invalid_argument", words);
}

template <class Returned>
::testing::AssertionResult rejected(Returned returned, std::string_view words) {
  return failed(returned, LOCKSTEP_EXCEPTION, "invalid_argument", words);
}

}  // namespace lockstep::testing
