// URI references, as `$id` and `$ref` use them. They only name things, and are never fetched.

#include "grammar/schema/uri.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "grammar/lexer/char_set.h"

namespace lockstep::grammar {
namespace {

constexpr std::size_t kMaxUriBytes = 4096;

/// Each part keeps its punctuation, as in "http:", "//host", "/a/b" and "?c", so an absent one is
/// empty.
struct UriParts {
  explicit UriParts(std::string_view text) {
    const auto take = [&](std::size_t end) {
      const std::string_view part = text.substr(0, end);
      text.remove_prefix(part.size());
      return part;
    };
    const std::size_t mark = text.find_first_of(":/?");
    if (mark != std::string_view::npos && text[mark] == ':') scheme = take(mark + 1);
    if (text.starts_with("//")) authority = take(text.find_first_of("/?", 2));
    path = take(text.find('?'));
    query = text;
  }

  std::string_view scheme, authority, path, query;
};

std::string without_dot_segments(std::string_view path) {
  const bool absolute = path.starts_with('/');
  std::vector<std::string_view> kept;
  for (std::size_t start = absolute ? 1 : 0; start <= path.size();) {
    const std::size_t end = std::min(path.find('/', start), path.size());
    const std::string_view segment = path.substr(start, end - start);
    if (segment == ".." && !kept.empty()) kept.pop_back();
    if (segment != "." && segment != "..") {
      kept.push_back(segment);
    } else if (end == path.size()) {
      kept.emplace_back();  // The path names a folder.
    }
    start = end + 1;
  }
  return fmt::format("{}{}", absolute ? "/" : "", fmt::join(kept, "/"));
}

}  // namespace

Uri split_uri(std::string_view reference) {
  Uri uri{.document = std::string(reference.substr(0, reference.find('#')))};
  std::string_view rest = reference.substr(std::min(uri.document.size() + 1, reference.size()));
  while (!rest.empty()) {
    const char byte = rest.front();
    rest.remove_prefix(1);
    uri.fragment += byte == '%' ? static_cast<char>(take_hex(rest, 2).value_or('%')) : byte;
  }
  return uri;
}

Uri resolve_uri(std::string_view base, std::string_view reference) {
  Uri uri = split_uri(reference);
  const UriParts outer(base);
  UriParts parts(uri.document);
  std::string path(parts.path);
  if (parts.scheme.empty() && parts.authority.empty()) {
    parts.authority = outer.authority;
    if (path.empty()) {
      path = outer.path;
      if (parts.query.empty()) parts.query = outer.query;
    } else if (!path.starts_with('/')) {
      const bool host_only = !outer.authority.empty() && outer.path.empty();
      path.insert(0, host_only ? "/" : outer.path.substr(0, outer.path.rfind('/') + 1));
    }
  }
  if (parts.scheme.empty()) parts.scheme = outer.scheme;
  uri.document = fmt::format("{}{}{}{}", parts.scheme, parts.authority, without_dot_segments(path),
                             parts.query);
  if (uri.document.size() > kMaxUriBytes) {
    fail(ErrorKind::limit_exceeded, "an '$id' or '$ref' has more than {} bytes", kMaxUriBytes);
  }
  return uri;
}

}  // namespace lockstep::grammar
