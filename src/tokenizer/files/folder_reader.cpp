// Reads the tokenizer of a Hugging Face folder, combining its files as transformers does.

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "formats/json_file.h"
#include "os/entry.h"
#include "os/file.h"
#include "tokenizer/definition.h"
#include "tokenizer/files/known_tokens.h"
#include "tokenizer/files/tekken.h"
#include "tokenizer/files/tokenizer_json.h"

namespace lockstep::tokenizer {
namespace {

constexpr std::size_t kMaxTemplateFileBytes = std::size_t{16} << 20;

// A dangling link counts, so that reading it names the fault.
bool is_listed(const std::filesystem::path& path) { return is_link(path) || exists(path); }

// Passes a JSON file to `read`, if it is there.
template <class Read>
void with_json_file(const std::filesystem::path& path, Read read) {
  if (is_listed(path))
    naming_source(path.string(), [&] {
      const Json json = read_json_file(path);
      read(read_as_file(json));
    });
}

// A special token is a string, or an object with a "content".
std::optional<std::string> special_spelling(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  return value.is_object() ? read_as_file(value)["content"].optional<std::string>() : std::nullopt;
}

// What tokenizer_config.json and special_tokens_map.json call special.
struct NamedSpellings {
  std::map<std::string, std::optional<std::string>> by_name;  // Nothing for an explicit null.
  std::vector<std::string> unnamed;

  void read(const JsonReader& file) {
    const auto read_names = [&](const Json& object) {
      for (const auto& item : object.items()) {
        const bool is_flag = item.value().is_boolean();  // Such as add_bos_token.
        if (!item.key().ends_with("_token") || is_flag) continue;
        by_name.emplace(item.key(), special_spelling(item.value()));
      }
    };
    for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
      const Json& more = file[key].json();
      if (more.is_object()) read_names(more);
      for (const Json& value : more) {
        if (const auto spelling = special_spelling(value)) unnamed.push_back(*spelling);
      }
    }
    read_names(file.json());
  }
};

// transformers adds each special token that tokenizer.json has only in its vocabulary.
void apply_special_spellings(const NamedSpellings& names, Definition& definition) {
  Vocabulary& vocabulary = definition.vocabulary;
  const auto make_control = [&](const std::string& spelling) {
    const std::optional<Token> token = vocabulary.find(spelling);
    if (token && vocabulary.kind(*token) == TokenKind::normal) {
      vocabulary.set_kind(*token, TokenKind::control);
      definition.added.push_back({.id = *token});
    }
    return token;
  };
  for (const std::string& spelling : names.unnamed) make_control(spelling);
  for (const auto& [name, spelling] : names.by_name) {
    if (!spelling) continue;
    definition.template_variables[name] = *spelling;
    const std::optional<Token> token = make_control(*spelling);
    for (const TokenRole& role : kTokenRoles) {
      if (token && role.variable == name) definition.special.*role.member = token;
    }
  }
}

// An id or a list of them. Configs often carry an id of the model that they were copied from.
std::vector<Token> read_config_ids(const JsonReader& config, const char* key,
                                   const Vocabulary& vocabulary) {
  std::vector<Token> tokens;
  for (const Json& id : config[key].json()) {
    if (id.is_number_integer() && !vocabulary.contains(id.get<std::int64_t>())) {
      notify(LogLevel::debug, "{} {} is not a token of the tokenizer", key, dump_json(id));
    } else {
      tokens.push_back(read_token_id({id, key, ErrorKind::invalid_file}, vocabulary));
    }
  }
  return tokens;
}

void read_model_config(const JsonReader& config, Definition& definition) {
  const auto append = [&](const char* key, std::vector<Token>& to) {
    const std::vector<Token> tokens = read_config_ids(config, key, definition.vocabulary);
    to.insert(to.end(), tokens.begin(), tokens.end());
  };
  append("eos_token_id", definition.end_tokens);
  append("suppress_tokens", definition.suppressed_tokens);
  const std::vector<Token> bos = read_config_ids(config, "bos_token_id", definition.vocabulary);
  if (!definition.special.bos && !bos.empty()) definition.special.bos = bos.front();
  if (const JsonReader size = config["vocab_size"]; size->is_number_unsigned()) {
    definition.padded_size = std::max(definition.padded_size, size.get<std::size_t>());
  }
}

// A template that is already known is kept.
void read_template_member(const JsonReader& file, ChatTemplates& templates) {
  if (file["chat_template"]->is_string()) {
    templates.emplace("default", file["chat_template"].text());
    return;
  }
  for (const JsonReader& named : file["chat_template"].map(std::identity())) {
    templates.emplace(named["name"].text(), named["template"].text());
  }
}

// The templates of a model's processor, which only its earlier forms keep in these files.
ChatTemplates read_processor_templates(const std::filesystem::path& folder) {
  ChatTemplates templates;
  const auto read = [&](const JsonReader& file) { read_template_member(file, templates); };
  with_json_file(folder / "chat_template.json", read);
  try {
    with_json_file(folder / "processor_config.json", read);
  } catch (const Error& error) {
    // Text needs nothing else of this file, and the projector reports what is wrong with it.
    if (error.kind() == ErrorKind::out_of_memory) throw;
  }
  return templates;
}

// In transformers' order of precedence.
ChatTemplates read_folder_templates(const std::filesystem::path& folder, const JsonReader& config) {
  ChatTemplates templates;
  if (const auto path = folder / "chat_template.jinja"; is_listed(path)) {
    templates.emplace("default", read_text_file(path, kMaxTemplateFileBytes));
  }
  for (const std::filesystem::path& path : list_folder(folder / "additional_chat_templates")) {
    if (path.extension() != ".jinja") continue;
    templates.emplace(path.stem().string(), read_text_file(path, kMaxTemplateFileBytes));
  }
  const bool is_shared = templates.contains("default");  // by the tokenizer and the processor
  naming_source((folder / "tokenizer_config.json").string(),
                [&] { read_template_member(config, templates); });
  for (const auto& [name, source] : read_processor_templates(folder)) {
    const bool differs = templates.emplace(name, source).first->second != source;
    if (name == "default" && differs && !is_shared) templates.emplace(kMediaTemplate, source);
  }
  return templates;
}

// Some publishers list only the end of a text, though their template ends a turn with another.
void add_template_ends(Definition& definition) {
  const auto source = definition.chat_templates.find("default");
  if (source == definition.chat_templates.end()) return;
  for (const Token token : find_known_ends(definition.vocabulary)) {
    if (source->second.find(definition.vocabulary.spelling(token)) != std::string::npos) {
      definition.end_tokens.push_back(token);
    }
  }
}

// Where no file names BOS, EOS or the separator, transformers takes them from the tokenizer's
// class.
void fill_unnamed_roles(const NamedSpellings& names, Definition& definition) {
  SpecialTokens& special = definition.special;
  if (definition.before.size() == 1) special.bos = definition.before.front();
  const bool bert = definition.model.type == WordModel::Type::wordpiece;
  if (bert && !special.separator && definition.after.size() == 1) {
    special.separator = definition.after.front();
  }
  if (!special.eos && !definition.end_tokens.empty()) special.eos = definition.end_tokens.front();
  const bool unigram = definition.model.type == WordModel::Type::unigram;
  if (unigram && !special.eos && definition.after.size() == 1)
    special.eos = definition.after.front();
  for (const TokenRole& role : kTokenRoles) {
    const std::string name(role.variable);
    const std::optional<Token> token = special.*role.member;
    if (name.empty() || !token || names.by_name.contains(name)) continue;
    definition.template_variables[name] = definition.vocabulary.spelling(*token);
  }
}

// transformers 5 follows tokenizer.json alone, where earlier versions let these flags overrule it.
void warn_of_overruled_flags(const JsonReader& config, const Definition& definition,
                             const std::filesystem::path& folder) {
  const auto compare = [&](const char* key, bool adds) {
    if (config[key].json() != Json(!adds)) return;
    notify(LogLevel::warning,
           "{}: ignoring {} in tokenizer_config.json, since tokenizer.json adds {} such token",
           folder.string(), key, adds ? "one" : "no");
  };
  compare("add_bos_token", !definition.before.empty());
  compare("add_eos_token", !definition.after.empty());
}

// sentence-transformers lowers the case of a text before the tokenizer sees it.
void apply_lower_case(const JsonReader& sentence_config, Definition& definition) {
  std::vector<Normalizer>& steps = definition.normalizers;
  const auto lowers = [](const Normalizer& step) {
    return step.type == Normalizer::Type::lowercase;
  };
  if (!sentence_config["do_lower_case"].get_or(false)) return;
  if (std::any_of(steps.begin(), steps.end(), lowers)) return;
  steps.insert(steps.begin(), {.type = Normalizer::Type::lowercase});
  Json pipeline = parse_json(definition.pipeline_json, "the tokenizer's pipeline");
  Json sequence = Json::array({Json{{"type", "Lowercase"}}});
  if (!pipeline["normalizer"].is_null()) sequence.push_back(pipeline["normalizer"]);
  pipeline["normalizer"] = {{"type", "Sequence"}, {"normalizers", sequence}};
  definition.pipeline_json = dump_json(pipeline);
}

}  // namespace

