// The pass before attention. Each token goes through the separate kernels' own row functions while it is in
// the L1 cache, and is rounded between them as it would be in memory, so the bits are theirs.

/// Heads of one token, `stride` bytes apart.
struct TokenHeads {
  Byte* data;
  int64_t stride;
};

/// The steps that a call applies to q, or to k; null for those that it leaves out.
struct HeadSteps {
  NormSteps norm;
  const Byte* weight;
  RotateHeads rotate;
  void (*spread)(const Byte*, Byte*, int64_t);
};

template <FormatSet Activations>
HWY_INLINE HeadSteps head_steps(const PrepareCall& call, const Tensor& weight) {
  HeadSteps steps{{}, weight.data, nullptr, nullptr};
  if (weight.present()) {
    steps.norm = norm_steps<Activations, kFloatFormats, false>(call.q.format, weight.format);
  }
  with_format<Activations>(call.q.format, [&](auto format) {
    if (call.tables.cos.present()) steps.rotate = rotate_heads<decltype(format)::value>;
    if (call.hadamard) steps.spread = hadamard_row<decltype(format)::value>;
  });
  return steps;
}

/// Returns where the result is: in `y`, or still in `x` if there are no steps.
HWY_MAYBE_UNUSED HWY_NOINLINE TokenHeads transform_heads(const PrepareCall& call, const HeadSteps& steps,
                                                         const Turn& turn, TokenHeads x, TokenHeads y,
                                                         int64_t heads) {
  const int64_t dim = call.q.width();
  if (steps.weight != nullptr) {
    NormFactors factors[kNormGroup];
    for (int64_t head = 0; head < heads; ++head)
      factors[head] = steps.norm.measure(x.data + head * x.stride, dim, call.norm.eps);
    for (int64_t head = 0; head < heads; ++head) {
      const Byte* from = x.data + head * x.stride;
      steps.norm.scale({from, nullptr, {y.data + head * y.stride}, {from, nullptr}, factors[head]},
                       steps.weight, dim, call.norm.weight_offset);
    }
    x = y;
  }
  if (steps.rotate != nullptr) {
    steps.rotate({x.data, {y.data}, x.stride, y.stride, heads, &turn, 0}, dim, call.tables.pairs(),
                 call.tables.options.pairing);
    x = y;
  }
  if (steps.spread == nullptr) return x;
  for (int64_t head = 0; head < heads; ++head)
    steps.spread(x.data + head * x.stride, y.data + head * y.stride, dim);
  return y;
}

/// Bytes of heads that go through all the steps together, well inside the L1 cache.
inline constexpr int64_t kPreparedBytes = 4 * kMaxHeadDim;

template <FormatSet Activations, FormatSet Caches>
HWY_INLINE void write_heads(const KvWriteSide& side, TokenHeads from, int64_t first_head, int64_t heads,
                            int64_t slot) {
  const int64_t page = slot / side.store.page_size();
  for (int64_t i = 0; i < heads; ++i) {
    const KvRows to = rows_at(side.store, page, first_head + i, slot - page * side.store.page_size());
    convert_row<Activations, Caches>(
        {from.data + i * from.stride, side.rows.format, 1.0F},
        {to.data, to.format, fp8_scale_at(side.store.fp8_scales, first_head + i)}, side.store.dim());
  }
}

HWY_INLINE TokenHeads heads_at(const Tensor& tensor, int64_t token, int64_t head) {
  return {tensor.row(0, token, head), tensor.strides[2]};
}

template <FormatSet Activations, FormatSet Caches>
HWY_NOINLINE void prepare_token(const PrepareCall& call, const HeadSteps& q_steps, const HeadSteps& k_steps,
                                int64_t token, int64_t slot) {
  HWY_ALIGN float staging[turn_floats(kMaxRopePairs)];
  const Turn turn = call.tables.cos.present() ? turn_of(call.tables, 0, token, staging) : Turn{};
  const int64_t head_bytes = call.q.width() * stride_unit(call.q.format);
  const int64_t group = min_of(kPreparedBytes / head_bytes, kNormGroup);
  for (int64_t head = 0; head < call.q.extents[2]; head += group) {
    const int64_t heads = min_of(call.q.extents[2] - head, group);
    const TokenHeads out = heads_at(call.q_out, token, head);
    const TokenHeads result = transform_heads(call, q_steps, turn, heads_at(call.q, token, head), out, heads);
    for (int64_t i = 0; result.data != out.data && i < heads; ++i) {
      memcpy(out.data + i * out.stride, result.data + i * result.stride, static_cast<size_t>(head_bytes));
    }
  }
  if (slot < 0) return;

  const KvWriteCall& write = call.write;
  const int64_t kv_heads = write.k.store.kv_heads();
  HWY_ALIGN Byte keys[kPreparedBytes];
  for (int64_t head = 0; head < kv_heads; head += group) {
    const int64_t heads = min_of(kv_heads - head, group);
    const TokenHeads result =
        transform_heads(call, k_steps, turn, heads_at(write.k.rows, token, head), {keys, head_bytes}, heads);
    write_heads<Activations, Caches>(write.k, result, head, heads, slot);
  }
  if (write.v.rows.present())
    write_heads<Activations, Caches>(write.v, heads_at(write.v.rows, token, 0), 0, kv_heads, slot);
}

/// A token belongs to the thread that its slot hashes to, so of two tokens with one slot the later stays.
/// Runs of 4 slots go together, and multiples of the golden ratio spread consecutive runs evenly.
TKERN_FN int64_t owner_of_slot(int64_t slot, int64_t workers) {
  const uint32_t hash = static_cast<uint32_t>(slot / 4) * 0x9E3779B9U;
  return int64_t{hash} * workers >> 32;
}

template <FormatSet Sources, FormatSet Caches>
void run_kernel(Target, Formats<Sources, Caches>, const PrepareCall& call, const Executor& executor) {
  constexpr FormatSet kActivations = Sources & kFloatFormats;
  const int64_t tokens = call.q.extents[1];
  const int64_t token_width = (call.q.extents[2] + 2 * call.write.k.store.kv_heads()) * call.q.width();
  if (token_width == 0) return;
  const HeadSteps q_steps = head_steps<kActivations>(call, call.q_norm_weight);
  const HeadSteps k_steps = head_steps<kActivations>(call, call.k_norm_weight);
  const int64_t workers = worker_count(executor, Work{tokens * token_width / (kRowGrain / 2)}, tokens / 8);
  for_each_worker(executor, static_cast<int>(workers), [&](int64_t worker) HWY_ATTR {
    for (int64_t token = 0; token < tokens; ++token) {
      const int64_t slot = index_at(call.write.slots, token);
      if (owner_of_slot(slot < 0 ? token : slot, workers) != worker) continue;
      prepare_token<kActivations, Caches>(call, q_steps, k_steps, token, slot);
    }
  });
}
