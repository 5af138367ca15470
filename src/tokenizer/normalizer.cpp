#include "tokenizer/normalizer.h"

#include "base/error.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/unigram.h"

namespace lockstep::tokenizer {
namespace {

// Steps can multiply a text's length, one after another.
void check_normalized_size(const std::string& text) {
  if (text.size() <= kMaxEncodeBytes) return;
  fail(ErrorKind::limit_exceeded, "normalising makes the text longer than {} bytes",
       kMaxEncodeBytes);
}

template <class Rewrite>
std::string rewrite_matches(std::string_view text, const text::Pattern& pattern, Rewrite rewrite) {
  std::string out;
  out.reserve(text.size());
  std::size_t copied = 0;
  text::Matches matches(pattern, text);
  while (const std::optional<text::Range> match = matches.next()) {
    out += text.substr(copied, match->begin - copied);
    rewrite(text.substr(match->begin, match->end - match->begin), out);
    copied = match->end;
    check_normalized_size(out);
  }
  out += text.substr(copied);
  return out;
}

std::string apply_normalizer(const Normalizer& step, std::string text, Edges edges) {
  using Type = Normalizer::Type;
  switch (step.type) {
    case Type::normal_form: return text::to_normal_form(text, step.form);
    case Type::lowercase: return text::to_lowercase(text);
    case Type::character_map: return step.map->apply(text, kMaxEncodeBytes);
    case Type::replace: return replace_matches(text, step.pattern, step.content);
    case Type::surround:
      return rewrite_matches(text, step.pattern, [&](std::string_view match, std::string& out) {
        out.append(step.content).append(match).append(step.content);
      });
    case Type::prepend:
      if (edges.start && !text.empty()) text.insert(0, step.content);
      break;
    case Type::strip_start:
      if (edges.start) text.erase(0, text::skip_white_space(text, 0));
      break;
    case Type::strip_end:
      if (edges.end) text.resize(text::skip_white_space_back(text, text.size()));
      break;
  }
  return text;
}

Normalizer character_normalizer(Normalizer::Type type, std::string_view regex,
                                std::string content) {
  return {.type = type,
          .pattern = text::Pattern::regex(regex),
          .content = std::move(content),
          .by_character = true};
}

}  // namespace

bool keeps_words_apart(const Normalizer& step) {
  return step.by_character || step.type == Normalizer::Type::normal_form ||
         step.type == Normalizer::Type::lowercase;
}

std::string replace_matches(std::string_view text, const text::Pattern& pattern,
                            std::string_view content) {
  return rewrite_matches(text, pattern,
                         [&](std::string_view, std::string& out) { out += content; });
}

std::string normalize(std::span<const Normalizer> steps, std::string_view text, Edges edges) {
  std::string result(text);
  for (const Normalizer& step : steps) {
    result = apply_normalizer(step, std::move(result), edges);
    check_normalized_size(result);
  }
  return result;
}

std::vector<Normalizer> bert_normalizers(BertOptions options) {
  using Type = Normalizer::Type;
  constexpr std::string_view controls = R"((?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\x{FFFD}])";
  constexpr std::string_view ideographs =
      R"([\x{4E00}-\x{9FFF}\x{3400}-\x{4DBF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF})"
      R"(\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}])";
  std::vector<Normalizer> steps;
  if (options.clean_text) {
    steps.push_back(character_normalizer(Type::replace, controls, ""));
    steps.push_back(character_normalizer(Type::replace, R"([^\S ])", " "));
  }
  if (options.isolate_chinese)
    steps.push_back(character_normalizer(Type::surround, ideographs, " "));
  if (options.strip_accents) {
    steps.push_back({.type = Type::normal_form, .form = text::NormalForm::nfd});
    steps.push_back(character_normalizer(Type::replace, R"(\p{Mn})", ""));
  }
  if (options.lowercase) steps.push_back({.type = Type::lowercase});
  return steps;
}

Normalizer character_map_normalizer(std::string bytes) {
  return {.type = Normalizer::Type::character_map,
          .map = std::make_shared<const CharacterMap>(std::move(bytes))};
}

std::vector<Normalizer> sentencepiece_normalizers(bool prepend) {
  const std::string sign(kSpaceSign);
  std::vector<Normalizer> steps;
  if (prepend) steps.push_back({.type = Normalizer::Type::prepend, .content = sign});
  steps.push_back(
      {.type = Normalizer::Type::replace, .pattern = text::Pattern::literal(" "), .content = sign});
  return steps;
}

}  // namespace lockstep::tokenizer
