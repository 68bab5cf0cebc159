// What the driver gives to the wide and the narrow kernel.

/// The only steps that know K's and V's formats. Reaching them through pointers compiles the driver once,
/// and makes the cost of K's and V's formats add instead of multiply.
struct Codecs {
  using Decode = void (*)(Format, const Byte* const*, int, int64_t, float, float*, int64_t);

  void (*score)(const TileRows&, int, const float*, float*, Prefetcher&);
  void (*score_integers)(const TileRows&, int, const IntegerQueries&, float*, Prefetcher&);
  void (*mix)(const TileRows&, int, const MixTarget&, Prefetcher&);
  Decode decode_keys, decode_values;
  DotProducts dots;
};

struct KernelContext {
  const Task& task;
  const Workspace& memory;
  const Codecs& codecs;
  TaskFeed& feed;
};

/// What both kernels keep at hand.
class KernelBase {
 protected:
  explicit KernelBase(const KernelContext& context)
      : codecs_(context.codecs),
        dots_(codecs_.dots),
        call_(context.task.call),
        memory_(context.memory),
        query_stride_(padded_dim(call_.head_dim())),
        output_stride_(padded_dim(call_.value_dim())) {}

  const Codecs& codecs_;
  const DotProducts& dots_;
  const AttentionCall& call_;
  const Workspace& memory_;
  int64_t query_stride_, output_stride_;
};

/// Fetches `next`, and the rows of `heads` - 1 more heads that follow each of its own, while `groups` groups
/// of rows each score and mix.
inline void prefetch_tile(const AttentionCall& call, const KeyTile& next, int heads, int groups,
                          Prefetcher& prefetcher) {
  start_prefetcher(next.k, heads * row_bytes(next.k_format, call.head_dim()), next.v,
                   heads * row_bytes(next.v_format, call.value_dim()), next.count, 2 * groups, prefetcher);
}

struct FloatRows {
  const float* data;
  int64_t stride;
};

/// A row's query, scaled, and padded with zeros to padded_dim.
inline void load_query(const AttentionCall& call, const QueryRow& row, float* to) {
  fill(to + padded_dim(call.head_dim()) - kGroupSize, kGroupSize, 0.0F);
  load_row(call.q.row(row.batch, row.head, row.token), call.q.format, call.head_dim(), call.scale, to);
}
