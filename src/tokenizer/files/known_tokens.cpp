#include "tokenizer/files/known_tokens.h"

#include <algorithm>
#include <initializer_list>

namespace lockstep::tokenizer {
namespace {

using Spellings = std::initializer_list<std::string_view>;

// Old files type some of these tokens as normal. But a plain name such as "</s>" may really be
// ordinary text, as it is to Qwen.
std::optional<Token> find_marker(const Vocabulary& vocabulary, std::string_view spelling) {
  const std::optional<Token> token = vocabulary.find(spelling);
  if (!token || vocabulary.kind(*token) != TokenKind::normal) return token;
  const bool unmistakable = looks_like_control(spelling) || spelling.starts_with("<end_of_") ||
                            spelling.starts_with("▁<");
  return unmistakable ? token : std::nullopt;
}

void fill_role(std::optional<Token>& role, const Vocabulary& vocabulary, Spellings spellings) {
  for (const std::string_view spelling : spellings) {
    if (!role) role = find_marker(vocabulary, spelling);
  }
}

}  // namespace

bool looks_like_control(std::string_view spelling) {
  // Gemma's <|"|> quotes the strings of a tool call, and is not one.
  if (spelling == R"(<|"|>)") return false;
  return (spelling.starts_with("<|") && spelling.ends_with("|>") && spelling.size() > 4) ||
         (spelling.starts_with("<｜") && spelling.ends_with("｜>"));
}

std::vector<Token> find_known_ends(const Vocabulary& vocabulary) {
  const Spellings ends = {
      "</s>",           "<EOT>",           "▁<EOT>",        "<eos>",
      "<end_of_turn>",  "<turn|>",         "<|call|>",      "<end_of_utterance>",
      "<|calls|>",      "<|end_of_text|>", "<|endoftext|>", "<|end|>",
      "<|eom_id|>",     "<|eot_id|>",      "<|eot|>",       "<|flush|>",
      "<|ifm|im_end|>", "<|im_end|>",      "<|return|>",    "<|tool_response>",
      "[EOS]",          "[EOT]",           "[e~[",          "<｜end▁of▁sentence｜>"};
  // In the Harmony format <|end|> only closes one message of a reply.
  const bool harmony = (vocabulary.find("<|call|>") && vocabulary.find("<|return|>")) ||
                       (vocabulary.find("<|calls|>") && vocabulary.find("<|flush|>"));
  // Gemma has </s> among its HTML tags.
  const bool html_tags = vocabulary.find("<eos>").has_value();
  std::vector<Token> tokens;
  for (const std::string_view spelling : ends) {
    if ((harmony && spelling == "<|end|>") || (html_tags && spelling == "</s>")) continue;
    if (const auto token = find_marker(vocabulary, spelling)) tokens.push_back(*token);
  }
  return tokens;
}

void find_fim_tokens(Definition& definition) {
  const Vocabulary& vocabulary = definition.vocabulary;
  SpecialTokens& special = definition.special;
  fill_role(special.fim_prefix, vocabulary,
            {"<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>",
             "<|code_prefix|>", "<|prefix|>"});
  fill_role(special.fim_suffix, vocabulary,
            {"<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "<SUF>", "▁<SUF>",
             "<|code_suffix|>", "<|suffix|>"});
  fill_role(special.fim_middle, vocabulary,
            {"<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>",
             "<|code_middle|>", "<|middle|>"});
  fill_role(special.fim_padding, vocabulary, {"<|fim_pad|>", "<fim_pad>", "<fim-pad>"});
  fill_role(special.fim_repo, vocabulary,
            {"<|repo_name|>", "<|fim_repo|>", "<fim-repo>", "<reponame>", "<REPO>"});
  fill_role(special.fim_separator, vocabulary, {"<|file_sep|>"});
  for (const auto end : {special.fim_padding, special.fim_repo, special.fim_separator}) {
    if (end) definition.end_tokens.push_back(*end);
  }
}

void find_end_of_turn(Definition& definition) {
  const std::vector<Token>& ends = definition.end_tokens;
  const auto fill = [&](std::optional<Token>& role, Spellings spellings) {
    for (const std::string_view spelling : spellings) {
      const std::optional<Token> token = definition.vocabulary.find(spelling);
      if (!role && token && std::count(ends.begin(), ends.end(), *token) > 0) role = token;
    }
  };
  fill(definition.special.eot, {"<|eot_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<turn|>",
                                "<EOT>", "▁<EOT>", "[EOT]", "<end_of_utterance>"});
  fill(definition.special.eom, {"<|eom_id|>"});
}

}  // namespace lockstep::tokenizer
