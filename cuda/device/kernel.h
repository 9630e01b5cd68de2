// What every entry point needs: its declaration, the grid-stride loop, loads and warp sums.
#pragma once

#include "../common/storage.h"

// Without __grid_constant__, taking the address of the struct may copy it for every thread.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
#define INTERPOL_BY_VALUE const __grid_constant__
#else
#define INTERPOL_BY_VALUE const
#endif

// Unless it is told that one resident block will do, the assembler spills to gain occupancy.
#define INTERPOL_KERNEL __global__ void __launch_bounds__(kThreads, 1)
#if defined(__CUDACC_RTC__)
#define INTERPOL_OFFSET(Struct, field) __INTADDR__(&static_cast<Struct*>(nullptr)->field)
#else
#define INTERPOL_OFFSET __builtin_offsetof
#endif
#define INTERPOL_ROLLED _Pragma("unroll 1")

namespace interpol {

constexpr int kThreads = 128;  // THREADS in _backends/cuda/launcher.py
constexpr int kWarp = 32;

template <bool First, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool First, class A, class B>
using Either = typename Choice<First, A, B>::Type;

// The unsigned word of a size.
template <int Bytes>
using Word = Either<Bytes == 1, unsigned char,
                    Either<Bytes == 2, unsigned short,
                           Either<Bytes == 4, unsigned, Either<Bytes == 8, u64, uint4>>>>;

// Calls f(i) for this thread's share of 0 to count - 1. The launcher's index_type leaves room
// for the last step.
template <class Index, class F>
INTERPOL_INLINE void grid_stride(Index count, const F& f) {
  const Index stride = Index(gridDim.x) * kThreads;
  INTERPOL_ROLLED
  for (Index i = Index(blockIdx.x) * kThreads + Index(threadIdx.x); i < count; i += stride) f(i);
}

// One load of up to 16 aligned bytes that this kernel never writes.
template <class T>
INTERPOL_INLINE T read(const T* at) {
  return bit_cast<T>(__ldg(reinterpret_cast<const Word<sizeof(T)>*>(at)));
}

// Adjacent channels, in the arithmetic that common/jet.h asks of a vector.
template <class R, int Width>
struct Pack {
  R lane[Width];

  template <class F>
  static INTERPOL_INLINE Pack of(const F& f) {
    Pack pack;
    repeat<Width>(0, [&](int l) { pack.lane[l] = f(l); });
    return pack;
  }
  static INTERPOL_INLINE Pack all(R value) {
    return of([&](int) { return value; });
  }
  template <class S>
  static INTERPOL_INLINE Pack load(const S* at) {
    const auto stored = read(reinterpret_cast<const Pack<S, Width>*>(at));
    return of([&](int l) { return R(widen(stored.lane[l])); });
  }
  INTERPOL_INLINE Pack operator-() const {
    return of([&](int l) { return -lane[l]; });
  }
  INTERPOL_INLINE void operator+=(const Pack& other) {
    repeat<Width>(0, [&](int l) { lane[l] += other.lane[l]; });
  }
};

template <class R, int Width>
INTERPOL_INLINE Pack<R, Width> operator*(R factor, const Pack<R, Width>& pack) {
  return Pack<R, Width>::of([&](int l) { return factor * pack.lane[l]; });
}

// The sum over an aligned group of Lanes threads, in a fixed order. All of them must call it.
template <int Lanes, class R>
INTERPOL_INLINE R sum_lanes(R value) {
  const unsigned group = ~0u >> (kWarp - Lanes) << (threadIdx.x % kWarp / Lanes * Lanes);
  INTERPOL_UNROLL
  for (int apart = Lanes / 2; apart > 0; apart /= 2) value += __shfl_xor_sync(group, value, apart);
  return value;
}

}  // namespace interpol
