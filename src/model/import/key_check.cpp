#include "model/import/key_check.h"

#include <algorithm>
#include <optional>
#include <span>

#include "base/error.h"
#include "formats/unknown_key.h"
#include "model/import/ollama.h"

namespace lockstep::model {
namespace {

using formats::Metadata;
using formats::ValueType;
using KeyList = std::span<const std::string_view>;

// In the lists of keys, one that ends with a dot or an underscore stands for all that start so.

/// Keys of an architecture that have no effect on a model which did not read them.
constexpr std::string_view kIdleKeys[] = {
    // The tensors decide these.
    "vocab_size", "tensor_data_layout", "feed_forward_length", "expert_feed_forward_length",
    "expert_used_count", "expert_weights_norm", "shortconv.l_cache", "classifier.",
    // Converters write the epsilon of each kind of norm that the configuration mentions.
    "attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon",
    // These are read whenever the window or the scaling that they describe is in use.
    "attention.sliding_window_pattern", "rope.scaling.original_context_length",
    "rope.scaling.yarn_", "rope.scaling.finetuned", "rope.scale_linear",
    // These concern images and sounds. In a text, every section of a rope turns by the position.
    "vision.", "audio.", "mm.", "rope.dimension_sections", "rope.section_order", "rope.mrope_",
    "mrope_sections",
    // Ollama's record of a Normalize module. Here the request chooses the normalisation.
    "normalize_embeddings"};

/// Keys of an architecture for which 1, or true, is what the runners do anyway.
constexpr std::string_view kKeysNeutralAtOne[] = {"expert_group_count", "expert_group_used_count",
                                                  "ssm.v_head_reordered"};

/// Keys outside the architecture that are notes, or that another part of Lockstep reads.
constexpr std::string_view kPassingNamespaces[] = {
    "general.", "tokenizer.",          "split.",         "quantize.", "training.",
    "clip.",    "lockstep.embedding.", "lockstep.media."};

/// Words by which the key of an unknown tool shows itself to be a setting, or a note.
constexpr std::string_view kSettingWords[] = {"hadamard",  "rotation",   "transform", "rope",
                                              "attention", "activation", "adapter"};
constexpr std::string_view kNoteWords[] = {"version",   "revision",  "build", "date",    "time",
                                           "timestamp", "created",   "id",    "license", "imatrix",
                                           "quantize",  "quantized", "note",  "notes"};

/// The weights of such a file are rotated, and every input to them must be rotated to match.
constexpr std::string_view kHadamardKeys = "prism.hadamard.";

bool is_in_key_list(std::string_view key, KeyList list) {
  return std::ranges::any_of(list, [&](std::string_view entry) {
    return entry.ends_with('.') || entry.ends_with('_') ? key.starts_with(entry) : key == entry;
  });
}

bool has_key_word(std::string_view key, KeyList words) {
  for (std::size_t begin = 0, end = 0; begin < key.size(); begin = end + 1) {
    end = std::min(key.find_first_of("._", begin), key.size());
    if (std::ranges::count(words, key.substr(begin, end - begin)) > 0) return true;
  }
  return false;
}

/// A single number, or a flag as 0 or 1.
std::optional<double> scalar_value(const Metadata& metadata, std::string_view key) {
  const formats::MetadataValue* value = metadata.value(key);
  if (value == nullptr || value->is_array || value->type == ValueType::string) return std::nullopt;
  if (value->type == ValueType::boolean) return metadata.get<bool>(key) ? 1 : 0;
  return metadata.get<double>(key);
}

bool is_idle_key(const Metadata& metadata, const std::string& full_key, std::string_view key) {
  const auto* known = std::ranges::find(kKeyAliases, key, &KeyAlias::alias);
  if (is_in_key_list(known == std::end(kKeyAliases) ? key : known->key, kIdleKeys)) return true;
  if (key.ends_with("_token_id")) return true;
  const std::optional<double> value = scalar_value(metadata, full_key);
  if (is_in_key_list(key, kKeysNeutralAtOne) && value == 1) return true;
  // The number 0 is how converters say that a model lacks a feature.
  return value == 0 && metadata.value(full_key)->type != ValueType::boolean;
}

// Publishers add keys of their own, and nearly all of those are text.
bool is_note_key(const Metadata& metadata, const std::string& key) {
  if (is_in_key_list(key, kPassingNamespaces)) return true;
  if (has_key_word(key, kSettingWords)) return false;
  return metadata.value(key)->type == ValueType::string || has_key_word(key, kNoteWords);
}

// Returns the aliases that only repeat their key.
std::set<std::string> check_aliases_agree(const Metadata& metadata, const std::string& prefix) {
  std::set<std::string> repeats;
  for (const KeyAlias& names : kKeyAliases) {
    const std::string key = prefix + std::string(names.key);
    const std::string alias = prefix + std::string(names.alias);
    if (!metadata.contains(key) || !metadata.contains(alias)) continue;
    if (scalar_value(metadata, key) != scalar_value(metadata, alias)) {
      fail(ErrorKind::invalid_file, "{}: {} and {} name the same setting, but their values differ",
           metadata.source(), key, alias);
    }
    repeats.insert(alias);
  }
  return repeats;
}

}  // namespace

std::string stored_key(const Metadata& metadata, std::string_view architecture,
                       std::string_view key) {
  std::string usual = fmt::format("{}.{}", architecture, key);
  const auto* known = std::ranges::find(kKeyAliases, key, &KeyAlias::key);
  if (known == std::end(kKeyAliases) || metadata.contains(usual)) return usual;
  const std::string alias = fmt::format("{}.{}", architecture, known->alias);
  return metadata.contains(alias) ? alias : usual;
}

void check_unread_keys(const Metadata& metadata, std::string_view architecture,
                       const std::set<std::string>& read) {
  const std::string prefix = fmt::format("{}.", architecture);
  const std::set<std::string> repeats = check_aliases_agree(metadata, prefix);
  for (const auto& [key, value] : metadata.entries()) {
    if (read.contains(key) || repeats.contains(key)) continue;
    const bool passes =
        key.starts_with(prefix)
            ? is_idle_key(metadata, key, std::string_view(key).substr(prefix.size()))
            : is_note_key(metadata, key);
    if (!passes) throw formats::UnknownKey(metadata, key);
  }
}

void check_keys_for_libllama(const Metadata& metadata) {
  for (const auto& [key, value] : metadata.entries()) {
    if (key.starts_with(kHadamardKeys)) throw formats::UnknownKey(metadata, key);
  }
  const std::string architecture = metadata.find<std::string>("general.architecture").value_or("");
  check_aliases_agree(metadata, architecture + ".");
  for (const KeyAlias& names : kKeyAliases) {
    const std::string key = stored_key(metadata, architecture, names.key);
    if (key.ends_with(names.alias) && names.llama_cpp_default &&
        scalar_value(metadata, key) != names.llama_cpp_default) {
      throw formats::UnknownKey(metadata, key, "libllama would ignore it");
    }
  }
}

}  // namespace lockstep::model
