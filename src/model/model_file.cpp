#include "model/model_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/float_mode.h"
#include "model/arch/architectures.h"
#include "model/drafters/drafter_file.h"
#include "model/drafters/drafter_kinds.h"
#include "model/drafters/separate_head.h"
#include "model/import/folder.h"
#include "model/import/ollama.h"
#include "model/lora/merge.h"
#include "model/parts/parts.h"
#include "model/quant_mix.h"
#include "model/rope_options.h"

namespace lockstep::model {
namespace {

const Architecture& find_architecture(std::string_view Architecture::*field, std::string_view value,
                                      std::string_view source) {
  std::set<std::string_view> known;
  for (const Architecture& architecture : architectures()) {
    if (architecture.*field == value) return architecture;
    known.insert(architecture.*field);
  }
  fail(ErrorKind::unsupported,
       "{}: the architecture '{:.100}' is not supported; expected one of {}", source, value,
       fmt::to_string(fmt::join(known, ", ")));
}

/// The folder's name, or the repository's for `models--owner--name/snapshots/<commit>`.
std::string model_name(const std::filesystem::path& given) {
  std::filesystem::path folder = absolute(given).lexically_normal();
  if (!folder.has_filename()) folder = folder.parent_path();
  const std::string repository = folder.parent_path().parent_path().filename().string();
  if (!repository.starts_with("models--")) return folder.filename().string();
  return repository.substr(repository.rfind("--") + 2);
}

/// With `head`, which is_separate_head(), this gives that head alone.
ModelFile import_folder(const std::filesystem::path& folder,
                        const std::filesystem::path& head = {}) {
  refuse_weight_changes(folder);
  if (!exists(folder / "config.json")) {
    fail(ErrorKind::not_found,
         "{} has no config.json; expected a Hugging Face model folder, or the path of a GGUF file",
         folder.string());
  }
  if (std::optional<ModelFile> drafter = import_drafter_folder(folder)) {
    drafter->metadata.set("general.name", model_name(folder));
    return std::move(*drafter);
  }
  const Config config(folder / "config.json");
  const Architecture& architecture =
      find_architecture(&Architecture::model_type, config.text("model_type"), folder.string());
  refuse_foreign_settings(config, architecture.own_settings);
  const Importer importer(
      folder, config,
      architecture.name_for != nullptr ? architecture.name_for(config) : architecture.name);
  import_sentence_modules(folder, importer);
  if (!head.empty()) add_separate_head(head, importer);
  architecture.import_folder(importer);
  ModelFile file = importer.finish();
  if (!head.empty()) keep_separate_head(head, file);
  file.metadata.set("general.name", model_name(folder));
  import_generation_config(folder, file.metadata);
  return file;
}

bool keeps_fp4(const ModelFile& file) {
  const auto name = file.metadata.find<std::string>("general.architecture");
  return std::ranges::any_of(architectures(), [&](const Architecture& architecture) {
    return architecture.keeps_fp4 && architecture.name == name;
  });
}

}  // namespace

const Architecture& find_architecture(const Reader& model) {
  return find_architecture(&Architecture::name, model.architecture(), model.source());
}

ModelFile open_model_file(const std::filesystem::path& path, std::string_view quant,
                          std::span<const LoraAdapter> merged) {
  const FloatMode float_mode;
  const bool is_head = is_separate_head(path);
  const bool is_folder = is_head || is_directory(path);
  if (quant.empty()) quant = is_folder ? "Q8_0" : "none";
  const QuantMix* mix = find_quant_mix(quant);
  if (path.extension() == ".safetensors" && !is_head) {
    fail(ErrorKind::invalid_argument,
         "{} holds weights alone; give the folder with its config.json", path.string());
  }
  ModelFile file = is_head     ? import_folder(absolute(path).parent_path(), path)
                   : is_folder ? import_folder(path)
                               : formats::read_gguf(path);
  if (!is_folder) translate_from_ollama(file);
  merge_adapters(merged, /*keeps_types=*/mix == nullptr || has_quant_mix(file, *mix), file);
  if (is_folder || mix != nullptr) apply_quant_mix(mix, file, keeps_fp4(file));
  return file;
}

Blueprint describe(const ModelFile& file, const RopeOptions& rope,
                   std::span<const Adapter> adapters) {
  const FloatMode float_mode;
  if (const std::string_view kind = drafter_kind(file.metadata); !kind.empty()) {
    fail(ErrorKind::invalid_argument,
         "{} is a drafter ({}), which cannot generate alone; give it as the draft model, with -md, "
         "beside the model that it was trained for",
         file.metadata.source(), kind);
  }
  const Reader reader(file, pin_long_rope(rope, file, 0), adapters);
  const Architecture& architecture = find_architecture(reader);
  if (file.tensors.empty()) {
    fail(ErrorKind::invalid_file, "{} holds no weights; it may be a vocabulary alone",
         reader.source());
  }
  if (is_lone_draft_head(file)) {
    fail(ErrorKind::invalid_file,
         "{} holds a multi-token prediction head alone; give it as the draft model",
         reader.source());
  }
  Blueprint blueprint = architecture.describe(reader);
  blueprint.adapters = static_cast<int>(adapters.size());
  blueprint.pooling = read_pooling(reader);
  blueprint.dense_modules = read_dense_modules(reader, blueprint.width);
  if (!blueprint.position_embedding) {
    blueprint.context_length = context_under(rope, file.metadata, blueprint.context_length);
  }
  reader.finish();
  return blueprint;
}

bool is_lone_draft_head(const ModelFile& file) {
  const auto has = [&](std::string_view part) {
    return std::ranges::any_of(file.tensors, [&](const Tensor& tensor) {
      return tensor.name.find(part) != std::string::npos;
    });
  };
  return has(".nextn.eh_proj.") && !has("blk.0.");
}

void attach_draft_head(const ModelFile& head, ModelFile& model) {
  const auto kind_of = [](const Reader& reader) {
    return fmt::format("{} with {} layers", reader.architecture(), layers_before_head(reader));
  };
  const Reader reader(model);
  if (kind_of(Reader(head)) != kind_of(reader)) {
    fail(ErrorKind::invalid_argument, "the prediction head in {} is for {}, and the model is {}",
         head.metadata.source(), kind_of(Reader(head)), kind_of(reader));
  }
  const int layers = layers_before_head(reader);
  const auto in_head = [block = fmt::format("blk.{}.", layers)](const Tensor& tensor) {
    return tensor.name.starts_with(block);
  };
  std::erase_if(model.tensors, in_head);
  std::ranges::copy_if(head.tensors, std::back_inserter(model.tensors), in_head);
  const std::string prefix = reader.architecture() + ".";
  model.metadata.set(prefix + "block_count", static_cast<std::uint32_t>(layers + 1));
  model.metadata.set(prefix + std::string(kHeadCountKey), std::uint32_t{1});
}

void complete_reranker(ModelFile& file, Blueprint& blueprint, const RerankerContext& context) {
  const auto complete =
      find_architecture(&Architecture::name, blueprint.architecture, file.metadata.source())
          .complete_reranker;
  if (complete != nullptr) complete(file, blueprint, context);
}

}  // namespace lockstep::model
