// Ultravox and Voxtral. Both have Whisper's encoder, which reads up to 30 seconds at once: two
// convolutions that halve the frames, a table of positions, and transformer layers. Runs of its
// rows are then stacked, and go through two matrices.

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "media/resample.h"
#include "model/towers/hearing.h"
#include "model/towers/projector_families.h"

namespace lockstep::model {
namespace {

constexpr int kWhisperFrames = 3000;
constexpr int kWhisperRows = kWhisperFrames / 2;
constexpr int kMaxStackedRows = 64;
constexpr std::string_view kStackKey = "projector.stack_factor";

/// Returns the number of mel bands.
int import_whisper_encoder(const Importer& projector, const std::string& from, const Config& audio,
                           const TowerSize& size, int model_width) {
  audio.allow_only("activation_function", {"gelu"});
  allow_numbers(audio, {{"max_source_positions", kWhisperRows}});
  const int bands = audio.count("num_mel_bins", kMaxMelBands);
  const Importer encoder = projector.within(from, "a.");
  import_sound_convolution(encoder, "conv1", "conv1d.1", size.width, 1);
  import_sound_convolution(encoder, "conv2", "conv1d.2", size.width, 1);
  encoder.rename("embed_positions", "position_embd");
  import_whisper_layers(projector, from, size, bands, model_width);
  encoder.rename("layer_norm", "post_ln", Bias::present);
  return bands;
}

void import_voxtral_tower(const Importer& projector, const std::filesystem::path& folder) {
  const Config& config = projector.config();
  config.allow_only("projector_hidden_act", {"gelu"});
  Config audio = config.child("audio_config");
  audio.set_defaults(R"({"hidden_size": 1280, "intermediate_size": 5120, "num_hidden_layers": 32,
                         "num_attention_heads": 20, "num_mel_bins": 128})");
  const TowerSize size{.layers = audio.count("num_hidden_layers", kMaxLayers),
                       .width = audio.count("hidden_size", kMaxWidth),
                       .heads = audio.count("num_attention_heads", kMaxHeads),
                       .hidden = audio.count("intermediate_size", kMaxHiddenWidth),
                       .epsilon = 1e-5F};
  // The projector is as wide as the feed-forward networks, and the tokenizer counts on four rows.
  allow_numbers(audio, {{"intermediate_size", 4 * size.width}});
  Config text = config.child("text_config");
  text.set_defaults(R"({"hidden_size": 3072})");
  const int bands = import_whisper_encoder(projector, "audio_tower.", audio, size,
                                           text.count("hidden_size", kMaxWidth));
  check_whisper_extractor(read_extractor_settings(folder), bands);
  projector.set_count(kStackKey, 4);
  projector.rename("multi_modal_projector.linear_1", "mm.a.mlp.1");
  projector.rename("multi_modal_projector.linear_2", "mm.a.mlp.2");
}

/// The processor takes nothing from the folder's own files but config.json.
void import_ultravox_tower(const Importer& projector, const std::filesystem::path& folder) {
  Config config = projector.config();
  config.set_defaults(R"({"stack_factor": 8, "projector_ln_mid": false})");
  config.allow_only("projector_act", {"swiglu"});
  config.allow_only("projector_ln_mid", {"true"});
  config.allow_only("audio_latency_block_size", {});
  allow_numbers(config.child("audio_model_lora_config"), {{"r", 0}});
  allow_numbers(config.child("text_model_lora_config"), {{"r", 0}});

  // Some folders only name their encoder, which the user then puts in a folder inside.
  const std::filesystem::path inner = folder / "audio_tower";
  const bool is_inner = !projector.has("audio_tower.conv1.weight");
  if (is_inner && !exists(inner / "config.json")) {
    fail(ErrorKind::not_found,
         "{} does not hold its audio encoder; put the config.json and the weights of {:.200} in {}",
         folder.string(), config["audio_model_id"].get_or<std::string>("its Whisper model"),
         inner.string());
  }
  Config audio = is_inner ? Config::whole(inner / "config.json") : config.child("audio_config");
  audio.allow_only("model_type", {"whisper"});
  audio.set_defaults(R"({"d_model": 384, "encoder_ffn_dim": 1536, "encoder_layers": 4,
                         "encoder_attention_heads": 6, "num_mel_bins": 80})");
  if (is_inner) {
    projector.add_sources(inner, "whisper.");
    for (const char* part : {"whisper.model.decoder.", "whisper.proj_out."}) projector.ignore(part);
  }
  const TowerSize size{.layers = audio.count("encoder_layers", kMaxLayers),
                       .width = audio.count("d_model", kMaxWidth),
                       .heads = audio.count("encoder_attention_heads", kMaxHeads),
                       .hidden = audio.count("encoder_ffn_dim", kMaxHiddenWidth),
                       .epsilon = 1e-5F};
  const Importer mlp = projector.within("multi_modal_projector.", "mm.a.");
  const Tensor last = mlp.take("linear_2.weight");
  const int model_width = static_cast<int>(std::min<std::size_t>(last.rows(), kMaxWidth));
  const int bands = import_whisper_encoder(
      projector, is_inner ? "whisper.model.encoder." : "audio_tower.", audio, size, model_width);
  if (is_inner) check_whisper_extractor(read_extractor_settings(inner), bands);
  projector.set_count(kStackKey, config.count("stack_factor", kMaxStackedRows));
  mlp.rename("ln_pre", "norm_pre");
  mlp.rename("linear_1", "mlp.1");
  mlp.rename("ln_mid", "norm_mid");
  mlp.put("mlp.2.weight", last);
}

