// What the extension asks of a device. Nothing here knows Python: the arguments arrive converted, and the
// methods run without the GIL. Each has the arguments of the C++ operation of its name.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tkern/core/scratch.h"
#include "tkern/spec/activation.h"
#include "tkern/spec/attention.h"
#include "tkern/spec/linear.h"
#include "tkern/spec/merge.h"
#include "tkern/spec/page_steps.h"
#include "tkern/spec/prepare.h"
#include "tkern/spec/softmax.h"

namespace tkern::python {

using In = const ConstAnyView&;
using Out = const AnyView&;
using detail::ConstPages;
using detail::Pages;

/// Where one call runs. Its arrays are all on that device, while the arrays of Page, BlockList, KvBlock,
/// AttentionPart and PageViews that describe them, and the Trace, are in host memory.
class Context {
 public:
  int threads = 1;         ///< On the CPU.
  int device = 0;          ///< On CUDA: the ordinal.
  void* stream = nullptr;  ///< On CUDA: PyTorch's current stream.

  /// On CUDA: device memory from PyTorch's allocator, for work that this call puts on the stream. Empty if
  /// there is too little.
  virtual Scratch allocate(size_t bytes) = 0;

 protected:
  ~Context() = default;
};

class Backend {
 public:
  virtual Status rms_norm(In x, In weight, Out y, const NormOptions&, Context&) const = 0;
  virtual Status add_rms_norm(In x, In update, In weight, Out sum, Out y, const NormOptions&,
                              Context&) const = 0;
  virtual Status gated_rms_norm(In x, In gate, In weight, Out y, const NormOptions&, Context&) const = 0;
  /// With `up` absent, `gate` holds both.
  virtual Status gated_activation(In gate, In up, Out y, const GateOptions&, Context&) const = 0;
  virtual Status softmax(In scores, Out y, const SoftmaxOptions&, Context&) const = 0;
  virtual Status hadamard(In x, Out y, Context&) const = 0;
  virtual Status linear(In x, In weight, Out y, const LinearOptions&, Context&) const = 0;

  virtual Status rope_table(const RopeFrequencies&, In positions, Out cos, Out sin, Context&) const = 0;
  virtual Status rope(In x, In cos, In sin, In positions, Out y, const RopeOptions&, Context&) const = 0;
  virtual Status rope_qk(In q, In k, In cos, In sin, In positions, Out q_out, Out k_out, const RopeOptions&,
                         Context&) const = 0;

  virtual Status convert(In source, Out target, const ConvertOptions&, Context&) const = 0;
  virtual Status write_kv(In k, In v, const Pages& k_pages, const Pages& v_pages, In slots,
                          const KvWriteOptions&, Context&) const = 0;
  virtual Status prepare_attention(const detail::PrepareArguments&, const PrepareOptions&,
                                   Context&) const = 0;

  /// The limits bound the call, for sizing its scratch.
  virtual Status attention(In q, In k, In v, Out out, const AttentionLimits&, const AttentionOptions&,
                           Context&) const = 0;
  virtual Status ragged_attention(In q, In k, In v, const RaggedBatch&, Out out, const AttentionLimits&,
                                  const AttentionOptions&, Context&) const = 0;
  virtual Status paged_attention(In q, const ConstPages& k_pages, const ConstPages& v_pages, const PageTable&,
                                 Out out, const AttentionLimits&, const AttentionOptions&,
                                 Context&) const = 0;
  virtual Status block_attention(In q, const BlockList<void>* lists, int64_t list_count, int64_t kv_heads,
                                 Out out, const AttentionLimits&, const AttentionOptions&,
                                 Context&) const = 0;
  virtual Status merge_attention(const AttentionPart* parts, int64_t count, Out out, Out log_sum_exp,
                                 Context&) const = 0;

  virtual Status score_pages(In q, const PageViews& key_pages, Out logits, const PageStepOptions&,
                             Context&) const = 0;
  virtual Status mix_pages(In weights, const PageViews& value_pages, Out out, const PageStepOptions&,
                           Context&) const = 0;
  virtual Status decode_step(In q, const PageViews& key_pages, const PageViews& value_pages, Out logits,
                             Out weights, Out out, const PageStepOptions&, Context&) const = 0;

 protected:
  ~Backend() = default;
};

const Backend& cpu_backend();
/// Defined only in a build with TKERN_PYTHON_CUDA.
const Backend& cuda_backend();

}  // namespace tkern::python
