// Changes a sound's rate, with the same bits on every machine.
#pragma once

#include "media/item.h"

namespace lockstep::media {

/// The result has ceil(samples * rate / sound.rate) samples, and both rates must be above 0. The
/// filter has the response of soxr's high quality, which transformers and librosa resample with:
/// it is flat up to 91% of the lower Nyquist frequency, and takes 120 dB off all that lies above
/// that frequency. Time and memory are linear in the length, whatever the rates.
Sound resample(const Sound& sound, int rate);

}  // namespace lockstep::media
