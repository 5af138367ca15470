#pragma once

#include "formats/media_file.h"

namespace lockstep::llama {

/// Throws if a PNG file's data is broken, or unpacks to more than its pixels can need. libmtmd
/// would keep all of it in memory, which can be a thousand times the file.
void check_unpacked_size(const formats::MediaFile& png);

}  // namespace lockstep::llama
