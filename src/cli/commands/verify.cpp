// The command `verify`.

#include <nlohmann/json.hpp>

#include <set>
#include "cli/flags.h"
#include "cli/models_folder.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress_bar.h"
#include "protocol/reports.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::cli {
namespace {

std::string describe_token(std::optional<Token> token, const Tokenizer& tokenizer) {
  if (!token) return "nothing";
  const std::string piece(tokenizer.implementation().piece(*token));
  return fmt::format("{} {}", *token, dump_json(piece));
}

std::string describe_verdict(const Verdict& verdict, const Tokenizer& tokenizer) {
  if (!verdict.mismatch) return fmt::format("match: {} tokens", verdict.tokens);
  const Mismatch& found = *verdict.mismatch;
  if (found.kind == Mismatch::Kind::prompt) {
    return fmt::format("mismatch: the prompt's text departs from its tokens at byte {}",
                       found.index);
  }
  if (found.kind == Mismatch::Kind::text) {
    return fmt::format("mismatch: the text of choice {} departs from its tokens at byte {}",
                       found.choice, found.index);
  }
  if (found.kind == Mismatch::Kind::field) {
    const auto shown = [](std::string_view value) { return value.empty() ? "nothing" : value; };
    return fmt::format(
        "mismatch in {} of choice {}: the result has {:.300}, and the model gives {:.300}",
        dump_json(found.field), found.choice, shown(found.recorded_value),
        shown(found.generated_value));
  }
  return fmt::format("mismatch at token {} of choice {}: the result has {}, and the model gives {}",
                     found.index, found.choice, describe_token(found.recorded, tokenizer),
                     describe_token(found.generated, tokenizer));
}

class VerifyCommand : public Command {
 public:
  Flags flags() override {
    const Flags own = {
        {.names = "RESULT",
         .value_name = "FILE",
         .help = "What run --json printed; - is standard input. The model and its settings are "
                 "the result's, unless flags give others",
         .apply = store(file_),
         .required = true},
        {"--json", "", "Print an object", assign(json_, true)},
        folder_.flag(),
    };
    return own +
           watched(model_flags(options_) + flags_for(options_, {"Media"}),
                   [this](const Flag& flag, const std::string&) { given_.insert(flag.option); });
  }

  void run() override {
    const Record record = Record::from_json(read_input(file_));
    Engine engine = load_engine(options_for(record));
    const Verdict verdict = engine.verify(record);
    print_line(json_ ? dump_json(protocol::verdict_json(verdict))
                     : describe_verdict(verdict, engine.tokenizer()));
    if (!verdict.exact) {
      note(
          "note: this runner is not exact, so its rounding depends on how tokens are batched. A "
          "match counts, but a token that differs does not show that the result is false");
    }
    for (const std::string& setting : verdict.other_settings) note("note: " + setting);
    if (!verdict.unchecked.empty()) {
      note(
          fmt::format("note: these fields are not checked: {:.500}", dump_json(verdict.unchecked)));
    }
    if (verdict.matches()) return;
    if (!verdict.exact && verdict.mismatch->kind == Mismatch::Kind::token) {
      fail(ErrorKind::unsupported, "{} can be neither confirmed nor refuted on this runner", file_);
    }
    fail(ErrorKind::invalid_argument, "{} is not what this model generates", file_);
  }

 private:
  EngineOptions options_for(const Record& record) const {
    EngineOptions options = options_;
    const EngineOptions recorded = options::options_of(record.settings);
    for (const auto& row : options::recorded_options().without({"quant"})) {
      if (!given_.contains(row.name)) row.copy(recorded, options);
    }
    folder_.resolve(options);
    if (!given_.contains("lora")) {
      for (const LoadedAdapter& adapter : record.settings.adapters)
        options.lora.push_back({adapter.path});
    }
    if (record.request.media.empty()) options.mmproj_auto = false;
    options.drafter_auto = false;  // The result's own tokens are the draft.
    if (options.context_length == 0) options.context_length = record.request.params.n_ctx;
    // Quantising a file to the mix that it has already could still change some of its tensors.
    if (options.quant.empty() && inspect_model(options).facts.quant != recorded.quant) {
      options.quant = recorded.quant;
    }
    return options;
  }

  EngineOptions options_;
  ModelsFolder folder_;
  std::set<std::string_view> given_;  // the options that flags have set
  std::string file_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_verify() { return std::make_unique<VerifyCommand>(); }

}  // namespace lockstep::cli
