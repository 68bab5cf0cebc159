#include "support/backend_rows.h"

#include "cuda/mirror.h"
#include "tkern/cuda/tkern.cuh"

namespace tkern::test::backend {

Status rms_norm(const ConstAnyView& x, const ConstAnyView& weight, const AnyView& y,
                const NormOptions& options) {
  Mirror m;
  return m.finish(cuda::rms_norm(m(x), m(weight), m(y), options, test_stream()));
}

Status add_rms_norm(const ConstAnyView& x, const ConstAnyView& update, const ConstAnyView& weight,
                    const AnyView& sum, const AnyView& y, const NormOptions& options) {
  Mirror m;
  return m.finish(cuda::add_rms_norm(m(x), m(update), m(weight), m(sum), m(y), options, test_stream()));
}

Status gated_rms_norm(const ConstAnyView& x, const ConstAnyView& gate, const ConstAnyView& weight,
                      const AnyView& y, const NormOptions& options) {
  Mirror m;
  return m.finish(cuda::gated_rms_norm(m(x), m(gate), m(weight), m(y), options, test_stream()));
}

Status add(const ConstAnyView& x, const ConstAnyView& update, const AnyView& sum) {
  Mirror m;
  return m.finish(cuda::add(m(x), m(update), m(sum), test_stream()));
}

Status gated_activation(const ConstAnyView& gate, const ConstAnyView& up, const AnyView& y,
                        const GateOptions& options) {
  Mirror m;
  return m.finish(cuda::gated_activation(m(gate), m(up), m(y), options, test_stream()));
}

Status fused_gated_activation(const ConstAnyView& gate_up, const AnyView& y, const GateOptions& options) {
  Mirror m;
  return m.finish(cuda::gated_activation(m(gate_up), m(y), options, test_stream()));
}

Status swiglu(const ConstAnyView& gate, const ConstAnyView& up, const AnyView& y) {
  Mirror m;
  return m.finish(cuda::swiglu(m(gate), m(up), m(y), test_stream()));
}

Status swiglu(const ConstAnyView& gate_up, const AnyView& y) {
  Mirror m;
  return m.finish(cuda::swiglu(m(gate_up), m(y), test_stream()));
}

Status softmax(const ConstAnyView& scores, const AnyView& y, const SoftmaxOptions& options) {
  Mirror m;
  return m.finish(
      cuda::softmax(m(scores), m(y), {options.scale, m(options.mask), options.causal}, test_stream()));
}

Status rope_table(const RopeFrequencies& frequencies, const ConstAnyView& positions, const AnyView& cos,
                  const AnyView& sin) {
  detail::RopeTableCall checked;
  TKERN_TRY(detail::make_rope_table_call(frequencies, positions, cos, sin, detail::Memory::host, checked));
  Mirror m;
  return m.finish(cuda::rope_table(frequencies, m(positions), m(cos), m(sin), test_stream()));
}

Status rope_table(const RopeConfig& config, const ConstAnyView& positions, const AnyView& cos,
                  const AnyView& sin) {
  Mirror m;
  return m.finish(cuda::rope_table(config, m(positions), m(cos), m(sin), test_stream()));
}

Status rope(const ConstAnyView& x, const ConstAnyView& cos, const ConstAnyView& sin,
            const ConstAnyView& positions, const AnyView& y, const RopeOptions& options) {
  TKERN_TRY(cuda::check_rope(x, cos, sin, positions, y, options));
  Mirror m;
  return m.finish(cuda::rope(m(x), m(cos), m(sin), m(positions), m(y), options, test_stream()));
}

Status rope_qk(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& cos, const ConstAnyView& sin,
               const ConstAnyView& positions, const AnyView& q_out, const AnyView& k_out,
               const RopeOptions& options) {
  detail::RopeCall checked;
  TKERN_TRY(detail::make_rope_qk_call(q, k, cos, sin, positions, q_out, k_out, options, detail::Memory::host,
                                      checked));
  Mirror m;
  return m.finish(
      cuda::rope_qk(m(q), m(k), m(cos), m(sin), m(positions), m(q_out), m(k_out), options, test_stream()));
}

Status hadamard(const ConstAnyView& x, const AnyView& y) {
  Mirror m;
  return m.finish(cuda::hadamard(m(x), m(y), test_stream()));
}

Status prepare_attention(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& v,
                         const ConstAnyView& cos, const ConstAnyView& sin, const ConstAnyView& positions,
                         const AnyView& q_out, const detail::Pages& k_pages, const detail::Pages& v_pages,
                         const ConstAnyView& slots, const PrepareOptions& options) {
  detail::PrepareCall checked;
  TKERN_TRY(detail::make_prepare_call({q, k, v, cos, sin, positions, q_out, k_pages, v_pages, slots}, options,
                                      detail::Memory::host, checked));
  Mirror m;
  const PrepareOptions twin{m(options.q_norm_weight), m(options.k_norm_weight), options.norm, options.rope,
                            options.hadamard,         m(options.fp8_scales)};
  return m.finish(cuda::prepare_attention(m(q), m(k), m(v), m(cos), m(sin), m(positions), m(q_out),
                                          m(k_pages), m(v_pages), m(slots), twin, test_stream()));
}

}  // namespace tkern::test::backend
