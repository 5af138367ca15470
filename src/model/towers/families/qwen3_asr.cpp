// Qwen3-ASR. Each second of the spectrogram is a picture, which three convolutions shrink to 13
// rows. Layers like Whisper's then attend within each eight seconds, so those are the chunks.

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "formats/transform.h"
#include "media/resample.h"
#include "model/towers/hearing.h"
#include "model/towers/projector_families.h"

namespace lockstep::model {
namespace {

constexpr int kAsrSecondFrames = 100;
constexpr int kAsrSecondRows = 13;
constexpr int kAsrChunkSeconds = 8;
constexpr std::size_t kAsrMinSamples = 8000;
constexpr int kAsrTableRows = 1500;  // in llama.cpp's files, although only one second's are read
constexpr int kMaxAsrChannels = 4096;

/// Qwen's own folders keep everything under `thinker`, and the projector inside the encoder.
void import_qwen3_asr_tower(const Importer& projector, const std::filesystem::path& folder) {
  const Config& whole = projector.config();
  const bool is_original = whole.has("thinker_config");
  Config audio = (is_original ? whole.child("thinker_config") : whole).child("audio_config");
  if (is_original) audio.set_defaults(R"({"n_window": 100, "n_window_infer": 400})");
  audio.set_defaults(R"({"num_mel_bins": 128, "encoder_layers": 24, "encoder_attention_heads": 16,
                         "encoder_ffn_dim": 4096, "d_model": 1024, "output_dim": 3584,
                         "downsample_hidden_size": 480})");
  audio.allow_only("activation_function", {"gelu"});
  allow_numbers(audio, {{"n_window", kAsrSecondFrames / 2},
                        {"n_window_infer", kAsrChunkSeconds * kAsrSecondFrames}});
  const int bands = audio.count("num_mel_bins", kMaxMelBands);
  const Config extractor = read_extractor_settings(folder);
  check_whisper_extractor(extractor, bands);
  allow_numbers(extractor, {{"min_length", kAsrMinSamples}});

