// A table along one axis of a contiguous tensor.
#pragma once

#include "rows.h"

namespace interpol {

// From a source (outer, table.size, inner) to a target (outer, rows, inner).
template <class R>
struct AxisPass {
  i64 entries() const { return table.begin(rows); }

  TableRows<R> table;
  i64 outer, inner, rows;
  const void* source;
  void* target;
  i64 source_type, target_type;  // as for with_pair
};

template <class R>
void apply_along_axis(const AxisPass<R>& pass);

// The gradient of the table's weights, given the target's. Source and target are of type R.
template <class R>
void weight_gradient(const AxisPass<R>& pass, R* gradient);

}  // namespace interpol
