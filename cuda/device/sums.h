// The two ways in which many threads add to one tensor. Both need it zeroed first.
//
// Note [Fixed point]: integer addition is associative, so a sum in fixed point does not depend on
// the order of the threads. Each element has a scale of its own, so that a large value elsewhere
// costs it no precision:
//   1. The measuring pass leaves in each element the largest magnitude among its terms.
//   2. The adding pass scales each term by that to an integer of `bits` bits, and adds it to a
//      64-bit limb. Further limbs take what the rounding left. The launcher chooses `bits` so that
//      no limb can overflow.
//   3. `settle` turns the limbs back into floating point.
// If some term is not finite, the first limb records instead which signs of infinity came, a NaN
// counting as both. The element is then what IEEE addition gives.
#pragma once

#include "kernel.h"

namespace interpol {

template <class R>
struct AtomicSum {
  R* target;

  template <class Index>
  INTERPOL_INLINE void add(Index at, R term) const {
    if (term != R(0)) atomicAdd(target + at, term);
  }
};

template <class R, int Limbs>
struct FixedSum {
  using Bits = Word<sizeof(R)>;
  static constexpr int kMantissa = sizeof(R) == 4 ? 23 : 52, kBias = sizeof(R) == 4 ? 127 : 1023;
  static constexpr u64 kPlus = 1, kMinus = 2;

  R* target;
  u64* limbs;  // (elements, Limbs)
  int bits;
  bool measuring;

  template <class Index>
  INTERPOL_INLINE void add(Index at, R term) const {
    if (term == R(0)) return;
    if (measuring) {
      // Magnitudes are ordered as their bits are, with NaN last.
      atomicMax(reinterpret_cast<Bits*>(target + at), bit_cast<Bits>(term) << 1 >> 1);
      return;
    }
    const R peak = read(target + at);
    u64* limb = limbs + i64(at) * Limbs;
    if (!is_finite(peak)) {
      if (!is_finite(term)) atomicOr(limb, term > 0 ? kPlus : term < 0 ? kMinus : kPlus | kMinus);
      return;
    }
    R rest = scaled(term, bits - exponent_above(peak));
    repeat<Limbs>(0, [&](int j) {
      const R whole = ScalarMath::round_even(rest);
      atomicAdd(limb + j, u64(i64(whole)));
      rest = scaled(rest - whole, bits);
    });
  }

  INTERPOL_INLINE void settle(i64 at) const {
    const R peak = target[at];
    const u64* limb = limbs + at * Limbs;
    if (!is_finite(peak)) {
      target[at] = limb[0] == kPlus ? peak : limb[0] == kMinus ? -peak : not_a_number<R>();
      return;
    }
    R sum = 0;
    repeat<Limbs>(0, [&](int j) { sum = scaled(sum, -bits) + R(i64(limb[Limbs - 1 - j])); });
    target[at] = scaled(sum, exponent_above(peak) - bits);
  }

 private:
  static INTERPOL_INLINE int exponent_above(R magnitude) {
    return int(bit_cast<Bits>(magnitude) >> kMantissa) - kBias + 1;
  }
  static INTERPOL_INLINE float scaled(float x, int power) { return ::ldexpf(x, power); }
  static INTERPOL_INLINE double scaled(double x, int power) { return ::ldexp(x, power); }
};

// FixedSum with that many limbs, or AtomicSum with none.
template <class R, int Limbs>
INTERPOL_INLINE auto sum_into(void* target, void* limbs, int bits, bool measuring) {
  if constexpr (Limbs == 0) {
    return AtomicSum<R>{static_cast<R*>(target)};
  } else {
    return FixedSum<R, Limbs>{static_cast<R*>(target), static_cast<u64*>(limbs), bits, measuring};
  }
}

}  // namespace interpol
