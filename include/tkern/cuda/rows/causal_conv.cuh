// The causal convolution. A thread has some channels of a run of one sequence's tokens.
//
// A sequence's first run is long enough for all the tokens that need its state, and then updates the state.
// So the other runs never touch it.
#pragma once

#include <type_traits>

#include "tkern/cuda/device/state_batch.cuh"
#include "tkern/cuda/rows/formulas.cuh"
#include "tkern/cuda/rows/octets.cuh"
#include "tkern/spec/causal_conv.h"

namespace tkern::detail::gpu {

inline constexpr int kConvThreads = 128;
/// Tokens that share a thread's read of the taps, and that it has in flight together.
inline constexpr int kConvRun = 16;
/// So many adjacent taps slide over so many aligned channels in registers.
inline constexpr int kConvWindow = 4, kConvChannels = 4;

struct ConvJob {
  ConvCall call;
  Divisor by_run_blocks;
  bool packed_state;  ///< Whether its neighboring channels can be moved together, as those of x.
  bool packed_taps;   ///< Whether a thread's taps are whole, aligned octets.
};

/// `Channels` is kConvChannels, or 1 for any alignment, width and dilation.
template <Format T, int Channels>
class ConvRun {
 public:
  __device__ __forceinline__ ConvRun(const ConvJob& job, const StateSequence& sequence, int channel)
      : job_(job), call_(job.call), sequence_(sequence), channel_(channel) {}

  /// Up to `Tokens` tokens from `first` on.
  template <int Tokens>
  __device__ __forceinline__ void slide(int64_t first) const {
    constexpr int kPast = kConvWindow - 1;
    const int first_tap = kConvWindow - static_cast<int>(call_.width());
    const auto count = static_cast<int>(min_of(sequence_.length - first, Tokens));
    Packed inputs[kPast + Tokens] = {};
    const Byte* source = row_of(call_.x, first);
#pragma unroll
    for (int i = 0; i < Tokens; ++i, source += call_.x.strides[2]) {
      if (i < count) inputs[kPast + i] = *reinterpret_cast<const Packed*>(source);
    }
#pragma unroll
    for (int i = 0; i < kPast; ++i) {
      if (i >= first_tap) inputs[i] = first > 0 ? *row_as_packed(first - kPast + i) : kept(i - kPast);
    }
    float taps[kConvWindow][Channels], bias[Channels], window[kConvWindow][Channels];
    load_taps(first_tap, taps, bias);
#pragma unroll
    for (int i = 0; i < kPast; ++i) unpack(inputs[i], window[i]);
    Byte* target = row_of(call_.out, first);
#pragma unroll
    for (int i = 0; i < Tokens; ++i, target += call_.out.strides[2]) {
      if (i >= count) break;
      float sums[Channels];
      unpack(inputs[kPast + i], window[(kPast + i) % kConvWindow]);
#pragma unroll
      for (int c = 0; c < Channels; ++c) {
        sums[c] = bias[c];
#pragma unroll
        for (int tap = 0; tap < kConvWindow; ++tap) {
          if (tap >= first_tap) sums[c] = fmaf(window[(i + tap) % kConvWindow][c], taps[tap][c], sums[c]);
        }
      }
      *reinterpret_cast<Packed*>(target) = activated(sums);
    }
  }

  __device__ __forceinline__ void gather(int64_t first, int64_t end) const {
    for (int64_t t = first; t < end; ++t) {
      float sum[] = {call_.bias.present() ? load_float(call_.bias.data, call_.bias.format, channel_) : 0.0F},
            x[1];
#pragma unroll 4
      for (int tap = 0; tap < call_.width(); ++tap) {
        unpack(input(t - call_.lag(tap)), x);
        sum[0] = fmaf(x[0], load_float(call_.weight.row(0, 0, channel_), call_.weight.format, tap), sum[0]);
      }
      *reinterpret_cast<Packed*>(row_of(call_.out, t)) = activated(sum);
    }
  }

  __device__ __forceinline__ void put_zeros(int64_t first, int64_t end) const {
#pragma unroll 1
    for (int64_t t = first; t < end; ++t) *reinterpret_cast<Packed*>(row_of(call_.out, t)) = {};
  }

