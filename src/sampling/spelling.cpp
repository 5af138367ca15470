#include "sampling/spelling.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/strings.h"

namespace lockstep::sampling {
namespace {

struct StageSpelling {
  std::string_view name;
  std::string_view letters;
  std::string_view other_names;  // as folded_name() gives them
};

// In the order of Stage.
constexpr std::array<StageSpelling, 12> kStageSpellings = {{
    {"penalties", "e", ""},
    {"dry", "d", ""},
    {"top_n_sigma", "sn", ""},
    {"top_k", "k", ""},
    {"tfs_z", "f", "tfs"},
    {"typ_p", "y", "typicalp typical typ"},
    {"top_p", "p", "nucleus"},
    {"min_p", "m", ""},
    {"xtc", "x", ""},
    {"temperature", "t", "temp"},
    {"adaptive_p", "aw", ""},
    {"infill", "i", ""},
}};

std::string folded_name(std::string_view name) {
  std::string folded = ascii_lower(trim(name));
  std::erase_if(folded, [](char c) { return c == '_' || c == '-'; });
  return folded;
}

template <class Predicate>
std::optional<Stage> find_stage(Predicate matches) {
  const auto found = std::find_if(kStageSpellings.begin(), kStageSpellings.end(), matches);
  if (found == kStageSpellings.end()) return std::nullopt;
  return static_cast<Stage>(found - kStageSpellings.begin());
}

std::optional<Stage> stage_named(std::string_view name) {
  const std::string folded = folded_name(name);
  return find_stage([&](const StageSpelling& stage) {
    const auto others = words(stage.other_names);
    return folded == folded_name(stage.name) || std::count(others.begin(), others.end(), folded);
  });
}

[[noreturn]] void reject_stage(std::string_view text) {
  std::string known;
  for (const StageSpelling& stage : kStageSpellings) {
    known += fmt::format("{}{} ({})", known.empty() ? "" : ", ", stage.name, stage.letters[0]);
  }
  fail(ErrorKind::invalid_argument, "samplers has \"{:.80}\"; expected names or letters from {}",
       text, known);
}

template <class Number, class... Base>
std::optional<Number> parse_whole(std::string_view text, Base... base) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::string_view without_plus(std::string_view text) {
  return text.substr(text.starts_with('+') && !text.starts_with("+-") ? 1 : 0);
}

}  // namespace

std::vector<std::string> lines(std::string_view text) {
  std::vector<std::string> found;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    found.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return found;
}

std::string unescape(std::string_view text) {
  constexpr std::string_view kLetters = "nrt'\"\\";
  constexpr std::string_view kMeanings = "\n\r\t'\"\\";
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    char byte = text[i];
    if (byte == '\\' && i + 1 < text.size()) {
      if (const std::size_t which = kLetters.find(text[i + 1]); which != std::string_view::npos) {
        byte = kMeanings[which];
        i += 1;
      } else if (text[i + 1] == 'x' && i + 3 < text.size()) {
        if (const auto code = parse_whole<unsigned>(text.substr(i + 2, 2), 16)) {
          byte = static_cast<char>(*code);
          i += 3;
        }
      }
    }
    plain += byte;
  }
  return plain;
}

std::optional<double> parse_real(std::string_view text) {
  return parse_whole<double>(without_plus(text));
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  return parse_whole<std::int64_t>(without_plus(text));
}

std::string_view stage_name(Stage stage) {
  return kStageSpellings.at(static_cast<std::size_t>(stage)).name;
}

Stage parse_stage(std::string_view name) {
  if (const auto stage = stage_named(name)) return *stage;
  reject_stage(name);
}

std::vector<Stage> parse_stages(std::string_view text) {
  std::vector<Stage> stages;
  // "typ" is a name too, but as letters it is a chain that people use.
  const bool one_name = stage_named(text) && text != "typ";
  if (one_name || trim(text).find_first_of(";, ") != std::string_view::npos) {
    for (const std::string_view name : words(text, ";, ")) stages.push_back(parse_stage(name));
    return stages;
  }
  for (const char letter : ascii_lower(trim(text))) {
    const auto stage = find_stage([&](const StageSpelling& spelling) {
      return spelling.letters.find(letter) != std::string_view::npos;
    });
    if (!stage) reject_stage(text);
    stages.push_back(*stage);
  }
  return stages;
}

}  // namespace lockstep::sampling
