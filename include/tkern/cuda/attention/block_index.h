// What the first kernels of a call with block lists leave in scratch for the others. Plain C++.
#pragma once

#include <cstdint>

#include "tkern/spec/kv.h"

namespace tkern::detail::gpu {

/// A block and the number of keys at earlier positions.
struct SortedBlock {
  KvBlock<void> block;
  int64_t first_key;
};

/// A token's blocks that are not empty, by position. A count of -1 says that they did not fit in scratch.
struct SortedList {
  const SortedBlock* blocks;
  int count, keys;
  int run_tokens;  ///< Of the token's run; 0 if its blocks did not fit.
};

/// A run is neighboring tokens that name one list. The prefill kernels take it as a sequence.
struct BlockIndex {
  SortedList* lists;       ///< [token]. Null for the other kinds of call.
  int* runs_before;        ///< [token + 1]: the runs that start before each token.
  int* run_starts;         ///< [run + 1].
  int64_t* blocks_before;  ///< [run + 1].
  SortedBlock* blocks;
  int64_t capacity;
};

}  // namespace tkern::detail::gpu
