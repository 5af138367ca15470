#include "protocol/result_text.h"

#include "api/generation_state.h"
#include "base/typed_errors.h"
#include "protocol/probabilities_json.h"
#include "protocol/result_json.h"

namespace lockstep::protocol {

LazyObject result_object(const Generation& generation, int choice) {
  const Params& params = generation.request().params;
  const Tokenizer& tokenizer = generation.implementation().tokenizer;
  LazyObject result(result_json(generation, choice));
  if (params.n_probs > 0) {
    result.set("completion_probabilities",
               probabilities_text(generation.completion(choice).probabilities, tokenizer,
                                  params.post_sampling_probs));
  }
  if (params.prompt_logprobs >= 0) {
    result.set("prompt_probabilities",
               probabilities_text(generation.result().prompt_probabilities, tokenizer));
  }
  return result;
}

std::string results_text(const Generation& generation) {
  const auto write = [&](std::size_t choice) {
    return result_object(generation, static_cast<int>(choice)).text();
  };
  const std::size_t choices = generation.result().choices.size();
  return (choices == 1 ? write(0) : lazy_array(choices, write)).str();
}

}  // namespace lockstep::protocol

std::string lockstep::Generation::to_json() const try {
  return protocol::results_text(*this);
} catch (...) {
  rethrow_as_error();
}
