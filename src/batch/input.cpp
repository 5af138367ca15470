#include "batch/input.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/hash.h"
#include "base/json_reader.h"
#include "base/log.h"
#include "base/strings.h"
#include "base/utf8.h"

namespace lockstep::batch {
namespace {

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

/// Whether a line was meant as JSON, even if its start or its end is lost. "[1] Why?" and a
/// question that quotes a whole object were not.
bool is_meant_as_json(std::string_view line) {
  line = trim(line);
  if (line.starts_with('{') || trim(line, "[]{}, \t").empty()) return true;
  if (line.starts_with('[')) {
    const char next = trim(line.substr(1)).front();
    if (next == '{' || next == '[' || next == '"' || Json::accept(line)) return true;
  }
  const bool closes_more = std::ranges::count(line, '}') > std::ranges::count(line, '{');
  const bool is_member = line.starts_with('"') && line.find('"', 1) == line.find("\":");
  return (closes_more && contains(line, "\"") && trim_end(line, ",").ends_with('}')) ||
         (is_member && contains(line, "\":"));
}

bool has_envelope(const Json& line) {
  return line.contains("body") || line.contains("url") || line.contains("method");
}

/// Why a line of text cannot be a prompt in this file, or nothing if it can.
std::string_view why_no_text(std::string_view bytes, const InputOptions& options) {
  // Most lines of UTF-16 are valid UTF-8 too.
  if (bytes.find('\0') != bytes.npos) return "the file has zero bytes; save it as UTF-8";
  if (options.is_text) return {};
  bool is_first = true;
  while (!bytes.empty()) {
    const std::string_view line = trim(take_line(bytes));
    if (line.empty()) continue;
    if (std::exchange(is_first, false) && trim(line, "[{ \t").empty()) {
      return "the file is one JSON value over many lines";
    }
    if (line.starts_with('{') && contains(line, "\"body\"") && contains(line, "\"custom_id\"")) {
      return "a file in OpenAI's batch format has no plain prompts";
    }
  }
  return {};
}

class BatchParser {
 public:
  BatchParser(const InputOptions& options, std::string_view why_no_text)
      : options_(options), why_no_text_(why_no_text) {}

  BatchLine parse(std::string_view bytes, std::size_t number) {
    BatchLine line{.number = number};
    const char* code = "invalid_json_line";
    try {
      const std::string text = clean_text(bytes, "the line");
      if (options_.is_text || !is_meant_as_json(text)) {
        read_prompt_line(text, line);
      } else {
        const JsonReader request = JsonReader::parse(text, "the line");
        code = "invalid_request";
        has_envelope(request.object()) ? read_envelope(request, line)
                                       : read_bare_body(request, line);
        has_json_ = true;
      }
      if (!line.custom_id) line.custom_id = fmt::format("prompt-{}", count_ + 1);
      code = "duplicate_custom_id";
      if (const auto [first, is_new] = line_of_id_.emplace(*line.custom_id, number); !is_new) {
        fail(ErrorKind::invalid_argument, "line {} has the same custom_id", first->second);
      }
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::out_of_memory) throw;  // That is no fault of the line's.
      line.problem = {code, error.what()};
    }
    line.hash = hash_line(line.custom_id.value_or(""), line.url, line.body);
    ++count_;
    return line;
  }

  /// The number of the first plain prompt, if the file has requests in JSON too, or else 0.
  std::size_t first_text_among_json() const { return has_json_ ? first_text_ : 0; }

 private:
  std::uint64_t hash_line(std::string_view id, std::string_view url, std::string_view body) const {
    return hash_text(body, hash_text(url, hash_text(id, count_)));
  }

  static void read_envelope(const JsonReader& request, BatchLine& line) {
    line.custom_id = request["custom_id"].text();
    if (!equal_ignoring_case(request["method"].text_or("POST"), "POST"))
      request["method"].reject("POST");
    line.url = request["url"].text();
    line.body = dump_json(request["body"].object());
  }

  void read_bare_body(const JsonReader& request, BatchLine& line) const {
    line.custom_id = request["custom_id"].optional<std::string>();
    line.hash_when_refused = hash_line(line.custom_id.value_or(""), "", "");
    line.url = options_.url.empty() ? route_of(request.json()) : options_.url;
    Json body = request.json();
    body.erase("custom_id");
    line.body = dump_json(body);
  }

  const char* route_of(const Json& body) const {
    if (body.contains("messages")) return "/v1/chat/completions";
    if (body.contains("input_prefix") || body.contains("input_suffix")) return "/infill";
    if (body.contains("prompt")) return "/v1/completions";
    if (body.contains("input")) return options_.embeds ? "/v1/embeddings" : "/v1/responses";
    if (body.contains("query")) return "/v1/rerank";
    fail(ErrorKind::invalid_argument,
         "the line has neither custom_id, url and body, nor messages, prompt, input, input_prefix "
         "or query");
  }

  void read_prompt_line(const std::string& text, BatchLine& line) {
    if (!why_no_text_.empty()) {
      fail(ErrorKind::invalid_argument, "the line is not a JSON object, and {}", why_no_text_);
    }
    const std::string_view usual = options_.embeds ? "/v1/embeddings" : "/v1/chat/completions";
    line.url = options_.url.empty() ? usual : options_.url;
    Json body;
    if (contains(line.url, "/chat") || contains(line.url, "/messages")) {
      body["messages"].push_back({{"role", "user"}, {"content", text}});
    } else {
      body[contains(line.url, "/embed") || contains(line.url, "/responses") ? "input" : "prompt"] =
          text;
    }
    line.body = dump_json(body);
    if (first_text_ == 0) first_text_ = line.number;
  }

  const InputOptions& options_;
  std::string_view why_no_text_;
  std::unordered_map<std::string, std::size_t> line_of_id_;
  std::uint64_t count_ = 0;
  std::size_t first_text_ = 0;
  bool has_json_ = false;
};

}  // namespace

std::vector<BatchLine> parse_batch(std::string_view bytes, std::string_view name,
                                   const InputOptions& options) {
  std::vector<BatchLine> lines;
  BatchParser parser(options, why_no_text(bytes, options));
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
    fail(
        ErrorKind::invalid_file,
        "{} has no requests; each line must be an object with custom_id, url and body, a request's "
        "body, or a prompt (see --text). In {}, {}",
        name, lines.front().place(), lines.front().problem->message);
  }
  if (const std::size_t first = parser.first_text_among_json(); first > 0) {
    notify(
        LogLevel::warning,
        "{} has lines of text among its JSON, and each is taken as a prompt; the first is line {}",
        name, first);
  }
  return lines;
}

}  // namespace lockstep::batch
