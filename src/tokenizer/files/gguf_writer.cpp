// Writes a tokenizer as GGUF keys, and warns of what other programs cannot read from them.

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/log.h"
#include "formats/metadata.h"
#include "tokenizer/definition.h"
#include "tokenizer/files/gguf_keys.h"
#include "tokenizer/files/known_tokens.h"
#include "tokenizer/files/named_pre_tokenizers.h"
#include "tokenizer/unigram.h"

namespace lockstep::tokenizer {
namespace {

void warn_not_portable(std::string_view what) {
  notify(LogLevel::warning,
         "GGUF has no standard key for {}, so other programs may tokenise some texts differently",
         what);
}

template <class Step>
const Step* find_step(const std::vector<Step>& steps, typename Step::Type type) {
  const auto found =
      std::find_if(steps.begin(), steps.end(), [&](const Step& step) { return step.type == type; });
  return found == steps.end() ? nullptr : &*found;
}

std::string spell_for_gguf(const Definition& definition, Token token) {
  const std::string_view spelling = definition.vocabulary.spelling(token);
  const bool bracketed = spelling.starts_with('[') && spelling.ends_with(']');
  if (definition.model.type != WordModel::Type::wordpiece || bracketed ||
      definition.vocabulary.kind(token) != TokenKind::normal) {
    return std::string(spelling);
  }
  if (spelling.starts_with("##") && spelling.size() > 2) return std::string(spelling.substr(2));
  return std::string(kSpaceSign).append(spelling);
}

void write_token_list(const Definition& definition, std::size_t count,
                      formats::Metadata& metadata) {
  const Vocabulary& vocabulary = definition.vocabulary;
  std::vector<std::string> spellings(count);
  std::vector<std::int32_t> types(count, static_cast<std::int32_t>(TokenKind::unused));
  for (Token token = 0; token < static_cast<Token>(count); ++token) {
    // llama.cpp needs every spelling to be distinct.
    if (vocabulary.contains(token) && vocabulary.find(vocabulary.spelling(token)) == token) {
      spellings[token] = spell_for_gguf(definition, token);
      types[token] = static_cast<std::int32_t>(
          is_stored_as_normal(definition, token) ? TokenKind::normal : vocabulary.kind(token));
    } else {
      spellings[token] = fmt::format("[PAD{}]", token);
    }
  }
  metadata.set_array(gguf_key::kTokens, spellings);
  metadata.set_array(gguf_key::kTypes, types);
}

void write_merge_spellings(const Definition& definition, formats::Metadata& metadata) {
  std::vector<std::string> lines;
  lines.reserve(definition.model.merges.size());
  for (const Merge& merge : definition.model.merges) {
    lines.push_back(fmt::format("{} {}", definition.vocabulary.spelling(merge.left),
                                definition.vocabulary.spelling(merge.right)));
  }
  metadata.set_array(gguf_key::kMerges, lines);
}

void write_byte_level(const Definition& definition, formats::Metadata& metadata) {
  const Normalizer* form = find_step(definition.normalizers, Normalizer::Type::normal_form);
  const bool nfc = form != nullptr && form->form == text::NormalForm::nfc;
  if (definition.normalizers.size() > (nfc ? 1 : 0)) warn_not_portable("this normaliser");
  // A space in front would hide how the rest splits.
  const std::vector<PreTokenizer> steps = without_metaspace(definition.pre_tokenizers);
  const bool adds_space = steps.size() < definition.pre_tokenizers.size();
  const auto nearest = nearest_pre_tokenizer(steps, definition.model.ignore_merges, nfc);
  if (!nearest.exact || adds_space) warn_not_portable("this pre-tokenizer");
  metadata.set(gguf_key::kModel, "gpt2");
  metadata.set(gguf_key::kPre, nearest.entry->names.front());
  metadata.set(gguf_key::kNfc, nfc);
  write_merge_spellings(definition, metadata);
}

// A token scores by the first merge that makes it, which is how such merges were derived.
std::vector<float> scores_for(const WordModel& model, std::size_t count) {
  std::vector<float> scores = model.scores;
  scores.resize(count, -1e9f);
  for (std::size_t rank = model.merges.size(); rank-- > 0;) {
    scores[model.merges[rank].result] = -static_cast<float>(rank);
  }
  return scores;
}

void write_sentencepiece(const Definition& definition, std::size_t count,
                         formats::Metadata& metadata) {
  metadata.set(gguf_key::kModel, "llama");
  metadata.set(gguf_key::kPre, "default");
  metadata.set_array(gguf_key::kScores, scores_for(definition.model, count));
  const auto* metaspace = find_step(definition.pre_tokenizers, PreTokenizer::Type::metaspace);
  const bool prepends = find_step(definition.normalizers, Normalizer::Type::prepend) != nullptr;
  const bool has_scheme = metaspace != nullptr && metaspace->scheme != PrependScheme::never;
  metadata.set(gguf_key::kAddSpace, prepends || has_scheme);
  if (has_scheme) metadata.set(gguf_key::kPrependScheme, prepend_scheme_name(metaspace->scheme));

  // Splitting at spaces that are already signs, as Gemma does, changes nothing.
  const auto is_idle = [](const PreTokenizer& step) {
    return step.type == PreTokenizer::Type::metaspace || step.pattern.source() == " ";
  };
  const auto is_standard = [](const Normalizer& step) { return step.content == kSpaceSign; };
  const bool standard =
      definition.decoder.type == Decoder::Type::metaspace && definition.model.byte_fallback &&
      std::all_of(definition.pre_tokenizers.begin(), definition.pre_tokenizers.end(), is_idle) &&
      std::all_of(definition.normalizers.begin(), definition.normalizers.end(), is_standard);
  if (!standard) warn_not_portable("this kind of tokenizer");
}

// Files treat spaces in many ways, so this finds the two flags by trying the steps.
void write_unigram(const Definition& definition, std::size_t count, formats::Metadata& metadata) {
  const auto prepared = [&](std::string_view text) {
    std::string joined;
    pre_tokenize(definition.pre_tokenizers, normalize(definition.normalizers, text), true,
                 [&](std::string_view word) { joined += word; });
    return joined;
  };
  metadata.set(gguf_key::kModel, "t5");
  metadata.set(gguf_key::kPre, "default");
  metadata.set_array(gguf_key::kScores, scores_for(definition.model, count));
  metadata.set(gguf_key::kAddSpace, prepared("a").starts_with(kSpaceSign));
  metadata.set(gguf_key::kMergeSpaces, prepared("a  b") == prepared("a b"));
  if (const auto* step = find_step(definition.normalizers, Normalizer::Type::character_map)) {
    const std::string& bytes = step->map->bytes();
    metadata.set_value(gguf_key::kCharacterMap,
                       {formats::ValueType::u8, /*is_array=*/true, bytes.size(), bytes});
  }
  if (definition.model.byte_fallback || !prepared("A,1 b").ends_with("A,1▁b") ||
      find_step(definition.normalizers, Normalizer::Type::normal_form) != nullptr) {
    warn_not_portable("this kind of tokenizer");
  }
}

void write_wordpiece(const Definition& definition, formats::Metadata& metadata) {
  if (definition.model.continuing_prefix != "##") {
    fail(ErrorKind::unsupported,
         "GGUF cannot hold a WordPiece tokenizer with the prefix \"{:.80}\"",
         definition.model.continuing_prefix);
  }
  const auto has = [&](Normalizer::Type type) {
    return find_step(definition.normalizers, type) != nullptr;
  };
  metadata.set(gguf_key::kModel, "bert");
  metadata.set(gguf_key::kPre, "default");
  metadata.set(gguf_key::kLowercase, has(Normalizer::Type::lowercase));
  metadata.set(gguf_key::kStripAccents, has(Normalizer::Type::normal_form));
}

// The standard keys have room for three end tokens. llama.cpp knows some others by name.
SpecialTokens roles_with_ends(const Definition& definition) {
  SpecialTokens special = definition.special;
  const std::vector<Token> known = find_known_ends(definition.vocabulary);
  for (const Token end : definition.end_tokens) {
    const bool has_key = end == special.eos || end == special.eot || end == special.eom ||
                         end == special.fim_padding || end == special.fim_repo ||
                         end == special.fim_separator;
    if (has_key || std::count(known.begin(), known.end(), end) > 0) continue;
    if (!special.eot) {
      special.eot = end;
    } else if (!special.eom) {
      special.eom = end;
    } else {
      notify(LogLevel::warning, "GGUF has no standard key left for the end token {}", end);
    }
  }
  return special;
}

void write_roles(const Definition& definition, formats::Metadata& metadata) {
  const SpecialTokens special = roles_with_ends(definition);
  for (const TokenRole& role : kTokenRoles) {
    if (const auto token = special.*role.member) metadata.set<std::uint32_t>(role.gguf_key, *token);
  }
  const auto is_only = [](const std::vector<Token>& tokens, std::optional<Token> token) {
    return tokens.empty() || (tokens.size() == 1 && tokens.front() == token);
  };
  const bool bert = definition.model.type == WordModel::Type::wordpiece;
  if (!is_only(definition.before, special.bos) ||
      !is_only(definition.after, bert ? special.separator : special.eos)) {
    warn_not_portable("the tokens that go around a text");
  }
  metadata.set(gguf_key::kAddBos, !definition.before.empty());
  metadata.set(gguf_key::kAddEos, !definition.after.empty());
  metadata.set(gguf_key::kAddSeparator, definition.adds_separator);
  if (!definition.suppressed_tokens.empty()) {
    metadata.set_array(gguf_key::kSuppressed, definition.suppressed_tokens);
  }
}

void write_templates(const ChatTemplates& templates, formats::Metadata& metadata) {
  std::vector<std::string> names;
  for (const auto& [name, source] : templates) {
    if (name == "default") {
      metadata.set(gguf_key::kTemplate, source);
    } else {
      metadata.set(fmt::format("{}.{}", gguf_key::kTemplate, name), source);
      names.push_back(name);
    }
  }
  if (!names.empty()) metadata.set_array(gguf_key::kTemplateNames, names);
}

// llama.cpp puts BOS before a chat too, whereas the folder's chats have only what the template
// prints.
void warn_of_chat_without_bos(const Definition& definition) {
  const auto chat = definition.chat_templates.find("default");
  if (definition.before.empty() || chat == definition.chat_templates.end()) return;
  const std::string_view bos = definition.vocabulary.spelling(definition.before.front());
  const auto prints = [&](std::string_view text) { return chat->second.find(text) != text.npos; };
  if (!prints("bos_token") && !prints(bos)) warn_not_portable("a BOS token that chats do not get");
}

// Keys of another tokenizer would mix with these.
void erase_tokenizer_keys(formats::Metadata& metadata) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : metadata.entries()) {
    if (key.starts_with("tokenizer.")) keys.push_back(key);
  }
  for (const std::string& key : keys) metadata.erase(key);
}

