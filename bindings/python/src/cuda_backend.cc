// The CUDA kernels, on the tensors' device and PyTorch's current stream.
#include <vector>

#include "backend.h"
#include "tkern/cuda/tkern.cuh"

namespace tkern::python {
namespace {

using detail::gpu::status_of;

/// Makes the call's device current while it lives, and stands for the call's stream.
class Visit {
 public:
  explicit Visit(Context& context) : context_(context) {
    if (cudaGetDevice(&home_) != cudaSuccess) home_ = context.device;
    cudaSetDevice(context.device);
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() {
    if (home_ != context_.device) cudaSetDevice(home_);
  }

  operator cudaStream_t() const { return static_cast<cudaStream_t>(context_.stream); }

  Scratch scratch(const AttentionLimits& limits) {
    return context_.allocate(cuda::attention_scratch_bytes(limits));
  }

  /// Points `items` to a copy on the device.
  template <class T>
  Status upload(const char* name, const T*& items, int64_t count) {
    if (count <= 0) return {};
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    TKERN_TRY(status_of(cudaStreamIsCapturing(*this, &capture), "read the stream's state"));
    if (capture != cudaStreamCaptureStatusNone) {
      return detail::failure(StatusCode::unsupported, "%s: a Python list cannot be captured in a CUDA graph",
                             name);
    }
    const size_t bytes = static_cast<size_t>(count) * sizeof(T);
    void* copy = context_.allocate(bytes).data;
    if (copy == nullptr) return status_of(cudaErrorMemoryAllocation, "upload a list");
    TKERN_TRY(status_of(cudaMemcpyAsync(copy, items, bytes, cudaMemcpyHostToDevice, *this), "upload a list"));
    items = static_cast<const T*>(copy);
    return {};
  }

  template <class AnyPages>
  Status upload(AnyPages& k, AnyPages& v) {
    TKERN_TRY(upload("k_pages", k.list.pages, k.list.count));
    return upload("v_pages", v.list.pages, v.list.count);
  }

  /// Uploads all the blocks in one copy, a shared list once, and then the lists.
  Status upload(const BlockList<void>*& lists, int64_t count) {
    std::vector<BlockList<void>> twins(lists, lists + count);
    std::vector<KvBlock<void>> blocks;
    std::vector<size_t> starts;
    for (int64_t token = 0; token < count; ++token) {
      const BlockList<void>& list = lists[token];
      const bool shared = token > 0 && list.blocks == lists[token - 1].blocks;
      starts.push_back(shared ? starts.back() : blocks.size());
      if (!shared) blocks.insert(blocks.end(), list.blocks, list.blocks + list.count);
    }
    const KvBlock<void>* uploaded = blocks.data();
    TKERN_TRY(upload("blocks", uploaded, static_cast<int64_t>(blocks.size())));
    for (size_t token = 0; token < twins.size(); ++token) twins[token].blocks = uploaded + starts[token];
    lists = twins.data();
    return upload("blocks", lists, count);
  }

 private:
  Context& context_;
  int home_ = 0;
};

class CudaBackend final : public Backend {
  Status rms_norm(In x, In weight, Out y, const NormOptions& options, Context& context) const override {
    return cuda::rms_norm(x, weight, y, options, Visit(context));
  }
  Status add_rms_norm(In x, In update, In weight, Out sum, Out y, const NormOptions& options,
                      Context& context) const override {
    return cuda::add_rms_norm(x, update, weight, sum, y, options, Visit(context));
  }
  Status gated_rms_norm(In x, In gate, In weight, Out y, const NormOptions& options,
                        Context& context) const override {
    return cuda::gated_rms_norm(x, gate, weight, y, options, Visit(context));
  }
  Status gated_activation(In gate, In up, Out y, const GateOptions& options,
                          Context& context) const override {
    return up.present() ? cuda::gated_activation(gate, up, y, options, Visit(context))
                        : cuda::gated_activation(gate, y, options, Visit(context));
  }
  Status softmax(In scores, Out y, const SoftmaxOptions& options, Context& context) const override {
    return cuda::softmax(scores, y, options, Visit(context));
  }
  Status hadamard(In x, Out y, Context& context) const override {
    return cuda::hadamard(x, y, Visit(context));
  }
  Status linear(In /*x*/, In /*weight*/, Out /*y*/, const LinearOptions& /*options*/,
                Context& /*context*/) const override {
    return {StatusCode::unsupported,
            "x: linear runs on the CPU only; on CUDA use torch.nn.functional.linear"};
  }

