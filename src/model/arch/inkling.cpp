// The text part of Inkling 2. The embeddings are normalised, and each layer is
//
//   x += convolve(attention(rms_norm(mix)))   RelativeAttention; five layers in six have a window
//   x += convolve(experts(rms_norm(mix)))     with sigmoid scores and a capped SwiGLU
//
// Every few layers, x is saved as a stream and starts again from zeros. `mix` is a mix of x and the
// saved streams, with a query for each block. Full attention has three, for queries, keys and
// values.
//
// A looped model, such as Inkling-2-Mini, runs its middle layers several times. Each pass starts
// from the same streams, and takes in a message that is mixed from those of the pass before. The
// blueprint lists the blocks of every pass, since each has state of its own, and they share their
// matrices.

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "formats/transform.h"
#include "model/arch/architectures.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kInklingLoopName = "inkling2_loop";
constexpr std::string_view kInklingSettings[] = {"final_logit_softcapping"};
constexpr int kInklingWindowPeriod = 6;
constexpr int kMaxProfiles = 256;
constexpr int kMaxExtent = 1 << 16;

/// What a layer reads from the streams: its names in a folder, and in GGUF.
struct InklingReading {
  std::string_view source;
  std::string_view name;
};
enum : std::size_t { kForQueries, kForKeys, kForValues, kForExperts };
constexpr InklingReading kInklingReadings[] = {
    {"attn", "q"}, {"k", "k"}, {"v", "v"}, {"mlp", "ffn"}};

/// The layers from `start` to `end` run `passes` times.
struct InklingLoop {
  int start = 0;
  int end = 0;
  int passes = 1;
  int rank = 0;  // of the messages' gates
};

// Importing a folder.

/// The published configurations have the first name, and transformers saves the second.
std::string_view either_key(const Config& config, std::string_view first, std::string_view second) {
  return config.has(first) ? first : second;
}

std::vector<bool> inkling_sliding_layers(const Config& config, int layers) {
  std::vector<bool> sliding;
  if (config.has("layer_types")) {
    for (const std::string& type : config.texts("layer_types")) {
      if (type != "hybrid" && type != "hybrid_sliding") {
        config.reject("layer_types", "hybrid or hybrid_sliding", ErrorKind::unsupported);
      }
      sliding.push_back(type != "hybrid");
    }
    if (std::ssize(sliding) != layers)
      config.reject("layer_types", fmt::format("{} types", layers));
    return sliding;
  }
  if (!config.has("local_layer_ids")) return all_but_every(kInklingWindowPeriod, layers);
  sliding.resize(layers);
  for (const int index : config.integers("local_layer_ids")) {
    if (index >= layers) config.reject("local_layer_ids", fmt::format("indexes below {}", layers));
    sliding[index] = true;
  }
  return sliding;
}

void import_inkling_heads(const Importer& model, const Dimensions& size,
                          const std::vector<bool>& sliding) {
  const Config& config = model.config();
  const auto by_layer = [&](std::string_view key, int full) {
    const int windowed = config.has(key) ? config.count(key, kMaxHeads) : full;
    std::vector<std::int32_t> counts;
    counts.reserve(sliding.size());
    for (const bool slides : sliding) counts.push_back(slides ? windowed : full);
    return counts;
  };
  model.set_counts("attention.head_count", by_layer("swa_num_attention_heads", size.heads));
  model.set_counts("attention.head_count_kv", by_layer("swa_num_key_value_heads", size.kv_heads));
  const int windowed_size =
      config.has("swa_head_dim") ? config.count("swa_head_dim", kMaxHeadSize) : size.head_size;
  model.set_count("attention.key_length_swa", windowed_size);
  model.set_count("attention.value_length_swa", windowed_size);
  model.set_count("rope.dimension_count", 0);
  model.set_count("attention.sliding_window", config.count("sliding_window_size", kMaxExtent));
  model.set_flags("attention.sliding_window_pattern", sliding);
}

