// The CPU's public operations, bound to an executor, as the layers' steps call them.
#pragma once

#include <cstddef>

#include "tkern/activation.h"
#include "tkern/attention.h"
#include "tkern/layers/arguments.h"
#include "tkern/linear.h"
#include "tkern/norm.h"
#include "tkern/prepare.h"

namespace tkern::detail {
namespace {  // NOLINT(cert-dcl59-cpp, google-build-namespaces): core/config.h says why

struct CpuOperations {
  using In = ConstAnyView;
  using Out = AnyView;

  static constexpr Memory kMemory = Memory::host;
  Executor executor;

  Status check_projection(const char* /*name*/, Format /*activations*/,
                          const Projection& /*projection*/) const {
    return {};
  }

  Status check_attention(const AttentionCall& call, size_t& scratch_bytes) const {
    AttentionLimits limits{call.sequences, call.q.extents[2], 0,
                           call.heads(),   call.head_dim(),   call.value_dim()};
    for (int64_t s = 0; s < call.sequences; ++s) limits.keys = max_of(limits.keys, sequence_at(call, s).keys);
    scratch_bytes = attention_scratch_bytes(limits, thread_count(executor));
    return {};
  }

  Status linear(const In& x, const Projection& projection, const Out& y) const {
    return tkern::linear(x, projection.weight, y, {projection.bias}, executor);
  }

  Status rms_norm(const In& x, const In& weight, const Out& y, const NormOptions& options) const {
    return tkern::rms_norm(x, weight, y, options, executor);
  }

  Status add_rms_norm(const In& x, const In& update, const In& weight, const Out& sum, const Out& y,
                      const NormOptions& options) const {
    return tkern::add_rms_norm(x, update, weight, sum, y, options, executor);
  }

  Status add(const In& x, const In& update, const Out& sum) const {
    return tkern::add(x, update, sum, executor);
  }

  Status gated_activation(const In& gate_up, const Out& y, const GateOptions& options) const {
    return tkern::gated_activation(gate_up, y, options, executor);
  }

  Status gated_activation(const In& gate, const In& up, const Out& y, const GateOptions& options) const {
    return tkern::gated_activation(gate, up, y, options, executor);
  }

  /// Rotates q in place.
  template <class KPages, class VPages>
  Status prepare_attention(const Out& q, const In& k, const In& v, const DecoderBatch& batch,
                           const KPages& k_pages, const VPages& v_pages,
                           const PrepareOptions& options) const {
    return tkern::prepare_attention(q, k, v, batch.cos, batch.sin, batch.positions, q, k_pages, v_pages,
                                    batch.slots, options, executor);
  }

  template <class KPages, class VPages>
  Status paged_attention(const In& q, const KPages& k_pages, const VPages& v_pages, const PageTable& table,
                         const Out& out, Scratch scratch, const AttentionOptions& options) const {
    return tkern::paged_attention(q, k_pages, v_pages, table, out, scratch, options, executor);
  }
};

}  // namespace
}  // namespace tkern::detail
