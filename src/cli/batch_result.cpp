#include "cli/batch_result.h"

#include <nlohmann/json.hpp>

#include <charconv>

#include "base/error.h"
#include "base/json.h"

namespace lockstep::cli {
namespace {

constexpr int kStatusOk = 200;

std::string result_text(const BatchStamp& stamp, const BatchLine& line, Json response, Json error) {
  return dump_json({{"id", fmt::format("batch_req_{}_{}_{:08x}_{:016x}", kBatchFormat, stamp.time,
                                       stamp.settings, line.hash)},
                    {"custom_id", line.custom_id ? Json(*line.custom_id) : Json()},
                    {"response", std::move(response)},
                    {"error", std::move(error)}}) +
         '\n';
}

/// Takes from `rest` a number and the character `next`.
template <class Integer>
bool take_number(std::string_view& rest, Integer& value, int base, char next) {
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), value, base);
  rest.remove_prefix(end - rest.data());
  if (error != std::errc() || !rest.starts_with(next)) return false;
  rest.remove_prefix(1);
  return true;
}

}  // namespace

BatchResult problem_result(const BatchStamp& stamp, const BatchLine& line) {
  const auto& [code, message] = line.problem.value();
  const Json error = {{"code", code}, {"message", message}, {"line", line.number}};
  return {result_text(stamp, line, nullptr, error), message};
}

BatchResult response_result(const BatchStamp& stamp, const BatchLine& line,
                            const server::HttpResponse& response) {
  Json body = parse_json(LazyText(response.body).str(), "a response");
  std::optional<std::string> error;
  if (response.status != kStatusOk) error = body.at("error").at("message").get<std::string>();
  Json wrapped = {{"status_code", response.status},
                  {"request_id", fmt::format("req_{:016x}", line.hash)},
                  {"body", std::move(body)}};
  return {result_text(stamp, line, std::move(wrapped), nullptr), error};
}

StoredResult read_stored_result(std::string_view text, const std::string& source) {
  std::string_view id = text.starts_with(kBatchResultStart) ? text.substr(kBatchResultStart.size())
                                                            : std::string_view();
  int format = 0;
  if (take_number(id, format, 10, '_') && format != kBatchFormat) {
    fail(ErrorKind::unsupported, "{} is in format {}, and this release reads format {}", source,
         format, kBatchFormat);
  }
  StoredResult stored;
  if (format != kBatchFormat || !take_number(id, stored.stamp.time, 10, '_') ||
      !take_number(id, stored.stamp.settings, 16, '_') ||
      !take_number(id, stored.line_hash, 16, '"')) {
    fail(ErrorKind::invalid_file, "{} is not a result of this command", source);
  }
  Json result = parse_json(text, source, ErrorKind::invalid_file);
  Json& response = result["response"];
  stored.failed = !response.is_object() || response["status_code"] != kStatusOk;
  return stored;
}

}  // namespace lockstep::cli
