// The targets that tkern has too.
#define HWY_DISABLED_TARGETS ((HWY_AVX3 - 1) | HWY_SSE4 | HWY_SSSE3 | HWY_ALL_SVE)

#include "ceilings.h"

#include <omp.h>

#include <cstring>

#include "hwy/aligned_allocator.h"
#include "hwy/cache_control.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ceilings.cc"
#include "hwy/foreach_target.h"

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;

/// Returns the operations done. There are enough independent sums to hide the latency of every FMA unit.
double multiply_add(float seed, float& result) {
  constexpr int kSums = HWY_ARCH_ARM ? 24 : 12, kSteps = 4'000'000;
  const auto factor = hn::Set(Tag(), seed);
  hn::Vec<Tag> sums[kSums];
  for (int i = 0; i < kSums; ++i) sums[i] = hn::Set(Tag(), static_cast<float>(i));
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
    for (auto& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  for (const auto& sum : sums) result += hn::ReduceSum(Tag(), sum);
  return 2.0 * kSums * kSteps * static_cast<double>(hn::Lanes(Tag()));
}

/// Reads several streams at once, since one does not keep a core's memory requests full.
float add_up(const float* data, size_t count) {
  constexpr size_t kStreams = 4, kStagger = 272;  // The streams do not share cache sets.
  const size_t length = count / kStreams;
  hn::Vec<Tag> sums[kStreams] = {};
  for (size_t i = 0; i + hn::Lanes(Tag()) <= length; i += hn::Lanes(Tag())) {
#pragma GCC unroll 4
    for (size_t s = 0; s < kStreams; ++s) {
      sums[s] = hn::Add(sums[s], hn::LoadU(Tag(), data + s * (length - kStagger) + i));
    }
  }
  return hn::ReduceSum(Tag(), hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

/// A copy that does not read its target first. memcpy may or may not be one.
void stream(const float* source, float* target, size_t count) {
  for (size_t i = 0; i < count; i += hn::Lanes(Tag()))
    hn::Stream(hn::LoadU(Tag(), source + i), Tag(), target + i);
  hwy::FlushStream();
}

}  // namespace bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bench {

HWY_EXPORT(multiply_add);
HWY_EXPORT(add_up);
HWY_EXPORT(stream);

double sample_ceiling(Ceiling ceiling, int threads, size_t cold_bytes) {
  static hwy::AlignedVector<float> memory(cold_bytes / sizeof(float), 1.0F);
  static bool streaming = false;
  streaming = !streaming;
  const size_t share = memory.size() / static_cast<size_t>(threads) / 1024 * 1024;
  double work = 0.0;
  const double start = omp_get_wtime();
#pragma omp parallel for num_threads(threads) reduction(+ : work)
  for (int thread = 0; thread < threads; ++thread) {
    float* mine = memory.data() + share * static_cast<size_t>(thread);
    if (ceiling == Ceiling::fma) {
      work += HWY_DYNAMIC_DISPATCH(multiply_add)(0.5F, mine[0]);
      continue;
    }
    if (ceiling == Ceiling::read) mine[0] = HWY_DYNAMIC_DISPATCH(add_up)(mine, share) > 0.0F ? 1.0F : 2.0F;
    if (ceiling == Ceiling::copy && streaming)
      HWY_DYNAMIC_DISPATCH(stream)(mine + share / 2, mine, share / 2);
    if (ceiling == Ceiling::copy && !streaming)
      std::memcpy(mine, mine + share / 2, share / 2 * sizeof(float));
    work += static_cast<double>(share * sizeof(float));
  }
  return work / (omp_get_wtime() - start);
}

}  // namespace bench
#endif
