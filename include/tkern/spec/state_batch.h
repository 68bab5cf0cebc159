// Sequences that each carry a state in a pool, as linear attention and the causal convolution take them.
#pragma once

#include <cstdint>

#include "tkern/spec/attention_tables.h"
#include "tkern/spec/overlap.h"

namespace tkern {

/// Which tokens and which slots of the pool belong to each sequence. No slot may be named twice. A sequence
/// without tokens touches nothing, and its entries may hold anything.
struct StateBatch {
  /// [sequence + 1]: sequence s owns tokens query_starts[s] to query_starts[s + 1]. Absent: one each.
  ConstAnyView query_starts = {};
  /// [sequence]: the slot that holds its state, and is updated. Absent: sequence s has slot s.
  ConstAnyView slots = {};
  /// [sequence, n]: the slots that receive its state after each of its last n tokens, the newest last, so
  /// that rejected drafts can be undone. -1 keeps none. A shorter sequence uses only its last entries.
  ConstAnyView snapshot_slots = {};
};

namespace detail {

struct StateTables {
  int64_t sequences = 0, tokens = 0, pool = 0;
  Tensor query_starts, slots, snapshot_slots;

  [[nodiscard]] TKERN_MEMBER int64_t snapshots() const { return snapshot_slots.width(); }
  /// For s up to `sequences`.
  [[nodiscard]] TKERN_MEMBER int64_t first_token(int64_t s) const {
    return query_starts.present() ? clamp_to(index_at(query_starts, s), 0, tokens) : s;
  }
  [[nodiscard]] TKERN_MEMBER bool has_slot(int64_t slot) const { return slot >= 0 && slot < pool; }
};

struct StateSequence {
  int64_t number, first, length, slot;
};

TKERN_SHARED_FN StateSequence state_sequence(const StateTables& tables, int64_t s) {
  const int64_t first = tables.first_token(s);
  return {s, first, max_of(tables.first_token(s + 1) - first, 0),
          tables.slots.present() ? index_at(tables.slots, s) : s};
}

/// The first of a sequence's tokens that may have a snapshot.
TKERN_SHARED_FN int64_t first_snapshot(const StateTables& tables, const StateSequence& sequence) {
  return max_of(sequence.length - tables.snapshots(), 0);
}

/// Where the state after a sequence's token `t` goes, or -1.
TKERN_SHARED_FN int64_t snapshot_slot(const StateTables& tables, const StateSequence& sequence, int64_t t) {
  const int64_t entry = tables.snapshots() - (sequence.length - t);
  if (entry < 0) return -1;
  return index_at(tables.snapshot_slots.row(0, 0, sequence.number), tables.snapshot_slots.format, entry);
}

/// Calls `check(name, sequence, slot)` for each slot that the call writes.
template <class Check>
TKERN_FN Status check_named_slots(const StateTables& tables, const Check& check) {
  for (int64_t s = 0; s < tables.sequences; ++s) {
    const StateSequence sequence = state_sequence(tables, s);
    if (sequence.length > 0) TKERN_TRY(check("slots", s, sequence.slot));
    for (int64_t t = first_snapshot(tables, sequence); t < sequence.length; ++t) {
      const int64_t slot = snapshot_slot(tables, sequence, t);
      if (slot != -1) TKERN_TRY(check("snapshot_slots", s, slot));
    }
  }
  return {};
}

/// Checks never allocate, so the slots are marked off on the stack, a window of the pool at a time.
TKERN_FN Status check_slot_contents(const StateTables& tables) {
  constexpr int64_t kWindow = int64_t{1} << 19;
  uint64_t seen[kWindow / 64];
  int64_t next = 0;
  do {
    const int64_t first = next, end = min_of(first + kWindow, tables.pool);
    memset(seen, 0, static_cast<size_t>(ceil_div(end - first, 64)) * sizeof(uint64_t));
    next = tables.pool;
    TKERN_TRY(check_named_slots(tables, [&](const char* name, int64_t s, int64_t slot) -> Status {
      TKERN_REQUIRE(tables.has_slot(slot), "%s: sequence %lld names slot %lld, but state has %lld slots",
                    name, lld(s), lld(slot), lld(tables.pool));
      if (slot >= end) next = min_of(next, slot);
      if (slot < first || slot >= end) return {};
      uint64_t& word = seen[(slot - first) / 64];
      const uint64_t bit = uint64_t{1} << (slot - first) % 64;
      TKERN_REQUIRE((word & bit) == 0, "%s: sequence %lld names slot %lld, which is then named twice", name,
                    lld(s), lld(slot));
      word |= bit;
      return {};
    }));
  } while (next < tables.pool);
  return {};
}

TKERN_FN Status make_state_tables(const StateBatch& batch, int64_t tokens, int64_t pool, Memory memory,
                                  StateTables& tables) {
  tables.tokens = tokens, tables.pool = pool;
  Tensor& starts = tables.query_starts;
  TKERN_TRY(make_optional_tensor("query_starts", batch.query_starts, 1, 1, kIndexFormats, starts));
  TKERN_REQUIRE(!starts.present() || starts.width() > 0, "query_starts: needs one entry more than sequences");
  const int64_t sequences = tables.sequences = starts.present() ? starts.width() - 1 : tokens;
  TKERN_REQUIRE(sequences > 0 || tokens == 0, "query_starts: has no sequence for the %lld tokens",
                lld(tokens));
  TKERN_TRY(make_optional_tensor("slots", batch.slots, 1, 1, kIndexFormats, tables.slots));
  if (tables.slots.present()) TKERN_TRY(check_shape("slots", tables.slots, {sequences}));
  TKERN_REQUIRE(tables.slots.present() || sequences <= pool, "state: has %lld slots for %lld sequences%s",
                lld(pool), lld(sequences),
                starts.present() ? "" : "; without their lengths, each token is one");
  Tensor& snapshots = tables.snapshot_slots;
  TKERN_TRY(make_optional_tensor("snapshot_slots", batch.snapshot_slots, 2, 2, kIndexFormats, snapshots));
  if (snapshots.present())
    TKERN_TRY(check_shape("snapshot_slots", snapshots, {sequences, snapshots.width()}));
  if (memory == Memory::device) return {};
  if (starts.present()) {
    TKERN_TRY(check_starts("query_starts", starts, tokens));
    TKERN_REQUIRE(index_at(starts, 0) == 0 && index_at(starts, sequences) == tokens,
                  "query_starts: must run from 0 to the %lld tokens", lld(tokens));
  }
  return tables.slots.present() || snapshots.present() ? check_slot_contents(tables) : Status{};
}

TKERN_FN Status check_apart_from_tables(const char* name, const Tensor& output, const StateTables& tables) {
  return check_output(name, output,
                      {{"query_starts", tables.query_starts},
                       {"slots", tables.slots},
                       {"snapshot_slots", tables.snapshot_slots}});
}

/// Whether the contiguous axis of a state is the one before the last. An axis of extent 1 suits either.
TKERN_FN bool is_transposed(const ConstAnyView& state, int rank) {
  if (state.rank != rank || state.strides[rank - 1] == 1 || state.extents[rank - 1] == 1) return false;
  return state.strides[rank - 2] == 1 || state.extents[rank - 2] == 1;
}

/// Converts a state of the given shape, whose last two axes are then exchanged if it is `transposed`.
template <size_t Rank>
TKERN_FN Status make_state(const char* name, const ConstAnyView& view, const int64_t (&shape)[Rank],
                           Format format, bool transposed, Tensor& state) {
  constexpr int kRank = Rank;
  const ConstAnyView stored = transposed && view.rank == kRank ? view.transposed(kRank - 2, kRank - 1) : view;
  TKERN_TRY(make_tensor(name, stored, kRank, kRank, set_of(format), state));
  Tensor given = state;
  if (transposed) given.extents[2] = state.extents[3], given.extents[3] = state.extents[2];
  return check_shape(name, given, shape);
}

}  // namespace detail
}  // namespace tkern
