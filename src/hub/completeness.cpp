#include "hub/completeness.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "formats/json_file.h"
#include "hub/selection.h"
#include "os/file.h"

namespace lockstep::hub {
namespace {

// huggingface_hub keeps the list of a commit's files after it downloads a snapshot.
std::optional<std::vector<std::string>> read_cached_listing(const std::filesystem::path& path) {
  if (!is_regular_file(path)) return std::nullopt;
  const Json tree = read_json_file(path);
  if (!tree.contains("format_version") || tree["format_version"] != 1 || !tree.contains("files")) {
    return std::nullopt;
  }
  std::vector<std::string> files;
  for (const auto& file : tree["files"].items()) files.push_back(file.key());
  return files;
}

// A model that was saved without any head, such as BertModel, is published to embed texts.
bool is_saved_as_embedder(const std::filesystem::path& snapshot) {
  const Json config = read_json_file(snapshot / "config.json");
  const auto is_headless = [](const Json& name) {
    const std::string text = name.is_string() ? name.get<std::string>() : "";
    return text.ends_with("Model") && !text.ends_with("HeadModel");
  };
  return config.contains("architectures") &&
         std::any_of(config["architectures"].begin(), config["architectures"].end(), is_headless);
}

}  // namespace

SnapshotGaps find_gaps(const RepositoryCache& cache, const std::string& commit) {
  const auto listing = read_cached_listing(cache.listing(commit));
  SnapshotGaps gaps{.are_certain = listing.has_value()};
  const std::vector<std::string> wanted =
      listing ? settings_files(*listing)
              : std::vector<std::string>(std::begin(kSettingsFiles), std::end(kSettingsFiles));
  for (const std::string& file : wanted) {
    if (!is_regular_file(cache.snapshot(commit) / file) && !exists(cache.absence(commit, file))) {
      gaps.files.push_back(file);
    }
  }
  return gaps;
}

void record_absent_files(const RepositoryCache& cache, const std::string& commit,
                         const std::vector<std::string>& files) {
  for (const std::string_view file : kSettingsFiles) {
    const std::filesystem::path mark = cache.absence(commit, file);
    if (std::ranges::count(files, file) > 0 || exists(mark)) continue;
    // A cache that may not be written to still serves its models.
    std::error_code read_only;
    create_directories(mark.parent_path(), read_only);
    if (read_only) return;
    AtomicFile(mark).commit();
  }
}

void report_gaps(const std::filesystem::path& snapshot, const SnapshotGaps& gaps,
                 std::string_view reason) {
  const std::string message =
      fmt::format("{} lacks {}, which the repository {} and which could change the results; {}",
                  snapshot.string(), fmt::join(gaps.files, ", "),
                  gaps.are_certain ? "has" : "may have", reason);
  const bool lacks_pooling = std::ranges::count(gaps.files, "modules.json") > 0;
  if (gaps.are_certain || (lacks_pooling && is_saved_as_embedder(snapshot))) {
    fail(ErrorKind::not_found,
         "{}. Pull the model once with the network, or give that folder to use it as it is",
         message);
  }
  notify(LogLevel::warning, "{}. Pull the model once with the network to settle it", message);
}

}  // namespace lockstep::hub
