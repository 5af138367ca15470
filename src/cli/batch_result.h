#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "cli/batch_input.h"
#include "server/exchange.h"

/// One line of a batch's output, in OpenAI's format. Its `id` holds all that resuming needs.
namespace lockstep::cli {

constexpr int kBatchFormat = 1;

/// How every result starts, in any format.
constexpr std::string_view kBatchResultStart = R"({"id":"batch_req_)";

/// What all the results of a batch share.
struct BatchStamp {
  std::int64_t time = 0;       // what the batch's clock reads, in seconds since 1970
  std::uint32_t settings = 0;  // a hash of the models and flags
};

struct BatchResult {
  std::string text;                  // with its line end
  std::optional<std::string> error;  // of the line or of its response
};

BatchResult problem_result(const BatchStamp& stamp, const BatchLine& line);
BatchResult response_result(const BatchStamp& stamp, const BatchLine& line,
                            const server::HttpResponse& response);

struct StoredResult {
  BatchStamp stamp;
  std::uint64_t line_hash = 0;
  bool failed = false;
};

/// Anything else is an Error that names `source`.
StoredResult read_stored_result(std::string_view text, const std::string& source);

}  // namespace lockstep::cli
