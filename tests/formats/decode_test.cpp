// The decoders of src/media, held to Pillow and soundfile; see scripts/fixtures/media.py.

#include "media/decode.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <thread>

#include "base/base64.h"
#include "base/json.h"
#include "os/file.h"
#include "support/build_options.h"
#include "support/errors.h"
#include "support/files.h"

namespace lockstep::media {
namespace {

using namespace std::string_view_literals;
using testing::fails_with;
using testing::has_media;
using testing::has_sounds;
using testing::has_stb;

constexpr ErrorKind kBroken = ErrorKind::invalid_argument;
constexpr ErrorKind kPastLimit = ErrorKind::limit_exceeded;

std::string plain_file(const std::string& name) {
  return read_file(testing::fixture("media/" + name), 1 << 20);
}

std::string varied_file(const std::string& name) {
  return read_file(testing::fixture("codecs/" + name), 1 << 20);
}

Json expected_of(const char* kind) {
  return parse_json(varied_file("expected.json"), "expected.json").at(kind);
}

std::string patched(std::string file, std::size_t at, std::string_view patch) {
  return file.replace(at, patch.size(), patch);
}

::testing::AssertionResult is_refused(const std::string& file, ErrorKind kind,
                                      std::string_view message) {
  return fails_with([&] { check_decodes(file); }, kind, {message});
}

/// Each of the first and the last sizes below `end`, and about fifty between them.
std::vector<std::size_t> cuts_before(std::size_t end) {
  std::vector<std::size_t> sizes;
  for (std::size_t size = 1; size < end; ++size) {
    if (size < 30 || size + 10 > end || size % (end / 50 + 1) == 0) sizes.push_back(size);
  }
  return sizes;
}

/// The pixels of a picture, and its width, for tests that compare two files.
std::pair<int, std::vector<std::uint8_t>> pixels_of(const std::string& file) {
  Picture picture = decode_picture(file);
  return {picture.width, std::move(picture.rgb)};
}

class Pictures : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!has_media()) GTEST_SKIP() << "this build was made without LOCKSTEP_MEDIA";
  }

  static bool is_built(std::string_view name) {
    return has_stb() || !(name.ends_with(".bmp") || name.ends_with(".gif"));
  }
};

class Sounds : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!has_sounds()) GTEST_SKIP() << "this build was made without LOCKSTEP_SOUNDS";
  }
};

TEST(Decode, TellsTheKindAndTheFormat) {
  EXPECT_EQ(kind_of(plain_file("blocks.webp")), Kind::picture);
  EXPECT_EQ(kind_of(plain_file("tone.wav")), Kind::sound);
  const std::string tag("ID3\4\0\0\0\0\0\2--", 12);
  EXPECT_EQ(format_of(tag + tag + plain_file("tone.flac")), "FLAC");
  EXPECT_EQ(format_of(tag + plain_file("tone.mp3")), "MP3");
  EXPECT_TRUE(fails_with([] { decode_picture(plain_file("tone.wav")); }, kBroken, {"a sound"}));
  EXPECT_TRUE(fails_with([] { decode_sound(plain_file("blocks.png")); }, kBroken, {"an image"}));
}

TEST(Decode, NamesAFormatThatItCannotRead) {
  const auto is_named = [](std::string_view start, std::string_view name) {
    return fails_with([&] { kind_of(start); }, ErrorKind::unsupported, {name, "PNG, JPEG"});
  };
  EXPECT_TRUE(is_named("\0\0\0\30ftypheic\0\0\0\0mif1heic"sv, "is HEIC"));
  EXPECT_TRUE(is_named("\0\0\0\34ftypavif\0\0\0\0avifmif1miaf"sv, "is AVIF"));
  EXPECT_TRUE(is_named("\0\0\0\34ftypM4A \0\0\0\0M4A mp42isom"sv, "is M4A"));
  EXPECT_TRUE(is_named("\0\0\0\30ftypmp42\0\0\0\0isommp42"sv, "is MP4"));
  EXPECT_TRUE(is_named("\x1A\x45\xDF\xA3\x9F", "is WebM"));
  EXPECT_TRUE(is_named("ID3\4\0\0\0\0\0\0\xFF\xF1\x50"sv, "is AAC"));
  EXPECT_TRUE(is_named("some text", "no format"));
  EXPECT_TRUE(is_named("", "no format"));
}

