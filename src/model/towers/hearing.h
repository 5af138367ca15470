// What the families that hear have in common.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "media/spectrogram.h"
#include "model/towers/transformer.h"

namespace lockstep::model {

constexpr int kMaxMelBands = 256;

/// A spectrogram that the chunks of one sound share.
using SharedFrames = std::shared_ptr<const media::Spectrogram>;

/// The settings of a folder's feature extractor. They are empty if it has none.
Config read_extractor_settings(const std::filesystem::path& folder);

/// An unsupported error unless each of these keys is absent or has its number.
void allow_numbers(const Config& config,
                   std::initializer_list<std::pair<std::string_view, double>> numbers);

/// Refuses a folder whose feature extractor differs from media::whisper_spectrogram().
void check_whisper_extractor(const Config& settings, int bands);

/// Writes the size, the mel bands and the layers of an encoder that has Whisper's, and whose
/// tensors' names start with `from`.
void import_whisper_layers(const Importer& projector, const std::string& from,
                           const TowerSize& size, int bands, int model_width);
/// Appends those layers, and the norm that follows them.
void add_whisper_layers(const Reader& projector, const TowerSize& size, Tower& tower);

/// Gives the bias as many dimensions as llama.cpp adds it along.
void import_sound_convolution(const Importer& projector, std::string_view from, std::string_view to,
                              int outputs, std::size_t dimensions);

/// Refuses a key under `clip.audio.` that is neither one of these nor one that every family has.
void allow_audio_keys(const Reader& projector, std::initializer_list<std::string_view> own = {});

/// The outermost dimension of `<name>.weight`, for a size that no key gives.
int read_outputs(const Reader& projector, std::string_view name, int max = kMaxWidth);

/// Row p holds the sines and then the cosines of p times rates that fall from 1 to 1 / 10000.
Tensor sinusoid_table(int rows, int width);

/// Adds row i of the table to each row in column i of the grid.
Positions positions_by_column(Tensor table);

/// Frames from `first` as a line, with a row for each. Zeros follow the last frame.
TowerInput line_of_frames(SharedFrames frames, std::size_t first, int count);

}  // namespace lockstep::model
