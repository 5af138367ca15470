// The AMX instructions. The compilers' intrinsics take a register only as a literal, and GCC 12's
// do not say that they read memory.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep::kernels::amx {

struct alignas(64) TileShapes {
  std::uint8_t palette = 1;
  std::uint8_t reserved[15] = {};
  std::uint16_t row_bytes[16] = {};
  std::uint8_t rows[16] = {};
};

inline void configure_tiles(const TileShapes& shapes) {
  asm volatile("ldtilecfg %0" ::"m"(shapes));
}

/// All zeros if the thread has no tiles, and configuring those releases them again.
inline TileShapes tile_shapes() {
  TileShapes shapes;
  asm volatile("sttilecfg %0" : "=m"(shapes));
  return shapes;
}

template <int kTile>
void load_tile(const void* from, std::size_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kTile) : "memory");
}

template <int kTile>
void store_tile(void* to, std::size_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(stride), "i"(kTile) : "memory");
}

/// int32[m][n] += int8[m][4k] times int8[k][n][4].
template <int kProduct, int kLeft, int kRight>
void multiply_tiles() {
  asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kProduct), "i"(kLeft), "i"(kRight));
}

}  // namespace lockstep::kernels::amx
