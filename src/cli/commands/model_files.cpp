// pull, list and convert.

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/json.h"
#include "cli/commands/commands.h"
#include "cli/engine_flags.h"
#include "cli/flags.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress_bar.h"
#include "lockstep/model_files.h"

namespace lockstep::cli {
namespace {

class PullCommand : public Command {
 public:
  Flags flags() override {
    return Flags{{"NAME", "MODEL", "The same as -m", store(model_)},
                 model_flag(model_),
                 {"--update", "", "Look for a newer revision even if the model is cached",
                  assign(update_, true)}} +
           common_flags(threads_);
  }

  void run() override {
    ProgressBar bar;
    print_line(pull_model(model_, {.update = update_, .on_progress = bar.handler()}).string());
  }

 private:
  std::string model_{kDefaultModel};
  bool update_ = false;
  int threads_ = 0;
};

class ListCommand : public Command {
 public:
  Flags flags() override {
    return Flags{{"--json", "", "Print an array of name, path and bytes", assign(json_, true)}} +
           common_flags(threads_);
  }

  void run() override {
    const std::vector<CachedModel> models = cached_models();
    json_ ? print_json(models) : print_table(models);
  }

 private:
  static void print_json(const std::vector<CachedModel>& models) {
    Json list = Json::array();
    for (const CachedModel& model : models) {
      list.push_back({{"name", model.name}, {"path", model.path.string()}, {"bytes", model.bytes}});
    }
    print_line(dump_json(list));
  }

  static void print_table(const std::vector<CachedModel>& models) {
    if (models.empty()) note("No models are cached. `lockstep pull` downloads one.");
    std::size_t width = 0;
    for (const CachedModel& model : models) width = std::max(width, model.name.size());
    for (const CachedModel& model : models) {
      print_line(fmt::format("{:<{}}  {:>10}", model.name, width, format_bytes(model.bytes)));
    }
  }

  bool json_ = false;
  int threads_ = 0;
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
                 quant_flag(options_.quant),
                 {"--force", "", "Replace DST even if it is not a GGUF file",
                  assign(options_.force, true)}} +
           common_flags(options_.threads);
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

}  // namespace

std::unique_ptr<Command> make_pull() { return std::make_unique<PullCommand>(); }
std::unique_ptr<Command> make_list() { return std::make_unique<ListCommand>(); }
std::unique_ptr<Command> make_convert() { return std::make_unique<ConvertCommand>(); }

}  // namespace lockstep::cli
