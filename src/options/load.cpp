// The rows for loading a model, for embedding and reranking with it, and for its files.

#include <climits>

#include "base/spelling.h"
#include "kernels/kernels.h"
#include "model/model_file.h"
#include "options/tables.h"
#include "os/thread_pool.h"

namespace lockstep::options {
namespace {

constexpr double kMaxCheckpointSpacing = 1 << 27;  // so that a position plus this fits an int
constexpr double kMaxImageTokens = 1 << 18;        // libmtmd counts their pixels in an int

// The order of Pooling.
std::vector<std::string_view> pooling_names() {
  return {"none", "mean", "cls", "last", "rank", "max"};
}

template <class Options>
void parse_isa(std::string_view text, Options& options) {
  std::vector<std::string_view> available{"auto"};
  for (const kernels::Kernels* set : kernels::available_kernels()) available.push_back(set->name);
  options.isa = parse_choice(text, available);
}

template <class Options>
void parse_gpu_layers(std::string_view text, Options& options) {
  std::optional<int>& layers = options.offload.gpu_layers;
  if (parse_integer(text)) {
    layers = static_cast<int>(parse_integer(text, -1, INT_MAX));
  } else {
    layers = parse_choice(text, {"all", "auto"}) == "all" ? std::optional(-1) : std::nullopt;
  }
}

template <class Options>
void parse_tensor_split(std::string_view list, Options& options) {
  options.offload.tensor_split.clear();
  for (const std::string& item : split_list(list, ",/")) {
    const std::optional<double> share = parse_real(item);
    if (!share || !(*share >= 0)) {
      fail(ErrorKind::invalid_argument, "a share is '{}'; expected a number from 0 up", item);
    }
    options.offload.tensor_split.push_back(static_cast<float>(*share));
  }
}

void parse_fit_target(std::string_view list, EngineOptions& options) {
  std::vector<std::uint64_t>& margins = options.offload.device_margin_bytes;
  margins.clear();
  for (const std::string& item : split_list(list)) margins.push_back(parse_mebibytes(item));
  options.fit_margin_bytes = margins.front();
}

void parse_max_checkpoints(std::string_view text, EngineOptions& options) {
  const auto count = static_cast<int>(parse_integer(text, INT_MIN, INT_MAX));
  options.max_checkpoints = count < 0 ? EngineOptions().max_checkpoints : count;
}

// clang-format off

template <class Options>
Row<Options> quant_row() {
  return {"quant", &Options::quant,
          "The quantisation to apply. Unset is a GGUF file as it is, and a folder at Q8_0.",
          {.choices = model::quant_names(), .flags = "--quant", .effect = Effect::tokens}};
}

template <class Options>
Row<Options> lora_row(std::string_view help) {
  return {"lora", &Options::lora, help,
          {.range = {0, kMaxAdapters}, .flags = "--lora --lora-scaled",
           .value_name = "PATH[:SCALE],...", .form = TextForm::path, .effect = Effect::request}};
}

template <class Options>
Row<Options> threads_row() {
  return {"threads", &Options::threads, "The most threads to compute on. 0 is every core.",
          {.range = {0, ThreadPool::kMaxThreads}, .flags = "-t --threads"}};
}

/// The rows that an engine and an embedder share.
template <class O>
Table<O> model_rows() {
  Table<O> rows;
  rows.add("Runner", Effect::speed, {
    {"runner", &O::runner, "Unset is native wherever it can be. llama is libllama, which is not exact.",
     {.choices = {"auto", "native", "llama", "cuda"}, .flags = "--runner",
      .effect = Effect::tokens}},
    {"gpu_layers", {&O::offload, &Offload::gpu_layers},
     "Layers that libllama puts on GPUs. -1 is all, and unset is as many as fit. The flag also "
     "takes all and auto.",
     {.range = {-1}, .flags = "-ngl --gpu-layers --n-gpu-layers"}, {.parse = parse_gpu_layers<O>}},
    {"devices", {&O::offload, &Offload::devices}, "The GPUs to use, or none. Unset is all.",
     {.flags = "-dev --device", .value_name = "NAME,...", .form = TextForm::comma_list}},
    {"tensor_split", {&O::offload, &Offload::tensor_split},
     "Each GPU's share of the layers. Unset goes by free memory.",
     {.flags = "-ts --tensor-split", .value_name = "N,..."}, {.parse = parse_tensor_split<O>}},
    {"override_tensor", {&O::offload, &Offload::override_tensor},
     "Where tensors with matching names go, such as exps=CPU.",
     {.flags = "-ot --override-tensor", .value_name = "PATTERN=BUFFER,...",
      .form = TextForm::comma_list}},
    {"device_margin_bytes", {&O::offload, &Offload::device_margin_bytes},
     "Memory to leave free on each GPU. The last value serves for the rest, and unset is 1 GiB."},
  });
  rows.add("Model", Effect::speed, {
    {"model", &O::model, "A GGUF file, a Hugging Face folder or owner/name[:quant].",
     {.flags = "-m --model", .value_name = "MODEL", .form = TextForm::path,
      .effect = Effect::tokens}},
    quant_row<O>(),
    threads_row<O>(),
    {"isa", &O::isa,
     "The instruction set: portable, avx2, avxvnni, avx512, avx512vnni, amx, neon or i8mm. "
     "Unset or auto is the best that the processor has.",
     {.flags = "--isa", .value_name = "NAME"}, {.parse = parse_isa<O>}},
  });
  using R = RopeOptions;
  rows.add("RoPE", Effect::tokens, {
    {"rope_scaling", {&O::rope, &R::scaling},
     "How RoPE is stretched over a longer context. Unset is the model's way, or else linear.",
     {.choices = {"none", "linear", "yarn"}, .flags = "--rope-scaling"}},
    {"rope_scale", {&O::rope, &R::scale}, "The factor of that stretch. 0 is the model's.",
     {.range = {0}, .flags = "--rope-scale"}},
    {"rope_freq_scale", {&O::rope, &R::freq_scale},
     "The reciprocal of that factor, as another way to give it.",
     {.range = {0}, .flags = "--rope-freq-scale"}},
    {"rope_freq_base", {&O::rope, &R::freq_base}, "RoPE's base. 0 is the model's.",
     {.range = {0}, .flags = "--rope-freq-base"}},
    {"yarn_orig_ctx", {&O::rope, &R::yarn_orig_ctx},
     "The context that YaRN stretches. 0 is the model's.",
     {.range = {0, model::kMaxContext}, .flags = "--yarn-orig-ctx"}},
    {"yarn_ext_factor", {&O::rope, &R::yarn_ext_factor},
     "The share of YaRN in the scaling, from 0 for linear to 1. -1 follows rope_scaling.",
     {.range = {-1}, .flags = "--yarn-ext-factor"}},
    {"yarn_attn_factor", {&O::rope, &R::yarn_attn_factor},
     "Multiplies the rotated parts of queries and keys. -1 leaves them.",
     {.range = {-1, 100}, .flags = "--yarn-attn-factor"}},
    {"yarn_beta_fast", {&O::rope, &R::yarn_beta_fast},
     "YaRN keeps the pairs that rotate more often than this in the original context. -1 is the "
     "model's, or else 32.",
     {.range = {-1}, .flags = "--yarn-beta-fast"}},
    {"yarn_beta_slow", {&O::rope, &R::yarn_beta_slow},
     "YaRN slows by the whole factor the pairs that rotate less often than this. -1 is the "
     "model's, or else 1.",
     {.range = {-1}, .flags = "--yarn-beta-slow"}},
    {"longrope", {&O::rope, &R::longrope},
     "The factors of a model with LongRoPE. Unset is long, unless context_length is set to the "
     "original context or less.",
     {.choices = {"short", "long"}, .flags = "--longrope"}},
  });
  return rows;
}

Table<EngineOptions> engine_rows() {
  using E = EngineOptions;
  Table<E> rows = model_rows<E>();
  rows.add("Model", Effect::speed, {
    {"context_length", &E::context_length,
     "The most tokens in one sequence. 0 is the trained length, or as much of it as fits.",
     {.range = {0}, .flags = "-c --ctx-size", .effect = Effect::request}},
    {"cache_type_k", &E::cache_type_k, "How the KV cache keeps keys.",
     {.choices = {"f16", "q8_0", "q4_0"}, .flags = "-ctk --cache-type-k", .effect = Effect::tokens}},
    {"cache_type_v", &E::cache_type_v, "How it keeps values.",
     {.choices = {"f16", "q8_0", "q4_0"}, .flags = "-ctv --cache-type-v", .effect = Effect::tokens}},
    {"batch_size", &E::batch_size, "The most tokens in one step.",
     {.range = {1, kMaxBatchSize}, .flags = "-b --batch-size"}},
    {"logit_rows", &E::logit_rows, "The most tokens in one step that get logits.",
     {.range = {1, kMaxBatchSize}}},
    {"fit_margin_bytes", &E::fit_margin_bytes,
     "Memory that fitting leaves free. The flag takes a value for each GPU in turn, and the first "
     "is the host's too.",
     {.flags = "-fitt --fit-target", .value_name = "MIB,..."}, {.parse = parse_fit_target}},
    {"fit_min_context", &E::fit_min_context, "The least context that fitting chooses.",
     {.range = {1}, .flags = "-fitc --fit-ctx"}},
    {"expert_cache_bytes", &E::expert_cache_bytes,
     "The most memory for a mixture's experts; the others are read from the file as needed. Unset "
     "holds all that fit.",
     {.flags = "--expert-cache"}},
  });
  rows.add("LoRA", Effect::request, {
    lora_row<E>("Adapters to load: PEFT folders, GGUF files or owner/name. Each has a default "
                "scale, which is 1 unless given."),
    {"lora_init_without_apply", &E::lora_init_without_apply,
     "Apply an adapter only to the requests that name it.", {.flags = "--lora-init-without-apply"}},
  });
  rows.add("Requests", Effect::request, {
    {"parallel", &E::parallel,
     "Requests at once, each with room for a full context. With 0, up to 16 share the room for one.",
     {.range = {0, kMaxBatchSize}, .flags = "-np --parallel", .effect = Effect::speed}},
    {"chat_template", &E::chat_template, "A Jinja template, in place of the model's.",
     {.file_flags = "--chat-template-file", .refuses_empty_file = true}},
    {"defaults", &E::defaults, "For the request parameters that a request leaves unset."},
  });
  rows.add("Speculation", Effect::speed, {
    {"draft_model", &E::draft_model,
     "A trained drafter, a file with only an MTP head, or a smaller model with the same vocabulary, "
     "in place of the drafter that comes with the model.",
     {.flags = "-md --model-draft --spec-draft-model", .value_name = "MODEL",
      .form = TextForm::path}},
    {"drafter_auto", &E::drafter_auto, "Use the drafter that comes with the model, if it fits.",
     {.flags = "--drafter-auto --no-drafter"}},
    {"draft_quant", &E::draft_quant,
     "The quantisation of the drafter. A trained one that is not quantised yet defaults to Q4_0.",
     {.choices = model::quant_names(), .flags = "--draft-quant"}},
    {"draft_context_length", &E::draft_context_length, "The most tokens that the draft model sees.",
     {.range = {1}, .flags = "-cd --ctx-size-draft"}},
    {"self_draft_layers", &E::self_draft_layers,
     "How many of the model's first layers draft in the mode self. 0 is two, and any other value "
     "also lets the mode auto use them.",
     {.range = {0}, .flags = "--self-draft-layers"}},
    {"shared_history_bytes", &E::shared_history_bytes,
     "Memory for drafting from earlier requests. 0 shares nothing between them.",
     {.flags = "--shared-history"}},
  });
  rows.add("Prefix cache", Effect::speed, {
    {"cache_bytes", &E::cache_bytes,
     "Memory for the prefix cache. 0 is off, and unset is 2 GiB, or one full context if more.",
     {.flags = "-cram --cache-ram"}},
    {"cache_dir", &E::cache_dir, "A folder that keeps prefixes across runs.",
     {.flags = "--cache-dir", .value_name = "DIR"}},
    {"cache_dir_bytes", &E::cache_dir_bytes, "The most that the folder holds.",
     {.flags = "--cache-dir-size"}},
    {"checkpoint_bytes", &E::checkpoint_bytes,
     "Memory for one conversation's checkpoints of recurrent or sliding-window state. 0 is off.",
     {.flags = "--state-cache-budget-mb"}},
    {"max_checkpoints", &E::max_checkpoints,
     "The most checkpoints in a conversation. 0 is no limit, and a negative flag is the default.",
     {.range = {0}, .flags = "-ctxcp --ctx-checkpoints --state-cache-max-checkpoints"},
     {.parse = parse_max_checkpoints}},
    {"checkpoint_min_gap", &E::checkpoint_min_gap,
     "The fewest tokens between checkpoints at earlier messages.",
     {.range = {0, kMaxCheckpointSpacing}, .flags = "-cms --checkpoint-min-step"}},
    {"checkpoint_interval", &E::checkpoint_interval,
     "Tokens between checkpoints within a message. 0 takes none.",
     {.range = {0, kMaxCheckpointSpacing}, .flags = "--checkpoint-interval"}},
  });
  rows.add("Media", Effect::tokens, {
    {"mmproj", &E::mmproj,
     "A projector for images or audio, named like the model, in place of the one that comes with it.",
     {.flags = "-mm --mmproj", .value_name = "MODEL", .form = TextForm::path}},
    {"mmproj_auto", &E::mmproj_auto, "Use the projector that comes with the model.",
     {.flags = "--mmproj-auto --no-mmproj-auto --no-mmproj", .effect = Effect::request}},
    {"image_min_tokens", &E::image_min_tokens,
     "The fewest tokens for an image, if the projector takes any size. 0 is its own bound.",
     {.range = {0, kMaxImageTokens}, .flags = "--image-min-tokens"}},
    {"image_max_tokens", &E::image_max_tokens, "The most tokens for an image, likewise.",
     {.range = {0, kMaxImageTokens}, .flags = "--image-max-tokens"}},
    {"mmproj_offload", &E::mmproj_offload, "Run the projector on a GPU, if there is one.",
     {.flags = "--no-mmproj-offload", .effect = Effect::speed}},
    {"media_cache_bytes", &E::media_cache_bytes, "Memory for encoded images and sounds. 0 is off.",
     {.flags = "--media-cache", .effect = Effect::speed}},
  });
  return rows;
}

Table<EmbedderOptions> embedder_rows() {
  using E = EmbedderOptions;
  Table<E> rows = model_rows<E>();
  rows.add("Model", Effect::speed, {
    {"pooling", &E::pooling, "How the tokens' states become a result. Unset is the model's own.",
     {.choices = pooling_names(), .flags = "--pooling", .effect = Effect::request}},
    {"context_length", &E::context_length, "The most tokens in one input. 0 is the model's limit.",
     {.range = {0}, .flags = "-c --ctx-size", .effect = Effect::request}},
    {"batch_size", &E::batch_size, "Tokens in one pass. A longer input is still read whole.",
     {.range = {1, kMaxBatchSize}, .flags = "-b --batch-size"}},
  });
  return rows;
}

Table<EmbedOptions> embed_rows() {
  using E = EmbedOptions;
  Table<E> rows;
  rows.add("Embedding", Effect::tokens, {
    {"pooling", &E::pooling, "Unset is the embedder's.", {.choices = pooling_names()}},
    {"normalize", &E::normalize,
     "Divides each vector by -1 nothing, 0 its largest value over 32760, or else this p-norm. "
     "Unset is 2, or -1 under the poolings none and rank.",
     {.range = {-1}, .flags = "--embd-normalize"}},
    {"dimensions", &E::dimensions, "Keep this many leading values. 0 is the model's default.",
     {.range = {0}, .flags = "--dimensions"}},
    {"prompt", &E::prompt, "Goes before each text, in place of the model's default prompt.",
     {.flags = "--embd-prompt"}},
    {"prompt_name", &E::prompt_name, "Chooses one of the model's own prompts, such as query.",
     {.flags = "--embd-prompt-name"}},
    {"truncate", &E::truncate, "Cut a text that is too long, instead of failing.",
     {.flags = "--truncate"}},
  });
  return rows;
}

Table<RerankOptions> rerank_rows() {
  Table<RerankOptions> rows;
  rows.add("Reranking", Effect::tokens, {
    {"instruction", &RerankOptions::instruction, "The task, for a yes/no reranker such as Qwen3's.",
     {.flags = "--instruction"}},
    {"truncate", &RerankOptions::truncate, "Cut a document that is too long, instead of failing.",
     {.flags = "--truncate"}},
  });
  return rows;
}

Table<ConvertOptions> convert_rows() {
  Table<ConvertOptions> rows;
  rows.add("Options", Effect::speed, {
    quant_row<ConvertOptions>(),
    lora_row<ConvertOptions>("LoRA adapters to merge into the weights, each with its scale."),
    threads_row<ConvertOptions>(),
    {"force", &ConvertOptions::force, "Replace the destination even if it is not a GGUF file.",
     {.flags = "--force"}},
    {"mmproj_auto", &ConvertOptions::mmproj_auto, "Write a folder's projector too, beside the model.",
     {.flags = "--no-mmproj"}},
  });
  return rows;
}

Table<PullOptions> pull_rows() {
  Table<PullOptions> rows;
  rows.add("Options", Effect::speed, {
    {"update", &PullOptions::update, "Look for a newer revision even if the model is cached.",
     {.flags = "--update"}},
    {"mmproj_auto", &PullOptions::mmproj_auto, "Download a GGUF model's projector with it.",
     {.flags = "--no-mmproj"}},
    {"drafter_auto", &PullOptions::drafter_auto, "Download the drafter that is published with it.",
     {.flags = "--no-drafter"}},
  });
  return rows;
}

}  // namespace

template <> const Table<EngineOptions>& table() { return made_once<engine_rows>(); }
template <> const Table<EmbedderOptions>& table() { return made_once<embedder_rows>(); }
template <> const Table<EmbedOptions>& table() { return made_once<embed_rows>(); }
template <> const Table<RerankOptions>& table() { return made_once<rerank_rows>(); }
template <> const Table<ConvertOptions>& table() { return made_once<convert_rows>(); }
template <> const Table<PullOptions>& table() { return made_once<pull_rows>(); }

// clang-format on

Table<EngineOptions> recorded_options() {
  return table<EngineOptions>().where(
      [](const Option& row) { return row.effect == Effect::tokens; });
}

ModelSettings settings_of(const EngineOptions& options) {
  const Json others = recorded_options()
                          .without({"model", "quant", "cache_type_k", "cache_type_v", "runner",
                                    "mmproj", "image_min_tokens", "image_max_tokens"})
                          .write(options, Fields::set);
  return {.model = options.model,
          .quant = options.quant,
          .cache_type_k = options.cache_type_k,
          .cache_type_v = options.cache_type_v,
          .runner = options.runner,
          .mmproj = options.mmproj,
          .image_min_tokens = options.image_min_tokens,
          .image_max_tokens = options.image_max_tokens,
          .other_options = others.empty() ? "" : dump_json(others)};
}

EngineOptions options_of(const ModelSettings& settings) {
  EngineOptions options{.model = settings.model,
                        .quant = settings.quant,
                        .cache_type_k = settings.cache_type_k,
                        .cache_type_v = settings.cache_type_v,
                        .runner = settings.runner,
                        .mmproj = settings.mmproj,
                        .image_min_tokens = settings.image_min_tokens,
                        .image_max_tokens = settings.image_max_tokens};
  if (!settings.other_options.empty()) {
    recorded_options().read(JsonReader::parse(settings.other_options, "other_options"), options);
  }
  return options;
}

}  // namespace lockstep::options
