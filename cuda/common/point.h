// One point's taps under every rule, for any coordinate at all. This is the whole of the GPU's
// per-point work, and the path that the CPU's vector loops leave their hard points to.
#pragma once

#include "bounds.h"
#include "jet.h"
#include "spline.h"

namespace interpol {

// What one axis says of a point. Over the axes, the largest verdict holds.
enum Verdict : int { kInside, kPastZero, kInfinite, kPastWindow, kNaN };

constexpr bool is_invalid(int verdict) { return verdict == kNaN || verdict == kInfinite; }

template <class R, class Index, int MaxTaps, int MaxNu>
struct AxisTaps {
  Index offset[MaxTaps];
  R weight[MaxNu + 1][MaxTaps];  // by derivative, with the bound's sign
  R beyond[MaxNu + 1];           // the weight of the taps beyond a zero bound
  unsigned present;              // one bit a tap; the others must not be read
};

// Finds the taps of x, in voxels, and their weights up to derivative nu. Nu is nu if that is
// known at compile time, else -1. A is Axis, or has its fields in narrower types.
template <int Order, int Nu, class R, class A, class Index, int MaxTaps, int MaxNu>
INTERPOL_INLINE int locate(R x, const A& axis, int bound, int fold, bool round_up, int nu,
                           AxisTaps<R, Index, MaxTaps, MaxNu>& taps) {
  constexpr int kTaps = taps_of(Order), kUnrolled = Nu + 1;
  const int derivatives = nu + 1;
  const Index n = Index(axis.size);
  if (!(x >= R(axis.low) && x <= R(axis.high))) return x != x ? kNaN : kPastWindow;
  R slope = 1;
  if (fold != kNoFold) {
    if (fold != kClamp && !is_finite(x)) return kInfinite;
    x = fold_coordinate<R, ScalarMath>(x, R(n), fold, slope);
  }
  // Range-check before the cast: converting a huge number to an integer is undefined.
  if (!is_periodic(bound)) x = clamp(x, R(-kTaps - 1), R(2 * n + kTaps));
  if (!is_finite(x)) return kInfinite;
  R t;
  R centre = split<Order, R, ScalarMath>(x, round_up, t);
  const Index period = period_of(bound, n);
  Index i;
  if (is_periodic(bound) && (centre < R(-(1 << 30)) || centre > R(1 << 30))) {
    i = Index(ScalarMath::wrap(double(centre), double(period)));
  } else {
    i = Index(centre);
  }
  i -= degree_of(Order) / 2;

  R chain = 1;
  repeat<kUnrolled>(derivatives, [&](int k) INTERPOL_LAMBDA {
    tap_weights<Order, R>(t, k, taps.weight[k]);
    if (k > 0) {
      chain *= slope * R(axis.scale);
      repeat<kTaps>(0, [&](int j) INTERPOL_LAMBDA { taps.weight[k][j] *= chain; });
    }
    taps.beyond[k] = 0;
  });
  taps.present = (1u << kTaps) - 1;
  if (i >= 0 && i + kTaps <= n) {
    repeat<kTaps>(0, [&](int j) INTERPOL_LAMBDA { taps.offset[j] = (i + j) * Index(axis.stride); });
    return kInside;
  }
  if (is_periodic(bound)) {
    i %= period;
    if (i < 0) i += period;
  }
  repeat<kTaps>(0, [&](int j) INTERPOL_LAMBDA {
    Index sign;
    taps.offset[j] = fold_tap(i, n, bound, sign) * Index(axis.stride);
    if (sign == 0) taps.present &= ~(1u << j);
    repeat<kUnrolled>(derivatives, [&](int k) INTERPOL_LAMBDA {
      if (sign > 0) return;
      if (bound == kZero) taps.beyond[k] += taps.weight[k][j];
      taps.weight[k][j] *= R(sign);
    });
    if (++i == period && is_periodic(bound)) i = 0;
  });
  return bound == kZero && taps.present == 0 ? kPastZero : kInside;
}

// What the fill adds to one derivative of a point that is inside. order(d) is the derivative
// along axis d. A fill that is not finite counts only in the value, and only under some weight.
template <int Dims, class R, class Taps, class Order>
INTERPOL_INLINE R fill_share(R fill, int ndim, const Taps* axes, const Order& order) {
  R beyond = 0, whole = 1;
  repeat<Dims>(ndim, [&](int d) INTERPOL_LAMBDA {
    const R out = axes[d].beyond[order(d)], all = order(d) == 0 ? R(1) : R(0);
    beyond = out * whole + (all - out) * beyond;
    whole *= all;
  });
  return beyond == R(0) || (whole == R(0) && !is_finite(fill)) ? R(0) : fill * beyond;
}

// The value, or a derivative, of a point that is not inside.
template <class R>
INTERPOL_INLINE R value_without_taps(int verdict, R fill, bool derivative) {
  return is_invalid(verdict) ? not_a_number<R>() : derivative ? R(0) : fill;
}

}  // namespace interpol
