#include "hub/pairing.h"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <tuple>

#include "formats/gguf_layout.h"
#include "hub/cache.h"
#include "hub/drafters.h"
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

/// The words of a file's name that say which model it is of. UD and I1 are ways to quantise. A
/// drafter's `mark` is none of them.
std::string subject_of(std::string_view file, std::string_view mark = {}) {
  constexpr std::string_view kOtherWords[] = {"", "MMPROJ", "MODEL", "GGML", "UD", "I1"};
  const std::string name = without_quant(bare_stem(file));
  std::string subject;
  for (std::size_t start = 0; start < name.size();) {
    const std::string word = name.substr(start, name.find_first_of("-._ ", start) - start);
    if (std::ranges::count(kOtherWords, word) == 0 && !equal_ignoring_case(word, mark)) {
      subject += word + " ";
    }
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

/// A projector or a drafter.
struct Companion {
  std::string file;
  std::string folder;  // that holds the models that it may belong to, as folder_part() gives it
  std::string subject;
};

std::vector<Companion> nearest_companions(std::string_view model,
                                          const std::vector<Companion>& all) {
  std::vector<Companion> nearest;
  for (const Companion& one : all) {
    if (!model.starts_with(one.folder)) continue;
    // On a foreign disk or in an archive, macOS keeps a file's attributes under such a name.
    if (bare_stem(one.file).starts_with("._")) continue;
    const std::size_t depth = nearest.empty() ? 0 : nearest.front().folder.size();
    if (one.folder.size() > depth) nearest.clear();
    if (one.folder.size() >= depth) nearest.push_back(one);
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

/// The files of those that belong to the model, which differ only in their types.
std::vector<std::string> own_companions(std::string_view model, const std::vector<Companion>& all,
                                        const std::vector<std::string>& files, Company company) {
  const std::vector<Companion> nearest = nearest_companions(model, all);
  if (nearest.empty()) return {};
  std::set<std::string> subjects;
  for (const Companion& one : nearest) subjects.insert(one.subject);
  std::string wanted = subject_of(model);
  if (wanted.empty() || !subjects.contains(wanted)) {
    const bool is_vouched = company == Company::publisher && subjects.size() == 1;
    const bool is_alone = is_only_model(model, nearest.front().folder, files);
    // A publisher's one companion also serves a model's variants, unless it is named for one.
    if (!is_alone && !(is_vouched && subjects.contains(""))) return {};
    wanted = is_vouched ? *subjects.begin() : "";
  }
  std::vector<std::string> own;
  for (const Companion& one : nearest) {
    if (one.subject == wanted) own.push_back(one.file);
  }
  return own;
}

std::vector<GgufModel> own_gguf_drafters(std::string_view model,
                                         const std::vector<std::string>& files, Company company,
                                         std::string_view mark) {
  std::vector<GgufModel> drafters = gguf_models(files);
  std::erase_if(drafters, [&](const GgufModel& one) { return mark_of_gguf(one.stem) != mark; });
  std::vector<Companion> all;
  for (const GgufModel& drafter : drafters) {
    const std::string& file = drafter.files.front();
    std::string folder(folder_part(file));
    if (ascii_lower("/" + folder).ends_with("/" + std::string(mark) + "/")) {
      folder.resize(folder.size() - mark.size() - 1);
    }
    all.push_back({file, folder, subject_of(file, mark)});
  }
  const std::vector<std::string> own = own_companions(model, all, files, company);
  std::erase_if(drafters, [&](const GgufModel& one) {
    return std::ranges::count(own, one.files.front()) == 0;
  });
  return drafters;
}

PairedDrafter pair_gguf_drafter(std::string_view model, const std::vector<std::string>& files,
                                Company company, std::string_view mark) {
  const std::vector<GgufModel> drafters = own_gguf_drafters(model, files, company, mark);
  if (drafters.empty()) return {};
  // Publishers leave the type out of the name of their small default, which beats one of 8 bits.
  const auto rank = [](const GgufModel& one) {
    const int bits = one.quant.empty() ? 7 : bits_in_name(one.files.front());
    return std::tuple(std::abs(bits - 4), one.quant != "Q4_0", one.stem);
  };
  return {.files = std::ranges::min_element(drafters, {}, rank)->files};
}

PairedDrafter pair_folder_drafter(std::string_view model, const std::vector<std::string>& files,
                                  Company company, std::string_view mark) {
  const auto config = std::ranges::find_if(files, [&](const std::string& file) {
    return equal_ignoring_case(file, std::string(mark) + "/config.json");
  });
  if (config == files.end()) return {};
  if (!model.empty() &&
      own_companions(model, {Companion{.file = *config}}, files, company).empty()) {
    return {};
  }
  const std::string subfolder(folder_part(*config));
  std::vector<std::string> inner;
  for (const std::string& file : files) {
    if (file.starts_with(subfolder)) inner.push_back(file.substr(subfolder.size()));
  }
  return {subfolder, drafter_folder_files(inner)};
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

  const std::vector<std::string> found = own_projectors(model, files, company);
  if (found.empty()) return {};

  const auto rank = [&](const std::string& file) {
    return std::tuple(quant_in_name(bare_stem(file)) != quant_in_name(bare_stem(model)),
                      std::abs(bits_in_name(file) - bits_in_name(model)), file);
  };
  return *std::ranges::min_element(found, {}, rank);
}

std::vector<std::string> own_projectors(std::string_view model,
                                        const std::vector<std::string>& files, Company company) {
  std::vector<Companion> all;
  for (const std::string& file : files) {
    if (!is_projector_file(file)) continue;
    all.push_back({file, std::string(folder_part(file)), subject_of(file)});
  }
  return own_companions(model, all, files, company);
}

bool names_its_model(std::string_view projector) { return !subject_of(projector).empty(); }

PairedDrafter pair_drafter(std::string_view model, const std::vector<std::string>& files,
                           Company company, std::span<const std::string_view> marks) {
  if (is_drafter_file(model) || std::ranges::none_of(files, is_drafter_file)) return {};
  for (const std::string_view mark : marks) {
    if (model.empty() && mark == "mtp" && std::ranges::count(files, kLoneHeadFile) > 0) {
      return {.files = {std::string(kLoneHeadFile)}};
    }
    PairedDrafter found;
    if (!model.empty()) found = pair_gguf_drafter(model, files, company, mark);
    if (found.files.empty()) found = pair_folder_drafter(model, files, company, mark);
    if (!found.files.empty()) return found;
  }
  return {};
}

std::vector<std::string> own_drafter_files(std::string_view model,
                                           const std::vector<std::string>& files, Company company) {
  std::vector<std::string> own;
  if (model.empty() && std::ranges::count(files, kLoneHeadFile) > 0)
    own.emplace_back(kLoneHeadFile);
  for (const std::string_view mark : kDrafterMarks) {
    if (!model.empty()) {
      for (const GgufModel& drafter : own_gguf_drafters(model, files, company, mark)) {
        own.insert(own.end(), drafter.files.begin(), drafter.files.end());
      }
    }
    const std::string subfolder = pair_folder_drafter(model, files, company, mark).subfolder;
    if (subfolder.empty()) continue;
    for (const std::string& file : files) {
      // A GGUF file in there goes by its own name.
      if (file.starts_with(subfolder) && !ascii_lower(file).ends_with(".gguf")) own.push_back(file);
    }
  }
  return own;
}

std::filesystem::path drafter_path(const std::filesystem::path& folder,
                                   const PairedDrafter& drafter) {
  if (whole_files(folder / drafter.subfolder, drafter.files).empty()) return {};
  const std::filesystem::path path = folder / drafter.name();
  return path.has_filename() ? path : path.parent_path();
}

}  // namespace lockstep::hub
