// Boundary rules. T is a scalar or a SIMD vector, so they select and never branch on a value.
//
// Note [Bounds]: left of the samples `a b c d` lie
//   zero 0 0 0 | replicate a a a | dct1 d c b | dct2 c b a
//   dst1 -b -a 0 | dst2 -c -b -a | dft b c d
#pragma once

#include "plan.h"

namespace interpol {

constexpr bool is_periodic(int bound) { return bound >= kDct1; }

template <class Index>
INTERPOL_INLINE Index period_of(int bound, Index n) {
  if (bound == kDft) return n;
  if (bound == kDct1) return n > 1 ? 2 * n - 2 : 1;
  return bound == kDst1 ? 2 * n + 2 : 2 * n;
}

// The stored sample that tap i reads, and its sign: 0 where it reads none. Under a periodic
// bound, i must lie within the first period.
template <class T>
INTERPOL_INLINE T fold_tap(T i, T n, int bound, T& sign) {
  const T zero{}, one = zero + 1, last = n - one;
  sign = one;
  switch (bound) {
    case kZero:
      sign = ((i < zero) | (i > last)) ? zero : one;
      return clamp(i, zero, last);
    case kReplicate:
      return clamp(i, zero, last);
    case kDct1:
      return i < n ? i : last + last - i;
    case kDst1:
      sign = i < n ? one : ((i == n) | (i > n + n)) ? zero : -one;
      return i < n ? i : clamp(n + n - i, zero, last);
    case kDst2:
      sign = i < n ? one : -one;
      return i < n ? i : n + last - i;
    case kDct2:
      return i < n ? i : n + last - i;
    default:
      return i;
  }
}

// Brings the coordinate itself into [0, n - 1], and leaves the derivative of doing so in slope.
// The slope is 0 exactly on an edge, as it is in torch's grid_sample.
template <class R, class Math, class T>
INTERPOL_INLINE T fold_coordinate(T x, R n, int fold, T& slope) {
  const T zero{}, one = zero + R(1), last = zero + (n - R(1));
  slope = one;
  if (fold == kWrap) {
    // The two ends are one point of the period. As in SciPy, it is the far end from outside.
    if (n > R(1))
      return x < zero ? last - Math::wrap(-x, last) : x > last ? Math::wrap(x, last) : x;
  } else if (fold != kClamp && n > R(1)) {
    const R edge = fold == kReflect ? R(-0.5) : R(0);
    const T span = last - 2 * edge, from_edge = x - edge;
    const T m = Math::wrap(from_edge < zero ? -from_edge : from_edge, span + span);
    slope = (from_edge < zero) != (m > span) ? -one : one;
    T folded = (m > span ? span + span - m : m) + edge;
    // For order 0 in SciPy, which rounds this one tie up before it folds.
    if (fold == kMirrorTie) folded = ((x > zero) & (m == last + R(0.5))) ? last - one : folded;
    x = ((x < zero) | (x > last)) ? folded : x;
  }
  slope = ((x > zero) & (x < last)) ? slope : zero;
  return clamp(x, zero, last);
}

}  // namespace interpol
