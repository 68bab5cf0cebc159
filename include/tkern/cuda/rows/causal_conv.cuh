// The causal convolution. Only a sequence's first tokens need its state. One thread for each channel computes
// those and then updates the state, so the threads that have the other tokens never touch it.
#pragma once

#include "tkern/cuda/rows/formulas.cuh"
#include "tkern/cuda/rows/octets.cuh"
#include "tkern/spec/causal_conv.h"

namespace tkern::detail::gpu {

inline constexpr int kConvThreads = 128;
/// Tokens that share a thread's read of the taps, and how many of them it has in flight.
inline constexpr int kConvRun = 32, kConvLoads = 8;
/// So many adjacent taps slide over inputs in registers.
inline constexpr int kConvWindow = 4;

struct ConvJob {
  ConvCall call;
  int64_t state_blocks;
};

template <Format T>
TKERN_DEVICE_FN void convolve_from_state(const ConvCall& call, int64_t s, int64_t channel) {
  const StateTables& tables = call.tables;
  const StateSequence sequence = state_sequence(tables, s);
  const bool has_slot = tables.has_slot(sequence.slot);
  const auto input = [&](int64_t t) {
    return t >= 0 ? call.x.row(0, 0, sequence.first + t) + channel * stride_unit(T)
                  : call.kept(sequence.slot, channel, call.past() + t);
  };
  for (int64_t t = 0; t < min_of(sequence.length, max_of(call.lag(0), 1)); ++t) {
    float sum =
        call.bias.present() && has_slot ? load_float(call.bias.data, call.bias.format, channel) : 0.0F;
    for (int64_t tap = 0; has_slot && tap < call.width(); ++tap) {
      sum = fmaf(load_float(input(t - call.lag(tap)), T, 0),
                 load_float(call.weight.row(0, 0, channel), call.weight.format, tap), sum);
    }
    store_float(call.out.row(0, 0, sequence.first + t), T, channel, call.silu ? silu<T>(sum) : sum);
  }
  if (!has_slot || sequence.length == 0) return;
  using Bits = std::conditional_t<T == Format::f32, uint32_t, uint16_t>;
  for (int64_t t = first_snapshot(tables, sequence); t <= sequence.length; ++t) {  // its own slot last
    const int64_t slot = t == sequence.length ? sequence.slot : snapshot_slot(tables, sequence, t);
    const int64_t oldest = min_of(t + 1, sequence.length) - call.past();
    for (int64_t age = 0; tables.has_slot(slot) && age < call.past(); ++age)
      *reinterpret_cast<Bits*>(call.kept(slot, channel, age)) =
          *reinterpret_cast<const Bits*>(input(oldest + age));
  }
}

/// Eight channels of a run of tokens.
template <Format T, bool Whole>
class ConvRun {
 public:
  __device__ __forceinline__ ConvRun(const ConvCall& call, int64_t first_token, int channel)
      : call_(call),
        sequence_(sequence_of_token(call.tables, first_token)),
        first_(first_token),
        end_(min_of(first_token + kConvRun, call.tables.tokens)),
        channel_(channel),
        channels_(static_cast<int>(call.channels())) {
    load_floats<Whole>(call.bias.data, call.bias.format, channel, call.bias.present() ? channels_ : 0, bias_);
  }

  __device__ __forceinline__ void slide() {
    const int first_tap = kConvWindow - static_cast<int>(call_.width());
    float taps[kConvWindow][kOctet], window[kConvWindow][kOctet];
    load_window_taps(first_tap, taps);
#pragma unroll
    for (int i = 1; i < kConvWindow; ++i) input(max_of(first_ - kConvWindow + i, 0)).unpack(window[i]);
    for (int64_t token = first_; token < end_; token += kConvLoads) {
      Octet<T> inputs[kConvLoads];
#pragma unroll
      for (int i = 0; i < kConvLoads; ++i) inputs[i] = input(min_of(token + i, end_ - 1));
#pragma unroll
      for (int i = 0; i < kConvLoads; ++i) {
        float sum[kOctet];
        inputs[i].unpack(window[i % kConvWindow]);
        memcpy(sum, bias_, sizeof(sum));
#pragma unroll
        for (int tap = 0; tap < kConvWindow; ++tap) {
          if (tap >= first_tap) add_tap(window[(i + 1 + tap) % kConvWindow], taps[tap], sum);
        }
        if (is_mine(token + i)) put(token + i, sum);
      }
    }
  }

  /// For any width and dilation.
  __device__ __forceinline__ void gather() {
    for (int64_t token = first_; token < end_; ++token) {
      if (!is_mine(token)) continue;
      float sum[kOctet], x[kOctet], weights[kOctet];
      memcpy(sum, bias_, sizeof(sum));
      for (int tap = 0; tap < call_.width(); ++tap) {
        input(token - call_.lag(tap)).unpack(x), load_tap(tap, weights);
        add_tap(x, weights, sum);
      }
      put(token, sum);
    }
  }

