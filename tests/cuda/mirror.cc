#include "cuda/mirror.h"

#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>

#include "support/backend_attention.h"

namespace tkern::test {
namespace {

constexpr size_t kScratchMargin = 129;

void copy_spans(const Allocation& allocation, uint8_t* target, const uint8_t* source) {
  for (const Span& span : allocation.backed()) {
    require(cudaMemcpyAsync(target + span.offset, source + span.offset, static_cast<size_t>(span.bytes),
                            cudaMemcpyDefault, test_stream()));
  }
}

/// An invalid call may claim any count.
bool is_readable(const void* array, int64_t count) {
  return array != nullptr && count > 0 && count < 1 << 24;
}

}  // namespace

bool backend::is_device() { return true; }

bool backend::rounds_operands(Format /*q*/) { return true; }

cudaStream_t test_stream() {
  static cudaStream_t stream = nullptr;
  if (stream == nullptr) require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

void require(cudaError_t error) {
  if (error == cudaSuccess) return;
  ADD_FAILURE() << "CUDA: " << cudaGetErrorString(error);
  std::fflush(stdout);
  std::_Exit(1);
}

Mirror::~Mirror() {
  for (void* memory : memory_) require(cudaFree(memory));
}

void* Mirror::allocate(size_t bytes) {
  require(cudaMalloc(&memory_.emplace_back(), bytes));
  return memory_.back();
}

void* Mirror::upload(const void* host, size_t bytes) {
  void* device = allocate(bytes);
  require(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, test_stream()));
  return device;
}

void* Mirror::address(const void* host) {
  const Allocation* allocation = allocation_at(host);
  if (allocation == nullptr) return const_cast<void*>(host);
  uint8_t*& twin = twins_[allocation];
  if (twin == nullptr) {
    twin = static_cast<uint8_t*>(allocate(static_cast<size_t>(allocation->bytes())));
    copy_spans(*allocation, twin, allocation->data());
  }
  return twin + (static_cast<const uint8_t*>(host) - allocation->data());
}

AnyView Mirror::operator()(AnyView view) { return view.data = address(view.data), view; }

ConstAnyView Mirror::operator()(ConstAnyView view) { return view.data = address(view.data), view; }

Fp8Scales Mirror::operator()(const Fp8Scales& scales) { return {(*this)(scales.k), (*this)(scales.v)}; }

PageTable Mirror::operator()(const PageTable& table) {
  Mirror& twin = *this;
  return {twin(table.pages), twin(table.kv_lens), twin(table.query_starts), twin(table.page_starts),
          twin(table.last_page_lens)};
}

PageList Mirror::operator()(PageList list) {
  if (!is_readable(list.pages, list.count)) return list;
  std::vector<Page> pages(list.pages, list.pages + list.count);
  for (Page& page : pages) page.data = address(page.data);
  list.pages = static_cast<const Page*>(upload(pages.data(), pages.size() * sizeof(Page)));
  return list;
}

PageViews Mirror::operator()(const PageViews& pages) {
  if (!is_readable(pages.views, pages.count)) return pages;
  std::vector<ConstAnyView>& views = views_.emplace_back(pages.views, pages.views + pages.count);
  for (ConstAnyView& view : views) view = (*this)(view);
  return {views.data(), pages.count};
}

AttentionOptions Mirror::operator()(AttentionOptions options) {
  for (ConstAnyView* view :
       {&options.mask, &options.query_positions, &options.kv_lens, &options.alibi_slopes, &options.sinks,
        &options.prefix_groups, &options.prefix_lens, &options.tree_mask, &options.key_indices})
    *view = (*this)(*view);
  for (AnyView* view : {&options.log_sum_exp, &options.page_mass, &options.mask_cache})
    *view = (*this)(*view);
  options.fp8_scales = (*this)(options.fp8_scales);
  return options;
}

PageStepOptions Mirror::operator()(PageStepOptions options) {
  options.fp8_scales = (*this)(options.fp8_scales);
  options.known_logits = (*this)(options.known_logits);
  return options;
}

detail::Pages Mirror::operator()(const detail::Pages& pages) {
  return pages.listed ? detail::Pages((*this)(pages.list)) : detail::Pages((*this)(pages.pool));
}

detail::ConstPages Mirror::operator()(const detail::ConstPages& pages) {
  return pages.listed ? detail::ConstPages((*this)(pages.list)) : detail::ConstPages((*this)(pages.pool));
}

const BlockList<void>* Mirror::operator()(const BlockList<void>* lists, int64_t count) {
  if (!is_readable(lists, count)) return lists;
  std::vector<BlockList<void>> twins(lists, lists + count);
  for (size_t token = 0; token < twins.size(); ++token) {
    const BlockList<void>& list = lists[token];
    if (token > 0 && list.blocks == lists[token - 1].blocks && list.count == lists[token - 1].count) {
      twins[token].blocks = twins[token - 1].blocks;
    } else if (list.count > 0) {
      std::vector<KvBlock<void>> blocks(list.blocks, list.blocks + list.count);
      for (KvBlock<void>& block : blocks) block.k = address(block.k), block.v = address(block.v);
      twins[token].blocks =
          static_cast<const KvBlock<void>*>(upload(blocks.data(), blocks.size() * sizeof(blocks[0])));
    }
  }
  return static_cast<const BlockList<void>*>(upload(twins.data(), twins.size() * sizeof(twins[0])));
}

backend::Counted<BlockList<void>> Mirror::operator()(const backend::Counted<BlockList<void>>& lists) {
  return {(*this)(lists.items, lists.count), lists.count};
}

backend::Counted<AttentionPart> Mirror::operator()(const backend::Counted<AttentionPart>& parts) {
  if (!is_readable(parts.items, parts.count)) return parts;
  parts_.assign(parts.items, parts.items + parts.count);
  for (AttentionPart& part : parts_) part = {(*this)(part.out), (*this)(part.log_sum_exp)};
  return {parts_.data(), parts.count};
}

Scratch Mirror::operator()(const backend::ScratchFor& wanted) {
  return scratch(backend::attention_scratch_bytes(wanted.limits));
}

StateBatch Mirror::operator()(const StateBatch& batch) {
  return {(*this)(batch.query_starts), (*this)(batch.slots), (*this)(batch.snapshot_slots)};
}

LinearAttentionOptions Mirror::operator()(LinearAttentionOptions options) {
  for (ConstAnyView* view :
       {&options.decay, &options.beta, &options.log_rate, &options.decay_bias, &options.initial_state})
    *view = (*this)(*view);
  return options;
}

ConvOptions Mirror::operator()(ConvOptions options) { return options.bias = (*this)(options.bias), options; }

RaggedBatch Mirror::operator()(const RaggedBatch& batch) {
  return {(*this)(batch.query_starts), (*this)(batch.key_starts)};
}

SoftmaxOptions Mirror::operator()(SoftmaxOptions options) {
  return options.mask = (*this)(options.mask), options;
}

KvWriteOptions Mirror::operator()(const KvWriteOptions& options) { return {(*this)(options.fp8_scales)}; }

ConvertOptions Mirror::operator()(const ConvertOptions& options) {
  return {(*this)(options.source_scales), (*this)(options.target_scales)};
}

PrepareOptions Mirror::operator()(PrepareOptions options) {
  for (ConstAnyView* view : {&options.q_norm_weight, &options.k_norm_weight}) *view = (*this)(*view);
  options.fp8_scales = (*this)(options.fp8_scales);
  return options;
}

Scratch Mirror::scratch(size_t bytes) {
  scratch_bytes_ = backend::settings().scratch_bytes.value_or(bytes == SIZE_MAX ? 0 : bytes);
  scratch_ = static_cast<uint8_t*>(allocate(scratch_bytes_ + 2 * kScratchMargin));
  require(cudaMemsetAsync(scratch_, 0xFF, scratch_bytes_ + 2 * kScratchMargin, test_stream()));
  return {scratch_ + kScratchMargin, scratch_bytes_};
}

void Mirror::refresh() {
  for (const auto& [allocation, twin] : twins_) copy_spans(*allocation, twin, allocation->data());
}

Status Mirror::finish(const Status& status) {
  for (const auto& [allocation, twin] : twins_) copy_spans(*allocation, allocation->data(), twin);
  const std::vector<uint8_t> untouched(2 * kScratchMargin, 0xFF);
  std::vector<uint8_t> margins = untouched;
  for (size_t side = 0; scratch_ != nullptr && side < 2; ++side) {
    require(cudaMemcpyAsync(&margins[side * kScratchMargin],
                            scratch_ + side * (kScratchMargin + scratch_bytes_), kScratchMargin,
                            cudaMemcpyDeviceToHost, test_stream()));
  }
  require(cudaStreamSynchronize(test_stream()));
  EXPECT_EQ(margins, untouched) << "the call wrote outside its scratch";
  return status;
}

}  // namespace tkern::test
