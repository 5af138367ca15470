#include "tokenizer/files/tokenizer_json.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/base64.h"
#include "base/error.h"
#include "base/utf8.h"
#include "tokenizer/bpe.h"
#include "tokenizer/files/known_tokens.h"
#include "tokenizer/vocabulary.h"

namespace lockstep::tokenizer {
namespace {

/// A tokenizer.json with its two large tables taken out. As JSON values they would need ten times
/// the file's size, in small blocks that the allocator does not give back.
struct JsonTables {
  StringTable spellings;           ///< The keys of model.vocab.
  std::vector<std::uint32_t> ids;  ///< Their values.
  std::vector<float> scores;       ///< For Unigram, whose model.vocab lists spellings and scores.
  StringTable merge_halves;        ///< Left, right, left, right and so on.
  std::string rest;                ///< Everything else, as JSON.
};

JsonTables split_json_tables(std::string_view text);

// Stores the members of model.vocab and model.merges, and writes every other event back as text.
class TableSplitter final : public Json::json_sax_t {
 public:
  explicit TableSplitter(std::string_view text) : text_(text) {}

  JsonTables take() { return std::move(tables_); }

  bool null() override { return scalar(nullptr); }
  bool boolean(bool value) override { return scalar(value); }
  bool number_integer(number_integer_t value) override { return number(value); }
  bool number_float(number_float_t value, const string_t&) override { return number(value); }
  bool binary(binary_t&) override { return false; }

  bool number_unsigned(number_unsigned_t value) override {
    if (table_ != Table::vocab) return number(value);
    if (value >= kMaxVocabularySize) {
      fail(ErrorKind::limit_exceeded, "a token has the id {}; the limit is {}", value,
           kMaxVocabularySize - 1);
    }
    tables_.ids.push_back(value);
    return true;
  }

  bool string(string_t& value) override {
    if (is_in_scored_pair(0)) {
      tables_.spellings.add(value);
      return true;
    }
    if (table_ != Table::merges) return scalar(std::move(value));
    if (depth_ > kTableDepth) {
      tables_.merge_halves.add(value);
      return true;
    }
    const std::string_view both = value;
    const std::size_t space = both.find(' ');
    if (space == std::string_view::npos) refuse();
    tables_.merge_halves.add(both.substr(0, space));
    tables_.merge_halves.add(both.substr(space + 1));
    return true;
  }

  bool key(string_t& name) override {
    if (table_ == Table::vocab) {
      tables_.spellings.add(name);
      return true;
    }
    if (depth_ == 1) in_model_ = name == "model";
    key_ = name;
    scalar(std::move(name));
    tables_.rest.back() = ':';
    return true;
  }

  bool start_object(std::size_t) override {
    if (table_ != Table::none) refuse();
    return at_model_key("vocab") ? start_table(Table::vocab) : open('{');
  }

  bool start_array(std::size_t) override {
    if ((table_ == Table::merges || table_ == Table::scored) && depth_ == kTableDepth) {
      ++depth_;
      pair_start_ = pair_members();
      return true;
    }
    if (table_ != Table::none) refuse();
    if (at_model_key("vocab")) return start_table(Table::scored);
    return at_model_key("merges") ? start_table(Table::merges) : open('[');
  }

  bool end_object() override { return close('}'); }
  bool end_array() override { return close(']'); }

  bool parse_error(std::size_t, const std::string&, const Json::exception& error) override {
    clean_text(text_, "the file");  // The better message, where the encoding is the cause.
    const std::string_view message = error.what();
    fail(ErrorKind::invalid_file, "the file is not valid JSON: {:.300}",
         message.substr(message.find(']') + 2));
  }

 private:
  enum class Table { none, vocab, scored, merges };
  static constexpr int kTableDepth = 3;

  [[noreturn]] void refuse() const {
    if (table_ == Table::vocab) {
      fail(ErrorKind::invalid_file, "entry {} of the vocabulary has no id", tables_.ids.size() + 1);
    }
    if (table_ == Table::scored) {
      fail(ErrorKind::invalid_file,
           "the vocabulary's entries must be pairs of a string and a score");
    }
    fail(ErrorKind::invalid_file, "the merges must be pairs of strings");
  }

