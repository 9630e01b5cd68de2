// SIMD vectors on the vector extensions of GCC and Clang, so that one source serves SSE2, NEON
// and AVX2. Intrinsics appear only where the compiler does not find the instruction itself.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "common/storage.h"

#if defined(__SSE2__)
#include <immintrin.h>
#endif

namespace interpol {

#if defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N>
using VecN = typename VectorOf<T, N>::type;
template <class R>
constexpr int kLanes = kVectorBytes / sizeof(R);
template <class R>
using Vec = VecN<R, kLanes<R>>;
template <class R>
using Mask = decltype(Vec<R>{} < Vec<R>{});
template <class V>
using LaneOf = std::decay_t<decltype(std::declval<V>()[0])>;

template <class V>
INTERPOL_INLINE V load(const void* from) {
  V v;
  memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
INTERPOL_INLINE void store(void* to, V v) {
  memcpy(to, &v, sizeof v);
}

template <class R>
INTERPOL_INLINE Vec<R> splat(R x) {
  return x - Vec<R>{};
}

template <class V, class F, size_t... L>
INTERPOL_INLINE V from_lanes(const F& f, std::index_sequence<L...>) {
  return V{LaneOf<V>(f(int(L)))...};
}

// The vector whose lane l is f(l).
template <class V, class F>
INTERPOL_INLINE V from_lanes(const F& f) {
  return from_lanes<V>(f, std::make_index_sequence<sizeof(V) / sizeof(LaneOf<V>)>{});
}

template <class M>
INTERPOL_INLINE bool any(M mask) {
#if defined(__AVX2__)
  return _mm256_movemask_ps(bit_cast<__m256>(mask)) != 0;
#elif defined(__SSE2__)
  return _mm_movemask_ps(bit_cast<__m128>(mask)) != 0;
#else
  const auto halves = bit_cast<VecN<u64, 2>>(mask);
  return (halves[0] | halves[1]) != 0;
#endif
}

template <class M>
INTERPOL_INLINE bool all(M mask) {
#if defined(__AVX2__)
  return _mm256_movemask_ps(bit_cast<__m256>(mask)) == 0xff;
#else
  return !any(~mask);
#endif
}

// A comparison's result as plain bits. GCC 12 crashes on logic between SSE2 comparisons of doubles.
template <class M>
INTERPOL_INLINE M keep(M mask) {
#if defined(__SSE2__) && !defined(__AVX2__)
  asm("" : "+x"(mask));
#endif
  return mask;
}

// `mask ? a : b` for a mask that was kept: SSE2 has no 64-bit comparison to test it with.
template <class M, class V>
INTERPOL_INLINE V select(M mask, V a, V b) {
  return bit_cast<V>((mask & bit_cast<M>(a)) | (~mask & bit_cast<M>(b)));
}

template <class V>
INTERPOL_INLINE auto not_finite(V v) {
  return keep(v - v != V{});
}

template <class V>
INTERPOL_INLINE auto to_int(V v) {
  return __builtin_convertvector(v, VecN<int, kLanes<LaneOf<V>>>);
}

template <class I>
INTERPOL_INLINE void store_wide(i64* to, I ints) {
#if defined(__AVX2__)
  if constexpr (sizeof(I) == 32) {
    store(to, _mm256_cvtepi32_epi64(_mm256_castsi256_si128(bit_cast<__m256i>(ints))));
    store(to + 4, _mm256_cvtepi32_epi64(_mm256_extracti128_si256(bit_cast<__m256i>(ints), 1)));
  } else {
    store(to, _mm256_cvtepi32_epi64(bit_cast<__m128i>(ints)));
  }
#else
  repeat<sizeof(I) / sizeof(int)>(0, [&](int l) INTERPOL_LAMBDA { to[l] = ints[l]; });
#endif
}

// The address is only a guess, so it is an integer and not a pointer.
INTERPOL_INLINE void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

// Into the second cache. A long wait for memory then holds up no load of the first.
INTERPOL_INLINE void prefetch_far(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// ScalarMath for vectors. Every lane must fit an int, and wrap is exact below kExactLimit.
struct VectorMath {
  template <class V>
  static INTERPOL_INLINE V floor(V x) {
#if defined(__AVX2__)
    if constexpr (sizeof(x[0]) == 4) {
      return _mm256_floor_ps(x);
    } else {
      return _mm256_floor_pd(x);
    }
#else
    const V cut = __builtin_convertvector(to_int(x), V);
    return cut > x ? cut - 1 : cut;
#endif
  }

  template <class V>
  static INTERPOL_INLINE V round_even(V x) {
    using R = LaneOf<V>;
    // Adding this leaves no digit after the point. Larger numbers have none to begin with.
    const V whole = splat(R(sizeof(R) == 4 ? 0x1p23 : 0x1p52)), size = greater(x, -x);
    const V rounded = size < whole ? (size + whole) - whole : size;
    return x < V{} ? -rounded : rounded;
  }

  template <class V>
  static INTERPOL_INLINE V wrap(V x, V period) {
    const V rest = x - period * floor(x / period);
    return rest < V{} ? rest + period : rest;
  }
};

// Integers up to twice this, and their sums, are exact in R.
template <class R>
constexpr R kExactLimit = sizeof(R) == 4 ? 1 << 22 : 1 << 29;

template <class S>
struct Storage {
  using Bits = std::conditional_t<std::is_class_v<S>, unsigned short, S>;
  static constexpr bool kLevel = false;
};
template <class T>
struct Storage<Level<T>> {
  using Bits = T;
  static constexpr bool kLevel = true;
};
template <class S>
using BitsOf = typename Storage<S>::Bits;

// Integers of 8 or 16 bits as ints. GCC would take them apart lane by lane.
template <class V>
INTERPOL_INLINE auto widen_ints(V bits) {
  constexpr int kSize = sizeof(bits[0]), kCount = sizeof(V) / kSize;
#if defined(__AVX2__)
  if constexpr (kCount == 8) {
    constexpr bool kSigned = std::is_signed_v<LaneOf<V>>;
    __m256i wide;
    if constexpr (kSize == 1) {
      const __m128i packed = _mm_cvtsi64_si128(bit_cast<i64>(bits));
      wide = kSigned ? _mm256_cvtepi8_epi32(packed) : _mm256_cvtepu8_epi32(packed);
    } else {
      const auto packed = bit_cast<__m128i>(bits);
      wide = kSigned ? _mm256_cvtepi16_epi32(packed) : _mm256_cvtepu16_epi32(packed);
    }
    return bit_cast<VecN<int, 8>>(wide);
  }
#endif
  return __builtin_convertvector(bits, VecN<int, kCount>);
}

// Stores ints that T can hold.
template <class T, class V>
INTERPOL_INLINE void store_ints(T* to, V ints) {
#if defined(__AVX2__)
  if constexpr (sizeof(V) == 32 && sizeof(T) <= 2) {
    const __m128i low = _mm256_castsi256_si128(bit_cast<__m256i>(ints));
    const __m128i high = _mm256_extracti128_si256(bit_cast<__m256i>(ints), 1);
    constexpr bool kSigned = std::is_signed_v<T>;
    const __m128i words = kSigned ? _mm_packs_epi32(low, high) : _mm_packus_epi32(low, high);
    if constexpr (sizeof(T) == 2) return store(to, words);
    return store(to, _mm_cvtsi128_si64(kSigned ? _mm_packs_epi16(words, words)
                                               : _mm_packus_epi16(words, words)));
  }
#endif
  store(to, __builtin_convertvector(ints, VecN<T, sizeof(V) / sizeof(int)>));
}

// A vector of storage elements, as they lie in memory, converted to R.
template <class R, class S>
INTERPOL_INLINE Vec<R> widen_lanes(VecN<BitsOf<S>, kLanes<R>> bits) {
  if constexpr (!std::is_class_v<S>) {
    return __builtin_convertvector(bits, Vec<R>);
  } else if constexpr (Storage<S>::kLevel) {
    return __builtin_convertvector(widen_ints(bits), Vec<R>);
#if defined(__AVX2__)
  } else if constexpr (sizeof(R) == 4 && std::is_same_v<S, Half>) {
    return _mm256_cvtph_ps(bit_cast<__m128i>(bits));
  } else if constexpr (sizeof(R) == 4) {
    return bit_cast<Vec<R>>(widen_ints(bits) << 16);
#endif
  } else {
    return from_lanes<Vec<R>>([&](int l) INTERPOL_LAMBDA { return widen(S{bits[l]}); });
  }
}

template <class R, class S>
INTERPOL_INLINE Vec<R> load_as(const S* from) {
  return widen_lanes<R, S>(load<VecN<BitsOf<S>, kLanes<R>>>(from));
}

template <class S, class V>
INTERPOL_INLINE auto levels_of(V v) {
  return to_int(before_cast<S, LaneOf<V>>(v));
}

template <class S, class V>
INTERPOL_INLINE void store_as(S* to, V v) {
  if constexpr (!std::is_class_v<S>) {
    store(to, __builtin_convertvector(v, VecN<S, kLanes<LaneOf<V>>>));
  } else if constexpr (Storage<S>::kLevel) {
    store_ints(&to->bits, levels_of<S>(v));
#if defined(__AVX2__)
  } else if constexpr (std::is_same_v<S, Half> && sizeof(v[0]) == 4) {
    store(to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
  } else if constexpr (sizeof(v[0]) == 4) {
    const auto bits = bit_cast<VecN<unsigned, 8>>(v);
    store_ints(&to->bits, v != v ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
#endif
  } else {
    for (int l = 0; l < kLanes<LaneOf<V>>; ++l) put(to[l], v[l]);
  }
}

// Lane l is *at(l). One load a lane: hardware gathers measure slower.
template <class R, class At>
INTERPOL_INLINE Vec<R> load_lanes(const At& at) {
  using S = std::decay_t<decltype(*at(0))>;
  return widen_lanes<R, S>(from_lanes<VecN<BitsOf<S>, kLanes<R>>>(
      [&](int l) INTERPOL_LAMBDA { return load<BitsOf<S>>(at(l)); }));
}

// A vector is made of 16-byte parts; part p is f(p).
template <class R, class F>
INTERPOL_INLINE Vec<R> from_parts(const F& f) {
#if defined(__AVX2__)
  return bit_cast<Vec<R>>(_mm256_set_m128(bit_cast<__m128>(f(1)), bit_cast<__m128>(f(0))));
#else
  return bit_cast<Vec<R>>(f(0));
#endif
}

template <class V>
INTERPOL_INLINE auto part_of(V v, [[maybe_unused]] int p) {
#if defined(__AVX2__)
  return p ? _mm256_extractf128_ps(bit_cast<__m256>(v), 1)
           : _mm256_castps256_ps128(bit_cast<__m256>(v));
#else
  return v;
#endif
}

// The same shuffle in each 16-byte part: indices count through a's part, then through b's.
template <int... I, class V>
INTERPOL_INLINE V pick(V a, V b) {
  constexpr int n = sizeof...(I);
#if defined(__clang__) && defined(__AVX2__)
  return __builtin_shufflevector(a, b, (I < n ? I : I + n)..., (I < n ? I + n : I + 2 * n)...);
#elif defined(__clang__)
  return __builtin_shufflevector(a, b, (I + 0 * n)...);
#elif defined(__AVX2__)
  return __builtin_shuffle(a, b,
                           Mask<LaneOf<V>>{(I < n ? I : I + n)..., (I < n ? I + n : I + 2 * n)...});
#else
  return __builtin_shuffle(a, b, Mask<LaneOf<V>>{(I + 0 * n)...});
#endif
}

// Transposes the 4 x 4 floats in each 16-byte part.
INTERPOL_INLINE void transpose_parts(Vec<float>* v) {
  const auto a = pick<0, 4, 1, 5>(v[0], v[1]), b = pick<2, 6, 3, 7>(v[0], v[1]);
  const auto c = pick<0, 4, 1, 5>(v[2], v[3]), d = pick<2, 6, 3, 7>(v[2], v[3]);
  v[0] = pick<0, 1, 4, 5>(a, c);
  v[1] = pick<2, 3, 6, 7>(a, c);
  v[2] = pick<0, 1, 4, 5>(b, d);
  v[3] = pick<2, 3, 6, 7>(b, d);
}

INTERPOL_INLINE VecN<float, 4> load_two_pairs(const float* first, const float* second) {
#if defined(__SSE2__)
  return _mm_loadh_pi(bit_cast<__m128>(VecN<double, 2>{load<double>(first), 0}),
                      reinterpret_cast<const __m64*>(second));
#else
  return bit_cast<VecN<float, 4>>(VecN<double, 2>{load<double>(first), load<double>(second)});
#endif
}

// Lane l of out[j] is at(l)[j], for Width of 2 or 4: adjacent elements come in one load.
template <int Width, class R, class At>
INTERPOL_INLINE void load_columns(const At& at, Vec<R>* out) {
  using Pair = VecN<double, 2>;
  if constexpr (sizeof(R) == 8) {
    repeat<Width / 2>(0, [&](int h) INTERPOL_LAMBDA {
      const auto a =
          from_parts<R>([&](int p) INTERPOL_LAMBDA { return load<Pair>(at(2 * p) + 2 * h); });
      const auto b =
          from_parts<R>([&](int p) INTERPOL_LAMBDA { return load<Pair>(at(2 * p + 1) + 2 * h); });
      out[2 * h] = pick<0, 2>(a, b);
      out[2 * h + 1] = pick<1, 3>(a, b);
    });
  } else if constexpr (Width == 2) {
    const auto pairs = [&](int l) INTERPOL_LAMBDA {
      return from_parts<R>(
          [&](int p) INTERPOL_LAMBDA { return load_two_pairs(at(4 * p + l), at(4 * p + l + 1)); });
    };
    const auto a = pairs(0), b = pairs(2);
    out[0] = pick<0, 2, 4, 6>(a, b);
    out[1] = pick<1, 3, 5, 7>(a, b);
  } else {
    repeat<4>(0, [&](int l) INTERPOL_LAMBDA {
      out[l] = from_parts<R>([&](int p) INTERPOL_LAMBDA { return load<Pair>(at(4 * p + l)); });
    });
    transpose_parts(out);
  }
}

// Lane l of out[j] is the j-th int at at(l), out of that many Bytes. Of 2, it is the low half.
template <int Bytes, class R, class At>
INTERPOL_INLINE void load_words(const At& at, VecN<int, kLanes<R>>* out) {
  using Ints = VecN<int, kLanes<R>>;
  using Word = std::conditional_t<Bytes == 2, unsigned short, int>;
  if constexpr (Bytes > 4 && sizeof(R) == 4) {
    Vec<float> columns[Bytes / 4];
    load_columns<Bytes / 4, float>(
        [&](int l) INTERPOL_LAMBDA { return reinterpret_cast<const float*>(at(l)); }, columns);
    repeat<Bytes / 4>(0, [&](int j) INTERPOL_LAMBDA { out[j] = bit_cast<Ints>(columns[j]); });
#if defined(__AVX2__)
  } else if constexpr (sizeof(R) == 4) {
    // A blend runs on more ports than an insertion does.
    __m256i all{};
    static_for<8>([&](auto l) INTERPOL_LAMBDA {
      const Word word = load<Word>(at(l));
      const __m256i same = Bytes == 2 ? _mm256_set1_epi16(short(word)) : _mm256_set1_epi32(word);
      constexpr int kLane = 1 << decltype(l)::value;
      all = l == 0 ? same : _mm256_blend_epi32(all, same, kLane);
    });
    out[0] = bit_cast<Ints>(all);
#endif
  } else {
    repeat<(Bytes + 3) / 4>(0, [&](int j) INTERPOL_LAMBDA {
      out[j] = from_lanes<Ints>([&](int l) INTERPOL_LAMBDA {
        return load<Word>(reinterpret_cast<const char*>(at(l)) + 4 * j);
      });
    });
  }
}

// Element k of the integers T that load_words has loaded.
template <class T, class Ints>
INTERPOL_INLINE Ints element_of(const Ints* words, int k) {
  constexpr int kBits = 8 * sizeof(T), kInWord = 32 / kBits;
  const auto word = bit_cast<VecN<unsigned, sizeof(Ints) / 4>>(words[k / kInWord]);
  const int shift = k % kInWord * kBits;
  if (std::is_signed_v<T>) return bit_cast<Ints>(word << (32 - kBits - shift)) >> (32 - kBits);
  return bit_cast<Ints>(word >> shift & ~0u >> (32 - kBits));
}

// The reverse of load_columns<4>. Lanes are stored in order, so their rows may overlap.
template <class R, class At>
INTERPOL_INLINE void store_columns(const At& at, const Vec<R>* in) {
  if constexpr (sizeof(R) == 8) {
    repeat<kLanes<R>>(0, [&](int l) INTERPOL_LAMBDA {
      store(at(l), VecN<R, 4>{in[0][l], in[1][l], in[2][l], in[3][l]});
    });
  } else {
    Vec<R> v[4] = {in[0], in[1], in[2], in[3]};
    transpose_parts(v);
    repeat<kLanes<R>>(0, [&](int l) INTERPOL_LAMBDA { store(at(l), part_of(v[l % 4], l / 4)); });
  }
}

}  // namespace interpol
