#include "hub/installed.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <mutex>
#include <span>

#include "base/error.h"
#include "base/log.h"
#include "base/lru_cache.h"
#include "base/spelling.h"
#include "base/strings.h"
#include "formats/gguf.h"
#include "formats/safetensors.h"
#include "hub/cache.h"
#include "hub/drafters.h"
#include "hub/hub.h"
#include "hub/name.h"
#include "hub/pairing.h"
#include "hub/removal.h"
#include "hub/repository.h"
#include "hub/selection.h"
#include "hub/settings.h"
#include "os/entry.h"
#include "os/file.h"

namespace lockstep::hub {

// InstalledModels::Reader holds it, so it cannot be local to this file.
enum class Contents { other, model, drafter };

namespace {

// A download appears in the cache only when it is whole. So a damaged model there is listed, and
// can be removed, while one in a folder is most likely still being written. `is_marked` says that
// the file is named like a drafter.
Contents read_contents(const std::filesystem::path& path, bool is_marked, bool is_cached,
                       LogLevel complaints) try {
  if (is_directory(path)) {
    if (holds_drafter(path)) return Contents::drafter;
    const bool has_weights = is_cached || !formats::read_safetensors(path).files.empty();
    return has_weights ? Contents::model : Contents::other;
  }
  const formats::Gguf file = formats::read_gguf(path);
  const formats::Metadata& metadata = file.metadata;
  const auto architecture = metadata.find<std::string_view>("general.architecture").value_or("");
  if (metadata.find<std::string_view>("general.type").value_or("model") != "model" ||
      architecture == "clip") {
    return Contents::other;
  }
  const bool only_drafts =
      is_marked ? !is_whole_model(file) : is_drafter_architecture(architecture);
  return only_drafts ? Contents::drafter : Contents::model;
} catch (const Error& error) {
  if (error.kind() == ErrorKind::out_of_memory) throw;
  if (is_cached || error.kind() == ErrorKind::unsupported) {
    return is_marked ? Contents::drafter : Contents::model;
  }
  notify(complaints, "{}; it is not offered as a model", error.what());
  return Contents::other;
}

struct Candidate {
  InstalledModel model;
  const LocalRepository* repository = nullptr;
  std::vector<std::string> files;  // relative to its snapshot
};

// Drafters count only where there is nothing else.
std::vector<Candidate> main_models(std::vector<Candidate> all) {
  const auto only_drafts = [](const Candidate& one) { return one.model.is_drafter; };
  if (!std::ranges::all_of(all, only_drafts)) std::erase_if(all, only_drafts);
  return all;
}

std::vector<std::string> names_of(std::span<const Candidate> candidates) {
  std::vector<std::string> names;
  for (const Candidate& candidate : candidates) names.push_back(candidate.model.name);
  std::ranges::sort(names);
  return names;
}

[[noreturn]] void fail_as_ambiguous(std::string_view name, std::span<const Candidate> candidates) {
  fail(ErrorKind::invalid_argument, "'{}' fits several models; choose from {}", name,
       fmt::join(names_of(candidates), ", "));
}

// The models of one repository that `quant` fits. Without one, that is the safetensors model, or
// else every GGUF model.
std::vector<Candidate> with_quant(const std::vector<Candidate>& all, std::string_view quant) {
  std::vector<Candidate> models = all;
  const auto is_folder = [](const Candidate& one) { return is_directory(one.model.path); };
  if (quant.empty()) {
    const auto folder = std::ranges::find_if(models, is_folder);
    return folder == models.end() ? main_models(models) : std::vector{*folder};
  }
  std::erase_if(models, is_folder);
  std::vector<GgufModel> ggufs;
  for (const Candidate& one : models) ggufs.push_back(gguf_models(one.files).front());
  std::vector<Candidate> found;
  for (const GgufModel* gguf : matching(ggufs, quant)) found.push_back(models[gguf - ggufs.data()]);
  return found;
}

// The same, but as a load chooses: the usual one of several GGUF models, and safetensors to be
// quantised if there is no GGUF of the type.
std::vector<Candidate> to_load(const std::vector<Candidate>& models, std::string_view quant) {
  std::vector<Candidate> found = with_quant(models, quant);
  if (found.size() == 1) return found;
  std::vector<std::string> files;
  for (const Candidate& one : models) files.insert(files.end(), one.files.begin(), one.files.end());
  const bool is_drafter_folder = std::ranges::any_of(models, [](const Candidate& one) {
    return one.model.is_drafter && is_directory(one.model.path);
  });
  const Selection selection = select_model(files, quant, is_drafter_folder);
  for (Candidate one : models) {
    if (selection.files.empty() || one.files.front() != selection.files.front()) continue;
    if (!selection.is_gguf) {
      one.model.load_quant = ascii_upper(quant);
      one.model.name += ":" + one.model.load_quant;
    }
    return {std::move(one)};
  }
  return found;
}

// A loose file is also known by its name with the extension, which never stands for a folder.
bool answers_to(const LocalRepository& repository, const ModelName& wanted, Closeness closeness) {
  const bool by_file =
      repository.form == LocalRepository::Form::file && closeness == Closeness::other_case;
  return fits(repository.name, wanted, closeness) ||
         (by_file && equal_ignoring_case(repository.shards.front(), wanted.repository));
}

}  // namespace

// Reads the repositories' models, and remembers what their headers showed.
class InstalledModels::Reader {
 public:
  using Choose = std::vector<Candidate> (*)(const std::vector<Candidate>&, std::string_view quant);

