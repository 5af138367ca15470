// The commands `grammar check` and `grammar gbnf`.

#include <nlohmann/json.hpp>

#include <chrono>

#include "base/json_reader.h"
#include "cli/flags.h"
#include "cli/models_folder.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress_bar.h"
#include "grammar/compiler.h"
#include "grammar/schema/tool_schemas.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::cli {
namespace {

Flags schema_flags(Params& params) {
  return flags_for(params,
                   {"json_max_whitespace", "json_max_digits", "json_additional_properties"});
}

/// `options`, with whatever the flags have set.
grammar::SchemaOptions with_flags(grammar::SchemaOptions options, const Params& params) {
  options.max_whitespace = params.json_max_whitespace;
  if (params.json_max_digits.is_set()) options.max_digits = params.json_max_digits;
  options.additional_properties |= params.json_additional_properties;
  return options;
}

class Stopwatch {
 public:
  double microseconds() const {
    return std::chrono::duration<double, std::micro>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

class GrammarChecker {
 public:
  GrammarChecker(const tokenizer::Tokenizer& tokenizer, const grammar::SchemaOptions& options)
      : tokenizer_(tokenizer),
        compiler_(tokenizer),
        options_(options),
        mask_(mask_words(tokenizer.size())) {
    // The first grammar indexes the vocabulary, which is a cost of the model and not of a schema.
    compiler_.regex("0");
  }

  /// A grammar that is refused is an answer; a line of the wrong shape is a failure.
  Json answer(const JsonReader& line) {
    std::vector<std::string> warnings;
    const Compile compile = read_grammar(line, warnings);
    const std::vector<std::vector<Token>> texts = read_texts(line);
    Json error;
    std::optional<double> compile_us;
    std::vector<bool> accepted;
    std::vector<double> mask_us;
    const Stopwatch stopwatch;
    try {
      const std::unique_ptr<Constraint> start = compile();
      compile_us = stopwatch.microseconds();
      for (const std::vector<Token>& text : texts) {
        accepted.push_back(accepts(*start->clone(), text, mask_us));
      }
    } catch (const Error& refusal) {
      error = refusal.what();
      accepted.assign(texts.size(), false);
    }
    return {{"error", error},
            {"warnings", warnings},
            {"accepted", accepted},
            {"compile_us", compile_us.value_or(stopwatch.microseconds())},
            {"mask_us", mask_us}};
  }

 private:
  using Compile = std::function<std::unique_ptr<Constraint>()>;

  Compile read_grammar(const JsonReader& line, std::vector<std::string>& warnings) const {
    if (line->count("schema") + line->count("grammar") + line->count("regex") +
            line->count("tool") !=
        1) {
      fail(ErrorKind::invalid_argument,
           R"(expected an object with one of the fields "schema", "grammar", "regex" and "tool")");
    }
    if (line->contains("grammar")) {
      return
          [this, text = line["grammar"].text()] { return compiler_.gbnf(text, "root", options_); };
    }
    if (line->contains("tool")) {
      return [this, &warnings, text = dump_json(line["tool"].json())] {
        const grammar::ToolSource tool{"tool", text};
        const grammar::ToolSchema fitted = tools_.fit({&tool, 1}).front();
        warnings = fitted.warnings;
        return compiler_.json_schema(fitted.enforced, options_);
      };
    }
    if (line->contains("regex")) {
      return [this, text = line["regex"].text()] { return compiler_.regex(text); };
    }
    return [this, text = dump_json(line["schema"].json())] {
      return compiler_.json_schema(text, options_);
    };
  }

  std::vector<std::vector<Token>> read_texts(const JsonReader& line) const {
    line["texts"].array();
    return line["texts"].map(
        [&](const JsonReader& text) { return tokenizer_.encode_continuation(text.text()); });
  }

  bool accepts(Constraint& constraint, std::span<const Token> tokens,
               std::vector<double>& mask_us) {
    const auto fill_mask = [&] {
      const Stopwatch stopwatch;
      constraint.fill_mask(mask_);
      mask_us.push_back(stopwatch.microseconds());
    };
    for (const Token token : tokens) {
      fill_mask();
      if (!mask_allows(mask_, token)) return false;
      constraint.accept(token);
    }
    fill_mask();
    const std::span<const Token> ends = tokenizer_.end_tokens();
    return ends.empty() ? constraint.can_end() : mask_allows(mask_, ends.front());
  }

  const tokenizer::Tokenizer& tokenizer_;
  grammar::Compiler compiler_;
  grammar::ToolSchemas tools_;
  grammar::SchemaOptions options_;
  std::vector<std::uint64_t> mask_;
};

class GrammarCheckCommand : public Command {
 public:
  Flags flags() override {
    return Flags{{.names = "--jsonl",
                  .help = R"(Answer each line {"schema": ..., "texts": [...]} of standard input)",
                  .apply = [](const std::string&) {},
                  .required = true},
                 {"--as-generated", "",
                  "Accept only what a request generates: declared keys, and numbers of 20 digits",
                  assign(as_generated_, true)},
                 folder_.flag()} +
           schema_flags(options_.defaults) + flags_for(options_, {"model"});
  }

  void run() override {
    folder_.resolve(options_);
    const Tokenizer tokenizer = load_tokenizer(options_.model);
    const auto usual =
        as_generated_ ? grammar::SchemaOptions() : grammar::SchemaOptions::standard(0);
    GrammarChecker checker(tokenizer.implementation(), with_flags(usual, options_.defaults));
    answer_json_lines([&](const JsonReader& line) { return checker.answer(line); });
  }

 private:
  EngineOptions options_;
  ModelsFolder folder_;
  bool as_generated_ = false;
};

class GrammarGbnfCommand : public Command {
 public:
  Flags flags() override {
    return Flags{{"SCHEMA", "FILE", "A JSON Schema; without it, standard input", store(file_)}} +
           schema_flags(params_);
  }

  void run() override {
    print(grammar::schema_to_gbnf(read_input(file_), with_flags({}, params_)));
  }

 private:
  std::string file_ = "-";
  Params params_;
};

}  // namespace

std::unique_ptr<Command> make_grammar_check() { return std::make_unique<GrammarCheckCommand>(); }
std::unique_ptr<Command> make_grammar_gbnf() { return std::make_unique<GrammarGbnfCommand>(); }

}  // namespace lockstep::cli
