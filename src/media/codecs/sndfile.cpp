// WAV, FLAC, and Vorbis and Opus in Ogg, through libsndfile.

#include <sndfile.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <mutex>

#include "media/codecs/codecs.h"
#include "media/codecs/mixer.h"

namespace lockstep::media::codecs {
namespace {

struct SndfileSource {
  static SndfileSource& of(void* self) { return *static_cast<SndfileSource*>(self); }
  static sf_count_t size(void* self) { return static_cast<sf_count_t>(of(self).bytes.size()); }
  static sf_count_t tell(void* self) { return of(self).at; }

  static sf_count_t seek(sf_count_t offset, int whence, void* self) {
    const sf_count_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? tell(self) : size(self);
    if (offset < -base || offset > SF_COUNT_MAX - base) return -1;
    return of(self).at = base + offset;
  }

  static sf_count_t read(void* into, sf_count_t count, void* self) {
    SndfileSource& source = of(self);
    if (count <= 0 || source.at >= size(self)) return 0;
    count = static_cast<sf_count_t>(source.bytes.copy(static_cast<char*>(into), count, source.at));
    source.at += count;
    return count;
  }

  std::string_view bytes;
  sf_count_t at = 0;
};

SNDFILE* open_sndfile(const Input& file, SndfileSource& source, SF_INFO& info) {
  SF_VIRTUAL_IO calls = {SndfileSource::size, SndfileSource::seek, SndfileSource::read, nullptr,
                         SndfileSource::tell};
  // The library keeps the error of an opening in global variables.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  SNDFILE* opened = sf_open_virtual(&calls, SFM_READ, &info, &source);
  if (opened == nullptr) file.undecodable(sf_strerror(nullptr));
  return opened;
}

}  // namespace

Sound decode_with_sndfile(const Input& file) {
  SndfileSource source = {file.bytes};
  SF_INFO info{};
  const std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> sound(open_sndfile(file, source, info),
                                                          sf_close);
  Mixer mixer(file, info.samplerate, info.channels, info.frames == SF_COUNT_MAX ? 0 : info.frames);
  constexpr sf_count_t kFrames = 4096;
  std::vector<float> frames(kFrames * info.channels);
  // To ask for more than a FLAC file has would make an error of a tag that follows it.
  for (sf_count_t left = info.frames;;) {
    const sf_count_t count = sf_readf_float(sound.get(), frames.data(), std::min(kFrames, left));
    if (sf_error(sound.get()) != SF_ERR_NO_ERROR) {
      file.broken(fmt::format("it is cut short or damaged ({})", sf_strerror(sound.get())));
    }
    if (count <= 0) return mixer.finish();
    mixer.add(std::span(frames).first(count * info.channels));
    left -= count;
  }
}

/// The library takes a file that is cut short for a shorter sound, so the chunks are added up
/// first.
Sound decode_wav(const Input& file) {
  // A program that writes to a pipe cannot go back, so it gives a length of about 2 or 4 GiB.
  constexpr std::uint32_t kUnknownLength = 0x7FFF0000;
  constexpr std::uint32_t kMp3Coding = 0x55;
  for (std::uint64_t at = 12;;) {
    const std::string_view name = file.text(at, 4);
    const std::uint64_t size = file.little(at + 4, 4);
    at += 8;
    if (name == "data") {
      if (size < kUnknownLength) file.text(at, size);
      return decode_with_sndfile(file);
    }
    // libsndfile would let its MP3 decoder print.
    if (name == "fmt " && file.little(at, 2) == kMp3Coding) {
      fail(ErrorKind::unsupported, "a WAV file that holds MP3 cannot be read; give the MP3 itself");
    }
    at += size + size % 2;
  }
}

}  // namespace lockstep::media::codecs