/// A sense up to the end of the encoder, and the stacking that follows.
struct WhisperEncoder {
  Sense sense = Sense();
  Window stack = Window();
  int stacked_width = 0;
};

WhisperEncoder read_whisper_encoder(const Reader& projector) {
  allow_audio_keys(projector, {kStackKey});
  const TowerSize size = read_tower_size(projector);
  WhisperEncoder encoder;
  Tower& tower = encoder.sense.tower;
  tower.input_width = projector.count("num_mel_bins", kMaxMelBands);
  for (const int stride : {1, 2}) {
    RowMap convolution;
    convolution.window.across = {.size = 3, .stride = stride, .pad_before = 1, .pad_after = 1};
    convolution.window.join = Window::Join::by_channel;
    convolution.linear =
        read_convolution(projector, fmt::format("a.conv1d.{}", stride),
                         shape_of(size.width, stride == 1 ? tower.input_width : size.width, 3));
    convolution.activation = Activation::gelu;
    tower.stages.emplace_back(std::move(convolution));
  }
  tower.stages.emplace_back(positions_by_column(
      projector.tensor("a.position_embd.weight", shape_of(kWhisperRows, size.width))));
  add_whisper_layers(projector, size, tower);
  const int stacked = projector.count(kStackKey, kMaxStackedRows);
  encoder.stack.across = {.size = stacked, .stride = stacked, .pad_after = stacked - 1};
  encoder.stacked_width = stacked * size.width;
  encoder.sense.largest.width = kWhisperFrames;
  return encoder;
}

/// Of the sound and then silence, up to a multiple of `unit` frames.
SharedFrames padded_whisper_frames(const media::Sound& sound, int bands, std::size_t unit) {
  const std::vector<float> samples = media::resample(sound, media::kSpeechRate).samples;
  const std::size_t step = unit * media::kFrameHop;
  const std::size_t length = std::max(samples.size(), 2 * media::kFrameHop);
  return std::make_shared<const media::Spectrogram>(
      media::whisper_spectrogram(samples, (length + step - 1) / step * step, bands));
}

