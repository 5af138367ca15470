// The lines of a batch's input and output, in OpenAI's format. A result's `id` holds all that
// resuming needs.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/exchange.h"

namespace lockstep::batch {

/// A line of a batch file that is not blank.
struct BatchLine {
  struct Problem {
    std::string code;
    std::string message;
  };

  std::size_t number = 0;  // from 1
  std::uint64_t hash = 0;  // of what it asks, and of its place among the requests
  /// For a bare body, which earlier releases refused: the hash in the error that they stored.
  std::optional<std::uint64_t> hash_when_refused;
  std::optional<std::string> custom_id;
  std::string url;
  std::string body;
  std::optional<Problem> problem;  // why it is no request

  /// Such as `line 3 ("request-2")`.
  std::string place() const;
};

/// Format 1 has no context size, and its hash of the settings is shorter and covers less.
constexpr int kBatchFormat = 2;

/// How every result starts, in any format.
constexpr std::string_view kBatchResultStart = R"({"id":"batch_req_)";

/// What all the results of a batch share.
struct BatchStamp {
  int format = kBatchFormat;
  std::int64_t time = 0;       // what the batch's clock reads, in seconds since 1970
  int context_length = 0;      // of the model that generates, or 0 if there is none
  std::uint64_t settings = 0;  // a hash of the models and flags

  bool operator==(const BatchStamp&) const = default;
};

struct BatchResult {
  std::string text;                  // with its line end
  std::optional<std::string> error;  // of the line or of its response
};

BatchResult problem_result(const BatchStamp& stamp, const BatchLine& line);
/// Throws if the failure is the machine's, since that says nothing about the request.
BatchResult response_result(const BatchStamp& stamp, const BatchLine& line,
                            server::HttpResponse response);

struct StoredResult {
  BatchStamp stamp;
  std::uint64_t line_hash = 0;
  bool failed = false;
  /// False after a timeout, and after a failure of the machine, which format 1 stored as a result.
  bool is_final = true;
};

/// Anything else is an Error that names `source`.
StoredResult read_stored_result(std::string_view text, const std::string& source);

}  // namespace lockstep::batch
