#include "runners/llama/model_file.h"

#include <algorithm>
#include <regex>

#include "base/error.h"
#include "base/hash.h"
#include "base/strings.h"
#include "formats/gguf.h"
#include "os/file.h"
#include "os/temporary_folder.h"
#include "runners/llama/context.h"
#include "runners/llama/footprint.h"

namespace lockstep::llama {
namespace {

/// From a description such as "llama 8B Q4_K - Medium" or "mamba 0.1B IQ2_XS - 2.3125 bpw".
std::string quant_of(const llama_model& model) {
  char description[256] = {};
  LLAMA_CALL(llama_model_desc)(&model, description, sizeof(description));
  static const std::regex type(R"( ((?:I?Q|TQ|B?F|\w\wFP)\d\w*)(?: - ([SML]))?)");
  std::cmatch match;
  if (!std::regex_search(description, match, type)) return "unknown";
  return match[2].matched ? fmt::format("{}_{}", match.str(1), match.str(2)) : match.str(1);
}

/// Options at their defaults leave the hash as it is.
std::uint64_t hash_rope(const RopeOptions& rope, std::uint64_t hash) {
  if (rope == RopeOptions()) return hash;
  return hash_text(
      fmt::format("{} {} {} {} {} {} {} {} {}", rope.scaling, rope.scale, rope.freq_scale,
                  rope.freq_base, rope.yarn_orig_ctx, rope.yarn_ext_factor, rope.yarn_attn_factor,
                  rope.yarn_beta_fast, rope.yarn_beta_slow),
      hash);
}

class LlamaFile final : public CheckedFile {
 public:
  LlamaFile(std::filesystem::path path, const formats::Metadata& metadata)
      : path_(std::move(path)), stamps_(shards_of(path_)), tensors_(list_tensors(path_)) {
    for (const std::filesystem::path& shard : shards_of(path_)) {
      header_.facts.file_bytes += File(shard).size();
    }
    if (tensors_.empty()) {
      fail(ErrorKind::invalid_file, "{} holds no weights; it may be a vocabulary alone",
           path_.string());
    }
    read_header(dry_run({}).model(), metadata);
  }

  const Header& header() const override { return header_; }

  Footprint footprint(const Settings& settings) override {
    const DryRun& run = dry_run(settings.placement);
    return run.footprint(header_.generates ? context_params(run.model(), settings)
                                           : encoder_params(settings, LLAMA_POOLING_TYPE_NONE,
                                                            settings.max_step_tokens));
  }

  Loaded load(const Settings& settings) override {
    // libllama would read past the end of the table.
    if (has_tensor("position_embd") && settings.context_length > header_.facts.trained_context) {
      fail(ErrorKind::invalid_argument, "the context size is {}; expected 1 to {}",
           settings.context_length, header_.facts.trained_context);
    }
    const std::shared_ptr<llama_model> model = read_weights(settings);
    // LongRoPE's rotations, and so the saved keys, depend on the size of the whole cache.
    const bool long_rope = has_tensor("rope_factors_long") &&
                           context_params(*model, settings).n_ctx > short_rope_context_;
    const std::uint64_t digest = hash_files(0);
    Loaded loaded =
        make_runner(model, settings, hash_rope(settings.rope, long_rope ? hash_files(1) : digest));
    loaded.digest = digest;
    return loaded;
  }

  Encoders load_encoders(const Settings& settings) override {
    const std::shared_ptr<llama_model> model = read_weights(settings);
    Encoders encoders{make_encoder(model, settings, LLAMA_POOLING_TYPE_NONE, header_.facts.width)};
    if (header_.pooling.value_or(Pooling::none) != Pooling::none) {
      encoders.pooled =
          make_encoder(model, settings, static_cast<enum llama_pooling_type>(*header_.pooling),
                       header_.pooled_width);
    }
    encoders.digest = hash_files(0);
    return encoders;
  }

 private:
  bool has_tensor(std::string_view part) const {
    return std::ranges::any_of(tensors_, [&](const StoredTensor& tensor) {
      return tensor.name.find(part) != std::string::npos;
    });
  }

  const DryRun& dry_run(const Placement& placement) {
    if (!dry_run_ || dry_run_->placement() != placement) {
      dry_run_.emplace(path_, tensors_, placement);
    }
    return *dry_run_;
  }

  std::shared_ptr<llama_model> read_weights(const Settings& settings) {
    dry_run_.reset();
    // Under YaRN libllama discards a context's yarn_attn_factor, but it does apply this key.
    std::optional<KeyOverride> changed;
    if (const float factor = settings.rope.yarn_attn_factor; factor >= 0) {
      changed = {rope_magnitude_.key, rope_magnitude_.value * factor};
    }
    return read_model(path_, Reading::weights, settings, changed);
  }

