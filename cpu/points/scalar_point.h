// The points that the vector loops leave: common/point.h with every option read at run time.
#pragma once

#include <vector>

#include "common/point.h"
#include "runtime/runtime.h"

namespace interpol {

template <class R>
class ScalarPoint {
 public:
  // Every derivative beyond this is zero.
  static constexpr int kMaxNu = kMaxTaps - 1;

  explicit ScalarPoint(const Plan& plan) : plan_(plan) {}

  // Takes one coordinate an axis, and returns the Verdict.
  int locate(const R* x, int nu);
  // Drops the taps outside [begin, end) of the first axis, which must have a positive stride.
  void restrict_to(i64 begin, i64 end);
  // Chooses the derivative along each axis. Returns false if it is zero everywhere.
  bool choose(const int* orders);
  R sample(const void* image) const;

  // Calls leaf(offset, value * weight) for each tap, in order.
  template <class Leaf>
  void visit(R value, const Leaf& leaf, int d = 0, i64 at = 0) const {
    if (plan_.ndim == 1) return spread<0>(Jet<R, 1, 0>{value}, From{*this, 0}, at, leaf);
    const From taps{*this, d};
    if (plan_.ndim == d + 2) return spread<0>(Jet<R, 2, 0>{value}, taps, at, leaf);
    taps.each(0, [&](int t) {
      visit(value * taps.weight(0, 0, t), leaf, d + 1, at + taps.offset(0, t));
    });
  }

 private:
  // The Taps of common/jet.h from one axis on. The last two axes are inlined and any before them
  // recurse: inlining every number of axes took longer to compile than the rest of the library.
  struct From {
    const ScalarPoint& point;
    int first;

    template <class F>
    INTERPOL_INLINE void each(int d, const F& f) const {
      for (unsigned left = point.axes_[first + d].present; left; left &= left - 1)
        f(__builtin_ctz(left));
    }
    INTERPOL_INLINE i64 offset(int d, int t) const { return point.axes_[first + d].offset[t]; }
    INTERPOL_INLINE R weight(int d, int, int t) const {
      return point.axes_[first + d].weight[point.order_[first + d]][t];
    }
  };

  template <class S>
  R sum(const S* at, int d) const;

  const Plan& plan_;
  int order_[kMaxDims] = {};
  AxisTaps<R, i64, kMaxTaps, kMaxNu> axes_[kMaxDims];
};

// The derivative along each axis, for each slot of a jet: (slots, ndim).
inline std::vector<int> slot_orders(int ndim, int nu) {
  std::vector<int> orders(size_t(jet_size(ndim, nu)) * ndim);
  for (size_t i = ndim; i < orders.size(); ++i)
    orders[i] = jet_order(ndim, int(i / ndim), int(i % ndim));
  return orders;
}

}  // namespace interpol
