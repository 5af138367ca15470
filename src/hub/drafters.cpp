#include "hub/drafters.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "formats/drafter_config.h"
#include "formats/safetensors.h"
#include "formats/torch_checkpoint.h"

namespace lockstep::hub {

std::string_view mark_of_gguf(std::string_view stem) {
  // Lockstep runs no DSpark, which must not be taken for a model either.
  constexpr std::string_view kGgufMarks[] = {"mtp", "eagle3", "dflash", "dspark"};
  const std::string path = "/" + ascii_lower(stem);
  const std::size_t slash = path.rfind('/');
  const std::string folder = path.substr(0, slash);
  const std::string name = path.substr(slash + 1);
  for (const std::string_view mark : kGgufMarks) {
    const std::string word(mark);
    // Elsewhere, NAME-MTP is a whole model that has its head.
    if (name.starts_with(word + "-") ||
        (folder.ends_with("/" + word) && name.ends_with("-" + word))) {
      return mark;
    }
  }
  return {};
}

std::string_view mark_of_folder(std::string_view name) {
  for (const std::string_view mark : kDrafterMarks) {
    if (equal_ignoring_case(name, mark)) return mark;
  }
  return {};
}

bool is_drafter_file(std::string_view file) {
  if (ascii_lower(file).ends_with(".gguf")) {
    return !mark_of_gguf(file.substr(0, file.rfind('.'))).empty();
  }
  return file == kLoneHeadFile ||
         (contains(file, "/") && !mark_of_folder(file.substr(0, file.find('/'))).empty());
}

bool is_drafter_architecture(std::string_view name) {
  const std::string lower = ascii_lower(name);
  return contains(lower, "eagle3") || contains(lower, "dflash") || contains(lower, "dspark") ||
         contains(lower, "assistant");
}

bool is_whole_model(const formats::Gguf& file) {
  const auto architecture = file.metadata.find<std::string_view>("general.architecture");
  const auto is_of_first_layer = [](const formats::Tensor& tensor) {
    return tensor.name.starts_with("blk.0.");
  };
  return !is_drafter_architecture(architecture.value_or("")) &&
         std::ranges::any_of(file.tensors, is_of_first_layer);
}

bool holds_whole_model(const std::filesystem::path& file) try {
  return is_whole_model(formats::read_gguf(file));
} catch (const Error& error) {
  if (error.kind() == ErrorKind::out_of_memory) throw;
  return false;
}

bool holds_drafter(const std::filesystem::path& folder) try {
  if (std::error_code absent; !is_regular_file(folder / "config.json", absent)) return false;
  return formats::read_declared_drafter(folder / "config.json").has_value();
} catch (const Error& error) {
  if (error.kind() == ErrorKind::out_of_memory) throw;  // The load reports any other.
  return false;
}

std::vector<std::string> drafter_folder_files(const std::vector<std::string>& files) {
  const std::string_view forms[] = {formats::kSafetensorsFile, formats::kSafetensorsIndex,
                                    formats::kTorchCheckpointFile};
  if (std::ranges::count(files, "config.json") == 0) return {};
  for (const std::string_view weights : forms) {
    if (std::ranges::count(files, weights) > 0) return {"config.json", std::string(weights)};
  }
  return {};
}

}  // namespace lockstep::hub
