// The cache write and format conversion: rows from one format to another.

/// A thread is woken only for this many elements or more.
inline constexpr int64_t kConvertGrain = 16384;

struct StoredRow {
  Byte* data;
  Format format;
  float fp8_scale;
};

template <FormatSet Sources, FormatSet Targets>
void convert_row(StoredRow source, StoredRow target, int64_t dim) {
  if (source.format == target.format &&
      (source.format != Format::fp8_e4m3 || source.fp8_scale == target.fp8_scale)) {
    memmove(target.data, source.data, static_cast<size_t>(row_bytes(source.format, dim)));
    return;
  }
  if (source.format == Format::f32) {
    return encode_row<Targets>(as<float>(source.data), dim, target.format, target.fp8_scale, target.data);
  }
  constexpr int64_t kPiece = 512;
  HWY_ALIGN float values[kPiece];
  for (int64_t i = 0; i < dim; i += kPiece) {
    const int64_t count = min_of(dim - i, kPiece);
    const Byte* piece = source.data + row_bytes(source.format, i);
    decode_rows<Sources>(source.format, &piece, 1, count, source.fp8_scale, values, 0);
    encode_row<Targets>(values, count, target.format, target.fp8_scale,
                        target.data + row_bytes(target.format, i));
  }
}

template <FormatSet Sources, FormatSet Targets>
void run_kernel(Target, Formats<Sources, Targets>, const ConvertCall& call, const Executor& executor) {
  const Tensor& source = call.source;
  if (source.empty()) return;
  for_each_range(executor, source.rows(), Work{source.rows() * source.width() / kConvertGrain},
                 [&](int64_t begin, int64_t end) {
                   for (int64_t r = begin; r < end; ++r) {
                     const int64_t token = r % source.extents[2];
                     const int64_t head = r / source.extents[2] % source.extents[1];
                     const int64_t outer = r / source.extents[2] / source.extents[1];
                     convert_row<Sources, Targets>({source.row(outer, head, token), source.format,
                                                    fp8_scale_at(call.source_scales, head)},
                                                   {call.target.row(outer, head, token), call.target.format,
                                                    fp8_scale_at(call.target_scales, head)},
                                                   source.width());
                   }
                 });
}

/// Threads divide the heads of K and V, not the tokens, so that the later of two tokens with one slot stays.
template <FormatSet Sources, FormatSet Targets>
void run_kernel(Target, Formats<Sources, Targets>, const KvWriteCall& call, const Executor& executor) {
  const int64_t tokens = call.slots.width();
  const int64_t heads = call.k.store.kv_heads();
  if (tokens == 0) return;
  const int64_t both = call.v.rows.present() ? 2 * heads : heads;
  for_each_range(executor, both, Work{both * tokens * call.k.store.dim() / kConvertGrain},
                 [&](int64_t begin, int64_t end) {
                   for (int64_t token = 0; token < tokens; ++token) {
                     const int64_t slot = index_at(call.slots, token);
                     if (slot < 0) continue;
                     const int64_t page = slot / call.k.store.page_size();
                     for (int64_t i = begin; i < end; ++i) {
                       const KvWriteSide& side = i < heads ? call.k : call.v;
                       const int64_t head = i < heads ? i : i - heads;
                       const KvRows to =
                           rows_at(side.store, page, head, slot - page * side.store.page_size());
                       convert_row<Sources & kFloatFormats, Targets>(
                           {side.rows.row(0, token, head), side.rows.format, 1.0F},
                           {to.data, to.format, fp8_scale_at(side.store.fp8_scales, head)}, side.store.dim());
                     }
                   }
                 });
}