void import_inkling_numbers(const Importer& model) {
  const Config& config = model.config();
  config.allow_only("q_bias", {"false"});
  config.allow_only("o_bias", {"false"});
  config.allow_only("n_shared_experts", {"0"});
  config.allow_only("use_value_norm_no_gamma", {"true"});
  config.allow_only("attn_res_normalize_values", {"true"});
  config.allow_only("scoring_func", {"sigmoid"});
  using Names = std::pair<std::string_view, std::string_view>;
  for (const auto& [key, name] : {Names{"vocab_size", "vocab_size"},
                                  {"unpadded_vocab_size", "vocab_size_unpadded"},
                                  {"n_layers_per_attn_res_block", "attn_res.block_size"},
                                  {"d_rel", "attention.relative_length"},
                                  {"rel_extent", "attention.relative_extent"},
                                  {"log_scaling_n_floor", "attention.log_scale_floor"}}) {
    model.set_count(name, config.count(key, kMaxContext));
  }
  for (const auto& [key, name] : {Names{"route_scale", "expert_weights_scale"},
                                  {"mlp_gate_softcap", "activation.situ_beta"},
                                  {"mlp_up_softcap", "activation.situ_linear_beta"},
                                  {"final_logit_softcapping", "final_logit_softcapping"},
                                  {"qk_l2_clip_threshold", "attention.qk_clip"},
                                  {"rel_l2_clip_threshold", "attention.relative_clip"},
                                  {"log_scaling_alpha", "attention.log_scale_alpha"}}) {
    model.set_number(name, config.number(key));
  }
}

/// A kernel of [channels, 1, taps] loses its middle dimension. One whose taps the input adds to is
/// stored as [taps, channels], with the newest tap first.
void import_inkling_kernel(const Importer& layer, const std::string& from, const std::string& to,
                           int taps, bool is_dynamic = false) {
  const std::string& source = layer.metadata().source();
  if (!is_dynamic) {
    const Tensor kernel = layer.take(from + ".weight");
    const std::size_t channels = kernel.rows();
    layer.put(to + ".weight", regroup_rows(with_shape(kernel, shape_of(channels, 1, taps), source),
                                           shape_of(channels, taps)));
    return;
  }
  const Tensor kernel = layer.take(from + ".static_w");
  std::vector<std::size_t> oldest_first(taps);
  for (int i = 0; i < taps; ++i) oldest_first[i] = taps - 1 - i;
  layer.put(to + ".weight",
            formats::transpose(formats::permute_rows(
                with_shape(kernel, shape_of(taps, kernel.columns()), source), oldest_first)));
  layer.put(to + "_proj.weight", layer.take(from + ".weight_proj"));
}

void import_inkling_attention(const Importer& layer, bool slides, int taps) {
  if (slides) {
    layer.rename("attn_norm", "attn_norm");
  } else {
    for (const std::string part : {"q", "k", "v"}) {
      layer.rename(part + "_input_norm", "attn_" + part + "_inp_norm");
    }
  }
  layer.rename("attn.wq_du", "attn_q");
  layer.rename("attn.wk_dv", "attn_k");
  layer.rename("attn.wv_dv", "attn_v");
  layer.rename("attn.wr_du", "attn_rel");
  layer.rename("attn.wo_ud", "attn_output");
  layer.rename("attn.gate_attn", "attn_gate");
  layer.rename("attn.attn_sink_proj", "attn_sink_proj");
  layer.put("attn_q_clip.weight", layer.take("attn.q_l2_clip.scale"));
  layer.put("attn_rel_clip.weight", layer.take("attn.rel_l2_clip.scale"));
  layer.put("attn_rel_bias.weight", formats::transpose(layer.take("attn.rel_logits_proj.proj")));
  import_inkling_kernel(layer, "attn.k_sconv", "attn_k_conv", taps, !slides);
  import_inkling_kernel(layer, "attn.v_sconv", "attn_v_conv", taps, !slides);
  import_inkling_kernel(layer, "attn_sconv", "attn_post_conv", taps);
}

