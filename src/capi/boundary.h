// What crosses the C boundary. Exceptions become statuses, arguments are checked, options are read
// from JSON, values become the caller's memory, and the host's callbacks are wrapped.

#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/error.h"
#include "lockstep/lockstep_c.h"
#include "lockstep/progress.h"
#include "options/tables.h"

namespace lockstep::capi {

/// An Error with a status other than that of its kind.
struct StatusError : Error {
  StatusError(lockstep_status code, const Error& error) : Error(error), status(code) {}
  lockstep_status status;
};

[[noreturn]] void fail_call(const std::string& message);
[[noreturn]] void fail_capacity(std::size_t capacity, std::size_t needed);

struct LastFailure {
  lockstep_status status = LOCKSTEP_OK;
  const char* kind = "";
  const char* message = "";
  std::uint64_t number = 0;  // of failures on this thread
};

const LastFailure& last_failure();
void record_failure(lockstep_status status, const char* kind, const char* message) noexcept;
lockstep_status record_current_exception() noexcept;

/// Marks this thread as running one of the host's callbacks, which may hold the library's locks.
class CallbackScope {
 public:
  CallbackScope();
  ~CallbackScope();
  CallbackScope(const CallbackScope&) = delete;
  CallbackScope& operator=(const CallbackScope&) = delete;

  static bool active();
};

/// Refuses the call inside a callback. Outside, it releases what was freed inside one.
void enter_library();

/// For a call that takes none of the engine's locks. `work` returns nothing, or a status.
template <class Work>
lockstep_status guard_reentrant(const Work& work) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(work())>) {
      work();
      return LOCKSTEP_OK;
    } else {
      return work();
    }
  } catch (...) {
    return record_current_exception();
  }
}

template <class Work>
lockstep_status guard(const Work& work) noexcept {
  return guard_reentrant([&] {
    enter_library();
    return work();
  });
}

// Arguments. `name` is that of the header.

template <class T>
T* required(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail_call(fmt::format("{} is null", name));
  return pointer;
}

/// An empty array may be null.
template <class T>
std::span<T> array_argument(T* data, std::size_t count, std::string_view name) {
  if (count > PTRDIFF_MAX / sizeof(T)) fail_call(fmt::format("{} has {} items", name, count));
  return count == 0 ? std::span<T>() : std::span(required(data, name), count);
}

inline std::string_view text_argument(const char* data, std::size_t size, std::string_view name) {
  return {array_argument(data, size, name).data(), size};
}

/// Reads an `options` argument, which may be null. Any fault in it, such as a field that `read`
/// does not ask for, is LOCKSTEP_INVALID_ARGUMENT.
void read_options(const char* options, const std::function<void(const JsonReader&)>& read);
/// The same for a struct that has a table. `initial` has the values for absent fields.
template <class Struct>
Struct options_argument(const char* json, Struct initial = {}) {
  read_options(json,
               [&](const JsonReader& fields) { options::table<Struct>().read(fields, initial); });
  return initial;
}
/// Reads a `params` argument, which may be null.
inline Params read_params(const char* params) {
  return params != nullptr ? Params::from_json(params) : Params();
}

// The host's callbacks and timeouts.

/// Empty for a null callback.
ProgressHandler progress_handler(lockstep_progress_fn progress, void* user);

/// Holds the lockstep_wake_fn of one handle.
class Waker {
 public:
  /// Waits for a call of the earlier one to return.
  void set(lockstep_wake_fn callback, void* user);
  /// Likewise, unless this is itself a callback. No call starts afterwards.
  void close();
  void wake();

 private:
  std::mutex mutex_;
  lockstep_wake_fn wake_ = nullptr;
  void* user_ = nullptr;
  std::atomic<bool> closed_ = false;
};

/// The end of a `timeout_ms`, which if negative is never reached.
std::chrono::steady_clock::time_point deadline_in(std::int32_t timeout_ms);

// Outputs.

/// Sets each output that is given to null or 0, which is what a failure leaves.
template <class... T>
void clear_outputs(T*... outputs) {
  ((outputs != nullptr ? void(*outputs = {}) : void()), ...);
}

struct FreeMemory {
  void operator()(void* memory) const { std::free(memory); }
};

/// Memory for lockstep_free(), until it is released to the caller.
template <class T>
using Owned = std::unique_ptr<T[], FreeMemory>;

/// With one zero after the items, which ends a text and keeps an empty array from being null.
template <class T>
Owned<T> allocate(std::size_t count) {
  Owned<T> memory(static_cast<T*>(std::calloc(count + 1, sizeof(T))));
  if (!memory) throw std::bad_alloc();
  return memory;
}

template <class Items>
auto owned_copy(const Items& items) {
  auto copy = allocate<typename Items::value_type>(items.size());
  std::copy(items.begin(), items.end(), copy.get());
  return copy;
}

/// `count` is optional.
template <class Items>
void give(const Items& items, typename Items::value_type** data, std::size_t* count = nullptr) {
  *data = owned_copy(items).release();
  if (count != nullptr) *count = items.size();
}

template <class T>
void lend(std::span<const T> items, const T** data, std::size_t* count) {
  required(data, "the output");
  *required(count, "count") = items.size();
  *data = items.data();
}

/// A whole call whose one output is the text that `work` returns.
template <class Work>
lockstep_status give_text(char** text, const Work& work) noexcept {
  clear_outputs(text);
  return guard([&] {
    required(text, "the output");
    give(work(), text);
  });
}

/// A whole call whose one output, which is optional, is the number that `work` returns.
template <class Number, class Work>
lockstep_status give_number(Number* number, const Work& work) noexcept {
  clear_outputs(number);
  return guard([&] {
    const Number result = work();
    if (number != nullptr) *number = result;
  });
}

template <class Work>
lockstep_status give_json(char** json, const Work& work) noexcept {
  return give_text(json, [&] { return dump_json(work()); });
}

}  // namespace lockstep::capi
