// The ways in which an engine can hold K and V, as it describes them to tkern.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tkern/core/format.h"
#include "tkern/core/view.h"

namespace tkern {

/// One separately allocated page of K or of V: a compact [kv head, slot, dim] array in its own format.
struct Page {
  void* data = nullptr;
  Format format = Format::f32;
};

/// Stands wherever a pool of pages does, when each page has its own address and format. Page ids index
/// `pages`; entries that a call does not name may hold anything.
struct PageList {
  const Page* pages = nullptr;
  int64_t count = 0;
  int64_t kv_heads = 0;
  int64_t page_size = 0;
  int64_t dim = 0;
};

/// Which pages and query tokens belong to each sequence. All arrays are i32 or i64.
struct PageTable {
  /// Page ids: [sequence, page], or with `page_starts` all sequences' end to end. Entries past a sequence's
  /// length, or outside its queries' windows, may hold anything. Any page that no query sees may be -1.
  ConstAnyView pages = {};
  /// [sequence]: keys in each sequence, those of this call's queries included.
  ConstAnyView kv_lens = {};
  /// [sequence + 1]: sequence s owns query tokens query_starts[s] to query_starts[s + 1]. Absent: one each.
  ConstAnyView query_starts = {};
  /// [sequence + 1]: the CSR form. Sequence s owns the entries of `pages` from page_starts[s] up to
  /// page_starts[s + 1].
  ConstAnyView page_starts = {};
  /// [sequence]: with `page_starts`, the slots used in each last page may be given instead of `kv_lens`.
  ConstAnyView last_page_lens = {};
};

/// Sequences that lie end to end, with no pages. Both arrays are [sequence + 1], i32 or i64.
struct RaggedBatch {
  ConstAnyView query_starts = {};
  ConstAnyView key_starts = {};
};

/// Separately allocated K and V arrays of [kv head, capacity, dim], whose first `length` slots hold the
/// positions from `first_position` on. KvBlock<void> takes its formats at run time, block by block.
template <class K, class V = K>
struct KvBlock {
  const K* k = nullptr;
  const V* v = nullptr;
  int64_t first_position = 0;
  int64_t length = 0;
  int64_t capacity = 0;
  Format k_format = format_of<std::conditional_t<std::is_void_v<K>, float, K>>;
  Format v_format = format_of<std::conditional_t<std::is_void_v<V>, float, V>>;
};

/// One query token's blocks, in any order, and its absolute position.
template <class K, class V = K>
struct BlockList {
  const KvBlock<K, V>* blocks = nullptr;
  int64_t count = 0;
  int64_t position = 0;
};

/// What fp8 bytes are multiplied by: f32 [1] or [kv head], positive; 1 if absent. Other formats ignore them.
struct Fp8Scales {
  ConstAnyView k = {};
  ConstAnyView v = {};
};

}  // namespace tkern
