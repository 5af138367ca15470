#include "batch/format.h"

#include <charconv>

#include "base/json_reader.h"

namespace lockstep::batch {
namespace {

constexpr int kStatusOk = 200;
constexpr int kStatusServerError = 500;
constexpr int kStatusNoSuchModel = 501;
constexpr int kStatusOutOfMemory = 503;
constexpr int kStatusTimedOut = 504;

/// This cannot occur earlier in a result, where every quote within a string is escaped.
constexpr std::string_view kResponseStart = R"(,"response":{"status_code":)";

/// Whether a status follows from the request and the settings alone.
bool is_final_status(int status) {
  return status < kStatusServerError || status == kStatusNoSuchModel;
}

/// A result's `id` and `custom_id`, without the comma after them.
std::string result_start(const BatchStamp& stamp, const BatchLine& line) {
  return fmt::format(R"({}{}_{}_{}_{:016x}_{:016x}","custom_id":{})", kBatchResultStart,
                     kBatchFormat, stamp.time, stamp.context_length, stamp.settings, line.hash,
                     dump_json(line.custom_id ? Json(*line.custom_id) : Json()));
}

std::string error_message(std::string_view body) {
  if (body.empty()) return "out of memory";  // The service had none left to write the error in.
  const Json error = parse_json(body, "a response").at("error");
  // Ollama's routes give the text alone.
  return (error.is_string() ? error : error.at("message")).get<std::string>();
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

std::string BatchLine::place() const {
  return custom_id ? fmt::format("line {} ({})", number, dump_json(*custom_id))
                   : fmt::format("line {}", number);
}

BatchResult problem_result(const BatchStamp& stamp, const BatchLine& line) {
  const auto& [code, message] = line.problem.value();
  const Json error = {{"code", code}, {"message", message}, {"line", line.number}};
  return {fmt::format(R"({},"response":null,"error":{}}})"
                      "\n",
                      result_start(stamp, line), dump_json(error)),
          message};
}

BatchResult response_result(const BatchStamp& stamp, const BatchLine& line,
                            server::HttpResponse response) {
  const int status = response.status;
  std::string body = std::move(response.body).str();
  if (response.content_type.starts_with("text/plain")) body = dump_json(body);  // a transcript
  std::optional<std::string> error;
  if (status != kStatusOk) error = error_message(body);
  // A timeout does not stop the batch, or one endless request would keep it from ever finishing.
  if (!is_final_status(status) && status != kStatusTimedOut) {
    fail(status == kStatusOutOfMemory ? ErrorKind::out_of_memory : ErrorKind::io, "{}: {}",
         line.place(), *error);
  }
  // The body stays text, since a tree of many probabilities takes ten times the memory.
  return {fmt::format(R"({}{}{},"request_id":"req_{:016x}","body":{}}},"error":null}})"
                      "\n",
                      result_start(stamp, line), kResponseStart, status, line.hash, body),
          error};
}

StoredResult read_stored_result(std::string_view text, const std::string& source) {
  std::string_view rest = text.starts_with(kBatchResultStart)
                              ? text.substr(kBatchResultStart.size())
                              : std::string_view();
  StoredResult stored;
  BatchStamp& stamp = stored.stamp;
  const bool has_format = take_number(rest, stamp.format, 10, '_');
  if (has_format && (stamp.format < 1 || stamp.format > kBatchFormat)) {
    fail(ErrorKind::unsupported, "{} is in format {}, and this release reads formats 1 to {}",
         source, stamp.format, kBatchFormat);
  }
  if (!has_format || !take_number(rest, stamp.time, 10, '_') ||
      (stamp.format > 1 && !take_number(rest, stamp.context_length, 10, '_')) ||
      !take_number(rest, stamp.settings, 16, '_') ||
      !take_number(rest, stored.line_hash, 16, '"') || text.find('\0') != std::string_view::npos ||
      !Json::accept(text)) {
    fail(ErrorKind::invalid_file, "{} is not a result of this command", source);
  }
  int status = 0;  // of a line that was no request
  if (const std::size_t start = rest.find(kResponseStart); start != std::string_view::npos) {
    rest.remove_prefix(start + kResponseStart.size());
    take_number(rest, status, 10, ',');
  }
  stored.failed = status != kStatusOk;
  stored.is_final = is_final_status(status);
  return stored;
}

}  // namespace lockstep::batch
