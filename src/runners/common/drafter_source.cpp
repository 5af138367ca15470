#include "runners/common/drafter_source.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "hub/drafters.h"
#include "model/drafters/drafter_file.h"
#include "model/drafters/separate_head.h"

namespace lockstep::runners {
namespace {

/// A drafter takes at least one of this many parts of its files' size in memory, as when F32
/// weights become 4-bit.
constexpr std::uint64_t kMostDrafterShrinkage = 8;
/// A drafter that was only found may cost a fitted context one of this many parts.
constexpr int kContextSharesPerDrafter = 4;

/// The header of a GGUF file or of its start, unless it is one that the native runner cannot read.
std::optional<model::ModelFile> find_gguf_header(const std::filesystem::path& path) try {
  return formats::read_gguf_start(path);
} catch (const Error& error) {
  if (error.kind() == ErrorKind::out_of_memory) throw;
  return std::nullopt;
}

/// `part` is what hub::LocateOptions::preview gets, of the drafter that the user knows as `name`.
void preview_drafter(std::string_view name, const std::filesystem::path& part,
                     const EngineOptions& options, const Source& target) {
  refuse_if_unsupported(name, part, nullptr);
  try {
    if (is_directory(part)) {
      return model::check_drafter_settings(part, target.blueprint, options.model);
    }
    const std::optional<model::ModelFile> file = find_gguf_header(part);
    if (!file) return;
    if (!model::drafter_kind(file->metadata).empty()) {
      model::describe_drafter(*file, target.blueprint, options.model);
    } else if (model::is_lone_draft_head(*file)) {
      model::ModelFile joined = target.file;
      model::attach_draft_head(*file, joined);
    }
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::out_of_memory) throw;
    // Any other error may only mean that the weights are not there yet.
    if (error.kind() != ErrorKind::invalid_argument && error.kind() != ErrorKind::unsupported) {
      return;
    }
    refuse_before_weights(error.kind(), error.what(), name, part);
  }
}

/// The kinds that would serve the options' drafting, from the most wanted.
std::vector<std::string_view> wanted_marks(const EngineOptions& options, const Source& target) {
  std::vector<std::string_view> marks;
  for (const std::string_view mark : hub::kDrafterMarks) {
    const bool is_wanted =
        mark == "mtp" ? !target.blueprint.draft_head : options.defaults.draft != DraftMode::mtp;
    if (is_wanted) marks.push_back(mark);
  }
  return marks;
}

/// The context that a drafter that was only found must leave of a fitted one.
int least_context_beside(const MemoryPlan& alone) {
  return alone.context_length - alone.context_length / kContextSharesPerDrafter;
}

/// About what a plan leaves for a drafter, with what a fitted context may give up.
std::uint64_t room_beside(const MemoryPlan& alone, const EngineOptions& options) {
  // Unless it is bounded, a cache of experts has taken all that was left.
  if (!alone.fits() || (alone.expert_bytes > 0 && !options.expert_cache_bytes)) return 0;
  const std::uint64_t unplanned = alone.available_bytes - alone.margin_bytes - alone.total_bytes();
  if (options.context_length != 0) return unplanned;
  const int least = std::max(least_context_beside(alone), options.fit_min_context);
  const int spare_tokens = std::max(alone.context_length - least, 0);
  return unplanned + alone.context_bytes / alone.context_length * spare_tokens;
}

/// Whether `part`, as hub::LocateOptions::preview gets it, is known to be no drafter of any kind.
bool is_no_drafter(const std::filesystem::path& part) {
  if (is_directory(part)) return !hub::holds_drafter(part);
  const std::optional<model::ModelFile> file = find_gguf_header(part);
  return file && hub::is_whole_model(*file);
}

std::string unknown_kind_text(std::string_view name) {
  return fmt::format("{} is no kind of drafter that Lockstep knows", name);
}

}  // namespace

DrafterSource::DrafterSource(const hub::ModelLocation& location, std::string_view quant)
    : path(location.path), file(open_located(location, quant)) {
  if (!model::drafter_kind(file.metadata).empty()) {
    form = Form::trained;
  } else if (model::is_lone_draft_head(file)) {
    form = Form::lone_head;
    // Its copies of the embedding and the output head are not used, so they need no hashes.
    std::erase_if(file.tensors,
                  [](const formats::Tensor& tensor) { return !tensor.name.starts_with("blk."); });
  }
  fingerprint = std::make_shared<model::Fingerprint>(file);
}

void DrafterSource::note(ModelFacts& facts) const {
  facts.drafter = path;
  facts.drafter_kind = form == Form::trained     ? model::drafter_kind(file.metadata)
                       : form == Form::lone_head ? "MTP head"
                                                 : kDraftModelKind;
  facts.drafter_quant = model::quant_name(file);
}

