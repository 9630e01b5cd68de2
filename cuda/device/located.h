// A located point: its coordinates are read and its weights found once, and kept in registers
// for all its channels.
#pragma once

#include "../common/point.h"
#include "spec.h"

namespace interpol {

// A partial derivative: its order along each axis, a byte to an axis.
using Partial = u64;

constexpr Partial along(int axis) { return Partial(1) << 8 * axis; }
constexpr int order_in(Partial partial, int axis) { return int(partial >> 8 * axis & 255); }

// array[i] for i below count. Indexing by a variable would move the array out of registers.
template <int N, class F>
INTERPOL_INLINE auto pick(int i, int count, const F& array) {
  auto value = array(0);
  static_for<N>([&](int j) {
    if (j > 0 && j < count) {
      const auto other = array(j);
      value = i == j ? other : value;
    }
  });
  return value;
}

// High is the highest derivative needed, R the type of the weights, and Budget the number of taps
// to unroll.
template <class S, int High, class R = typename S::Real, int Budget = 64 / S::kWidth>
struct Located {
  using Index = typename S::Index;
  using Real = typename S::Real;
  static constexpr int kDims = S::kDims, kTaps = S::max_degree() + 1;
  static constexpr int kKept = High < kTaps ? High : kTaps - 1;

  AxisTaps<R, Index, kTaps, kKept> axes[kDims];
  int verdict;
  bool interior;                   // whether every tap lies in the image as it is
  Index image;                     // where the row's image starts
  Real weight;                     // of the whole point
  Real position[S::kLattice + 1];  // along each point axis, and then 1
  Real x[kDims], divisor;          // the coordinates, and what kProjective has divided them by

  INTERPOL_INLINE Located(const PointsParams& params, Index row, Index point) {
    const Plan& plan = params.plan;
    image = S::has(kIndexed) ? Index(read(params.offsets + row)) : walk_to<S>(plan.image.rows, row);
    weight = 1;
    if constexpr (S::has(kWeighted)) {
      const auto* weights = static_cast<const typename S::Weight*>(params.weight);
      weight = Real(widen(read(weights + element_at<S>(plan.weight, row, point))));
    }
    // Every load is issued before the first branch on a coordinate.
    read_coordinates(params, row, point);
    Ruler<R, Index> rulers[kDims];
    static_for<kDims>([&](auto d) { rulers[d] = ruler<decltype(d)::value>(params); });
    if constexpr (S::has(kPyramid)) enter_level(params, point, rulers);
    if constexpr (S::has(kNormalised))
      static_for<kDims>([&](int d) { x[d] = to_voxels<Real>(x[d], rulers[d]); });

    const bool lost = S::has(kIndexed | kPyramid) && image < 0;
    interior = !lost;
    static_for<kDims>([&](int d) {
      interior &= R(x[d]) > rulers[d].inner_low && R(x[d]) < rulers[d].inner_high;
    });
    verdict = lost ? kNaN : kInside;
    const auto each_axis = [&](const auto& f) {
      static_for<kDims>([&](auto axis) {
        constexpr int d = decltype(axis)::value;
        f(axis, Int<S::order(d)>{}, Int<(High < S::degree(d) ? High : S::degree(d))>{});
      });
    };
    if (interior) {
      each_axis([&](int d, auto order, auto nu) {
        locate_interior<decltype(order)::value, decltype(nu)::value>(R(x[d]), rulers[d],
                                                                     plan.round_up, axes[d]);
      });
    } else {
      each_axis([&](int d, auto order, auto nu) {
        verdict = greater(verdict, locate<decltype(order)::value, decltype(nu)::value>(
                                       R(x[d]), rulers[d], plan.axis[d].bound, S::kFold,
                                       plan.round_up, nu, axes[d]));
      });
    }
  }

  INTERPOL_INLINE bool inside() const { return interior || verdict == kInside; }

  static INTERPOL_INLINE bool vanishes(Partial partial) {
    bool zero = false;
    static_for<kDims>([&](int d) { zero |= order_in(partial, d) > S::degree(d); });
    return zero;
  }

  // The Taps of common/jet.h, for the derivatives of `base`. Unless Checked, no tap may be absent,
  // and the loads have no branch between them.
  template <bool Checked>
  struct Taps {
    const Located& point;
    Partial base;

    static constexpr bool unrolled(int d) { return S::taps_from(d) <= Budget; }

