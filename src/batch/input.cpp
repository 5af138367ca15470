#include "batch/input.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/hash.h"
#include "base/json_fields.h"
#include "base/strings.h"
#include "base/utf8.h"

namespace lockstep::batch {
namespace {

void read_request_fields(const Json& request, BatchLine& line) {
  line.custom_id = string_field(as_object(request, "the line"), "custom_id");
  if (const Json* method = optional_field(request, "method")) {
    if (!equal_ignoring_case(as_string(*method, "method"), "POST")) {
      fail(ErrorKind::invalid_argument, "method is {}; expected \"POST\"", dump_json(*method));
    }
  }
  line.url = string_field(request, "url");
  line.body = dump_json(as_object(required_field(request, "body"), "body"));
}

class BatchParser {
 public:
  BatchLine parse(std::string_view bytes, std::size_t number) {
    BatchLine line{.number = number};
    const char* code = "invalid_json_line";
    try {
      const Json request = parse_json(clean_text(bytes, "the line"), "the line");
      code = "invalid_request";
      read_request_fields(request, line);
      code = "duplicate_custom_id";
      if (const auto [first, is_new] = line_of_id_.emplace(*line.custom_id, number); !is_new) {
        fail(ErrorKind::invalid_argument, "line {} has the same custom_id", first->second);
      }
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::out_of_memory) throw;  // That is no fault of the line's.
      line.problem = {code, error.what()};
    }
    line.hash = hash_text(line.custom_id.value_or(""), count_++);
    line.hash = hash_text(line.body, hash_text(line.url, line.hash));
    return line;
  }

 private:
  std::unordered_map<std::string, std::size_t> line_of_id_;
  std::uint64_t count_ = 0;
};

/// Takes a line from `rest`, and returns it without a byte-order mark or trailing space. Files
/// that were joined have a mark on each one's first line.
std::string_view take_line(std::string_view& rest) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
  rest.remove_prefix(line.size());
  rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<std::size_t>(rest.size(), 1));
  if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
  return line.substr(0, line.find_last_not_of(" \t") + 1);
}

}  // namespace

std::string BatchLine::place() const {
  return custom_id ? fmt::format("line {} ({})", number, dump_json(*custom_id))
                   : fmt::format("line {}", number);
}

std::vector<BatchLine> parse_batch(std::string_view bytes, std::string_view name) {
  std::vector<BatchLine> lines;
  BatchParser parser;
  std::size_t number = 0;
  for (std::string_view rest = bytes; !rest.empty();) {
    ++number;
    const std::string_view line = take_line(rest);
    if (line.empty()) continue;
    if (lines.size() == kMaxBatchLines) {
      fail(ErrorKind::limit_exceeded, "{} has more than {} lines; split it", name, kMaxBatchLines);
    }
    lines.push_back(parser.parse(line, number));
  }
  if (lines.empty()) fail(ErrorKind::invalid_file, "{} has no requests", name);
  if (std::ranges::all_of(lines, [](const BatchLine& line) { return line.problem.has_value(); })) {
    fail(ErrorKind::invalid_file,
         "{} has no requests; each line must be an object with custom_id, url and body. In {}, {}",
         name, lines.front().place(), lines.front().problem->message);
  }
  return lines;
}

}  // namespace lockstep::batch
