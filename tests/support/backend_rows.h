// The row operations, RoPE and linear of the back end under test; backend.h has the conventions.
#pragma once

#include "tkern/spec/activation.h"
#include "tkern/spec/layer_norm.h"
#include "tkern/spec/linear.h"
#include "tkern/spec/norm.h"
#include "tkern/spec/prepare.h"
#include "tkern/spec/rope.h"
#include "tkern/spec/softmax.h"

namespace tkern::test::backend {

Status rms_norm(const ConstAnyView& x, const ConstAnyView& weight, const AnyView& y,
                const NormOptions& options = {});
Status add_rms_norm(const ConstAnyView& x, const ConstAnyView& update, const ConstAnyView& weight,
                    const AnyView& sum, const AnyView& y, const NormOptions& options = {});
Status gated_rms_norm(const ConstAnyView& x, const ConstAnyView& gate, const ConstAnyView& weight,
                      const AnyView& y, const NormOptions& options = {});
Status add(const ConstAnyView& x, const ConstAnyView& update, const AnyView& sum);

Status layer_norm(const ConstAnyView& x, const ConstAnyView& weight, const ConstAnyView& bias,
                  const AnyView& y, const LayerNormOptions& options = {});
Status add_layer_norm(const ConstAnyView& x, const ConstAnyView& update, const ConstAnyView& weight,
                      const ConstAnyView& bias, const AnyView& sum, const AnyView& y,
                      const LayerNormOptions& options = {});

Status activate(const ConstAnyView& x, const AnyView& y, Activation activation);
Status gated_activation(const ConstAnyView& gate, const ConstAnyView& up, const AnyView& y,
                        const GateOptions& options = {});
/// The form of gated_activation that takes one tensor.
Status fused_gated_activation(const ConstAnyView& gate_up, const AnyView& y, const GateOptions& options = {});
Status swiglu(const ConstAnyView& gate, const ConstAnyView& up, const AnyView& y);
Status swiglu(const ConstAnyView& gate_up, const AnyView& y);

Status softmax(const ConstAnyView& scores, const AnyView& y, const SoftmaxOptions& options = {});

Status rope_table(const RopeFrequencies& frequencies, const ConstAnyView& positions, const AnyView& cos,
                  const AnyView& sin);
Status rope_table(const RopeConfig& config, const ConstAnyView& positions, const AnyView& cos,
                  const AnyView& sin);
Status rope(const ConstAnyView& x, const ConstAnyView& cos, const ConstAnyView& sin,
            const ConstAnyView& positions, const AnyView& y, const RopeOptions& options = {});
Status rope_qk(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& cos, const ConstAnyView& sin,
               const ConstAnyView& positions, const AnyView& q_out, const AnyView& k_out,
               const RopeOptions& options = {});

Status hadamard(const ConstAnyView& x, const AnyView& y);

Status prepare_attention(const ConstAnyView& q, const ConstAnyView& k, const ConstAnyView& v,
                         const ConstAnyView& cos, const ConstAnyView& sin, const ConstAnyView& positions,
                         const AnyView& q_out, const detail::Pages& k_pages, const detail::Pages& v_pages,
                         const ConstAnyView& slots, const PrepareOptions& options = {});

/// On CUDA it is cuBLAS, with other limits, so each back end has its own cases.
Status linear(const ConstAnyView& x, const ConstAnyView& weight, const AnyView& y,
              const LinearOptions& options = {});

}  // namespace tkern::test::backend
