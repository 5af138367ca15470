#include "engine/generator.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/typed_errors.h"
#include "engine/loop/admission.h"
#include "engine/loop/step_loop.h"
#include "engine/turn_lock.h"

namespace lockstep::engine {

class Generator::Service {
 public:
  Service(std::unique_ptr<model::Runner> model, tokenizer::Tokenizer tokenizer,
          const Options& options, std::unique_ptr<drafting::Drafter> guesser)
      : runner(std::move(model)),
        drafter(std::move(guesser)),
        admission(runner->caps(), std::move(tokenizer)),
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
      has_mail_ = true;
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
  StepLoop loop;  // its user holds `turns`
  TurnLock turns;

 private:
  Status status_locked() const {
    Status result = loop.status();
    result.waiting += static_cast<int>(inbox_.size());
    return result;
  }

  void serve() {
    for (bool busy = false;;) {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [&] { return busy || stopping_ || has_mail_; });
      if (stopping_ && !busy && !has_mail_) return;
      lock.unlock();
      busy = work();
    }
  }

  /// One step or, with no request running, one write to the cache folder. Says if there is more.
  bool work() {
    const std::lock_guard turn(turns);
    if (has_mail_) take_mail();
    if (stopping_) loop.cancel_all();
    if (loop.idle()) {
      loop.store().save_one([this] { return has_mail_.load(); });
    } else {
      loop.step();
    }
    return !loop.idle() || loop.store().has_unsaved();
  }

  void take_mail() {
    // It outlives the lock, since a choice that is dropped wakes its reader.
    std::vector<Choices> mail;
    const std::lock_guard lock(mutex_);
    mail.swap(inbox_);
    has_mail_ = false;
    for (Choices& choices : mail) {
      try {
        loop.add(std::move(choices));
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
        // The choices stay in `mail`, and tell their stream as they are destroyed.
      }
    }
  }

  std::int64_t capacity_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Choices> inbox_;
  std::atomic<bool> has_mail_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

Generator::Turn::Turn(Generator& generator) : generator_(generator) {
  generator_.service_->turns.lock();
}

Generator::Turn::~Turn() {
  generator_.service_->loop.refresh();
  generator_.service_->turns.unlock();
}

model::Runner& Generator::Turn::runner() const { return *generator_.service_->runner; }

StateStore& Generator::Turn::store() const { return generator_.service_->loop.store(); }

Generator::Generator(std::unique_ptr<model::Runner> runner, tokenizer::Tokenizer tokenizer,
                     const Options& options, std::unique_ptr<drafting::Drafter> drafter) try
    : service_(std::make_unique<Service>(std::move(runner), std::move(tokenizer), options,
                                         std::move(drafter))) {
} catch (...) {
  rethrow_as_error();
}

Generator::~Generator() = default;

Stream Generator::submit(Request request) try {
  const DraftMode mode = request.params.draft;
  if (service_->drafter) {
    service_->drafter->check(request.params);
  } else if (mode != DraftMode::automatic && mode != DraftMode::off) {
    fail(ErrorKind::unsupported, "draft must be auto or off, since this engine has no drafter");
  }
  Choices choices = service_->admission.admit(std::move(request));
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
  Turn(*this).store().save_session(path, tokens);
} catch (...) {
  rethrow_as_error();
}

std::vector<Token> Generator::load_session(const std::filesystem::path& path) try {
  return Turn(*this).store().load_session(path);
} catch (...) {
  rethrow_as_error();
}

void Generator::clear_cache() { Turn(*this).store().memory().clear(); }

Status Generator::status() const { return service_->status(); }

const model::Capabilities& Generator::caps() const { return service_->admission.caps(); }

const tokenizer::Tokenizer& Generator::tokenizer() const { return service_->admission.tokenizer(); }

grammar::Compiler& Generator::grammars() { return service_->admission.grammars(); }

const Admission& Generator::admission() const { return service_->admission; }

}  // namespace lockstep::engine