  // A count that each member of a pair raises by one, in either list of pairs.
  std::size_t pair_members() const {
    return tables_.merge_halves.size() + tables_.spellings.size() + tables_.scores.size();
  }

  bool is_in_scored_pair(std::size_t member) const {
    return table_ == Table::scored && depth_ > kTableDepth &&
           pair_members() == pair_start_ + member;
  }

  template <class Number>
  bool number(Number value) {
    if (!is_in_scored_pair(1)) return scalar(value);
    if (std::abs(static_cast<double>(value)) > std::numeric_limits<float>::max()) refuse();
    tables_.ids.push_back(tables_.scores.size());
    tables_.scores.push_back(static_cast<float>(value));
    return true;
  }

  bool at_model_key(std::string_view name) const {
    return in_model_ && depth_ == kTableDepth - 1 && key_ == name;
  }

  // Each value is followed by a comma, and closing a container takes back the last.
  bool scalar(const Json& value) {
    if (table_ != Table::none) refuse();
    tables_.rest.append(value.dump()).push_back(',');
    return true;
  }

  bool start_table(Table table) {
    scalar(nullptr);
    table_ = table;
    ++depth_;
    return true;
  }

  bool open(char bracket) {
    if (++depth_ > kMaxJsonDepth) {
      fail(ErrorKind::limit_exceeded, "the file nests deeper than {} levels", kMaxJsonDepth);
    }
    tables_.rest += bracket;
    return true;
  }

  bool close(char bracket) {
    if (table_ == Table::none) {
      if (tables_.rest.back() == ',') tables_.rest.pop_back();
      tables_.rest.append({bracket, ','});
    } else if (depth_ == kTableDepth) {
      table_ = Table::none;
    } else if (pair_members() != pair_start_ + 2) {
      refuse();
    }
    --depth_;
    return true;
  }

