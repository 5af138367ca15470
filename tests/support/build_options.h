// Which of the decoders this build has. Each is the CMake option that it is named after.
#pragma once

namespace lockstep::testing {

bool has_media();   // LOCKSTEP_MEDIA
bool has_stb();     // LOCKSTEP_STB
bool has_sounds();  // LOCKSTEP_SOUNDS

}  // namespace lockstep::testing
