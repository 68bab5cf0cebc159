// The calls that the head pipeline serves, and the choice between its kernels.
#pragma once

#include "tkern/cuda/rows/any_heads.cuh"
#include "tkern/cuda/rows/narrow_heads.cuh"

namespace tkern::detail::gpu {

TKERN_FN HeadJob& add_job(HeadJobs& all, const Tensor& source, const KvStore& target, bool cached) {
  HeadJob& job = all.jobs[all.count++];
  job.source = source, job.target = target, job.cached = cached;
  if (cached && !source.empty()) all.by_page_size = divisor_of(target.page_size());
  return job;
}

/// `Transforms` allows norms and RoPE.
template <FormatSet Set, bool Transforms = false>
TKERN_FN Status launch_heads(const HeadJobs& all, cudaStream_t stream) {
  constexpr FormatSet kHalves = Set & (set_of(Format::f16) | set_of(Format::bf16));
  if constexpr (kHalves != 0) {
    const Format format = all.jobs[0].source.format;
    if (contains(kHalves, format) && are_narrow_heads(all)) {
      return with_format<kHalves>(format, [&](auto constant) {
        return launch_narrow_heads<decltype(constant)::value, Transforms>(all, stream);
      });
    }
  }
  return launch_any_heads(all, stream);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const PrepareCall& call, cudaStream_t stream) {
  HeadJobs all{0,
               call.hadamard,
               call.tables.axes() == 1 && are_whole(call.tables.cos, call.tables.sin),
               call.norm,
               call.write.slots,
               call.tables,
               {},
               {}};
  HeadJob& q = add_job(all, call.q, {call.q_out, nullptr, {}}, false);
  HeadJob& k = add_job(all, call.write.k.rows, call.write.k.store, true);
  add_job(all, call.write.v.rows, call.write.v.store, true);
  q.rotates = k.rotates = true;
  q.norm_weight = call.q_norm_weight, k.norm_weight = call.k_norm_weight;
  return launch_heads<Set, true>(all, stream);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const KvWriteCall& call, cudaStream_t stream) {
  HeadJobs all{};
  all.slots = call.slots;
  add_job(all, call.k.rows, call.k.store, true);
  add_job(all, call.v.rows, call.v.store, true);
  return launch_heads<Set>(all, stream);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const ConvertCall& call, cudaStream_t stream) {
  HeadJobs all{};
  add_job(all, call.source, {call.target, nullptr, call.target_scales}, false).source_scales =
      call.source_scales;
  return launch_heads<Set>(all, stream);
}

template <FormatSet Set>
TKERN_FN Status enqueue(Compiled<Set> /*formats*/, const HadamardCall& call, cudaStream_t stream) {
  HeadJobs all{};
  all.hadamard = true;
  add_job(all, call.x, {call.y, nullptr, {}}, false).rotates = true;
  return launch_any_heads(all, stream);
}

}  // namespace tkern::detail::gpu
