// The Tables primitive along one axis: each row of the result is a weighted sum of the rows that
// a table names. Its adjoint is the same sum over the transposed table, so it needs no atomics.
#pragma once

#include "storage.h"

namespace interpol {

// A contiguous source (items, outer, size, inner) and target (items, outer, rows, inner). Each
// item has a table of its own. _backends/tables.py fills this.
struct Table {
  i64 items, outer, size, inner, rows;
  i64 entries;  // in one item's table
  int source_type, target_type;
  i64 real;
};

struct TableBuffers {
  const void* source;
  void* target;  // only read by the gradient of the weights, which writes `weight`
  const i64* index;
  void* weight;
  const i64* start;  // (items, rows + 1) first entries; null if the rows are equally long
};

// One item's table.
template <class R>
struct TableRows {
  INTERPOL_INLINE TableRows(const Table& table, const TableBuffers& buffers, i64 item)
      : index(buffers.index + item * table.entries),
        weight(static_cast<const R*>(buffers.weight) + item * table.entries),
        start(buffers.start ? buffers.start + item * (table.rows + 1) : nullptr),
        taps(table.entries / table.rows),
        size(table.size) {}

  INTERPOL_INLINE TableRows(const i64* index, const R* weight, const i64* start, i64 taps, i64 size)
      : index(index), weight(weight), start(start), taps(taps), size(size) {}

  INTERPOL_INLINE i64 begin(i64 row) const { return start ? start[row] : row * taps; }

  // The row's sum of load(index). An index of -1 is absent, and any other out of range gives NaN.
  template <class V, class Load>
  INTERPOL_INLINE V sum(i64 row, const Load& load) const {
    V total{};
    for (i64 e = begin(row), end = begin(row + 1); e < end; ++e) {
      const i64 i = index[e];
      if (u64(i) < u64(size)) {
        total += weight[e] * load(i);
      } else if (i != -1) {
        total += not_a_number<R>() * V{};
      }
    }
    return total;
  }

  const i64* index;
  const R* weight;
  const i64* start;
  i64 taps, size;
};

// The gradient of a weight whose index is not in range.
template <class R>
INTERPOL_INLINE R gradient_without_tap(i64 index) {
  return index == -1 ? R(0) : not_a_number<R>();
}

}  // namespace interpol
