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

// Sets the weights of the place t in a polynomial piece, with every tap present. `slope` is that of
// the coordinate. Nu is nu if that is known at compile time, else -1.
template <int Order, int Nu, class R, class Taps>
INTERPOL_INLINE void weigh_taps(R t, R slope, int nu, Taps& taps) {
  R chain = 1;
  repeat<Nu + 1>(nu + 1, [&](int k) INTERPOL_LAMBDA {
    tap_weights<Order, R>(t, k, taps.weight[k]);
    if (k > 0) {
      chain *= slope;
      repeat<taps_of(Order)>(0, [&](int j) INTERPOL_LAMBDA { taps.weight[k][j] *= chain; });
    }
    taps.beyond[k] = 0;
  });
  taps.present = (1u << taps_of(Order)) - 1;
}

// Finds the taps of x, in voxels, and their weights up to derivative nu. A is Axis, or has its
// fields in narrower types.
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

  weigh_taps<Order, Nu>(t, slope * R(axis.scale), nu, taps);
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

// An axis in the types of a GPU's arithmetic.
template <class R, class Index>
struct Ruler {
  Index size, stride;
  R scale, shift, low, high;
  R inner_low, inner_high;  // between these, no window, fold or bound has a say
};

template <int Order, class R, class Index>
INTERPOL_INLINE void set_interior(Ruler<R, Index>& r, int fold) {
  const R reach = Order > 0 ? R(degree_of(Order) - 1) / 2 : fold == kNoFold ? R(-0.5) : R(0);
  const bool counts = r.size < (sizeof(R) == 4 ? 1 << 22 : 1 << 29);
  r.inner_low = greater(reach, r.low);
  r.inner_high = counts ? lesser(R(r.size - 1) - reach, r.high) : r.inner_low;
}

// `locate`, for an x between the inner limits.
template <int Order, int Nu, class R, class Index, class Taps>
INTERPOL_INLINE void locate_interior(R x, const Ruler<R, Index>& r, bool round_up, Taps& taps) {
  R t;
  const Index first = Index(split<Order, R, ScalarMath>(x, round_up, t)) - degree_of(Order) / 2;
  weigh_taps<Order, Nu>(t, r.scale, Nu, taps);
  repeat<taps_of(Order)>(0,
                         [&](int j) INTERPOL_LAMBDA { taps.offset[j] = (first + j) * r.stride; });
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
