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
  Index image;                     // where the row's image starts
  Real weight;                     // of the whole point
  Real position[S::kLattice + 1];  // along each point axis, and then 1
  Real x[kDims], divisor;          // the coordinates, and what kProjective has divided them by

  INTERPOL_INLINE Located(const PointsParams& params, Index row, Index point) {
    const Plan& plan = params.plan;
    image = params.offsets ? Index(read(params.offsets + row)) : walk_to<S>(plan.image.rows, row);
    verdict = image < 0 ? kNaN : kInside;
    weight = 1;
    if constexpr (S::has(kWeighted)) {
      const auto* weights = static_cast<const typename S::Weight*>(params.weight);
      weight = Real(widen(read(weights + element_at<S>(plan.weight, row, point))));
    }
    // Every load is issued before the first branch on a coordinate.
    read_coordinates(params, row, point);
    static_for<kDims>([&](auto axis) {
      constexpr int d = decltype(axis)::value, nu = High < S::degree(d) ? High : S::degree(d);
      if (plan.normalised) x[d] = to_voxels<Real>(x[d], ruler<Real>(params, d));
      verdict = greater(verdict, locate<S::order(d), nu>(R(x[d]), ruler<R>(params, d), S::bound(d),
                                                         S::kFold, plan.round_up, nu, axes[d]));
    });
  }

  INTERPOL_INLINE bool inside() const { return verdict == kInside; }

  INTERPOL_INLINE bool has_every_tap() const {
    bool every = true;
    static_for<kDims>([&](int d) {
      if (S::drops_taps(d)) every &= axes[d].present == (2u << S::degree(d)) - 1;
    });
    return every;
  }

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
        if (!Checked || !S::drops_taps(D) || point.axes[D].present >> t & 1) f(t);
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
  template <class T>
  struct Ruler {
    Index size, stride;
    T scale, shift, low, high;
  };

  template <class T>
  static INTERPOL_INLINE Ruler<T> ruler(const PointsParams& params, int d) {
    const Axis& axis = params.plan.axis[d];
    const auto with = [&](const auto& from) {
      return Ruler<T>{Index(axis.size), Index(axis.stride), from.scale,
                      from.shift,       from.low,           from.high};
    };
    if constexpr (sizeof(T) == 4) {
      return with(params.narrow[d]);
    } else {
      return with(axis);
    }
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