TEST(Decode, ABuildSaysWhichDecodersItLacks) {
  const auto check = [](const char* name, bool is_built) {
    if (is_built) {
      EXPECT_NO_THROW(check_decodes(plain_file(name))) << name;
    } else {
      EXPECT_TRUE(is_refused(plain_file(name), ErrorKind::unsupported, "made without LOCKSTEP_"));
    }
  };
  for (const char* name : {"blocks.png", "blocks.jpg", "blocks.webp"}) check(name, has_media());
  for (const char* name : {"blocks.gif", "blocks.bmp"}) check(name, has_stb());
  for (const char* name : {"tone.wav", "tone.flac", "tone.mp3"}) check(name, has_sounds());
}

TEST_F(Pictures, HavePillowsPixels) {
  const Json all = expected_of("pictures");
  ASSERT_GT(all.size(), 30U);
  for (auto entry = all.begin(); entry != all.end(); ++entry) {
    if (!is_built(entry.key())) continue;
    SCOPED_TRACE(entry.key());
    const Picture picture = decode_picture(varied_file(entry.key()));
    EXPECT_EQ(picture.width, entry->at("width").get<int>());
    EXPECT_EQ(picture.height, entry->at("height").get<int>());
    EXPECT_EQ(to_base64(std::string(picture.rgb.begin(), picture.rgb.end())),
              entry->at("rgb").get<std::string>());
  }
}

TEST_F(Pictures, ThatAreCutShortAreRefused) {
  const Json all = expected_of("pictures");
  for (auto entry = all.begin(); entry != all.end(); ++entry) {
    const std::string& name = entry.key();
    // These go on past the picture that is read, and the JPEG files that are turned are alike.
    if (name == "two-pictures.jpg" || name == "animated.gif") continue;
    if (!is_built(name) || (name.starts_with("turned-") && name < "turned-8")) continue;
    const std::string file = varied_file(name);
    // A GIF's last byte follows its frame.
    for (const std::size_t size : cuts_before(file.size() - (name.ends_with(".gif") ? 1 : 0))) {
      if (size < 12) {
        EXPECT_THROW(decode_picture(file.substr(0, size)), Error) << name << " " << size;
      } else {
        EXPECT_TRUE(is_refused(file.substr(0, size), kBroken, "cut short")) << name << " " << size;
      }
    }
  }
}

TEST_F(Pictures, ThatAreDamagedAreRefused) {
  const std::string jpeg = varied_file("full-colour.jpg");
  EXPECT_TRUE(is_refused(jpeg.substr(0, jpeg.size() - 100) + "\xFF\xD9", kBroken, "cut short"));
  const std::string png = varied_file("alpha.png");
  EXPECT_TRUE(is_refused(patched(png, png.size() / 2, "spoilt"), kBroken, "cannot be decoded"));
  EXPECT_TRUE(is_refused(varied_file("bomb.png"), kBroken, "more data than 19 by 11 pixels"));
  EXPECT_TRUE(is_refused(patched(varied_file("lossy.webp"), 23, "bad"), kBroken, "WebP"));
  EXPECT_TRUE(is_refused("P5 0 3 255 ", kBroken, "no pixels"));
  EXPECT_TRUE(is_refused("P5 1 1 0 x", kBroken, "white"));
}

