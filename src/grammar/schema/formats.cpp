#include "grammar/schema/formats.h"

#include <fmt/format.h>

#include <map>
#include <string>

namespace lockstep::grammar {
namespace {

// RFC 3339, without year zero and leap seconds, which date libraries refuse.
std::string date_pattern() {
  const std::string four = "(?:0[48]|[2468][048]|[13579][26])";
  return fmt::format(R"((?:(?:[1-9]\d\d\d|0[1-9]\d\d|00[1-9]\d|000[1-9])-)"
                     R"((?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30))"
                     R"(|(?:0[13578]|1[02])-31)|(?:\d\d{0}|{0}00)-02-29))",
                     four);
}

constexpr std::string_view kTimePattern =
    R"((?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d+)?(?:[Zz]|[+-](?:[01]\d|2[0-3]):[0-5]\d))";

std::string duration_pattern() {
  const std::string time = R"(T(?:\d+H(?:\d+M(?:\d+S)?)?|\d+M(?:\d+S)?|\d+S))";
  return fmt::format(R"(P(?:(?:\d+Y(?:\d+M(?:\d+D)?)?|\d+M(?:\d+D)?|\d+D)(?:{0})?|{0}|\d+W))",
                     time);
}

std::string ipv4_pattern() {
  return fmt::format(R"({0}(?:\.{0}){{3}})", R"((?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))");
}

// RFC 3986, section 3.2.2: an option for each number of groups after the "::".
std::string ipv6_pattern() {
  const std::string group = R"([\da-fA-F]{1,4})";
  const std::string last_two = fmt::format("(?:{0}:{0}|{1})", group, ipv4_pattern());
  std::string options = fmt::format("(?:{}:){{6}}{}", group, last_two);
  for (int after = 0; after <= 7; ++after) {
    options += after == 7 ? "|::" : fmt::format("|(?:(?:{0}:){{0,{1}}}{0})?::", group, 6 - after);
    if (after == 1) options += group;
    if (after >= 2) options += fmt::format("(?:{}:){{{}}}{}", group, after - 2, last_two);
  }
  return "(?:" + options + ")";
}

/// RFC 3986; with `letters` beyond ASCII, RFC 3987.
std::string uri_pattern(std::string_view letters, bool relative) {
  const auto chars = [&](std::string_view more) {
    return fmt::format(R"((?:[\w.~!$&'()*+,;={}{}-]|%[\da-fA-F]{{2}}))", letters, more);
  };
  const std::string path = chars(":@/") + "*";
  const std::string authority = fmt::format(R"(//(?:{}*@)?(?:\[{}\]|{}*)(?::\d*)?(?:/{})?)",
                                            chars(":"), ipv6_pattern(), chars(""), path);
  std::string start =
      fmt::format(R"([a-zA-Z][a-zA-Z\d+.-]*:(?:{}|/?(?:{}{})?))", authority, chars(":@"), path);
  if (relative) {
    start += fmt::format("|{0}|/(?:{1}{2})?|(?:{3}+(?:/{2})?)?", authority, chars(":@"), path,
                         chars("@"));
  }
  return fmt::format(R"((?:{0})(?:\?{1}*)?(?:#{1}*)?)", start, chars(":@/?"));
}

// RFC 6570.
std::string uri_template_pattern() {
  const std::string variable = R"(\w+(?:\.\w+)*(?::[1-9]\d{0,3}|\*)?)";
  return fmt::format(R"((?:[^\x00-\x20"%'<>\\^`{{|}}\x7f-\x9f]|%[\da-fA-F]{{2}})"
                     R"(|\{{[+#./;?&]?{0}(?:,{0})*\}})*)",
                     variable);
}

// Regular expressions are not a regular language. These are the plain ones, two groups deep.
std::string regex_pattern() {
  const std::string escape = R"(\\[dDsSwWnrt.*+?^$|/\\()[\]{}])";
  const std::string char_class =
      fmt::format(R"(\[\^?(?:a-[f-z]|A-[F-Z]|[01]-9|[^\\[\]^-]|{})+-?\])", escape);
  std::string group;
  std::string body;
  for (int depth = 0; depth <= 2; ++depth) {
    body = fmt::format(R"((?:[|^$]|(?:[^*+?^$|\\()[\]{{}}]|{}|{}{}))"
                       R"((?:(?:[*+?]|\{{(?:\d{{1,3}},?|[01],[1-9]\d?|\d,[1-9]\d\d?)\}})\??)?)*)",
                       escape, char_class, group);
    group = fmt::format(R"(|\((?:\?:)?{}\))", body);
  }
  return body;
}

std::map<std::string_view, std::string> make_formats() {
  const std::string hostname = fmt::format(R"((?=.{{1,253}}$){0}(?:\.{0})*)",
                                           R"([a-zA-Z\d](?:[a-zA-Z\d-]{0,61}[a-zA-Z\d])?)");
  const std::string email =
      fmt::format(R"({0}(?:\.{0})*@{1}(?:\.{1})*)", "[\\w!#$%&'*+/=?^`{|}~-]+",
                  R"([a-zA-Z\d]+(?:-+[a-zA-Z\d]+)*)");
  const std::string pointer = "(?:/(?:[^/~]|~[01])*)*";
  constexpr std::string_view kWide = R"(\u00a0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef)";
  return {{"date", date_pattern()},
          {"time", std::string(kTimePattern)},
          {"date-time", fmt::format("{}[Tt]{}", date_pattern(), kTimePattern)},
          {"duration", duration_pattern()},
          {"email", email},
          {"idn-email", email},
          {"hostname", hostname},
          {"idn-hostname", "(?![^]*--)" + hostname},
          {"ipv4", ipv4_pattern()},
          {"ipv6", ipv6_pattern()},
          {"uri", uri_pattern("", false)},
          {"uri-reference", uri_pattern("", true)},
          {"iri", uri_pattern(kWide, false)},
          {"iri-reference", uri_pattern(kWide, true)},
          {"uri-template", uri_template_pattern()},
          {"uuid", R"([\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12})"},
          {"json-pointer", pointer},
          {"relative-json-pointer", R"((?:0|[1-9]\d*)(?:#|)" + pointer + ")"},
          {"regex", regex_pattern()}};
}

}  // namespace

std::optional<std::string_view> format_pattern(std::string_view name) {
  static const auto formats = make_formats();
  const auto found = formats.find(name);
  if (found == formats.end()) return std::nullopt;
  return found->second;
}

}  // namespace lockstep::grammar
