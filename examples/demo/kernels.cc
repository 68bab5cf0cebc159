#include <numeric>

#include "demo.h"

namespace demo {
namespace {

using tkern::Executor;
using tkern::Format;

constexpr int kKvWidth = kKvHeads * kDim;

void show_rows(const Executor& executor) {
  Matrix x(kTokens, kHidden), other(kTokens, kHidden), y(kTokens, kHidden), gain(1, kHidden);
  const double size = x.bytes();
  report(
      "rms_norm, 256 tokens",
      [&] { return tkern::rms_norm(x.view(), gain.view(kHidden), y.view(), {}, executor); }, y,
      reference::rms_norm(x.values(), gain.values()), bytes(2 * size));
  report(
      "add_rms_norm",
      [&] {
        return tkern::add_rms_norm(x.view(), other.view(), gain.view(kHidden), {}, y.view(), {}, executor);
      },
      y, reference::rms_norm(reference::add(x.values(), other.values()), gain.values()), bytes(3 * size));
  report(
      "gated_rms_norm",
      [&] {
        return tkern::gated_rms_norm(x.view(), other.view(), gain.view(kHidden), y.view(), {}, executor);
      },
      y, reference::swiglu(other.values(), reference::rms_norm(x.values(), gain.values())), bytes(3 * size));
  report(
      "swiglu", [&] { return tkern::swiglu(x.view(), other.view(), y.view(), executor); }, y,
      reference::swiglu(x.values(), other.values()), bytes(3 * size));
  report(
      "softmax", [&] { return tkern::softmax(x.view(), y.view(), {}, executor); }, y,
      reference::softmax(x.values(), kHidden), bytes(2 * size));

  Matrix cos(kTokens, kDim / 2), sin(kTokens, kDim / 2);
  check(tkern::rope_table(tkern::RopeConfig{}, {}, cos.view(), sin.view()));
  const auto x_heads = x.view(kTokens, kHeads, kDim), y_heads = y.view(kTokens, kHeads, kDim);
  report(
      "rope",
      [&] {
        return tkern::rope(x_heads.transposed(0, 1), cos.view(), sin.view(), {}, y_heads.transposed(0, 1), {},
                           executor);
      },
      y, reference::rope(x.values(), kHeads, kDim), bytes(2 * size));
  report(
      "hadamard", [&] { return tkern::hadamard(x_heads, y_heads, executor); }, y,
      reference::hadamard(x.values(), kDim), bytes(2 * size));

  Matrix weight(kHidden, kHidden, Format::bf16);
  report(
      "linear, bf16 weights", [&] { return tkern::linear(x.view(), weight.view(), y.view(), {}, executor); },
      y, reference::linear(x.values(), weight.values(), kHidden),
      operations(2.0 * kTokens * kHidden * kHidden));
}

void show_prefill(const Executor& executor) {
  Matrix q(kTokens, kHidden), out(kTokens, kHidden), k(kTokens, kKvWidth, Format::f16),
      v(kTokens, kKvWidth, Format::f16);
  const tkern::ScratchBuffer scratch(
      tkern::attention_scratch_bytes({1, kTokens, kTokens, kHeads, kDim}, executor.threads));
  const auto by_head = [](Matrix& matrix, int heads) {
    return matrix.view(1, kTokens, heads, kDim).transposed(1, 2);
  };
  tkern::AttentionOptions options;
  options.causal = true;
  report(
      "attention, causal, f16 KV",
      [&] {
        return tkern::attention(by_head(q, kHeads), by_head(k, kKvHeads), by_head(v, kKvHeads),
                                by_head(out, kHeads), scratch, options, executor);
      },
      out, reference::attention(q.values(), k.values(), v.values(), kHeads, kKvHeads, kDim),
      operations(2.0 * kHidden * kTokens * kTokens));
}

/// The reference reads the pages as they were stored, so the error is attention's and not the format's.
void show_decode(Format format, const Executor& executor) {
  constexpr int kKeys = 4096, kPages = kKeys / kPageSize;
  Matrix q(1, kHidden), out(1, kHidden), new_k(kKeys, kKvWidth), new_v(kKeys, kKvWidth);
  Matrix k(kKeys, kKvWidth, format), v(kKeys, kKvWidth, format);
  const auto pages = [](Matrix& pool) {
    return pool.view(kPages, kPageSize, kKvHeads, kDim).transposed(1, 2);
  };
  std::vector<int> counting(kKeys);
  std::iota(counting.begin(), counting.end(), 0);
  check(tkern::write_kv(new_k.view(kKeys, kKvHeads, kDim), new_v.view(kKeys, kKvHeads, kDim), pages(k),
                        pages(v), tkern::view(counting.data(), kKeys), {}, executor));

  const tkern::PageTable table{tkern::view(counting.data(), 1, kPages), tkern::view(&kKeys, 1)};
  const tkern::ScratchBuffer scratch(
      tkern::attention_scratch_bytes({1, 1, kKeys, kHeads, kDim}, executor.threads));
  report(
      std::string("paged_attention, 1 query, 4096 keys in ") + tkern::format_name(format),
      [&] {
        return tkern::paged_attention(q.view(1, kHeads, kDim), pages(k), pages(v), table,
                                      out.view(1, kHeads, kDim), scratch, {}, executor);
      },
      out, reference::attention(q.values(), k.values(), v.values(), kHeads, kKvHeads, kDim),
      bytes(2 * k.bytes()));
}

}  // namespace

void show_kernels(const Executor& executor) {
  show_rows(executor);
  show_prefill(executor);
  for (const Format format : {Format::f16, Format::q8_0, Format::q4_0}) show_decode(format, executor);
}

}  // namespace demo
