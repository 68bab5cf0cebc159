// What the driver gives to the wide and the narrow kernel.

/// The only steps that know K's and V's formats. Reaching them through pointers compiles the driver once,
/// and makes the cost of K's and V's formats add instead of multiply.
struct Codecs {
  using Decode = void (*)(Format, const Byte* const*, int, int64_t, float, float*, int64_t);

  void (*score)(const TileRows&, int, const float*, float*, Prefetcher&, int);
  void (*mix)(const TileRows&, int, const MixTarget&, Prefetcher&, int);
  Decode decode_keys, decode_values;
};

struct KernelContext {
  const Task& task;
  const Workspace& memory;
  const Codecs& codecs;
  float k_scale, v_scale;
};

struct FloatRows {
  const float* data;
  int64_t stride;
};

/// A row's query, scaled, and padded with zeros to padded_dim.
inline void load_query(const AttentionCall& call, const QueryRow& row, float* to) {
  fill(to + padded_dim(call.head_dim()) - kGroupSize, kGroupSize, 0.0F);
  load_row(call.q.row(row.batch, row.head, row.token), call.q.format, call.head_dim(), call.scale, to);
}