TEST_F(Pictures, HaveLimitsThatHoldBeforeAnythingIsDecoded) {
  // A PNG's header ends with its checksum.
  const std::string png = plain_file("blocks.png");
  EXPECT_TRUE(is_refused(patched(png, 16, "\0\0\x27\x10\0\0\x27\x10\x08\2\0\0\0\x35\x2C\xF5\x70"sv),
                         kPastLimit, "10000 by 10000"));
  EXPECT_TRUE(is_refused(patched(png, 16, "\0\0\x27\x10\0\0\0\x0C\x08\2\0\0\0\x4B\x22\x30\x82"sv),
                         kPastLimit, "200 times"));
  const std::string jpeg = plain_file("blocks.jpg");
  EXPECT_TRUE(is_refused(patched(jpeg, jpeg.find("\xFF\xC0") + 5, "\x27\x10\x27\x10"), kPastLimit,
                         "10000 by 10000"));
  EXPECT_TRUE(is_refused(patched(plain_file("blocks.webp"), 26, "\x10\x27\x10\x27"), kPastLimit,
                         "10000 by 10000"));
  EXPECT_TRUE(is_refused("P6 4000000000 4000000000 255 ", kPastLimit, "64 million"));
  if (!is_built(".gif")) return;
  EXPECT_TRUE(is_refused(patched(plain_file("blocks.gif"), 6, "\xFF\xFF\xFF\xFF"), kPastLimit,
                         "65535 by 65535"));
  EXPECT_TRUE(is_refused(patched(plain_file("blocks.bmp"), 22, "\0\0\0\x80"sv), kPastLimit,
                         "18 by 2147483648"));
}

TEST_F(Pictures, HaveALimitOfScans) {
  const std::string file = varied_file("progressive.jpg");
  const std::size_t start = file.find("\xFF\xDA");
  const std::size_t end = file.find("\xFF\xC4", start);
  const auto with_repeats = [&](int count) {
    std::string longer = file;
    while (count-- > 0) longer.insert(start, file, start, end - start);
    return longer;
  };
  EXPECT_EQ(pixels_of(with_repeats(90)), pixels_of(file));
  EXPECT_TRUE(is_refused(with_repeats(91), kPastLimit, "scans"));
}

TEST_F(Pictures, SurviveWhatCamerasAddOrSpoil) {
  const std::string file = varied_file("turned-6.jpg");
  EXPECT_EQ(pixels_of(file + "a motion photo's film"), pixels_of(file));
  const std::size_t scan = file.find("\xFF\xDA");
  EXPECT_EQ(pixels_of(std::string(file).insert(scan, "padding")), pixels_of(file));
  // The EXIF data's directory lies past its end.
  EXPECT_EQ(pixels_of(patched(file, file.find("Exif") + 10, "\xFF\xFF\xFF\xFF")),
            pixels_of(varied_file("turned-1.jpg")));
}

TEST_F(Pictures, HaveBlackForAnIndexPastThePalette) {
  if (!is_built(".bmp")) GTEST_SKIP() << "this build was made without LOCKSTEP_STB";
  // The last row is the top one, and has 19 indexes and a byte of padding.
  const std::string file = varied_file("palette.bmp");
  const Picture picture = decode_picture(patched(file, file.size() - 20, "\xF0"));
  EXPECT_EQ(picture.rgb[0] + picture.rgb[1] + picture.rgb[2], 0);
}

TEST_F(Sounds, HaveSoundfilesSamples) {
  const Json all = expected_of("sounds");
  ASSERT_GT(all.size(), 10U);
  for (auto entry = all.begin(); entry != all.end(); ++entry) {
    const std::string& name = entry.key();
    SCOPED_TRACE(name);
    const Sound sound = decode_sound(varied_file(name));
    EXPECT_EQ(sound.rate, entry->at("rate").get<int>());
    ASSERT_EQ(sound.samples.size(), entry->at("count").get<std::size_t>());
    const std::string bytes = from_base64(entry->at("samples").get<std::string>());
    const auto stride = entry->at("stride").get<std::size_t>();
    float worst = 0;
    for (std::size_t i = 0; i < bytes.size() / sizeof(float); ++i) {
      float expected = 0;
      std::memcpy(&expected, &bytes[i * sizeof(float)], sizeof(float));
      worst = std::max(worst, std::abs(sound.samples.at(i * stride) - expected));
    }
    // The lossy formats are decoded in floats, in an order that is each library's own.
    EXPECT_LE(worst, name.ends_with(".wav") || name.ends_with(".flac") ? 0 : 1e-4F);
  }
}

