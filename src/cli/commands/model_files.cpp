// The commands `pull`, `list`, `rm`, `convert`, `info` and `show`.

#include <nlohmann/json.hpp>

#include <chrono>
#include <filesystem>

#include "base/calendar.h"
#include "cli/flags.h"
#include "cli/models_folder.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress_bar.h"
#include "hub/installed.h"
#include "os/entry.h"
#include "protocol/reports.h"
#include "runners/common/projector_source.h"

namespace lockstep::cli {
namespace {

class PullCommand : public Command {
 public:
  Flags flags() override {
    return with_positional_model(flags_for(pull_) + flags_for(named_, {"model"}));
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

std::string format_time(std::string_view format, std::chrono::system_clock::time_point time) {
  return format_utc(format, std::chrono::system_clock::to_time_t(time));
}

std::string senses_text(const ModelFacts& facts) {
  if (facts.reads_images) return facts.reads_audio ? "images and audio" : "images";
  return facts.reads_audio ? "audio" : "";
}

/// What the projector that comes with a model reads, by its header. The other facts are empty.
ModelFacts senses_of(const hub::InstalledModel& model) {
  ModelFacts facts;
  try {
    const EngineOptions options = {.model = model.path.string(),
                                   .mmproj = model.projector.string()};
    const auto found = runners::read_projector(options, model.path, "");
    if (found) runners::note_projector(*found, facts);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::out_of_memory) throw;  // `info` tells of any other.
  }
  return facts;
}

class ListCommand : public Command {
 public:
  Flags flags() override {
    return {{"--json", "", "Print an array of name, path, bytes, modified, modalities and role",
             assign(json_, true)},
            {"-q,--quiet", "", "Print only the names", assign(only_names_, true)},
            folder_.flag()};
  }

  void run() override {
    const std::vector<hub::InstalledModel> models = hub::InstalledModels(folder_.path).list();
    Json list = Json::array();
    std::vector<std::vector<std::string>> rows;
    for (const hub::InstalledModel& model : models) {
      const ModelFacts senses = only_names_ && !json_ ? ModelFacts() : senses_of(model);
      list.push_back({{"name", model.name},
                      {"path", model.path.string()},
                      {"bytes", model.bytes},
                      {"modified", format_time("%FT%TZ", model.modified)},
                      {"modalities", protocol::modalities_json(senses)},
                      {"role", model.is_drafter ? "drafter" : "model"}});
      rows.push_back({model.name, fmt::format("{:>10}", format_bytes(model.bytes)),
                      format_time("%F", model.modified)});
      if (!senses.projector.empty()) rows.back().back() += "  " + senses_text(senses);
      if (model.is_drafter) rows.back().back() += "  drafter";
      if (!model.drafter.empty()) rows.back().back() += "  with a drafter";
      if (only_names_) rows.back().resize(1);
    }
    if (json_) return print_line(dump_json(list));
    if (models.empty()) {
      note(folder_.path.empty() ? "No models are cached. `lockstep pull` downloads one."
                                : "The folder has no models.");
    }
    print_table(rows);
  }

 private:
  ModelsFolder folder_;
  bool json_ = false;
  bool only_names_ = false;
};

class RmCommand : public Command {
 public:
  Flags flags() override {
    return {{.names = "NAME",
             .value_name = "INSTALLED...",
             .help = "A model as `list` names it, with or without its owner",
             .apply = [this](const std::string& name) { names_.push_back(name); },
             .required = true},
            folder_.flag()};
  }

  /// It stops at the first name that fails.
  void run() override {
    const hub::InstalledModels installed(folder_.path);
    for (const std::string& name : names_) {
      const hub::InstalledModel model = installed.remove(name);
      note(fmt::format("Removed {} ({})", model.name, format_bytes(model.bytes)));
    }
  }

 private:
  std::vector<std::string> names_;
  ModelsFolder folder_;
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
                  .required = true},
                 folder_.flag()} +
           flags_for(options_);
  }

  void run() override {
    folder_.resolve(source_, options_.quant);
    ProgressBar bar;
    options_.on_progress = bar.handler();
    const std::filesystem::path projector = convert_model(source_, destination_, options_);
    for (const std::string& file : {destination_, projector.string()}) {
      if (!file.empty()) note(fmt::format("Wrote {} ({})", file, format_bytes(find_size(file))));
    }
  }

 private:
  std::string source_;
  std::string destination_;
  ConvertOptions options_;
  ModelsFolder folder_;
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
  if (!facts.projector.empty()) {
    fact("projector", fmt::format("{} ({})", senses_text(facts), facts.projector.string()));
  }
  if (!facts.why_no_projector.empty()) fact("projector", "not used: " + facts.why_no_projector);
  if (!facts.drafter.empty()) {
    fact("drafter", fmt::format("{} at {} ({})", facts.drafter_kind, facts.drafter_quant,
                                facts.drafter.string()));
  }
  if (!facts.why_no_drafter.empty()) fact("drafter", "not used: " + facts.why_no_drafter);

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
  if (plan.expert_bytes > 0) {
    print_line("experts, read from disk as needed");
    part("all", plan.expert_bytes);
    part("in memory", plan.expert_cache_bytes);
    part("read a token", plan.expert_read_bytes_per_token);
  }
  if (plan.host_expert_layers > 0) {
    fact("experts on host", fmt::format("{} layers", plan.host_expert_layers));
  }
  fact("fits", plan.fits() ? "yes" : "no");
  fact("largest context", plan.largest_context);
  if (plan.largest_context_q4_0 > plan.largest_context) {
    fact("with 4-bit KV", fmt::format("{} (-ctk q4_0 -ctv q4_0, which changes the tokens)",
                                      plan.largest_context_q4_0));
  }
}

class InfoCommand : public Command {
 public:
  Flags flags() override {
    const Flag json = {"--json", "", "Print an object, with sizes in bytes", assign(json_, true)};
    return with_positional_model(
        Flags{json, folder_.flag()} + model_flags(options_) +
        flags_for(options_, {"parallel", "Media", "Prefix cache", "Speculation"}));
  }

  void run() override {
    folder_.resolve(options_);
    ProgressBar bar;
    options_.on_progress = bar.handler();
    const ModelInfo info = inspect_model(options_);
    json_ ? print_line(dump_json(protocol::info_json(info))) : print_info(info.facts, info.memory);
  }

 protected:
  EngineOptions options_;
  ModelsFolder folder_;

 private:
  bool json_ = false;
};

/// This is `info` for those who know Ollama's `show`, and like that one it downloads nothing.
class ShowCommand : public InfoCommand {
 public:
  void run() override {
    if (std::error_code unusable;
        !folder_.path.empty() || !std::filesystem::exists(options_.model, unusable)) {
      const hub::InstalledModel model = hub::InstalledModels(folder_.path).get(options_.model);
      if (folder_.path.empty()) options_.model = model.name;
      if (options_.quant.empty()) options_.quant = model.load_quant;
      if (model.drafter.empty()) options_.drafter_auto = false;
    }
    InfoCommand::run();
  }
};

}  // namespace

std::unique_ptr<Command> make_info() { return std::make_unique<InfoCommand>(); }
std::unique_ptr<Command> make_show() { return std::make_unique<ShowCommand>(); }
std::unique_ptr<Command> make_rm() { return std::make_unique<RmCommand>(); }
std::unique_ptr<Command> make_pull() { return std::make_unique<PullCommand>(); }
std::unique_ptr<Command> make_list() { return std::make_unique<ListCommand>(); }
std::unique_ptr<Command> make_convert() { return std::make_unique<ConvertCommand>(); }

}  // namespace lockstep::cli
