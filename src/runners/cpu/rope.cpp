#include "runners/cpu/rope.h"

#include "kernels/elementary.h"

namespace lockstep::cpu {

void fill_cos_sin(const model::Rope& rope, const Coordinates& coordinates, float* cos_sin) {
  const std::size_t pairs = rope.frequencies.size();
  const bool adjacent = rope.pairing == model::RopePairing::adjacent;
  for (std::size_t i = 0; i < pairs; ++i) {
    const int position = coordinates[rope.axes.empty() ? 0 : static_cast<int>(rope.axes[i])];
    // Rounded to a float, as it was when the model was trained.
    const float angle = static_cast<float>(position) * rope.frequencies[i];
    const float cosine = static_cast<float>(exact::cos(angle)) * rope.magnitude;
    const float sine = static_cast<float>(exact::sin(angle)) * rope.magnitude;
    const std::size_t a = adjacent ? 2 * i : i;
    const std::size_t b = adjacent ? 2 * i + 1 : i + pairs;
    cos_sin[a] = cos_sin[b] = cosine;
    cos_sin[2 * pairs + a] = -sine;
    cos_sin[2 * pairs + b] = sine;
  }
}

}  // namespace lockstep::cpu
