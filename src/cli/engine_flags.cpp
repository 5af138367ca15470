#include "cli/engine_flags.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "cli/flags.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"
#include "kernels/kernels.h"
#include "model/model_file.h"
#include "os/thread_pool.h"

namespace lockstep::cli {
namespace {

/// Those that this processor has.
std::vector<std::string_view> isa_names() {
  std::vector<std::string_view> names{"auto"};
  for (const kernels::Kernels* set : kernels::available_kernels()) names.push_back(set->name);
  return names;
}

std::vector<std::string> parse_list(const std::string& list) {
  std::vector<std::string> items;
  append_names(items)(list);
  return items;
}

/// "3,1" or "3/1".
std::vector<float> parse_shares(std::string list) {
  std::ranges::replace(list, '/', ',');
  std::vector<float> shares;
  for (const std::string& item : parse_list(list)) {
    const char* const end = item.data() + item.size();
    const auto parsed = std::from_chars(item.data(), end, shares.emplace_back());
    if (parsed.ec != std::errc() || parsed.ptr != end || !(shares.back() >= 0)) {
      fail(ErrorKind::invalid_argument, "a share is '{}'; expected a number from 0 up", item);
    }
  }
  return shares;
}

std::optional<int> parse_gpu_layers(const std::string& text) {
  if (text.empty() || std::isalpha(static_cast<unsigned char>(text[0])) == 0) {
    return parse_integer(text, -1, kMaxCount);
  }
  return parse_choice(text, {"all", "auto"}) == "all" ? std::optional(-1) : std::nullopt;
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

Flags runner_flags(std::string& runner, Offload& offload) {
  const Flags flags = {
      {"--runner", "NAME",
       "native, llama (libllama, which is not exact) or auto (default: native wherever it can)",
       store_choice(runner, {"auto", "native", "llama", "cuda"})},
      {"-ngl,--gpu-layers,--n-gpu-layers", "N",
       "Layers that libllama puts on GPUs: a count, all, or auto (default: as many as fit)",
       [&offload](const std::string& text) { offload.gpu_layers = parse_gpu_layers(text); }},
      {"-dev,--device", "NAME,...", "The GPUs to use, or none (default: all)",
       append_names(offload.devices)},
      {"-ts,--tensor-split", "N,...", "Each GPU's share of the layers (default: by free memory)",
       [&offload](const std::string& list) { offload.tensor_split = parse_shares(list); }},
      {"-ot,--override-tensor", "PATTERN=BUFFER,...",
       "Where tensors with matching names go, such as exps=CPU",
       append_names(offload.override_tensor)},
  };
  return in_group("Runner", flags);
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
      isa_flag(options.isa),
      {"-fitt,--fit-target", "MIB,...",
       "Memory to leave free on each GPU in turn; the first is the host's too (default: 1024)",
       [&options](const std::string& list) {
         options.offload.device_margin_bytes.clear();
         for (const std::string& item : parse_list(list)) {
           store_mebibytes(options.offload.device_margin_bytes.emplace_back())(item);
         }
         options.fit_margin_bytes = options.offload.device_margin_bytes.front();
       }},
      {"-fitc,--fit-ctx", "N", "The least context that fitting chooses (default: 4096)",
       store_integer(options.fit_min_context, 1)},
  };
  return in_group("Model", flags + common_flags(options.threads)) +
         runner_flags(options.runner, options.offload);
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
