// Reads a PEFT folder: the settings in adapter_config.json, and the factors that
// adapter_model.safetensors holds for each module.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"
#include "formats/safetensors.h"
#include "formats/transform.h"
#include "model/import/config.h"
#include "model/lora/readers.h"
#include "text/pattern.h"

namespace lockstep::model {
namespace {

constexpr std::size_t kMaxPeftNames = 1 << 17;
constexpr std::size_t kMaxPeftExpressions = 1 << 12;

/// The keys of LoraConfig that this file reads, and those that change nothing once the adapter is
/// saved: notes, settings of training, and the choice of modules, which the tensors show.
constexpr std::string_view kKnownPeftKeys =
    "peft_type task_type r lora_alpha use_rslora rank_pattern alpha_pattern bias init_lora_weights "
    "ensure_weight_tying base_model_name_or_path target_modules exclude_modules "
    "layers_to_transform layers_pattern target_modules_to_tie revision auto_mapping peft_version "
    "inference_mode lora_dropout fan_in_fan_out megatron_config megatron_core eva_config "
    "velora_config runtime_config qalora_group_size merge_weights loftq_config corda_config "
    "astra_config lora_ga_config";

/// Keys that are refused unless they are off, and what each asks for.
constexpr std::pair<std::string_view, std::string_view> kPeftVariants[] = {
    {"use_dora", "DoRA"},
    {"alora_invocation_tokens", "activated LoRA (aLoRA)"},
    {"invocation_string", "activated LoRA (aLoRA)"},
    {"modules_to_save", "whole modules that replace the model's"},
    {"trainable_token_indices", "trained rows of the embedding"},
    {"target_parameters", "LoRA on parameters that are not modules"},
    {"lora_bias", "a bias after lora_B"},
    {"layer_replication", "repeated layers"},
};

void check_peft_settings(const Config& config, const std::string& source) {
  config.allow_only("peft_type", {"LORA"});
  config.allow_only("task_type", {"CAUSAL_LM"});
  config.allow_only("bias", {"none"});
  // PiSSA, OLoRA, LoftQ and their like also change the base's weights, each time PEFT loads them.
  config.allow_only("init_lora_weights",
                    {"true", "false", "gaussian", "eva", "orthogonal", "mica", "nora"});
  const std::vector<std::string_view> known = words(kKnownPeftKeys);
  for (const std::string& key : config.keys()) {
    const Json value = config[key].json();
    if (std::ranges::count(known, key) > 0 || value == false || value.empty()) continue;
    const auto* variant =
        std::ranges::find_if(kPeftVariants, [&](const auto& entry) { return entry.first == key; });
    if (variant != std::end(kPeftVariants)) {
      fail(ErrorKind::unsupported,
           "{}: {} asks for {}, which is not supported; merge the adapter into its model with "
           "PEFT's merge_and_unload()",
           source, key, variant->second);
    }
    // Other tools leave notes as text. Anything else may be a variant of LoRA.
    if (!value.is_string()) config.allow_only(key, {});
  }
}

/// rank_pattern or alpha_pattern: the first key that matches the end of a module's path, from its
/// start or from a dot, gives its value. A key is a regular expression. Some tools write one for
/// each module, so those that are plain names are looked up instead.
class PatternTable {
 public:
  PatternTable(const Config& config, std::string_view key, double fallback) : fallback_(fallback) {
    const JsonReader table = config[key];
    if (!table) return;
    for (const auto& [pattern, value] : table.object().get_ref<const Json::object_t&>()) {
      if (values_.size() == kMaxPeftNames || patterns_.size() == kMaxPeftExpressions) {
        table.reject(fmt::format("fewer than {} names and {} regular expressions", kMaxPeftNames,
                                 kMaxPeftExpressions));
      }
      const std::size_t place = values_.size();
      values_.push_back(JsonReader(value, table.path(), ErrorKind::invalid_file).number());
      if (pattern.find_first_of("\\^$|?*+()[]{}") == std::string::npos) {
        plain_.emplace(pattern, place);
      } else {
        patterns_.emplace_back(
            text::EcmaPattern(fmt::format(R"(^(.*\.)?({})$)", pattern), table.path()), place);
      }
    }
  }

  double value_for(std::string_view path) const {
    std::size_t first = values_.size();
    for (std::size_t start = 0; start < path.size();
         start = std::min(path.find('.', start), path.size()) + 1) {
      const auto found = plain_.find(path.substr(start));
      if (found != plain_.end()) first = std::min(first, found->second);
    }
    for (const auto& [pattern, place] : patterns_) {
      if (place < first && pattern.search(path)) first = place;
    }
    return first < values_.size() ? values_[first] : fallback_;
  }

