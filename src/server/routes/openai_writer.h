#pragma once

#include <span>
#include <string_view>

#include "server/run.h"

namespace lockstep::server {

/// What OpenAI's chat and text completions share: a list of choices, whole or in chunks.
class ChoicesWriter {
 public:
  struct Names {
    std::string_view id_prefix;
    std::string_view whole;  // the values of `object`
    std::string_view chunk;
  };

  ChoicesWriter(Call& call, const Delivery& delivery, Run& run, Names names)
      : call_(call), delivery_(delivery), run_(run), names_(names) {}
  virtual ~ChoicesWriter() = default;

  /// Follows the run to its end.
  HttpResponse respond();

 protected:
  // These add to a choice's object, which has its index and null for `finish_reason` and
  // `logprobs`.

  /// What a stream starts with. Returns false if it has no such chunk.
  virtual bool add_opening(LazyObject& object, int choice) = 0;
  virtual void add_piece(LazyObject& object, const Chunk& chunk) = 0;
  virtual void add_whole(LazyObject& object, int choice) = 0;

  Call& call() const { return call_; }
  const Run& run() const { return run_; }

 private:
  HttpResponse stream();
  void send(const Chunk& chunk);
  LazyObject envelope(std::string_view object, std::vector<LazyText> choices) const;
  Json usage_json() const;
  std::string_view finish_reason(int choice) const;

  Call& call_;
  const Delivery& delivery_;
  Run& run_;
  Names names_;
};

/// OpenAI's count of alternatives may be 0, which still asks for the chosen token's probability.
/// `n_probs` takes 0 for off, so this raises it to 1, and says whether it did.
bool raise_zero_alternatives(Body& body, const std::string& name);

/// The list under `logprobs.content`.
LazyText logprobs_text(const Call& call, const Run& run,
                       std::span<const TokenProbabilities> positions, bool without_alternatives);

}  // namespace lockstep::server
