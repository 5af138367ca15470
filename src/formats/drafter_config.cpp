#include "formats/drafter_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/json_reader.h"
#include "base/strings.h"
#include "formats/json_file.h"

namespace lockstep::formats {
namespace {

/// Each is a word for names_drafter(), and what it stands for.
constexpr std::pair<std::string_view, std::string_view> kForeignDrafters[] = {
    {"dspark", "a DSpark drafter"},         {"dflash2", "a DFlash2 drafter"},
    {"domino", "a Domino drafter"},         {"lilicorr", "a LiLiCorr drafter"},
    {"xpress", "an XPress drafter"},        {"peagle", "a P-EAGLE drafter"},
    {"medusa", "a Medusa drafter"},         {"eagle4", "an EAGLE-4 drafter"},
    {"mlp_speculator", "an MLP speculator"}};

/// Whether its class, its speculators type or its model type has this lower-case word in it.
bool names_drafter(const JsonReader& config, std::string_view word) {
  const auto has_word = [&](const Json& name) {
    return name.is_string() && contains(ascii_lower(name.get_ref<const std::string&>()), word);
  };
  const Json& classes = config["architectures"].json();
  return std::any_of(classes.begin(), classes.end(), has_word) ||
         has_word(config["speculators_model_type"].json()) || has_word(config["model_type"].json());
}

}  // namespace

// The first rule that fits wins, since a variant has the words and keys of the kind it grew from.
std::optional<DeclaredDrafter> read_declared_drafter(const std::filesystem::path& config_file) {
  const JsonReader config = JsonReader::of_file(read_json_file(config_file), config_file.string());
  if (!config->is_object()) return std::nullopt;
  for (const auto& [word, what] : kForeignDrafters) {
    if (names_drafter(config, word)) return DeclaredDrafter{.other = std::string(what)};
  }
  const std::string type = config["model_type"]->is_string() ? config["model_type"].text() : "";
  if (type == "gemma4_assistant" || type == "gemma4_unified_assistant") {
    return DeclaredDrafter{.architecture = kGemma4AssistantArchitecture};
  }
  if (names_drafter(config, "dflash") || config["dflash_config"] || type == kGlimmerAssistantType) {
    return DeclaredDrafter{.architecture = kDFlashArchitecture};
  }
  // The first EAGLE-3 heads call themselves Llama, and differ only by this key.
  if (names_drafter(config, "eagle3") || config["draft_vocab_size"]) {
    return DeclaredDrafter{.architecture = kEagle3Architecture};
  }
  // A family of models that see has this name too.
  if (names_drafter(config, "eagle") && !config["vision_config"]) {
    return DeclaredDrafter{.other = std::string(kEarlyEagleDescription)};
  }
  if (const JsonReader speculator = config["speculators_model_type"]) {
    return DeclaredDrafter{.other = fmt::format("a drafter whose speculators_model_type is {:.80}",
                                                dump_json(speculator.json()))};
  }
  if (type.ends_with("_assistant")) {
    return DeclaredDrafter{.other = fmt::format("a drafter whose model_type is {:.80}", type)};
  }
  return std::nullopt;
}

}  // namespace lockstep::formats
