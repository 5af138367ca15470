#include "cli/model_argument.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/strings.h"
#include "cli/terminal/input.h"
#include "formats/gguf_layout.h"
#include "hub/installed.h"
#include "hub/name.h"
#include "hub/settings.h"
#include "hub/text.h"
#include "os/entry.h"
#include "os/environment.h"
#include "os/file.h"

namespace lockstep::cli {
namespace {

// Ollama's library names models by these, often with nothing after them.
constexpr std::string_view kFamilies[] = {
    "codegemma", "codellama", "codestral", "deepseek",  "devstral",  "embeddinggemma",
    "exaone",    "falcon",    "gemma",     "glm",       "gpt",       "granite",
    "lfm",       "llama",     "llava",     "magistral", "ministral", "mistral",
    "mixtral",   "nemotron",  "nomic",     "olmo",      "phi",       "qwen",
    "qwq",       "smollm",    "starcoder", "tinyllama"};

bool has_letter(std::string_view text) { return ascii_lower(text) != ascii_upper(text); }

bool is_model_on_disk(const std::filesystem::path& path) {
  std::error_code unusable;
  if (is_directory(path, unusable)) return exists(path / "config.json", unusable);
  // Ollama's blobs have no extension.
  return is_regular_file(path, unusable) && find_size(path) > 0 &&
         !holds_other_data(path, formats::kGgufMagic);
}

// Such as llama3.2:1b, mistral or Some-Model-7B, but not H2O, 12:30 or well-known.
bool is_shaped_like_name(const std::string& argument) {
  const std::string word = ascii_lower(argument);
  if (!hub::is_word(word, "-_.:") || !has_letter(word) || trim(word, "-_.:") != word) return false;
  const std::string first = word.substr(0, word.find_first_not_of("abcdefghijklmnopqrstuvwxyz"));
  if (contains(word, ":") && !contains(word, "::")) return !first.empty();
  const std::vector<std::string_view> parts = words(word, "-_");
  return std::ranges::count(kFamilies, first) > 0 ||
         std::any_of(parts.begin() + 1, parts.end(), hub::is_size);
}

bool is_shaped_like_path(const std::string& argument) {
  if (const std::filesystem::path path = argument; path.has_root_name() && path.is_absolute()) {
    return true;  // It starts with a drive, as in C:\model.
  }
  const std::string lower = ascii_lower(with_forward_slashes(argument));
  return lower.ends_with(".gguf") || lower.ends_with(".safetensors") || lower.starts_with("./") ||
         lower.starts_with("../") || lower.starts_with("~/") ||
         (lower.starts_with('/') && lower.rfind('/') > 1);
}

// A file's name may hold anything, but a sentence counts only if it is such a name in full.
bool is_in_models_folder(const std::string& argument, const std::filesystem::path& folder) {
  const hub::InstalledModels installed(folder, LogLevel::info);
  if (argument.find_first_of(kWhitespace) == std::string::npos) {
    return installed.find(argument).has_value();
  }
  return std::ranges::any_of(installed.list(), [&](const hub::InstalledModel& model) {
    return equal_ignoring_case(model.name, argument);
  });
}

}  // namespace

bool names_model(const std::string& argument, const std::filesystem::path& models_folder) {
  if (!models_folder.empty() && is_in_models_folder(argument, models_folder)) return true;
  if (is_model_on_disk(with_home_expanded(argument))) return true;
  if (!has_letter(argument)) return false;
  const std::string slashed = with_forward_slashes(argument);
  if (argument.find_first_of(kWhitespace) != std::string::npos) {
    return is_shaped_like_path(argument) && ascii_lower(argument).ends_with(".gguf") &&
           words(slashed).front().find('/') != std::string_view::npos;
  }
  // The load says what is wrong with such a path.
  if (is_shaped_like_path(argument)) return true;
  if (std::error_code unusable; std::filesystem::exists(argument, unusable)) {
    if (contains(slashed, "/") || is_shaped_like_name(argument)) {
      fail(
          ErrorKind::invalid_argument,
          "{} is neither a GGUF file nor a folder with config.json; -f reads a prompt from a file, "
          "and -p gives this word as the prompt",
          argument);
    }
    return false;
  }
  if (hub::parse_hub_name(argument)) return true;

  std::string similar;
  if (!models_folder.empty() || hub::has_cache_folder()) {
    const hub::InstalledModels installed(models_folder, LogLevel::info);
    if (installed.find(argument)) return true;
    similar = installed.suggest(argument);
  }
  const bool is_hub_page = hub::split_name(argument).text() != argument && contains(argument, "/");
  if (!is_shaped_like_name(argument) && !is_hub_page && similar.empty()) return false;
  fail(ErrorKind::not_found,
       "no installed model is named '{}'; {} If it is the prompt, give it with -p", argument,
       similar.empty() ? "`lockstep list` shows them, and a model on the hub is named owner/name."
                       : "did you mean " + similar + "?");
}

}  // namespace lockstep::cli
