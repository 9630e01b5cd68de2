// Whether one box suppresses another.
#pragma once

#include "base.h"

namespace interpol {

// Contiguous boxes by decreasing score. _backends/structs.py mirrors this.
struct Overlap {
  i64 count, ndim, rotated, real;
  double threshold;  // a value of the arithmetic type
};

// A box is its low corner, its high corner and its volume. A rotated box has those of its hull
// and its own area, and then a Frame.
template <int D, bool Rotated>
constexpr int kBoxWidth = 2 * D + 1 + 6 * Rotated;

template <class R>
struct Frame {
  R x, y, half_width, half_height, cos, sin;
};

// The volume that two upright boxes share. a(i) and b(i) are their fields, or vectors of them.
template <int D, class V, class A, class B>
INTERPOL_INLINE V shared_volume(const A& a, const B& b) {
  V volume{};
  repeat<D>(0, [&](int d) INTERPOL_LAMBDA {
    const V side = greater<V>(lesser<V>(a(D + d), b(D + d)) - greater<V>(a(d), b(d)), V{});
#if defined(__CUDACC__)
    // Fused with the union's subtraction, it would move a tie with the threshold.
    if constexpr (sizeof(V) == 4) {
      volume = d ? __fmul_rn(volume, side) : side;
    } else {
      volume = d ? __dmul_rn(volume, side) : side;
    }
#else
    volume = d ? volume * side : side;
#endif
  });
  return volume;
}

template <class V>
INTERPOL_INLINE V over_union(V shared, V first, V second) {
  return shared / (first + second - shared);
}

// The mean of x clamped to [-limit, limit], as x runs from one end to the other.
template <class R>
INTERPOL_INLINE R clamped_mean(R from, R to, R limit) {
  const R low = lesser(from, to), high = greater(from, to);
  const R left = clamp(low, -limit, limit), right = clamp(high, -limit, limit);
  const R below = greater(lesser(high, -limit) - low, R(0));
  const R above = greater(high - greater(low, limit), R(0));
  const R length = right - left + below + above;
  return length > 0 ? ((right - left) * (left + right) / 2 + limit * (above - below)) / length
                    : left;
}

// In a's frame, clamping b's outline to a traces their intersection, whose area is then the
// integral of x dy. Unlike polygon clipping this is continuous, so shared edges are no special
// case.
template <class R>
INTERPOL_INLINE R shared_area(const Frame<R>& a, const Frame<R>& b) {
  const auto size = [](R v) { return greater(v, -v); };
  const R dx = b.x - a.x, dy = b.y - a.y;
  const R x = dx * a.cos - dy * a.sin, y = dx * a.sin + dy * a.cos;
  const R c = a.cos * b.cos + a.sin * b.sin, s = a.sin * b.cos - a.cos * b.sin;
  const R w = a.half_width, h = a.half_height, p = b.half_width, q = b.half_height;
  // Boxes that an axis separates share exactly nothing.
  if (!(size(x) < w + p * size(c) + q * size(s) && size(y) < h + p * size(s) + q * size(c) &&
        size(x * c + y * s) < p + w * size(c) + h * size(s) &&
        size(y * c - x * s) < q + w * size(s) + h * size(c)))
    return 0;
  R area = 0, x0 = x - p * c - q * s, y0 = y - p * s + q * c;
  repeat<4>(0, [&](int corner) INTERPOL_LAMBDA {
    const R u = corner == 1 || corner == 2 ? p : -p, v = corner < 2 ? -q : q;
    const R x1 = x + u * c - v * s, y1 = y + u * s + v * c;
    const R from = clamp(y0, -h, h), to = clamp(y1, -h, h);
    if (from != to) {
      const auto x_at = [&](R at) { return x0 + (at - y0) / (y1 - y0) * (x1 - x0); };
      area += (to - from) * clamped_mean(x_at(from), x_at(to), w);
    }
    x0 = x1, y0 = y1;
  });
  return greater(area, R(0));
}

template <int D, bool Rotated, class R>
INTERPOL_INLINE bool suppresses(const R* a, const R* b, R threshold) {
  R shared = shared_volume<D, R>([&](int i) { return a[i]; }, [&](int i) { return b[i]; });
  if constexpr (Rotated) {
    const auto frame = [](const R* f) { return Frame<R>{f[5], f[6], f[7], f[8], f[9], f[10]}; };
    if (shared > 0) shared = lesser(shared_area(frame(a), frame(b)), lesser(a[4], b[4]));
  }
  return over_union(shared, a[2 * D], b[2 * D]) > threshold;
}

}  // namespace interpol
