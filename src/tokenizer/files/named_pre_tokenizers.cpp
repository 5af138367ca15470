#include "tokenizer/files/named_pre_tokenizers.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/error.h"

namespace lockstep::tokenizer {
namespace {

// Most patterns since GPT-4's are alternatives for words, numbers, signs and white space.
std::string any_of_patterns(std::initializer_list<std::string_view> alternatives) {
  std::string joined;
  for (const std::string_view alternative : alternatives) {
    joined.append(joined.empty() ? "" : "|").append(alternative);
  }
  return joined;
}

Normalizer replacing(std::string_view regex, std::string content) {
  return {.type = Normalizer::Type::replace,
          .pattern = text::Pattern::regex(regex),
          .content = std::move(content)};
}

std::vector<NamedPreTokenizer> make_named_pre_tokenizers() {
  using Spelling = NamedPreTokenizer::Spelling;
  const std::string gpt2(kGpt2Pattern);
  const std::string suffix = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string word = lead + R"(\p{L}+)";
  const std::string digit = R"(\p{N})";
  const std::string digits3 = R"(\p{N}{1,3})";
  const std::string signs = R"( ?[^\s\p{L}\p{N}]+[\r\n]*)";
  const std::string signs_slash = R"( ?[^\s\p{L}\p{N}]+[\r\n/]*)";
  const std::string spaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
  const std::string kanji_kana = R"([\u4E00-\u9FA5\u3040-\u30FF]+)";
  const std::string asian = R"([\u0800-\u9FA5\uAC00-\uD7FF]+)";
  const std::string bloom = R"( ?[^(\s|.,!?…。，、।۔،)]+)";
  const std::string punctuation = std::string(kPunctuationPattern) + "+";

  // A word ends where lower case meets upper case.
  const auto cased_word = [&](const std::string& upper, const std::string& lower,
                              const std::string& tail) {
    return any_of_patterns(
        {lead + upper + "*" + lower + "+" + tail, lead + upper + "+" + lower + "*" + tail});
  };
  const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  const std::string gpt4 = any_of_patterns({suffix, word, digits3, signs, spaces});
  const std::string qwen = any_of_patterns({suffix, word, digit, signs, spaces});
  const std::string gpt4o =
      any_of_patterns({cased_word(upper, lower, suffix + "?"), digits3, signs_slash, spaces});
  const std::string kimi_word =
      cased_word(R"([^\p{Han}\p{Ll}\p{N}\p{P}\p{S}\p{Z}\p{C}])",
                 R"([^\p{Han}\p{Lu}\p{Lt}\p{N}\p{P}\p{S}\p{Z}\p{C}])", suffix + "?");
  const auto tekken = [&](std::string_view number) {
    return any_of_patterns({cased_word(upper, lower, ""), number, signs_slash, spaces});
  };
  const std::string deepseek3_word =
      R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)";
  const std::string deepseek3 =
      any_of_patterns({deepseek3_word, R"( ?[\p{P}\p{S}]+[\r\n]*)", spaces});
  // Groups of three digits, counted from the right. Only a number's first group looks to its end,
  // which keeps the time linear.
  const std::string thousands = R"((?<=\p{N})\p{N}{3}|\p{N}{1,3}(?=(?:\p{N}{3})*+(?!\p{N})))";
  // White space in powers of two. Likewise, only the start of a run looks for a line's end.
  std::string halving_spaces = R"((?<![^\S\r\n])\s*[\r\n]+)";
  for (int count = 512; count >= 2; count /= 2) {
    halving_spaces += fmt::format(R"(|\s{{{}}}(?!\S))", count);
  }
  halving_spaces += R"(|\s)";
  // Han, kana, Thai, Lao, Khmer, Myanmar and Hangul.
  const std::string afmoe_scripts =
      R"([\u4E00-\u9FFF\u3400-\u4DBF\u8C48-\uFAFF\u3040-\u30FF\uFF65-\uFF9F\u2F00-\u2FDF)"
      R"(\u0E40-\u0EFF\u1780-\u17FF\u1000-\u109F\uAA60-\uAA7F\uA9E0-\uA9FF\uAC00-\uD7AF)"
      R"(\u1100-\u11FF]+)";
  // The cased letters, but for those of a few blocks.
  const std::string deepseek_word =
      R"(\s?[^\P{L&}\u0560-\u0588\u10C7-\u10FF\u1C80-\u1C8A\u2D00-\u2D2D\uA790-\uAB68)"
      R"(\x{10570}-\x{105BC}\x{16E40}-\x{1DFFF}]+)";