TEST_F(Sounds, ThatAreCutShortAreRefused) {
  for (const std::string name :
       {"stereo-44100.wav", "float.wav", "extensible.wav", "ima-adpcm.wav", "stereo-48000.flac",
        "stereo-44100.mp3", "stereo-44100.ogg", "voice-48000.opus"}) {
    const std::string file = varied_file(name);
    for (const std::size_t size : cuts_before(file.size())) {
      // Nothing tells an Ogg file that is cut between two pages from one of Android's.
      if (file.compare(size, 4, "OggS") == 0) continue;
      EXPECT_THROW(decode_sound(file.substr(0, size)), Error) << name << " " << size;
    }
    EXPECT_TRUE(is_refused(file.substr(0, file.size() - 9), kBroken, "cut short")) << name;
  }
}

TEST_F(Sounds, NeedNotStateTheirLength) {
  // This is what ffmpeg writes to a pipe. The fixture has sox's number.
  const std::string wav = varied_file("piped.wav");
  EXPECT_EQ(
      decode_sound(patched(patched(wav, 4, "\xFF\xFF\xFF\xFF"), 40, "\xFF\xFF\xFF\xFF")).samples,
      decode_sound(wav).samples);

  // An MP3's first frame has the count. Without it, the encoder's delay and padding are heard too.
  const std::string counted = varied_file("stereo-44100.mp3");
  const std::string mp3 = counted.substr(counted.find("\xFF\xFB", 4));
  const std::size_t count = decode_sound(mp3).samples.size();
  EXPECT_EQ(count, 9 * 1152U);
  EXPECT_EQ(decode_sound(mp3 + "TAG" + std::string(125, ' ')).samples.size(), count);
  EXPECT_TRUE(is_refused(mp3.substr(0, mp3.size() - 9), kBroken, "cut short"));
  EXPECT_TRUE(is_refused(counted.substr(0, counted.rfind("\xFF\xFB")), kBroken, "cut short"));

  // No page is marked as the last, as from Android.
  const std::string opus = varied_file("voice-48000.opus");
  EXPECT_GT(decode_sound(opus.substr(0, opus.rfind("OggS"))).samples.size(), 40000U);
}

TEST_F(Sounds, LoseNoPartInSilence) {
  const std::string flac = varied_file("stereo-48000.flac");
  EXPECT_TRUE(is_refused(patched(flac, flac.size() / 2, "spoilt"), kBroken, "damaged"));
  const std::string mp3 = varied_file("stereo-44100.mp3");
  const std::size_t frame = mp3.find("\xFF\xFB", mp3.size() / 2);
  EXPECT_TRUE(is_refused(patched(mp3, frame, "spoilt"), kBroken, "damaged"));
  const std::string tag("ID3\4\0\0\0\0\0\2--", 12);
  EXPECT_GE(decode_sound(mp3 + tag + mp3).samples.size(), 2 * decode_sound(mp3).samples.size());
  for (const char* name : {"stereo-44100.ogg", "voice-48000.opus"}) {
    SCOPED_TRACE(name);
    const std::string file = varied_file(name);
    const std::size_t second = file.find("OggS", 4);
    const std::size_t third = file.find("OggS", second + 4);
    EXPECT_TRUE(is_refused(patched(file, third - 20, "spoilt"), kBroken, "damaged"));
    EXPECT_TRUE(is_refused(patched(file, file.size() - 20, "spoilt"), kBroken, "damaged"));
    EXPECT_TRUE(is_refused(file.substr(0, second), kBroken, "cut short"));
    EXPECT_TRUE(is_refused(file.substr(0, second) + file.substr(third), kBroken, "missing"));
    EXPECT_TRUE(is_refused(file + file, ErrorKind::unsupported, "more than one stream"));
    EXPECT_EQ(decode_sound(file + "TAG").samples, decode_sound(file).samples);
  }
}