Sense describe_voxtral_tower(const Reader& projector, const PictureBounds& /*bounds*/) {
  WhisperEncoder encoder = read_whisper_encoder(projector);
  Sense sense = std::move(encoder.sense);
  const int hidden = read_outputs(projector, "mm.a.mlp.1");
  RowMap up;
  up.window = encoder.stack;
  up.linear = projector.unbiased("mm.a.mlp.1", hidden, encoder.stacked_width);
  up.activation = Activation::gelu;
  RowMap down;
  down.linear = projector.unbiased("mm.a.mlp.2", read_outputs(projector, "mm.a.mlp.2"), hidden);
  sense.tower.stages.emplace_back(std::move(up));
  sense.tower.stages.emplace_back(std::move(down));
  sense.wording.placeholder = "[AUDIO]";
  sense.cut_sound = [bands = sense.tower.input_width](const media::Sound& sound) {
    const SharedFrames frames = padded_whisper_frames(sound, bands, kWhisperFrames);
    Cut cut = {std::string("[BEGIN_AUDIO]")};
    for (std::size_t first = 0; first < frames->frames(); first += kWhisperFrames) {
      cut.emplace_back(line_of_frames(frames, first, kWhisperFrames));
    }
    return cut;
  };
  return sense;
}

/// Ultravox reads only the frames that a sound has. But it pads each chunk after the first, and
/// hides the padding from attention alone, so the last stack of such a chunk may hold rows of it.
Cut cut_for_ultravox(const SharedFrames& frames, int stacked) {
  Cut cut;
  for (std::size_t first = 0; first < frames->frames(); first += kWhisperFrames) {
    const auto count =
        static_cast<int>(std::min<std::size_t>(frames->frames() - first, kWhisperFrames));
    const int unit = first == 0 ? 1 : 2 * stacked;
    TowerInput input =
        line_of_frames(frames, first, std::min((count + unit - 1) / unit * unit, kWhisperFrames));
    input.attended = (count + 1) / 2;
    cut.emplace_back(std::move(input));
  }
  return cut;
}

Sense describe_ultravox_tower(const Reader& projector, const PictureBounds& /*bounds*/) {
  WhisperEncoder encoder = read_whisper_encoder(projector);
  Sense sense = std::move(encoder.sense);
  const auto rms_norm = [&](std::string_view name, int width) {
    return Norm{.weight = projector.tensor(name, shape_of(width)), .epsilon = 1e-6F};
  };
  const int hidden = (read_outputs(projector, "mm.a.mlp.1") + 1) / 2;
  const Linear both = projector.unbiased("mm.a.mlp.1", 2 * hidden, encoder.stacked_width);
  RowMap up;
  up.window = encoder.stack;
  up.input_norm = rms_norm("mm.a.norm_pre.weight", encoder.stacked_width);
  up.linear = slice_outputs(both, 0, hidden);
  up.gate = slice_outputs(both, hidden, hidden);
  up.activation = Activation::silu;
  RowMap down;
  down.input_norm = rms_norm("mm.a.norm_mid.weight", hidden);
  down.linear = projector.unbiased("mm.a.mlp.2", read_outputs(projector, "mm.a.mlp.2"), hidden);
  sense.tower.stages.emplace_back(std::move(up));
  sense.tower.stages.emplace_back(std::move(down));
  sense.wording.placeholder = "<|audio|>";
  sense.cut_sound = [bands = sense.tower.input_width,
                     stacked = encoder.stack.across.size](const media::Sound& sound) {
    return cut_for_ultravox(padded_whisper_frames(sound, bands, 1), stacked);
  };
  return sense;
}

}  // namespace

std::vector<ProjectorFamily> whisper_projectors() {
  const std::vector<std::string_view> prefixes = {"audio_tower.", "multi_modal_projector."};
  std::vector<ProjectorFamily> rows;
  rows.push_back({"ultravox", "ultravox", media::Kind::sound, prefixes, import_ultravox_tower,
                  describe_ultravox_tower});
  rows.push_back({"voxtral", "voxtral", media::Kind::sound, prefixes, import_voxtral_tower,
                  describe_voxtral_tower});
  return rows;
}

}  // namespace lockstep::model