  /// The snapshots, and then the sequence's own slot.
  __device__ __forceinline__ void update_states() const {
    const StateTables& tables = call_.tables;
    const auto past = static_cast<int>(call_.past());
#pragma unroll 1
    for (int64_t t = first_snapshot(tables, sequence_); t <= sequence_.length; ++t) {
      const int64_t slot = t == sequence_.length ? sequence_.slot : snapshot_slot(tables, sequence_, t);
      const int64_t oldest = min_of(t + 1, sequence_.length) - past;
#pragma unroll 1
      for (int age = 0; tables.has_slot(slot) && age < past; age += kConvWindow) {
        Packed inputs[kConvWindow];
#pragma unroll
        for (int i = 0; i < kConvWindow; ++i) inputs[i] = input(oldest + min(age + i, past - 1));
#pragma unroll
        for (int i = 0; i < kConvWindow; ++i) {
          if (age + i < past) keep(slot, age + i, inputs[i]);
        }
      }
    }
  }

 private:
  using Bits = std::conditional_t<T == Format::f32, uint32_t, uint16_t>;
  using Packed = std::conditional_t<Channels == 1, Bits, std::conditional_t<T == Format::f32, uint4, uint2>>;

  [[nodiscard]] __device__ __forceinline__ Byte* row_of(const Tensor& rows, int64_t t) const {
    return rows.row(0, 0, sequence_.first + t) + channel_ * sizeof(Bits);
  }

  [[nodiscard]] __device__ __forceinline__ const Packed* row_as_packed(int64_t t) const {
    return reinterpret_cast<const Packed*>(row_of(call_.x, t));
  }

  [[nodiscard]] __device__ __forceinline__ Packed input(int64_t t) const {
    return t >= 0 ? *row_as_packed(t) : kept(static_cast<int>(t));
  }

  [[nodiscard]] __device__ __forceinline__ Byte* state_at(int64_t slot, int age, int c) const {
    const int64_t stride = call_.state.strides[2], unit = sizeof(Bits);
    return call_.state.row(0, slot, 0) + (call_.transposed ? age : channel_ + c) * stride +
           (call_.transposed ? channel_ + c : age) * unit;
  }

  /// The input of token `t`, which is negative.
  [[nodiscard]] __device__ __forceinline__ Packed kept(int t) const {
    const int age = static_cast<int>(call_.past()) + t;
    if (job_.packed_state) return *reinterpret_cast<const Packed*>(state_at(sequence_.slot, age, 0));
    Bits bits[Channels];
#pragma unroll
    for (int c = 0; c < Channels; ++c)
      bits[c] = *reinterpret_cast<const Bits*>(state_at(sequence_.slot, age, c));
    return read_as<Packed>(bits);
  }

  __device__ __forceinline__ void keep(int64_t slot, int age, Packed packed) const {
    if (job_.packed_state) {
      *reinterpret_cast<Packed*>(state_at(slot, age, 0)) = packed;
      return;
    }
    Bits bits[Channels];
    memcpy(bits, &packed, sizeof(bits));
#pragma unroll
    for (int c = 0; c < Channels; ++c) *reinterpret_cast<Bits*>(state_at(slot, age, c)) = bits[c];
  }

  __device__ __forceinline__ void load_taps(int first_tap, float (&taps)[kConvWindow][Channels],
                                            float (&bias)[Channels]) const {
    const Tensor& weight = call_.weight;
    PendingFloat biases[Channels];
#pragma unroll
    for (int c = 0; c < Channels; ++c)
      biases[c] = {call_.bias.data, call_.bias.format, channel_ + c, call_.bias.present()};
    if (job_.packed_taps) {
      const Octet<T> octets[] = {load_packed<T, true>(weight.row(0, 0, channel_), 0, kOctet),
                                 load_packed<T, true>(weight.row(0, 0, channel_ + 2), 0, kOctet)};
      float values[2][kOctet];
      octets[0].unpack(values[0]), octets[1].unpack(values[1]);
#pragma unroll
      for (int i = 0; i < 2 * kOctet; ++i)
        taps[i % kConvWindow][i / kConvWindow] = values[i / kOctet][i % kOctet];
    } else {
#pragma unroll
      for (int i = 0; i < kConvWindow * Channels; ++i) {
        const int tap = i % kConvWindow, c = i / kConvWindow;
        taps[tap][c] =
            PendingFloat(weight.row(0, 0, channel_ + c), weight.format, tap - first_tap, tap >= first_tap)
                .as(weight.format);
      }
    }
#pragma unroll
    for (int c = 0; c < Channels; ++c) bias[c] = biases[c].as(call_.bias.format);
  }

