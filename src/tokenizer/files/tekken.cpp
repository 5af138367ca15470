// The file lists tokens by rank, and the special ones take the first ids. It is read by way of the
// tokenizer.json that does the same, in which each way to join two tokens into a third is a merge.

#include "tokenizer/files/tekken.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <string>

#include "base/base64.h"
#include "formats/json_file.h"
#include "tokenizer/files/tokenizer_json.h"

namespace lockstep::tokenizer {
namespace {

constexpr std::size_t kMaxTekkenTokenBytes = 1024;
constexpr std::size_t kMaxTekkenSpecialTokens = 1 << 16;

Json tekken_special_tokens(const JsonReader& file, std::size_t count) {
  const JsonReader named = file["special_tokens"];
  if (named.array().size() > count) named.reject("at most default_num_special_tokens of them");
  Json tokens = Json::array();
  for (std::size_t id = 0; id < count; ++id) {
    const bool is_named = id < named->size();
    if (is_named) named.item(id)["rank"].integer(id, id);
    Json& token = tokens.emplace_back();
    token["id"] = id;
    token["content"] =
        is_named ? named.item(id)["token_str"].text() : fmt::format("<SPECIAL_{}>", id);
    token["special"] = true;
    token["normalized"] = false;
  }
  return tokens;
}

/// The members `vocab` and `merges` of a BPE model, as JSON text.
std::string tekken_tables(const JsonReader& listed, std::size_t first_id, std::size_t count) {
  if (listed.array().size() < count) listed.reject(fmt::format("at least {} tokens", count));
  const auto spelled = [](std::string_view bytes) {
    std::string spelling = "\"";  // whose letters are all printable
    for (const char& byte : bytes) {
      if (byte == '"' || byte == '\\') spelling += '\\';
      append_byte_level({&byte, 1}, spelling);
    }
    return spelling + '"';
  };
  Vocabulary ranked;  // of the bytes as they are
  for (std::size_t rank = 0; rank < count; ++rank) {
    const JsonReader token = listed.item(rank);
    token["rank"].integer(rank, rank);
    const std::string bytes = from_base64(token["token_bytes"].text());
    if (bytes.empty() || bytes.size() > kMaxTekkenTokenBytes) {
      token["token_bytes"].reject(fmt::format("from 1 to {} bytes", kMaxTekkenTokenBytes));
    }
    ranked.add(bytes, TokenKind::normal);
  }
  std::string vocabulary;
  std::string merges;
  for (std::size_t rank = 0; rank < count; ++rank) {
    const std::string_view bytes = ranked.spelling(static_cast<Token>(rank));
    vocabulary += fmt::format("{}{}:{}", rank > 0 ? "," : "", spelled(bytes), first_id + rank);
    for (std::size_t cut = 1; cut < bytes.size(); ++cut) {
      if (!ranked.find(bytes.substr(0, cut)) || !ranked.find(bytes.substr(cut))) continue;
      merges += fmt::format("{}[{},{}]", merges.empty() ? "" : ",", spelled(bytes.substr(0, cut)),
                            spelled(bytes.substr(cut)));
    }
    if (merges.size() > kMaxJsonFileBytes) listed.reject("tokens that join in fewer ways");
  }
  return fmt::format(R"("vocab": {{{}}}, "merges": [{}])", vocabulary, merges);
}

std::string tekken_as_tokenizer_json(const JsonReader& file) {
  const JsonReader config = file["config"];
  const auto specials =
      config["default_num_special_tokens"].integer<std::size_t>(3, kMaxTekkenSpecialTokens);
  const auto size = config["default_vocab_size"].integer(specials + 256, kMaxVocabularySize);
  // BOS is always token 1.
  return fmt::format(
      R"({{"version": "1.0", "added_tokens": {},
      "pre_tokenizer": {{"type": "Sequence", "pretokenizers": [
        {{"type": "Split", "pattern": {{"Regex": {}}}, "behavior": "Isolated", "invert": false}},
        {{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}}]}},
      "post_processor": {{"type": "TemplateProcessing",
        "single": [{{"SpecialToken": {{"id": "<s>"}}}}, {{"Sequence": {{"id": "A"}}}}],
        "special_tokens": {{"<s>": {{"ids": [1]}}}}}},
      "decoder": {{"type": "ByteLevel"}},
      "model": {{"type": "BPE", "ignore_merges": true, {}}}}})",
      dump_json(tekken_special_tokens(file, specials)), dump_json(Json(config["pattern"].text())),
      tekken_tables(file["vocab"], specials, size - specials));
}

}  // namespace

Definition read_tekken(const std::filesystem::path& path) {
  return naming_source(path.string(), [&] {
    const Json json = read_json_file(path);
    const JsonReader file = read_as_file(json);
    Definition definition =
        parse_tokenizer_json(tekken_as_tokenizer_json(file), Json(), path.string());
    definition.special.eos = definition.vocabulary.find("</s>");
    if (file["config"]["version"].text() == "v7") {
      definition.chat_templates.emplace("default", kTekkenTemplate);
    }
    return definition;
  });
}

}  // namespace lockstep::tokenizer