  const TowerSize size{.layers = audio.count("encoder_layers", kMaxLayers),
                       .width = audio.count("d_model", kMaxWidth),
                       .heads = audio.count("encoder_attention_heads", kMaxHeads),
                       .hidden = audio.count("encoder_ffn_dim", kMaxHiddenWidth),
                       .epsilon = 1e-5F};
  const Importer encoder = projector.within("audio_tower.", "a.");
  for (int i = 1; i <= 3; ++i) {
    import_sound_convolution(encoder, fmt::format("conv2d{}", i), fmt::format("conv2d.{}", i),
                             audio.count("downsample_hidden_size", kMaxAsrChannels), 2);
  }
  encoder.rename("conv_out", "conv_out");
  encoder.put("position_embd.weight", sinusoid_table(kAsrTableRows, size.width));
  import_whisper_layers(projector, "audio_tower.", size, bands,
                        audio.count("output_dim", kMaxWidth));
  encoder.rename("ln_post", "post_ln", Bias::present);
  for (int i = 1; i <= 2; ++i) {
    const char* stem = is_original ? "audio_tower.proj" : "multi_modal_projector.linear_";
    projector.rename(fmt::format("{}{}", stem, i), fmt::format("mm.a.mlp.{}", i), Bias::present);
  }
}

/// A plane for each second, with the bands going down and the frames across.
TowerInput seconds_as_planes(const SharedFrames& frames, std::size_t first, int count) {
  const int rest = count % kAsrSecondFrames;
  TowerInput input;
  input.grid = {.height = static_cast<int>(frames->bands),
                .width = kAsrSecondFrames,
                .planes = (count + kAsrSecondFrames - 1) / kAsrSecondFrames};
  input.kept = count / kAsrSecondFrames * kAsrSecondRows + (rest + 7) / 8;
  input.read = [frames, first](std::size_t row, float* out) {
    const std::size_t line = row / kAsrSecondFrames;
    const std::size_t frame =
        first + line / frames->bands * kAsrSecondFrames + row % kAsrSecondFrames;
    const std::size_t at = frame * frames->bands + line % frames->bands;
    *out = at < frames->values.size() ? frames->values[at] : 0;
  };
  return input;
}

Cut cut_for_qwen3_asr(const media::Sound& sound, int bands) {
  constexpr std::size_t kChunkFrames = std::size_t{kAsrChunkSeconds} * kAsrSecondFrames;
  const std::vector<float> samples = media::resample(sound, media::kSpeechRate).samples;
  const auto frames = std::make_shared<const media::Spectrogram>(
      media::whisper_spectrogram(samples, std::max(samples.size(), kAsrMinSamples), bands));
  Cut cut = {std::string("<|audio_start|>")};
  for (std::size_t first = 0; first < frames->frames(); first += kChunkFrames) {
    const auto count = static_cast<int>(std::min(frames->frames() - first, kChunkFrames));
    cut.emplace_back(seconds_as_planes(frames, first, count));
  }
  cut.emplace_back(std::string("<|audio_end|>"));
  return cut;
}

Sense describe_qwen3_asr_tower(const Reader& projector, const PictureBounds& /*bounds*/) {
  allow_audio_keys(projector);
  const TowerSize size = read_tower_size(projector);
  const int bands = projector.count("num_mel_bins", kMaxMelBands);
  const int channels = read_outputs(projector, "a.conv2d.1", kMaxAsrChannels);
  Sense sense;
  Tower& tower = sense.tower;
  tower.input_width = 1;
  const Slide halving{.size = 3, .stride = 2, .pad_before = 1, .pad_after = 1};
  for (int i = 1; i <= 3; ++i) {
    RowMap convolution;
    convolution.window = {.down = halving, .across = halving, .join = Window::Join::by_channel};
    convolution.linear = read_convolution(projector, fmt::format("a.conv2d.{}", i),
                                          shape_of(channels, i == 1 ? 1 : channels, 3, 3));
    convolution.activation = Activation::gelu;
    tower.stages.emplace_back(std::move(convolution));
  }
  RowMap column;
  column.window.down.size = (bands + 7) / 8;
  column.window.join = Window::Join::by_channel;
  column.linear = projector.unbiased("a.conv_out", size.width, channels * column.window.down.size);
  tower.stages.emplace_back(std::move(column));
  const Tensor table =
      projector.tensor("a.position_embd.weight", shape_of(kAsrTableRows, size.width));
  tower.stages.emplace_back(positions_by_column(formats::slice_rows(table, 0, kAsrSecondRows)));
  tower.stages.emplace_back(Trim());
  add_whisper_layers(projector, size, tower);
  RowMap up;
  up.linear = projector.linear("mm.a.mlp.1", size.width, size.width);
  up.activation = Activation::gelu;
  RowMap down;
  down.linear = projector.linear("mm.a.mlp.2", read_outputs(projector, "mm.a.mlp.2"), size.width);
  tower.stages.emplace_back(std::move(up));
  tower.stages.emplace_back(std::move(down));
  sense.wording.placeholder = "<|audio_start|><|audio_pad|><|audio_end|>";
  sense.largest = {.height = bands, .width = kAsrSecondFrames, .planes = kAsrChunkSeconds};
  sense.cut_sound = [bands](const media::Sound& sound) { return cut_for_qwen3_asr(sound, bands); };
  return sense;
}

}  // namespace

std::vector<ProjectorFamily> qwen3_asr_projectors() {
  const std::vector<std::string_view> prefixes = {"audio_tower.", "multi_modal_projector."};
  std::vector<ProjectorFamily> rows;
  rows.push_back({"qwen3_asr", "qwen3a", media::Kind::sound, prefixes, import_qwen3_asr_tower,
                  describe_qwen3_asr_tower});
  return rows;
}

}  // namespace lockstep::model
