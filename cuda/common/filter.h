// The spline prefilter along one line.
//
// Note [Prefilter]: away from its ends, the matrix A that samples a spline at the integers is
// inverted by one recursion run forward and then backward. Run from rest, the recursions invert
// a matrix M that differs from A only in its first and last poles + 1 columns, whatever the bound.
// So with y = inverse(M) s, the coefficients are y plus a small table times the ends of y. The
// table decays like the poles, and only its `rows` first and last rows are kept.
// _core/filters.py computes it, for A or its transpose.
#pragma once

#include "base.h"

namespace interpol {

constexpr int kMaxPoles = 3;

// A contiguous tensor of shape (outer, size, inner), filtered along its middle axis.
struct Filter {
  i64 outer, size, inner;
  i64 poles;
  i64 rows;  // of the table, (rows, 2 * (poles + 1)): the whole line, or equally many at each end
  i64 real;
  double gain;
  double feedback[kMaxPoles];
};

// One direction of the recursion, fed a sample at a time. V is R or a SIMD vector of it.
template <int Poles, class R, class V = R>
struct Recursion {
  R gain, feedback[Poles];
  V past[Poles];

  INTERPOL_INLINE void start(const Filter& filter, bool forward) {
    gain = forward ? R(filter.gain) : R(1);
    repeat<Poles>(0, [&](int j) INTERPOL_LAMBDA {
      feedback[j] = R(filter.feedback[j]);
      past[j] = V{};
    });
  }

  INTERPOL_INLINE V step(V sample) {
    V sum = gain * sample;
    repeat<Poles>(0, [&](int i) INTERPOL_LAMBDA {
      const int j = Poles - 1 - i;
      sum += feedback[j] * past[j];
      if (j > 0) past[j] = past[j - 1];
    });
    return past[0] = sum;
  }
};

// Applies the table to a line that both recursions have been over. at(i) is a reference to it.
template <int Poles, class R, class V, class At>
INTERPOL_INLINE void mend_ends(const Filter& filter, const R* table, const At& at) {
  const i64 n = filter.size;
  constexpr int kEnds = 2 * (Poles + 1);
  V ends[kEnds];
  // On a short line some ends coincide; the table gives the repeats no weight.
  repeat<kEnds>(0, [&](int j) INTERPOL_LAMBDA {
    ends[j] = at(clamp<i64>(j <= Poles ? j : n - kEnds + j, 0, n - 1));
  });
  for (i64 row = 0; row < filter.rows; ++row) {
    V sum{};
    repeat<kEnds>(0, [&](int j) INTERPOL_LAMBDA { sum += table[row * kEnds + j] * ends[j]; });
    at(row < filter.rows / 2 ? row : n - filter.rows + row) += sum;
  }
}

}  // namespace interpol
