// Compiled twice, for a new CPU and for any, and linked into one program. Only the second copy is called, so
// an illegal instruction means that the linker gave it some of the first one's code.
#include <cstdio>

#include "tkern/tkern.h"

#ifndef ENTRY
#define ENTRY main
#endif

namespace {

tkern::Status run_kernels(float& result) {
  constexpr int kTokens = 40, kDim = 24;
  static float x[kTokens * kDim], y[kTokens * kDim], cos[kTokens * kDim / 2], sin[kTokens * kDim / 2];
  for (float& value : x) value = 1.0F;
  const auto in = tkern::view(x, 1, 1, kTokens, kDim), out = tkern::view(y, 1, 1, kTokens, kDim);
  const auto cos_table = tkern::view(cos, kTokens, kDim / 2), sin_table = tkern::view(sin, kTokens, kDim / 2);

  TKERN_TRY(tkern::rope_table(tkern::RopeConfig{}, {}, cos_table, sin_table));
  TKERN_TRY(tkern::rope(in, cos_table, sin_table, {}, out));
  TKERN_TRY(tkern::softmax(out, out));
  TKERN_TRY(tkern::swiglu(in, out, out));
  const tkern::ScratchBuffer scratch(tkern::attention_scratch_bytes({1, kTokens, kTokens, 1, kDim}));
  TKERN_TRY(tkern::attention(out, in, in, out, scratch));
  TKERN_TRY(tkern::attention(out.slice(2, 0, 1), in, in, out.slice(2, 0, 1), scratch));
  TKERN_TRY(tkern::rms_norm(out, tkern::view(x, kDim), out));
  TKERN_REQUIRE(!tkern::rms_norm(in, tkern::view(x, 1), out).ok(), "a short weight was accepted");
  result = y[0];
  return {};
}

}  // namespace

int ENTRY() {
  float result = 0.0F;
  const tkern::Status status = run_kernels(result);
  std::puts(status.ok() ? tkern::simd_target() : status.message());
  return result > 0.9999F && result < 1.0001F ? 0 : 1;
}
