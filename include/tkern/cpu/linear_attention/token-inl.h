// One token's inputs for one head, as f32.

/// The rows end in zeros up to a whole vector. q is scaled, and `kept` is e^decay for each key channel.
struct TokenRows {
  HWY_ALIGN float q[kMaxStateDim];
  HWY_ALIGN float k[kMaxStateDim];
  HWY_ALIGN float kept[kMaxStateDim];
  float beta;
};

HWY_INLINE float sum_of_squares(const float* row, int64_t dim) {
  Vec squares = zeros();
  for (int64_t i = 0; i < dim; i += kLanes) squares = hn::MulAdd(load(row + i), load(row + i), squares);
  return sum_of_lanes(squares);
}

HWY_INLINE void scale_row(float* row, int64_t dim, float factor) {
  for (int64_t i = 0; i < dim; i += kLanes) store(hn::Mul(load(row + i), splat(factor)), row + i);
}

HWY_INLINE void load_key_row(const LinearAttentionCall& call, const Byte* from, float factor, float* row) {
  const int64_t dim = call.key_dim();
  load_row(from, call.k.format, dim, call.normalize_qk ? 1.0F : factor, row);
  if (!call.normalize_qk) return;
  float squares = sum_of_squares(row, dim);
  if (HWY_UNLIKELY(squares == kInfinity)) scale_row(row, dim, 0x1p-80F), squares = sum_of_squares(row, dim);
  scale_row(row, dim, factor / ::sqrtf(squares + kUnitNormEps));
}

HWY_MAYBE_UNUSED HWY_NOINLINE void load_token(const LinearAttentionCall& call, int64_t token, int64_t head,
                                              TokenRows& rows) {
  const int64_t dim = call.key_dim(), key_head = call.key_head(head);
  load_key_row(call, call.q.row(0, token, key_head), call.scale, rows.q);
  load_key_row(call, call.k.row(0, token, key_head), 1.0F, rows.k);
  rows.beta = beta_of(call, token, head);
  if (!call.decay_per_channel()) return fill(rows.kept, dim, ::expf(head_decay(call, token, head)));
  load_row(call.decay.row(0, token, head), call.decay.format, dim, 1.0F, rows.kept);
  for_each_batch(0, round_up(dim, kLanes), [&](auto at) TKERN_VECTOR_LAMBDA {
    store(decay_of(at_most(load(rows.kept, at), splat(88.0F))), rows.kept, at);
  });
}

/// A task's channels of v or of out.
HWY_INLINE Byte* value_row(const Tensor& tensor, const StateTask& task, int64_t t) {
  return tensor.row(0, task.sequence.first + t, task.head) + task.first_column * stride_unit(tensor.format);
}

/// The part of a head's state that a task has.
HWY_INLINE StateRows task_rows(const LinearAttentionCall& call, const StateTask& task, StateRows head) {
  return {head.data + task.first_column * (call.transposed ? head.stride : 4), head.stride};
}
