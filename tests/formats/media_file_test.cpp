#include "formats/media_file.h"

#include "os/file.h"
#include "support/errors.h"
#include "support/files.h"

namespace lockstep::formats {
namespace {

using testing::fails_with;

std::string media_fixture(const std::string& name) {
  return read_file(testing::fixture("media/" + name), 1 << 20);
}

TEST(MediaFile, SizesAreThoseThatTheEncodersWereGiven) {
  for (const char* name :
       {"blocks.png", "blocks.jpg", "progressive.jpg", "blocks.gif", "blocks.bmp", "blocks.ppm"}) {
    const MediaFile file = inspect_media(media_fixture(name));
    EXPECT_FALSE(file.is_sound) << name;
    EXPECT_EQ(file.width, 18) << name;
    EXPECT_EQ(file.height, 12) << name;
  }
  EXPECT_EQ(inspect_media(media_fixture("tone.wav")).seconds, 0.25);
  EXPECT_EQ(inspect_media(media_fixture("tone.flac")).seconds, 0.25);
  // The encoder's delay and padding count too.
  EXPECT_NEAR(inspect_media(media_fixture("tone.mp3")).seconds, 0.4, 0.15);
}

TEST(MediaFile, TagsDoNotMakeAnMp3OfAnotherFormat) {
  const std::string tag("ID3\4\0\0\0\0\0\2--", 12);
  std::string flac = media_fixture("tone.flac");
  const MediaFile file = inspect_media(tag + tag + flac);
  EXPECT_EQ(file.format, "FLAC");
  EXPECT_EQ(file.seconds, 0.25);
  EXPECT_EQ(inspect_media(tag + media_fixture("tone.mp3")).format, "MP3");
  flac[22] = '\x7F';
  EXPECT_TRUE(fails_with([&] { inspect_media(tag + flac + media_fixture("tone.mp3")); },
                         ErrorKind::limit_exceeded, {"seconds"}));
}

TEST(MediaFile, AFileThatIsCutShortIsRefused) {
  for (const char* name : {"blocks.png", "blocks.jpg", "progressive.jpg", "blocks.gif",
                           "blocks.bmp", "blocks.ppm", "tone.wav"}) {
    const std::string bytes = media_fixture(name);
    // The last bytes of a PNG or a GIF hold no pixels.
    for (std::size_t size = 0; size + 4 < bytes.size(); ++size) {
      EXPECT_THROW(inspect_media(bytes.substr(0, size)), Error) << name << size;
    }
  }
}

TEST(MediaFile, LimitsHoldBeforeAnythingIsDecoded) {
  const auto refused = [](const char* name, std::size_t at, std::string_view patch, ErrorKind kind,
                          std::string_view message) {
    const std::string bytes = media_fixture(name).replace(at, patch.size(), patch);
    return fails_with([&] { inspect_media(bytes); }, kind, {message});
  };
  using namespace std::string_view_literals;
  constexpr auto kLimit = ErrorKind::limit_exceeded;
  EXPECT_TRUE(refused("blocks.png", 16, "\0\0\x27\x10\0\0\x27\x10"sv, kLimit, "10000 by 10000"));
  EXPECT_TRUE(refused("blocks.png", 16, "\0\0\x27\x10"sv, kLimit, "200 times"));
  EXPECT_TRUE(refused("blocks.gif", 6, "\xFF\xFF\xFF\xFF", kLimit, "65535 by 65535"));
  EXPECT_TRUE(refused("tone.wav", 24, "\1\0"sv, kLimit, "2000 seconds"));
  EXPECT_TRUE(refused("tone.flac", 22, "\x7F", kLimit, "seconds"));
  EXPECT_TRUE(refused("blocks.png", 16, "\0\0\0\0"sv, ErrorKind::invalid_argument, "no pixels"));
  EXPECT_TRUE(refused("blocks.webp", 0, "", ErrorKind::unsupported, "PNG, JPEG"));
}

}  // namespace
}  // namespace lockstep::formats
