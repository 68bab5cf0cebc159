#include "support/backend_rows.h"

#include "cpu/host.h"
#include "tkern/activation.h"
#include "tkern/hadamard.h"
#include "tkern/linear.h"
#include "tkern/norm.h"
#include "tkern/prepare.h"
#include "tkern/rope.h"
#include "tkern/softmax.h"

namespace tkern::test::backend {

Status rms_norm(const ConstAnyView& x, const ConstAnyView& weight, const AnyView& y,
                const NormOptions& options) {
  return tkern::rms_norm(x, weight, y, options, executor());
}

Status add_rms_norm(const ConstAnyView& x, const ConstAnyView& update, const ConstAnyView& weight,
                    const AnyView& sum, const AnyView& y, const NormOptions& options) {
  return tkern::add_rms_norm(x, update, weight, sum, y, options, executor());
}

Status gated_rms_norm(const ConstAnyView& x, const ConstAnyView& gate, const ConstAnyView& weight,
                      const AnyView& y, const NormOptions& options) {
  return tkern::gated_rms_norm(x, gate, weight, y, options, executor());
}

Status add(const ConstAnyView& x, const ConstAnyView& update, const AnyView& sum) {
  return tkern::add(x, update, sum, executor());
}

Status gated_activation(const ConstAnyView& gate, const ConstAnyView& up, const AnyView& y,
                        const GateOptions& options) {
  return tkern::gated_activation(gate, up, y, options, executor());
}

Status fused_gated_activation(const ConstAnyView& gate_up, const AnyView& y, const GateOptions& options) {
  return tkern::gated_activation(gate_up, y, options, executor());
}

Status swiglu(const ConstAnyView& gate, const ConstAnyView& up, const AnyView& y) {
  return tkern::swiglu(gate, up, y, executor());
}

Status swiglu(const ConstAnyView& gate_up, const AnyView& y) { return tkern::swiglu(gate_up, y, executor()); }

Status softmax(const ConstAnyView& scores, const AnyView& y, const SoftmaxOptions& options) {
  return tkern::softmax(scores, y, options, executor());
}

Status rope_table(const RopeFrequencies& frequencies, const ConstAnyView& positions, const AnyView& cos,
                  const AnyView& sin) {
  return tkern::rope_table(frequencies, positions, cos, sin, executor());
}

Status rope_table(const RopeConfig& config, const ConstAnyView& positions, const AnyView& cos,
                  const AnyView& sin) {
  return tkern::rope_table(config, positions, cos, sin, executor());
}

Status rope(const ConstAnyView& x, const ConstAnyView& cos, const ConstAnyView& sin,
            const ConstAnyView& positions, const AnyView& y, const RopeOptions& options) {
  return tkern::rope(x, cos, sin, positions, y, options, executor());
}

Status rope_qk(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& cos, const ConstAnyView& sin,
               const ConstAnyView& positions, const AnyView& q_out, const AnyView& k_out,
               const RopeOptions& options) {
  return tkern::rope_qk(q, k, cos, sin, positions, q_out, k_out, options, executor());
}

Status hadamard(const ConstAnyView& x, const AnyView& y) { return tkern::hadamard(x, y, executor()); }

Status prepare_attention(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& v,
                         const ConstAnyView& cos, const ConstAnyView& sin, const ConstAnyView& positions,
                         const AnyView& q_out, const detail::Pages& k_pages, const detail::Pages& v_pages,
                         const ConstAnyView& slots, const PrepareOptions& options) {
  const auto call = [&](const auto& keys, const auto& values) {
    return tkern::prepare_attention(q, k, v, cos, sin, positions, q_out, keys, values, slots, options,
                                    executor());
  };
  if (k_pages.listed)
    return v_pages.listed ? call(k_pages.list, v_pages.list) : call(k_pages.list, v_pages.pool);
  return v_pages.listed ? call(k_pages.pool, v_pages.list) : call(k_pages.pool, v_pages.pool);
}

Status linear(const ConstAnyView& x, const ConstAnyView& weight, const AnyView& y,
              const LinearOptions& options) {
  return tkern::linear(x, weight, y, options, executor());
}

}  // namespace tkern::test::backend