/// NVFP4 experts each have a second scale, which is their largest magnitude over a constant.
void import_inkling_scales(const Importer& layer, const std::string& from, std::string_view to,
                           const Tensor& weights) {
  if (weights.type != formats::TensorType::nvfp4) return;
  const std::size_t experts = weights.shape.front();
  std::vector<float> scales = formats::to_floats(layer.take(from + "_amax", {experts}));
  const Tensor constant = layer.take(from + "_outer_scale_denominator", {1});
  const float divisor = formats::to_floats(constant).front();
  if (divisor <= 0) {
    fail(ErrorKind::invalid_file, "{}: the tensor {} is {}; expected a number above 0",
         layer.metadata().source(), constant.name, divisor);
  }
  for (float& scale : scales) scale /= divisor;
  layer.put(to, formats::make_tensor({}, {experts}, std::move(scales)));
}

// In a folder the rows of the gate and of `up` take turns. GGUF has each expert's gate first.
void import_inkling_experts(const Importer& layer, int width) {
  const Config& config = layer.config();
  const int hidden = config.count(either_key(config, "intermediate_size", "moe_intermediate_size"),
                                  kMaxHiddenWidth);
  const int experts = import_expert_counts(layer);
  layer.set_count("expert_feed_forward_length", hidden);
  layer.rename("mlp.gate", "ffn_gate_inp");
  if (config.flag("use_gate_bias", true))
    layer.put("exp_probs_b.bias", layer.take("mlp.gate.bias"));
  const Tensor both = layer.take("mlp.experts.w13_weight", shape_of(experts, 2 * hidden, width));
  const Tensor turns[] = {alternate_rows(both, 1, 0), alternate_rows(both, 1, 1)};
  std::vector<Tensor> halves;
  for (std::size_t first = 0; first < turns[0].rows(); first += hidden) {
    for (const Tensor& turn : turns) halves.push_back(formats::slice_rows(turn, first, hidden));
  }
  layer.put("ffn_gate_up_exps.weight", regroup_rows(stack(std::move(halves)), both.shape));
  import_inkling_scales(layer, "mlp.experts.w13_weight", "ffn_gate_up_exps.scale", both);
  const Tensor down = layer.take("mlp.experts.w2_weight", shape_of(experts, width, hidden));
  layer.put("ffn_down_exps.weight", down);
  import_inkling_scales(layer, "mlp.experts.w2_weight", "ffn_down_exps.scale", down);
}

Importer inkling_layer(const Importer& model, int index) {
  return model.layer(index, fmt::format("llm.layers.{}.", index));
}

void import_inkling(const Importer& model) {
  Config& config = model.config();
  config.set_defaults(R"({"rms_norm_eps": 1e-6})");
  if (config.has("model_max_length")) {
    config.set_defaults(fmt::format(R"({{"max_position_embeddings": {}}})",
                                    config.count("model_max_length", kMaxContext)));
  }
  const Dimensions size = import_dimensions(model);
  const std::vector<bool> sliding = inkling_sliding_layers(config, size.layers);
  import_inkling_heads(model, size, sliding);
  import_inkling_numbers(model);
  const int taps =
      config.integer(either_key(config, "sconv_kernel_size", "conv_kernel_size"), 2, kMaxTaps);
  model.set_count("shortconv.l_cache", taps);
  model.rename("llm.embed", "token_embd");
  model.rename("llm.embed_norm", "token_embd_norm");
  model.rename("llm.norm", "output_norm");
  model.rename("llm.unembed", "output");
  model.put("output_res_query.weight", model.take("llm.attn_res.output_query"));
  for (int i = 0; i < size.layers; ++i) {
    const Importer layer = inkling_layer(model, i);
    // The first layer's attention has only one stream to read.
    if (i > 0) {
      layer.put("attn_res_query.weight",
                model.take(fmt::format("llm.attn_res.attn_queries.{}", i - 1)));
    }
    import_inkling_attention(layer, sliding[i], taps);
    layer.put("ffn_res_query.weight", model.take(fmt::format("llm.attn_res.mlp_queries.{}", i)));
    layer.rename("mlp_norm", "ffn_norm");
    import_inkling_experts(layer, size.width);
    import_inkling_kernel(layer, "mlp_sconv", "ffn_post_conv", taps);
  }
  for (const char* part : {"visual.", "mtp.", "markov_head", "nextn_predict"}) model.ignore(part);
}