  /// Call it after read_weights(). It throws unless the header, the weights and the hash all come
  /// from the same bytes.
  std::uint64_t hash_files(std::uint64_t hash) const {
    for (const std::filesystem::path& shard : shards_of(path_)) hash = hash_file(shard, hash);
    stamps_.check_unchanged();
    return hash;
  }

  void read_header(llama_model& model, const formats::Metadata& metadata) {
    ModelFacts& facts = header_.facts;
    facts.path = path_;
    facts.architecture = metadata.get<std::string>("general.architecture");
    facts.quant = quant_of(model);
    facts.runner = "llama";
    facts.parameters = LLAMA_CALL(llama_model_n_params)(&model);
    facts.layers = LLAMA_CALL(llama_model_n_layer)(&model);
    facts.width = LLAMA_CALL(llama_model_n_embd_out)(&model);
    facts.vocabulary_size =
        LLAMA_CALL(llama_vocab_n_tokens)(LLAMA_CALL(llama_model_get_vocab)(&model));
    facts.trained_context = std::min(LLAMA_CALL(llama_model_n_ctx_train)(&model), kMaxCells);
    if (facts.trained_context < 1 || facts.vocabulary_size < 1) {
      fail(ErrorKind::invalid_file, "{} has a context of {} and a vocabulary of {}", path_.string(),
           facts.trained_context, facts.vocabulary_size);
    }
    const bool has_decoder = LLAMA_CALL(llama_model_has_decoder)(&model);
    if (LLAMA_CALL(llama_model_is_diffusion)(&model) ||
        (has_decoder && LLAMA_CALL(llama_model_has_encoder)(&model))) {
      fail(ErrorKind::unsupported,
           "{} is an encoder-decoder or diffusion model ({}), which neither runner supports",
           path_.string(), facts.architecture);
    }
    header_.has_experts = has_tensor("exps");

    const auto key = [&](const char* name) { return facts.architecture + name; };
    short_rope_context_ = metadata.find<int>(key(".rope.scaling.original_context_length"))
                              .value_or(facts.trained_context);
    rope_magnitude_.key = key(".rope.scaling.attn_factor");
    rope_magnitude_.value = metadata.find<float>(rope_magnitude_.key).value_or(1);
    const int pooling = metadata.find<int>(key(".pooling_type")).value_or(-1);
    if (pooling >= 0 && pooling <= LLAMA_POOLING_TYPE_RANK) {
      header_.pooling = static_cast<Pooling>(pooling);
    } else if (has_tensor("cls.output.weight")) {
      header_.pooling = Pooling::rank;
    }
    const bool scores = header_.pooling == Pooling::rank;
    header_.pooled_width = scores ? LLAMA_CALL(llama_model_n_cls_out)(&model) : facts.width;
    header_.generates = has_decoder && !scores &&
                        metadata.find<bool>(key(".attention.causal")).value_or(true) &&
                        keeps_state(model);
  }

  static bool keeps_state(llama_model& model) {
    const Watch watch(Watch::Mode::probing);
    const Owned<llama_context> context =
        make_context(model, context_params(model, {.context_length = 1, .parallel = 1}));
    return LLAMA_CALL(llama_get_memory)(context.get()) != nullptr;
  }

  std::filesystem::path path_;
  FileStamps stamps_;
  std::vector<StoredTensor> tensors_;
  Header header_;
  std::uint32_t short_rope_context_ = 0;
  KeyOverride rope_magnitude_;     // as the file has it
  std::optional<DryRun> dry_run_;  // the last, since fitting tries many contexts with each
};

}  // namespace

// libllama does not list its architectures, so it is given a file that holds only the name. It
// refuses that in any case, and the reason tells.
bool libllama_has_architecture(std::string_view name) {
  try {
    require_library();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::out_of_memory) throw;
    return false;
  }
  TemporaryFolder folder;
  const std::filesystem::path& path = folder.file("name.gguf");
  formats::Metadata metadata;
  metadata.set("general.architecture", name);
  formats::write_gguf(path, metadata, {});
  try {
    read_model(path, Reading::vocabulary, {});
  } catch (const Error& error) {
    return !contains(error.what(), "unknown model architecture");
  }
  return true;
}

std::unique_ptr<CheckedFile> open_model(const std::filesystem::path& path,
                                        const formats::Metadata& metadata) {
  return std::make_unique<LlamaFile>(path, metadata);
}

}  // namespace lockstep::llama
