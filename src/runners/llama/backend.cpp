#include "runners/llama/backend.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"
#include "formats/unknown_key.h"
#include "model/import/key_check.h"
#include "model/rope_options.h"
#include "runners/common/drafter_source.h"
#include "runners/common/projector_source.h"
#include "runners/llama/device_fit.h"
#include "runners/llama/media/projector.h"

namespace lockstep::llama {
namespace {

// libllama keeps a vocabulary of its own, in strings and maps.
constexpr std::uint64_t kLlamaBytesPerToken = 500;

Settings llama_settings(const EngineOptions& options, const Placement& placement,
                        int context_length) {
  const runners::StepOptions limits(options);
  return {.placement = placement,
          .context_length = context_length,
          .parallel = options.parallel,
          .max_step_tokens = limits.max_tokens,
          .max_step_outputs = limits.max_outputs,
          .threads = options.threads,
          .key_type = limits.key_type,
          .value_type = limits.value_type,
          .rope = options.rope};
}

/// A draft model is small, so it goes to the GPUs whole if any of the target does.
Settings draft_settings(const Settings& target, const Source& draft, const EngineOptions& options) {
  return {.placement = {.devices = target.placement.devices,
                        .gpu_layers = target.placement.gpu_layers == 0 ? 0 : -1,
                        .split = target.placement.split},
          .context_length = std::min(
              {options.draft_context_length, draft.facts.trained_context, target.context_length}),
          .parallel = target.parallel,
          .threads = target.threads,
          .shared_cores = target.shared_cores};
}

void add_footprint(Footprint& total, Footprint more) {
  for (int device = Footprint::kHost; device < std::ssize(total.devices); ++device) {
    total.on(device).model += more.on(device).model;
    total.on(device).context += more.on(device).context;
    total.on(device).compute += more.on(device).compute;
  }
}

/// libmtmd takes the first GPU.
bool offloads_projector(const EngineOptions& options, const Placement& placement) {
  return options.mmproj_offload && !placement.devices.empty();
}

void check_generates(const Source& source) {
  if (source.file->header().generates) return;
  fail(ErrorKind::unsupported,
       "a {} model cannot generate text; it is an encoder, for embeddings and reranking",
       source.facts.architecture);
}

/// Keeps one passage's NaN from the others in its pass. After an Overflow, it reads each passage
/// again alone, and only one that overflows by itself gets NaN for its states.
class IsolatingReader final : public model::PassageReader {
 public:
  IsolatingReader(std::unique_ptr<model::PassageReader> reader, std::size_t width,
                  std::size_t max_step_tokens)
      : reader_(std::move(reader)), width_(width), max_step_tokens_(max_step_tokens) {}

  bool is_causal() const override { return reader_->is_causal(); }

  model::HiddenStates read(std::span<model::Piece> pieces) override {
    const auto lost_state = [](const model::Piece& piece) {
      return piece.tokens.begin > 0 && !piece.state;
    };
    try {
      if (std::ranges::none_of(pieces, lost_state)) return reader_->read(pieces);
    } catch (const Overflow&) {
      return read_each_alone(pieces);
    }
    return read_each_alone(pieces);
  }

 private:
  model::HiddenStates read_each_alone(std::span<model::Piece> pieces) {
    states_.clear();
    for (model::Piece& piece : pieces) {
      const std::size_t size = piece.wanted.size() * width_;
      try {
        read_earlier_tokens(piece);
        const model::HiddenStates states = reader_->read({&piece, 1});
        states_.insert(states_.end(), states.values, states.values + size);
      } catch (const Overflow&) {
        piece.state = {};
        states_.insert(states_.end(), size, std::numeric_limits<float>::quiet_NaN());
      }
    }
    return {states_.data(), width_};
  }

  /// Makes the piece's state anew.
  void read_earlier_tokens(model::Piece& piece) {
    model::Piece earlier{.passage = piece.passage};
    while (earlier.tokens.end < piece.tokens.begin) {
      const std::size_t begin = earlier.tokens.end;
      earlier.tokens = {begin, std::min(begin + max_step_tokens_, piece.tokens.begin)};
      reader_->read({&earlier, 1});
    }
    piece.state = std::move(earlier.state);
  }

  std::unique_ptr<model::PassageReader> reader_;
  std::size_t width_;
  std::size_t max_step_tokens_;
  std::vector<float> states_;
};

class LlamaBackend final : public runners::Backend {
 public:
  explicit LlamaBackend(EngineOptions options)
      : options_(std::move(options)),
        resources_(runners::resources_for(options_)),
        source_(options_.model, options_.quant, options_.on_progress,
                runners::finds_projector(options_)) {
    options_.threads = resources_->threads();
    if (!options_.rope.longrope.empty()) {
      fail(ErrorKind::unsupported,
           "longrope needs the native runner; libllama chooses by the size of its cache");
    }
    source_.facts.trained_context = std::min(
        model::context_under(options_.rope, source_.metadata, source_.facts.trained_context),
        kMaxCells);
  }

