// MP3, through libmpg123. libsndfile uses it too, but lets it print, lets it choose its code by the
// processor, and stops at a guess of the length if the file states none.

#include <mpg123.h>

#include <algorithm>
#include <memory>
#include <new>

#include "media/codecs/codecs.h"
#include "media/codecs/mixer.h"

namespace lockstep::media::codecs {
namespace {

/// A pass over a file's frames, which decodes only those that it is asked to.
class Mp3Frames {
 public:
  explicit Mp3Frames(const Input& file)
      : file_(file), handle_(mpg123_new(nullptr, nullptr), mpg123_delete) {
    if (!handle_) throw std::bad_alloc();
    check(mpg123_param(handle_.get(), MPG123_FLAGS,
                       MPG123_QUIET | MPG123_GAPLESS | MPG123_FORCE_FLOAT | MPG123_SKIP_ID3V2, 0));
    check(mpg123_param(handle_.get(), MPG123_RESYNC_LIMIT, -1, 0));  // for padding at the end
    // The vector versions round in other ways. A library that has only one of them keeps it.
    mpg123_decoder(handle_.get(), "generic");
    check(mpg123_open_feed(handle_.get()));
    check(mpg123_feed(handle_.get(), file.data(), file.bytes.size()));
    const int status = mpg123_framebyframe_next(handle_.get());
    if (status == MPG123_NEED_MORE) file.cut_short();
    if (status != MPG123_NEW_FORMAT) check(status);
    int encoding = 0;
    check(mpg123_getformat(handle_.get(), &rate, &channels, &encoding));
    if (encoding != MPG123_ENC_FLOAT_32) file.undecodable("libmpg123 gives no floats");
  }

  bool next() {
    const int status = mpg123_framebyframe_next(handle_.get());
    if (status == MPG123_NEED_MORE || status == MPG123_DONE) return false;
    if (status == MPG123_NEW_FORMAT) file_.broken("its rate or its channels change part way");
    check(status);
    return true;
  }

  std::span<const float> decode() {
    unsigned char* samples = nullptr;
    std::size_t bytes = 0;
    check(mpg123_framebyframe_decode(handle_.get(), nullptr, &samples, &bytes));
    return {reinterpret_cast<const float*>(samples), bytes / sizeof(float)};
  }

  /// Where this frame starts and ends in the file.
  std::size_t start() const { return mpg123_framepos(handle_.get()); }
  std::size_t end() const {
    constexpr std::size_t kHeaderBytes = 4;
    std::size_t body_bytes = 0;
    check(mpg123_framedata(handle_.get(), nullptr, nullptr, &body_bytes));
    return std::min(start() + kHeaderBytes + body_bytes, file_.bytes.size());
  }

  /// The samples of each channel, if the first frame gives the encoder's count, and otherwise 0.
  std::int64_t stated_length() const {
    return std::max<std::int64_t>(mpg123_length(handle_.get()), 0);
  }

  long rate = 0;
  int channels = 0;

 private:
  void check(int status) const {
    if (status != MPG123_OK) file_.undecodable(mpg123_strerror(handle_.get()));
  }

  Input file_;
  std::unique_ptr<mpg123_handle, void (*)(mpg123_handle*)> handle_;
};

}  // namespace

Sound decode_mp3(const Input& file) {
  Mp3Frames frames(file);
  Mixer mixer(file, frames.rate, frames.channels, frames.stated_length());
  for (;;) {
    const std::size_t end = frames.end();
    const std::string_view rest = file.bytes.substr(end);
    mixer.add(frames.decode());
    if (!frames.next()) {
      // Anything may follow the last frame but the start of another.
      if (rest.starts_with('\xFF')) file.cut_short();
      return mixer.finish();
    }
    // Files that were joined have tags between their frames.
    const bool is_tag =
        rest.starts_with("ID3") || rest.starts_with("TAG") || rest.starts_with("APE");
    if (frames.start() != end && !is_tag) file.broken("a frame is damaged");
  }
}

}  // namespace lockstep::media::codecs