Definition read_folder_definition(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "tokenizer.json";
  const std::filesystem::path tekken = folder / "tekken.json";
  if (!is_listed(path) && !is_listed(tekken)) {
    fail(ErrorKind::not_found,
         "{} has no tokenizer.json; tokenizer.model, vocab.json and vocab.txt are not supported, "
         "but transformers' AutoTokenizer writes a tokenizer.json from them with save_pretrained",
         folder.string());
  }
  Json config;
  NamedSpellings names;
  with_json_file(folder / "tokenizer_config.json", [&](const JsonReader& file) {
    if (file["split_special_tokens"].get_or(false)) {
      fail(ErrorKind::unsupported, "split_special_tokens is true, which is not supported");
    }
    names.read(file);
    config = file.json();
  });
  with_json_file(folder / "special_tokens_map.json",
                 [&](const JsonReader& file) { names.read(file); });

  Definition definition = is_listed(path) ? parse_tokenizer_json(read_file(path, kMaxJsonFileBytes),
                                                                 config, path.string())
                                          : read_tekken(tekken);
  warn_of_overruled_flags(read_as_file(config), definition, folder);
  apply_special_spellings(names, definition);
  with_json_file(folder / "sentence_bert_config.json",
                 [&](const JsonReader& file) { apply_lower_case(file, definition); });
  for (const char* name : {"generation_config.json", "config.json"}) {
    with_json_file(folder / name, [&](const JsonReader& file) {
      read_model_config(file, definition);
      read_model_config(file["text_config"], definition);
    });
  }
  for (auto& [name, source] : read_folder_templates(folder, read_as_file(config))) {
    definition.chat_templates[name] = std::move(source);
  }
  fill_unnamed_roles(names, definition);
  if (definition.special.eos) definition.end_tokens.push_back(*definition.special.eos);
  add_template_ends(definition);
  find_fim_tokens(definition);
  find_end_of_turn(definition);
  return definition;
}

}  // namespace lockstep::tokenizer