    template <int D, class F>
    INTERPOL_INLINE void each(Int<D>, const F& f) const {
      constexpr int count = S::degree(D) + 1;
      const auto visit = [&](int t) {
        if (!Checked || point.axes[D].present >> t & 1) f(t);
      };
      if constexpr (unrolled(D)) {
        repeat<count>(0, visit);
      } else {
        INTERPOL_ROLLED
        for (int t = 0; t < count; ++t) visit(t);
      }
    }
    INTERPOL_INLINE Index offset(int d, int t) const { return tap(point.axes[d].offset, d, t); }
    INTERPOL_INLINE R weight(int d, int k, int t) const {
      if (k > S::degree(d)) return 0;
      return pick<kKept + 1>(k + order_in(base, d), S::degree(d) + 1,
                             [&](int j) { return tap(point.axes[d].weight[j], d, t); });
    }

   private:
    template <class T>
    static INTERPOL_INLINE T tap(const T (&array)[kTaps], int d, int t) {
      bool direct = false;
      static_for<kDims>([&](auto axis) {
        constexpr bool is_unrolled = unrolled(decltype(axis)::value);
        if (d == axis) direct = is_unrolled;
      });
      if (direct) return array[t];
      return pick<kTaps>(t, S::degree(d) + 1, [&](int j) { return array[j]; });
    }
  };

  template <bool Checked>
  INTERPOL_INLINE Taps<Checked> taps(Partial base = 0) const {
    return {*this, base};
  }

 private:
  template <int d>
  static INTERPOL_INLINE Ruler<R, Index> ruler(const PointsParams& params) {
    const Axis& a = params.plan.axis[d];
    const Index size = Index(a.size), stride = Index(a.stride);
    if constexpr (sizeof(R) == 4) {
      const NarrowAxis& n = params.narrow[d];
      return {size, stride, n.scale, n.shift, n.low, n.high, n.inner_low, n.inner_high};
    } else {
      Ruler<R, Index> r{size, stride, a.scale, a.shift, a.low, a.high, 0, 0};
      set_interior<S::order(d)>(r, S::kFold);
      return r;
    }
  }

  // Fits the rulers, which are for axes of 1, to the point's level. One that does not fit is NaN.
  INTERPOL_INLINE void enter_level(const PointsParams& params, Index point,
                                   Ruler<R, Index> (&r)[kDims]) {
    const i64* level = params.offsets + point / params.run % params.levels * (kDims + 1);
    const i64 start = read(level + kDims), stride = params.plan.axis[0].stride;
    i64 room = start < 0 ? 0 : params.positions - start, area = 1;
    static_for<kDims>([&](auto back) {
      constexpr int d = kDims - 1 - decltype(back)::value;
      const i64 given = read(level + d);
      const bool fits = given > 0 && given <= room && u64(area) * u64(given) <= u64(room);
      const i64 n = fits ? given : 1;
      r[d].size = Index(n), r[d].stride = Index(area * stride);
      r[d].scale += R(n - 1) * params.scale_growth, r[d].shift += R(n - 1) * params.shift_growth;
      r[d].high += R(n - 1);
      set_interior<S::order(d)>(r[d], S::kFold);
      area *= n, room = fits ? room : 0;
    });
    image = room > 0 ? image + Index(start * stride) : -1;
  }

  INTERPOL_INLINE void read_coordinates(const PointsParams& params, Index row, Index point) {
    const Plan& plan = params.plan;
    const auto* coords = static_cast<const typename S::Coord*>(params.coords);
    Index rest = point;
    static_for<S::kLattice>([&](int i) {
      const int q = S::kLattice - 1 - i;
      const Index size = Index(plan.lattice.size[q]), next = q == 0 ? 0 : rest / size;
      position[q] = Real(rest - next * size);
      rest = next;
    });
    position[S::kLattice] = 1;
    const Index start = element_at<S>(plan.coords, row, S::kSource >= kMatrix ? Index(0) : point);
    const auto matrix_row = [&](Index at) {
      const Index column = Index(plan.coords.points.stride[0]);
      Real sum = 0;
      static_for<S::kLattice + 1>(
          [&](int q) { sum += Real(widen(read(coords + (at + q * column)))) * position[q]; });
      return sum;
    };
    if constexpr (S::kSource == kProjective)
      divisor = matrix_row(start + kDims * Index(plan.coords.component));
    static_for<kDims>([&](int d) {
      const int component = int(plan.axis[d].component);
      const Index at = start + component * Index(plan.coords.component);
      if constexpr (S::kSource == kProjective) {
        x[d] = project<Real>(matrix_row(at), divisor);
      } else if constexpr (S::kSource == kMatrix) {
        x[d] = matrix_row(at);
      } else {
        x[d] = Real(widen(read(coords + at)));
        if constexpr (S::kSource == kDisplacement)
          x[d] += pick<kDims>(component, kDims, [&](int q) { return position[q]; });
      }
    });
  }
};

}  // namespace interpol