[[noreturn]] void fail_for_rows(const Definition& definition, std::size_t rows) {
  fail(ErrorKind::invalid_file, "the tokenizer has {} tokens, but the model has rows for {}",
       definition.vocabulary.size(), rows);
}

// Gemma 3 1B shares a tokenizer with the models that see images, and has no row for the last token.
// Such tokens can go if they are special, have no role, and no text merges into them.
Definition without_tokens_past(std::size_t rows, const Definition& whole) {
  const auto is_past = [&](Token token) { return static_cast<std::size_t>(token) >= rows; };
  const auto merges_past = [&](const Merge& merge) {
    return is_past(std::max({merge.left, merge.right, merge.result}));
  };
  bool needed = std::ranges::any_of(whole.model.merges, merges_past) ||
                is_past(whole.model.unknown.value_or(0));
  for (const auto* list : {&whole.before, &whole.after, &whole.end_tokens}) {
    needed |= std::ranges::any_of(*list, is_past);
  }
  for (const TokenRole& role : kTokenRoles) {
    needed |= is_past((whole.special.*role.member).value_or(0));
  }
  Definition kept = whole;
  kept.vocabulary = {};
  for (Token token = 0; whole.vocabulary.contains(token); ++token) {
    const TokenKind kind = whole.vocabulary.kind(token);
    if (!is_past(token)) kept.vocabulary.add(whole.vocabulary.spelling(token), kind);
    needed |= is_past(token) && kind != TokenKind::control && kind != TokenKind::unused;
  }
  if (needed) fail_for_rows(whole, rows);
  std::erase_if(kept.added, [&](const AddedToken& token) { return is_past(token.id); });
  std::erase_if(kept.suppressed_tokens, is_past);
  notify(LogLevel::warning,
         "the model has no rows for the special tokens from {} ({:.80}) on, so "
         "they are left out",
         rows, whole.vocabulary.spelling(static_cast<Token>(rows)));
  return kept;
}

}  // namespace

