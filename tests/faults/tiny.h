// The small models and the request that the scenarios share.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "faults/sweep.h"
#include "lockstep/embedding.h"
#include "lockstep/engine.h"
#include "support/files.h"

namespace lockstep::testing {

/// A fixture converted to a GGUF file, which loads in less time than its folder.
class TinyGguf {
 public:
  explicit TinyGguf(std::string_view name) { convert_model(fixture(name).string(), path()); }

  std::string path() const { return folder_ / "tiny.gguf"; }

 private:
  TempDir folder_;
};

/// Small buffers, since a sweep makes thousands of engines.
inline EngineOptions small_engine(const std::string& model) {
  return {.model = model,
          .context_length = 128,
          .threads = 1,
          .batch_size = 16,
          .logit_rows = 8,
          .shared_history_bytes = 0};
}

inline EmbedderOptions small_embedder(const std::string& model) {
  return {.model = model, .context_length = 32, .threads = 1, .batch_size = 16};
}

inline Params few_tokens(int count = 3) {
  return {.n_predict = count, .ignore_eos = true, .seed = 1, .n_probs = 1, .draft = DraftMode::off};
}

/// Everything in a result that must not depend on a fault: the text, the tokens and the bits of
/// their probabilities.
inline std::string answer_of(const Result& result) {
  std::string answer = ::testing::PrintToString(result.prompt);
  for (const Completion& choice : result.choices) {
    answer += fmt::format("\n{} {}", choice.text, static_cast<int>(choice.stop_reason));
    for (const Token token : choice.tokens) answer += fmt::format(" {}", token);
    for (const TokenProbabilities& entry : choice.probabilities) {
      answer += fmt::format(" {:a}", entry.chosen.value);
    }
  }
  return answer;
}

/// The request that shows whether an engine still works.
inline std::string plain_answer(Engine& engine) {
  return answer_of(engine.generate("Hi", few_tokens(2)).result());
}

}  // namespace lockstep::testing
