// The CPU kernels, on the process's OpenMP threads, which are PyTorch's too.
#include "backend.h"
#include "tkern/adapters/openmp.h"
#include "tkern/tkern.h"

namespace tkern::python {
namespace {

Executor executor(const Context& context) { return openmp_executor(context.threads); }

/// Each calling thread keeps the largest scratch that it has needed.
Scratch scratch(const AttentionLimits& limits, const Context& context) {
  thread_local ScratchBuffer buffer;
  buffer.reserve(attention_scratch_bytes(limits, context.threads));
  return buffer;
}

class CpuBackend final : public Backend {
  Status rms_norm(In x, In weight, Out y, const NormOptions& options, Context& context) const override {
    return tkern::rms_norm(x, weight, y, options, executor(context));
  }
  Status add_rms_norm(In x, In update, In weight, Out sum, Out y, const NormOptions& options,
                      Context& context) const override {
    return tkern::add_rms_norm(x, update, weight, sum, y, options, executor(context));
  }
  Status gated_rms_norm(In x, In gate, In weight, Out y, const NormOptions& options,
                        Context& context) const override {
    return tkern::gated_rms_norm(x, gate, weight, y, options, executor(context));
  }
  Status gated_activation(In gate, In up, Out y, const GateOptions& options,
                          Context& context) const override {
    return up.present() ? tkern::gated_activation(gate, up, y, options, executor(context))
                        : tkern::gated_activation(gate, y, options, executor(context));
  }
  Status softmax(In scores, Out y, const SoftmaxOptions& options, Context& context) const override {
    return tkern::softmax(scores, y, options, executor(context));
  }
  Status hadamard(In x, Out y, Context& context) const override {
    return tkern::hadamard(x, y, executor(context));
  }
  Status linear(In x, In weight, Out y, const LinearOptions& options, Context& context) const override {
    return tkern::linear(x, weight, y, options, executor(context));
  }

  Status rope_table(const RopeFrequencies& frequencies, In positions, Out cos, Out sin,
                    Context& context) const override {
    return tkern::rope_table(frequencies, positions, cos, sin, executor(context));
  }
  Status rope(In x, In cos, In sin, In positions, Out y, const RopeOptions& options,
              Context& context) const override {
    return tkern::rope(x, cos, sin, positions, y, options, executor(context));
  }
  Status rope_qk(In q, In k, In cos, In sin, In positions, Out q_out, Out k_out, const RopeOptions& options,
                 Context& context) const override {
    return tkern::rope_qk(q, k, cos, sin, positions, q_out, k_out, options, executor(context));
  }

  Status convert(In source, Out target, const ConvertOptions& options, Context& context) const override {
    return tkern::convert(source, target, options, executor(context));
  }
  Status write_kv(In k, In v, const Pages& k_pages, const Pages& v_pages, In slots,
                  const KvWriteOptions& options, Context& context) const override {
    return tkern::write_kv(k, v, k_pages, v_pages, slots, options, executor(context));
  }
  Status prepare_attention(const detail::PrepareArguments& a, const PrepareOptions& options,
                           Context& context) const override {
    return tkern::prepare_attention(a.q, a.k, a.v, a.cos, a.sin, a.positions, a.q_out, a.k_pages, a.v_pages,
                                    a.slots, options, executor(context));
  }

  Status attention(In q, In k, In v, Out out, const AttentionLimits& limits, const AttentionOptions& options,
                   Context& context) const override {
    return tkern::attention(q, k, v, out, scratch(limits, context), options, executor(context));
  }
  Status ragged_attention(In q, In k, In v, const RaggedBatch& batch, Out out, const AttentionLimits& limits,
                          const AttentionOptions& options, Context& context) const override {
    return tkern::ragged_attention(q, k, v, batch, out, scratch(limits, context), options, executor(context));
  }
  Status paged_attention(In q, const ConstPages& k_pages, const ConstPages& v_pages, const PageTable& table,
                         Out out, const AttentionLimits& limits, const AttentionOptions& options,
                         Context& context) const override {
    return tkern::paged_attention(q, k_pages, v_pages, table, out, scratch(limits, context), options,
                                  executor(context));
  }
  Status block_attention(In q, const BlockList<void>* lists, int64_t list_count, int64_t kv_heads, Out out,
                         const AttentionLimits& limits, const AttentionOptions& options,
                         Context& context) const override {
    return tkern::block_attention(q, lists, list_count, kv_heads, out, scratch(limits, context), options,
                                  executor(context));
  }
  Status merge_attention(const AttentionPart* parts, int64_t count, Out out, Out log_sum_exp,
                         Context& context) const override {
    return tkern::merge_attention(parts, count, out, log_sum_exp, executor(context));
  }

  Status score_pages(In q, const PageViews& key_pages, Out logits, const PageStepOptions& options,
                     Context& context) const override {
    return tkern::score_pages(q, key_pages, logits, options, executor(context));
  }
  Status mix_pages(In weights, const PageViews& value_pages, Out out, const PageStepOptions& options,
                   Context& context) const override {
    return tkern::mix_pages(weights, value_pages, out, options, executor(context));
  }
  Status decode_step(In q, const PageViews& key_pages, const PageViews& value_pages, Out logits, Out weights,
                     Out out, const PageStepOptions& options, Context& context) const override {
    return tkern::decode_step(q, key_pages, value_pages, logits, weights, out, options, executor(context));
  }
};

}  // namespace

const Backend& cpu_backend() {
  static const CpuBackend backend;
  return backend;
}

}  // namespace tkern::python
