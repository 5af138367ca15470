#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string_view>

#include "lockstep/error.h"

namespace lockstep::testing {

/// Succeeds when `action` throws an Error of this kind whose message contains all the `parts`.
template <class Action>
::testing::AssertionResult fails_with(Action&& action, ErrorKind kind,
                                      std::initializer_list<std::string_view> parts) {
  try {
    action();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (error.kind() != kind) return ::testing::AssertionFailure() << "wrong kind: " << message;
    for (const std::string_view part : parts) {
      if (message.find(part) == std::string_view::npos) {
        return ::testing::AssertionFailure() << "no '" << part << "' in: " << message;
      }
    }
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "no error";
}

}  // namespace lockstep::testing
