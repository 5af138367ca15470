#include "engine/infill.h"

#include "base/error.h"

namespace lockstep::engine {
namespace {

class InfillWriter {
 public:
  InfillWriter(const tokenizer::Tokenizer& tokenizer, tokenizer::TokenBudget* budget)
      : tokenizer_(tokenizer), budget_(budget) {}

  void text(std::string_view text) {
    if (text.empty()) return;
    const std::vector<Token> encoded =
        tokenizer_.encode(text, {.add_special = false, .parse_special = false, .budget = budget_});
    tokens_.insert(tokens_.end(), encoded.begin(), encoded.end());
  }

  void section(std::optional<Token> opener, std::string_view role, std::string_view body) {
    if (!opener) {
      fail(ErrorKind::unsupported, "this model cannot fill in the middle: it has no {} token",
           role);
    }
    tokens_.push_back(*opener);
    text(body);
  }

  /// The layout of Qwen2.5-Coder's and StarCoder2's project-level training data.
  void project(const Infill& infill) {
    const tokenizer::SpecialTokens& special = tokenizer_.special();
    if (special.fim_repo) section(special.fim_repo, "repository", "project\n");
    for (const Infill::File& file : infill.context) {
      start_file(file.name);
      text(file.text);
    }
    start_file(infill.name);
  }

  std::vector<Token> take() { return std::move(tokens_); }

 private:
  void start_file(const std::string& name) {
    if (const std::optional<Token> separator = tokenizer_.special().fim_separator) {
      section(separator, "file separator", (name.empty() ? "file" : name) + "\n");
    } else {
      text("\n\n--- " + (name.empty() ? "file" : name) + " ---\n\n");
    }
  }

  const tokenizer::Tokenizer& tokenizer_;
  tokenizer::TokenBudget* budget_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> infill_prompt(const tokenizer::Tokenizer& tokenizer, const Infill& infill,
                                 tokenizer::TokenBudget* budget) {
  const tokenizer::SpecialTokens& special = tokenizer.special();
  InfillWriter prompt(tokenizer, budget);
  if (tokenizer.adds_bos()) prompt.section(special.bos, "BOS", "");
  if (!infill.context.empty()) prompt.project(infill);
  if (infill.suffix_first) prompt.section(special.fim_suffix, "suffix", infill.suffix);
  // The known start of the answer continues the prefix, which is how the model saw text in
  // training.
  prompt.section(special.fim_prefix, "prefix", infill.prefix + infill.middle);
  if (!infill.suffix_first) prompt.section(special.fim_suffix, "suffix", infill.suffix);
  prompt.section(special.fim_middle, "middle", "");
  return prompt.take();
}

}  // namespace lockstep::engine
