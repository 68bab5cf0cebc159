// Intel's tile registers (AMX), for which Highway has no operations: one product of bf16 blocks.
//
// The product has 32 x 32 f32 sums. In each step, two tiles of 16 rows x 16 pairs meet 16 rows of a panel,
// which has the same pair of each of 32 columns in a row. Pairs are kept in arrays of floats.
#pragma once

#include <cstdint>

#include "tkern/core/config.h"

#if defined(__x86_64__) && defined(__linux__) && !defined(TKERN_NO_AMX) && \
    (__GNUC__ >= 11 || __clang_major__ >= 12)
#define TKERN_AMX 1
#else
#define TKERN_AMX 0
#endif

namespace tkern::detail::cpu {

inline constexpr int64_t kTileSide = 16;
inline constexpr int64_t kBlockSide = 2 * kTileSide;

/// Linux gives a process the tiles only when asked, and refuses where the CPU has none.
TKERN_FN bool request_amx() {
#if TKERN_AMX
  constexpr int64_t kArchPrctl = 158, kRequestPermission = 0x1023, kTileData = 18;
  int64_t result = kArchPrctl;
  asm volatile("syscall" : "+a"(result) : "D"(kRequestPermission), "S"(kTileData) : "rcx", "r11", "memory");
  return result == 0;
#else
  return false;
#endif
}

#if TKERN_AMX

/// Shapes this thread's tiles, and gives the host its own shapes back: ggml sets them only once.
class AmxScope {
 public:
  TKERN_HOST_MEMBER AmxScope() {
    static constexpr Shapes kWhole = {1, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    asm volatile("sttilecfg %0\n\tldtilecfg %1" : "=m"(before_) : "m"(kWhole));
  }
  AmxScope(const AmxScope&) = delete;
  AmxScope& operator=(const AmxScope&) = delete;
  TKERN_HOST_MEMBER ~AmxScope() { asm volatile("ldtilecfg %0" : : "m"(before_)); }

 private:
  struct alignas(64) Shapes {
    uint8_t palette;
    alignas(16) uint16_t row_bytes[16];
    uint8_t rows[16];
  };

  Shapes before_{};
};

template <int Tile>
__attribute__((always_inline)) TKERN_FN void load_tile(const void* from, int64_t stride_bytes) {
  asm volatile("tileloadd (%0,%1), %%tmm%c2" : : "r"(from), "r"(stride_bytes), "i"(Tile) : "memory");
}

template <int Tile>
__attribute__((always_inline)) TKERN_FN void store_tile(void* to, int64_t stride_bytes) {
  asm volatile("tilestored %%tmm%c2, (%0,%1)" : : "r"(to), "r"(stride_bytes), "i"(Tile) : "memory");
}

template <int Sums, int Rows, int Columns>
__attribute__((always_inline)) TKERN_FN void multiply_tiles() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Rows), "i"(Columns));
}

/// The sums, which lie in the tiles. In memory they are [32][32]. `wide` is false for only 16 columns.
struct BlockSums {
  static constexpr int64_t kRowBytes = kBlockSide * 4, kLowerHalf = kTileSide * kBlockSide;
  bool wide = true;

  TKERN_HOST_MEMBER static void clear() {
    asm volatile("tilezero %tmm0\n\ttilezero %tmm1\n\ttilezero %tmm2\n\ttilezero %tmm3");
  }

  TKERN_HOST_MEMBER void load(const float* from) const {
    load_tile<0>(from, kRowBytes);
    if (wide) load_tile<1>(from + kTileSide, kRowBytes);
    load_tile<2>(from + kLowerHalf, kRowBytes);
    if (wide) load_tile<3>(from + kLowerHalf + kTileSide, kRowBytes);
  }

  /// One step. The tiles `upper` and `lower` have rows `stride_bytes` apart.
  TKERN_HOST_MEMBER void add(const void* upper, const void* lower, int64_t stride_bytes, const float* panel,
                             int64_t panel_bytes = kRowBytes) const {
    load_tile<4>(upper, stride_bytes);
    load_tile<6>(panel, panel_bytes);
    multiply_tiles<0, 4, 6>();
    if (wide) load_tile<7>(panel + kTileSide, panel_bytes), multiply_tiles<1, 4, 7>();
    load_tile<5>(lower, stride_bytes);
    multiply_tiles<2, 5, 6>();
    if (wide) multiply_tiles<3, 5, 7>();
  }

  TKERN_HOST_MEMBER void store(float* to) const {
    store_tile<0>(to, kRowBytes);
    if (wide) store_tile<1>(to + kTileSide, kRowBytes);
    store_tile<2>(to + kLowerHalf, kRowBytes);
    if (wide) store_tile<3>(to + kLowerHalf + kTileSide, kRowBytes);
  }
};

#endif

}  // namespace tkern::detail::cpu
