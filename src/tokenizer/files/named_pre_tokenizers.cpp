#include "tokenizer/files/named_pre_tokenizers.h"

#include <algorithm>
#include <tuple>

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

std::vector<NamedPreTokenizer> make_named_pre_tokenizers() {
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
  const std::string deepseek3 =
      any_of_patterns({R"([!-/:-@\[-`{-~][A-Za-z]+)", R"([^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)",
                       R"( ?[\p{P}\p{S}]+[\r\n]*)", spaces});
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
       .patterns = {any_of_patterns({cased_word(upper, lower, ""), digit, signs_slash, spaces})},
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
      {.names = {"gemma4", "granite-embed-multi-311m"}, .adds_bos = true, .byte_level = false},
      {.names = {"sarvam-moe", "domyn-small"}, .byte_level = false},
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
  if (byte_level) all.push_back({.type = PreTokenizer::Type::byte_level});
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
    if (!entry.byte_level) continue;
    const std::vector<PreTokenizer> candidate = entry.steps();
    std::size_t agreed = 0;
    for (std::size_t i = 0; i < texts.size(); ++i) {
      agreed += probe_words(candidate, texts[i]) == expected[i] ? 1 : 0;
    }
    const std::tuple score(agreed, entry.ignore_merges == ignore_merges, entry.nfc == nfc);
    if (nearest.entry != nullptr && score <= best) continue;
    best = score;
    nearest = {&entry, agreed == texts.size() && entry.ignore_merges == ignore_merges};
  }
  return nearest;
}

}  // namespace lockstep::tokenizer