  TKERN_DEVICE_FN void unpack(Packed packed, float (&values)[Channels]) {
    if constexpr (T == Format::f32) {
      memcpy(values, &packed, sizeof(values));
    } else if constexpr (Channels == 1) {
      values[0] = unpack_pair<T>(packed).x;
    } else {
      const float2 low = unpack_pair<T>(packed.x), high = unpack_pair<T>(packed.y);
      values[0] = low.x, values[1] = low.y, values[2] = high.x, values[3] = high.y;
    }
  }

  [[nodiscard]] __device__ __forceinline__ Packed activated(float (&sums)[Channels]) const {
    if (call_.silu) {
#pragma unroll
      for (float& sum : sums) sum = silu<T>(sum);
    }
    if constexpr (T == Format::f32)
      return read_as<Packed>(sums);
    else if constexpr (Channels == 1)
      return static_cast<Bits>(pack_pair<T>(sums[0], 0.0F));
    else
      return {pack_pair<T>(sums[0], sums[1]), pack_pair<T>(sums[2], sums[3])};
  }

  const ConvJob& job_;
  const ConvCall& call_;
  StateSequence sequence_;
  int channel_;
};

/// The runs of sequence s are numbered from its first token / Tokens + s on. `Tokens` is 1 where every
/// sequence has one token, which then needs few registers and no search.
template <Format T, int Channels, int Tokens>
static __global__ void __launch_bounds__(kConvThreads, T == Format::f32 && Tokens > 1 ? 4 : 6)
    convolve(const __grid_constant__ ConvJob job) {
  const ConvCall& call = job.call;
  uint32_t number = blockIdx.x;
  const int channel =
      (job.by_run_blocks.split(number) * kConvThreads + static_cast<int>(threadIdx.x)) * Channels;
  await_earlier_kernels();
  const auto first_run = [&](int64_t s, int64_t token) {
    return call.tables.query_starts.present()
               ? static_cast<int64_t>(static_cast<uint64_t>(token) / Tokens) + s
               : s;
  };
  const auto is_reached = [&](int64_t s, int64_t token) { return first_run(s, token) <= number; };
  const StateSequence sequence =
      state_sequence(call.tables, Tokens == 1 ? number : find_sequence(call.tables, is_reached));
  const int64_t start = Tokens == 1 ? 0 : (number - first_run(sequence.number, sequence.first)) * Tokens;
  if (channel >= call.channels() || start < 0 || start >= sequence.length) return;
  const auto bound_at = [&](int64_t t) {
    return min_of(max_of(t, Channels == 1 ? call.lag(0) : 0), sequence.length);
  };
  const int64_t first = start == 0 ? 0 : bound_at(start), end = bound_at(start + Tokens);
  const ConvRun<T, Channels> run(job, sequence, channel);
  if (!call.tables.has_slot(sequence.slot)) return run.put_zeros(first, end);
  if constexpr (Channels == 1)
    run.gather(first, end);
  else
    run.template slide<Tokens>(start);
  if (start == 0) run.update_states();
}

template <Format T, int Channels, int Tokens>
TKERN_FN Status launch_convolution(const ConvCall& call, cudaStream_t stream) {
  const StateTables& tables = call.tables;
  const Tensor& weight = call.weight;
  const int64_t run_blocks = ceil_div(call.channels(), kConvThreads * Channels);
  const int64_t runs = tables.sequences + (tables.query_starts.present() ? tables.tokens / Tokens : 0);
  const bool packed_taps = weight.format == T && call.width() == kConvWindow && is_aligned(weight.data, 16) &&
                           weight.strides[2] == kConvWindow * stride_unit(T);
  const ConvJob job{call, divisor_of(run_blocks), Channels > 1 && call.transposed && are_whole(call.state),
                    packed_taps};
  return launch<convolve<T, Channels, Tokens>>({runs * run_blocks, kConvThreads}, stream, job);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const ConvCall& call, cudaStream_t stream) {
  TKERN_TRY(check_countable(0, call.channels()));
  return with_format<Set>(call.x.format, [&](auto format) {
    constexpr Format kFormat = decltype(format)::value;
    if (!are_whole(call.x, call.out) || call.width() > kConvWindow || call.dilation != 1)
      return launch_convolution<kFormat, 1, kConvRun>(call, stream);
    return call.tables.query_starts.present()
               ? launch_convolution<kFormat, kConvChannels, kConvRun>(call, stream)
               : launch_convolution<kFormat, kConvChannels, 1>(call, stream);
  });
}

}  // namespace tkern::detail::gpu
