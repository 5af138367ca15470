// Reads a tokenizer from the keys of a GGUF file, with llama.cpp's defaults for what they leave
// out.

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "base/log.h"
#include "base/strings.h"
#include "formats/metadata.h"
#include "formats/unknown_key.h"
#include "tokenizer/bpe.h"
#include "tokenizer/definition.h"
#include "tokenizer/files/gguf_keys.h"
#include "tokenizer/files/known_tokens.h"
#include "tokenizer/files/named_pre_tokenizers.h"
#include "tokenizer/files/tekken.h"
#include "tokenizer/files/tokenizer_json.h"

namespace lockstep::tokenizer {
namespace {

/// Throws formats::UnknownKey. `model` is the value of tokenizer.ggml.model.
void check_tokenizer_keys(const formats::Metadata& metadata, std::string_view model);

constexpr std::string_view kKeysOfEveryModel[] = {
    gguf_key::kModel, gguf_key::kPre, gguf_key::kTokens, gguf_key::kTypes, gguf_key::kScores,
    gguf_key::kMerges, gguf_key::kAddSpace, gguf_key::kSuppressed, gguf_key::kExtension,
    gguf_key::kMergeIds,
    // The embedding table has this count too.
    "tokenizer.ggml.token_type_count",
    // These repeat what the keys above say.
    "tokenizer.ggml.added_tokens", "tokenizer.huggingface.json",
    // This tidies decoded text in llama.cpp, but not generated text.
    "tokenizer.ggml.clean_spaces"};

// The readers take the roles that matter. Converters write one for each special token that a model
// names, with a flag such as add_padding_token that no engine reads.
bool is_role_key(std::string_view key) {
  return key.ends_with("_token_id") || key.ends_with("_token_ids") ||
         (key.starts_with("tokenizer.ggml.add_") && key.ends_with("_token"));
}

bool is_read(std::string_view key, std::string_view model) {
  if (key == gguf_key::kLowercase) return model == "bert" || model == "whitespace";
  if (key == gguf_key::kStripAccents) return model == "bert";
  if (key == gguf_key::kMergeSpaces || key == gguf_key::kCharacterMap) return model == "t5";
  if (key == gguf_key::kNfc) return model != "llama" && model != "bert";
  if (key == gguf_key::kPrependScheme) return model != "bert";
  return std::ranges::count(kKeysOfEveryModel, key) > 0 || is_role_key(key) ||
         key.starts_with(gguf_key::kTemplate);
}

// A false flag or an empty table asks for no step.
bool is_switched_off(const formats::Metadata& metadata, std::string_view key) {
  const formats::MetadataValue& value = *metadata.value(key);
  if (value.is_array) return value.count == 0;
  return value.type == formats::ValueType::boolean && !metadata.get<bool>(key);
}

void check_tokenizer_keys(const formats::Metadata& metadata, std::string_view model) {
  for (const auto& [key, value] : metadata.entries()) {
    if (key.starts_with("tokenizer.") && !is_read(key, model) && !is_switched_off(metadata, key)) {
      throw formats::UnknownKey(metadata, key);
    }
  }
}

using formats::Metadata;

template <class T>
std::vector<T> read_token_array(const Metadata& metadata, std::string_view key, std::size_t count,
                                T otherwise) {
  if (!metadata.contains(key)) return std::vector<T>(count, otherwise);
  std::vector<T> values = metadata.get_array<T>(key);
  if (values.size() < count) {
    fail(ErrorKind::invalid_file, "{} has {} values for {} tokens", key, values.size(), count);
  }
  return values;
}

TokenKind read_kind(std::int32_t type, std::string_view spelling, Token token) {
  if (type < 0 || type > static_cast<int>(TokenKind::byte)) {
    fail(ErrorKind::invalid_file, "token {} has the unknown type {}", token, type);
  }
  const auto kind = type == 0 ? TokenKind::unused : static_cast<TokenKind>(type);
  // Early converters gave padding other types.
  const bool padding = spelling.starts_with("[PAD") && spelling == fmt::format("[PAD{}]", token);
  return padding || spelling.empty() ? TokenKind::unused : kind;
}

// GGUF marks the WordPiece tokens that start a word, and tokenizer.json those that do not.
std::string respell_wordpiece(std::string_view spelling) {
  if (spelling.starts_with(kSpaceSign)) return std::string(spelling.substr(kSpaceSign.size()));
  const bool bracketed = spelling.starts_with('[') && spelling.ends_with(']');
  return std::string(bracketed ? "" : "##").append(spelling);
}

Vocabulary read_vocabulary(const Metadata& metadata, bool wordpiece) {
  const auto spellings = metadata.get_array<std::string_view>(gguf_key::kTokens);
  if (spellings.empty()) fail(ErrorKind::invalid_file, "{} is empty", gguf_key::kTokens);
  const auto types =
      read_token_array<std::int32_t>(metadata, gguf_key::kTypes, spellings.size(), 1);
  std::size_t bytes = 0;
  for (const std::string_view spelling : spellings) bytes += spelling.size();
  Vocabulary vocabulary;
  vocabulary.reserve(spellings.size(), bytes);
  for (std::size_t i = 0; i < spellings.size(); ++i) {
    const TokenKind kind = read_kind(types[i], spellings[i], i);
    if (wordpiece && kind == TokenKind::normal) {
      vocabulary.add(respell_wordpiece(spellings[i]), kind);
    } else {
      vocabulary.add(spellings[i], kind);
    }
  }
  return vocabulary;
}

// Files in use carry ids such as 0xFFFFFFFF for "none", which llama.cpp passes over too.
void read_role(const Metadata& metadata, std::string_view key, const Vocabulary& vocabulary,
               std::optional<Token>& role) {
  const std::optional<std::int64_t> id = metadata.find<std::int64_t>(key);
  if (id && vocabulary.contains(*id)) {
    role = static_cast<Token>(*id);
  } else if (id) {
    notify(LogLevel::warning, "{}: {} is {}, which is not a token", metadata.source(), key, *id);
  }
}

void read_token_list(const Metadata& metadata, std::string_view key, const Vocabulary& vocabulary,
                     std::vector<Token>& tokens) {
  if (!metadata.contains(key)) return;
  for (const std::int64_t id : metadata.get_array<std::int64_t>(key)) {
    if (vocabulary.contains(id)) tokens.push_back(static_cast<Token>(id));
  }
}

void read_roles(const Metadata& metadata, Definition& definition) {
  const Vocabulary& vocabulary = definition.vocabulary;
  SpecialTokens& special = definition.special;
  read_role(metadata, "tokenizer.ggml.cls_token_id", vocabulary, special.bos);
  read_role(metadata, "tokenizer.ggml.prefix_token_id", vocabulary, special.fim_prefix);
  read_role(metadata, "tokenizer.ggml.suffix_token_id", vocabulary, special.fim_suffix);
  read_role(metadata, "tokenizer.ggml.middle_token_id", vocabulary, special.fim_middle);
  for (const TokenRole& role : kTokenRoles) {
    read_role(metadata, role.gguf_key, vocabulary, special.*role.member);
  }
  read_token_list(metadata, gguf_key::kSuppressed, vocabulary, definition.suppressed_tokens);
}

// The id that a kind of tokenizer always gives a role, for a file that leaves it out.
void assume_role(std::optional<Token>& role, const Vocabulary& vocabulary, Token usual) {
  if (!role && vocabulary.contains(usual)) role = usual;
}

std::vector<Merge> read_merge_spellings(const Metadata& metadata, const Vocabulary& vocabulary) {
  const auto lines = metadata.get_array<std::string_view>(gguf_key::kMerges);
  std::vector<Merge> merges;
  merges.reserve(lines.size());
  for (const std::string_view line : lines) {
    const std::size_t space = line.find(' ', 1);
    if (space == std::string_view::npos) {
      fail(ErrorKind::invalid_file, "the merge \"{:.80}\" is not two tokens and a space", line);
    }
    // Converters respell added tokens but keep their merges, which can then never apply.
    const auto merge = find_merge(vocabulary, line.substr(0, space), line.substr(space + 1));
    if (merge) merges.push_back(*merge);
  }
  return merges;
}

struct AddDefaults {
  bool bos = false;
  bool eos = false;
};

void use_space_signs(const Metadata& metadata, bool add_space, Definition& definition) {
  if (const auto name = metadata.find<std::string_view>(gguf_key::kPrependScheme)) {
    const PrependScheme scheme = parse_prepend_scheme(*name);
    definition.pre_tokenizers.push_back({.type = PreTokenizer::Type::metaspace,
                                         .space = std::string(kSpaceSign),
                                         .scheme = scheme});
    add_space = scheme != PrependScheme::never;
  } else {
    definition.normalizers = sentencepiece_normalizers(add_space);
  }
  definition.decoder = {.type = Decoder::Type::metaspace, .sign = std::string(kSpaceSign)};
  if (add_space) definition.decoder.trim = Decoder::Trim::one_space;
  definition.model.byte_fallback = true;
  definition.model.fuse_unknown = true;
  definition.model.unknown = definition.special.unknown;
}

AddDefaults read_sentencepiece(const Metadata& metadata, Definition& definition) {
  const Vocabulary& vocabulary = definition.vocabulary;
  assume_role(definition.special.unknown, vocabulary, 0);
  assume_role(definition.special.bos, vocabulary, 1);
  assume_role(definition.special.eos, vocabulary, 2);
  definition.model.type = WordModel::Type::scored_merges;
  definition.model.scores = read_token_array(metadata, gguf_key::kScores, vocabulary.size(), 0.0f);
  use_space_signs(metadata, metadata.find<bool>(gguf_key::kAddSpace).value_or(true), definition);
  return {.bos = true};
}

AddDefaults read_ranked_bpe(const Metadata& metadata, std::string_view pre,
                            Definition& definition) {
  if (pre.empty()) {
    notify(LogLevel::warning, "{} names no pre-tokenizer, so its tokens may not be the model's own",
           metadata.source());
  }
  const NamedPreTokenizer& named = find_pre_tokenizer(pre.empty() ? "default" : pre);
  definition.pre_tokenizers = named.steps();
  definition.model.merges = read_merge_spellings(metadata, definition.vocabulary);
  definition.model.ignore_merges = named.ignore_merges;
  definition.adds_separator = named.adds_separator;
  definition.normalizers = named.normalizers;
  if (named.spelling == NamedPreTokenizer::Spelling::byte_level) {
    definition.decoder.type = Decoder::Type::byte_level;
  } else if (named.spelling == NamedPreTokenizer::Spelling::plain) {
    definition.model.unknown = definition.special.unknown;
  } else {
    use_space_signs(metadata, false, definition);
  }
  if (metadata.find<bool>(gguf_key::kNfc).value_or(named.nfc)) {
    definition.normalizers.push_back({.type = Normalizer::Type::normal_form});
  }
  return {.bos = named.adds_bos};
}

// BPE on the words between white space, which is dropped.
AddDefaults read_whitespace_bpe(const Metadata& metadata, Definition& definition) {
  const AddDefaults defaults = read_ranked_bpe(metadata, "whitespace", definition);
  definition.pre_tokenizers = {split_on(R"(\s+)", SplitBehavior::removed)};
  if (metadata.find<bool>(gguf_key::kLowercase).value_or(false)) {
    definition.normalizers.push_back({.type = Normalizer::Type::lowercase});
  }
  return defaults;
}

std::vector<float> read_unigram_scores(const Metadata& metadata, const Vocabulary& vocabulary) {
  if (!metadata.contains(gguf_key::kScores)) {
    fail(ErrorKind::invalid_file, "{} is missing, and Unigram needs it", gguf_key::kScores);
  }
  return read_token_array(metadata, gguf_key::kScores, vocabulary.size(), 0.0F);
}

std::vector<Normalizer> read_unigram_normalizers(const Metadata& metadata, bool merges_spaces,
                                                 bool add_space) {
  std::vector<Normalizer> steps;
  if (metadata.find<bool>(gguf_key::kNfc).value_or(false)) {
    steps.push_back({.type = Normalizer::Type::normal_form});
  }
  const formats::MetadataValue* map = metadata.value(gguf_key::kCharacterMap);
  if (map != nullptr && map->count > 0) {
    if (map->type != formats::ValueType::u8 && map->type != formats::ValueType::i8) {
      fail(ErrorKind::invalid_file, "{} is not a list of bytes", gguf_key::kCharacterMap);
    }
    steps.push_back(character_map_normalizer(map->encoded));
  }
  if (merges_spaces) {
    // Each space that another follows, and then one at either end.
    for (const std::string_view extra : {" (?= )", R"(\A | \z)"}) {
      steps.push_back({.type = Normalizer::Type::replace, .pattern = text::Pattern::regex(extra)});
    }
  }
  for (Normalizer& step : sentencepiece_normalizers(add_space)) steps.push_back(std::move(step));
  return steps;
}

// Then a text can be encoded word by word, which lets a budget stop it early.
bool has_signs_only_in_front(const Vocabulary& vocabulary) {
  for (Token token = 0; vocabulary.contains(token); ++token) {
    if (vocabulary.spelling(token).find(kSpaceSign, 1) != std::string_view::npos) return false;
  }
  return vocabulary.find_ordinary(kSpaceSign).has_value();
}

AddDefaults read_unigram(const Metadata& metadata, Definition& definition) {
  const Vocabulary& vocabulary = definition.vocabulary;
  SpecialTokens& special = definition.special;
  assume_role(special.eos, vocabulary, 1);
  assume_role(special.unknown, vocabulary, 2);
  definition.model = {.type = WordModel::Type::unigram,
                      .scores = read_unigram_scores(metadata, vocabulary),
                      .unknown = special.unknown};
  const bool merges_spaces = metadata.find<bool>(gguf_key::kMergeSpaces).value_or(false);
  // llama.cpp then starts every word with a space, the first one too.
  bool add_space = merges_spaces || metadata.find<bool>(gguf_key::kAddSpace).value_or(false);
  if (const auto scheme = metadata.find<std::string_view>(gguf_key::kPrependScheme)) {
    add_space |= parse_prepend_scheme(*scheme) != PrependScheme::never;
  }
  definition.normalizers = read_unigram_normalizers(metadata, merges_spaces, add_space);
  if (has_signs_only_in_front(vocabulary)) definition.pre_tokenizers = {split_before(kSpaceSign)};
  definition.decoder = {.type = Decoder::Type::metaspace, .sign = std::string(kSpaceSign)};
  if (add_space) definition.decoder.trim = Decoder::Trim::one_space;
  // XLM-RoBERTa has two separators between a pair's texts, and early files do not say so.
  definition.adds_separator = special.separator.has_value();
  return {.eos = true};
}

AddDefaults read_wordpiece(const Metadata& metadata, Definition& definition) {
  const Vocabulary& vocabulary = definition.vocabulary;
  assume_role(definition.special.unknown, vocabulary, 100);
  assume_role(definition.special.bos, vocabulary, 101);
  assume_role(definition.special.separator, vocabulary, 102);
  const bool lowercase = metadata.find<bool>(gguf_key::kLowercase).value_or(true);
  definition.normalizers = bert_normalizers(
      {.strip_accents = metadata.find<bool>(gguf_key::kStripAccents).value_or(lowercase),
       .lowercase = lowercase});
  definition.pre_tokenizers = bert_pre_tokenizers();
  definition.model = {.type = WordModel::Type::wordpiece, .unknown = definition.special.unknown};
  definition.decoder = {.type = Decoder::Type::wordpiece,
                        .sign = "##",
                        .trim = Decoder::Trim::one_space,
                        .cleanup = true};
  // BERT needs both, whatever the file's flags say.
  if (definition.special.bos) definition.before = {*definition.special.bos};
  if (definition.special.separator) definition.after = {*definition.special.separator};
  return {};
}

// The standard keys have no options for added tokens. Phi-3 is the one family that depends on one.
bool strips_after_markers(const Metadata& metadata) {
  const std::string name = ascii_lower(metadata.find<std::string>("general.name").value_or(""));
  return contains(name, "phi-3") || contains(name, "phi3");
}

void infer_added_tokens(const Metadata& metadata, Definition& definition) {
  Vocabulary& vocabulary = definition.vocabulary;
  const SpecialTokens& special = definition.special;
  definition.end_tokens = find_known_ends(vocabulary);
  find_fim_tokens(definition);
  find_end_of_turn(definition);
  for (const Token end : definition.end_tokens) vocabulary.set_kind(end, TokenKind::control);
  for (const auto fim : {special.fim_prefix, special.fim_suffix, special.fim_middle}) {
    if (fim) vocabulary.set_kind(*fim, TokenKind::control);
  }
  const bool strips = strips_after_markers(metadata);
  for (Token token = 0; vocabulary.contains(token); ++token) {
    const std::string_view spelling = vocabulary.spelling(token);
    if (vocabulary.kind(token) == TokenKind::user_defined && looks_like_control(spelling)) {
      vocabulary.set_kind(token, TokenKind::control);
    }
    if (is_control(vocabulary.kind(token)) || vocabulary.kind(token) == TokenKind::user_defined) {
      const bool keeps_space =
          spelling == "<unk>" || spelling == "<s>" || spelling == "<|endoftext|>";
      definition.added.push_back({.id = token, .rstrip = strips && !keeps_space});
    }
  }
}

void infer_template_variables(Definition& definition) {
  for (const TokenRole& role : kTokenRoles) {
    const std::optional<Token> token = definition.special.*role.member;
    if (!token || role.variable.empty()) continue;
    definition.template_variables[std::string(role.variable)] =
        definition.vocabulary.spelling(*token);
  }
}

AddDefaults read_word_model_keys(const Metadata& metadata, std::string_view model,
                                 Definition& definition) {
  if (model == "llama") return read_sentencepiece(metadata, definition);
  if (model == "bert") return read_wordpiece(metadata, definition);
  if (model == "t5") return read_unigram(metadata, definition);
  if (model == "whitespace") return read_whitespace_bpe(metadata, definition);
  const std::string_view pre = metadata.find<std::string_view>(gguf_key::kPre).value_or("");
  return read_ranked_bpe(metadata, model == "gemma4" ? model : pre, definition);
}

AddDefaults read_standard_keys(const Metadata& metadata, std::string_view model,
                               Definition& definition) {
  const AddDefaults defaults = read_word_model_keys(metadata, model, definition);
  infer_added_tokens(metadata, definition);
  infer_template_variables(definition);
  return defaults;
}

// The flags have the last word, since they are what people edit.
void apply_add_flag(const Metadata& metadata, std::string_view key, bool otherwise,
                    std::optional<Token> token, std::vector<Token>& added) {
  const std::optional<bool> flag = metadata.find<bool>(key);
  if (!flag.value_or(otherwise)) {
    added.clear();
  } else if (added.empty() && token) {
    added = {*token};
  } else if (added.empty() && flag) {
    fail(ErrorKind::invalid_file, "{} is set, but the file does not say which token that is", key);
  }
}

ChatTemplates read_gguf_templates(const Metadata& metadata) {
  ChatTemplates templates;
  const std::string named = std::string(gguf_key::kTemplate) + ".";
  for (const auto& [key, value] : metadata.entries()) {
    if (key == gguf_key::kTemplate) templates["default"] = metadata.get<std::string>(key);
    if (key.starts_with(named))
      templates[key.substr(named.size())] = metadata.get<std::string>(key);
  }
  for (auto& [name, source] : templates) {
    if (source == kTekkenTemplateName) source = kTekkenTemplate;
  }
  return templates;
}

Definition read_tokenizer_keys(const Metadata& metadata) {
  const auto model = metadata.get<std::string_view>(gguf_key::kModel);
  constexpr std::array<std::string_view, 6> models = {"gpt2",   "llama", "bert",
                                                      "gemma4", "t5",    "whitespace"};
  if (std::count(models.begin(), models.end(), model) == 0) {
    fail(ErrorKind::unsupported, "the tokenizer model \"{:.80}\" is not supported", model);
  }
  check_tokenizer_keys(metadata, model);
  Definition definition{.vocabulary = read_vocabulary(metadata, model == "bert")};
  read_roles(metadata, definition);
  definition.chat_templates = read_gguf_templates(metadata);
  AddDefaults defaults;
  definition.adds_bos_to_chats = true;
  if (metadata.contains(gguf_key::kExtension)) {
    read_gguf_extension(metadata, definition);
    if (definition.model.type == WordModel::Type::unigram) {
      definition.model.scores = read_unigram_scores(metadata, definition.vocabulary);
    }
    defaults = {.bos = !definition.before.empty(), .eos = !definition.after.empty()};
    // If the folder added no BOS, someone has turned the flag on since, and wants it in chats too.
    if (!defaults.bos) definition.converted_templates.clear();
  } else {
    defaults = read_standard_keys(metadata, model, definition);
  }
  read_token_list(metadata, gguf_key::kEndTokens, definition.vocabulary, definition.end_tokens);
  if (model != "bert") {
    const SpecialTokens& special = definition.special;
    apply_add_flag(metadata, gguf_key::kAddBos, defaults.bos, special.bos, definition.before);
    apply_add_flag(metadata, gguf_key::kAddEos, defaults.eos, special.eos, definition.after);
  }
  // llama.cpp's converter sets this flag for ModernBERT, which has one separator in a pair.
  if (metadata.find<std::string_view>("general.architecture") != "modern-bert") {
    definition.adds_separator =
        metadata.find<bool>(gguf_key::kAddSeparator).value_or(definition.adds_separator);
  }
  return definition;
}

}  // namespace

Definition read_gguf_definition(const Metadata& metadata) {
  return naming_source(metadata.source(), [&] { return read_tokenizer_keys(metadata); });
}

Definition read_gguf_vocabulary(const Metadata& metadata) {
  return naming_source(metadata.source(), [&] {
    Definition definition{.vocabulary = read_vocabulary(metadata, /*wordpiece=*/false)};
    read_roles(metadata, definition);
    infer_added_tokens(metadata, definition);
    infer_template_variables(definition);
    read_token_list(metadata, gguf_key::kEndTokens, definition.vocabulary, definition.end_tokens);
    definition.adds_bos_to_chats = true;
    definition.chat_templates = read_gguf_templates(metadata);
    return definition;
  });
}

}  // namespace lockstep::tokenizer
