// The tensor product of per-axis taps, with derivatives: its sum (blend) and transpose (spread).
//
// Note [Jets]: a jet holds every partial derivative of total order at most Nu, one to a slot, by
// increasing order. In three axes: f; f0 f1 f2; f00 f01 f02 f11 f12 f22. Dropping the first axis
// from the slots of order m gives, in order, the slots of order at most m of the remaining axes.
// That is what lets one pass over the taps build a whole jet.
#pragma once

#include "base.h"

namespace interpol {

constexpr int jet_size(int axes, int nu) {
  int size = nu >= 0;
  for (int i = 1; i <= nu; ++i) size = size * (axes + i) / i;
  return size;
}

constexpr int jet_degree(int axes, int slot) {
  int degree = 0;
  while (slot >= jet_size(axes, degree)) ++degree;
  return degree;
}

// The slot that is left, in the remaining axes, without the first axis.
constexpr int jet_tail(int axes, int slot) {
  return slot - jet_size(axes, jet_degree(axes, slot) - 1);
}

// How often the slot is differentiated along one axis.
constexpr int jet_order(int axes, int slot, int axis) {
  for (; axis > 0; --axis) slot = jet_tail(axes--, slot);
  return jet_degree(axes, slot) - jet_degree(axes - 1, jet_tail(axes, slot));
}

// The slot that is left, in the leading axes, without the last axis.
constexpr int jet_head(int axes, int slot) {
  int head = 0, degree = 0;
  for (int d = axes - 2; d >= 0; --d) {
    degree += jet_order(axes, slot, d);
    head += jet_size(axes - 1 - d, degree - 1);
  }
  return head;
}

// The slot differentiated once more along one axis.
constexpr int jet_raise(int axes, int slot, int axis) {
  int raised = 0, degree = 0;
  for (int d = axes - 1; d >= 0; --d) {
    degree += jet_order(axes, slot, d) + (d == axis);
    raised += jet_size(axes - d, degree - 1);
  }
  return raised;
}

template <class V, int Axes, int Nu>
struct Jet {
  static constexpr int kSize = jet_size(Axes, Nu);
  V slot[kSize];

  // Adding to -0 changes nothing, not even a zero's sign, so the compiler drops the first addition.
  static INTERPOL_INLINE Jet empty_sum() {
    Jet sum;
    static_for<kSize>([&](int i) INTERPOL_LAMBDA { sum.slot[i] = -V{}; });
    return sum;
  }
};

// Calls f(slot, tail, k) for the slots of order Low to Nu: k is the order along the first axis.
template <int Axes, int Low, int Nu, class F>
INTERPOL_INLINE void for_slots(F&& f) {
  constexpr int first = jet_size(Axes, Low - 1);
  static_for<jet_size(Axes, Nu) - first>([&](auto i) INTERPOL_LAMBDA {
    constexpr int slot = first + decltype(i)::value;
    constexpr int tail = jet_tail(Axes, slot), k = jet_order(Axes, slot, 0);
    f(slot, tail, k);
  });
}

// at + offset. With axes left to walk, the host compiler must not see through the sum, or it
// keeps every combination of offsets on the stack and not a few of them in registers.
template <int Left, class At, class Index>
INTERPOL_INLINE At step(At at, Index offset) {
  at += offset;
#if !defined(__CUDACC__)
  if constexpr (Left > 1) asm("" : "+r"(at));
#endif
  return at;
}

// Adds tap t of one axis to a jet, given the jet of the later axes at that tap.
template <class V, int Axes, int Nu, class Taps>
INTERPOL_INLINE void add_tap(Jet<V, Axes, Nu>& sum, const Jet<V, Axes - 1, Nu>& inner,
                             const Taps& taps, int axis, int t) {
  for_slots<Axes, 0, Nu>([&](int slot, int tail, int k) INTERPOL_LAMBDA {
    sum.slot[slot] += taps.weight(axis, k, t) * inner.slot[tail];
  });
}

// Sums over the taps of axes First to First + Walked - 1. `leaf(at)` gives the jet of whatever
// lies at each combination of them: a sample, or a sum over the axes that are not walked here.
// Taps offers each(Int<axis>, f(t)), offset(axis, t) and weight(axis, derivative, t).
template <class V, int Axes, int Nu, int Walked = Axes, int First = 0, class Taps, class At,
          class Leaf>
INTERPOL_INLINE Jet<V, Axes, Nu> blend(const Taps& taps, At at, const Leaf& leaf) {
  if constexpr (Walked == 0) {
    return leaf(at);
  } else {
    auto sum = Jet<V, Axes, Nu>::empty_sum();
    taps.each(Int<First>{}, [&](int t) INTERPOL_LAMBDA {
      add_tap(sum,
              blend<V, Axes - 1, Nu, Walked - 1, First + 1>(
                  taps, step<Walked>(at, taps.offset(First, t)), leaf),
              taps, First, t);
    });
    return sum;
  }
}

// The transpose of blend: calls leaf(at, share) at each tap. Slots below order Low are ignored.
template <int Low, int First = 0, class V, int Axes, int Nu, class Taps, class At, class Leaf>
INTERPOL_INLINE void spread(const Jet<V, Axes, Nu>& jet, const Taps& taps, At at,
                            const Leaf& leaf) {
  if constexpr (Axes == 0) {
    leaf(at, jet.slot[0]);
  } else {
    taps.each(Int<First>{}, [&](int t) INTERPOL_LAMBDA {
      Jet<V, Axes - 1, Nu> inner;
      // The slots of order Nu reach every slot of the remaining axes, once each.
      for_slots<Axes, Nu, Nu>([&](int slot, int tail, int k) INTERPOL_LAMBDA {
        inner.slot[tail] = taps.weight(First, k, t) * jet.slot[slot];
      });
      for_slots<Axes, Low, Nu - 1>([&](int slot, int tail, int k) INTERPOL_LAMBDA {
        inner.slot[tail] += taps.weight(First, k, t) * jet.slot[slot];
      });
      spread<0, First + 1>(inner, taps, step<Axes>(at, taps.offset(First, t)), leaf);
    });
  }
}

}  // namespace interpol
