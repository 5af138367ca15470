// The parts that families have in common. Most come as a pair of functions. import_X renames a
// Hugging Face folder's tensors and writes the GGUF keys; read_X turns those into a blueprint's
// part.
#pragma once

#include <cstddef>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "model/import/importer.h"
#include "model/import/reader.h"

namespace lockstep::model {

// Sizes, embeddings, attention and feed-forward networks (decoder.cpp).

struct Dimensions {
  int layers = 0;
  int width = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
};

/// A `gated` query projection also gives the output gate, after each head's query.
enum class Queries { plain, gated };

/// Refuses a decoder whose configuration lets a token see those after it, as some embedders do.
void require_causal(const Config& config);
/// Some published folders name, in `auto_map`, a copy of code that is now part of transformers.
/// This refuses any class but those whose names start so, such as `modeling_phi3.Phi3For`.
void require_published_code(const Config& config, std::string_view class_prefix);

/// Writes the sizes and the norms' epsilon, from transformers' usual keys. It calls
/// require_causal(), unless the family has already written `attention.causal`.
Dimensions import_dimensions(const Importer& model, std::string_view epsilon_key = "rms_norm_eps");
/// Reads all the sizes except `kv_heads`, which may differ between layers. It refuses keys such as
/// `logit_scale` that would change the result, unless the family reads them itself as `own_keys`.
Dimensions read_dimensions(const Reader& model,
                           std::initializer_list<std::string_view> own_keys = {});

/// The token embedding, and the head unless the two are tied.
void import_embedding(const Importer& model, std::string_view name = "embed_tokens");
/// A blueprint that lacks only its ropes, blocks and final norm.
Blueprint read_embedding(const Reader& model, const Dimensions& size);

/// Which layers have the type `special`, from `layer_types`. The others must be full attention.
std::vector<bool> layers_of_type(const Config& config, int layers, std::string_view special);
/// All but every `period`th layer; with a period of 0, all.
std::vector<bool> all_but_every(int period, int layers);
/// The period above 0 for which all_but_every() gives these marks, if there is one.
std::optional<int> period_of(const std::vector<bool>& marks);

/// Writes `sliding_window` for the layers marked, if any is.
void import_windows(const Importer& model, const std::vector<bool>& sliding);
/// 0 for a layer of full attention. `default_period` is as in all_but_every().
int read_window(const Reader& layer, int default_period = 0);
/// An encoder's files give a window's span on both sides together. This is it as Attention::window.
inline int window_of_span(int span) { return span > 0 ? span / 2 + 1 : 0; }

/// The four projections under `self_attn`, and the norms of queries and keys.
void import_normed_attention(const Importer& layer);
/// What read_attention() gives, without its matrices.
Attention read_attention_heads(const Reader& layer, const Dimensions& size);
/// Attention with the first rope, the usual scale and no window.
Attention read_attention(const Reader& layer, const Dimensions& size,
                         Queries queries = Queries::plain);
/// The same with norms of queries and keys.
Attention read_normed_attention(const Reader& layer, const Dimensions& size,
                                Queries queries = Queries::plain);

/// The three projections under `mlp`, and their size.
void import_feed_forward(const Importer& layer, Bias bias = Bias::absent);
FeedForward read_feed_forward(const Reader& layer, int width,
                              Activation activation = Activation::silu);

/// Layers of attention and a feed-forward network, each behind an RMS norm, as Llama has them. A
/// layer with a router has experts of the size `feed_forward_length` in the network's place.
void add_plain_layers(const Reader& model, const Dimensions& size, Blueprint& blueprint);

/// A file counts its prediction heads among its layers, as the last ones, and again under this key.
constexpr std::string_view kHeadCountKey = "nextn_predict_layers";
int layers_before_head(const Reader& model);
/// Counts one prediction head after the model's layers.
void add_head_to_counts(const Importer& model, int layers);

// A model may have a head for each further token. The first serves for all of a draft, as it does
// where it is the only one, so the others are left unread.

/// `count_key` counts the heads, whose layers are numbered under `prefix` from `first_layer` on.
void ignore_further_heads(const Importer& model, std::string_view count_key,
                          std::string_view prefix, int first_layer, int layers_in_head = 1);
/// The first head's layer. A file may declare heads and leave their tensors out.
std::optional<Reader> find_draft_head(const Reader& model);

/// The tensors under `nextn`, around the two blocks of a prediction head's layer.
DraftHead read_draft_head(const Reader& layer, const Blueprint& model, Block attention,
                          Block feed_forward);

// RoPE (rope.cpp).

constexpr std::string_view kOriginalContextKey = "rope.scaling.original_context_length";
// A family that honours one of these two sets it before import_rope().
/// From `mscale_all_dim`. Setting it says that the family's RoPE has a magnitude of 1 under YaRN.
constexpr std::string_view kYarnStrengthKey = "rope.scaling.yarn_log_multiplier";
/// Attention::scale_growth, from `llama_4_scaling_beta`.
constexpr std::string_view kScaleGrowthKey = "attention.temperature_scale";

/// The rotary settings of one layer type, whether config.json keeps them in `rope_parameters` (by
/// layer type or not) or in `rope_scaling`.
Config rope_settings(const Config& config, std::string_view layer_type = "full_attention");

/// Writes the base and the scaling of a rotation over `dimensions` of each head.
void import_rope(const Importer& model, int dimensions);

/// import_rope() for models that rotate whole heads.
void import_whole_head_rope(const Importer& model, int head_size);

/// For full attention whose RoPE is plain or "proportional". The latter has the pairs and the
/// frequencies of a whole head, but turns only the first `partial_rotary_factor` of the pairs.
void import_proportional_rope(const Importer& model, int head_size);

/// For M-RoPE, writes how many frequencies turn by the time, the row and the column.
void import_rope_sections(const Importer& model, const std::vector<int>& usual);
/// Gives a rope its axes, which take turns for as long as their sections last.
void read_rope_sections(const Reader& model, std::vector<int> usual, Rope& rope);

/// Writes the base of the sliding layers' RoPE, which has no scaling.
void import_sliding_rope(const Importer& model, double default_base);

/// Writes the base, the magnitude and both of LongRoPE's lists of factors.
void import_long_rope(const Importer& model, int dimensions);

/// YaRN multiplies RoPE's sines and cosines by m(above) / m(below), as read_yarn_magnitude() gives.
struct YarnStrengths {
  double above = 1;
  double below = 0;
};

/// The rotation that a file's keys describe, with its scaling and with the caller's RopeOptions.
/// Without `strengths`, a file that has kYarnStrengthKey is refused.
Rope read_rope(const Reader& model, int head_size, RopePairing pairing,
               std::optional<YarnStrengths> strengths = {});
/// m(strength) = 1 + 0.1 * strength * ln(factor) under YaRN, and otherwise 1.
double read_yarn_magnitude(const Reader& model, double strength);
/// The context that the model was trained on before it was stretched.
int read_original_context(const Reader& model);

/// A rotation without scaling, whose base is under `base_key`.
Rope read_plain_rope(const Reader& model, int head_size, RopePairing pairing,
                     std::string_view base_key,
                     std::string_view dimensions_key = "rope.dimension_count");

// Mixtures of experts (experts.cpp).

/// Where a folder keeps a layer's experts. The defaults are Qwen's names.
struct ExpertNames {
  std::string_view router = "mlp.gate";
  std::string_view fused_gate_up = "mlp.experts.gate_up_proj";  // [experts, 2 * hidden, width]
  std::string_view fused_down = "mlp.experts.down_proj";        // [experts, width, hidden]
  /// Experts that are saved one by one are under `<each>.<index>.`. Empty if they never are.
  std::string_view each = "mlp.experts";
  std::string_view gate = "gate_proj";  // if it is empty, `fused_gate_up` has no gates either
  std::string_view up = "up_proj";
  std::string_view down = "down_proj";
  /// A fused tensor's matrices may also be [inputs, outputs], which its shape then shows.
  bool may_be_transposed = false;
};

/// Writes how many experts there are and how many a token uses, and returns the former.
int import_expert_counts(const Importer& layer);
/// The router, the experts and their counts. The caller writes `hidden` under its family's key.
void import_routed_experts(const Importer& layer, int width, int hidden, const ExpertNames& names);
/// The keys of a router that scores by the sigmoid, and its selection bias if that has a name.
void import_sigmoid_routing(const Importer& layer, std::string_view bias_name);

/// What a family's experts compute. GGUF files do not say.
struct ExpertForm {
  Activation activation = Activation::silu;
  bool gated = true;
  bool has_biases = false;  // in the router and in each routed expert
  ActivationBounds bounds;
  int latent_size = 0;  // what the routed experts read and write, if that is not the width
};

/// A family's usual `routing`, with what the file's keys and selection bias change in it.
Routing read_routing(const Reader& layer, Routing routing);
/// The router and its experts, whose size is under `size_key`, without a shared one.
Experts read_experts(const Reader& layer, int width, std::string_view size_key, Routing routing,
                     const ExpertForm& form = {});
/// The same for a family whose experts are always chosen by a plain softmax.
Experts read_routed_experts(const Reader& layer, int width, std::string_view size_key,
                            const ExpertForm& form = {});
/// Nothing if the file gives it no size, or a size of 0.
std::optional<FeedForward> read_shared_expert(const Reader& layer, int width,
                                              const ExpertForm& form = {});

/// Imports what a layer has under `mlp`: a feed-forward network, or a router with its experts.
/// Those may be saved one by one or fused, and may have a shared expert beside them.
void import_feed_forward_or_experts(const Importer& layer, int width,
                                    const ExpertNames& names = {});

/// The second block of a layer, with its norm under `norm_name`.
Block read_feed_forward_or_experts(const Reader& layer, int width, std::string_view norm_name);

// Gated delta nets (delta_net.cpp).

/// The tensors under `linear_attn`, and their sizes.
void import_delta_net(const Importer& layer, int width);

/// What import_delta_net() does to the rows or columns of a matrix.
Reordering reorder_delta_net(const Reader& layer, std::string_view matrix);
DeltaNet read_delta_net(const Reader& layer, int width);

// Mamba2 layers (mamba2.cpp).

struct Mamba2Sizes {
  int heads = 0;
  int head_size = 0;
  int groups = 0;  // divides `heads`
  int state_size = 0;
  int taps = 0;

  int inner() const { return heads * head_size; }
  int channels() const { return inner() + 2 * groups * state_size; }
};

/// The layer's sizes and tensors. `layer` reads under the mixer's own name, such as `mamba.`.
void import_mamba2(const Importer& layer, const Mamba2Sizes& size, Bias kernel_bias);
Mamba2 read_mamba2(const Reader& layer, int width, float epsilon);

// What follows the last layer of an embedder or a reranker (scoring.cpp).

constexpr std::string_view kLabelsKey = "classifier.output_labels";

bool is_sequence_classifier(const Config& config);

/// The projection to the labels, their names, and rank pooling.
void import_scores(const Importer& model, std::string_view name, Bias bias);

std::optional<Pooling> read_pooling(const Reader& model);
/// The last two arguments are for a file that does not state them.
std::optional<ScoringHead> read_scoring_head(const Reader& model, int width,
                                             std::string_view usual_activation = "tanh",
                                             Pooling usual_pooling = Pooling::cls);

/// The settings and weights of a sentence-transformers Dense module, from its own folder.
void import_dense_module(const Importer& model, const std::filesystem::path& folder,
                         std::size_t index);
std::vector<Dense> read_dense_modules(const Reader& model, int width);

}  // namespace lockstep::model
