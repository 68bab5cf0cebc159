// The two hardware limits. Compiled for the CPU that runs the comparison.
#include <stdint.h>

#if defined(__AVX512F__)
enum { kVectorBytes = 64, kChains = 12 };
#elif defined(__AVX__)
enum { kVectorBytes = 32, kChains = 12 };
#elif defined(__aarch64__)
enum { kVectorBytes = 16, kChains = 24 };
#else
enum { kVectorBytes = 16, kChains = 12 };
#endif

typedef float Floats __attribute__((vector_size(kVectorBytes)));
typedef uint64_t Words __attribute__((vector_size(kVectorBytes)));

/// Does `operations` floating-point operations, as independent chains of multiply-adds.
float multiply_add(int64_t operations, int threads) {
  const int64_t steps = operations / threads / (kChains * kVectorBytes / 2);
  float total = 0.0F;
#pragma omp parallel num_threads(threads) reduction(+ : total)
  {
    Floats chains[kChains];
#pragma GCC unroll 24
    for (int i = 0; i < kChains; ++i) chains[i] = (Floats){0} + (float)(i + threads);
    for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 24
      for (int i = 0; i < kChains; ++i) chains[i] = chains[i] * 0.75F + 0.125F;
    }
    Floats sum = {0};
#pragma GCC unroll 24
    for (int i = 0; i < kChains; ++i) sum += chains[i];
    for (int lane = 0; lane < kVectorBytes / 4; ++lane) total += sum[lane];
  }
  return total;
}

/// Reads 64-byte aligned memory, with four streams a thread.
uint64_t read_memory(const Words* data, int64_t bytes, int threads) {
  const int64_t length = bytes / kVectorBytes / threads / 4;
  uint64_t total = 0;
#pragma omp parallel for num_threads(threads) reduction(+ : total)
  for (int thread = 0; thread < threads; ++thread) {
    const Words* part = data + length * 4 * thread;
    Words sum = {0};
    for (int64_t i = 0; i < length; ++i) {
      sum += (part[i] + part[i + length]) + (part[i + 2 * length] + part[i + 3 * length]);
    }
    for (int lane = 0; lane < kVectorBytes / 8; ++lane) total += sum[lane];
  }
  return total;
}
