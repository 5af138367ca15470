// The `avxvnni` instruction set is `avx2` with the same quantised product compiled for vpdpbusd.

#include "kernels/isa/avx2_product.h"
#include "kernels/kernels.h"

namespace lockstep::kernels::avx2 {
const Kernels& table();
}

namespace lockstep::kernels::avxvnni {

const Kernels& table() {
  static const Kernels kernels = [] {
    Kernels changed = avx2::table();
    changed.name = "avxvnni";
    changed.multiply_quantised = patches::multiply;
    return changed;
  }();
  return kernels;
}

}  // namespace lockstep::kernels::avxvnni