  const formats::Metadata& metadata() const override { return source_.metadata; }
  tokenizer::Tokenizer read_tokenizer() const override { return source_.read_tokenizer(); }

  std::optional<tokenizer::Tokenizer> open_draft() override {
    runners::require_draft_model(options_, libllama_has_architecture);
    draft_.emplace(options_.draft_model, options_.draft_quant, options_.on_progress);
    check_generates(*draft_);
    return draft_->read_tokenizer();
  }

  const ModelInfo& info() override {
    if (info_) return *info_;
    ModelFacts facts = source_.facts;
    if (draft_) {
      facts.drafter = draft_->facts.path;
      facts.drafter_kind = runners::kDraftModelKind;
      facts.drafter_quant = draft_->facts.quant;
    }
    std::uint64_t projector_bytes = 0;
    runners::try_projector(options_, facts, [&] { projector_bytes = open_projector(facts); });
    DeviceFit fitted = fit(projector_bytes);
    if (projector_bytes > 0 && runners::is_crowded_out(
                                   options_, fitted.plan, [&] { return fit(0).plan; }, facts)) {
      projector_bytes = 0;
      fitted = fit(0);
    }
    // Each trial is a dry run of libllama, so there are none when the whole context fits already.
    fitted.plan.largest_context_q4_0 = fitted.plan.largest_context == facts.trained_context
                                           ? facts.trained_context
                                           : runners::largest_four_bit_context(options_, [&] {
                                               return fit(projector_bytes).plan;
                                             });
    placement_ = std::move(fitted.placement);
    info_ = {std::move(facts), std::move(fitted.plan)};
    return *info_;
  }

  runners::Runners load() override {
    check_generates(source_);
    runners::Runners result;
    const Settings settings = start_load(result);
    Loaded loaded = source_.file->load(settings);
    result.target = std::move(loaded.runner);
    result.max_sequences = loaded.slots;
    result.digest = loaded.digest;
    if (draft_)
      result.draft = draft_->file->load(draft_settings(settings, *draft_, options_)).runner;
    if (info_->facts.projector.empty()) return result;
    runners::try_projector(options_, info_->facts, [&] {
      result.projector =
          load_projector(loaded.model, {.path = projector_path_,
                                        .threads = settings.threads,
                                        .offload = offloads_projector(options_, settings.placement),
                                        .image_min_tokens = options_.image_min_tokens,
                                        .image_max_tokens = options_.image_max_tokens,
                                        .max_joint_rows = options_.batch_size,
                                        .cache_bytes = options_.media_cache_bytes});
    });
    if (!result.projector) return result;
    // State that was saved without a projector must still load once one lies beside the model.
    result.target = model::with_media(std::move(result.target), runners::finds_projector(options_));
    return result;
  }

  runners::EmbeddingFacts embedding_facts(const tokenizer::Tokenizer& /*tokenizer*/) override {
    const Header& header = source_.file->header();
    runners::EmbeddingFacts found;
    found.facts = source_.facts;
    found.is_encoder = !header.generates;
    found.pooling = header.pooling;
    found.labels = header.pooled_width;
    // libllama ends the scoring head of these architectures, and of no other, with a softmax.
    found.scores_are_probabilities =
        found.facts.architecture == "qwen3" || found.facts.architecture == "qwen3vl";
    if (header.pooling != Pooling::rank) found.why_no_scores = "has no scoring head";
    return found;
  }

  runners::Readers load_readers(int context_length) override {
    const Header& header = source_.file->header();
    // A decoder's context takes its memory at once, so it is fitted unless it is given.
    if (options_.context_length != 0 || !header.generates) options_.context_length = context_length;
    runners::Readers readers;
    Settings settings = start_load(readers);
    settings.hidden_states = true;
    settings.max_step_outputs = settings.max_step_tokens;
    readers.context_length = settings.context_length;
    readers.pooled_width = header.pooled_width;
    Encoders loaded;
    if (header.generates) {
      Loaded decoder = source_.file->load(settings);
      loaded.states = model::make_passage_reader(std::move(decoder.runner));
      loaded.digest = decoder.digest;
    } else {
      loaded = source_.file->load_encoders(settings);
    }
    const auto isolated = [&](std::unique_ptr<model::PassageReader>& reader, int width) {
      return std::make_unique<IsolatingReader>(std::move(reader), width, settings.max_step_tokens);
    };
    readers.states = isolated(loaded.states, header.facts.width);
    if (loaded.pooled) readers.pooled = isolated(loaded.pooled, header.pooled_width);
    readers.digest = loaded.digest;
    return readers;
  }

 private:
  /// Returns the bytes of its file, or 0 if there is none. libmtmd reads no folder.
  std::uint64_t open_projector(ModelFacts& facts) {
    const auto found = runners::read_projector(options_, facts.path, facts.quant);
    if (!found) return 0;
    projector_path_ = found->path;
    if (is_directory(found->path)) {
      converted_projector_ = std::make_unique<TemporaryFolder>();
      projector_path_ = converted_projector_->file("mmproj.gguf");
      runners::write_model_file(found->file, projector_path_, 0, options_.on_progress);
    }
    const std::uint64_t bytes = inspect_projector(projector_path_).file_bytes;
    runners::note_projector(*found, facts);
    return bytes;
  }

