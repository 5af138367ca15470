// What stands for the decoders whose libraries a build goes without.

#include "media/codecs/codecs.h"

namespace lockstep::media::codecs {
namespace {

[[noreturn, maybe_unused]] void fail_without_decoder(const Input& file, std::string_view option) {
#ifdef LOCKSTEP_NO_MEDIA
  option = "LOCKSTEP_MEDIA";
#endif
  fail(ErrorKind::unsupported, "this build cannot read {} files, since it was made without {}",
       file.format, option);
}

}  // namespace

#ifdef LOCKSTEP_NO_MEDIA
Raster decode_png(const Input& file) { fail_without_decoder(file, "LOCKSTEP_MEDIA"); }
Raster decode_jpeg(const Input& file) { fail_without_decoder(file, "LOCKSTEP_MEDIA"); }
Raster decode_webp(const Input& file) { fail_without_decoder(file, "LOCKSTEP_MEDIA"); }
Raster decode_pnm(const Input& file) { fail_without_decoder(file, "LOCKSTEP_MEDIA"); }
#endif

#ifdef LOCKSTEP_NO_STB
Raster decode_gif(const Input& file) { fail_without_decoder(file, "LOCKSTEP_STB"); }
Raster decode_bmp(const Input& file) { fail_without_decoder(file, "LOCKSTEP_STB"); }
#endif

#ifdef LOCKSTEP_NO_SOUNDS
Sound decode_wav(const Input& file) { fail_without_decoder(file, "LOCKSTEP_SOUNDS"); }
Sound decode_with_sndfile(const Input& file) { fail_without_decoder(file, "LOCKSTEP_SOUNDS"); }
Sound decode_ogg(const Input& file) { fail_without_decoder(file, "LOCKSTEP_SOUNDS"); }
Sound decode_mp3(const Input& file) { fail_without_decoder(file, "LOCKSTEP_SOUNDS"); }
#endif

}  // namespace lockstep::media::codecs
