#include "tokenizer/files/pipeline_json.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "tokenizer/files/json_fields.h"

namespace lockstep::tokenizer {
namespace {

constexpr std::int64_t kMaxWordPieceCharacters = 1000;  // A word's time is cubic in this.

[[noreturn]] void refuse_step(std::string_view part, const Json& step) {
  fail(ErrorKind::unsupported, "this {} is not supported: {:.200}", part, dump_json(step));
}

// The steps of a part in order, with each Sequence replaced by its list, which is under `key`.
void flatten_steps(const Json& step, const char* key, std::vector<const Json*>& steps) {
  if (step.is_null()) return;
  if (text_member(step, "type") == "Sequence") {
    for (const Json& inner : list_member(step, key)) flatten_steps(inner, key, steps);
    return;
  }
  if (steps.size() == kMaxPipelineSteps) {
    fail(ErrorKind::limit_exceeded, "there are more than {} {}", kMaxPipelineSteps, key);
  }
  steps.push_back(&step);
}

template <class Read>
void read_steps(const Json& part, const char* key, Read read, Definition& definition) {
  std::vector<const Json*> steps;
  flatten_steps(part, key, steps);
  for (const Json* step : steps) read(*step, text_member(*step, "type"), definition);
}

std::string nonempty_member(const Json& object, const char* key) {
  std::string text = text_member(object, key);
  if (text.empty()) fail(ErrorKind::invalid_file, "{} is empty", key);
  return text;
}

text::Pattern read_pattern(const Json& step) {
  const Json& pattern = member(step, "pattern");
  const std::optional<std::string> regex = find_text_member(pattern, "Regex");
  return regex ? text::Pattern::regex(*regex)
               : text::Pattern::literal(text_member(pattern, "String"));
}

void read_normalizer(const Json& step, std::string_view type, Definition& definition) {
  using Type = Normalizer::Type;
  std::vector<Normalizer>& out = definition.normalizers;
  constexpr std::array<std::string_view, 4> forms = {"NFC", "NFD", "NFKC", "NFKD"};
  if (const auto* form = std::find(forms.begin(), forms.end(), type); form != forms.end()) {
    out.push_back({.type = Type::normal_form, .form = text::NormalForm(form - forms.begin())});
  } else if (type == "Lowercase") {
    out.push_back({.type = Type::lowercase});
  } else if (type == "Prepend") {
    out.push_back({.type = Type::prepend, .content = text_member(step, "prepend")});
  } else if (type == "Replace") {
    out.push_back({.type = Type::replace,
                   .pattern = read_pattern(step),
                   .content = text_member(step, "content")});
  } else if (type == "Strip") {
    if (flag_member(step, "strip_left", true)) out.push_back({.type = Type::strip_start});
    if (flag_member(step, "strip_right", true)) out.push_back({.type = Type::strip_end});
  } else if (type == "StripAccents") {
    out.push_back({.type = Type::replace, .pattern = text::Pattern::regex(R"(\p{M})")});
  } else if (type == "BertNormalizer") {
    const bool lowercase = flag_member(step, "lowercase", true);
    const std::vector<Normalizer> steps =
        bert_normalizers({.clean_text = flag_member(step, "clean_text", true),
                          .isolate_chinese = flag_member(step, "handle_chinese_chars", true),
                          .strip_accents = flag_member(step, "strip_accents", lowercase),
                          .lowercase = lowercase});
    out.insert(out.end(), steps.begin(), steps.end());
  } else {
    refuse_step("normalizer", step);
  }
}

SplitBehavior read_behavior(const Json& step) {
  constexpr std::array<std::string_view, 5> names = {"Isolated", "Removed", "MergedWithPrevious",
                                                     "MergedWithNext", "Contiguous"};
  const std::string name = find_text_member(step, "behavior").value_or("Isolated");
  const auto* found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) refuse_step("pre-tokenizer", step);
  return static_cast<SplitBehavior>(found - names.begin());
}

// Older files have only add_prefix_space.
PrependScheme read_scheme(const Json& step) {
  if (!flag_member(step, "add_prefix_space", true)) return PrependScheme::never;
  return parse_prepend_scheme(find_text_member(step, "prepend_scheme").value_or("always"));
}

void read_pre_tokenizer(const Json& step, std::string_view type, Definition& definition) {
  using Type = PreTokenizer::Type;
  std::vector<PreTokenizer>& out = definition.pre_tokenizers;
  if (type == "Split") {
    out.push_back({.pattern = read_pattern(step),
                   .behavior = read_behavior(step),
                   .invert = flag_member(step, "invert", false)});
  } else if (type == "ByteLevel") {
    // Each would double the length of the text.
    const auto is_byte_level = [](const PreTokenizer& one) { return one.type == Type::byte_level; };
    if (std::any_of(out.begin(), out.end(), is_byte_level)) refuse_step("second step", step);
    if (flag_member(step, "add_prefix_space", true)) {
      out.push_back({.type = Type::metaspace, .space = " ", .scheme = PrependScheme::always});
    }
    if (flag_member(step, "use_regex", true)) out.push_back(split_on(kGpt2Pattern));
    out.push_back({.type = Type::byte_level});
  } else if (type == "Metaspace") {
    const std::string space = nonempty_member(step, "replacement");
    if (text::character_at(space, 0).length != space.size()) refuse_step("pre-tokenizer", step);
    out.push_back({.type = Type::metaspace, .space = space, .scheme = read_scheme(step)});
    if (flag_member(step, "split", true)) {
      out.push_back(
          {.pattern = text::Pattern::literal(space), .behavior = SplitBehavior::merged_with_next});
    }
  } else if (type == "Digits") {
    out.push_back(split_on(flag_member(step, "individual_digits", false) ? "\\p{N}" : "\\p{N}+"));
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

void read_bpe_options(const Json& model, WordModel& out) {
  const Json& dropout = member(model, "dropout");
  if (!dropout.is_null() && dropout != 0) {
    fail(ErrorKind::unsupported, "BPE dropout is not supported");
  }
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (find_text_member(model, affix).value_or("").empty()) continue;
    fail(ErrorKind::unsupported, "BPE's {} is not supported", affix);
  }
  out.type = WordModel::Type::ranked_merges;
  out.byte_fallback = flag_member(model, "byte_fallback", false);
  out.fuse_unknown = flag_member(model, "fuse_unk", false);
  out.ignore_merges = flag_member(model, "ignore_merges", false);
}

void read_wordpiece_options(const Json& model, WordModel& out) {
  const std::int64_t limit = integer_member(model, "max_input_chars_per_word", 100);
  if (limit < 0 || limit > kMaxWordPieceCharacters) {
    fail(ErrorKind::limit_exceeded, "max_input_chars_per_word is {}; the limit is {}", limit,
         kMaxWordPieceCharacters);
  }
  out.type = WordModel::Type::wordpiece;
  out.max_word_characters = limit;
  out.continuing_prefix = find_text_member(model, "continuing_subword_prefix").value_or("##");
}

void read_word_model(const Json& model, Definition& definition) {
  // Early files leave the type out.
  const bool has_word_limit = !member(model, "max_input_chars_per_word").is_null();
  const std::string type =
      find_text_member(model, "type").value_or(has_word_limit ? "WordPiece" : "BPE");
  if (type == "BPE") {
    read_bpe_options(model, definition.model);
  } else if (type == "WordPiece") {
    read_wordpiece_options(model, definition.model);
  } else if (type == "WordLevel") {
    definition.model.type = WordModel::Type::whole_words;
  } else {
    fail(ErrorKind::unsupported, "the tokenizer model \"{:.80}\" is not supported", type);
  }
  const std::optional<std::string> unknown = find_text_member(model, "unk_token");
  definition.model.unknown = unknown ? definition.vocabulary.find(*unknown) : std::nullopt;
}

// The tokens of a post-processor's template, as runs with a text between each two.
std::vector<std::vector<Token>> read_template(const Json& step, const char* key,
                                              const Vocabulary& vocabulary) {
  std::vector<std::vector<Token>> runs(1);
  for (const Json& item : list_member(step, key)) {
    if (!member(item, "Sequence").is_null()) {
      runs.emplace_back();
      continue;
    }
    const std::string name = text_member(member(item, "SpecialToken"), "id");
    const Json& special = member(member(step, "special_tokens"), name.c_str());
    if (special.is_null()) {
      fail(ErrorKind::invalid_file, "the post-processor does not define \"{:.80}\"", name);
    }
    for (const Json& id : list_member(special, "ids")) {
      runs.back().push_back(read_token_id(id, vocabulary, "an id of the post-processor"));
    }
  }
  return runs;
}

void read_post_processor(const Json& step, std::string_view type, Definition& definition) {
  const auto wrap = [&](const std::vector<Token>& before, const std::vector<Token>& after) {
    definition.before.insert(definition.before.begin(), before.begin(), before.end());
    definition.after.insert(definition.after.end(), after.begin(), after.end());
  };
  const auto named = [&](const char* key) {
    const std::span<const Json> pair = list_member(step, key);
    if (pair.size() != 2) refuse_step("post-processor", step);
    return read_token_id(pair[1], definition.vocabulary, key);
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

void read_decoder(const Json& step, std::string_view type, Definition& definition) {
  using Type = Decoder::Type;
  Decoder& out = definition.decoder;
  const bool first = out.type == Type::literal;
  if (type == "ByteLevel" && first) {
    out.type = Type::byte_level;
  } else if (type == "Metaspace" && first) {
    out = {.type = Type::metaspace, .sign = nonempty_member(step, "replacement")};
    if (read_scheme(step) != PrependScheme::never) out.trim = Decoder::Trim::first_token_spaces;
  } else if (type == "Replace" && first && member(step, "content") == " " &&
             !member(member(step, "pattern"), "String").is_null()) {
    out = {.type = Type::metaspace, .sign = nonempty_member(member(step, "pattern"), "String")};
  } else if (type == "WordPiece" && first) {
    out = {.type = Type::wordpiece,
           .sign = find_text_member(step, "prefix").value_or("##"),
           .trim = Decoder::Trim::one_space,
           .cleanup = flag_member(step, "cleanup", true)};
  } else if (type == "Strip" && member(step, "content") == " " && member(step, "stop") == 0) {
    const std::int64_t spaces = integer_member(step, "start", 0);
    if (spaces != 0 && spaces != 1) refuse_step("decoder", step);
    if (spaces == 1) out.trim = Decoder::Trim::one_space;
  } else if (type != "ByteFallback" && type != "Fuse") {  // Pieces are always joined as bytes.
    refuse_step("decoder", step);
  }
}

}  // namespace

void read_pipeline(const Json& root, Definition& definition) {
  read_word_model(member(root, "model"), definition);
  read_steps(member(root, "normalizer"), "normalizers", read_normalizer, definition);
  read_steps(member(root, "pre_tokenizer"), "pretokenizers", read_pre_tokenizer, definition);
  read_steps(member(root, "post_processor"), "processors", read_post_processor, definition);
  read_steps(member(root, "decoder"), "decoders", read_decoder, definition);
  if (member(root, "decoder").is_null()) {  // The reference then puts spaces between tokens.
    definition.decoder = {.type = Decoder::Type::wordpiece, .trim = Decoder::Trim::one_space};
  }
  Json pipeline = Json::object();
  for (const char* part : {"normalizer", "pre_tokenizer", "model", "post_processor", "decoder"}) {
    pipeline[part] = member(root, part);
  }
  definition.pipeline_json = dump_json(pipeline);
}

}  // namespace lockstep::tokenizer
