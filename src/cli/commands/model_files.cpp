// The commands `pull`, `list`, `convert` and `info`.

#include <nlohmann/json.hpp>

#include <algorithm>

#include "cli/flags.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress_bar.h"
#include "protocol/reports.h"

namespace lockstep::cli {
namespace {

class PullCommand : public Command {
 public:
  Flags flags() override {
    return Flags{{"NAME", "MODEL", "The same as -m", store(named_.model)}} + flags_for(pull_) +
           flags_for(named_, {"model"});
  }

  void run() override {
    ProgressBar bar;
    pull_.on_progress = bar.handler();
    print_line(pull_model(named_.model, pull_).string());
  }

 private:
  EngineOptions named_;
  PullOptions pull_;
};

class ListCommand : public Command {
 public:
  Flags flags() override {
    return {{"--json", "", "Print an array of name, path and bytes", assign(json_, true)}};
  }

  void run() override {
    const std::vector<CachedModel> models = cached_models();
    if (json_) return print_line(dump_json(protocol::models_json(models)));
    if (models.empty()) note("No models are cached. `lockstep pull` downloads one.");
    std::size_t width = 0;
    for (const CachedModel& model : models) width = std::max(width, model.name.size());
    for (const CachedModel& model : models) {
      print_line(fmt::format("{:<{}}  {:>10}", model.name, width, format_bytes(model.bytes)));
    }
  }

 private:
  bool json_ = false;
};

class ConvertCommand : public Command {
 public:
  Flags flags() override {
    return Flags{{.names = "SRC",
                  .value_name = "MODEL",
                  .help = "A GGUF file, a Hugging Face folder or owner/name[:quant]",
                  .apply = store(source_),
                  .required = true},
                 {.names = "DST",
                  .value_name = "FILE",
                  .help = "The GGUF file to write",
                  .apply = store(destination_),
                  .required = true}} +
           flags_for(options_);
  }

  void run() override {
    ProgressBar bar;
    options_.on_progress = bar.handler();
    convert_model(source_, destination_, options_);
    note(fmt::format("Wrote {} ({})", destination_,
                     format_bytes(std::filesystem::file_size(destination_))));
  }

 private:
  std::string source_;
  std::string destination_;
  ConvertOptions options_;
};

void print_info(const ModelFacts& facts, const MemoryPlan& plan) {
  const auto fact = [](std::string_view name, const auto& value) {
    print_line(fmt::format("{:<17}{}", name, value));
  };
  const auto part = [&](std::string_view name, std::uint64_t bytes) {
    fact(fmt::format("  {}", name), fmt::format("{:9.1f} MiB", static_cast<double>(bytes) / kMiB));
  };
  fact("model", facts.name);
  fact("path", fmt::format("{} ({})", facts.path.string(), format_bytes(facts.file_bytes)));
  fact("architecture", facts.architecture);
  fact("quantisation", facts.quant);
  fact("runner", facts.runner);
  fact("parameters", fmt::format("{:.1f} million", static_cast<double>(facts.parameters) / 1e6));
  fact("layers", facts.layers);
  fact("width", facts.width);
  fact("vocabulary", facts.vocabulary_size);
  fact("trained context", facts.trained_context);
  if (!facts.longrope.empty()) fact("LongRoPE factors", facts.longrope);
  if (facts.reads_images) fact("projector", facts.reads_audio ? "images and audio" : "images");
  if (facts.reads_audio && !facts.reads_images) fact("projector", "audio");

  print_line(fmt::format("\nmemory for {} x {} tokens", plan.sequences, plan.context_length));
  part("model", plan.model_bytes);
  part("context", plan.context_bytes);
  part("compute", plan.compute_bytes);
  part("other", plan.other_bytes);
  part("total", plan.total_bytes());
  part("available", plan.available_bytes);
  part("margin", plan.margin_bytes);
  for (const DeviceMemory& gpu : plan.devices) {
    print_line(fmt::format("{} ({}), with {} layers", gpu.name, gpu.description, gpu.layers));
    part("model", gpu.model_bytes);
    part("context", gpu.context_bytes);
    part("compute", gpu.compute_bytes);
    part("total", gpu.total_bytes());
    part("available", gpu.available_bytes);
    part("margin", gpu.margin_bytes);
  }
  if (plan.host_expert_layers > 0) {
    fact("experts on host", fmt::format("{} layers", plan.host_expert_layers));
  }
  fact("fits", plan.fits() ? "yes" : "no");
  fact("largest context", plan.largest_context);
}

class InfoCommand : public Command {
 public:
  Flags flags() override {
    return Flags{{"NAME", "MODEL", "The same as -m", store(options_.model)},
                 {"--json", "", "Print an object, with sizes in bytes", assign(json_, true)}} +
           model_flags(options_) +
           flags_for(options_, {"parallel", "Media", "Prefix cache", "Speculation"});
  }

  void run() override {
    ProgressBar bar;
    options_.on_progress = bar.handler();
    const ModelInfo info = inspect_model(options_);
    json_ ? print_line(dump_json(protocol::info_json(info))) : print_info(info.facts, info.memory);
  }

 private:
  EngineOptions options_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_info() { return std::make_unique<InfoCommand>(); }
std::unique_ptr<Command> make_pull() { return std::make_unique<PullCommand>(); }
std::unique_ptr<Command> make_list() { return std::make_unique<ListCommand>(); }
std::unique_ptr<Command> make_convert() { return std::make_unique<ConvertCommand>(); }

}  // namespace lockstep::cli
