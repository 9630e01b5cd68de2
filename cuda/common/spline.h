// One-dimensional interpolation weights. T is the scalar R, or a SIMD vector of it.
#pragma once

#include "plan.h"

namespace interpol {

constexpr int degree_of(int order) { return order == kKeys ? 3 : order; }
constexpr int taps_of(int order) { return degree_of(order) + 1; }

// Returns the first tap plus degree / 2, and leaves in t the place within the polynomial piece.
template <int Order, class R, class Math, class T>
INTERPOL_INLINE T split(T x, bool round_up, T& t) {
  const T below = Math::floor(x);
  t = x - below;
  if constexpr (degree_of(Order) % 2 == 1) {
    return below;
  } else {
    if (Order == 0 && !round_up) return Math::round_even(x);
    // floor(x + 1/2) would round the sum, and misplace a coordinate just under a half.
    const auto up = t >= R(0.5);
    t = up ? t - R(0.5) : t + R(0.5);
    return up ? below + R(1) : below;
  }
}

template <class R, class T>
INTERPOL_INLINE void keys_weights(T t, int nu, T* w) {
  if (nu == 0) {  // As products, so that a tiny weight has the right sign and a zero one is zero.
    const T s = R(1) - t, outer = R(-0.75) * s * t;
    w[0] = outer * s;
    w[1] = s * ((R(1) - R(1.25) * t) * t + R(1));
    w[2] = t * ((R(1) - R(1.25) * s) * s + R(1));
    w[3] = outer * t;
    return;
  }
  // Each tap's polynomial in t, constant term first.
  constexpr R terms[4][4] = {
      {0, -0.75, 1.5, -0.75}, {1, 0, -2.25, 1.25}, {0, 0.75, 1.5, -1.25}, {0, 0, -0.75, 0.75}};
  INTERPOL_UNROLL
  for (int j = 0; j < 4; ++j) {
    w[j] = T{};
    INTERPOL_UNROLL
    for (int power = 3; power >= 0; --power) {
      if (power < nu) continue;
      R term = terms[j][power];
      for (int k = 0; k < nu; ++k) term *= R(power - k);
      w[j] = w[j] * t + term;
    }
  }
}

// The nu-th derivative of each tap's weight. The Cox-de Boor recurrence raises the degree, and
// each derivative trades one of its steps for a difference. It adds only terms of one sign, so
// a weight that should be zero is.
template <int Order, class R, class T>
INTERPOL_INLINE void tap_weights(T t, int nu, T* w) {
  if constexpr (Order == kKeys) {
    keys_weights<R>(t, nu, w);
  } else {
    R norm = 1;
    for (int p = 2; p <= Order - nu; ++p) norm *= R(p);
    w[0] = T{} + (nu > Order ? R(0) : R(1) / norm);
    INTERPOL_UNROLL
    for (int p = 1; p <= Order; ++p) {
      if (p <= Order - nu) {
        w[p] = t * w[p - 1];
        INTERPOL_UNROLL
        for (int j = p - 1; j > 0; --j) w[j] = (t + R(p - j)) * w[j - 1] + (R(j + 1) - t) * w[j];
        w[0] = (R(1) - t) * w[0];
      } else {
        w[p] = w[p - 1];
        INTERPOL_UNROLL
        for (int j = p - 1; j > 0; --j) w[j] = w[j - 1] - w[j];
        w[0] = -w[0];
      }
    }
  }
}

}  // namespace interpol
