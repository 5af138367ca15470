// The command `perplexity`.

#include <nlohmann/json.hpp>

#include "cli/flags.h"
#include "cli/models_folder.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress_bar.h"
#include "protocol/reports.h"

namespace lockstep::cli {
namespace {

void print_perplexity(const Perplexity& result) {
  const auto row = [](std::string_view name, const Estimate& estimate, int digits) {
    print_line(fmt::format("{:<22}{:.{}f} +/- {:.{}f}", name, estimate.value, digits,
                           estimate.error, digits));
  };
  row("perplexity", result.perplexity, 4);
  if (const auto& comparison = result.comparison) {
    row("reference perplexity", comparison->reference_perplexity, 4);
    row("KL divergence", comparison->kl_divergence, 6);
    print_line(fmt::format("{:<22}{:.2f}%", "same top token", 100 * comparison->same_top_token));
  }
}

class PerplexityCommand : public Command {
 public:
  Flags flags() override {
    Flag against_quant = flags_for(against_, {"quant"}).front();
    against_quant.group = "Options";
    against_quant.names = "--against-quant";
    against_quant.help = "As --quant, for the reference; none keeps a folder's weights";
    const Flags own = {
        {.names = "-f,--file",
         .value_name = "FILE",
         .help = "The text. It is read in chunks of -c tokens (default: 512)",
         .apply = store(file_),
         .required = true},
        {"--chunks", "N", "Stop after this many chunks", store_integer(measure_.max_chunks, 1)},
        {"--against", "MODEL", "Add the KL divergence from this reference", store(reference_)},
        against_quant,
        {"--json", "", "Print an object", assign(json_, true)},
        folder_.flag(),
    };
    return own + model_flags(options_);
  }

  void run() override {
    if (!reference_ && !against_.quant.empty()) {
      throw UsageError("--against-quant needs --against");
    }
    folder_.resolve(options_);
    if (reference_) folder_.resolve(*reference_, against_.quant);
    const std::string text = without_last_newline(read_input(file_));
    if (options_.context_length == 0) options_.context_length = measure_.chunk_tokens;
    measure_.chunk_tokens = options_.context_length;

    const Engine engine = load("Measuring", options_);
    std::optional<Engine> reference;
    if (reference_) measure_.reference = &reference.emplace(load("Against", reference_options()));

    ProgressBar bar;
    measure_.on_progress = bar.handler();
    const Perplexity result = engine.perplexity(text, measure_);
    note(fmt::format("Scored {} tokens in {} chunks of {}", result.scored_tokens, result.chunks,
                     measure_.chunk_tokens));
    json_ ? print_line(dump_json(protocol::perplexity_json(result))) : print_perplexity(result);
  }

 private:
  static Engine load(std::string_view role, EngineOptions options) {
    options.mmproj_auto = options.drafter_auto = false;
    Engine engine = load_engine(options);
    note(fmt::format("{} {} at {}", role, options.model, engine.info().facts.quant));
    return engine;
  }

  /// The reference keeps the full KV types, so that the cost of -ctk and -ctv shows too.
  EngineOptions reference_options() const {
    EngineOptions options = options_;
    options.model = *reference_;
    options.quant = against_.quant;
    options.cache_type_k = options.cache_type_v = "f16";
    return options;
  }

  EngineOptions options_;
  ModelsFolder folder_;
  PerplexityOptions measure_;
  std::string file_;
  std::optional<std::string> reference_;
  EngineOptions against_;  // for --against-quant
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_perplexity() { return std::make_unique<PerplexityCommand>(); }

}  // namespace lockstep::cli
