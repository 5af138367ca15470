#include "model/towers/hearing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/float_mode.h"
#include "formats/transform.h"
#include "kernels/elementary.h"

namespace lockstep::model {

Config read_extractor_settings(const std::filesystem::path& folder) {
  if (exists(folder / "processor_config.json")) {
    const Config processor = Config::whole(folder / "processor_config.json");
    for (const char* key : {"feature_extractor", "audio_processor"}) {
      if (processor.has(key)) return processor.child(key);
    }
  }
  const std::filesystem::path own_file = folder / "preprocessor_config.json";
  return exists(own_file) ? Config::whole(own_file)
                          : Config::whole(folder / "config.json").child("feature_extractor");
}

void allow_numbers(const Config& config,
                   std::initializer_list<std::pair<std::string_view, double>> numbers) {
  for (const auto& [key, value] : numbers) {
    if (config.number(key, value) == value) continue;
    config.reject(key, fmt::format("{}, since nothing else is supported", value),
                  ErrorKind::unsupported);
  }
}

void check_whisper_extractor(const Config& settings, int bands) {
  allow_numbers(settings, {{"feature_size", bands},
                           {"sampling_rate", media::kSpeechRate},
                           {"hop_length", media::kFrameHop},
                           {"n_fft", 400},
                           {"padding_value", 0},
                           {"dither", 0}});
  settings.allow_only("padding_side", {"right"});
}

void import_whisper_layers(const Importer& projector, const std::string& from,
                           const TowerSize& size, int bands, int model_width) {
  import_tower_size(projector, size, model_width);
  projector.set_count("num_mel_bins", bands);
  for (int i = 0; i < size.layers; ++i) {
    const Importer layer =
        projector.within(fmt::format("{}layers.{}.", from, i), fmt::format("a.blk.{}.", i));
    layer.rename("self_attn_layer_norm", "ln1", Bias::present);
    layer.rename("self_attn.q_proj", "attn_q", Bias::present);
    layer.rename_as_saved("self_attn.k_proj", "attn_k");
    layer.rename("self_attn.v_proj", "attn_v", Bias::present);
    layer.rename("self_attn.out_proj", "attn_out", Bias::present);
    layer.rename("final_layer_norm", "ln2", Bias::present);
    layer.rename("fc1", "ffn_up", Bias::present);
    layer.rename("fc2", "ffn_down", Bias::present);
  }
}

void add_whisper_layers(const Reader& projector, const TowerSize& size, Tower& tower) {
  for (int i = 0; i < size.layers; ++i) {
    add_transformer_layer(projector.within(fmt::format("a.blk.{}.", i)), size, Activation::gelu,
                          tower);
  }
  RowMap last;
  last.input_norm = projector.layer_norm("a.post_ln", size.width);
  tower.stages.emplace_back(std::move(last));
}

void import_sound_convolution(const Importer& projector, std::string_view from, std::string_view to,
                              int outputs, std::size_t dimensions) {
  projector.rename(from, to);
  const Tensor bias = projector.take(fmt::format("{}.bias", from), shape_of(outputs));
  Shape shape = bias.shape;
  shape.resize(1 + dimensions, 1);
  projector.put(fmt::format("{}.bias", to),
                formats::make_tensor(bias.name, shape, formats::to_floats(bias)));
}

void allow_audio_keys(const Reader& projector, std::initializer_list<std::string_view> own) {
  constexpr std::string_view kUsual[] = {"projector_type",      "projection_dim",
                                         "embedding_length",    "block_count",
                                         "feed_forward_length", "attention.layer_norm_epsilon",
                                         "num_mel_bins",        "attention.head_count"};
  refuse_other_tower_keys(projector, "clip.audio.", kUsual, own);
}

int read_outputs(const Reader& projector, std::string_view name, int max) {
  const std::size_t outputs = projector.stored_shape(fmt::format("{}.weight", name)).front();
  if (outputs < 1 || std::cmp_greater(outputs, max)) {
    fail(ErrorKind::invalid_file, "{}: the tensor {}.weight has {} outputs; expected from 1 to {}",
         projector.source(), name, outputs, max);
  }
  return static_cast<int>(outputs);
}

Tensor sinusoid_table(int rows, int width) {
  Tensor table{.shape = shape_of(rows, width)};
  table.read = [width](std::size_t first, std::size_t count, std::byte* out) {
    const FloatMode float_mode;
    const int half = (width + 1) / 2;
    const double fall = exact::log(10000) / std::max(half - 1, 1);
    for (int column = 0; column < width; ++column) {
      const double rate = exact::exp(-fall * (column % half));
      for (std::size_t row = 0; row < count; ++row) {
        const double angle = rate * static_cast<double>(first + row);
        const auto value =
            static_cast<float>(column < half ? exact::sin(angle) : exact::cos(angle));
        std::memcpy(out + (row * width + column) * sizeof value, &value, sizeof value);
      }
    }
  };
  return table;
}

Positions positions_by_column(Tensor table) {
  Positions positions;
  positions.table = std::move(table);
  positions.terms = [](const Grid& /*grid*/, int /*row*/, int column) {
    return std::vector{Positions::Term{.row = static_cast<std::size_t>(column)}};
  };
  return positions;
}

TowerInput line_of_frames(SharedFrames frames, std::size_t first, int count) {
  TowerInput input;
  input.grid.width = count;
  input.read = [frames = std::move(frames), first](std::size_t row, float* out) {
    if (first + row < frames->frames()) {
      std::copy_n(&frames->values[(first + row) * frames->bands], frames->bands, out);
    } else {
      std::fill_n(out, frames->bands, 0.0F);
    }
  };
  return input;
}

}  // namespace lockstep::model