  Status rope_table(const RopeFrequencies& frequencies, In positions, Out cos, Out sin,
                    Context& context) const override {
    return cuda::rope_table(frequencies, positions, cos, sin, Visit(context));
  }
  Status rope(In x, In cos, In sin, In positions, Out y, const RopeOptions& options,
              Context& context) const override {
    return cuda::rope(x, cos, sin, positions, y, options, Visit(context));
  }
  Status rope_qk(In q, In k, In cos, In sin, In positions, Out q_out, Out k_out, const RopeOptions& options,
                 Context& context) const override {
    return cuda::rope_qk(q, k, cos, sin, positions, q_out, k_out, options, Visit(context));
  }

  Status convert(In source, Out target, const ConvertOptions& options, Context& context) const override {
    return cuda::convert(source, target, options, Visit(context));
  }
  Status write_kv(In k, In v, const Pages& k_pages, const Pages& v_pages, In slots,
                  const KvWriteOptions& options, Context& context) const override {
    Visit visit(context);
    Pages keys = k_pages, values = v_pages;
    TKERN_TRY(visit.upload(keys, values));
    return cuda::write_kv(k, v, keys, values, slots, options, visit);
  }
  Status prepare_attention(const detail::PrepareArguments& arguments, const PrepareOptions& options,
                           Context& context) const override {
    Visit visit(context);
    detail::PrepareArguments a = arguments;
    TKERN_TRY(visit.upload(a.k_pages, a.v_pages));
    return cuda::prepare_attention(a.q, a.k, a.v, a.cos, a.sin, a.positions, a.q_out, a.k_pages, a.v_pages,
                                   a.slots, options, visit);
  }

  Status attention(In q, In k, In v, Out out, const AttentionLimits& limits, const AttentionOptions& options,
                   Context& context) const override {
    Visit visit(context);
    return cuda::attention(q, k, v, out, visit.scratch(limits), options, visit);
  }
  Status ragged_attention(In q, In k, In v, const RaggedBatch& batch, Out out, const AttentionLimits& limits,
                          const AttentionOptions& options, Context& context) const override {
    Visit visit(context);
    return cuda::ragged_attention(q, k, v, batch, out, visit.scratch(limits), options, visit);
  }
  Status paged_attention(In q, const ConstPages& k_pages, const ConstPages& v_pages, const PageTable& table,
                         Out out, const AttentionLimits& limits, const AttentionOptions& options,
                         Context& context) const override {
    Visit visit(context);
    ConstPages keys = k_pages, values = v_pages;
    TKERN_TRY(visit.upload(keys, values));
    return cuda::paged_attention(q, keys, values, table, out, visit.scratch(limits), options, visit);
  }
  Status block_attention(In q, const BlockList<void>* lists, int64_t list_count, int64_t kv_heads, Out out,
                         const AttentionLimits& limits, const AttentionOptions& options,
                         Context& context) const override {
    AttentionOptions on_host = options;
    on_host.fp8_scales = {};
    TKERN_TRY(cuda::check_block_attention(q, lists, list_count, kv_heads, out, on_host));
    Visit visit(context);
    TKERN_TRY(visit.upload(lists, list_count));
    return cuda::block_attention(q, lists, list_count, kv_heads, out, visit.scratch(limits), options, visit);
  }
  Status merge_attention(const AttentionPart* parts, int64_t count, Out out, Out log_sum_exp,
                         Context& context) const override {
    return cuda::merge_attention(parts, count, out, log_sum_exp, Visit(context));
  }

  Status score_pages(In q, const PageViews& key_pages, Out logits, const PageStepOptions& options,
                     Context& context) const override {
    return cuda::score_pages(q, key_pages, logits, options, Visit(context));
  }
  Status mix_pages(In weights, const PageViews& value_pages, Out out, const PageStepOptions& options,
                   Context& context) const override {
    return cuda::mix_pages(weights, value_pages, out, options, Visit(context));
  }
  Status decode_step(In q, const PageViews& key_pages, const PageViews& value_pages, Out logits, Out weights,
                     Out out, const PageStepOptions& options, Context& context) const override {
    return cuda::decode_step(q, key_pages, value_pages, logits, weights, out, options, Visit(context));
  }
};

}  // namespace

const Backend& cuda_backend() {
  static const CudaBackend backend;
  return backend;
}

}  // namespace tkern::python
