#include "model/drafters/drafter_file.h"

#include "base/error.h"
#include "base/float_mode.h"
#include "model/drafters/drafter_parts.h"

namespace lockstep::model {
namespace {

std::optional<DrafterKind> find_drafter_kind(std::string_view architecture) {
  for (const DrafterKind& kind : {gemma4_assistant_drafter(), dflash_drafter(), eagle3_drafter()}) {
    if (kind.architecture == architecture) return kind;
  }
  return std::nullopt;
}

std::optional<DrafterKind> find_drafter_kind(const formats::Metadata& metadata) {
  return find_drafter_kind(metadata.find<std::string_view>("general.architecture").value_or(""));
}

// The authors' heads claim to be models of one layer, and only their tensors tell.
bool is_undeclared_eagle(const std::filesystem::path& folder, const Config& whole) {
  if (!whole.has("num_hidden_layers") || !whole.is_absent_or("num_hidden_layers", "1")) {
    return false;
  }
  try {
    return Importer(folder, whole, "eagle", TorchCheckpoints::read).has("fc.weight");
  } catch (const Error&) {
    return false;  // the model's own family says what is wrong
  }
}

std::optional<DrafterKind> recognise_drafter(const std::filesystem::path& folder,
                                             const Config& whole) {
  if (const auto declared = formats::read_declared_drafter(folder / "config.json")) {
    if (declared->architecture.empty()) refuse_drafter_variant(folder.string(), declared->other);
    return find_drafter_kind(declared->architecture);
  }
  if (is_undeclared_eagle(folder, whole)) {
    refuse_drafter_variant(folder.string(), formats::kEarlyEagleDescription);
  }
  return std::nullopt;
}

Importer open_drafter_folder(const std::filesystem::path& folder, const DrafterKind& kind) {
  if (exists(folder / "mask_embedding.pt")) {
    refuse_drafter_variant(folder.string(), "a drafter with its own mask, in mask_embedding.pt");
  }
  return {folder, Config(folder / "config.json"), kind.architecture, TorchCheckpoints::read};
}

DrafterTarget checked_target(const DrafterKind& kind, const Reader& model, const Blueprint& target,
                             std::string_view target_name) {
  const auto base = model.metadata().find<std::string>(kBaseModelKey);
  const std::string made = base ? fmt::format("made for {:.200}, not", *base) : "not made";
  DrafterTarget served{target, fmt::format("the {} drafter {} was {} for {}", kind.name,
                                           model.source(), made, target_name)};
  if (kind.check_target != nullptr) kind.check_target(model, served);
  return served;
}

}  // namespace

void DrafterTarget::refuse(std::string_view difference) const {
  fail(ErrorKind::invalid_argument, "{}: {}", refusal, difference);
}

void DrafterTarget::require(std::string_view what, std::size_t expected, std::size_t actual) const {
  if (expected == actual) return;
  refuse(fmt::format("it needs a model whose {} is {}, not {}", what, expected, actual));
}

std::optional<ModelFile> import_drafter_folder(const std::filesystem::path& folder) {
  const Config whole = Config::whole(folder / "config.json");
  const std::optional<DrafterKind> kind = recognise_drafter(folder, whole);
  if (!kind) return std::nullopt;
  const Importer importer = open_drafter_folder(folder, *kind);
  kind->import_folder(importer, whole);
  return importer.finish();
}

std::string_view drafter_kind(const formats::Metadata& metadata) {
  const std::optional<DrafterKind> kind = find_drafter_kind(metadata);
  return kind ? kind->name : std::string_view();
}

std::shared_ptr<const TrainedDrafter> describe_drafter(const ModelFile& file,
                                                       const Blueprint& target,
                                                       std::string_view target_name) {
  const FloatMode float_mode;
  const Reader reader(file);
  const std::optional<DrafterKind> kind = find_drafter_kind(file.metadata);
  if (!kind) fail(ErrorKind::invalid_argument, "{} is not a trained drafter", reader.source());
  const DrafterTarget served = checked_target(*kind, reader, target, target_name);
  auto drafter = std::make_shared<const TrainedDrafter>(kind->describe(reader, served));
  reader.finish();
  return drafter;
}

void check_drafter_settings(const std::filesystem::path& folder, const Blueprint& target,
                            std::string_view target_name) {
  const Config whole = Config::whole(folder / "config.json");
  const std::optional<DrafterKind> kind = recognise_drafter(folder, whole);
  if (!kind) return;
  const Importer importer = open_drafter_folder(folder, *kind);
  try {
    kind->import_folder(importer, whole);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::not_found) throw;
  }
  const ModelFile keys{.metadata = importer.metadata()};
  checked_target(*kind, Reader(keys), target, target_name);
}

}  // namespace lockstep::model