void write_gguf_definition(const Definition& definition, std::size_t vocab_size,
                           formats::Metadata& metadata) {
  if (vocab_size > kMaxVocabularySize) fail_for_rows(definition, vocab_size);
  if (definition.vocabulary.size() > vocab_size) {
    write_gguf_definition(without_tokens_past(vocab_size, definition), vocab_size, metadata);
    return;
  }
  erase_tokenizer_keys(metadata);
  const WordModel& model = definition.model;
  if (model.type == WordModel::Type::wordpiece) {
    write_wordpiece(definition, metadata);
  } else if (model.type == WordModel::Type::unigram) {
    write_unigram(definition, vocab_size, metadata);
  } else if (find_step(definition.pre_tokenizers, PreTokenizer::Type::byte_level) != nullptr) {
    write_byte_level(definition, metadata);
  } else if (definition.pipeline_json.empty() && !model.merges.empty()) {
    metadata.set(gguf_key::kModel, "gemma4");  // Only its merges say how such a file tokenises.
    write_merge_spellings(definition, metadata);
  } else {
    write_sentencepiece(definition, vocab_size, metadata);
  }
  write_token_list(definition, vocab_size, metadata);
  write_roles(definition, metadata);
  write_templates(definition.chat_templates, metadata);
  if (definition.pipeline_json.empty()) return;
  write_gguf_extension(definition, metadata);
  warn_of_chat_without_bos(definition);
  const auto has_options = [](const AddedToken& token) {
    return token.lstrip || token.rstrip || token.single_word;
  };
  if (std::any_of(definition.added.begin(), definition.added.end(), has_options)) {
    warn_not_portable("an added token's lstrip, rstrip or single_word");
  }
}

}  // namespace lockstep::tokenizer
