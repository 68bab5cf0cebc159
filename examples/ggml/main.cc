// Computes attention twice in one ggml graph, by ggml_flash_attn_ext and by tkern, and compares the results.
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "attention_op.h"

namespace {

constexpr int kThreads = 2;
constexpr int64_t kHeads = 6, kKvHeads = 2, kDim = 64, kBatch = 2;

struct Problem {
  ggml_type type;
  int64_t tokens, keys;
  float softcap, max_bias;
};

template <class Value>
void fill(ggml_tensor* tensor, Value value) {
  std::vector<float> values(static_cast<size_t>(ggml_nelements(tensor)));
  for (size_t i = 0; i < values.size(); ++i) values[i] = value(static_cast<int64_t>(i));
  ggml_quantize_chunk(tensor->type, values.data(), tensor->data, 0, ggml_nrows(tensor), tensor->ne[0],
                      nullptr);
}

/// The root mean square of the difference, over that of `reference`.
double relative_difference(const ggml_tensor* result, const ggml_tensor* reference) {
  double difference = 0.0, size = 0.0;
  for (int64_t i = 0; i < ggml_nelements(reference); ++i) {
    const double expected = ggml_get_data_f32(reference)[i];
    difference += std::pow(ggml_get_data_f32(result)[i] - expected, 2);
    size += expected * expected;
  }
  return std::sqrt(difference / size);
}

bool agrees(const Problem& problem, ggml_backend_t backend) {
  const ggml_context_ptr owner(
      ggml_init({64 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true}));
  ggml_context* context = owner.get();

  // As llama.cpp holds them: [dim, head, token or cell, batch], permuted for attention.
  ggml_tensor* queries = ggml_new_tensor_4d(context, GGML_TYPE_F32, kDim, kHeads, problem.tokens, kBatch);
  ggml_tensor* k_cache = ggml_new_tensor_4d(context, problem.type, kDim, kKvHeads, problem.keys, kBatch);
  ggml_tensor* v_cache = ggml_dup_tensor(context, k_cache);
  ggml_tensor* mask = ggml_new_tensor_2d(context, GGML_TYPE_F16, problem.keys, GGML_PAD(problem.tokens, 64));
  ggml_tensor* sinks = ggml_new_tensor_1d(context, GGML_TYPE_F32, kHeads);
  for (ggml_tensor* input : {queries, k_cache, v_cache, sinks, mask}) ggml_set_input(input);
  const auto by_head = [&](ggml_tensor* tensor) { return ggml_permute(context, tensor, 0, 2, 1, 3); };
  ggml_tensor *q = by_head(queries), *k = by_head(k_cache), *v = by_head(v_cache);

  ggml_tensor* theirs =
      ggml_flash_attn_ext(context, q, k, v, mask, 0.125F, problem.max_bias, problem.softcap);
  ggml_flash_attn_ext_add_sinks(theirs, sinks);
  AttentionOp op;
  ggml_tensor* ours = op.replace(context, theirs, kThreads);
  if (ours == theirs) return std::puts("tkern declined the node"), false;

  ggml_cgraph* graph = ggml_new_graph(context);
  for (ggml_tensor* output : {theirs, ours}) {
    ggml_set_output(output);
    ggml_build_forward_expand(graph, output);
  }
  const ggml_gallocr_ptr allocator(ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend)));
  if (!ggml_gallocr_alloc_graph(allocator.get(), graph)) return false;

  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (ggml_tensor* input : {queries, k_cache, v_cache, sinks})
    fill(input, [&](int64_t) { return normal(random); });
  fill(mask, [&](int64_t i) {  // Causal, and every seventh cell belongs to another sequence.
    const int64_t key = i % problem.keys, position = problem.keys - problem.tokens + i / problem.keys;
    const auto alibi = static_cast<float>(problem.max_bias > 0 ? key - position : 0);
    return key <= position && key % 7 != 3 ? alibi : -INFINITY;
  });
  if (ggml_backend_graph_compute(backend, graph) != GGML_STATUS_SUCCESS || !op.status().ok()) {
    std::printf("the graph failed: %s\n", op.status().message());
    return false;
  }

  // Beyond f32, the difference is ggml's: it rounds q to K's precision, and sums f16 values in f16.
  const double limit = problem.type == GGML_TYPE_F32 ? 1e-5 : 2e-2;
  const double difference = relative_difference(ours, theirs);
  std::printf("%-5s %3lld queries, %4lld keys, soft cap %g, ALiBi %g: relative difference %.1e%s\n",
              ggml_type_name(problem.type), static_cast<long long>(problem.tokens),
              static_cast<long long>(problem.keys), problem.softcap, problem.max_bias, difference,
              difference < limit ? "" : ", too large");
  return difference < limit;
}

}  // namespace

int main() {
  const ggml_backend_ptr backend(ggml_backend_cpu_init());
  ggml_backend_cpu_set_n_threads(backend.get(), kThreads);
  int failures = 0;
  for (const ggml_type type :
       {GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q4_1}) {
    for (const Problem& problem : {Problem{type, 1, 4096, 0, 0}, Problem{type, 100, 256, 0, 0},
                                   Problem{type, 5, 512, 2, 0}, Problem{type, 40, 256, 0, 8}}) {
      failures += agrees(problem, backend.get()) ? 0 : 1;
    }
  }
  return failures == 0 ? 0 : 1;
}