  explicit Reader(LogLevel complaints) : complaints_(complaints) {}

  // A name that several snapshots have is the newest one's.
  std::vector<Candidate> models_of(const LocalRepository& repository) {
    std::vector<Candidate> models;
    for (const Snapshot& snapshot : repository.snapshots()) {
      const auto add = [&](InstalledModel model, const std::vector<std::string>& files) {
        Candidate one{std::move(model), &repository,
                      whole_files(snapshot.folder, files, complaints_)};
        const auto is_same = [&](const Candidate& newer) {
          return newer.model.name == one.model.name || newer.files == one.files;
        };
        if (std::ranges::none_of(models, is_same) && complete(one, snapshot)) {
          models.push_back(std::move(one));
        }
      };
      add({.name = repository.name, .path = snapshot.folder},
          holds_drafter(snapshot.folder) ? drafter_folder_files(snapshot.files)
                                         : safetensors_files(snapshot.files));
      const std::vector<GgufModel> ggufs = gguf_models(snapshot.files);
      for (const GgufModel& gguf : ggufs) {
        add({.name = repository.name + ":" + selector(gguf, ggufs),
             .path = snapshot.folder / gguf.files.front(),
             .quant = gguf.quant,
             .is_drafter = is_drafter(gguf)},
            gguf.files);
      }
    }
    if (models.size() == 1 && repository.form != LocalRepository::Form::cached) {
      models.front().model.name = repository.name;
    }
    return models;
  }

  // What `choose` takes from the repositories that fit `name` most closely.
  std::vector<Candidate> match(std::span<const LocalRepository> all, std::string_view name,
                               Closeness loosest, Choose choose) {
    const ModelName split = split_name(name);
    for (const Closeness closeness : kAllCloseness) {
      if (closeness > loosest) break;
      // A file's own name may have a colon in it.
      for (const ModelName& wanted : {split, ModelName{split.text()}}) {
        const std::string quant =
            closeness == Closeness::like_ollama ? quant_in_name(wanted.text()) : wanted.quant;
        std::vector<Candidate> found;
        for (const LocalRepository& repository : all) {
          if (!answers_to(repository, wanted, closeness)) continue;
          std::ranges::move(choose(models_of(repository), quant), std::back_inserter(found));
        }
        if (!found.empty()) return found;
      }
    }
    return {};
  }