TEST_F(Sounds, AreTheSameBetweenTags) {
  const std::string tag("ID3\4\0\0\0\0\0\2--", 12);
  for (const char* name : {"tone.flac", "tone.mp3"}) {
    const Sound sound =
        decode_sound(tag + tag + plain_file(name) + "TAG" + std::string(3000, '\0'));
    EXPECT_EQ(sound.samples.size(), 2000U) << name;
    EXPECT_EQ(sound.samples, decode_sound(plain_file(name)).samples) << name;
  }
}

TEST_F(Sounds, HaveLimits) {
  const std::string wav = plain_file("tone.wav");
  EXPECT_TRUE(is_refused(patched(wav, 24, "\1\0"sv), kPastLimit, "2000 seconds"));
  EXPECT_TRUE(is_refused(patched(wav, 24, "\x64\0"sv), kPastLimit, "100 Hz"));
  EXPECT_TRUE(is_refused(patched(wav, 24, "\0\0\x10"sv), kPastLimit, "1048576 Hz"));
  EXPECT_TRUE(is_refused(patched(wav, 22, "\x64"), kPastLimit, "100 channels"));
  EXPECT_TRUE(is_refused(patched(wav, 24, "\x80\xBB"), kBroken, "0.042 seconds"));
  EXPECT_TRUE(is_refused(patched(wav, 20, "\x55"), ErrorKind::unsupported, "holds MP3"));
  const std::string flac = plain_file("tone.flac");
  EXPECT_TRUE(is_refused(patched(flac, 22, "\x7F"), kPastLimit, "seconds"));
  // Eight channels at 192 kHz, for a quarter of an hour.
  EXPECT_TRUE(is_refused(patched(flac, 18, "\x2E\xE0\x0E\xF0\x0A"), kPastLimit, "256 million"));
  const std::string mp3 = varied_file("stereo-44100.mp3");
  EXPECT_TRUE(is_refused(patched(mp3, mp3.find("Xing") + 9, "\x7F"), kPastLimit, "seconds"));

  std::string floats = varied_file("float.wav");
  for (const float sample : {std::numeric_limits<float>::quiet_NaN(), -1e30F}) {
    std::memcpy(&floats[floats.size() - sizeof sample], &sample, sizeof sample);
    EXPECT_TRUE(is_refused(floats, kBroken, "not a number"));
  }
}

TEST(Decode, PrintsNothingAndServesSeveralThreads) {
  std::vector<std::string> files;
  for (const char* name : {"restarts.jpg", "padded.png", "lossy.webp", "transparent.gif",
                           "ulaw.wav", "piped.flac", "stereo-44100.mp3", "stereo-44100.ogg"}) {
    const std::string file = varied_file(name);
    files.push_back(file);
    for (const std::size_t at : {std::size_t{22}, file.size() / 2, file.size() - 30}) {
      files.push_back(patched(file, at, "\xFF\xFF spoilt"));
      files.push_back(file.substr(0, at));
    }
  }
  const auto outcomes = [&] {
    std::string text;
    for (const std::string& file : files) {
      try {
        text += std::to_string(kind_of(file) == Kind::sound ? decode_sound(file).samples.size()
                                                            : decode_picture(file).rgb.size());
      } catch (const Error& error) {
        text += error.what();
      }
    }
    return text;
  };
  ::testing::internal::CaptureStdout();
  ::testing::internal::CaptureStderr();
  const std::string alone = outcomes();
  std::string beside;
  std::thread other([&] { beside = outcomes(); });
  const std::string here = outcomes();
  other.join();
  const std::string errors = ::testing::internal::GetCapturedStderr();
  EXPECT_EQ(::testing::internal::GetCapturedStdout() + errors, "");
  EXPECT_EQ(here, alone);
  EXPECT_EQ(beside, alone);
}

}  // namespace
}  // namespace lockstep::media
