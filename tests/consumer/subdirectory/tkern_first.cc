// A host that includes tkern and then does its own Highway dispatch.
#include "tkern/norm.h"
#include "tkern/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tkern_first.cc"
#include "hwy/foreach_target.h"

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tkern_first::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
void compute(int64_t& target, float& sum) {
  const hn::ScalableTag<float> tag;
  target = HWY_TARGET;
  sum = hn::ReduceSum(tag, hn::Set(tag, 1.0F));
}
}  // namespace tkern_first::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "host.h"

namespace tkern_first {
HWY_EXPORT(compute);  // NOLINT(readability-identifier-naming)
void dispatch(Results& results) { HWY_DYNAMIC_DISPATCH(compute)(results.host_target, results.host_sum); }
}  // namespace tkern_first

Results with_tkern_first() {
  Results results{};
  tkern_first::dispatch(results);
  float x[] = {3, 3, 3};
  const float weight[] = {1, 1, 2};
  if (tkern::rms_norm(tkern::view(x, 3), tkern::view(weight, 3), tkern::view(x, 3), {0.0F}).ok()) {
    results.tkern_norm = x[2];
  }
  results.tkern_target = tkern::simd_target();
  return results;
}
#endif