 private:
  [[nodiscard]] __device__ __forceinline__ Octet<T> input(int64_t token) const {
    return load_packed<T, Whole>(call_.x.row(0, 0, token), channel_, channels_);
  }

  __device__ __forceinline__ void load_tap(int tap, float (&weights)[kOctet]) const {
#pragma unroll
    for (int c = 0; c < kOctet; ++c)
      weights[c] =
          load_float(call_.weight.row(0, 0, min(channel_ + c, channels_ - 1)), call_.weight.format, tap);
  }

  __device__ __forceinline__ void load_window_taps(int first_tap, float (&taps)[kConvWindow][kOctet]) const {
    const Tensor& weight = call_.weight;
    const bool compact = Whole && first_tap == 0 &&
                         weight.strides[2] == kConvWindow * stride_unit(weight.format) &&
                         is_aligned(weight.data, 16);
    if (compact) {
#pragma unroll
      for (int pair = 0; pair < kOctet / 2; ++pair) {
        float both[kOctet];
        load_floats<true>(weight.row(0, 0, channel_ + 2 * pair), weight.format, 0, kOctet, both);
#pragma unroll
        for (int i = 0; i < kOctet; ++i) taps[i % kConvWindow][2 * pair + i / kConvWindow] = both[i];
      }
    } else {
#pragma unroll
      for (int tap = 0; tap < kConvWindow; ++tap) load_tap(max(tap - first_tap, 0), taps[tap]);
    }
  }

  TKERN_DEVICE_FN void add_tap(const float (&x)[kOctet], const float (&weights)[kOctet],
                               float (&sum)[kOctet]) {
#pragma unroll
    for (int c = 0; c < kOctet; ++c) sum[c] = fmaf(x[c], weights[c], sum[c]);
  }

  /// Whether convolve_from_state leaves this token to the run. Tokens come in order.
  __device__ __forceinline__ bool is_mine(int64_t token) {
    if (token >= end_) return false;
    while (token >= sequence_.first + sequence_.length && sequence_.number + 1 < call_.tables.sequences)
      sequence_ = state_sequence(call_.tables, sequence_.number + 1);
    return token - sequence_.first >= max_of(call_.lag(0), 1) && token - sequence_.first < sequence_.length;
  }

  __device__ __forceinline__ void put(int64_t token, float (&sum)[kOctet]) const {
    if (call_.silu) {
#pragma unroll
      for (float& value : sum) value = silu<T>(value);
    }
    store_packed<T, Whole>(call_.out.row(0, 0, token), channel_, channels_,
                           call_.tables.has_slot(sequence_.slot) ? Octet<T>::pack(sum) : Octet<T>{});
  }

  const ConvCall& call_;
  StateSequence sequence_;
  int64_t first_, end_;
  int channel_, channels_;
  float bias_[kOctet];
};

/// `Runs` is false where every sequence has one token, which then needs few registers.
template <Format T, bool Whole, bool Runs>
static __global__ void __launch_bounds__(kConvThreads) convolve(const __grid_constant__ ConvJob job) {
  const ConvCall& call = job.call;
  await_earlier_kernels();
  if (blockIdx.x < job.state_blocks) {
    const auto each = static_cast<unsigned>(ceil_div(call.channels(), kConvThreads));
    const int64_t channel = blockIdx.x % each * kConvThreads + threadIdx.x;
    if (channel < call.channels()) convolve_from_state<T>(call, blockIdx.x / each, channel);
  } else if constexpr (Runs) {
    const int64_t octets = ceil_div(call.channels(), kOctet);
    const int64_t thread = (blockIdx.x - job.state_blocks) * kConvThreads + threadIdx.x;
    if (thread / octets * kConvRun >= call.tables.tokens) return;
    ConvRun<T, Whole> run(call, thread / octets * kConvRun, static_cast<int>(thread % octets) * kOctet);
    Whole&& call.width() <= kConvWindow&& call.dilation == 1 ? run.slide() : run.gather();
  }
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const ConvCall& call, cudaStream_t stream) {
  TKERN_TRY(check_countable(0, call.channels()));
  const ConvJob job{call, call.tables.sequences * ceil_div(call.channels(), kConvThreads)};
  const int64_t run_threads = ceil_div(call.tables.tokens, kConvRun) * ceil_div(call.channels(), kOctet);
  return with_layout<Set>(
      call.x.format, are_whole(call.x, call.out, call.bias), [&](auto format, auto whole) {
        constexpr Format kFormat = decltype(format)::value;
        if (!call.tables.query_starts.present())
          return launch<convolve<kFormat, false, false>>({job.state_blocks, kConvThreads}, stream, job);
        return launch<convolve<kFormat, decltype(whole)::value, true>>(
            {job.state_blocks + ceil_div(run_threads, kConvThreads), kConvThreads}, stream, job);
      });
}

}  // namespace tkern::detail::gpu