InklingLoop import_inkling_loop_keys(const Importer& model) {
  const Config& config = model.config();
  const Config nested = config.child("loop_config");
  nested.allow_keys({"core_start", "core_end", "num_passes", "gate_rank", "is_varloop"});
  const auto copy = [&](std::string_view key, std::string_view flat_key, std::string_view name) {
    const int value =
        nested.has(key) ? nested.count(key, kMaxLayers) : config.count(flat_key, kMaxLayers);
    model.set_count(name, value);
    return value;
  };
  // This only says that the model was trained with various numbers of passes.
  model.set_flag("loop.varying", nested.flag("is_varloop"));
  const InklingLoop loop{.start = copy("core_start", "loop_layer_index_start", "loop.start"),
                         .end = copy("core_end", "loop_layer_index_end", "loop.end"),
                         .passes = copy("num_passes", "loop_num_passes", "loop.count"),
                         .rank = copy("gate_rank", "loop_gate_rank", "loop.gate_rank")};
  if (loop.start >= loop.end) config.reject("loop_config", "a start that is before the end");
  return loop;
}

void import_inkling_loop(const Importer& model) {
  import_inkling(model);
  const InklingLoop loop = import_inkling_loop_keys(model);
  const int width = model.config().count("hidden_size", kMaxWidth);
  const Shape shape = shape_of(2 * (loop.end - loop.start), width);
  // Each has two rows for a layer: for its queries and experts, and for its keys and values.
  const Tensor outer = model.take("llm.middle_cycle_cross_pass_queries", shape);
  const Tensor inner = model.take("llm.middle_cycle_cross_pass_kv_queries", shape);
  for (int i = loop.start; i < loop.end; ++i) {
    const Importer layer = inkling_layer(model, i);
    const auto row = [&](const Tensor& pairs, int which) {
      return formats::slice_rows(pairs, 2 * (i - loop.start) + which, 1);
    };
    layer.put("loop_msg_query.weight",
              regroup_rows(stack({row(outer, 0), row(inner, 0), row(inner, 1), row(outer, 1)}),
                           shape_of(std::size(kInklingReadings), width)));
    for (const auto& [source, name] : kInklingReadings) {
      for (const std::string_view part : {"down", "gain", "forget"}) {
        layer.put(fmt::format("loop_{}_ctrl_{}.weight", name, part),
                  layer.take(fmt::format("controllers.{}.{}_weight", source, part)));
      }
    }
  }
}

// Describing a file.

/// One layer's blocks, without the streams that they read, which differ from pass to pass.
struct InklingLayer {
  Block attention;
  Block experts;
  std::array<StreamInput, std::size(kInklingReadings)> readings;
  bool slides = false;
};

/// The model computes (x + convolve(x)) / sqrt(terms), where the terms are x and the taps. That is
/// one convolution with other weights.
Tensor read_inkling_kernel(const Reader& layer, std::string_view name, int channels,
                           int sets_of_taps = 1) {
  const int taps = layer.integer("shortconv.l_cache", 2, kMaxTaps);
  std::vector<float> weights =
      formats::to_floats(layer.tensor(fmt::format("{}.weight", name), shape_of(channels, taps)));
  for (std::size_t newest = taps - 1; newest < weights.size(); newest += taps) weights[newest] += 1;
  for (float& weight : weights) weight /= std::sqrt(static_cast<float>(sets_of_taps * taps + 1));
  return formats::make_tensor(std::string(name), shape_of(channels, taps), std::move(weights));
}

