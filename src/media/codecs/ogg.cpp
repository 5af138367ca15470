// Checks an Ogg file's pages with libogg, before libsndfile decodes the Vorbis or Opus in them.
// That library would skip a damaged page, end at a second stream, take a file that is cut short for
// a shorter sound, and leak when it refuses the headers of Vorbis.

#include <ogg/ogg.h>

#include <new>

#include "media/codecs/codecs.h"

namespace lockstep::media::codecs {
namespace {

class OggPages {
 public:
  explicit OggPages(const Input& file) : file_(file) { ogg_sync_init(&sync_); }
  ~OggPages() {
    ogg_stream_clear(&stream_);
    ogg_sync_clear(&sync_);
  }
  OggPages(const OggPages&) = delete;
  OggPages& operator=(const OggPages&) = delete;

  /// Returns the file without the tags that may follow its last page.
  std::string_view check() {
    const std::string_view bytes = file_.bytes;
    char* buffer = ogg_sync_buffer(&sync_, static_cast<long>(bytes.size()));
    if (buffer == nullptr) throw std::bad_alloc();
    ogg_sync_wrote(&sync_, static_cast<long>(bytes.copy(buffer, bytes.size())));

    // Android marks no page as the last, so a file may end after any.
    std::size_t at = 0;
    for (bool is_last = false; !is_last && at < bytes.size();) {
      ogg_page page{};
      const int status = ogg_sync_pageout(&sync_, &page);
      if (status == 0) file_.cut_short();
      if (status < 0) file_.broken("a page is damaged");
      add(page, at == 0);
      at += page.header_len + page.body_len;
      is_last = ogg_page_eos(&page) != 0;
    }
    if (bytes.find("OggS", at) != std::string_view::npos) fail_for_streams();
    if (packets_ < 3) file_.cut_short();
    return bytes.substr(0, at);
  }

 private:
  [[noreturn]] static void fail_for_streams() {
    fail(ErrorKind::unsupported, "an Ogg file with more than one stream cannot be read");
  }

  void add(ogg_page& page, bool is_first) {
    if (is_first) {
      check_first(page);
      if (ogg_stream_init(&stream_, ogg_page_serialno(&page)) != 0) throw std::bad_alloc();
    }
    if (ogg_page_serialno(&page) != stream_.serialno) fail_for_streams();
    if (ogg_stream_pagein(&stream_, &page) != 0) file_.broken("a page is damaged");
    while (const int status = ogg_stream_packetout(&stream_, nullptr)) {
      if (status < 0) file_.broken("a page is missing");
      ++packets_;
    }
  }

  void check_first(const ogg_page& page) const {
    using namespace std::string_view_literals;
    const std::string_view body(reinterpret_cast<const char*>(page.body), page.body_len);
    if (ogg_page_bos(&page) == 0 || ogg_page_packets(&page) != 1) {
      file_.broken("it does not start with its header");
    }
    if (!body.starts_with("\1vorbis\0\0\0\0"sv) && !body.starts_with("OpusHead")) {
      fail(ErrorKind::unsupported, "an Ogg file can be read only if it holds Vorbis or Opus");
    }
  }

  Input file_;
  ogg_sync_state sync_{};
  ogg_stream_state stream_{};
  std::size_t packets_ = 0;
};

}  // namespace

Sound decode_ogg(const Input& file) {
  const std::string_view pages = OggPages(file).check();
  return decode_with_sndfile({pages, file.format});
}

}  // namespace lockstep::media::codecs
