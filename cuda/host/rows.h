#pragma once

#include <algorithm>
#include <vector>

#include "../common/table.h"
#include "fused.h"

namespace interpol {

// An axis's table by rows of the result. The adjoint's is sorted so, by counting.
template <class R>
class AxisRows {
 public:
  AxisRows(const FusedAxis& axis, bool adjoint) : rows(&kFirst, &kOne, nullptr, 1, 1) {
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
  static constexpr i64 kFirst = 0;
  static constexpr R kOne = 1;
  std::vector<i64> start_, index_;
  std::vector<R> weight_;
};

}  // namespace interpol
