#include "support/build_options.h"

namespace lockstep::testing {

bool has_media() { return HAS_MEDIA; }
bool has_stb() { return HAS_STB; }
bool has_sounds() { return HAS_SOUNDS; }

}  // namespace lockstep::testing
