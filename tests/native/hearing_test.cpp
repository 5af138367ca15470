// From samples to a projector's rows, against what scripts/fixtures/audio.py recorded.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/hash.h"
#include "formats/safetensors.h"
#include "formats/transform.h"
#include "kernels/elementary.h"
#include "media/decode.h"
#include "media/resample.h"
#include "media/spectrogram.h"
#include "model/towers/projector_file.h"
#include "os/file.h"
#include "runners/cpu/towers/tower_network.h"
#include "support/build_options.h"
#include "support/files.h"

namespace lockstep::cpu {
namespace {

using SoundRecord = std::map<std::string, std::vector<float>>;

SoundRecord read_sound_record(const std::string& name) {
  SoundRecord record;
  const auto file = formats::read_safetensors(testing::fixture("audio/" + name + ".safetensors"));
  for (const formats::Tensor& tensor : file.tensors) {
    record[tensor.name] = formats::to_floats(tensor);
  }
  return record;
}

media::Sound spoken_sentence() {
  return media::decode_sound(read_file(testing::fixture("audio/speech.flac"), 1 << 20));
}

/// 1000 samples, which need no decoder.
std::vector<float> part_of_speech() { return read_sound_record("signals").at("speech"); }

media::Sound repeated_sound(const std::vector<float>& samples, std::size_t length) {
  media::Sound sound{.rate = 16000, .samples = std::vector<float>(length)};
  for (std::size_t i = 0; i < length; ++i) sound.samples[i] = samples[i % samples.size()];
  return sound;
}

/// It is NaN if any value is.
float widest_gap(std::span<const float> ours, std::span<const float> theirs) {
  float widest = 0;
  for (std::size_t i = 0; i < theirs.size() && !std::isnan(widest); ++i) {
    widest = std::max(std::fabs(ours[i] - theirs[i]), widest);
  }
  return widest;
}

std::uint64_t hash_of_floats(std::span<const float> values) {
  return hash_bytes(std::as_bytes(values));
}

TEST(Resample, IsCloseToSoxrAndHasTheSameBitsEverywhere) {
  const SoundRecord record = read_sound_record("signals");
  const std::map<int, std::uint64_t> hashes = {{8000, 4618102852463637532U},
                                               {16001, 11555232023795510515U},
                                               {22050, 893617996745806780U},
                                               {44100, 3142895937923737059U},
                                               {48000, 1290138546619135537U}};
  for (const auto& [rate, hash] : hashes) {
    const media::Sound ours = media::resample({.rate = rate, .samples = part_of_speech()}, 16000);
    const std::vector<float>& theirs = record.at("from-" + std::to_string(rate));
    ASSERT_EQ(std::ssize(ours.samples), (1000 * 16000 + rate - 1) / rate);
    // Where soxr takes two steps, it drops what the first gives before the start.
    const std::size_t first = rate % 8000 == 0 ? 0 : 3;
    EXPECT_LT(widest_gap(std::span(ours.samples).subspan(first), std::span(theirs).subspan(first)),
              1e-4)
        << rate;
    EXPECT_EQ(hash_of_floats(ours.samples), hash) << rate;
  }
}

TEST(Resample, KeepsALowToneAndRemovesOneThatWouldFoldBack) {
  const auto tone = [](int rate, double pitch) {
    media::Sound sound{.rate = rate, .samples = {}};
    for (int i = 0; i < rate / 10; ++i) {
      sound.samples.push_back(static_cast<float>(exact::sin(2 * exact::kPi * pitch * i / rate)));
    }
    return sound;
  };
  const auto middle = [](const media::Sound& sound) {
    return std::span(sound.samples).subspan(400, 800);
  };
  for (const int rate : {11025, 17389, 44100, 96001}) {
    const media::Sound low = media::resample(tone(rate, 4321), 16000);
    EXPECT_LT(widest_gap(middle(low), middle(tone(16000, 4321))), 3e-6) << rate;
    if (rate < 16000) continue;
    const media::Sound high = media::resample(tone(rate, 8050), 16000);
    EXPECT_LT(widest_gap(middle(high), middle(tone(16000, 0))), 3e-6) << rate;
  }
  EXPECT_EQ(media::resample({.rate = 1, .samples = {1}}, 16000).samples.size(), 16000U);
  EXPECT_TRUE(media::resample({.rate = 48000, .samples = {}}, 16000).samples.empty());
}

TEST(Spectrogram, IsThatOfTransformersAndHasTheSameBitsEverywhere) {
  const SoundRecord record = read_sound_record("signals");
  const std::vector<float> whisper = media::whisper_spectrogram(part_of_speech(), 1000, 80).values;
  ASSERT_EQ(whisper.size(), record.at("whisper").size());
  EXPECT_LT(widest_gap(whisper, record.at("whisper")), 1e-4);
  EXPECT_EQ(hash_of_floats(whisper), 2451949503677398164U);
  const std::vector<float> gemma = media::gemma4_spectrogram(part_of_speech(), 128).values;
  ASSERT_EQ(gemma.size(), record.at("gemma4").size());
  EXPECT_LT(widest_gap(gemma, record.at("gemma4")), 1e-4);
  EXPECT_EQ(hash_of_floats(gemma), 6639485631219209996U);
}

model::Sense hearing_of(const std::filesystem::path& folder) {
  return *model::describe_projector(*model::import_projector(folder, "none")).hearing;
}

/// The rows of all the chunks, one after another.
std::vector<float> hear(const model::Sense& sense, const model::Cut& cut,
                        const kernels::Kernels& isa = kernels::find_kernels(""), int threads = 1,
                        std::size_t work = std::size_t{1} << 40) {
  ThreadPool pool(threads);
  Weights weights;
  const TowerNetwork network(sense.tower, weights, threads);
  weights.load(isa, pool, {});
  std::vector<float> all;
  for (const auto& part : cut) {
    const auto* input = std::get_if<model::TowerInput>(&part);
    if (input == nullptr) continue;
    TowerRun run(network, *input);
    std::optional<std::vector<float>> rows;
    while (!rows) rows = run.advance(isa, pool, work);
    all.insert(all.end(), rows->begin(), rows->end());
  }
  return all;
}

/// The last row is among those recorded.
void expect_recorded_rows(const std::vector<float>& ours, const SoundRecord& record,
                          const std::string& name, float tolerance) {
  const std::vector<float>& places = record.at(name + ".places");
  const std::span<const float> rows = record.at(name + ".rows");
  const std::size_t width = rows.size() / places.size();
  ASSERT_EQ(ours.size(), (static_cast<std::size_t>(places.back()) + 1) * width);
  for (std::size_t i = 0; i < places.size(); ++i) {
    const auto place = static_cast<std::size_t>(places[i]);
    EXPECT_LT(widest_gap(std::span(ours).subspan(place * width), rows.subspan(i * width, width)),
              tolerance)
        << name << " row " << place;
  }
}

class Hearing : public ::testing::TestWithParam<std::string> {};

TEST_P(Hearing, GivesTheRowsOfItsReference) {
  if (!testing::has_sounds()) GTEST_SKIP() << "this build was made without LOCKSTEP_SOUNDS";
  const model::Sense sense = hearing_of(testing::fixture("audio/" + GetParam()));
  const SoundRecord record = read_sound_record(GetParam());
  // The Whisper layers round their keys and values to F16.
  const float tolerance = GetParam().starts_with("gemma4") ? 2e-5F : 5e-3F;
  const media::Sound once = spoken_sentence();
  expect_recorded_rows(hear(sense, sense.cut_sound(once)), record, "short", tolerance);
  const media::Sound often = repeated_sound(once.samples, 501'313);
  expect_recorded_rows(hear(sense, sense.cut_sound(often)), record, "long", tolerance);
}

INSTANTIATE_TEST_SUITE_P(Families, Hearing,
                         ::testing::Values("ultravox", "voxtral", "qwen3-asr", "gemma4",
                                           "gemma4-unified"));

TEST(Conformer, HasTheSameBitsOnAnyInstructionSetInAnyPieces) {
  const model::Sense sense = hearing_of(testing::fixture("audio/gemma4"));
  const model::Cut cut = sense.cut_sound(repeated_sound(part_of_speech(), 44'000));
  constexpr std::uint64_t kHash = 16499074957416505349U;
  EXPECT_EQ(hash_of_floats(hear(sense, cut)), kHash);
  // Its 69 rows are then two slabs.
  for (const kernels::Kernels* isa : kernels::available_kernels()) {
    EXPECT_EQ(hash_of_floats(hear(sense, cut, *isa, 2, 1)), kHash) << isa->name;
  }
}

TEST(Conformer, LeavesOutALastChunkThatHasNoFrame) {
  const model::Sense sense = hearing_of(testing::fixture("audio/gemma4"));
  const auto parts = [&](std::size_t samples) {
    return sense.cut_sound({.rate = 16000, .samples = std::vector<float>(samples)}).size();
  };
  EXPECT_EQ(parts(480'161), parts(480'160) + 1);
}

TEST(RealWhisper, GivesTheHiddenStatesOfTransformers) {
  const char* folder = std::getenv("LOCKSTEP_WHISPER_TINY");
  if (folder == nullptr) GTEST_SKIP() << "test_audio.py downloads the weights, and runs this";
  model::Sense sense = hearing_of(folder);
  sense.tower.stages.resize(sense.tower.stages.size() - 2);  // Ultravox's own two
  media::Sound sound = spoken_sentence();
  sound.samples.resize(480'000);  // as Whisper's feature extractor pads it
  expect_recorded_rows(hear(sense, sense.cut_sound(sound)), read_sound_record("whisper-tiny"),
                       "short", 0.01F);
}

}  // namespace
}  // namespace lockstep::cpu
