#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/branches.h"
#include "lockstep/constraint.h"
#include "lockstep/generation.h"
#include "lockstep/info.h"
#include "lockstep/measure.h"
#include "lockstep/mtp_session.h"
#include "lockstep/options.h"
#include "lockstep/request.h"
#include "lockstep/sampler.h"
#include "lockstep/status.h"
#include "lockstep/tokenizer.h"
#include "lockstep/verdict.h"

namespace lockstep {

/// A loaded model and the thread that runs it. Any threads may share one; their requests run in
/// the same steps and share one prefix cache, and none changes another's tokens. Every failure is
/// an Error, after which the engine goes on working. Destroying it cancels what is running.
class Engine {
 public:
  /// Downloads the model if need be, fits the context to the memory, and loads the weights.
  explicit Engine(const EngineOptions& options = {});
  ~Engine();
  Engine(Engine&&) noexcept;
  Engine& operator=(Engine&&) noexcept;

  /// Starts a request and returns at once. Whatever is wrong with it is thrown here.
  /// Requests with different names for `tenant` share no cached prefix and no draft history, so
  /// that none can learn of another's text from its own statistics.
  Generation generate(const Prompt& prompt, const Params& params = {},
                      std::string_view tenant = {});
  Generation chat(std::vector<Message> messages, const Params& params = {},
                  ChatOptions options = {});

  /// What generate() would run, without running it.
  PinnedRequest pin(const Prompt& prompt, const Params& params = {}) const;
  /// The text of the prompt that chat() would run, with kMediaMarker for each attachment.
  std::string apply_template(const Conversation& conversation, const Params& params = {}) const;

  /// Runs a record's request again, with its tokens as the draft. So a true record takes about as
  /// long as reading it, and a false one gives the true tokens.
  Generation replay(Record record);
  /// Replays a record as far as its first difference from what this engine generates, and then
  /// derives all else that the result says and compares that too.
  Verdict verify(Record record);

  /// A new set of sequences, for writing your own search.
  Branches branches();
  /// A new sequence, for writing your own speculation with the model's MTP head.
  MtpSession mtp_session(const MtpOptions& options = {});
  /// The sampler that generate() would use, for logits that you get yourself.
  Sampler sampler(const Prompt& prompt, const Params& params = {}) const;

  /// Hands every grammar that starts with `%name` to your own engine.
  void add_constraint_engine(std::string name, ConstraintEngine engine);

  /// Writes `tokens` and the state that the cache holds for them.
  void save_session(const std::filesystem::path& path, std::span<const Token> tokens);
  /// Puts a session's state in the cache and returns its tokens. A damaged file, or another
  /// model's, is an error that changes nothing.
  std::vector<Token> load_session(const std::filesystem::path& path);
  /// Empties the prefix cache in memory.
  void clear_cache();
  /// For when the system is short of memory. Gives it back all that can be computed again, and
  /// returns about how many bytes that was. It waits for the current step, and changes no token.
  std::uint64_t release_memory();

  // These two work on sequences of their own. Requests wait meanwhile, and the cache is untouched.

  std::vector<BenchResult> bench(std::span<const BenchTest> tests,
                                 const BenchOptions& options = {}) const;
  /// By llama.cpp's method, so that the figures compare.
  Perplexity perplexity(std::string_view text, const PerplexityOptions& options = {}) const;

  const Tokenizer& tokenizer() const;
  const ModelInfo& info() const;
  /// As loaded: the model's own settings are in `defaults`, and the context length, the threads
  /// and the instruction set are those in use.
  const EngineOptions& options() const;
  /// What a Record of this engine's would hold.
  ModelSettings settings() const;
  Status status() const;
  /// Throws an `io` Error if the model's files have been overwritten, so that they no longer hold
  /// rows that the engine reads as it runs. A request that needs such a row fails in the same way.
  /// It does not wait for a step, and reads nothing unless a file has changed.
  void check_model() const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace lockstep