  std::string_view text_;
  JsonTables tables_;
  Table table_ = Table::none;
  int depth_ = 0;
  bool in_model_ = false;
  std::string key_;
  std::size_t pair_start_ = 0;
};

JsonTables split_json_tables(std::string_view text) {
  TableSplitter splitter(text);
  Json::sax_parse(text, &splitter);
  JsonTables tables = splitter.take();
  tables.rest.pop_back();
  return tables;
}

constexpr std::int64_t kMaxWordPieceCharacters = 1000;  // A word's time is cubic in this.

[[noreturn]] void refuse_step(std::string_view part, const JsonReader& step) {
  fail(ErrorKind::unsupported, "this {} is not supported: {:.200}", part, dump_json(step.json()));
}

// The steps of a part in order, with each Sequence replaced by its list, which is under `key`.
void flatten_steps(const JsonReader& step, const char* key, std::vector<JsonReader>& steps) {
  if (!step) return;
  if (step["type"].text() == "Sequence") {
    for (const JsonReader& inner : step[key].map(std::identity())) flatten_steps(inner, key, steps);
    return;
  }
  if (steps.size() == kMaxPipelineSteps) {
    fail(ErrorKind::limit_exceeded, "there are more than {} {}", kMaxPipelineSteps, key);
  }
  steps.push_back(step);
}

template <class Read>
void read_steps(const JsonReader& part, const char* key, Read read, Definition& definition) {
  std::vector<JsonReader> steps;
  flatten_steps(part, key, steps);
  for (const JsonReader& step : steps) read(step, step["type"].text(), definition);
}

std::string nonempty_member(const JsonReader& object, const char* key) {
  std::string text = object[key].text();
  if (text.empty()) fail(ErrorKind::invalid_file, "{} is empty", key);
  return text;
}

std::string read_base64_member(const JsonReader& object, const char* key) {
  const std::string text = object[key].text_or();
  try {
    return from_base64(text);
  } catch (const Error& error) {
    fail(ErrorKind::invalid_file, "{}: {}", key, error.what());
  }
}

text::Pattern read_pattern(const JsonReader& step) {
  const JsonReader& pattern = step["pattern"];
  const std::optional<std::string> regex = pattern["Regex"].optional<std::string>();
  return regex ? text::Pattern::regex(*regex) : text::Pattern::literal(pattern["String"].text());
}

void read_normalizer(const JsonReader& step, std::string_view type, Definition& definition) {
  using Type = Normalizer::Type;
  std::vector<Normalizer>& out = definition.normalizers;
  constexpr std::array<std::string_view, 4> forms = {"NFC", "NFD", "NFKC", "NFKD"};
  if (const auto* form = std::find(forms.begin(), forms.end(), type); form != forms.end()) {
    out.push_back({.type = Type::normal_form, .form = text::NormalForm(form - forms.begin())});
  } else if (type == "Lowercase") {
    out.push_back({.type = Type::lowercase});
  } else if (type == "Prepend") {
    out.push_back({.type = Type::prepend, .content = step["prepend"].text()});
  } else if (type == "Replace") {
    out.push_back(
        {.type = Type::replace, .pattern = read_pattern(step), .content = step["content"].text()});
  } else if (type == "Strip") {
    if (step["strip_left"].get_or(true)) out.push_back({.type = Type::strip_start});
    if (step["strip_right"].get_or(true)) out.push_back({.type = Type::strip_end});
  } else if (type == "StripAccents") {
    out.push_back({.type = Type::replace, .pattern = text::Pattern::regex(R"(\p{M})")});
  } else if (type == "Precompiled") {
    std::string map = read_base64_member(step, "precompiled_charsmap");
    if (!map.empty()) out.push_back(character_map_normalizer(std::move(map)));
  } else if (type == "BertNormalizer") {
    const bool lowercase = step["lowercase"].get_or(true);
    const std::vector<Normalizer> steps =
        bert_normalizers({.clean_text = step["clean_text"].get_or(true),
                          .isolate_chinese = step["handle_chinese_chars"].get_or(true),
                          .strip_accents = step["strip_accents"].get_or(lowercase),
                          .lowercase = lowercase});
    out.insert(out.end(), steps.begin(), steps.end());
  } else {
    refuse_step("normalizer", step);
  }
}

SplitBehavior read_behavior(const JsonReader& step) {
  constexpr std::array<std::string_view, 5> names = {"Isolated", "Removed", "MergedWithPrevious",
                                                     "MergedWithNext", "Contiguous"};
  const std::string name = step["behavior"].text_or("Isolated");
  const auto* found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) refuse_step("pre-tokenizer", step);
  return static_cast<SplitBehavior>(found - names.begin());
}

// Older files have only add_prefix_space.
PrependScheme read_scheme(const JsonReader& step) {
  if (!step["add_prefix_space"].get_or(true)) return PrependScheme::never;
  return parse_prepend_scheme(step["prepend_scheme"].text_or("always"));
}

void read_pre_tokenizer(const JsonReader& step, std::string_view type, Definition& definition) {
  using Type = PreTokenizer::Type;
  std::vector<PreTokenizer>& out = definition.pre_tokenizers;
  if (type == "Split") {
    out.push_back({.pattern = read_pattern(step),
                   .behavior = read_behavior(step),
                   .invert = step["invert"].get_or(false)});
  } else if (type == "ByteLevel") {
    // Each would double the length of the text.
    const auto is_byte_level = [](const PreTokenizer& one) { return one.type == Type::byte_level; };
    if (std::any_of(out.begin(), out.end(), is_byte_level)) refuse_step("second step", step);
    if (step["add_prefix_space"].get_or(true)) {
      out.push_back({.type = Type::metaspace, .space = " ", .scheme = PrependScheme::always});
    }
    if (step["use_regex"].get_or(true)) out.push_back(split_on(kGpt2Pattern));
    out.push_back({.type = Type::byte_level});
  } else if (type == "Metaspace") {
    const std::string space = nonempty_member(step, "replacement");
    if (text::character_at(space, 0).length != space.size()) refuse_step("pre-tokenizer", step);
    out.push_back({.type = Type::metaspace, .space = space, .scheme = read_scheme(step)});
    if (step["split"].get_or(true)) out.push_back(split_before(space));
  } else if (type == "Digits") {
    out.push_back(split_on(step["individual_digits"].get_or(false) ? "\\p{N}" : "\\p{N}+"));
  } else if (type == "Punctuation") {
    out.push_back(split_on(kPunctuationPattern, read_behavior(step)));
  } else if (type == "Whitespace") {
    out.push_back({.pattern = text::Pattern::regex(R"([\w\u200C\u200D]+|[^\w\u200C\u200D\s]+)"),
                   .behavior = SplitBehavior::removed,
                   .invert = true});
  } else if (type == "WhitespaceSplit") {
    out.push_back(split_on(R"(\s+)", SplitBehavior::removed));
  } else if (type == "CharDelimiterSplit") {
    out.push_back({.pattern = text::Pattern::literal(nonempty_member(step, "delimiter")),
                   .behavior = SplitBehavior::removed});
  } else if (type == "BertPreTokenizer") {
    for (PreTokenizer& one : bert_pre_tokenizers()) out.push_back(std::move(one));
  } else {
    refuse_step("pre-tokenizer", step);
  }
}

void read_bpe_options(const JsonReader& model, WordModel& out) {
  const JsonReader& dropout = model["dropout"];
  if (dropout && dropout.json() != 0) {
    fail(ErrorKind::unsupported, "BPE dropout is not supported");
  }
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model[affix].text_or().empty()) continue;
    fail(ErrorKind::unsupported, "BPE's {} is not supported", affix);
  }
  out.type = WordModel::Type::ranked_merges;
  out.byte_fallback = model["byte_fallback"].get_or(false);
  out.fuse_unknown = model["fuse_unk"].get_or(false);
  out.ignore_merges = model["ignore_merges"].get_or(false);
}

