#include "runners/backend/reranker_source.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "formats/transform.h"
#include "model/import/scoring.h"
#include "os/file.h"

namespace lockstep::runners {
namespace {

constexpr std::string_view kRerankTemplateKey = "tokenizer.chat_template.rerank";
constexpr std::size_t kMaxModelCardBytes = std::size_t{16} << 20;

// The prompt that the models were trained on, which is in their model card and in no file of
// theirs.
constexpr std::string_view kYesNoPrompt =
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    "the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"
    "<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant passages that "
    "answer the query\n<Query>: {query}\n<Document>: {document}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n";

bool mentions(std::string_view text, std::string_view lower_case) {
  return contains(ascii_lower(text), lower_case);
}

// Its weights and configuration are those of any Qwen3, so only what it is called tells.
bool is_yes_no_reranker(const Source& source) {
  // A GGUF file that claims a head and lacks it may lack the rows to make one from, too.
  if (source.blueprint.pooling) return false;
  const std::string name =
      source.checkpoint.metadata.find<std::string>("general.name").value_or("");
  if (mentions(name, "qwen3") && mentions(name, "rerank")) return true;
  const std::filesystem::path card = source.path / "README.md";
  return is_regular_file(card) && mentions(read_file(card, kMaxModelCardBytes), "# qwen3-reranker");
}

void add_yes_no_head(Source& source, const tokenizer::Tokenizer& tokenizer) {
  const std::vector<std::string> labels = {"yes", "no"};
  const model::Blueprint& blueprint = source.blueprint;
  std::vector<float> rows;
  for (const std::string& label : labels) {
    const std::optional<Token> token = tokenizer.find(label);
    if (!token || *token >= blueprint.vocabulary_size) {
      fail(ErrorKind::unsupported,
           "{} has no token for \"{}\", which a Qwen3 reranker answers with", source.path.string(),
           label);
    }
    const auto row = formats::to_floats(formats::slice_rows(blueprint.head.weight, *token, 1));
    rows.insert(rows.end(), row.begin(), row.end());
  }
  model::ModelFile& checkpoint = source.checkpoint;
  checkpoint.tensors.push_back(formats::make_tensor(
      "cls.output.weight", model::shape_of(labels.size(), blueprint.width), std::move(rows)));
  const auto key = [&](std::string_view name) {
    return fmt::format("{}.{}", blueprint.architecture, name);
  };
  checkpoint.metadata.set_array(key(model::kLabelsKey), labels);
  checkpoint.metadata.set(key(model::kPoolingKey), static_cast<std::uint32_t>(Pooling::rank));
  source.blueprint = model::describe(checkpoint);
}

}  // namespace

void complete_reranker(Source& source, const tokenizer::Tokenizer& tokenizer) {
  if (source.blueprint.architecture != "qwen3") return;
  if (!source.blueprint.scoring_head) {
    if (!is_yes_no_reranker(source)) return;
    add_yes_no_head(source, tokenizer);
  } else if (!source.is_folder()) {
    return;
  }
  if (!tokenizer.chat_templates().contains("rerank")) {
    source.checkpoint.metadata.set(kRerankTemplateKey, kYesNoPrompt);
  }
}

std::string rerank_template(const Source& source, const tokenizer::Tokenizer& tokenizer) {
  const auto own = tokenizer.chat_templates().find("rerank");
  if (own != tokenizer.chat_templates().end()) return own->second;
  return source.checkpoint.metadata.find<std::string>(kRerankTemplateKey).value_or("");
}

}  // namespace lockstep::runners