RelativeAttention::Source read_inkling_source(const Reader& layer, const Attention& heads,
                                              const std::string& prefix, int width) {
  const int channels = heads.kv_heads * heads.head_size;
  if (heads.window > 0) {
    return {.norm = layer.rms_norm("attn_norm", width),
            .kernel = read_inkling_kernel(layer, prefix + "_conv", channels)};
  }
  const int taps = layer.integer("shortconv.l_cache", 2, kMaxTaps);
  RelativeAttention::Source source{
      .norm = layer.rms_norm(prefix + "_inp_norm", width),
      .kernel = read_inkling_kernel(layer, prefix + "_conv", channels, 2),
      .taps = layer.unbiased(prefix + "_conv_proj", heads.kv_heads * taps, width)};
  source.taps.scale /= std::sqrt(static_cast<float>(2 * taps + 1));
  return source;
}

RelativeAttention read_inkling_attention(const Reader& layer, Dimensions size, int window) {
  size.heads = layer.count("attention.head_count", kMaxHeads);
  const int windowed_size = layer.count("attention.key_length_swa", kMaxHeadSize, size.head_size);
  layer.allow_only("attention.value_length_swa", static_cast<float>(windowed_size));
  if (window > 0) size.head_size = windowed_size;
  Attention plain = read_attention(layer, size);
  plain.rope = -1;
  plain.window = window;
  plain.gate = layer.unbiased("attn_gate", size.heads * size.head_size, size.width);
  plain.value_norm = {.weight = constant_vector(size.head_size, 1),
                      .epsilon = layer.positive("attention.layer_norm_rms_epsilon")};
  // The model's sinks depend on the token. Taking one from all the other scores has the same
  // effect.
  plain.sinks = constant_vector(size.heads, 0);
  const int rank = layer.count("attention.relative_length", kMaxProfiles);
  const int extent = layer.count("attention.relative_extent", kMaxExtent);
  const float growth = layer.number("attention.log_scale_alpha", 0);
  if (!(growth >= 0 && growth <= 1000)) {
    layer.reject("attention.log_scale_alpha", fmt::to_string(growth), "a number from 0 to 1000");
  }
  return {.plain = plain,
          .keys = read_inkling_source(layer, plain, "attn_k", size.width),
          .values = read_inkling_source(layer, plain, "attn_v", size.width),
          .query_scales = layer.tensor("attn_q_clip.weight", shape_of(size.heads, size.head_size)),
          .bound = layer.positive("attention.qk_clip"),
          .profiles =
              layer.tensor("attn_rel_bias.weight", shape_of(window > 0 ? window : extent, rank)),
          .profile_weights = layer.unbiased("attn_rel", size.heads * rank, size.width),
          .profile_scales = layer.tensor("attn_rel_clip.weight", shape_of(size.heads, rank)),
          .profile_bound = layer.positive("attention.relative_clip"),
          .offset = layer.unbiased("attn_sink_proj", size.heads, size.width),
          .growth = window > 0 ? 0 : growth,
          .growth_start = layer.count("attention.log_scale_floor", kMaxContext)};
}

InklingLayer read_inkling_layer(const Reader& layer, const Dimensions& size) {
  const int width = size.width;
  const int window = read_window(layer, kInklingWindowPeriod);
  InklingLayer result{.slides = window > 0};
  result.attention.input_norm = layer.rms_norm(window > 0 ? "attn_norm" : "attn_q_inp_norm", width);
  result.attention.body = read_inkling_attention(layer, size, window);
  result.attention.output_kernel = read_inkling_kernel(layer, "attn_post_conv", width);
  if (layer.layer_index() > 0) {
    const Tensor queries =
        layer.tensor("attn_res_query.weight", shape_of(window > 0 ? 1 : 3, width));
    for (const std::size_t i : {kForQueries, kForKeys, kForValues}) {
      result.readings[i].own.query = formats::slice_rows(queries, window > 0 ? 0 : i, 1);
    }
  }
  const ExpertForm form{.activation = Activation::capped_swiglu,
                        .bounds = {.gate = layer.positive("activation.situ_beta"),
                                   .up = layer.positive("activation.situ_linear_beta")}};
  result.experts.input_norm = layer.rms_norm("ffn_norm", width);
  result.experts.body =
      read_experts(layer, width, "expert_feed_forward_length",
                   read_routing(layer, {.scores = Routing::Scores::sigmoid}), form);
  result.experts.output_kernel = read_inkling_kernel(layer, "ffn_post_conv", width);
  result.readings[kForExperts].own.query = layer.tensor("ffn_res_query.weight", shape_of(width));
  return result;
}