  return {
      {.names = {"gpt-2", "phi-2", "jais", "jina-es", "jina-de", "jina-v2-es", "jina-v2-de",
                 "gigachat", "a.x-4.0", "mellum", "exaone4", "trillion", "granite-docling"},
       .patterns = {gpt2}},
      {.names = {"olmo", "mpt", "modern-bert"}, .patterns = {gpt2}, .nfc = true},
      {.names = {"roberta-bpe", "jina-v1-en", "jina-v2-code"},
       .patterns = {gpt2},
       .adds_separator = true},
      {.names = {"smollm", "starcoder", "refact", "codeshell", "exaone", "minerva-7b", "mellum2"},
       .patterns = {digit, gpt2}},
      {.names = {"command-r"}, .patterns = {digit, gpt2}, .nfc = true},
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "lfm2",
                 "jina-v5-nano"},
       .patterns = {gpt4},
       .ignore_merges = true,
       .adds_bos = true},
      {.names = {"glm4", "glm5"}, .patterns = {gpt4}, .ignore_merges = true},
      {.names = {"dbrx", "smaug-bpe", "chatglm-bpe"}, .patterns = {gpt4}},
      {.names = {"qwen2", "deepseek-r1-qwen", "megrez", "f2llmv2"},
       .patterns = {qwen},
       .nfc = true},
      {.names = {"stablelm2", "hunyuan", "solar-open", "grok-2", "kormo", "domyn-edge",
                 "bailingmoe", "bailingmoe2", "llada-moe"},
       .patterns = {qwen}},
      {.names = {"qwen35"},
       .patterns = {any_of_patterns({suffix, lead + R"([\p{L}\p{M}]+)", digit,
                                     R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)", spaces})},
       .nfc = true},
      {.names = {"seed-coder"},
       .patterns = {any_of_patterns({suffix, word, digit, R"( ?[^\s\p{L}\p{N}]+)", spaces})}},
      {.names = {"laguna"}, .patterns = {R"([^\n]+|\n+)", qwen}},
      {.names = {"minicpm5"},
       .patterns = {digits3, any_of_patterns({suffix, word, R"(\p{N}+)", signs, spaces})},
       .ignore_merges = true},
      {.names = {"exaone-moe"},
       .patterns = {any_of_patterns({suffix, lead + R"(\p{L}(?:[\p{L}\p{M}]++| (?=\p{L}))*+)",
                                     digit, R"( ?[^\s\p{L}\p{N}]+[\r\n/]?)", spaces})}},
      {.names = {"tekken", "pixtral"},
       .patterns = {tekken(digit)},
       .ignore_merges = true,
       .adds_bos = true},
      {.names = {"gpt-4o", "llama4", "minimax-m2", "kanana2", "talkie"}, .patterns = {gpt4o}},
      {.names = {"granite-embed-multi-97m", "inkling2"},
       .patterns = {gpt4o},
       .ignore_merges = true},
      {.names = {"tiny_aya", "cohere2moe"}, .patterns = {R"(\d{1,3}(?=(?:\d{3})*\b))", gpt4o}},
      {.names = {"kimi-k2"},
       .patterns = {any_of_patterns({R"(\p{Han}+)", kimi_word, digits3, signs, spaces})}},
      {.names = {"deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"},
       .patterns = {digits3, kanji_kana, deepseek3}},
      {.names = {"deepseek-coder"},
       .patterns = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", asian, digit}},
      {.names = {"deepseek-llm"},
       .patterns = {R"([\r\n])", deepseek_word, R"(\s?[!-/:-~！-／：-～‘-‟\u3000-。]+)", R"(\s+$)",
                    asian, R"(\p{N}+)"}},
      {.names = {"falcon"}, .patterns = {punctuation, gpt2, "[0-9]{3}"}},
      {.names = {"default"}, .patterns = {R"([\p{P}$+<=>^~|]+)", gpt2, R"(\p{N}+)", "[0-9]{3}"}},
      {.names = {"bloom", "poro-chat", "gpt3-finnish"}, .patterns = {bloom}},
      {.names = {"viking"}, .patterns = {bloom, digit}},
      {.names = {"gemma4", "granite-embed-multi-311m"},
       .adds_bos = true,
       .spelling = Spelling::space_signs},
      {.names = {"sarvam-moe", "domyn-small"}, .spelling = Spelling::space_signs},
      {.names = {"mmbert"}, .spelling = Spelling::signed_words},
      {.names = {"whitespace"}, .patterns = {R"(\S+)"}, .spelling = Spelling::plain},
      {.names = {"soprano"},
       .patterns = {digit, R"(\s+|[\p{L}\p{N}_]+|[^\p{L}\p{N}_\s]+)"},
       .spelling = Spelling::plain,
       .normalizers = {{.type = Normalizer::Type::lowercase}, replacing(R"(\s+)", " ")}},
      {.names = {"nemotron-3.5-embed"},
       .patterns = {tekken(digit)},
       .ignore_merges = true,
       .adds_bos = true,
       .normalizers = {replacing(R"((?<=[\[<])\u200C)", "")}},
      {.names = {"tekken-num3"},
       .patterns = {tekken(thousands)},
       .ignore_merges = true,
       .adds_bos = true},
      {.names = {"flint"},
       .patterns = {digits3, kanji_kana,
                    any_of_patterns({cased_word(upper, lower, suffix + "?"),
                                     R"( ?[\p{P}\p{S}]+[\r\n]*)", spaces})}},
      {.names = {"spark2_5"},
       .patterns = {digits3, kanji_kana,
                    any_of_patterns({deepseek3_word, R"( ?[\p{P}\p{S}]+|[\r\n]|\s+(?!\S)|\s+)"}),
                    digit}},
      {.names = {"youtu"},
       .patterns = {any_of_patterns({R"([\uAC00-\uD7A3\u3131-\u318E]+)",
                                     R"([！…“”‘’—：；，\u3001-\u303F\uFE30-\uFE4F]+)",
                                     R"([\u3105-\u312F]+)", kanji_kana}),
                    any_of_patterns(
                        {cased_word(upper, lower, suffix + "?"), digit, signs_slash, spaces})},
       .ignore_merges = true},
      {.names = {"afmoe"}, .patterns = {thousands, afmoe_scripts, deepseek3}},
      {.names = {"jais-2"},
       .patterns = {any_of_patterns({suffix, word, digits3, signs, halving_spaces})}},
      {.names = {"k2-horizon"},
       .patterns = {any_of_patterns(
           {suffix, lead + R"([\p{L}\p{M}\u200C\u200D]+)", digits3, signs, spaces})}},
      {.names = {"ufakzeka"}, .patterns = {any_of_patterns({word, digit, signs, spaces})}},
      {.names = {"chameleon"},
       .patterns = {"<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", R"([\t\n]| {4}| {2})", digit,
                    std::string(kPunctuationPattern), gpt2},
       .adds_bos = true},
      // The tokens of these two span several words.
      {.names = {"superbpe"},
       .patterns = {R"(\p{N}+)", R"((?:\G(?<=\d)\d{3}|\d{3}(?=(?:\d{3})*+(?!\d)))\D*)"}},
      {.names = {"zonos3"},
       .patterns = {any_of_patterns({digits3, R"( ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S))"})}},
  };
}

std::vector<std::string> make_probe_texts() {
  const std::vector<std::string> fragments = {
      "word", "Word", "WORD",    "éß", "e\u0301", "語文", "かな", "한글", "कि",   "'s",   "'LL",
      "7",    "42",   "1234567", "½٣", " ",       "   ",  "\t",   "\n",   "\r\n", "\n\n", "\u00A0",
      ".",    "?!",   "/",       "`",  "$",       "(",    "_",    "。",   "…",    "🦉", "\x01"};
  std::vector<std::string> texts;
  for (const std::string& outer : fragments) {
    for (const std::string& inner : fragments)
      texts.emplace_back(outer).append(inner).append(outer);
  }
  return texts;
}

std::vector<std::string> probe_words(std::span<const PreTokenizer> steps, std::string_view text) {
  std::vector<std::string> words;
  pre_tokenize(steps, text, true, [&](std::string_view word) { words.emplace_back(word); });
  return words;
}

}  // namespace

std::vector<PreTokenizer> NamedPreTokenizer::steps() const {
  std::vector<PreTokenizer> all;
  all.reserve(patterns.size() + 1);
  for (const std::string& pattern : patterns) all.push_back(split_on(pattern));
  if (spelling == Spelling::byte_level) all.push_back({.type = PreTokenizer::Type::byte_level});
  if (spelling == Spelling::signed_words) {
    all.push_back({.type = PreTokenizer::Type::metaspace,
                   .space = std::string(kSpaceSign),
                   .scheme = PrependScheme::always});
    all.push_back(split_before(kSpaceSign));
  }
  return all;
}

std::span<const NamedPreTokenizer> named_pre_tokenizers() {
  static const std::vector<NamedPreTokenizer> entries = make_named_pre_tokenizers();
  return entries;
}

const NamedPreTokenizer& find_pre_tokenizer(std::string_view name) {
  for (const NamedPreTokenizer& entry : named_pre_tokenizers()) {
    if (std::count(entry.names.begin(), entry.names.end(), name) > 0) return entry;
  }
  fail(ErrorKind::unsupported, "the pre-tokenizer \"{:.80}\" is not supported", name);
}

NearestPreTokenizer nearest_pre_tokenizer(std::span<const PreTokenizer> steps, bool ignore_merges,
                                          bool nfc) {
  const std::vector<std::string> texts = make_probe_texts();
  std::vector<std::vector<std::string>> expected;
  expected.reserve(texts.size());
  for (const std::string& text : texts) expected.push_back(probe_words(steps, text));

  NearestPreTokenizer nearest;
  std::tuple<std::size_t, bool, bool> best;
  for (const NamedPreTokenizer& entry : named_pre_tokenizers()) {
    if (entry.spelling != NamedPreTokenizer::Spelling::byte_level || !entry.normalizers.empty()) {
      continue;
    }
    const std::vector<PreTokenizer> candidate = entry.steps();
    std::size_t agreed = 0;
    for (std::size_t i = 0; i < texts.size(); ++i) {
      agreed += probe_words(candidate, texts[i]) == expected[i] ? 1 : 0;
    }
    const std::tuple score(agreed, entry.ignore_merges == ignore_merges, entry.nfc == nfc);
    if (nearest.entry != nullptr && score <= best) continue;
    best = score;
    nearest = {&entry, agreed == texts.size() && entry.ignore_merges == ignore_merges};
    if (nearest.exact && entry.nfc == nfc) break;
  }
  return nearest;
}

}  // namespace lockstep::tokenizer