  // For a removal. A name whose closest fit holds no whole model must not fall to a looser fit.
  void check_closest_is_whole(std::span<const LocalRepository> all, std::string_view name) {
    const ModelName wanted = split_name(name);
    for (const Closeness closeness : kAllCloseness) {
      if (closeness == Closeness::like_ollama) return;
      const LocalRepository* without_model = nullptr;
      for (const LocalRepository& repository : all) {
        if (!answers_to(repository, wanted, closeness)) continue;
        if (!models_of(repository).empty()) return;
        without_model = &repository;
      }
      if (without_model == nullptr) continue;
      const bool is_file = without_model->form == LocalRepository::Form::file;
      fail(ErrorKind::not_found,
           "{} is no whole model, and may be an adapter or an unfinished download; to be rid of "
           "it, delete {}",
           without_model->name,
           (is_file ? without_model->folder / without_model->shards.front() : without_model->folder)
               .string());
    }
  }

 private:
  struct Verdict {
    FileStamps stamps;
    Contents contents = Contents::other;
  };

  // Fills in what the disk says. False if this is no whole model.
  bool complete(Candidate& candidate, const Snapshot& snapshot) {
    InstalledModel& model = candidate.model;
    std::vector<std::filesystem::path> paths;
    std::filesystem::file_time_type newest = std::filesystem::file_time_type::min();
    for (const std::string& file : candidate.files) {
      const std::optional<FileFacts> facts = find_facts(paths.emplace_back(snapshot.folder / file));
      if (!facts) return false;  // Another thread or process may be removing the model.
      model.bytes += facts->bytes;
      newest = std::max(newest, facts->written);
    }
    const bool is_cached = candidate.repository->form == LocalRepository::Form::cached;
    if (paths.empty()) return false;
    const Contents contents = contents_of(model, FileStamps(paths), is_cached);
    if (contents == Contents::other) return false;
    model.is_drafter = contents == Contents::drafter;
    model.modified = std::chrono::time_point_cast<std::chrono::system_clock::duration>(
        std::chrono::file_clock::to_sys(newest));
    if (model.is_drafter) return true;
    const bool is_folder = is_directory(model.path);
    model.drafter =
        is_cached ? drafter_path(snapshot.folder,
                                 pair_drafter(is_folder ? "" : candidate.files.front(),
                                              snapshot.files, Company::publisher, kDrafterMarks))
                  : find_drafter(model.path.string(), model.path, kDrafterMarks);
    if (is_folder) return true;
    if (!is_cached) {
      model.projector = find_projector(model.path.string(), model.path);
    } else if (const std::string file =
                   pair_projector(candidate.files.front(), snapshot.files, Company::publisher);
               !file.empty()) {
      model.projector = snapshot.folder / file;
    }
    return true;
  }

  // So far, the model's `is_drafter` goes by its name alone.
  Contents contents_of(const InstalledModel& model, FileStamps stamps, bool is_cached) {
    const std::filesystem::path& path = model.path;
    std::unique_lock lock(mutex_);
    const Verdict* known = verdicts_.find(path);
    if (known != nullptr && known->stamps == stamps) return known->contents;
    lock.unlock();
    const Contents verdict = read_contents(path, model.is_drafter, is_cached, complaints_);
    lock.lock();
    verdicts_.add(path, Verdict{std::move(stamps), verdict}, kVerdictBytes);
    return verdict;
  }

  static constexpr std::size_t kVerdictBytes = 1024;  // roughly