void read_wordpiece_options(const JsonReader& model, WordModel& out) {
  const std::int64_t limit = model["max_input_chars_per_word"].get_or<std::int64_t>(100);
  if (limit < 0 || limit > kMaxWordPieceCharacters) {
    fail(ErrorKind::limit_exceeded, "max_input_chars_per_word is {}; the limit is {}", limit,
         kMaxWordPieceCharacters);
  }
  out.type = WordModel::Type::wordpiece;
  out.max_word_characters = limit;
  out.continuing_prefix = model["continuing_subword_prefix"].text_or("##");
}

void read_word_model(const JsonReader& model, Definition& definition) {
  // Early files leave the type out.
  const bool has_word_limit = static_cast<bool>(model["max_input_chars_per_word"]);
  const std::string type = model["type"].text_or(has_word_limit ? "WordPiece" : "BPE");
  if (type == "BPE") {
    read_bpe_options(model, definition.model);
  } else if (type == "WordPiece") {
    read_wordpiece_options(model, definition.model);
  } else if (type == "WordLevel") {
    definition.model.type = WordModel::Type::whole_words;
  } else if (type == "Unigram") {
    definition.model.type = WordModel::Type::unigram;
    definition.model.byte_fallback = model["byte_fallback"].get_or(false);
    const JsonReader& id = model["unk_id"];
    if (id) definition.model.unknown = read_token_id(id, definition.vocabulary);
    return;
  } else {
    fail(ErrorKind::unsupported, "the tokenizer model \"{:.80}\" is not supported", type);
  }
  const std::optional<std::string> unknown = model["unk_token"].optional<std::string>();
  definition.model.unknown = unknown ? definition.vocabulary.find(*unknown) : std::nullopt;
}

// The tokens of a post-processor's template, as runs with a text between each two.
std::vector<std::vector<Token>> read_template(const JsonReader& step, const char* key,
                                              const Vocabulary& vocabulary) {
  std::vector<std::vector<Token>> runs(1);
  for (const JsonReader& item : step[key].map(std::identity())) {
    if (item["Sequence"]) {
      runs.emplace_back();
      continue;
    }
    const std::string name = item["SpecialToken"]["id"].text();
    const JsonReader& special = step["special_tokens"][name];
    if (!special) {
      fail(ErrorKind::invalid_file, "the post-processor does not define \"{:.80}\"", name);
    }
    for (const JsonReader& id : special["ids"].map(std::identity())) {
      runs.back().push_back(read_token_id(id, vocabulary));
    }
  }
  return runs;
}

