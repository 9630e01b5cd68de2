// What every kernel source needs. NVRTC has no standard headers, so none is used on the device.
#pragma once

#if defined(__CUDACC__)
#define INTERPOL_INLINE __device__ __forceinline__
#define INTERPOL_LAMBDA
#define INTERPOL_UNROLL _Pragma("unroll")
#else
#include <math.h>
#include <string.h>
#if defined(__SANITIZE_ADDRESS__)
// Instrumenting fully inlined loops takes many minutes.
#define INTERPOL_INLINE inline
#define INTERPOL_LAMBDA
#define INTERPOL_UNROLL
#else
#define INTERPOL_INLINE inline __attribute__((always_inline))
#define INTERPOL_LAMBDA __attribute__((always_inline))
#define INTERPOL_UNROLL _Pragma("GCC unroll 16")
#endif
#endif

namespace interpol {

using i64 = long long;
using u64 = unsigned long long;

template <int Value>
struct Int {
  static constexpr int value = Value;
  constexpr operator int() const { return Value; }
};

// Calls f(Int<0>) ... f(Int<N - 1>), so that the index is a constant inside f.
template <int N, int I = 0, class F>
INTERPOL_INLINE void static_for(F&& f) {
  if constexpr (I < N) {
    f(Int<I>{});
    static_for<N, I + 1>(f);
  }
}

// A loop that is unrolled when its length N is known, and runs to `count` when N is 0.
template <int N, class F>
INTERPOL_INLINE void repeat(int count, F&& f) {
  if constexpr (N > 0) {
    INTERPOL_UNROLL
    for (int i = 0; i < N; ++i) f(i);
  } else {
    for (int i = 0; i < count; ++i) f(i);
  }
}

// These take scalars or SIMD vectors. A NaN in the first argument comes back out.
template <class T>
INTERPOL_INLINE T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
INTERPOL_INLINE T greater(T a, T b) {
  return b > a ? b : a;
}
template <class T>
INTERPOL_INLINE T clamp(T x, T low, T high) {
  return lesser(greater(x, low), high);
}

template <class To, class From>
INTERPOL_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From), "a bit cast keeps the size");
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class R>
INTERPOL_INLINE R not_a_number() {
  return R(bit_cast<float>(0x7fc00000u));
}

template <class R>
INTERPOL_INLINE bool is_finite(R x) {
#if defined(__CUDACC__)
  return isfinite(x);
#else
  return __builtin_isfinite(x);
#endif
}

// a * b, rounded before anything is added to it. A fused multiply-add would move ties.
template <class R>
INTERPOL_INLINE R unfused_product(R a, R b) {
#if defined(__CUDACC__)
  if constexpr (sizeof(R) == 4) {
    return __fmul_rn(a, b);
  } else {
    return __dmul_rn(a, b);
  }
#else
  volatile R product = a * b;
  return product;
#endif
}

// The rounding that the shared bodies need. The host supplies the same for its vectors.
struct ScalarMath {
  static INTERPOL_INLINE float floor(float x) { return ::floorf(x); }
  static INTERPOL_INLINE double floor(double x) { return ::floor(x); }
  static INTERPOL_INLINE float round_even(float x) { return ::rintf(x); }
  static INTERPOL_INLINE double round_even(double x) { return ::rint(x); }

  // x modulo a positive period, exact however large x is.
  template <class R>
  static INTERPOL_INLINE R wrap(R x, R period) {
    if (x >= R(0) && x < period) return x;
    R rest;
    if constexpr (sizeof(R) == 4) {
      rest = ::fmodf(x, period);
    } else {
      rest = ::fmod(x, period);
    }
    return rest < R(0) ? rest + period : rest;
  }
};

}  // namespace interpol