  LogLevel complaints_;
  std::mutex mutex_;
  LruCache<std::filesystem::path, Verdict> verdicts_{16384 * kVerdictBytes};
};

InstalledModels::InstalledModels(std::filesystem::path folder, LogLevel complaints)
    : folder_(std::move(folder)), reader_(std::make_shared<Reader>(complaints)) {
  if (std::error_code absent; !folder_.empty() && !is_directory(folder_, absent)) {
    fail(ErrorKind::not_found, "there is no folder of models at {}", folder_.string());
  }
}

std::vector<LocalRepository> InstalledModels::repositories() const {
  return folder_.empty() ? repositories_in_cache(cache_folder()) : repositories_in_folder(folder_);
}

std::vector<InstalledModel> InstalledModels::list() const try {
  std::vector<InstalledModel> models;
  for (const LocalRepository& repository : repositories()) {
    for (Candidate& one : reader_->models_of(repository)) models.push_back(std::move(one.model));
  }
  std::ranges::sort(models, {}, &InstalledModel::name);
  return models;
} catch (const std::filesystem::filesystem_error& error) {
  fail_in_cache(error);
}

std::optional<InstalledModel> InstalledModels::find(std::string_view name) const try {
  const std::vector<LocalRepository> all = repositories();
  const std::vector<Candidate> found = reader_->match(all, name, Closeness::like_ollama, to_load);
  if (found.size() > 1) fail_as_ambiguous(name, found);
  return found.empty() ? std::nullopt : std::optional(found.front().model);
} catch (const std::filesystem::filesystem_error& error) {
  fail_in_cache(error);
}

std::string InstalledModels::suggest(std::string_view name) const try {
  const std::vector<LocalRepository> all = repositories();
  ModelName wanted = split_name(name);
  std::vector<Candidate> found = reader_->match(all, name, Closeness::like_ollama, with_quant);
  if (found.empty()) {
    std::vector<std::string_view> spellings;
    for (const LocalRepository& repository : all) {
      spellings.insert(spellings.end(), {repository.name, short_name(repository.name)});
    }
    const std::string_view closest = closest_spelling(wanted.repository, spellings);
    const auto every = [](const std::vector<Candidate>& models, std::string_view) {
      return models;
    };
    found = reader_->match(all, closest.empty() ? wanted.repository : closest,
                           Closeness::like_ollama, every);
  }
  return found.empty() ? "" : fmt::format("{}", fmt::join(names_of(found), " or "));
} catch (const std::filesystem::filesystem_error& error) {
  fail_in_cache(error);
}

void InstalledModels::fail_as_unknown(std::string_view name) const {
  const std::string similar = suggest(name);
  fail(ErrorKind::not_found, "no installed model is named '{}'{}", name,
       similar.empty() ? "" : "; did you mean " + similar + "?");
}

InstalledModel InstalledModels::get(std::string_view name) const {
  std::optional<InstalledModel> model = find(name);
  if (!model) fail_as_unknown(name);
  return std::move(*model);
}

InstalledModel InstalledModels::remove(std::string_view name) const try {
  // This is what NAME:$QUANT gives when the variable is unset.
  if (name.ends_with(':')) {
    fail(ErrorKind::invalid_argument, "'{}' has no quantisation after its colon", name);
  }
  const std::vector<LocalRepository> all = repositories();
  reader_->check_closest_is_whole(all, name);
  const std::vector<Candidate> found =
      reader_->match(all, name, Closeness::without_gguf, with_quant);
  if (found.size() > 1) fail_as_ambiguous(name, found);
  if (found.empty()) fail_as_unknown(name);
  const Candidate& doomed = found.front();
  std::vector<Candidate> models = reader_->models_of(*doomed.repository);
  // The cache's drafters came with their model, and go with it.
  if (doomed.repository->form == LocalRepository::Form::cached && !doomed.model.is_drafter) {
    std::erase_if(models, [](const Candidate& one) {
      return one.model.is_drafter && is_drafter_file(one.files.front());
    });
  }
  const bool is_last = models.size() == 1;
  delete_model(*doomed.repository, doomed.files, is_last, all);
  return doomed.model;
} catch (const std::filesystem::filesystem_error& error) {
  fail_in_cache(error);
}

}  // namespace lockstep::hub
