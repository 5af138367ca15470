// Gemma 4's hearing. E2B and E4B have a conformer: two convolutions take the spectrogram to a row
// for each 40 ms, and each layer is
//
//   x += rms_norm(feed_forward(rms_norm(x))) / 2
//   x += rms_norm(local_attention(rms_norm(x)))
//   x += gated_convolution(rms_norm(x))
//   x += rms_norm(feed_forward(rms_norm(x))) / 2
//   x = rms_norm(x)
//
// The unified models have no encoder, and each 40 ms of samples is a row as it is. transformers
// cuts the conformer's sound off after 30 seconds. Here each further 30 are a chunk of their own.

#include <algorithm>
#include <cmath>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "formats/transform.h"
#include "kernels/elementary.h"
#include "media/resample.h"
#include "model/towers/clamped.h"
#include "model/towers/hearing.h"
#include "model/towers/projector_families.h"

namespace lockstep::model {
namespace {

constexpr std::size_t kGemmaChunkSamples = std::size_t{30} * media::kSpeechRate;
constexpr int kGemmaRowSamples = 640;
constexpr float kGemmaSoundEpsilon = 1e-6F;  // which older mmproj files state wrongly
constexpr int kConformerWindow = 12;
constexpr int kConformerSoftCap = 50;
constexpr int kMaxConformerChannels = 1024;
constexpr std::string_view kGemmaSoundProjection = "mm.a.input_projection";

float softplus_of(float x) {
  return x > 20 ? x : static_cast<float>(exact::log(1 + exact::exp(x)));
}

/// Returns the width of the language model.
int import_gemma_sound_projection(const Importer& projector, const Config& audio) {
  allow_numbers(audio, {{"rms_norm_eps", 1e-6}});
  Config text = projector.config().child("text_config");
  text.set_defaults(R"({"hidden_size": 2304})");
  projector.rename("embed_audio.embedding_projection", kGemmaSoundProjection);
  return text.count("hidden_size", kMaxWidth);
}

void check_conformer_extractor(const Config& settings, int bands) {
  allow_numbers(settings, {{"feature_size", bands},
                           {"sampling_rate", media::kSpeechRate},
                           {"frame_length_ms", 20},
                           {"frame_length", 320},
                           {"hop_length_ms", 10},
                           {"hop_length", media::kFrameHop},
                           {"fft_length", 512},
                           {"min_frequency", 0},
                           {"max_frequency", 8000},
                           {"preemphasis", 0},
                           {"dither", 0},
                           {"input_scale_factor", 1},
                           {"mel_floor", 1e-3}});
  settings.allow_only("fft_overdrive", {"false"});
  settings.allow_only("padding_side", {"right"});
  settings.allow_only("per_bin_mean", {});
  settings.allow_only("per_bin_stddev", {});
}

void import_conformer_layer(const Importer& layer, const TowerSize& size, int taps, bool clamps) {
  for (const int half : {1, 2}) {
    const auto from = [&](const char* name) {
      return fmt::format("feed_forward{}.{}", half, name);
    };
    const auto to = [&](const char* name) { return std::string(name) + (half == 2 ? "_1" : ""); };
    layer.rename(from("pre_layer_norm"), to("ffn_norm"));
    import_clamped(layer, from("ffw_layer_1"), to("ffn_up"), clamps);
    import_clamped(layer, from("ffw_layer_2"), to("ffn_down"), clamps);
    layer.rename(from("post_layer_norm"), to("ffn_post_norm"));
  }
  layer.rename("norm_pre_attn", "attn_pre_norm");
  import_clamped(layer, "self_attn.q_proj", "attn_q", clamps);
  import_clamped(layer, "self_attn.k_proj", "attn_k", clamps);
  import_clamped(layer, "self_attn.v_proj", "attn_v", clamps);
  import_clamped(layer, "self_attn.post", "attn_out", clamps);
  layer.rename("self_attn.relative_k_proj", "attn_k_rel");
  layer.put("per_dim_scale.weight", map_values(layer.take("self_attn.per_dim_scale"), softplus_of));
  layer.rename("norm_post_attn", "attn_post_norm");
  // llama.cpp's names for these two norms are the other way round from what one would expect.
  layer.rename("lconv1d.pre_layer_norm", "conv_norm");
  layer.rename("lconv1d.conv_norm", "norm_conv");
  import_clamped(layer, "lconv1d.linear_start", "conv_pw1", clamps);
  const Tensor kernel =
      layer.take("lconv1d.depthwise_conv1d.weight", shape_of(size.width, 1, taps));
  layer.put("conv_dw.weight", regroup_rows(kernel, shape_of(size.width, taps)));
  import_clamped(layer, "lconv1d.linear_end", "conv_pw2", clamps);
  layer.rename("norm_out", "ln2");
}

void import_conformer(const Importer& projector, const std::filesystem::path& folder) {
  constexpr int kBands = 128;
  Config audio = projector.config().child("audio_config");
  audio.set_defaults(R"({"hidden_size": 1024, "num_hidden_layers": 12, "num_attention_heads": 8,
                         "conv_kernel_size": 5})");
  audio.allow_only("hidden_act", {"silu", "swish"});
  // A clip at 1e10 and a mask of -1e9 are as good as none and as minus infinity.
  allow_numbers(audio, {{"residual_weight", 0.5},
                        {"attention_chunk_size", kConformerWindow},
                        {"attention_context_left", kConformerWindow + 1},
                        {"attention_context_right", 0},
                        {"attention_logit_cap", kConformerSoftCap},
                        {"attention_invalid_logits_value", -1e9},
                        {"gradient_clipping", 1e10}});
  const Config extractor = read_extractor_settings(folder);
  const int bands =
      extractor.has("feature_size") ? extractor.count("feature_size", kMaxMelBands) : kBands;
  check_conformer_extractor(extractor, bands);
  const int width = audio.count("hidden_size", kMaxWidth);
  const TowerSize size{.layers = audio.count("num_hidden_layers", kMaxLayers),
                       .width = width,
                       .heads = audio.count("num_attention_heads", kMaxHeads),
                       .hidden = 4 * width,
                       .epsilon = kGemmaSoundEpsilon};
  import_tower_size(projector, size, import_gemma_sound_projection(projector, audio));
  projector.set_count("num_mel_bins", bands);
  const Importer subsampler = projector.within("audio_tower.subsample_conv_projection.", "a.");
  for (int i = 0; i < 2; ++i) {
    subsampler.rename(fmt::format("layer{}.conv", i), fmt::format("conv1d.{}", i));
    subsampler.rename(fmt::format("layer{}.norm", i), fmt::format("conv1d.{}.norm", i));
  }
  subsampler.rename("input_proj_linear", "input_projection");
  for (int i = 0; i < size.layers; ++i) {
    import_conformer_layer(
        projector.within(fmt::format("audio_tower.layers.{}.", i), fmt::format("a.blk.{}.", i)),
        size, audio.count("conv_kernel_size", kMaxTaps), audio.flag("use_clipped_linears", true));
  }
  projector.rename("audio_tower.output_proj", "a.pre_encode.out", Bias::present);
}

void import_unified_hearing(const Importer& projector, const std::filesystem::path& folder) {
  const Config audio = projector.config().child("audio_config");
  allow_numbers(audio, {{"audio_embed_dim", kGemmaRowSamples}});
  allow_numbers(read_extractor_settings(folder), {{"sampling_rate", media::kSpeechRate},
                                                  {"audio_samples_per_token", kGemmaRowSamples}});
  import_tower_size(projector, {.width = kGemmaRowSamples, .epsilon = kGemmaSoundEpsilon},
                    import_gemma_sound_projection(projector, audio));
  projector.set_count("num_mel_bins", 128);  // which llama.cpp requires, and does not use
}

Norm read_conformer_norm(const Reader& layer, std::string_view name, int width,
                         NormKind kind = NormKind::rms) {
  return {.kind = kind,
          .weight = layer.tensor(fmt::format("{}.weight", name), shape_of(width)),
          .epsilon = kGemmaSoundEpsilon};
}

void add_conformer_subsampler(const Reader& projector, int bands, int width, Tower& tower) {
  const Slide halving{.size = 3, .stride = 2, .pad_before = 1, .pad_after = 1};
  int inputs = tower.input_width = 1;
  for (int i = 0; i < 2; ++i) {
    const std::string name = fmt::format("a.conv1d.{}", i);
    const int channels = read_outputs(projector, name, kMaxConformerChannels);
    RowMap convolution;
    convolution.window = {.down = halving, .across = halving, .join = Window::Join::by_channel};
    convolution.linear = read_convolution(projector, name, shape_of(channels, inputs, 3, 3));
    convolution.output_norm =
        read_conformer_norm(projector, name + ".norm", channels, NormKind::layer);
    convolution.bounds.low = 0;
    tower.stages.emplace_back(std::move(convolution));
    inputs = channels;
  }
  RowMap line;
  line.window.across.size = (bands + 3) / 4;
  line.linear = projector.linear("a.input_projection", width, inputs * line.window.across.size);
  tower.stages.emplace_back(std::move(line));
}

Block read_half_feed_forward(const Reader& layer, const TowerSize& size, const char* ending) {
  const auto name = [&](const char* stem) { return std::string(stem) + ending; };
  FeedForward network;
  network.up = read_clamped(layer, name("ffn_up"), size.hidden, size.width);
  network.down = read_clamped(layer, name("ffn_down"), size.width, size.hidden);
  Block block;
  block.input_norm = read_conformer_norm(layer, name("ffn_norm"), size.width);
  block.body = std::move(network);
  block.output_norm = read_conformer_norm(layer, name("ffn_post_norm"), size.width);
  block.output_scale = 0.5F;
  return block;
}

LocalAttention read_local_attention(const Reader& layer, const TowerSize& size) {
  const int width = size.width;
  const int head_size = width / size.heads;
  LocalAttention attention;
  attention.input_norm =
      read_conformer_norm(layer, layer.has("ln1.weight") ? "ln1" : "attn_pre_norm", width);
  attention.query = read_clamped(layer, "attn_q", width, width);
  attention.key = read_clamped(layer, "attn_k", width, width);
  attention.value = read_clamped(layer, "attn_v", width, width);
  attention.query_scales = layer.vector("per_dim_scale.weight", head_size);
  attention.scale = static_cast<float>(1 / (std::sqrt(head_size) * exact::kLn2));
  attention.key_scale = static_cast<float>(exact::log(1 + exact::exp(1)) / exact::kLn2);
  attention.distances = sinusoid_table(kConformerWindow, width);
  attention.distance_key = layer.unbiased("attn_k_rel", width, width);
  attention.soft_cap = kConformerSoftCap;
  attention.output = read_clamped(layer, "attn_out", width, width);
  attention.output_norm = read_conformer_norm(layer, "attn_post_norm", width);
  return attention;
}

GatedConvolution read_gated_convolution(const Reader& layer, int width) {
  const auto taps =
      std::clamp<std::size_t>(layer.stored_shape("conv_dw.weight").back(), 1, kMaxTaps);
  GatedConvolution convolution;
  convolution.input_norm = read_conformer_norm(layer, "conv_norm", width);
  convolution.input = read_clamped(layer, "conv_pw1", 2 * width, width);
  convolution.kernel = formats::transpose(layer.tensor("conv_dw.weight", shape_of(width, taps)));
  convolution.norm = read_conformer_norm(layer, "norm_conv", width);
  convolution.output = read_clamped(layer, "conv_pw2", width, width);
  return convolution;
}

/// Ends the tower, whose rows have `width` values so far. `chunk_of` takes up to 30 seconds.
template <class ChunkOf>
void finish_gemma_hearing(const Reader& projector, int width, ChunkOf chunk_of, Sense& sense) {
  RowMap projection;
  projection.input_norm = plain_rms_norm(width, kGemmaSoundEpsilon);
  projection.linear = projector.unbiased(kGemmaSoundProjection,
                                         read_outputs(projector, kGemmaSoundProjection), width);
  sense.tower.stages.emplace_back(std::move(projection));
  sense.wording.placeholder = "<|audio|>";
  sense.cut_sound = [chunk_of](const media::Sound& sound) {
    const std::vector<float> samples = media::resample(sound, media::kSpeechRate).samples;
    Cut cut = {std::string("<|audio>")};
    for (std::size_t first = 0; first < samples.size(); first += kGemmaChunkSamples) {
      TowerInput input = chunk_of(
          std::span(samples).subspan(first, std::min(kGemmaChunkSamples, samples.size() - first)));
      if (input.grid.rows() > 0) cut.emplace_back(std::move(input));
    }
    cut.emplace_back(std::string("<audio|>"));
    return cut;
  };
}

Sense describe_conformer(const Reader& projector, const PictureBounds& /*bounds*/) {
  allow_audio_keys(projector);
  const TowerSize size = read_tower_size(projector);
  const int bands = projector.count("num_mel_bins", kMaxMelBands);
  Sense sense;
  std::vector<Stage>& stages = sense.tower.stages;
  add_conformer_subsampler(projector, bands, size.width, sense.tower);
  for (int i = 0; i < size.layers; ++i) {
    const Reader layer = projector.within(fmt::format("a.blk.{}.", i));
    stages.emplace_back(read_half_feed_forward(layer, size, ""));
    stages.emplace_back(read_local_attention(layer, size));
    stages.emplace_back(read_gated_convolution(layer, size.width));
    stages.emplace_back(read_half_feed_forward(layer, size, "_1"));
    RowMap last;
    last.input_norm = read_conformer_norm(layer, "ln2", size.width);
    stages.emplace_back(std::move(last));
  }
  const int outputs = read_outputs(projector, "a.pre_encode.out");
  RowMap output;
  output.linear = projector.linear("a.pre_encode.out", outputs, size.width);
  stages.emplace_back(std::move(output));
  sense.largest = {.height = kGemmaChunkSamples / media::kFrameHop, .width = bands};
  const auto chunk_of = [bands](std::span<const float> samples) {
    const auto frames =
        std::make_shared<const media::Spectrogram>(media::gemma4_spectrogram(samples, bands));
    TowerInput input;
    input.grid = {.height = static_cast<int>(frames->frames()), .width = bands};
    input.read = [frames](std::size_t row, float* out) { *out = frames->values[row]; };
    return input;
  };
  finish_gemma_hearing(projector, outputs, chunk_of, sense);
  return sense;
}

Sense describe_unified_hearing(const Reader& projector, const PictureBounds& /*bounds*/) {
  allow_audio_keys(projector);
  Sense sense;
  sense.tower.input_width = kGemmaRowSamples;
  sense.largest.width = kGemmaChunkSamples / kGemmaRowSamples;
  const auto chunk_of = [](std::span<const float> samples) {
    const auto rows = std::make_shared<media::Spectrogram>();
    rows->bands = kGemmaRowSamples;
    rows->values.assign(samples.begin(), samples.end());
    rows->values.resize((samples.size() + rows->bands - 1) / rows->bands * rows->bands);
    return line_of_frames(rows, 0, static_cast<int>(rows->frames()));
  };
  finish_gemma_hearing(projector, kGemmaRowSamples, chunk_of, sense);
  return sense;
}

}  // namespace

std::vector<ProjectorFamily> gemma4_audio_projectors() {
  const std::vector<std::string_view> prefixes = {"audio_tower.", "embed_audio."};
  std::vector<ProjectorFamily> rows;
  rows.push_back(
      {"gemma4", "gemma4a", media::Kind::sound, prefixes, import_conformer, describe_conformer});
  rows.push_back({"gemma4_unified", "gemma4ua", media::Kind::sound, prefixes,
                  import_unified_hearing, describe_unified_hearing});
  return rows;
}

}  // namespace lockstep::model
