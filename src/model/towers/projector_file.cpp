#include "model/towers/projector_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/float_mode.h"
#include "formats/transform.h"
#include "model/projectors.h"
#include "model/quant_mix.h"

namespace lockstep::model {
namespace {

const std::vector<ProjectorFamily>& projector_families() {
  static const std::vector<ProjectorFamily> all = [] {
    std::vector<ProjectorFamily> rows;
    for (const auto family : kProjectorFamilies) std::ranges::move(family(), back_inserter(rows));
    return rows;
  }();
  return all;
}

std::string_view key_word_of(media::Kind kind) {
  return kind == media::Kind::picture ? "vision" : "audio";
}

std::string sense_flag_key(media::Kind kind) {
  return fmt::format("clip.has_{}_encoder", key_word_of(kind));
}

/// Vectors and tables are F32, and a convolution's kernel is never quantised, as in llama.cpp.
formats::TensorType tower_type_of(const Tensor& tensor, const QuantMix* mix) {
  using formats::TensorType;
  if (tensor.shape.size() != 2 || tensor.rows() == 1 || tensor.columns() == 1 ||
      tensor.name.find("position_embd") != std::string::npos ||
      tensor.name == "mm.input_projection.weight" ||  // Gemma 3's is transposed as it loads.
      tensor.name.find("conv_dw") != std::string::npos) {
    return TensorType::f32;
  }
  if (mix == nullptr) return tensor.type;
  if (!formats::is_quantised(mix->type)) return mix->type;
  return tensor.columns() % 32 == 0 ? TensorType::q8_0 : TensorType::f16;
}

Sense describe_sense(const Reader& file, media::Kind kind, const PictureBounds& bounds) {
  const Reader sense = file.under(key_word_of(kind));
  // A file with two senses names a type for each.
  const std::string name = sense.text("projector_type", file.text("projector_type", ""));
  std::set<std::string_view> known;
  for (const ProjectorFamily& family : projector_families()) {
    if (family.kind != kind) continue;
    if (family.name == name) return family.describe(sense, bounds);
    known.insert(family.name);
  }
  fail(ErrorKind::unsupported,
       "{}: the {} projector '{:.100}' is not supported; expected one of {}", file.source(),
       key_word_of(kind), name, fmt::to_string(fmt::join(known, ", ")));
}

}  // namespace

std::optional<ModelFile> import_projector(const std::filesystem::path& folder,
                                          std::string_view quant) {
  const FloatMode float_mode;
  const Config config = Config::whole(folder / "config.json");
  const std::string model_type = config.text("model_type");
  std::vector<const ProjectorFamily*> senses;
  std::vector<std::string_view> prefixes;
  for (const ProjectorFamily& family : projector_families()) {
    if (family.model_type != model_type) continue;
    senses.push_back(&family);
    prefixes.insert(prefixes.end(), family.prefixes.begin(), family.prefixes.end());
  }
  if (senses.empty()) return std::nullopt;
  const Importer importer(folder, config, "clip");
  importer.keep_only(prefixes);
  std::erase_if(senses, [&](const auto* family) { return !importer.has_any(family->prefixes); });
  if (senses.empty()) return std::nullopt;
  for (const ProjectorFamily* family : senses) {
    const Importer sense = importer.under(key_word_of(family->kind));
    importer.metadata().set(sense_flag_key(family->kind), true);
    (senses.size() > 1 ? sense : importer).set_text("projector_type", family->name);
    family->import_folder(sense, folder);
  }
  ModelFile file = importer.finish();
  file.metadata.set("general.type", std::string_view("mmproj"));
  const QuantMix* mix = find_quant_mix(quant.empty() ? "Q8_0" : quant);
  for (Tensor& tensor : file.tensors) {
    const formats::TensorType type = tower_type_of(tensor, mix);
    if (type != tensor.type) tensor = formats::retype(tensor, type);
  }
  return file;
}

bool has_sense(const formats::Metadata& metadata, media::Kind kind) {
  return metadata.find<bool>(sense_flag_key(kind)).value_or(false);
}

ProjectorBlueprint describe_projector(const ModelFile& file, const PictureBounds& bounds) {
  const FloatMode float_mode;
  const bool sees = has_sense(file.metadata, media::Kind::picture);
  const bool hears = has_sense(file.metadata, media::Kind::sound);
  if (!sees && !hears) {
    fail(ErrorKind::invalid_file, "{} is not a projector: it has no encoder for images or audio",
         file.metadata.source());
  }
  const Reader reader(file);
  ProjectorBlueprint blueprint;
  if (sees) blueprint.sight = describe_sense(reader, media::Kind::picture, bounds);
  if (hears) blueprint.hearing = describe_sense(reader, media::Kind::sound, bounds);
  reader.check_tensors_used();
  return blueprint;
}

}  // namespace lockstep::model
