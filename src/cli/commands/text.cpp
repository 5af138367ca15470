// The commands `tokenize` and `template`.

#include <nlohmann/json.hpp>

#include "base/json_reader.h"
#include "cli/flags.h"
#include "cli/models_folder.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress_bar.h"
#include "jinja/template.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::cli {
namespace {

class TokenizeCommand : public Command {
 public:
  Flags flags() override {
    return Flags{
               {"TEXT", "TEXT", "The text; without it, standard input", store(text_)},
               {"-p,--prompt", "TEXT", "The same as TEXT", store(text_)},
               {"-f,--file", "FILE", "Read the text from a file", store(file_)},
               {"--jsonl", "",
                R"(For each line {"text": ...} of standard input, print {"ids": [...]})",
                assign(jsonl_, true)},
               {"--no-bos", "", "Add no tokens around the text", assign(how_.add_special, false)},
               {"--no-parse-special", "", "Keep text that spells a control token as text",
                assign(how_.parse_special, false)},
               {"--pieces", "", "Print each token on a line, with its text", assign(pieces_, true)},
               folder_.flag()} +
           flags_for(options_, {"model"});
  }

  void run() override {
    if (jsonl_ + text_.has_value() + file_.has_value() > 1 || (jsonl_ && pieces_)) {
      throw UsageError("give one of TEXT, --file and --jsonl; --pieces is for the first two");
    }
    folder_.resolve(options_);
    const Tokenizer tokenizer = load_tokenizer(options_.model);
    if (jsonl_) {
      return answer_json_lines([&](const JsonReader& line) {
        const std::string& text = line["text"].text();
        return Json{{"ids", tokenizer.tokenize(text, how_)}};
      });
    }
    const std::vector<Token> ids =
        tokenizer.tokenize(text_ ? *text_ : read_input(file_.value_or("-")), how_);
    warn_of_unread_input();
    if (!pieces_) return print_line(dump_json(ids));
    std::string lines;
    for (const Token id : ids) {
      lines += fmt::format("{:>6} {}\n", id, dump_json(tokenizer.piece(id)));
    }
    print(lines);
  }

 private:
  EngineOptions options_;
  ModelsFolder folder_;
  std::optional<std::string> text_;
  std::optional<std::string> file_;
  TokenizeOptions how_;
  bool jsonl_ = false;
  bool pieces_ = false;
};

class TemplateCommand : public Command {
 public:
  Flags flags() override {
    return Flags{folder_.flag()} + flags_for(options_, {"model", "chat_template"});
  }

  void run() override {
    Json context = JsonReader::parse(read_input("-"), "standard input").object();
    if (!options_.chat_template) use_model_template(context);
    const jinja::Template chat_template(*options_.chat_template);
    print(chat_template.render(context, {.time = jinja::current_time()}).str());
  }

 private:
  /// The model's template comes with the variables that it expects, such as bos_token.
  void use_model_template(Json& context) {
    folder_.resolve(options_);
    const tokenizer::Tokenizer tokenizer = load_tokenizer(options_.model).implementation();
    const auto found = tokenizer.chat_templates().find("default");
    if (found == tokenizer.chat_templates().end()) {
      fail(ErrorKind::not_found, "{} has no chat template; give --chat-template-file",
           options_.model);
    }
    options_.chat_template = found->second;
    for (const auto& [name, value] : tokenizer.template_variables()) context.emplace(name, value);
  }

  EngineOptions options_;
  ModelsFolder folder_;
};

}  // namespace

std::unique_ptr<Command> make_tokenize() { return std::make_unique<TokenizeCommand>(); }
std::unique_ptr<Command> make_template() { return std::make_unique<TemplateCommand>(); }

}  // namespace lockstep::cli