/// Reads the gates of a looped layer's messages, and numbers its matrices from `identities` on.
void make_inkling_layer_looped(const Reader& layer, int width, int rank, InklingLayer& own,
                               int& identities) {
  const auto share = [&](std::initializer_list<Linear*> matrices) {
    for (Linear* matrix : matrices) matrix->identity = ++identities;
  };
  const Tensor queries =
      layer.tensor("loop_msg_query.weight", shape_of(own.readings.size(), width));
  for (std::size_t i = 0; i < own.readings.size(); ++i) {
    const std::string prefix = fmt::format("loop_{}_ctrl_", kInklingReadings[i].name);
    StreamInput& reading = own.readings[i];
    reading.message.query = formats::slice_rows(queries, i, 1);
    reading.bottleneck = layer.unbiased(prefix + "down", rank, 2 * width);
    reading.gain = layer.unbiased(prefix + "gain", width, rank);
    reading.forget = layer.unbiased(prefix + "forget", width, rank);
    share({&reading.bottleneck, &reading.gain, &reading.forget});
  }
  auto& attention = std::get<RelativeAttention>(own.attention.body);
  Attention& plain = attention.plain;
  share({&plain.query, &plain.key, &plain.value, &plain.gate, &plain.output, &attention.keys.taps,
         &attention.values.taps, &attention.profile_weights, &attention.offset});
  auto& experts = std::get<Experts>(own.experts.body);
  share({&experts.router});
  for (FeedForward& expert : experts.experts) share({&expert.gate, &expert.up, &expert.down});
}

InklingLoop read_inkling_loop(const Reader& model, int layers, int period) {
  if (model.architecture() != kInklingLoopName) return {};
  model.flag("loop.varying", false);
  InklingLoop loop{.start = model.count("loop.start", layers),
                   .passes = model.count("loop.count", kMaxStreams),
                   .rank = model.count("loop.gate_rank", kMaxWidth)};
  loop.end = model.integer("loop.end", loop.start + 1, layers);
  for (const auto& [key, index] : {std::pair{"loop.start", loop.start}, {"loop.end", loop.end}}) {
    if (index % period == 0) continue;
    model.reject(key, fmt::to_string(index), "a multiple of attn_res.block_size");
  }
  return loop;
}

/// Adds layers to a blueprint in the order that they run, and keeps track of the streams.
class InklingSchedule {
 public:
  InklingSchedule(Blueprint& blueprint, int period) : blueprint_(blueprint), period_(period) {}

  /// Makes the next layer the first of a further pass. It then starts from the first `kept`
  /// streams, and those after them become the source of the messages.
  void repeat_from(std::size_t kept) {
    messages_.assign(saved_.begin() + static_cast<std::ptrdiff_t>(kept), saved_.end());
    saved_.resize(kept);
    starts_pass_ = true;
  }
  void end_messages() { messages_.clear(); }

  void add(int index, InklingLayer layer) {
    const bool saves = index % period_ == 0;
    if (saves) {
      layer.attention.saves_stream = true;
      (std::exchange(starts_pass_, false) ? messages_ : saved_).push_back(++streams_);
    }
    auto& attention = std::get<RelativeAttention>(layer.attention.body);
    const std::vector<int> before = saves ? saved_ : all_streams();
    layer.attention.input = reading(layer.readings[kForQueries], before);
    // With a window and no messages, the three inputs are the same.
    const bool differ = !layer.slides || !messages_.empty();
    if (differ) {
      attention.keys.input = reading(layer.readings[kForKeys], before);
      attention.values.input = reading(layer.readings[kForValues], before);
    }
    layer.experts.input = reading(layer.readings[kForExperts], all_streams());
    const int step = blueprint_.layers();
    blueprint_.add(step, std::move(layer.attention));
    blueprint_.add(step, std::move(layer.experts));
  }

