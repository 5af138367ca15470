// The engine's entry point: a thread that runs the step loop, and a queue of requests in front of
// it. loop/step_loop.h has the map of the objects behind it.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "drafting/drafter.h"
#include "engine/loop/admission.h"
#include "engine/options.h"
#include "lockstep/status.h"
#include "lockstep/stream.h"
#include "model/runner.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::grammar {
class Compiler;
}

namespace lockstep::engine {

class StateStore;

/// Runs the step loop on a thread of its own. Any thread may call any member.
class Generator {
 public:
  /// Gives the caller exclusive use of the runner and the cache, between two steps. Callers get it
  /// in order of arrival.
  class Lock {
   public:
    explicit Lock(Generator& generator);
    ~Lock();
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;

    /// The caller may create and feed sequences of its own, but must leave all others alone.
    model::Runner& runner() const;
    StateStore& store() const;

   private:
    Generator& generator_;
  };

  /// The drafter, if there is one, is destroyed before the runner.
  Generator(std::unique_ptr<model::Runner> runner, tokenizer::Tokenizer tokenizer,
            const Options& options = {}, std::unique_ptr<drafting::Drafter> drafter = nullptr);
  /// Cancels the running requests, and writes the unsaved cache entries to the cache folder.
  ~Generator();

  /// Takes a request that has been through Admission::pin(). It is checked and its grammar is
  /// compiled on the calling thread, so whatever is wrong with it is thrown here, before any event.
  Stream submit(PinnedRequest request, Submission submission = {});

  /// Writes `tokens` and whatever state the cache holds for them, checkpoints included. A session
  /// is the default tenant's, with the default adapters.
  void save_session(const std::filesystem::path& path, std::span<const Token> tokens);
  /// Puts a session's state in the cache and returns its tokens. A damaged file, or another
  /// model's, is an error that changes nothing.
  std::vector<Token> load_session(const std::filesystem::path& path);
  /// Empties the cache in memory.
  void clear_cache();
  /// Also gives the system back the idle pages, the working memory and the compiled grammars, and
  /// returns about the bytes.
  std::size_t release_memory();

  /// Does not wait for a step.
  Status status() const;
  const model::Capabilities& caps() const;
  const tokenizer::Tokenizer& tokenizer() const;
  /// The grammar compiler of all requests. A caller may add a constraint engine to it.
  grammar::Compiler& grammars();
  const Admission& admission() const;

 private:
  class Service;
  std::unique_ptr<Service> service_;
};

}  // namespace lockstep::engine
