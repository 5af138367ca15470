#include "model/drafters/separate_head.h"

#include <fmt/format.h>

#include <string>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "formats/safetensors.h"
#include "model/parts/parts.h"

namespace lockstep::model {

bool is_separate_head(const std::filesystem::path& path) {
  return path.extension() == ".safetensors" &&
         ascii_lower(path.filename().string()).find("mtp") != std::string::npos &&
         exists(path.parent_path() / "config.json");
}

void add_separate_head(const std::filesystem::path& path, const Importer& model) {
  const std::filesystem::path index = path.parent_path() / formats::kSafetensorsIndex;
  const bool is_shard = !exists(path.parent_path() / formats::kSafetensorsFile) && exists(index) &&
                        formats::read_safetensors_index(index).contains(path.filename().string());
  if (!is_shard) model.add_sources(path, "");
}

void keep_separate_head(const std::filesystem::path& path, ModelFile& file) {
  const std::string block = fmt::format("blk.{}.", layers_before_head(Reader(file)));
  std::erase_if(file.tensors,
                [&](const Tensor& tensor) { return !tensor.name.starts_with(block); });
  if (!is_lone_draft_head(file)) {
    fail(ErrorKind::unsupported, "{} holds no prediction head that Lockstep runs for {} models",
         path.string(), file.metadata.get<std::string>("general.architecture"));
  }
  file.files = {path};
}

}  // namespace lockstep::model
