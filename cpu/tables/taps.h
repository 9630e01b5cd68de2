// Where the taps of a Tables call come from: a given table, or a box.
#pragma once

#include <vector>

#include "common/tables.h"
#include "runtime/runtime.h"

namespace interpol {

// The tensors of a call, in the order of _backends/native.py. Those that it lacks are null.
struct TableBuffers {
  void* source;  // written by kSource
  void* values;
  void*
      gradient;  // written by kWeights: (rows, outputs, taps), or one table if no row has an index
  const void* index;
  const i64* level;
  const void *start, *step;
  const i64* taps[kMaxDims];
  const void* weights[kMaxDims];  // of the arithmetic type
};

// One axis of one row's table. It throws BadOperand for an index out of range, or too long a cell.
template <class R>
class TapSource {
 public:
  TapSource(const Tables& p, const TableBuffers& b, int axis, i64 row);

  // Writes `most` taps for each of outputs `first` to `end`, with the absent ones last, as -1.
  // Returns how many columns are in use. Only for a box.
  i64 make(i64 first, i64 end, i64* index, R* weight) const {
    return make_(*this, first, end, index, weight);
  }

  const Tables& p;
  const TableAxis& axis;
  i64 most = 0;
  const i64* given_index = nullptr;
  const R* given_weight = nullptr;  // null for the maxima too
  double start = 0, step = 0;
  bool is_nan = false;

 private:
  i64 (*make_)(const TapSource&, i64, i64, i64*, R*) = nullptr;
};

// The two ways to run a call.
template <class R>
void apply_to_regions(const Tables& p, const TableBuffers& b);
// Rows `first` on of the call, all with the tables of that first row, on as many images from
// `image`.
template <class R>
void apply_separably(const Tables& p, const TableBuffers& b, i64 first, i64 image, i64 count);

}  // namespace interpol