 private:
  double fallback_;
  std::vector<double> values_;  // in the file's order, which the two lists below index
  std::map<std::string, std::size_t, std::less<>> plain_;
  std::vector<std::pair<text::EcmaPattern, std::size_t>> patterns_;
};

/// Whether two tables have the same rows, but for the rounding of their types.
bool is_rounded_copy(const Tensor& copy, const Tensor& table) {
  const auto error_of = [](const Tensor& tensor) {
    const formats::TypeInfo& type = formats::type_info(tensor.type);
    return std::ldexp(5.0, -static_cast<int>(8 * type.block_bytes / type.block_values));
  };
  const double tolerance = std::max({0.02, error_of(copy), error_of(table)});
  constexpr std::size_t kRowsAtOnce = 256;
  for (std::size_t first = 0; first < table.rows(); first += kRowsAtOnce) {
    const std::size_t count = std::min(kRowsAtOnce, table.rows() - first);
    const std::vector<float> theirs = formats::to_floats(formats::slice_rows(copy, first, count));
    const std::vector<float> ours = formats::to_floats(formats::slice_rows(table, first, count));
    for (std::size_t row = 0; row < count; ++row) {
      double difference = 0;
      double size = 1e-8;  // a row of tiny values may have been rounded to zeros
      for (std::size_t i = row * table.columns(); i < (row + 1) * table.columns(); ++i) {
        difference += (theirs[i] - ours[i]) * (theirs[i] - ours[i]);
        size += theirs[i] * theirs[i];
      }
      if (!(difference <= tolerance * tolerance * size)) return false;
    }
  }
  return true;
}

/// PEFT saves the embedding and the output matrix whole if it adapts either, in case tokens were
/// added. That is harmless only if they are the base's own.
void check_saved_weight(const Tensor& tensor, std::string_view key, const AdapterBuilder& builder) {
  std::string_view matrix;
  for (const std::string_view ending : {".weight", ".base_layer.weight"}) {
    if (!key.ends_with(ending)) continue;
    matrix = PeftModule(key.substr(0, key.size() - ending.size())).vocabulary_matrix();
  }
  const Tensor* table = matrix.empty() ? nullptr : builder.find(matrix);
  if (table == nullptr) {
    fail(ErrorKind::unsupported,
         "{}: the tensor {:.200} is not a LoRA factor, and is not supported", builder.source(),
         tensor.name);
  }
  if (tensor.shape != table->shape || !is_rounded_copy(tensor, *table)) {
    builder.fail_for_other_base(fmt::format(
        "the {:.200} that it was saved with, of {} tokens, differs from the model's {}, "
        "of {}",
        key, tensor.rows(), table->name, table->rows()));
  }
}

/// Each module's factors, by its path.
std::map<std::string, Delta> pair_factors(const std::vector<Tensor>& tensors,
                                          const AdapterBuilder& builder) {
  struct Ending {
    std::string_view text;
    Tensor Delta::*factor;
  };
  constexpr Ending kEndings[] = {{".lora_A.weight", &Delta::a},
                                 {".lora_B.weight", &Delta::b},
                                 {".lora_embedding_A", &Delta::a},
                                 {".lora_embedding_B", &Delta::b}};
  constexpr std::string_view kPeftPrefix = "base_model.model.";
  std::map<std::string, Delta> pairs;
  bool adapts_media = false;
  for (const Tensor& tensor : tensors) {
    std::string_view key = tensor.name;
    if (key.starts_with(kPeftPrefix)) key.remove_prefix(kPeftPrefix.size());
    if (PeftModule(key).reads_media()) {
      adapts_media = true;
      continue;
    }
    const auto* ending = std::ranges::find_if(
        kEndings, [&](const Ending& each) { return key.ends_with(each.text); });
    if (ending == std::end(kEndings)) {
      check_saved_weight(tensor, key, builder);
      continue;
    }
    key.remove_suffix(ending->text.size());
    pairs[std::string(key)].*(ending->factor) = tensor;
  }
  if (adapts_media) {
    notify(LogLevel::warning,
           "{} also adapts an encoder of images or sounds; that part is left out",
           builder.source());
  }
  return pairs;
}

/// Models of one family may differ only in their depth. PEFT runs an adapter that lacks layers,
/// with a warning, and so does this.
void warn_of_missing_layers(const Config& config, const std::map<std::string, Delta>& pairs,
                            const AdapterBuilder& builder) {
  const Json targets = config["target_modules"].json();
  const auto names_layer = [](const Json& target) {
    return contains(dump_json(target), "layers.") || contains(dump_json(target), "h.");
  };
  if (!targets.is_array() || std::any_of(targets.begin(), targets.end(), names_layer) ||
      config.has("layers_to_transform") || config.has("exclude_modules")) {
    return;
  }
  int deepest = -1;
  for (const auto& [path, pair] : pairs) {
    deepest = std::max(deepest, PeftModule(path).layer.value_or(-1));
  }
  // The next layer must be of the same kind, and must not be a prediction head.
  const std::string last = fmt::format("blk.{}.", deepest);
  const std::string next = fmt::format("blk.{}.", deepest + 1);
  const auto is_missing_in_next = [&](const Tensor& tensor) {
    const std::string name = tensor.name.substr(0, tensor.name.rfind(".weight"));
    return name != tensor.name && name.starts_with(last) &&
           builder.find(next + name.substr(last.size())) == nullptr;
  };
  if (deepest < 0 || builder.find(next + "nextn.eh_proj") != nullptr ||
      std::ranges::any_of(builder.base().tensors, is_missing_in_next)) {
    return;
  }
  notify(LogLevel::warning,
         "{} ends at layer {}, and the model goes on; it may be for another base", builder.source(),
         deepest);
}

/// A model of the same shapes cannot be told apart but by its name, which anyone may change.
void warn_of_other_name(const Config& config, const AdapterBuilder& builder) {
  const auto folded = [](std::string_view name) {
    const std::vector<std::string_view> parts = words(name, "/");
    std::string letters = ascii_lower(parts.empty() ? "" : parts.back());
    std::erase_if(letters, [](char c) { return contains(" -_.", {&c, 1}); });
    return letters;
  };
  const std::string trained_on = config["base_model_name_or_path"].text_or();
  const std::string own = builder.base().metadata.find<std::string>("general.name").value_or("");
  // A snapshot's path ends with a commit, and QLoRA's bases add their quantisation to the name.
  const bool is_unnamed = trained_on.empty() || own.empty() || contains(trained_on, "/snapshots/");
  const std::string theirs = folded(trained_on);
  if (is_unnamed || theirs == folded(own) ||
      (theirs.starts_with(folded(own)) && theirs.ends_with("bnb4bit"))) {
    return;
  }
  notify(LogLevel::warning, "{} was trained on {:.200}, and this model is called {:.200}",
         builder.source(), trained_on, own);
}

}  // namespace

std::vector<std::filesystem::path> read_peft_folder(const std::filesystem::path& folder,
                                                    AdapterBuilder& builder) {
  const std::filesystem::path settings = folder / "adapter_config.json";
  const std::filesystem::path weights = folder / "adapter_model.safetensors";
  if (!exists(settings)) {
    fail(ErrorKind::not_found,
         "{} has no adapter_config.json; expected a PEFT folder, or the path of a GGUF adapter",
         folder.string());
  }
  const Config config(settings);
  check_peft_settings(config, settings.string());
  if (!exists(weights) && exists(folder / "adapter_model.bin")) {
    fail(ErrorKind::unsupported,
         "{} has adapter_model.bin, which is a Python pickle; save the adapter again with PEFT, "
         "which writes adapter_model.safetensors",
         folder.string());
  }
  constexpr double kPeftDefault = 8;
  const PatternTable ranks(config, "rank_pattern", config.number("r", kPeftDefault));
  const PatternTable alphas(config, "alpha_pattern", config.number("lora_alpha", kPeftDefault));
  const bool is_stabilised = config.flag("use_rslora");

  const std::map<std::string, Delta> pairs =
      pair_factors(formats::read_safetensors(weights).tensors, builder);
  for (const auto& [path, pair] : pairs) {
    if (!pair.a || !pair.b) {
      fail(ErrorKind::invalid_file, "{}: {:.200} lacks its factor {}", weights.string(), path,
           pair.a ? 'B' : 'A');
    }
    builder.check_factors(pair, path);
    const double rank = ranks.value_for(path);
    if (rank != static_cast<double>(pair.a.rows())) {
      fail(ErrorKind::invalid_file, "{}: {:.200} has rank {}, but r and rank_pattern give it {}",
           folder.string(), path, pair.a.rows(), rank);
    }
    Delta delta = pair;
    const double scale = alphas.value_for(path) / (is_stabilised ? std::sqrt(rank) : rank);
    delta.scale = static_cast<float>(scale);
    add_module(PeftModule(path), std::move(delta), builder);
  }
  warn_of_missing_layers(config, pairs, builder);
  warn_of_other_name(config, builder);
  return {settings, weights};
}

}  // namespace lockstep::model
