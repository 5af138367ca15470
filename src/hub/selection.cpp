#include "hub/selection.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "formats/gguf_layout.h"
#include "formats/safetensors.h"
#include "hub/drafters.h"
#include "hub/text.h"

namespace lockstep::hub {
namespace {

// Without a `:quant`: the usual four-bit files, then larger ones.
constexpr std::string_view kPreferredQuants[] = {"Q4_K_M", "Q4_K_S", "Q4_0",   "IQ4_XS", "IQ4_NL",
                                                 "Q4_1",   "Q5_K_M", "Q5_K_S", "Q5_0",   "Q6_K",
                                                 "Q8_0",   "BF16",   "F16",    "FP16",   "F32"};

template <class Names>
bool has_name(const Names& names, std::string_view name) {
  return std::ranges::find(names, name) != std::end(names);
}

std::string_view weights_file(const std::vector<std::string>& files) {
  return has_name(files, formats::kSafetensorsFile) ? formats::kSafetensorsFile
                                                    : formats::kSafetensorsIndex;
}

// The first file that a safetensors model needs and `files` lacks, or nothing.
std::string_view first_missing(const std::vector<std::string>& files) {
  if (!has_name(files, weights_file(files))) return formats::kSafetensorsFile;
  if (!has_name(files, "config.json")) return "config.json";
  return has_name(files, "tokenizer.json") || has_name(files, "tekken.json") ? ""
                                                                             : "tokenizer.json";
}

bool starts_like_quant(std::string_view upper) {
  for (const std::string_view prefix : {"Q", "IQ", "TQ", "MXFP", "NVFP"}) {
    if (upper.starts_with(prefix) && parse_count(upper.substr(prefix.size(), 1))) return true;
  }
  for (const std::string_view name : {"F16", "F32", "BF16", "FP16", "FP32"}) {
    if (upper.starts_with(name)) return true;
  }
  return false;
}

std::vector<const GgufModel*> preferred(const std::vector<GgufModel>& models) {
  std::vector<const GgufModel*> whole;
  for (const GgufModel& model : models) {
    if (!is_drafter(model)) whole.push_back(&model);
  }
  if (whole.size() == 1) return whole;
  for (const std::string_view quant : kPreferredQuants) {
    if (auto found = matching(models, quant); !found.empty()) return found;
  }
  return {};
}

std::string list_choices(const std::vector<GgufModel>& models) {
  constexpr std::size_t kMaxShown = 40;
  std::string choices = "choose from";
  for (std::size_t i = 0; i < std::min(models.size(), kMaxShown); ++i) {
    choices += " :" + selector(models[i], models);
  }
  return models.size() > kMaxShown ? choices + " and others" : choices;
}

}  // namespace

bool is_drafter(const GgufModel& model) { return !mark_of_gguf(model.stem).empty(); }

std::string quant_in_name(std::string_view stem) {
  const std::string upper = ascii_upper(stem);
  std::string quant;
  for (std::size_t start = 0; start < upper.size();) {
    const std::string_view rest = std::string_view(upper).substr(start);
    const bool found = starts_like_quant(rest);
    const std::string_view word = rest.substr(0, rest.find_first_of(found ? "-./ :" : "-./ :_"));
    if (found) quant = word;
    start += word.size() + 1;
  }
  return quant;
}

std::vector<const GgufModel*> matching(const std::vector<GgufModel>& models,
                                       std::string_view quant) {
  const std::string wanted = ascii_upper(quant);
  std::vector<const GgufModel*> by_kind[3];
  for (const GgufModel& model : models) {
    const std::string stem = ascii_upper(model.stem);
    if (stem == wanted || ascii_upper(model.files.front()) == wanted) by_kind[0].push_back(&model);
    if (is_drafter(model)) continue;
    if (model.quant == wanted) by_kind[1].push_back(&model);
    if (stem.ends_with("-" + wanted) || stem.ends_with("." + wanted)) by_kind[2].push_back(&model);
  }
  return !by_kind[0].empty() ? by_kind[0] : !by_kind[1].empty() ? by_kind[1] : by_kind[2];
}

std::string without_quant(std::string_view name) {
  const std::string quant = quant_in_name(name);
  return std::string(name).erase(ascii_upper(name).rfind(quant), quant.size());
}

bool is_projector_file(std::string_view file) {
  const std::string upper = ascii_upper(file);
  return upper.ends_with(".GGUF") && contains(upper, "MMPROJ");
}

std::vector<GgufModel> gguf_models(const std::vector<std::string>& files) {
  constexpr std::string_view kExtension = ".GGUF";
  const std::set<std::string_view> present(files.begin(), files.end());
  std::map<std::string, std::vector<std::string>> by_stem;
  for (const std::string& file : files) {
    const std::string upper = ascii_upper(file);
    if (!upper.ends_with(kExtension) || is_projector_file(file)) continue;
    if (upper.find("IMATRIX") != std::string::npos && quant_in_name(file).empty()) continue;
    const auto shard = formats::ShardName::parse(file);
    if (!shard) {
      by_stem[file.substr(0, file.size() - kExtension.size())] = {file};
    } else if (shard->number == 1) {
      std::vector<std::string> shards;
      while (shards.size() < shard->count && present.contains(shard->sibling(shards.size() + 1))) {
        shards.push_back(shard->sibling(shards.size() + 1));
      }
      if (shards.size() == shard->count) by_stem.emplace(shard->stem, std::move(shards));
    }
  }
  std::vector<GgufModel> models;
  models.reserve(by_stem.size());
  for (auto& [stem, parts] : by_stem)
    models.push_back({stem, quant_in_name(stem), std::move(parts)});
  return models;
}

std::string selector(const GgufModel& model, const std::vector<GgufModel>& all) {
  const bool is_distinct =
      !model.quant.empty() && matching(all, model.quant) == std::vector{&model};
  return is_distinct ? model.quant : model.stem;
}

std::vector<std::string> settings_files(const std::vector<std::string>& files) {
  std::vector<std::string> settings;
  for (const std::string& file : files) {
    if (has_name(kSettingsFiles, file) || has_name(kProcessorFiles, file) ||
        (file == "tekken.json" && !has_name(files, "tokenizer.json")) ||
        file == "hf_quant_config.json" || file.ends_with("_Pooling/config.json") ||
        file.ends_with("_Dense/config.json") || file.ends_with("_Dense/model.safetensors") ||
        (file.starts_with("additional_chat_templates/") && file.ends_with(".jinja"))) {
      settings.push_back(file);
    }
  }
  return settings;
}

std::vector<std::string> safetensors_files(const std::vector<std::string>& files) {
  if (!first_missing(files).empty()) return {};
  std::vector<std::string> needed = settings_files(files);
  needed.emplace_back(weights_file(files));
  return needed;
}

Selection select_model(const std::vector<std::string>& files, std::string_view quant,
                       bool is_drafter_folder) {
  std::vector<std::string> folder =
      is_drafter_folder ? drafter_folder_files(files) : safetensors_files(files);
  if (quant.empty() && !folder.empty()) return {.files = std::move(folder)};

  const std::vector<GgufModel> models = gguf_models(files);
  const auto found = quant.empty() ? preferred(models) : matching(models, quant);
  if (found.size() == 1) return {.files = found.front()->files, .is_gguf = true};

  const std::string upper = ascii_upper(quant);
  if (found.empty() && !folder.empty() && (starts_like_quant(upper) || upper == "NONE")) {
    return {.files = std::move(folder)};
  }
  if (models.empty() && folder.empty()) {
    return {.problem = fmt::format(
                "has no complete GGUF model, and a safetensors model needs the {} that it lacks",
                first_missing(files))};
  }
  if (models.empty()) {
    return {.problem = fmt::format("has no GGUF files, and {} is not a quantisation", quant)};
  }
  if (quant.empty()) return {.problem = "has several GGUF models; " + list_choices(models)};
  return {.problem = fmt::format("has {} for {}; {}",
                                 found.empty() ? "no GGUF file" : "several GGUF files", quant,
                                 list_choices(models))};
}

Selection select_lone_drafter(const std::vector<std::string>& files, std::string_view quant) {
  std::vector<GgufModel> models = gguf_models(files);
  if (!safetensors_files(files).empty() || !std::ranges::all_of(models, is_drafter)) return {};
  // Without their marks, the usual rules choose among them.
  for (GgufModel& model : models) model.stem = "-" + model.quant;
  const auto found = quant.empty() ? preferred(models) : matching(models, quant);
  if (found.size() != 1) return {};
  return {.files = found.front()->files, .is_gguf = true};
}

Selection select_adapter(const std::vector<std::string>& files, std::string_view quant) {
  constexpr std::string_view kWeights = "adapter_model.safetensors";
  if (quant.empty() && has_name(files, kAdapterConfig) && has_name(files, kWeights)) {
    return {.files = {std::string(kAdapterConfig), std::string(kWeights)}};
  }
  Selection gguf = select_model(files, quant);
  if (gguf.is_gguf || (gguf.files.empty() && !gguf_models(files).empty())) return gguf;
  return {.problem = fmt::format("has no LoRA adapter: neither {} with {}, nor a GGUF file{}{}",
                                 kAdapterConfig, kWeights, quant.empty() ? "" : " for ", quant)};
}

Selection select_projector(const std::vector<std::string>& files, std::string_view quant) {
  std::vector<GgufModel> projectors;
  for (const std::string& file : files) {
    if (!is_projector_file(file)) continue;
    const std::string stem = file.substr(0, file.rfind('.'));
    projectors.push_back({stem, quant_in_name(stem), {file}});
  }
  // Ultravox publishes its tower alone, as a folder.
  if (projectors.empty() && quant.empty() && !safetensors_files(files).empty()) {
    return {.files = safetensors_files(files)};
  }
  if (projectors.empty()) return {.problem = "has no projector: no GGUF file's name has mmproj"};
  const auto found = quant.empty() ? preferred(projectors) : matching(projectors, quant);
  if (found.size() == 1) return {.files = found.front()->files, .is_gguf = true};
  return {.problem = "has no one projector of that name; " + list_choices(projectors)};
}

}  // namespace lockstep::hub