  std::vector<int> all_streams() const {
    std::vector<int> streams = saved_;
    streams.push_back(0);
    return streams;
  }

 private:
  StreamInput reading(StreamInput input, const std::vector<int>& streams) const {
    input.own.streams = streams;
    input.message.streams = messages_;
    return messages_.empty() ? StreamInput{.own = input.own} : input;
  }

  Blueprint& blueprint_;
  int period_;
  int streams_ = 0;
  std::vector<int> saved_;  // those that this pass mixes
  std::vector<int> messages_;
  bool starts_pass_ = false;
};

void add_inkling_layers(const Reader& model, const Dimensions& size, Blueprint& blueprint) {
  const int period = model.count("attn_res.block_size", kMaxLayers);
  const InklingLoop loop = read_inkling_loop(model, size.layers, period);
  const int steps = size.layers + (loop.passes - 1) * (loop.end - loop.start);
  if (steps > kMaxLayers || (steps + period - 1) / period >= kMaxStreams) {
    fail(ErrorKind::limit_exceeded,
         "{} runs {} layers and saves a stream every {}; the limits are {} layers and {} streams",
         model.source(), steps, period, kMaxLayers, kMaxStreams - 1);
  }
  InklingSchedule schedule(blueprint, period);
  std::vector<InklingLayer> looped;
  int identities = 0;
  for (int i = 0; i < size.layers; ++i) {
    InklingLayer layer = read_inkling_layer(model.layer(i), size);
    if (i >= loop.start && i < loop.end) {
      make_inkling_layer_looped(model.layer(i), size.width, loop.rank, layer, identities);
      looped.push_back(layer);
    }
    schedule.add(i, std::move(layer));
    for (int pass = 1; i + 1 == loop.end && pass < loop.passes; ++pass) {
      schedule.repeat_from(loop.start / period + 1);
      for (int j = loop.start; j < loop.end; ++j) schedule.add(j, looped[j - loop.start]);
      schedule.end_messages();
    }
  }
  blueprint.final_mix = {model.tensor("output_res_query.weight", shape_of(size.width)),
                         schedule.all_streams()};
}

Blueprint describe_inkling(const Reader& model) {
  // The counts of heads are lists, so this reads the first layer's.
  const Dimensions size = read_dimensions(model.layer(0), {"final_logit_softcapping"});
  Blueprint blueprint = read_embedding(model, size);
  // The rows past the tokenizer's are padding that was never trained.
  const int tokens = model.count("vocab_size_unpadded", blueprint.vocabulary_size);
  blueprint.vocabulary_size = tokens;
  blueprint.token_embedding = formats::slice_rows(blueprint.token_embedding, 0, tokens);
  blueprint.head = slice_outputs(blueprint.head, 0, tokens);
  blueprint.embedding_norm = model.rms_norm("token_embd_norm", size.width);
  add_inkling_layers(model, size, blueprint);
  blueprint.final_norm = model.rms_norm("output_norm", size.width);
  blueprint.logit_soft_cap = model.positive_unless_zero("final_logit_softcapping", 0);
  return blueprint;
}

}  // namespace

std::vector<Architecture> inkling_family() {
  std::vector<Architecture> rows = {
      {"inkling2", "inkling2", import_inkling, describe_inkling, kInklingSettings},
      {"inkling2_text", "inkling2", import_inkling, describe_inkling, kInklingSettings},
      {"inkling2_loop", kInklingLoopName, import_inkling_loop, describe_inkling, kInklingSettings},
      {"inkling2_loop_text", kInklingLoopName, import_inkling_loop, describe_inkling,
       kInklingSettings}};
  for (Architecture& row : rows) row.keeps_fp4 = true;
  return rows;
}

}  // namespace lockstep::model
