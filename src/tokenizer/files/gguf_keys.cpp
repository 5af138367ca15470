#include "tokenizer/files/gguf_keys.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "tokenizer/files/tokenizer_json.h"

namespace lockstep::tokenizer {
namespace {

constexpr int kExtensionVersion = 1;

// Each option is stored as the list of the added tokens that have it.
constexpr std::array<std::pair<const char*, bool AddedToken::*>, 4> kAddedTokenOptions = {{
    {"lstrip", &AddedToken::lstrip},
    {"rstrip", &AddedToken::rstrip},
    {"single_word", &AddedToken::single_word},
    {"normalized", &AddedToken::normalized},
}};

std::vector<Token> read_id_list(const JsonReader& root, const char* key,
                                const Vocabulary& vocabulary) {
  return root[key].map([&](const JsonReader& id) { return read_token_id(id, vocabulary); });
}

std::vector<AddedToken> read_added_lists(const JsonReader& root, const Vocabulary& vocabulary) {
  std::map<Token, AddedToken> by_id;
  for (const Token id : read_id_list(root, "added", vocabulary)) by_id[id].id = id;
  for (const auto& [key, option] : kAddedTokenOptions) {
    for (const Token id : read_id_list(root, key, vocabulary)) {
      by_id[id].id = id;
      by_id[id].*option = true;
    }
  }
  std::vector<AddedToken> added;
  added.reserve(by_id.size());
  for (const auto& [id, token] : by_id) added.push_back(token);
  return added;
}

// Left, right and result of each merge. Ids load faster than spellings, and a spelling may hold
// the space that parts the two halves in the standard key.
std::vector<Merge> read_merge_ids(const formats::Metadata& metadata, const Vocabulary& vocabulary) {
  if (!metadata.contains(gguf_key::kMergeIds)) return {};
  const std::vector<Token> ids = metadata.get_array<Token>(gguf_key::kMergeIds);
  const auto is_token = [&](Token id) { return vocabulary.contains(id); };
  if (ids.size() % 3 != 0 || !std::all_of(ids.begin(), ids.end(), is_token)) {
    fail(ErrorKind::invalid_file, "{} is not a list of three tokens each", gguf_key::kMergeIds);
  }
  std::vector<Merge> merges(ids.size() / 3);
  for (std::size_t i = 0; i < merges.size(); ++i) {
    merges[i] = {ids[3 * i], ids[3 * i + 1], ids[3 * i + 2]};
  }
  return merges;
}

std::vector<std::string> template_digests(const ChatTemplates& templates) {
  std::vector<std::string> digests;
  for (const auto& [name, source] : templates) digests.push_back(template_digest(source));
  return digests;
}

}  // namespace

bool is_stored_as_normal(const Definition& definition, Token token) {
  return !definition.pipeline_json.empty() && definition.decoder.type == Decoder::Type::metaspace &&
         definition.vocabulary.kind(token) == TokenKind::user_defined &&
         definition.vocabulary.spelling(token).find(kSpaceSign) != std::string_view::npos;
}

void write_gguf_extension(const Definition& definition, formats::Metadata& metadata) {
  Json root = parse_json(definition.pipeline_json, "the tokenizer's pipeline");
  root["version"] = kExtensionVersion;
  root["end_tokens"] = definition.end_tokens;
  root["template_variables"] = definition.template_variables;
  const bool is_from_gguf = definition.adds_bos_to_chats;
  root["converted_templates"] =
      is_from_gguf ? definition.converted_templates : template_digests(definition.chat_templates);
  for (const AddedToken& token : definition.added) {
    root["added"].push_back(token.id);
    if (is_stored_as_normal(definition, token.id)) root["user_defined"].push_back(token.id);
    for (const auto& [key, option] : kAddedTokenOptions) {
      if (token.*option) root[key].push_back(token.id);
    }
  }
  metadata.set(gguf_key::kExtension, dump_json(root));

  std::vector<Token> ids;
  for (const Merge& merge : definition.model.merges) {
    ids.insert(ids.end(), {merge.left, merge.right, merge.result});
  }
  if (!ids.empty()) metadata.set_array(gguf_key::kMergeIds, ids);
}

void read_gguf_extension(const formats::Metadata& metadata, Definition& definition) {
  const Json json = parse_json(metadata.get<std::string_view>(gguf_key::kExtension),
                               gguf_key::kExtension, ErrorKind::invalid_file);
  const JsonReader root = read_as_file(json);
  if (const std::int64_t version = root["version"].get_or<std::int64_t>(0);
      version != kExtensionVersion) {
    fail(ErrorKind::unsupported, "{} has version {}; this release reads version {}",
         gguf_key::kExtension, version, kExtensionVersion);
  }
  read_pipeline(root, definition);
  definition.model.merges = read_merge_ids(metadata, definition.vocabulary);
  definition.added = read_added_lists(root, definition.vocabulary);
  for (const Token id : read_id_list(root, "user_defined", definition.vocabulary)) {
    definition.vocabulary.set_kind(id, TokenKind::user_defined);
  }
  definition.end_tokens = read_id_list(root, "end_tokens", definition.vocabulary);
  // A file from release 0.1.0 has no such list, so its templates are taken to be unedited.
  definition.converted_templates =
      root["converted_templates"].get_or(template_digests(definition.chat_templates));
  const JsonReader& variables = root["template_variables"];
  for (const auto& item : variables->items()) {
    definition.template_variables[item.key()] = variables[item.key()].text();
  }
}

}  // namespace lockstep::tokenizer
