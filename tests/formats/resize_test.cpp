// Scaling, held to torchvision's bytes; see scripts/fixtures/vision.py.

#include "media/resize.h"

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <cstdint>
#include <utility>

#include "formats/json_file.h"
#include "support/files.h"

namespace lockstep::media {
namespace {

Picture noise_picture(int width, int height) {
  Picture picture{.width = width, .height = height};
  for (std::uint32_t i = 0; i < 3U * width * height; ++i) {
    picture.rgb.push_back(static_cast<std::uint8_t>(i * i * 2654435761U >> 24));
  }
  return picture;
}

std::uint32_t checksum_of(const Picture& picture) {
  std::uint32_t sum = 2166136261U;
  for (const std::uint8_t byte : picture.rgb) sum = (sum ^ byte) * 16777619U;
  return sum;
}

TEST(Resize, GivesTheBytesOfTorchvision) {
  const Json cases = read_json_file(testing::fixture("vision/resize.json"));
  ASSERT_FALSE(cases.empty());
  for (const Json& one : cases) {
    const Picture picture = noise_picture(one["from"][0].get<int>(), one["from"][1].get<int>());
    for (const auto& [name, filter] :
         {std::pair("bilinear", Filter::bilinear), std::pair("bicubic", Filter::bicubic),
          std::pair("lanczos", Filter::lanczos)}) {
      const Picture scaled =
          resize(picture, one["to"][0].get<int>(), one["to"][1].get<int>(), filter);
      EXPECT_EQ(checksum_of(scaled), one[name].get<std::uint32_t>()) << name << " " << one.dump();
    }
  }
}

TEST(Resize, KeepsAPictureOfTheSameSize) {
  const Picture picture = noise_picture(7, 5);
  EXPECT_EQ(resize(picture, 7, 5, Filter::lanczos).rgb, picture.rgb);
}

}  // namespace
}  // namespace lockstep::media
