#include "hub/name.h"

#include <algorithm>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/spelling.h"
#include "formats/gguf_layout.h"
#include "hub/cache.h"
#include "hub/selection.h"
#include "hub/text.h"

namespace lockstep::hub {
namespace {

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!equal_ignoring_case(text.substr(0, prefix.size()), prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view without_suffix(std::string_view text, std::string_view suffix) {
  const std::size_t kept = text.size() - std::min(text.size(), suffix.size());
  return equal_ignoring_case(text.substr(kept), suffix) ? text.substr(0, kept) : text;
}

// What follows the host, if `text` is an address on the hub.
std::optional<std::string_view> path_on_hub(std::string_view text) {
  if (!take_prefix(text, "https://")) take_prefix(text, "http://");
  take_prefix(text, "www.");
  if (!take_prefix(text, "huggingface.co/") && !take_prefix(text, "hf.co/")) return std::nullopt;
  return trim_end(text.substr(0, text.find_first_of("?#")), "/");
}

// The file whose details a repository's page shows, as after a click on a quantisation.
std::string shown_file(std::string_view address) {
  for (std::string_view part : words(address, "?&#")) {
    if (take_prefix(part, "show_file_info=")) return percent_decode(part);
  }
  return {};
}

// Any file but a GGUF stands for the safetensors model.
std::string quant_of_file(const std::string& file) {
  if (!ascii_lower(file).ends_with(".gguf")) return {};
  const auto shard = formats::ShardName::parse(file);
  return shard ? shard->sibling(1) : file;
}

// Reads owner/name/VIEW/BRANCH[/PATH]. A folder stands for the quantisation that it is named after.
std::optional<ModelName> read_page_address(std::string_view path) {
  const std::vector<std::string_view> parts = words(path, "/");
  if (parts.size() < 4) return std::nullopt;
  const std::string_view view = parts[2];
  if (view != "tree" && view != "blob" && view != "resolve") return std::nullopt;
  ModelName name{.repository = fmt::format("{}/{}", parts[0], parts[1])};
  if (parts[3] != "main") {
    fail(ErrorKind::unsupported,
         "the address is of the revision '{}', and names follow the main branch; give {}, or "
         "download that revision and give its path",
         parts[3], name.repository);
  }
  if (parts.size() == 4) return name;
  name.quant = view == "tree"
                   ? percent_decode(parts.back())
                   : quant_of_file(percent_decode(path.substr(parts[4].data() - path.data())));
  return name;
}

// In lower case. The version is a word of its own, so that llama3.2 and Llama-3.2 are the same.
std::vector<std::string> words_of_name(std::string_view name) {
  std::string text = ascii_lower(name);
  if (const std::size_t digit = text.find_first_of("0123456789"); digit != std::string::npos) {
    text.insert(digit, "-");
  }
  std::vector<std::string> found;
  for (const std::string_view word : words(text, "-_: ")) {
    found.emplace_back(without_suffix(trim(word, "."), ".0"));
  }
  return found;
}

// Whether Ollama's names may leave this word out: a size, a revision, or a note on the tuning.
bool is_optional_word(std::string_view word) {
  constexpr std::string_view kNotes[] = {"instruct", "it", "chat", "gguf", "hf"};
  if (std::ranges::count(kNotes, word) > 0 || is_size(word)) return true;
  return (word.starts_with('a') && is_size(word.substr(1))) ||
         (word.starts_with('v') && parse_real(word.substr(1)));
}

bool fits_loosely(std::string_view short_name, const ModelName& wanted) {
  const std::vector<std::string> all_wanted = words_of_name(without_quant(wanted.text()));
  std::span<const std::string> rest = all_wanted;
  for (const std::string& word : words_of_name(without_quant(short_name))) {
    if (!rest.empty() && rest.front() == word) {
      rest = rest.subspan(1);
    } else if (rest.size() == all_wanted.size() || !is_optional_word(word)) {
      return false;
    }
  }
  return rest.empty() && !all_wanted.empty();
}

}  // namespace

ModelName split_name(std::string_view text) {
  if (const std::optional<std::string_view> path = path_on_hub(text)) {
    std::optional<ModelName> page = read_page_address(*path);
    if (const std::string file = shown_file(text); !file.empty()) {
      return {page ? page->repository : std::string(*path), quant_of_file(file)};
    }
    if (page) return *page;
    text = *path;
  }
  text = without_suffix(text, ":latest");
  const std::size_t colon = text.find(':');
  ModelName name{.repository = std::string(text.substr(0, colon))};
  if (colon != text.npos) name.quant = text.substr(colon + 1);
  return name;
}

// "models/llama.gguf" is a mistyped path, which should not be sent to the hub.
std::optional<ModelName> parse_hub_name(std::string_view text) {
  ModelName name = split_name(text);
  const std::string lower = ascii_lower(name.repository);
  const bool is_file = lower.ends_with(".gguf") || lower.ends_with(".safetensors");
  if (!is_repository_name(name.repository) || (is_file && name.quant.empty()) ||
      contains(name.quant, "/..")) {
    return std::nullopt;
  }
  return name;
}

bool is_size(std::string_view word) {
  return (word.ends_with('b') || word.ends_with('m')) && word.front() >= '0' &&
         word.front() <= '9' && parse_real(word.substr(0, word.size() - 1));
}

std::string_view short_name(std::string_view repository) {
  return repository.substr(repository.rfind('/') + 1);
}

bool fits(std::string_view repository, const ModelName& wanted, Closeness closeness) {
  const std::string_view name = short_name(repository);
  switch (closeness) {
    case Closeness::exact: return repository == wanted.repository;
    case Closeness::other_case: return equal_ignoring_case(repository, wanted.repository);
    case Closeness::without_owner: return equal_ignoring_case(name, wanted.repository);
    case Closeness::without_gguf:
      return equal_ignoring_case(without_suffix(name, "-GGUF"), wanted.repository);
    case Closeness::like_ollama:
      // Some quantisers put the first owner in front, as in Qwen_Qwen3-4B-GGUF.
      return fits_loosely(name, wanted) || (name.find('_') < name.find('-') &&
                                            fits_loosely(name.substr(name.find('_') + 1), wanted));
  }
  return false;
}

}  // namespace lockstep::hub
