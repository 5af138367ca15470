#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "model/import/importer.h"
#include "model/import/reader.h"

/// The parts that most decoders have in common, each as a pair: its import and its reading.
namespace lockstep::model {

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

/// Writes the sizes and the norms' epsilon, from transformers' usual keys.
Dimensions import_dimensions(const Importer& model, std::string_view epsilon_key = "rms_norm_eps");
/// The sizes of a checkpoint, but for `kv_heads`, which may differ between layers.
Dimensions read_dimensions(const Reader& model);

/// The token embedding, and the head unless the two are tied.
void import_embedding(const Importer& model, std::string_view name = "embed_tokens");
/// A blueprint that lacks only its ropes, layers and final norm.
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

/// The four projections under `self_attn`, and the norms of queries and keys.
void import_normed_attention(const Importer& layer);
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

/// Layers of attention and a feed-forward network, each behind an RMS norm, as Llama has them.
std::vector<Layer> read_plain_layers(const Reader& model, const Dimensions& size);

}  // namespace lockstep::model
