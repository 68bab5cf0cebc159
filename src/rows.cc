#include "precompiled.h"
#include "tkern/cpu/activation.h"
#include "tkern/cpu/hadamard.h"
#include "tkern/cpu/layer_norm.h"
#include "tkern/cpu/norm.h"
#include "tkern/cpu/prepare.h"
#include "tkern/cpu/rope.h"
#include "tkern/cpu/rope_table.h"
#include "tkern/cpu/softmax.h"

namespace tkern::detail::cpu {

template <>
inline constexpr FormatSet kPrecompiledFormats<PrepareCall> = kKvFormats;

template void run_precompiled(const TargetRequest&, const Executor&);
template void run_precompiled(const NormCall&, const Executor&);
template void run_precompiled(const LayerNormCall&, const Executor&);
template void run_precompiled(const ActivationCall&, const Executor&);
template void run_precompiled(const AddCall&, const Executor&);
template void run_precompiled(const GateCall&, const Executor&);
template void run_precompiled(const SoftmaxCall&, const Executor&);
template void run_precompiled(const RopeTableCall&, const Executor&);
template void run_precompiled(const RopeCall&, const Executor&);
template void run_precompiled(const HadamardCall&, const Executor&);
template void run_precompiled(const PrepareCall&, const Executor&);

}  // namespace tkern::detail::cpu
