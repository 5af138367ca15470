#include "capi/boundary.h"

#include <array>
#include <new>

#include "base/typed_errors.h"
#include "base/utf8.h"
#include "capi/handles.h"
#include "text/utf8_gate.h"

namespace lockstep::capi {
namespace {

thread_local LastFailure failure;
// Not a string, which would be gone by the time that the host's exit handlers call.
thread_local std::array<char, 8192> failure_message;
thread_local int callback_depth = 0;

const char* kind_name(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid_argument: return "invalid_argument";
    case ErrorKind::invalid_file: return "invalid_file";
    case ErrorKind::unsupported: return "unsupported";
    case ErrorKind::not_found: return "not_found";
    case ErrorKind::limit_exceeded: return "limit_exceeded";
    case ErrorKind::out_of_memory: return "out_of_memory";
    case ErrorKind::io: return "io";
    case ErrorKind::cancelled: break;
  }
  return "cancelled";
}

const char* stage_name(Progress::Stage stage) {
  switch (stage) {
    case Progress::Stage::download: return "download";
    case Progress::Stage::load: return "load";
    case Progress::Stage::convert: return "convert";
    case Progress::Stage::evaluate: break;
  }
  return "evaluate";
}

}  // namespace

void fail_call(const std::string& message) {
  throw StatusError(LOCKSTEP_INVALID_ARGUMENT, Error(ErrorKind::invalid_argument, message));
}

void fail_capacity(std::size_t capacity, std::size_t needed) {
  const std::string message = fmt::format("capacity is {}; {} is needed", capacity, needed);
  throw StatusError(LOCKSTEP_ALLOCATION_FAILED, Error(ErrorKind::limit_exceeded, message));
}

const LastFailure& last_failure() { return failure; }

void record_failure(lockstep_status status, const char* kind, const char* message) noexcept {
  failure = {status, kind, "there is no memory for the message", failure.number + 1};
  try {
    // A message may quote a path or a part of a character.
    const std::string valid = text::to_valid_utf8(message);
    const std::size_t size =
        valid_utf8_length(std::string_view(valid).substr(0, failure_message.size() - 1));
    failure_message[valid.copy(failure_message.data(), size)] = '\0';
    failure.message = failure_message.data();
  } catch (const std::bad_alloc&) {
    return;
  }
}

lockstep_status record_current_exception() noexcept {
  try {
    rethrow_as_error();
  } catch (const StatusError& error) {
    record_failure(error.status, kind_name(error.kind()), error.what());
  } catch (const Error& error) {
    const bool is_memory = error.kind() == ErrorKind::out_of_memory;
    record_failure(is_memory ? LOCKSTEP_ALLOCATION_FAILED : LOCKSTEP_EXCEPTION,
                   kind_name(error.kind()), error.what());
  } catch (const std::exception& error) {
    record_failure(LOCKSTEP_EXCEPTION, "internal", error.what());
  } catch (...) {
    record_failure(LOCKSTEP_EXCEPTION, "internal", "a callback threw an exception");
  }
  return failure.status;
}

CallbackScope::CallbackScope() { ++callback_depth; }
CallbackScope::~CallbackScope() { --callback_depth; }
bool CallbackScope::active() { return callback_depth > 0; }

void enter_library() {
  if (CallbackScope::active()) fail_call("this function cannot be called from a callback");
  destroy_postponed();
}

void read_options(const char* options, const std::function<void(const JsonReader&)>& read) try {
  const JsonReader fields = JsonReader::parse(options != nullptr ? options : "{}", "options");
  fields.object();
  read(fields);
  fields.refuse_unread();
} catch (const Error& error) {
  throw StatusError(LOCKSTEP_INVALID_ARGUMENT, error);
}

ProgressHandler progress_handler(lockstep_progress_fn progress, void* user) {
  if (progress == nullptr) return {};
  return [=](const Progress& now) {
    const std::string item(now.item);
    const CallbackScope scope;
    return progress(user, stage_name(now.stage), item.c_str(), now.done, now.total) == 0;
  };
}

void Waker::set(lockstep_wake_fn callback, void* user) {
  const std::lock_guard lock(mutex_);
  wake_ = callback;
  user_ = user;
}

void Waker::close() {
  closed_ = true;
  if (!CallbackScope::active()) set(nullptr, nullptr);
}

void Waker::wake() {
  const std::lock_guard lock(mutex_);
  if (wake_ == nullptr || closed_) return;
  const CallbackScope scope;
  wake_(user_);
}

std::chrono::steady_clock::time_point deadline_in(std::int32_t timeout_ms) {
  using std::chrono::milliseconds;
  constexpr milliseconds kNever = std::chrono::years(100);
  return std::chrono::steady_clock::now() + (timeout_ms < 0 ? kNever : milliseconds(timeout_ms));
}

}  // namespace lockstep::capi
