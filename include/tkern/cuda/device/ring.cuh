// Barriers in shared memory, and rings of buffers that some warps fill for others.
#pragma once

#include <cstdint>

#include "tkern/cuda/device/numbers.cuh"
#include "tkern/cuda/device/ptx.cuh"

// Only from sm_90 on can a wait sleep.
#if __CUDA_ARCH__ >= 900
#define TKERN_BARRIER_WAIT "try_wait"
#else
#define TKERN_BARRIER_WAIT "test_wait"
#endif

namespace tkern::detail::gpu {

/// A barrier in shared memory. A phase ends when all its arrivals, and all the bytes they announced, are in.
class Barrier {
 public:
  __device__ __forceinline__ void init(int arrivals) {
    TKERN_SM80_ASM("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  __device__ __forceinline__ void arrive() {
    TKERN_SM80_ASM("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  /// One arrival for the whole warp. It is predicated: a branch would cost the loop its uniform registers.
  __device__ __forceinline__ void arrive_once() {
    __syncwarp();
    TKERN_SM80_ASM(
        "{ .reg .pred first;\n"
        "setp.eq.s32 first, %1, 0;\n"
        "@first mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(address()),
        "r"(lane_index())
        : "memory");
  }

  /// The phase then also waits for the copy_async calls that this thread has made.
  __device__ __forceinline__ void expect_own_copies() {
    TKERN_SM80_ASM("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }

  /// A warp announces `bytes`, and arrives for all its lanes. From sm_90 on.
  __device__ __forceinline__ void arrive_expecting(int bytes) {
    if (lane_index() == 0) {
      TKERN_SM80_ASM(
          "mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;\n"
          "mbarrier.arrive.shared::cta.b64 _, [%0], 32;" ::"r"(address()),
          "r"(bytes)
          : "memory");
    }
    __syncwarp();
  }

  /// Waits for the end of the latest phase of this parity. A new barrier has just ended an odd one.
  __device__ __forceinline__ void await(uint32_t parity) {
    TKERN_SM80_ASM(
        "{ .reg .pred over;\n"
        "again: mbarrier." TKERN_BARRIER_WAIT
        ".parity.shared::cta.b64 over, [%0], %1;\n"
        "@!over bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

/// A warp's place in a ring.
template <int Stages>
struct Cursor {
  int stage = 0;
  uint32_t lap = 0;  ///< Its parity only.

  __device__ __forceinline__ void advance() {
    if (++stage == Stages) stage = 0, lap ^= 1;
  }
};

/// Who reads a ring's buffers: each lane with its own loads, or whole warps through wgmma.
enum class Readers { lanes, warps };

/// Barriers for `Stages` buffers that are filled and emptied in order. Warps call with all their lanes.
template <int Stages, Readers Kind>
class Ring {
 public:
  __device__ __forceinline__ void init(int writing_warps, int reading_warps) {
    for (int stage = 0; stage < Stages; ++stage) {
      full_[stage].init(writing_warps * kWarpSize);
      empty_[stage].init(reading_warps * (Kind == Readers::lanes ? kWarpSize : 1));
    }
  }

  __device__ __forceinline__ void await_empty(const Cursor<Stages>& at) {
    empty_[at.stage].await(at.lap ^ 1);
  }
  __device__ __forceinline__ void await_full(const Cursor<Stages>& at) { full_[at.stage].await(at.lap); }
  __device__ __forceinline__ void publish(const Cursor<Stages>& at) { full_[at.stage].arrive(); }
  __device__ __forceinline__ void release(const Cursor<Stages>& at) {
    Kind == Readers::lanes ? empty_[at.stage].arrive() : empty_[at.stage].arrive_once();
  }

  /// Bulk copies count their bytes here, which publishes the buffer with no warp waiting for them.
  __device__ __forceinline__ Barrier& full(const Cursor<Stages>& at) { return full_[at.stage]; }

 private:
  Barrier full_[Stages];
  Barrier empty_[Stages];
};

}  // namespace tkern::detail::gpu

#undef TKERN_BARRIER_WAIT
