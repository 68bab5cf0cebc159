// A back end that serves key_indices as CUDA does, on the host: the same rounds, sorting, copies and plain
// calls, in scratch of CUDA's bound. Only the kernels that attend are the CPU's.
#include <pthread.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <thread>
#include <vector>

#include "support/backend_arguments.h"
#include "support/test.h"
#include "tkern/cuda/attention/selection_steps.h"
#include "tkern/tkern.h"

namespace tkern::detail::gpu {
namespace {

struct BlockMemory {
  pthread_barrier_t barrier;
  std::vector<int> values;
  std::vector<uint32_t> window = std::vector<uint32_t>(kWindowWords, ~0U);
};

struct HostBlock {
  BlockMemory& shared;
  int number;

  [[nodiscard]] int thread() const { return number; }
  [[nodiscard]] int threads() const { return static_cast<int>(shared.values.size()); }
  void sync() const { pthread_barrier_wait(&shared.barrier); }
  static void mark(uint32_t& word, uint32_t bits) { __atomic_fetch_or(&word, bits, __ATOMIC_RELAXED); }
  static int count_bits(uint32_t word) { return __builtin_popcount(word); }

  [[nodiscard]] std::vector<int> exchange(int value) const {
    shared.values.begin()[number] = value;
    sync();
    std::vector<int> all = shared.values;
    sync();
    return all;
  }

  [[nodiscard]] int lowest(int value) const {
    const std::vector<int> all = exchange(value);
    return *std::min_element(all.begin(), all.end());
  }

  int total_before(int value, int& total) const {
    const std::vector<int> all = exchange(value);
    total = std::accumulate(all.begin(), all.end(), 0);
    return std::accumulate(all.begin(), all.begin() + number, 0);
  }
};

/// Barriers are slow here, so only short rounds get several threads.
void sort_keys(const SelectionRound& round) {
  const int threads = round.tokens <= 3 ? 3 : 1;
  BlockMemory shared{{}, std::vector<int>(static_cast<size_t>(threads))};
  pthread_barrier_init(&shared.barrier, nullptr, static_cast<unsigned>(threads));
  std::vector<std::thread> team(shared.values.size());
  for (int thread = 0; thread < threads; ++thread) {
    team.begin()[thread] = std::thread([&, thread] {
      for (int64_t token = 0; token < round.tokens; ++token)
        select_keys(HostBlock{shared, thread}, round, token, shared.window.data());
    });
  }
  for (std::thread& each : team) each.join();
  pthread_barrier_destroy(&shared.barrier);
}

void convert_value(const KvRows& from, int channel, float fp8_scale, Byte* to, Format format) {
  const float value = is_float(from.format)
                          ? float_at(from.data, from.format, channel)
                          : with_format<kCompressedFormats>(from.format, [&](auto stored) {
                              return decoded_at<decltype(stored)::value>(from.data, channel, fp8_scale);
                            });
  to += channel * stride_unit(format);
  if (format == Format::f32) return write_as(to, value);
  write_as(to, format == Format::f16 ? to_f16(value).bits : to_bf16(value).bits);
}

void copy_rows(const SelectionRound& round, bool values) {
  const Tensor& copy = values ? round.v : round.k;
  const auto bytes = static_cast<size_t>(row_bytes(copy.format, copy.width()));
  for (uint32_t item = 0; item < rows_to_copy(round); ++item) {
    const RowCopy row = row_to_copy(round, values, item);
    if (row.to == nullptr) continue;
    if (row.from.data == nullptr) {
      std::memset(row.to, 0, bytes);
    } else if (row.from.format == copy.format) {
      std::memcpy(row.to, row.from.data, bytes);
    } else {
      for (int channel = 0; channel < copy.width(); ++channel)
        convert_value(row.from, channel, row.fp8_scale, row.to, copy.format);
    }
  }
}

struct HostRounds : seam::Cpu {
  using Cpu::run;

  template <FormatSet Queries, FormatSet Keys, FormatSet Values>
  Status run(seam::AttentionFormats<Queries, Keys, Values> formats, const seam::AttentionWork& work) const {
    const auto attend_on_cpu = [&](const AttentionCall& call) -> Status {
      const ScratchBuffer scratch(attention_scratch_bytes(cpu::limits_of(call)));
      TKERN_TRY(check_attention_tables(call, scratch));
      return Cpu::run(formats, seam::AttentionWork{call, scratch});
    };
    if (!work.call.key_indices.present() || work.call.q.empty()) return attend_on_cpu(work.call);
    return for_each_round({work.call, work.scratch},
                          [&](const SelectionRound& round, const AttentionRequest& plain) -> Status {
                            std::memset(work.scratch.data, 0xFF, work.scratch.bytes - plain.scratch.bytes);
                            sort_keys(round);
                            for (int side = 0; round.copies && side < sides_to_copy(round); ++side)
                              copy_rows(round, side != 0);
                            Route route;
                            TKERN_TRY(route_attention(plain, {132, true}, route));
                            // The kernels that attend may use all that the round leaves.
                            std::memset(plain.scratch.data, 0xFF, min_of(plain.scratch.bytes, 1 << 16));
                            return attend_on_cpu(plain.call);
                          });
  }
};

size_t attention_scratch(const HostRounds& /*backend*/, const AttentionLimits& limits) {
  return scratch_bound(limits);
}

}  // namespace
}  // namespace tkern::detail::gpu

namespace tkern::test::backend {
namespace {

detail::gpu::HostRounds tested_backend() { return {}; }

template <class Argument>
Argument provide(const Argument& argument) {
  return argument;
}

/// The bound for one token, with which most prompts take several rounds.
ScratchBuffer provide(const ScratchFor& wanted) {
  AttentionLimits limits = wanted.limits;
  limits.sequences = 1, limits.query_tokens = 1;
  return ScratchBuffer(attention_scratch(tested_backend(), limits));
}

template <class Operation, class... Arguments>
Status run(const Operation& operation, const Arguments&... arguments) {
  return operation(tested_backend(), provide(arguments)...);
}

}  // namespace

bool is_device() { return true; }

bool rounds_operands(Format /*q*/) { return true; }

}  // namespace tkern::test::backend

#include "support/backend-inl.h"
