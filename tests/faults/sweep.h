// Runs a scenario again and again, and each time fails another of its allocations, file calls or
// thread starts: once alone, and once with every later one failing too.
//
// An optimised build tries every call. A debug or sanitized build tries a seeded sample, whose size
// LOCKSTEP_FAULT_SAMPLE sets in any build; 0 is every call.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>

#include "faults/injector/injector.h"
#include "lockstep/error.h"

namespace lockstep::testing {

/// One run of a scenario, with one fault.
class Trial {
 public:
  explicit Trial(const Fault& fault) : fault_(fault) {}

  /// Runs `action` with the fault armed, and says whether it returned. The only other outcome that
  /// passes is an Error of the fault's kind. The test's own code in `action` must not allocate.
  bool attempt(const std::function<void()>& action);

  /// The kind of Error that this fault should cause.
  ErrorKind expected_kind() const {
    return fault_.resource == Resource::files ? ErrorKind::io : ErrorKind::out_of_memory;
  }
  bool struck() const { return counted_calls() > fault_.index; }

 private:
  Fault fault_;
};

/// Calls attempt() once, and checks the outcome with the usual assertions.
using Scenario = std::function<void(Trial&)>;

/// The trials run in child processes, so that a crash or a hang is reported with the call that
/// caused it. The caller must therefore have no other threads. What a scenario keeps between trials
/// it must make on its first run. Each of `resources` must be used by the scenario.
void sweep(std::initializer_list<Resource> resources, const Scenario& scenario);

}  // namespace lockstep::testing
