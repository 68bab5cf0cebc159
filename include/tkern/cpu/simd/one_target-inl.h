// One pass of each_target-inl.h, for HWY_TARGET: either Highway's operations or a file of kernels.
#ifdef TKERN_INCLUDING_HIGHWAY
#include "hwy/ops/set_macros-inl.h"

#include "hwy/highway.h"

#include "tkern/cpu/simd/flip_toggle-inl.h"
#else
#include "hwy/ops/set_macros-inl.h"
HWY_BEFORE_NAMESPACE();
namespace tkern::detail::cpu {
namespace {  // NOLINT(cert-dcl59-cpp, google-build-namespaces): core/config.h says why
namespace HWY_NAMESPACE {
#include TKERN_KERNEL_FILE
}  // namespace HWY_NAMESPACE
#ifdef TKERN_REGISTERING_TARGETS
template <>
struct TargetOf<HWY_TARGET> {
  using Type = HWY_NAMESPACE::Target;
};
#endif
}  // namespace
}  // namespace tkern::detail::cpu
HWY_AFTER_NAMESPACE();
#endif
