#include "engine/generator.h"

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/typed_errors.h"
#include "engine/loop/admission.h"
#include "engine/loop/step_loop.h"
#include "os/thread_pool.h"

namespace lockstep::engine {

class Generator::Service {
 public:
  Service(std::unique_ptr<model::Runner> model, tokenizer::Tokenizer tokenizer,
          const Options& options, std::unique_ptr<drafting::Drafter> draft_source)
      : runner(std::move(model)),
        drafter(std::move(draft_source)),
        admission(runner->caps(), std::move(tokenizer),
                  Adapters(options.adapter_digests, options.default_lora)),
        loop(*runner, drafter.get(), options),
        capacity_(std::int64_t{options.max_running} + options.max_waiting),
        thread_([this] { serve(); }) {}

  ~Service() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_one();
    thread_.join();
  }

  void enqueue(Choices choices) {
    {
      const std::lock_guard lock(mutex_);
      const Status now = status_locked();
      if (now.running + now.waiting >= capacity_) {
        fail(ErrorKind::limit_exceeded, "the engine is busy: {} requests are running or waiting",
             capacity_);
      }
      inbox_.push_back(std::move(choices));
      has_arrivals_ = true;
    }
    wake_.notify_one();
  }

  Status status() {
    const std::lock_guard lock(mutex_);
    return status_locked();
  }

  const std::unique_ptr<model::Runner> runner;
  const std::unique_ptr<drafting::Drafter> drafter;
  Admission admission;
  StepLoop loop;  // guarded by `runner_mutex`
  FairMutex runner_mutex;

 private:
  Status status_locked() const {
    Status result = loop.status();
    result.waiting += static_cast<int>(inbox_.size());
    return result;
  }

  void serve() {
    for (bool busy = false;;) {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [&] { return busy || stopping_ || has_arrivals_; });
      if (stopping_ && !busy && !has_arrivals_) return;
      lock.unlock();
      busy = work();
    }
  }

  /// Runs one step or, if no request is running, writes one entry to the cache folder. Returns
  /// whether there is more to do.
  bool work() {
    const std::lock_guard lock(runner_mutex);
    if (has_arrivals_) take_inbox();
    if (stopping_) loop.cancel_all();
    if (loop.idle()) {
      loop.store().save_one([this] { return has_arrivals_.load(); });
    } else {
      loop.step();
    }
    return !loop.idle() || loop.store().has_unsaved();
  }

  void take_inbox() {
    // Declared before the lock, because destroying a choice calls its reader's callback.
    std::vector<Choices> arrivals;
    const std::lock_guard lock(mutex_);
    arrivals.swap(inbox_);
    has_arrivals_ = false;
    for (Choices& choices : arrivals) {
      try {
        loop.add(std::move(choices));
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
        // The choices stay in `arrivals`, and tell their stream as they are destroyed.
      }
    }
  }

  std::int64_t capacity_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Choices> inbox_;
  std::atomic<bool> has_arrivals_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

Generator::Lock::Lock(Generator& generator) : generator_(generator) {
  generator_.service_->runner_mutex.lock();
}

Generator::Lock::~Lock() {
  generator_.service_->loop.refresh();
  generator_.service_->runner_mutex.unlock();
}

model::Runner& Generator::Lock::runner() const { return *generator_.service_->runner; }

StateStore& Generator::Lock::store() const { return generator_.service_->loop.store(); }

Generator::Generator(std::unique_ptr<model::Runner> runner, tokenizer::Tokenizer tokenizer,
                     const Options& options, std::unique_ptr<drafting::Drafter> drafter) try
    : service_(std::make_unique<Service>(std::move(runner), std::move(tokenizer), options,
                                         std::move(drafter))) {
} catch (...) {
  rethrow_as_error();
}

Generator::~Generator() = default;

Stream Generator::submit(PinnedRequest request, Submission submission) try {
  const DraftMode mode = request.params.draft;
  if (service_->drafter) {
    service_->drafter->check(request.params);
  } else if (mode != DraftMode::automatic && mode != DraftMode::off) {
    fail(ErrorKind::unsupported, "draft must be auto or off, since this engine has no drafter");
  }
  Choices choices = service_->admission.admit(std::move(request), std::move(submission));
  Stream stream(choices.front()->job().channel);
  service_->enqueue(std::move(choices));
  return stream;
} catch (...) {
  rethrow_as_error();
}

void Generator::save_session(const std::filesystem::path& path, std::span<const Token> tokens) try {
  service_->admission.check_text_tokens(tokens, "the session");
  if (std::ssize(tokens) > caps().context_length) {
    fail(ErrorKind::limit_exceeded, "the session has {} tokens, but the context holds {}",
         tokens.size(), caps().context_length);
  }
  Lock(*this).store().save_session(path, tokens, admission().adapters().mix().salted());
} catch (...) {
  rethrow_as_error();
}

std::vector<Token> Generator::load_session(const std::filesystem::path& path) try {
  return Lock(*this).store().load_session(path, admission().adapters().mix().salted());
} catch (...) {
  rethrow_as_error();
}

void Generator::clear_cache() { Lock(*this).store().clear(); }

std::size_t Generator::release_memory() {
  const std::size_t grammar_bytes = grammars().release_memory();
  const Lock turn(*this);
  return grammar_bytes + service_->loop.release_memory();
}

Status Generator::status() const { return service_->status(); }

const model::Capabilities& Generator::caps() const { return service_->admission.caps(); }

const tokenizer::Tokenizer& Generator::tokenizer() const { return service_->admission.tokenizer(); }

grammar::Compiler& Generator::grammars() { return service_->admission.grammars(); }

const Admission& Generator::admission() const { return service_->admission; }

}  // namespace lockstep::engine
