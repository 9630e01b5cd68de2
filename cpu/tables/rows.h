// One axis's table, read by rows of the result.
#pragma once

#include <algorithm>
#include <vector>

#include "fused.h"

namespace interpol {

// A sum of more terms than this is taken in halves, or its rounding error would grow with them.
constexpr i64 kLongSum = 128;

// Every index is below `size`, or -1 for an absent tap.
template <class R>
struct TableRows {
  INTERPOL_INLINE i64 begin(i64 row) const { return start ? start[row] : row * taps; }

  // The row's sum of weight * load(index).
  template <class V, class Load>
  INTERPOL_INLINE V sum(i64 row, const Load& load) const {
    const i64 first = begin(row), end = begin(row + 1);
    if (__builtin_expect(end - first > kLongSum, 0)) return by_halves<V>(*this, first, end, load);
    return in_order<V>(first, end, load);
  }

  template <class V, class Load>
  INTERPOL_INLINE V in_order(i64 first, i64 end, const Load& load) const {
    V total{};
    for (i64 e = first; e < end; ++e) {
      if (index[e] >= 0) total += weight[e] * load(index[e]);
    }
    return total;
  }

  template <class V, class Load>
  static __attribute__((noinline)) V by_halves(TableRows rows, i64 first, i64 end, Load load) {
    if (end - first <= kLongSum) return rows.template in_order<V>(first, end, load);
    V total = by_halves<V>(rows, first, (first + end) / 2, load);
    total += by_halves<V>(rows, (first + end) / 2, end, load);
    return total;
  }

  const i64* index;
  const R* weight;
  const i64* start;  // each row's first entry, and then the end; null if all have `taps` entries
  i64 taps, size;
};

// Owns the rows of an adjoint, which are the table's entries sorted by the sample that they name.
template <class R>
class AxisRows {
 public:
  AxisRows(const FusedAxis& axis, bool adjoint) : rows{&kOrigin, &kOne, nullptr, 1, 1} {
    if (!axis.index) return;
    const R* weight = static_cast<const R*>(axis.weight);
    rows = {axis.index, weight, nullptr, most = axis.taps, axis.from};
    if (!adjoint) return;
    const i64 entries = axis.from * axis.taps;
    start_.resize(axis.to + 2);
    for (i64 e = 0; e < entries; ++e) start_[axis.index[e] + 2] += axis.index[e] >= 0;
    most = *std::max_element(start_.begin(), start_.end());
    for (i64 j = 0; j <= axis.to; ++j) start_[j + 1] += start_[j];
    index_.resize(start_.back()), weight_.resize(start_.back());
    for (i64 row = 0, e = 0; row < axis.from; ++row) {
      for (i64 t = 0; t < axis.taps; ++t, ++e) {
        if (axis.index[e] < 0) continue;
        const i64 at = start_[axis.index[e] + 1]++;
        index_[at] = row, weight_[at] = weight[e];
      }
    }
    rows = {index_.data(), weight_.data(), start_.data(), 0, axis.from};
  }

  template <class F>
  INTERPOL_INLINE void each(i64 row, const F& f) const {
    for (i64 e = rows.begin(row), end = rows.begin(row + 1); e < end; ++e) {
      if (rows.index[e] >= 0) f(rows.index[e], rows.weight[e]);
    }
  }

  TableRows<R> rows;
  i64 most = 1;  // taps in a row

 private:
  static constexpr i64 kOrigin = 0;
  static constexpr R kOne = 1;
  std::vector<i64> start_, index_;
  std::vector<R> weight_;
};

}  // namespace interpol
