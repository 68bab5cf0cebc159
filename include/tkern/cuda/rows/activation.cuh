// The element-wise kernels: the activations, and the residual addition.
#pragma once

#include "tkern/cuda/rows/formulas.cuh"
#include "tkern/cuda/rows/octets.cuh"

namespace tkern::detail::gpu {

inline constexpr int kElementThreads = 256;

/// A thread for each octet of y.
struct ElementJob {
  RowNumbers rows;
  Divisor row_octets;
  bool adds;  ///< y = gate + up, whatever the options.
  GateCall call;
};

template <class Formula>
TKERN_DEVICE_FN void combine_octets(float (&gate)[kOctet], const float (&up)[kOctet],
                                    const Formula& formula) {
#pragma unroll
  for (int i = 0; i < kOctet; ++i) gate[i] = formula(gate[i], up[i]);
}

/// The comparisons are written so that NaN passes through them.
template <Format T>
TKERN_DEVICE_FN void apply_gate(const GateOptions& options, float (&gate)[kOctet],
                                const float (&up)[kOctet]) {
  switch (options.activation) {
    case Activation::silu:
      return combine_octets(gate, up, [](float g, float u) { return silu<T>(g) * u; });
    case Activation::gelu_erf:
      return combine_octets(gate, up, [](float g, float u) { return gelu_erf<T>(g) * u; });
    case Activation::gelu_tanh:
      return combine_octets(gate, up, [](float g, float u) {
        return share_of(g, sigmoid(g * fmaf(g * g, 0.071354816272600248F, 1.5957691216057307F))) * u;
      });
    case Activation::relu:
      return combine_octets(gate, up, [](float g, float u) { return (g < 0.0F ? 0.0F : g) * u; });
    case Activation::sigmoid:
      return combine_octets(gate, up, [](float g, float u) { return sigmoid(g) * u; });
    case Activation::clamped_silu:
      return combine_octets(gate, up, [&](float g, float u) {
        const float x = min_of(g, options.limit);
        return share_of(x, sigmoid(options.alpha * x)) * (clamp_to(u, -options.limit, options.limit) + 1.0F);
      });
    case Activation::quick_gelu:
      return combine_octets(gate, up,
                            [](float g, float u) { return share_of(g, sigmoid(kQuickGeluSlope * g)) * u; });
    case Activation::relu_squared:
      return combine_octets(gate, up, [](float g, float u) { return (g < 0.0F ? 0.0F : g * g) * u; });
  }
}

template <Format T, bool Whole>
static __global__ void __launch_bounds__(kElementThreads)
    combine_elements(const __grid_constant__ ElementJob job) {
  const GateCall& call = job.call;
  uint32_t number = blockIdx.x * kElementThreads + threadIdx.x;
  const int first = job.row_octets.split(number) * kOctet;
  const RowIndex row = job.rows.at(number);
  const int width = static_cast<int>(call.y.width());
  await_earlier_kernels();
  if (number >= job.rows.count) return;
  float gate[kOctet], up[kOctet];
  if (call.options.interleaved) {
    const Byte* pairs = row.in(call.gate) + int64_t{first} * 2 * Octet<T>::kUnit;
    const int count = 2 * min(width - first, kOctet);
    const Octet<T> halves[] = {load_packed<T, Whole>(pairs, 0, count),
                               load_packed<T, Whole>(pairs, kOctet, count)};
    float both[2][kOctet];
    halves[0].unpack(both[0]), halves[1].unpack(both[1]);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) gate[i] = both[i / 4][i % 4 * 2], up[i] = both[i / 4][i % 4 * 2 + 1];
  } else {
    const Octet<T> inputs[] = {load_packed<T, Whole>(row.in(call.gate), first, width),
                               load_packed<T, Whole>(row.in(call.up), first, width)};
    inputs[0].unpack(gate), inputs[1].unpack(up);
  }
  if (job.adds)
    combine_octets(gate, up, [](float x, float update) { return x + update; });
  else
    apply_gate<T>(call.options, gate, up);
  store_packed<T, Whole>(row.in(call.y), first, width, Octet<T>::pack(gate));
}

/// With one input, a thread takes two octets to have as many bytes in flight as a gate's.
inline constexpr int kUngatedOctets = 2;

template <Format T, bool Whole>
static __global__ void __launch_bounds__(kElementThreads)
    activate_elements(const __grid_constant__ ElementJob job) {
  const GateCall& call = job.call;
  RowIndex rows[kUngatedOctets];
  int firsts[kUngatedOctets], ends[kUngatedOctets];
  Octet<T> inputs[kUngatedOctets];
  await_earlier_kernels();
#pragma unroll
  for (int i = 0; i < kUngatedOctets; ++i) {
    uint32_t number = (blockIdx.x * kUngatedOctets + i) * kElementThreads + threadIdx.x;
    firsts[i] = job.row_octets.split(number) * kOctet;
    rows[i] = job.rows.at(number);
    ends[i] = number < job.rows.count ? static_cast<int>(call.y.width()) : 0;
    inputs[i] = load_packed<T, Whole>(rows[i].in(call.gate), firsts[i], ends[i]);
  }
#pragma unroll
  for (int i = 0; i < kUngatedOctets; ++i) {
    const float ones[kOctet] = {1.0F, 1.0F, 1.0F, 1.0F, 1.0F, 1.0F, 1.0F, 1.0F};
    float x[kOctet];
    inputs[i].unpack(x);
    apply_gate<T>(call.options, x, ones);
    store_packed<T, Whole>(rows[i].in(call.y), firsts[i], ends[i], Octet<T>::pack(x));
  }
}

/// Without `Gated`, only the call's gate is read.
template <FormatSet Set, bool Gated = true>
TKERN_FN Status launch_elements(const GateCall& call, bool adds, cudaStream_t stream) {
  if (call.y.empty()) return {};
  const int64_t row_octets = ceil_div(call.y.width(), kOctet);
  TKERN_TRY(check_countable(call.y.rows() * row_octets, call.y.width()));
  const ElementJob job{row_numbers(call.y), divisor_of(row_octets), adds, call};
  const LaunchShape shape{
      ceil_div(call.y.rows() * row_octets, kElementThreads * (Gated ? 1 : kUngatedOctets)), kElementThreads};
  return with_layout<Set>(call.y.format, are_whole(call.gate, call.up, call.y), [&](auto format, auto whole) {
    if constexpr (Gated)
      return launch<combine_elements<decltype(format)::value, decltype(whole)::value>>(shape, stream, job);
    else
      return launch<activate_elements<decltype(format)::value, decltype(whole)::value>>(shape, stream, job);
  });
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const ActivationCall& call, cudaStream_t stream) {
  return launch_elements<Set, false>({call.x, {}, call.y, {call.activation}}, false, stream);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const GateCall& call, cudaStream_t stream) {
  return launch_elements<Set>(call, false, stream);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const AddCall& call, cudaStream_t stream) {
  return launch_elements<Set>({call.x, call.update, call.sum, {}}, true, stream);
}

}  // namespace tkern::detail::gpu
