// Several vectors as one value, and the conversion of a run of elements.
#pragma once

#include "runtime/simd.h"

namespace interpol {

template <class R, int Count>
struct Pack {
  Vec<R> part[Count];

  template <class F>
  static INTERPOL_INLINE Pack of(const F& f) {
    Pack pack;
    repeat<Count>(0, [&](int k) INTERPOL_LAMBDA { pack.part[k] = f(k); });
    return pack;
  }
  INTERPOL_INLINE void operator+=(const Pack& other) {
    repeat<Count>(0, [&](int k) INTERPOL_LAMBDA { part[k] += other.part[k]; });
  }
  INTERPOL_INLINE Pack operator-() const {
    return of([&](int k) INTERPOL_LAMBDA { return -part[k]; });
  }
  template <class Factor>  // R, or a vector of it
  friend INTERPOL_INLINE Pack operator*(Factor factor, const Pack& pack) {
    return of([&](int k) INTERPOL_LAMBDA { return factor * pack.part[k]; });
  }
};

template <class To, class From>
void convert(To* to, const From* from, i64 count) {
  using R = std::conditional_t<std::is_class_v<To>, From, To>;
  i64 i = 0;
  for (; i + kLanes<R> <= count; i += kLanes<R>) store_as(to + i, load_as<R>(from + i));
  for (; i < count; ++i) put(to[i], widen(from[i]));
}

}  // namespace interpol
