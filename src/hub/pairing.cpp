#include "hub/pairing.h"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <tuple>

#include "formats/gguf_layout.h"
#include "hub/selection.h"
#include "hub/text.h"

namespace lockstep::hub {
namespace {

/// With its slash, unless it is empty.
std::string_view folder_part(std::string_view file) { return file.substr(0, file.rfind('/') + 1); }

std::string bare_stem(std::string_view file) {
  file.remove_prefix(folder_part(file).size());
  if (const auto shard = formats::ShardName::parse(file)) return ascii_upper(shard->stem);
  std::string stem = ascii_upper(file);
  if (stem.ends_with(".GGUF")) stem.resize(stem.rfind('.'));
  return stem;
}

/// The words of a file's name that say which model it is of. UD and I1 are ways to quantise.
std::string subject_of(std::string_view file) {
  constexpr std::string_view kOtherWords[] = {"", "MMPROJ", "MODEL", "GGML", "UD", "I1"};
  const std::string name = without_quant(bare_stem(file));
  std::string subject;
  for (std::size_t start = 0; start < name.size();) {
    const std::string word = name.substr(start, name.find_first_of("-._ ", start) - start);
    if (std::ranges::count(kOtherWords, word) == 0) subject += word + " ";
    start += word.size() + 1;
  }
  return subject;
}

/// A file whose name gives no type is taken to have 16.
int bits_in_name(std::string_view file) {
  const std::string quant = quant_in_name(bare_stem(file));
  const std::size_t first = std::min(quant.find_first_of("0123456789"), quant.size());
  const std::size_t end = std::min(quant.find_first_not_of("0123456789", first), first + 2);
  return static_cast<int>(parse_count(quant.substr(first, end - first)).value_or(16));
}

std::vector<std::string> nearest_projectors(std::string_view model,
                                            const std::vector<std::string>& files) {
  std::vector<std::string> nearest;
  for (const std::string& file : files) {
    const std::string_view folder = folder_part(file);
    if (!is_projector_file(file) || !model.starts_with(folder)) continue;
    // On a foreign disk or in an archive, macOS keeps a file's attributes under such a name.
    if (file.substr(folder.size()).starts_with("._")) continue;
    const std::size_t depth = nearest.empty() ? 0 : folder_part(nearest.front()).size();
    if (folder.size() > depth) nearest.clear();
    if (folder.size() >= depth) nearest.push_back(file);
  }
  return nearest;
}

bool is_only_model(std::string_view model, std::string_view folder,
                   const std::vector<std::string>& files) {
  const std::string subject = subject_of(model);
  return std::ranges::all_of(gguf_models(files), [&](const GgufModel& other) {
    const std::string& file = other.files.front();
    return !file.starts_with(folder) || is_drafter(other) || subject_of(file) == subject;
  });
}

}  // namespace

std::string projector_name_for(std::string_view model_file) {
  return "mmproj-" + std::string(model_file);
}

std::string pair_projector(std::string_view model, const std::vector<std::string>& files,
                           Company company) {
  const std::string_view folder = folder_part(model);
  std::string own = std::string(folder) + projector_name_for(model.substr(folder.size()));
  if (std::ranges::count(files, own) > 0) return own;

  std::vector<std::string> found = nearest_projectors(model, files);
  if (found.empty()) return {};
  std::set<std::string> subjects;
  for (const std::string& file : found) subjects.insert(subject_of(file));
  std::string wanted = subject_of(model);
  if (wanted.empty() || !subjects.contains(wanted)) {
    const bool is_vouched = company == Company::publisher && subjects.size() == 1;
    const bool is_alone = is_only_model(model, folder_part(found.front()), files);
    // A publisher's one projector also serves a model's variants, unless it is named for one.
    if (!is_alone && !(is_vouched && subjects.contains(""))) return {};
    wanted = is_vouched ? *subjects.begin() : "";
  }
  std::erase_if(found, [&](const std::string& file) { return subject_of(file) != wanted; });
  if (found.empty()) return {};

  const auto rank = [&](const std::string& file) {
    return std::tuple(quant_in_name(bare_stem(file)) != quant_in_name(bare_stem(model)),
                      std::abs(bits_in_name(file) - bits_in_name(model)), file);
  };
  return *std::ranges::min_element(found, {}, rank);
}

}  // namespace lockstep::hub
