// Runs one call of the host's cases on the GPU: gives each array that it names a twin there, and copies them
// back.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "support/allocation.h"
#include "support/array.h"
#include "support/backend_arguments.h"
#include "tkern/layers/arguments.h"
#include "tkern/spec/causal_conv.h"
#include "tkern/spec/layer_norm.h"
#include "tkern/spec/linear_attention.h"
#include "tkern/spec/merge.h"
#include "tkern/spec/page_copy.h"
#include "tkern/spec/page_steps.h"
#include "tkern/spec/prepare.h"
#include "tkern/spec/softmax.h"

namespace tkern::test {

/// Not the default stream, and it does not wait for that one, so that work put there by mistake shows.
cudaStream_t test_stream();

/// Ends the program on an error, since CUDA cannot recover from most.
void require(cudaError_t error);

/// `mirror(argument)` is the argument with device addresses. An address in no test array stays as it is.
class Mirror {
 public:
  Mirror() = default;
  Mirror(const Mirror&) = delete;
  Mirror& operator=(const Mirror&) = delete;
  ~Mirror();

  void* address(const void* host);

  AnyView operator()(AnyView view);
  ConstAnyView operator()(ConstAnyView view);
  Fp8Scales operator()(const Fp8Scales& scales);
  PageTable operator()(const PageTable& table);
  PageList operator()(PageList list);
  PageViews operator()(const PageViews& pages);
  AttentionOptions operator()(AttentionOptions options);
  PageStepOptions operator()(PageStepOptions options);
  detail::Pages operator()(const detail::Pages& pages);
  detail::ConstPages operator()(const detail::ConstPages& pages);
  const BlockList<void>* operator()(const BlockList<void>* lists, int64_t count);
  backend::Counted<BlockList<void>> operator()(const backend::Counted<BlockList<void>>& lists);
  backend::Counted<AttentionPart> operator()(const backend::Counted<AttentionPart>& parts);
  Scratch operator()(const backend::ScratchFor& wanted);
  Scratch operator()(const backend::ScratchOf& wanted) { return scratch(wanted.bytes); }
  StateBatch operator()(const StateBatch& batch);
  LinearAttentionOptions operator()(LinearAttentionOptions options);
  ConvOptions operator()(ConvOptions options);
  RaggedBatch operator()(const RaggedBatch& batch);
  SoftmaxOptions operator()(SoftmaxOptions options);
  KvWriteOptions operator()(const KvWriteOptions& options);
  ConvertOptions operator()(const ConvertOptions& options);
  PrepareOptions operator()(PrepareOptions options);

  // These name no device memory.
  int64_t operator()(int64_t number) { return number; }
  detail::CopyUnit operator()(detail::CopyUnit unit) { return unit; }
  NormOptions operator()(const NormOptions& options) { return options; }
  LayerNormOptions operator()(const LayerNormOptions& options) { return options; }
  Activation operator()(Activation activation) { return activation; }
  GateOptions operator()(const GateOptions& options) { return options; }
  RopeOptions operator()(const RopeOptions& options) { return options; }
  RopeConfig operator()(const RopeConfig& config) { return config; }
  RopeFrequencies operator()(const RopeFrequencies& frequencies) { return frequencies; }

  /// `bytes` (or backend::settings().scratch_bytes) of NaN at an odd address, between markers.
  Scratch scratch(size_t bytes);

  /// Copies the host's arrays to their twins again.
  void refresh();
  /// Waits for the stream, copies the twins back, and returns `status`.
  Status finish(const Status& status);

 private:
  void* allocate(size_t bytes);
  void* upload(const void* host, size_t bytes);

  std::map<const Allocation*, uint8_t*> twins_;
  std::vector<void*> memory_;
  std::vector<std::vector<ConstAnyView>> views_;
  std::vector<AttentionPart> parts_;
  uint8_t* scratch_ = nullptr;
  size_t scratch_bytes_ = 0;
};

}  // namespace tkern::test
