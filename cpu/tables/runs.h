// Weighted sums of runs of adjacent elements.
#pragma once

#include <algorithm>

#include "runtime/pack.h"

namespace interpol {

template <class R>
struct Term {
  i64 offset;
  R weight;
};

// memcpy is a call, which takes longer than a pixel does.
template <int Step = kVectorBytes>
INTERPOL_INLINE void copy_run(void* target, const void* source, i64 bytes) {
  if constexpr (Step > 1) {
    if (bytes < Step) return copy_run<Step / 2>(target, source, bytes);
  }
  using Chunk = VecN<char, Step>;
  char* to = static_cast<char*>(target);
  const char* from = static_cast<const char*>(source);
  for (i64 at = 0; at < bytes - Step; at += Step) store(to + at, load<Chunk>(from + at));
  if (bytes > 0) store(to + bytes - Step, load<Chunk>(from + bytes - Step));
}

// Copies the pixels that `index` names. Bytes is their size, or 0 for any.
template <int Bytes>
void copy_pixels(char* to, const char* from, const i64* index, i64 count, i64 bytes) {
#pragma GCC unroll 4
  for (i64 k = 0; k < count; ++k) {
    if (Bytes) memcpy(to + k * Bytes, from + index[k] * Bytes, Bytes);
    if (!Bytes) copy_run(to + k * bytes, from + index[k] * bytes, bytes);
  }
}

// to[i] is the sum of weight * from[offset + i]. N is the number of terms, or 0 for any.
template <int N, class R, class S, class T>
INTERPOL_INLINE void add_runs(const S* from, const Term<R>* given, int count, T* to, i64 length) {
  constexpr int L = kLanes<R>;
  Term<R> own[N ? N : 1];
  std::copy_n(given, N, own);
  const Term<R>* terms = N ? own : given;
  const auto vectors = [&](i64 at, auto many) INTERPOL_LAMBDA {
    using P = Pack<R, decltype(many)::value>;
    P sum = N ? -P{} : P{};
    repeat<N>(count, [&](int t) INTERPOL_LAMBDA {
      sum += terms[t].weight * P::of([&](int k) INTERPOL_LAMBDA {
               return load_as<R>(from + terms[t].offset + at + k * L);
             });
    });
    repeat<decltype(many)::value>(
        0, [&](int k) INTERPOL_LAMBDA { store_as(to + at + k * L, sum.part[k]); });
  };
  i64 at = 0;
  for (; length < L && at < length; ++at) {
    R sum = 0;
    repeat<N>(count, [&](int t) INTERPOL_LAMBDA {
      sum += terms[t].weight * widen(from[terms[t].offset + at]);
    });
    put(to[at], sum);
  }
  for (; at + 4 * L <= length; at += 4 * L) vectors(at, Int<4>{});
  for (; at < length; at += L) vectors(std::min(at, length - L), Int<1>{});
}

template <class R, class S, class T>
INTERPOL_INLINE void combine(const void* source, const Term<R>* terms, int count, void* target,
                             i64 length) {
  const S* from = static_cast<const S*>(source);
  T* to = static_cast<T*>(target);
  if constexpr (std::is_same_v<S, T>) {
    if (count == 1 && terms->weight == 1)
      return copy_run(to, from + terms->offset, length * sizeof(S));
  }
  if (count == 2) return add_runs<2>(from, terms, count, to, length);
  count == 4 ? add_runs<4>(from, terms, count, to, length)
             : add_runs<0>(from, terms, count, to, length);
}

}  // namespace interpol
