#include "cli/engine_flags.h"

#include <fmt/ranges.h>

#include "base/thread_pool.h"
#include "cli/flags.h"
#include "cli/input.h"
#include "cli/output.h"
#include "kernels/kernels.h"
#include "model/checkpoint.h"

namespace lockstep::cli {
namespace {

/// Those that this processor has.
std::vector<std::string_view> isa_names() {
  std::vector<std::string_view> names{"auto"};
  for (const kernels::Kernels* set : kernels::available_kernels()) names.push_back(set->name);
  return names;
}

}  // namespace

Flags common_flags(int& threads) {
  return {
      {"-t,--threads", "N", "The most threads to compute on; 0 is every core (default)",
       store_integer(threads, 0, ThreadPool::kMaxThreads)},
      {"-v,--verbose", "", "Show the library's notices",
       [](const std::string&) { show_log(LogLevel::debug); }},
  };
}

Flag model_flag(std::string& model) {
  return {"-m,--model", "MODEL",
          fmt::format("A GGUF file, a Hugging Face folder or owner/name[:quant] (default: {})",
                      kDefaultModel),
          store(model)};
}

Flag quant_flag(std::string& quant) {
  return {"--quant", "TYPE",
          fmt::format("One of {} (default: a GGUF file as it is, a folder at Q8_0)",
                      fmt::join(model::quant_names(), ", ")),
          store_choice(quant, model::quant_names())};
}

Flag isa_flag(std::string& isa) {
  return {"--isa", "NAME",
          fmt::format("One of {} (default: auto, the fastest)", fmt::join(isa_names(), ", ")),
          store_choice(isa, isa_names())};
}

Flag chat_template_flag(std::optional<std::string>& source) {
  return {"--chat-template-file", "FILE", "A Jinja template, in place of the model's",
          [&source](const std::string& path) { source = read_nonempty_input(path); }};
}

Flags model_flags(EngineOptions& options) {
  const Flags flags = {
      model_flag(options.model),
      quant_flag(options.quant),
      {"-c,--ctx-size", "N", "The most tokens in one sequence; 0 chooses (default)",
       store_integer(options.context_length, 0)},
      {"-b,--batch-size", "N", "The most tokens in one step (default: 512)",
       store_integer(options.batch_size, 1, kMaxBatchSize)},
      {"-ctk,--cache-type-k", "TYPE", "How keys are kept: f16 (default) or q8_0",
       store_choice(options.cache_type_k, {"f16", "q8_0"})},
      {"-ctv,--cache-type-v", "TYPE", "How values are kept, likewise",
       store_choice(options.cache_type_v, {"f16", "q8_0"})},
      {"--runner", "NAME", "native (default); llama and cuda are not in this release",
       store_choice(options.runner, {"native", "llama", "cuda"})},
      isa_flag(options.isa),
      {"-fitt,--fit-target", "MIB", "Memory to leave free when fitting (default: 1024)",
       store_mebibytes(options.fit_margin_bytes)},
      {"-fitc,--fit-ctx", "N", "The least context that fitting chooses (default: 4096)",
       store_integer(options.fit_min_context, 1)},
  };
  return in_group("Model", flags + common_flags(options.threads));
}

Flag parallel_flag(EngineOptions& options) {
  return {"-np,--parallel", "N", "Sequences to keep room for, each of a full context (default: 1)",
          store_integer(options.parallel, 1, kMaxBatchSize), "Model"};
}

Flags cache_flags(EngineOptions& options) {
  const Flags flags = {
      {"-cram,--cache-ram", "MIB",
       "Memory for the prefix cache; 0 is off (default: 2048, or one full context if more)",
       store_mebibytes(options.cache_bytes)},
      {"--cache-dir", "DIR", "Keep prefixes in this folder across runs", store(options.cache_dir)},
      {"--cache-dir-size", "MIB", "The most that the folder holds (default: 8192)",
       store_mebibytes(options.cache_dir_bytes)},
      {"--state-cache-budget-mb", "MIB",
       "For a conversation's checkpoints of recurrent or window state; 0 is off (default: 160)",
       store_mebibytes(options.checkpoint_bytes)},
      {"-ctxcp,--ctx-checkpoints,--state-cache-max-checkpoints", "N",
       "The most checkpoints in a conversation; 0 is no limit (default, or if negative: 8)",
       [&options](const std::string& value) {
         const int count = parse_integer(value, -kMaxCount, kMaxCount);
         options.max_checkpoints = count < 0 ? EngineOptions().max_checkpoints : count;
       }},
      {"-cms,--checkpoint-min-step", "N",
       "The fewest tokens between checkpoints at earlier messages (default: 64)",
       store_integer(options.checkpoint_min_gap, 0)},
      {"--checkpoint-interval", "N",
       "Tokens between checkpoints within a message; 0 takes none (default: 256)",
       store_integer(options.checkpoint_interval, 0)},
  };
  return in_group("Prefix cache", flags);
}

Flags drafter_flags(EngineOptions& options) {
  const Flags flags = {
      {"-md,--model-draft,--spec-draft-model", "MODEL",
       "A smaller model with the same vocabulary, or a lone MTP head, to draft with",
       store(options.draft_model)},
      {"--draft-quant", "TYPE", "As --quant, for the draft model",
       store_choice(options.draft_quant, model::quant_names())},
      {"-cd,--ctx-size-draft", "N", "The most tokens that the draft model sees (default: 4096)",
       store_integer(options.draft_context_length, 1)},
      {"--self-draft-layers", "N",
       "How many of the model's first layers --draft self runs (default: 2); also lets auto try",
       store_integer(options.self_draft_layers, 1)},
      {"--shared-history", "MIB",
       "Memory for drafting from earlier requests; 0 shares nothing between them (default: 16)",
       store_mebibytes(options.shared_history_bytes)},
  };
  return in_group("Speculation", flags);
}

}  // namespace lockstep::cli
