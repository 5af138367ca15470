// Qwen3, dense or with experts, its embedders and rerankers, and the text part of Qwen3-VL. Each
// layer is
//
//   x += attention(rms_norm(x))            with an RMS norm on each query and key, before RoPE
//   x += feed_forward(rms_norm(x))         SwiGLU, or SwiGLU experts chosen by a softmax

#include "base/error.h"
#include "base/strings.h"
#include "formats/transform.h"
#include "model/arch/architectures.h"
#include "model/arch/qwen2.h"
#include "model/parts/parts.h"
#include "os/file.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kDeepstackKey = "n_deepstack_layers";

std::vector<int> qwen3_vl_sections() { return {24, 20, 20}; }

Dimensions import_qwen3_family(const Importer& model, const ExpertNames& experts = {}) {
  Config& config = model.config();
  config.set_defaults(R"({"max_position_embeddings": 32768, "rms_norm_eps": 1e-6})");
  config.allow_only("hidden_act", {"silu", "swish"});
  const Dimensions size = import_dimensions(model);
  import_whole_head_rope(model, size.head_size);
  if (is_sequence_classifier(config)) import_scores(model, "score", Bias::absent);
  import_embedding(model);
  model.rename("norm", "output_norm");
  for (int i = 0; i < size.layers; ++i) {
    const Importer layer = model.layer(i);
    layer.rename("input_layernorm", "attn_norm");
    import_normed_attention(layer);
    layer.rename("post_attention_layernorm", "ffn_norm");
    import_feed_forward_or_experts(layer, size.width, experts);
  }
  return size;
}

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

// A reranker's weights and configuration are those of any Qwen3, so only its name tells.
bool is_yes_no_reranker(const ModelFile& file, const std::filesystem::path& path) {
  const std::string name = file.metadata.find<std::string>("general.name").value_or("");
  if (mentions(name, "qwen3") && mentions(name, "rerank")) return true;
  const std::filesystem::path card = path / "README.md";
  return is_regular_file(card) && mentions(read_file(card, kMaxModelCardBytes), "# qwen3-reranker");
}

// The scoring head is the output head's rows for the tokens "yes" and "no".
void add_yes_no_head(ModelFile& file, const Blueprint& blueprint, const RerankerContext& context) {
  const std::vector<std::string> labels = {"yes", "no"};
  std::vector<float> rows;
  for (const std::string& label : labels) {
    const std::optional<Token> token = context.find_token(label);
    if (!token || *token >= blueprint.vocabulary_size) {
      fail(ErrorKind::unsupported,
           "{} has no token for \"{}\", which a Qwen3 reranker answers with", context.path.string(),
           label);
    }
    const auto row = formats::to_floats(formats::slice_rows(blueprint.head.weight, *token, 1));
    for (const float weight : row) rows.push_back(weight * blueprint.head.scale);
  }
  file.tensors.push_back(formats::make_tensor(
      "cls.output.weight", shape_of(labels.size(), blueprint.width), std::move(rows)));
  file.metadata.set_array(fmt::format("qwen3.{}", kLabelsKey), labels);
  file.metadata.set(fmt::format("qwen3.{}", kPoolingKey),
                    static_cast<std::uint32_t>(Pooling::rank));
}

void import_qwen3(const Importer& model) {
  model.config().set_defaults(R"({"head_dim": 128})");
  import_qwen_windows(model, import_qwen3_family(model).layers);
}

void import_qwen3_moe(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(R"({"num_key_value_heads": 4, "sliding_window": 4096})");
  const int layers = import_qwen3_family(model).layers;
  const bool sliding = config.flag("use_sliding_window") && config.has("sliding_window");
  import_windows(model, std::vector<bool>(layers, sliding));
  if (!config.flag("norm_topk_prob")) model.set_flag("expert_weights_norm", false);
}

void import_qwen3_vl(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(config.text("model_type") == "qwen3_vl"
                          ? R"({"head_dim": 128, "num_key_value_heads": 32})"
                          : R"({"num_key_value_heads": 16})");
  config.set_defaults(R"({"max_position_embeddings": 128000, "rope_theta": 5e5})");
  import_qwen3_family(model, {.may_be_transposed = true});
  import_rope_sections(model, qwen3_vl_sections());
  Config vision = config.child("vision_config");
  vision.set_defaults(R"({"deepstack_visual_indexes": [8, 16, 24]})");
  model.set_count(kDeepstackKey,
                  static_cast<int>(vision.integers("deepstack_visual_indexes").size()));
  model.ignore("visual.");
}

Blueprint describe_qwen3(const Reader& model) {
  const Dimensions size = read_dimensions(model);
  Blueprint blueprint = read_embedding(model, size);
  blueprint.ropes = {read_rope(model, size.head_size, RopePairing::halves)};
  for (int i = 0; i < size.layers; ++i) {
    const Reader layer = model.layer(i);
    Attention attention = read_normed_attention(layer, size);
    attention.window = read_window(layer);
    blueprint.add(i, Block{layer.rms_norm("attn_norm", size.width), std::move(attention)});
    blueprint.add(i, read_feed_forward_or_experts(layer, size.width, "ffn_norm"));
  }
  blueprint.final_norm = model.rms_norm("output_norm", size.width);
  blueprint.scoring_head = read_scoring_head(model, size.width);
  if (blueprint.scoring_head) blueprint.scoring_head->probabilities = true;
  if (model.architecture() == "qwen3") {
    blueprint.scoring_hint = "a folder with Qwen3-Reranker in its name would be given one";
  }
  return blueprint;
}

Blueprint describe_qwen3_vl(const Reader& model) {
  Blueprint blueprint = describe_qwen3(model);
  read_rope_sections(model, qwen3_vl_sections(), blueprint.ropes.front());
  blueprint.deepstack_layers = model.count_or_zero(kDeepstackKey, blueprint.layers());
  return blueprint;
}

void complete_qwen3_reranker(ModelFile& file, Blueprint& blueprint,
                             const RerankerContext& context) {
  if (!blueprint.scoring_head) {
    // A GGUF file that claims a head and lacks it may lack the rows to make one from, too.
    if (blueprint.pooling || !is_yes_no_reranker(file, context.path)) return;
    add_yes_no_head(file, blueprint, context);
    // Only the head is new. The rest keeps what the caller's RoPE options did to it.
    Blueprint with_head = describe(file);
    blueprint.scoring_head = std::move(with_head.scoring_head);
    blueprint.pooling = with_head.pooling;
  } else if (!is_directory(context.path)) {
    return;
  }
  if (!context.has_template) file.metadata.set(kRerankTemplateKey, kYesNoPrompt);
}

}  // namespace

std::vector<Architecture> qwen3_family() {
  return {
      {"qwen3", "qwen3", import_qwen3, describe_qwen3, {}, nullptr, complete_qwen3_reranker},
      {"qwen3_moe", "qwen3moe", import_qwen3_moe, describe_qwen3},
      {"qwen3_vl", "qwen3vl", import_qwen3_vl, describe_qwen3_vl},
      {"qwen3_vl_moe", "qwen3vlmoe", import_qwen3_vl, describe_qwen3_vl},
  };
}

}  // namespace lockstep::model
