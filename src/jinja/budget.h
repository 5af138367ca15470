#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/error.h"
#include "jinja/template.h"

namespace lockstep::jinja {

/// Throws the error of a template that does something wrong. The renderer adds the line.
template <class... Args>
[[noreturn]] void fault(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(ErrorKind::invalid_argument, format, fmt::make_format_args(args...));
}

/// What is left of the limits of the rendering that runs on this thread. Like an allocator, it is
/// reached from every operation on a value, so it is found through the thread and not passed along.
class Budget {
 public:
  explicit Budget(const Limits& limits);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  static void spend(std::uint64_t steps = 1);
  static void spend_on_bytes(std::size_t bytes) { spend(1 + bytes / 64); }

  /// Refuses a string of this size before it is built.
  static void check_text_size(std::size_t bytes);

 private:
  friend class MemoryCharge;
  friend class Nesting;

  Limits limits_;
  std::uint64_t steps_ = 0;
  std::size_t memory_bytes_ = 0;
  int depth_ = 0;
};

/// Counts a buffer against the memory limit for as long as it lives.
class MemoryCharge {
 public:
  MemoryCharge() = default;
  ~MemoryCharge();
  MemoryCharge(const MemoryCharge&) = delete;
  MemoryCharge& operator=(const MemoryCharge&) = delete;

  void add(std::size_t bytes);

 private:
  std::size_t bytes_ = 0;
};

/// Counts one level of recursion against kMaxEvaluationDepth.
class Nesting {
 public:
  Nesting();
  ~Nesting();
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
};

}  // namespace lockstep::jinja