bool finds_drafter(const EngineOptions& options) {
  const DraftMode mode = options.defaults.draft;
  return options.draft_model.empty() && options.drafter_auto &&
         (mode == DraftMode::automatic || mode == DraftMode::model || mode == DraftMode::mtp);
}

DrafterSource read_named_drafter(const EngineOptions& options, const Source& target) {
  hub::LocateOptions search = locate_options({.on_progress = options.on_progress});
  search.drafter = true;
  search.preview = [&](const std::filesystem::path& part) {
    preview_drafter(options.draft_model, part, options, target);
  };
  return {hub::locate_model(options.draft_model, search), options.draft_quant};
}

void require_draft_model(const EngineOptions& options, OtherRunner runner) {
  const auto refuse_others = [&](const std::filesystem::path& part) {
    const auto file = is_directory(part) ? std::nullopt : find_gguf_header(part);
    const bool is_lone_head =
        file ? model::is_lone_draft_head(*file) : model::is_separate_head(part);
    const bool is_trained =
        file ? !model::drafter_kind(file->metadata).empty() : hub::holds_drafter(part);
    if (!is_lone_head && !is_trained) return;
    fail(ErrorKind::unsupported,
         "{} is {}, which only the native runner runs, and the model or its options need another; "
         "leave out -md, or give it a smaller model",
         options.draft_model, is_trained ? "a trained drafter" : "an MTP head");
  };
  hub::LocateOptions search = locate_options({.on_progress = options.on_progress});
  search.drafter = true;
  search.preview = [&](const std::filesystem::path& part) {
    refuse_others(part);
    refuse_if_unsupported(options.draft_model, part, runner);
  };
  refuse_others(hub::locate_model(options.draft_model, search).path);
}

std::optional<DrafterSource> read_own_drafter(const EngineOptions& options, const Source& target,
                                              const MemoryPlan& alone) {
  const std::vector<std::string_view> marks = wanted_marks(options, target);
  // In this order, a download that another process finishes meanwhile is not missed.
  const std::string name = hub::unfetched_drafter(options.model, target.path, marks);
  std::filesystem::path path = hub::find_drafter(options.model, target.path, marks);
  if (path.empty()) {
    if (name.empty()) return std::nullopt;
    const std::uint64_t room = room_beside(alone, options);
    if (room == 0) {
      fail(ErrorKind::out_of_memory,
           "there is no room for {} beside a context of {} tokens, so it was not downloaded; lower "
           "-c or --fit-target",
           name, alone.context_length);
    }
    hub::LocateOptions search = locate_options({.on_progress = options.on_progress});
    search.preview = [&](const std::filesystem::path& part) {
      preview_drafter(name, part, options, target);
      if (!is_no_drafter(part)) return;
      refuse_before_weights(ErrorKind::unsupported, unknown_kind_text(name), name, part);
    };
    const std::uint64_t most_bytes = std::min(room, UINT64_MAX / kMostDrafterShrinkage);
    path = hub::fetch_drafter(options.model, target.path, marks, most_bytes * kMostDrafterShrinkage,
                              search);
    if (path.empty()) return std::nullopt;
  }
  DrafterSource found({.path = path}, options.draft_quant);
  if (found.form == DrafterSource::Form::draft_model) {
    fail(ErrorKind::unsupported, "{}", unknown_kind_text(path.string()));
  }
  return found;
}

void check_room_for_drafter(const MemoryPlan& with, const MemoryPlan& alone) {
  if (with.expert_bytes > alone.expert_bytes ||
      with.expert_cache_bytes < alone.expert_cache_bytes) {
    fail(ErrorKind::out_of_memory, "it would send experts to the disk; insist on it with -md");
  }
  if (!with.fits()) {
    fail(ErrorKind::out_of_memory,
         "there is no room for it in memory; lower -c or --fit-target, or insist on it with -md");
  }
  if (with.context_length < least_context_beside(alone)) {
    fail(ErrorKind::out_of_memory,
         "it would shorten the context from {} tokens; -c {} makes room for it",
         alone.context_length, with.context_length);
  }
}

std::optional<std::string> why_drafter_fails(const std::function<void()>& step) try {
  step();
  return std::nullopt;
} catch (const Error& error) {
  if (error.kind() == ErrorKind::cancelled) throw;
  return error.what();
} catch (const std::filesystem::filesystem_error& error) {
  return error.what();
}

void do_without_drafter(ModelFacts& facts, std::string_view reason) {
  notify(LogLevel::warning, "the model's drafter is not used (--no-drafter skips it): {}", reason);
  facts.drafter.clear();
  facts.drafter_kind.clear();
  facts.drafter_quant.clear();
  facts.why_no_drafter = reason;
}

}  // namespace lockstep::runners
