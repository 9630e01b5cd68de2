// Storage types, and their conversion to and from the type that arithmetic is done in.
#pragma once

#include "base.h"

#if defined(__F16C__) && !defined(__CUDACC__)
#include <immintrin.h>
#endif

namespace interpol {

// The codes of TYPES in _backends/structs.py.
enum Type : int { kF16, kBF16, kF32, kF64, kU8, kI8, kU16, kI16, kU32, kI32, kI64 };

struct Half {
  unsigned short bits;
};
struct BFloat {
  unsigned short bits;
};

template <class S>
INTERPOL_INLINE S widen(S value) {
  return value;
}

INTERPOL_INLINE float widen(BFloat value) { return bit_cast<float>(unsigned(value.bits) << 16); }

INTERPOL_INLINE float widen(Half value) {
#if defined(__CUDACC__)
  float out;
  asm("cvt.f32.f16 %0, %1;" : "=f"(out) : "h"(value.bits));
  return out;
#elif defined(__F16C__)
  return _cvtsh_ss(value.bits);
#else
  const unsigned sign = unsigned(value.bits & 0x8000u) << 16, rest = value.bits & 0x7fffu;
  if (rest >= 0x7c00u) return bit_cast<float>(sign | 0x7f800000u | rest << 13);
  const float size =
      rest < 0x400u ? float(rest) * 0x1p-24f : bit_cast<float>((rest << 13) + (112u << 23));
  return bit_cast<float>(sign | bit_cast<unsigned>(size));
#endif
}

template <class S, class R>
INTERPOL_INLINE void put(S& to, R value) {
  to = S(value);
}

template <class R>
INTERPOL_INLINE void put(BFloat& to, R value) {
  const unsigned bits = bit_cast<unsigned>(float(value));
  to.bits = (unsigned short)(value != value ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}

template <class R>
INTERPOL_INLINE void put(Half& to, R value) {
#if defined(__CUDACC__)
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(float(value)));
#elif defined(__F16C__)
  to.bits = _cvtss_sh(float(value), _MM_FROUND_TO_NEAREST_INT);
#else
  const unsigned bits = bit_cast<unsigned>(float(value)), rest = bits & 0x7fffffffu;
  unsigned size;
  if (rest > 0x7f800000u) {
    size = 0x7e00u;
  } else if (rest >= 0x47800000u) {
    size = 0x7c00u;
  } else if (rest < 0x38800000u) {
    size = unsigned(::rintf(bit_cast<float>(rest) * 0x1p24f));
  } else {
    size = (rest - (112u << 23) + 0xfffu + (rest >> 13 & 1u)) >> 13;
  }
  to.bits = (unsigned short)((bits >> 16 & 0x8000u) | size);
#endif
}

// An intensity, stored as an integer of 8 or 16 bits.
template <class T>
struct Level {
  static constexpr int kCount = 1 << 8 * sizeof(T);
  static constexpr int kLow = T(-1) < 0 ? -kCount / 2 : 0, kHigh = kLow + kCount - 1;
  T bits;
};

constexpr bool is_level(i64 type) { return type >= kU8 && type <= kI16; }

template <class T>
INTERPOL_INLINE float widen(Level<T> value) {
  return value.bits;
}

// What a cast to int turns into a level: rounded half away from zero, clamped, and 0 for NaN.
// `narrowed` in _core/types.py is the same rule. V is R, or a SIMD vector of it.
template <class S, class R, class V>
INTERPOL_INLINE V before_cast(V value) {
  const V zero{}, above = lesser(value + R(0.5), zero + R(S::kHigh));
  if constexpr (S::kLow == 0) return above > zero ? above : zero;
  const V below = greater(value - R(0.5), zero + R(S::kLow));
  return value > zero ? above : value < zero ? below : zero;
}

template <class T, class R>
INTERPOL_INLINE void put(Level<T>& to, R value) {
  to.bits = T(int(before_cast<Level<T>, R>(value)));
}

}  // namespace interpol