void read_post_processor(const JsonReader& step, std::string_view type, Definition& definition) {
  const auto wrap = [&](const std::vector<Token>& before, const std::vector<Token>& after) {
    definition.before.insert(definition.before.begin(), before.begin(), before.end());
    definition.after.insert(definition.after.end(), after.begin(), after.end());
  };
  const auto named = [&](const char* key) {
    const std::vector<JsonReader> pair = step[key].map(std::identity());
    if (pair.size() != 2) refuse_step("post-processor", step);
    return read_token_id(pair[1], definition.vocabulary);
  };
  if (type == "TemplateProcessing") {
    const auto single = read_template(step, "single", definition.vocabulary);
    const auto pair = read_template(step, "pair", definition.vocabulary);
    if (single.size() != 2) refuse_step("post-processor", step);
    wrap(single[0], single[1]);
    definition.adds_separator = pair.size() == 3 && !single[1].empty() &&
                                pair[1].size() > single[1].size() && pair[1].back() == pair[1][0];
  } else if (type == "BertProcessing" || type == "RobertaProcessing") {
    wrap({named("cls")}, {named("sep")});
    definition.adds_separator = type == "RobertaProcessing";
  } else if (type != "ByteLevel") {  // That one only changes offsets.
    refuse_step("post-processor", step);
  }
}

void read_decoder(const JsonReader& step, std::string_view type, Definition& definition) {
  using Type = Decoder::Type;
  Decoder& out = definition.decoder;
  const bool first = out.type == Type::literal;
  if (type == "ByteLevel" && first) {
    out.type = Type::byte_level;
  } else if (type == "Metaspace" && first) {
    out = {.type = Type::metaspace, .sign = nonempty_member(step, "replacement")};
    if (read_scheme(step) != PrependScheme::never) out.trim = Decoder::Trim::first_token_spaces;
  } else if (type == "Replace" && first && step["content"].json() == " " &&
             step["pattern"]["String"]) {
    out = {.type = Type::metaspace, .sign = nonempty_member(step["pattern"], "String")};
  } else if (type == "WordPiece" && first) {
    out = {.type = Type::wordpiece,
           .sign = step["prefix"].text_or("##"),
           .trim = Decoder::Trim::one_space,
           .cleanup = step["cleanup"].get_or(true)};
  } else if (type == "Strip" && step["content"].json() == " " && step["stop"].json() == 0) {
    const std::int64_t spaces = step["start"].get_or<std::int64_t>(0);
    if (spaces != 0 && spaces != 1) refuse_step("decoder", step);
    if (spaces == 1) out.trim = Decoder::Trim::one_space;
  } else if (type != "ByteFallback" && type != "Fuse") {  // Pieces are always joined as bytes.
    refuse_step("decoder", step);
  }
}

struct ListedToken {
  AddedToken token;
  std::string spelling;
  TokenKind kind;
};

using ListedTokens = std::map<Token, ListedToken>;

// If an id is listed twice, the first entry is kept.
void list_token(const JsonReader& entry, std::int64_t id, ListedTokens& listed) {
  if (id < 0 || id >= static_cast<std::int64_t>(kMaxVocabularySize)) {
    fail(ErrorKind::invalid_file, "an added token has no id from 0 to {}: {:.200}",
         kMaxVocabularySize - 1, dump_json(entry.json()));
  }
  const bool special = entry["special"].get_or(false);
  const AddedToken token{.id = static_cast<Token>(id),
                         .lstrip = entry["lstrip"].get_or(false),
                         .rstrip = entry["rstrip"].get_or(false),
                         .single_word = entry["single_word"].get_or(false),
                         .normalized = entry["normalized"].get_or(!special)};
  const std::string spelling = entry["content"].text();
  const bool control = special || looks_like_control(spelling);
  listed.emplace(token.id, ListedToken{token, spelling,
                                       control ? TokenKind::control : TokenKind::user_defined});
}

