#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::batch {

/// A line of a batch file that is not blank.
struct BatchLine {
  struct Problem {
    std::string code;
    std::string message;
  };

  std::size_t number = 0;  // from 1
  std::uint64_t hash = 0;  // of what it asks, and of its place among the requests
  std::optional<std::string> custom_id;
  std::string url;
  std::string body;
  std::optional<Problem> problem;  // why it is no request

  /// Such as `line 3 ("request-2")`.
  std::string place() const;
};

constexpr std::size_t kMaxBatchLines = 2'000'000;

/// Reads OpenAI's batch format. A bad line has a `problem`; a file without any good line is an
/// Error that gives its `name`.
std::vector<BatchLine> parse_batch(std::string_view bytes, std::string_view name);

}  // namespace lockstep::batch