  DeviceFit fit(std::uint64_t projector_bytes) const {
    std::vector<DeviceMemory> gpus = find_gpus(options_.offload.devices);
    if (gpus.empty()) runners::warn_of_no_gpu(options_.offload, "libllama finds no GPU");
    const auto footprint = [&](const Placement& placement, int context_length) {
      const Settings settings = llama_settings(options_, placement, context_length);
      Footprint total = source_.file->footprint(settings);
      if (draft_)
        add_footprint(total, draft_->file->footprint(draft_settings(settings, *draft_, options_)));
      total.on(offloads_projector(options_, placement) ? 0 : Footprint::kHost).model +=
          projector_bytes;
      return total;
    };
    const ModelFacts& facts = source_.facts;
    const DeviceDemand demand{.footprint = footprint,
                              .other_bytes = runners::program_bytes(facts.vocabulary_size) +
                                             kLlamaBytesPerToken * facts.vocabulary_size,
                              .trained_context = facts.trained_context,
                              .has_experts = source_.file->header().has_experts};
    return fit_devices(demand, options_, std::move(gpus), resources_->memory().available_bytes());
  }

  /// Reserves the plan's memory, and returns the settings to load with.
  Settings start_load(runners::LoadedModel& loaded) {
    const MemoryPlan& plan = info().memory;
    loaded.memory =
        resources_->memory().reserve(plan, runners::MemoryBudget::Context::taken_at_once);
    loaded.threads = options_.threads;
    source_.metadata = {};
    std::uint64_t weights = plan.model_bytes;
    for (const DeviceMemory& gpu : plan.devices) {
      notify(gpu.total_bytes() > gpu.available_bytes ? LogLevel::warning : LogLevel::info,
             "{} ({}) gets {} layers, and needs {} MiB of the {} MiB that it has free", gpu.name,
             gpu.description, gpu.layers, gpu.total_bytes() / kMiB, gpu.available_bytes / kMiB);
      weights += gpu.model_bytes;
    }
    Settings settings = llama_settings(options_, placement_, plan.context_length);
    settings.on_progress = runners::load_reporter(options_.on_progress, options_.model, weights);
    if (weights == plan.model_bytes) settings.shared_cores = resources_->pool();
    return settings;
  }

  EngineOptions options_;
  std::shared_ptr<runners::Resources> resources_;
  Source source_;
  std::optional<Source> draft_;
  std::unique_ptr<TemporaryFolder> converted_projector_;
  std::filesystem::path projector_path_;
  Placement placement_;
  std::optional<ModelInfo> info_;
};

}  // namespace

std::unique_ptr<runners::Backend> open_backend(const EngineOptions& options) {
  return std::make_unique<LlamaBackend>(options);
}

tokenizer::Tokenizer read_gguf_tokenizer(const std::filesystem::path& path,
                                         const formats::Metadata& metadata,
                                         std::span<const formats::Tensor> tensors) {
  const auto embedding = std::ranges::find(tensors, "token_embd.weight", &formats::Tensor::name);
  const std::size_t rows = embedding != tensors.end() ? embedding->rows() : 0;
  std::string reason;
  try {
    return tokenizer::Tokenizer::from_gguf(metadata, rows);
  } catch (const formats::UnknownKey&) {
    throw;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    reason = error.what();
  }
  try {
    tokenizer::Tokenizer tokenizer = read_tokenizer(path, metadata);
    notify(LogLevel::info, "using libllama's tokenizer. {}", reason);
    return tokenizer;
  } catch (const Error& error) {
    fail(ErrorKind::unsupported, "{}. That needs libllama, but {}", reason, error.what());
  }
}

Source::Source(std::string_view model, std::string_view quant, const ProgressHandler& on_progress,
               bool fetches_projector) {
  require_library();
  const hub::ModelLocation location =
      runners::locate(model, {.on_progress = on_progress, .mmproj_auto = fetches_projector},
                      libllama_has_architecture);
  gguf = location.path;
  if (std::filesystem::is_directory(gguf) ||
      !(quant.empty() || equal_ignoring_case(quant, "none"))) {
    notify(LogLevel::info, "converting {} for libllama; `lockstep convert` does that once", model);
    converted = std::make_unique<TemporaryFolder>();
    gguf = converted->file("model.gguf");
    try {
      runners::Source(model, quant, on_progress).convert(gguf, 0, on_progress);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unsupported) throw;
      fail(error.kind(),
           "libllama takes a GGUF file as it is, and Lockstep cannot convert this: {}",
           error.what());
    }
  }
  metadata = formats::read_gguf_metadata(gguf);
  model::check_keys_for_libllama(metadata);
  file = open_model(gguf, metadata);
  facts = file->header().facts;
  facts.name = model;
  facts.path = location.path;
}

tokenizer::Tokenizer Source::read_tokenizer() const { return read_gguf_tokenizer(gguf, metadata); }

}  // namespace lockstep::llama