ListedTokens list_added_tokens(const JsonReader& root, const JsonReader& config) {
  ListedTokens listed;
  for (const JsonReader& entry : root["added_tokens"].map(std::identity())) {
    list_token(entry, entry["id"].get_or<std::int64_t>(-1), listed);
  }
  const JsonReader by_id = config["added_tokens_decoder"];
  for (const auto& item : by_id->items()) {
    std::int64_t id = -1;
    std::from_chars(item.key().data(), item.key().data() + item.key().size(), id);
    list_token(JsonReader(item.value(), by_id.path(), ErrorKind::invalid_file), id, listed);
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

// An added token has no score. It gets the least, so that an unknown character's stays as it is.
void set_unigram_scores(const JsonTables& tables, Definition& definition) {
  const bool is_unigram = definition.model.type == WordModel::Type::unigram;
  if (is_unigram ? tables.scores.empty() || tables.scores.size() != tables.ids.size()
                 : !tables.scores.empty()) {
    fail(ErrorKind::invalid_file, "a vocabulary lists scores if, and only if, it is Unigram's");
  }
  if (!is_unigram) return;
  definition.model.scores = tables.scores;
  definition.model.scores.resize(definition.vocabulary.size(), std::ranges::min(tables.scores));
}

void check_version(const JsonReader& root) {
  const JsonReader& version = root["version"];
  if (!version || version.json() == "1.0") return;
  fail(ErrorKind::unsupported, R"(version is {:.80}, which is not supported; expected "1.0")",
       dump_json(version.json()));
}

// transformers builds the steps of these tokenizer classes from tokenizer_config.json, so where the
// two files disagree, that one wins.
void apply_class_options(const JsonReader& config, Json& root) {
  const std::string name = config["tokenizer_class"].text_or();
  const auto overrule = [&](const char* part, const char* type, const char* from, const char* to) {
    if (read_as_file(root)[part]["type"].json() == type && config[from]->is_boolean()) {
      root[part][to] = config[from].json();
    }
  };
  if (name.starts_with("BertTokenizer") || name.starts_with("DistilBertTokenizer") ||
      name.starts_with("MPNetTokenizer")) {
    overrule("normalizer", "BertNormalizer", "do_lower_case", "lowercase");
    overrule("normalizer", "BertNormalizer", "strip_accents", "strip_accents");
    overrule("normalizer", "BertNormalizer", "tokenize_chinese_chars", "handle_chinese_chars");
  } else if (name.starts_with("GPT2Tokenizer") || name.starts_with("RobertaTokenizer")) {
    overrule("pre_tokenizer", "ByteLevel", "add_prefix_space", "add_prefix_space");
  }
}

}  // namespace

void read_pipeline(const JsonReader& root, Definition& definition) {
  read_word_model(root["model"], definition);
  read_steps(root["normalizer"], "normalizers", read_normalizer, definition);
  read_steps(root["pre_tokenizer"], "pretokenizers", read_pre_tokenizer, definition);
  read_steps(root["post_processor"], "processors", read_post_processor, definition);
  read_steps(root["decoder"], "decoders", read_decoder, definition);
  if (!root["decoder"]) {  // The reference then puts spaces between tokens.
    definition.decoder = {.type = Decoder::Type::wordpiece, .trim = Decoder::Trim::one_space};
  }
  Json pipeline = Json::object();
  for (const char* part : {"normalizer", "pre_tokenizer", "model", "post_processor", "decoder"}) {
    pipeline[part] = root[part].json();
  }
  definition.pipeline_json = dump_json(pipeline);
}

Definition parse_tokenizer_json(std::string_view text, const Json& config_json,
                                std::string_view source) {
  return naming_source(source, [&] {
    const JsonTables tables = split_json_tables(text);
    Json json = parse_json(tables.rest, source, ErrorKind::invalid_file);
    const JsonReader config = read_as_file(config_json);
    const JsonReader root = read_as_file(json);
    check_version(root);
    apply_class_options(config, json);
    // Early files leave the type out.
    if (!tables.scores.empty() && json["model"].is_object())
      json["model"].emplace("type", "Unigram");
    const ListedTokens listed = list_added_tokens(root, config);
    const bool byte_fallback = root["model"]["byte_fallback"].get_or(false);

    Definition definition{.vocabulary = build_vocabulary(tables, listed, byte_fallback)};
    for (const auto& [id, entry] : listed) definition.added.push_back(entry.token);
    read_pipeline(root, definition);
    set_unigram_scores(tables, definition);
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
