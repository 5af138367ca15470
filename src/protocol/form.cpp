#include "protocol/form.h"

#include <algorithm>
#include <optional>

#include "base/base64.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "protocol/request.h"

namespace lockstep::protocol {
namespace {

constexpr std::size_t kMaxFormParts = 256;
constexpr std::size_t kMaxBoundaryBytes = 70;  // by RFC 2046
constexpr std::size_t kMaxPartHeaderBytes = 8192;
constexpr std::string_view kCrLf = "\r\n";

[[noreturn]] void fail_in_form(std::string_view problem) {
  fail(ErrorKind::invalid_argument, "the request is not valid multipart/form-data: {}", problem);
}

/// Of a header's value such as `form-data; name="file"`. A quoted one may hold a semicolon.
std::optional<std::string> header_parameter(std::string_view header, std::string_view wanted) {
  for (std::size_t at = header.find(';'); at < header.size(); at = header.find(';', at)) {
    const std::size_t equals = header.find('=', at);
    if (equals == std::string_view::npos) break;
    const std::string_view name = trim(header.substr(at + 1, equals - at - 1));
    std::string value;
    at = equals + 1;
    if (header.substr(at).starts_with('"')) {
      for (++at; at < header.size() && header[at] != '"'; ++at) {
        if (header[at] == '\\' && at + 1 < header.size()) ++at;
        value += header[at];
      }
    } else {
      value = trim(header.substr(at, header.find(';', at) - at));
    }
    if (equal_ignoring_case(name, wanted)) return value;
  }
  return std::nullopt;
}

/// Nothing if the body is no form.
std::optional<std::string> form_boundary(std::string_view body, std::string_view content_type) {
  std::optional<std::string> boundary;
  if (ascii_lower(trim(content_type)).starts_with("multipart/form-data")) {
    boundary = header_parameter(content_type, "boundary");
  }
  if (!boundary && body.starts_with("--")) {
    const std::string_view line = body.substr(2, 2 * kMaxBoundaryBytes);
    boundary = trim(line.substr(0, line.find('\n')));
  }
  if (boundary && (boundary->empty() || boundary->size() > kMaxBoundaryBytes)) {
    fail_in_form("its boundary must have 1 to 70 characters");
  }
  return boundary;
}

std::string name_of_part(std::string_view headers) {
  std::optional<std::string> name;
  for (const std::string_view line : words(headers, kCrLf)) {
    const std::string field = ascii_lower(trim(line.substr(0, line.find(':'))));
    const std::string_view value = trim(line.substr(line.find(':') + 1));
    if (field == "content-disposition") name = header_parameter(value, "name");
    if (field == "content-transfer-encoding" && !equal_ignoring_case(value, "binary") &&
        !equal_ignoring_case(value, "8bit") && !equal_ignoring_case(value, "7bit")) {
      fail_in_form("a part has a Content-Transfer-Encoding; send its bytes as they are");
    }
  }
  if (!name || name->empty() || valid_utf8_length(*name) < name->size()) {
    fail_in_form("a part has no name");
  }
  return *name;
}

Json form_value(const std::string& name, std::string_view bytes, JsonReader::Names texts) {
  if (name == "file") return to_base64(bytes);
  if (valid_utf8_length(bytes) < bytes.size()) {
    fail(ErrorKind::invalid_argument,
         "the field '{:.100}' is not UTF-8 text; an upload belongs in the field 'file'", name);
  }
  if (std::ranges::count(texts, name) > 0) return bytes;
  // Python's clients write True and False.
  const std::string word = ascii_lower(trim(bytes));
  if (word == "true" || word == "false") return word == "true";
  const bool is_number =
      word.find_first_not_of("0123456789+-.e") == word.npos && Json::accept(word);
  return is_number ? parse_json(word, name) : Json(bytes);
}

void add_form_part(std::string_view part, JsonReader::Names texts, Json& fields) {
  const std::size_t end = part.substr(0, kMaxPartHeaderBytes).find("\r\n\r\n");
  if (end == std::string_view::npos) fail_in_form("a part's headers do not end within 8192 bytes");
  std::string name = name_of_part(part.substr(0, end));
  const bool is_item = name.ends_with("[]");
  if (is_item) name.resize(name.size() - 2);
  const std::string_view bytes = part.substr(end + 4);
  if (bytes.empty() && name != "file") return;  // A browser sends the inputs that are left blank.
  Json value = form_value(name, bytes, texts);
  Json& field = fields[name];
  if (!field.is_null() && !(is_item && field.is_array())) {
    fail(ErrorKind::invalid_argument, "the form has the field '{:.100}' twice", name);
  }
  if (is_item) return field.push_back(std::move(value));
  field = std::move(value);
}

}  // namespace

JsonReader parse_form_or_body(std::string_view body, std::string_view content_type,
                              JsonReader::Names texts) {
  const std::optional<std::string> boundary = form_boundary(body, content_type);
  if (!boundary) {
    const std::size_t start = body.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
    if (start != std::string_view::npos && body[start] == '{') return parse_body(body);
    fail(ErrorKind::invalid_argument,
         "the request is neither multipart/form-data nor a JSON object; with curl, use -F "
         "file=@FILE");
  }
  // The line break before a boundary belongs to it, and the first may do without.
  const std::string delimiter = "\r\n--" + *boundary;
  std::size_t at = delimiter.size() - kCrLf.size();
  if (!body.starts_with(delimiter.substr(kCrLf.size()))) {
    at = body.find(delimiter);
    if (at == std::string_view::npos) fail_in_form("its boundary is nowhere in it");
    at += delimiter.size();
  }
  Json fields = Json::object();
  for (std::size_t parts = 0; !body.substr(at).starts_with("--"); ++parts) {
    if (parts == kMaxFormParts) {
      fail(ErrorKind::limit_exceeded, "the form has more than {} parts", kMaxFormParts);
    }
    at = std::min(body.find_first_not_of(" \t", at), body.size());
    const std::size_t end = body.find(delimiter, at);
    if (end == std::string_view::npos) fail_in_form("it ends before its last boundary");
    if (!body.substr(at).starts_with(kCrLf)) fail_in_form("a boundary is not followed by CRLF");
    add_form_part(body.substr(at, end - at), texts, fields);
    at = end + delimiter.size();
  }
  return {std::move(fields), "the request"};
}

}  // namespace lockstep::protocol
