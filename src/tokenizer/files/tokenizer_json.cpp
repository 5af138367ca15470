#include "tokenizer/files/tokenizer_json.h"

#include <charconv>
#include <map>
#include <nlohmann/json.hpp>

#include "tokenizer/bpe.h"
#include "tokenizer/files/json_fields.h"
#include "tokenizer/files/json_tables.h"
#include "tokenizer/files/known_tokens.h"
#include "tokenizer/files/pipeline_json.h"

namespace lockstep::tokenizer {
namespace {

struct ListedToken {
  AddedToken token;
  std::string spelling;
  TokenKind kind;
};

using ListedTokens = std::map<Token, ListedToken>;

// The first listing of an id stands.
void list_token(const Json& entry, std::int64_t id, ListedTokens& listed) {
  if (id < 0 || id >= static_cast<std::int64_t>(kMaxVocabularySize)) {
    fail(ErrorKind::invalid_file, "an added token has no id from 0 to {}: {:.200}",
         kMaxVocabularySize - 1, dump_json(entry));
  }
  const bool special = flag_member(entry, "special", false);
  const AddedToken token{.id = static_cast<Token>(id),
                         .lstrip = flag_member(entry, "lstrip", false),
                         .rstrip = flag_member(entry, "rstrip", false),
                         .single_word = flag_member(entry, "single_word", false),
                         .normalized = flag_member(entry, "normalized", !special)};
  const std::string spelling = text_member(entry, "content");
  const bool control = special || looks_like_control(spelling);
  listed.emplace(token.id, ListedToken{token, spelling,
                                       control ? TokenKind::control : TokenKind::user_defined});
}

ListedTokens list_added_tokens(const Json& root, const Json& config) {
  ListedTokens listed;
  for (const Json& entry : list_member(root, "added_tokens")) {
    list_token(entry, integer_member(entry, "id", -1), listed);
  }
  for (const auto& item : member(config, "added_tokens_decoder").items()) {
    std::int64_t id = -1;
    std::from_chars(item.key().data(), item.key().data() + item.key().size(), id);
    list_token(item.value(), id, listed);
  }
  return listed;
}

Vocabulary build_vocabulary(const JsonTables& tables, const ListedTokens& listed,
                            bool byte_fallback) {
  std::vector<std::string_view> spellings;  // By id. One that no entry has is left empty.
  const auto place = [&](std::size_t id, std::string_view spelling) {
    if (id >= spellings.size()) spellings.resize(id + 1);
    spellings[id] = spelling;
  };
  spellings.reserve(tables.ids.size() + listed.size());
  for (std::size_t i = 0; i < tables.ids.size(); ++i) place(tables.ids[i], tables.spellings[i]);
  std::size_t bytes = tables.spellings.bytes();
  for (const auto& [id, entry] : listed) {
    place(id, entry.spelling);
    bytes += entry.spelling.size();
  }
  if (spellings.empty()) fail(ErrorKind::invalid_file, "the vocabulary is missing or empty");

  Vocabulary vocabulary;
  vocabulary.reserve(spellings.size(), bytes);
  for (const std::string_view spelling : spellings) {
    vocabulary.add(spelling, spelling.empty() ? TokenKind::unused : TokenKind::normal);
  }
  for (const auto& [id, entry] : listed) vocabulary.set_kind(id, entry.kind);
  // Trainers list the byte tokens as special ones, to keep their ids.
  for (int byte = 0; byte_fallback && byte < 256; ++byte) {
    const std::optional<Token> token = vocabulary.find(byte_spelling(byte));
    if (token) vocabulary.set_kind(*token, TokenKind::byte);
  }
  return vocabulary;
}

std::vector<Merge> resolve_merges(const StringTable& halves, const Vocabulary& vocabulary) {
  std::vector<Merge> merges;
  merges.reserve(halves.size() / 2);
  for (std::size_t i = 0; i < halves.size(); i += 2) {
    const std::optional<Merge> merge = find_merge(vocabulary, halves[i], halves[i + 1]);
    if (!merge) {
      fail(ErrorKind::invalid_file,
           R"(the merge of "{:.80}" and "{:.80}" needs a token that the vocabulary lacks)",
           halves[i], halves[i + 1]);
    }
    merges.push_back(*merge);
  }
  return merges;
}

void check_version(const Json& root) {
  const Json& version = member(root, "version");
  if (version.is_null() || version == "1.0") return;
  fail(ErrorKind::unsupported, R"(version is {:.80}, which is not supported; expected "1.0")",
       dump_json(version));
}

// transformers builds the steps of these tokenizer classes from tokenizer_config.json, so where the
// two files disagree, that one wins.
void apply_class_options(const Json& config, Json& root) {
  const std::string name = find_text_member(config, "tokenizer_class").value_or("");
  const auto overrule = [&](const char* part, const char* type, const char* from, const char* to) {
    if (member(member(root, part), "type") == type && member(config, from).is_boolean()) {
      root[part][to] = member(config, from);
    }
  };
  if (name.starts_with("BertTokenizer") || name.starts_with("DistilBertTokenizer")) {
    overrule("normalizer", "BertNormalizer", "do_lower_case", "lowercase");
    overrule("normalizer", "BertNormalizer", "strip_accents", "strip_accents");
    overrule("normalizer", "BertNormalizer", "tokenize_chinese_chars", "handle_chinese_chars");
  } else if (name.starts_with("GPT2Tokenizer") || name.starts_with("RobertaTokenizer")) {
    overrule("pre_tokenizer", "ByteLevel", "add_prefix_space", "add_prefix_space");
  }
}

}  // namespace

Definition parse_tokenizer_json(std::string_view text, const Json& config,
                                std::string_view source) {
  return naming_source(source, [&] {
    const JsonTables tables = split_json_tables(text);
    Json root = parse_json(tables.rest, source, ErrorKind::invalid_file);
    check_version(root);
    apply_class_options(config, root);
    const ListedTokens listed = list_added_tokens(root, config);
    const bool byte_fallback = flag_member(member(root, "model"), "byte_fallback", false);

    Definition definition{.vocabulary = build_vocabulary(tables, listed, byte_fallback)};
    for (const auto& [id, entry] : listed) definition.added.push_back(entry.token);
    read_pipeline(root, definition);
    definition.model.merges = resolve_merges(tables.merge_halves, definition.vocabulary);
    if (const std::optional<Token> unknown = definition.model.unknown) {
      definition.special.unknown = unknown;
      // Some models make their end token do this job as well.
      if (definition.vocabulary.spelling(*unknown) == "<unk>" && listed.contains(*unknown)) {
        definition.vocabulary.set_kind(*unknown, TokenKind::unknown);
      }
    }
    return definition;
  });
}

}  // namespace lockstep::tokenizer
