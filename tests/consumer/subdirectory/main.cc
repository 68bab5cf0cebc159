#include <cmath>
#include <cstdio>
#include <cstring>
#include <initializer_list>

#include "host.h"
#include "hwy/targets.h"

int main() {
  // The host turns its best target off, and tkern's first call must not turn it on again.
  const int64_t all = hwy::SupportedTargets() & HWY_TARGETS;
  if ((all & -all) != HWY_STATIC_TARGET) hwy::DisableTargets(all & -all);
  const int64_t runnable = hwy::SupportedTargets() & HWY_TARGETS;
  hwy::GetChosenTarget().Update(runnable);
  const int64_t best = runnable & -runnable;
  const float lanes = !HWY_ARCH_X86 || best > HWY_AVX2 ? 4.0F : (best == HWY_AVX2 ? 8.0F : 16.0F);
  const Results first = with_tkern_first();
  bool right = true;
  for (const Results& results : {first, with_highway_first()}) {
    std::printf("host: %s, %g lanes; tkern: %s, %g\n", hwy::TargetName(results.host_target), results.host_sum,
                results.tkern_target, results.tkern_norm);
    right = right && results.host_target == best && results.host_sum == lanes &&
            std::fabs(results.tkern_norm - 2.0F) < 1e-6F &&
            std::strcmp(results.tkern_target, first.tkern_target) == 0;
  }
  return right ? 0 : 1;
}
