// Tables of one or two taps on adjacent axes, in one pass. Going axis by axis saves so few taps
// little arithmetic, and would write the results between to memory.
#include "fused.h"

#include "pack.h"
#include "runtime.h"

namespace interpol {
namespace {

constexpr i64 kTaskBytes = 1 << 15;

// Calls f(first plane of the source image, i, j, target line, whether this task wrote the line
// before) for each line along the last axis.
template <class F>
INTERPOL_INLINE void each_line(const Fused& p, const F& f) {
  const i64 lines = p.outer * p.rows[0] * p.rows[1], width = p.rows[2] * p.inner;
  const i64 step = kTaskBytes / (width * size_of(p.type)) + 1;
  Tasks tasks((lines + step - 1) / step, double(lines * width) * double(p.taps) / 2);
  on_threads(tasks.threads, [&](int) {
    tasks.drain([&](i64 task) {
      i64 line = task * step, j = line % p.rows[1], i = line / p.rows[1] % p.rows[0];
      i64 image = line / p.rows[1] / p.rows[0];
      for (const i64 end = std::min(line + step, lines); line < end; ++line) {
        f(image * p.size[0], i, j, line, line > task * step);
        if (++j < p.rows[1]) continue;
        if (j = 0; ++i == p.rows[0]) i = 0, ++image;
      }
    });
  });
}

// Bytes is the size of a pixel, or 0 for any.
template <int Bytes>
void copy_pixels(char* to, const char* from, const i64* index, i64 count, i64 bytes) {
  using Chunk = VecN<char, kVectorBytes>;
  for (i64 k = 0; k < count; ++k, to += Bytes ? Bytes : bytes) {
    const char* pixel = from + index[k] * (Bytes ? Bytes : bytes);
    if (Bytes || bytes < kVectorBytes) {
      memcpy(to, pixel, Bytes ? Bytes : bytes);
      continue;
    }
    for (i64 at = 0; at < bytes - kVectorBytes; at += kVectorBytes)
      store(to + at, load<Chunk>(pixel + at));
    store(to + bytes - kVectorBytes, load<Chunk>(pixel + bytes - kVectorBytes));
  }
}

void copy(const Fused& p, const char* source, char* target) {
  const i64 bytes = p.inner * size_of(p.type), width = p.rows[2] * bytes;
  auto pixels = copy_pixels<0>;
  static_for<16>(
      [&](auto n) { pixels = bytes == n + 1 ? copy_pixels<decltype(n)::value + 1> : pixels; });
  each_line(p, [&](i64 planes, i64 i, i64 j, i64 line, bool follows) {
    char* to = target + line * width;
    if (follows && j > 0 && bytes < kVectorBytes && p.index[1][j] == p.index[1][j - 1]) {
      memcpy(to, to - width, width);
    } else {
      const i64 from = (planes + p.index[0][i]) * p.size[1] + p.index[1][j];
      pixels(to, source + from * p.size[2] * bytes, p.index[2], p.rows[2], bytes);
    }
  });
}

// One line of the result, from N lines of the source and their weights.
template <int N, class R, class S>
void blend_line(const Fused& p, const S* const* given, const R* factors, S* to) {
  constexpr int L = kLanes<R>;
  const i64 inner = p.inner, count = p.rows[2], *index = p.index[2];
  const R* weight = static_cast<const R*>(p.weight[2]);
  const S* lines[N];
  R across[N];
  repeat<N>(0, [&](int n) INTERPOL_LAMBDA { lines[n] = given[n], across[n] = factors[n]; });
  if (inner == 1) {
    const auto column = [&](i64 tap) INTERPOL_LAMBDA {
      R total = -R(0);
      repeat<N>(0,
                [&](int n) INTERPOL_LAMBDA { total += across[n] * widen(lines[n][index[tap]]); });
      return weight[tap] * total;
    };
    for (i64 k = 0; k < count; ++k) put(to[k], column(2 * k) + column(2 * k + 1));
    return;
  }
  for (i64 k = 0; k < count; ++k, to += inner) {
    const S* taps[2 * N];
    R shares[2 * N];
    repeat<2 * N>(0, [&](int t) INTERPOL_LAMBDA {
      taps[t] = lines[t / 2] + index[2 * k + t % 2] * inner;
      shares[t] = across[t / 2] * weight[2 * k + t % 2];
    });
    const auto pixel = [&](const auto& load) INTERPOL_LAMBDA {
      auto total = shares[0] * load(taps[0]);
      repeat<2 * N - 1>(0,
                        [&](int t) INTERPOL_LAMBDA { total += shares[t + 1] * load(taps[t + 1]); });
      return total;
    };
    const auto vector = [&](i64 c) INTERPOL_LAMBDA {
      store_as(to + c, pixel([c](const S* at) INTERPOL_LAMBDA { return load_as<R>(at + c); }));
    };
    if (inner < L) {
      for (i64 c = 0; c < inner; ++c)
        put(to[c], pixel([c](const S* at) INTERPOL_LAMBDA { return R(widen(at[c])); }));
      continue;
    }
    for (i64 c = 0; c < inner - L; c += L) vector(c);
    vector(inner - L);
  }
}

template <int N, class R, class S>
void blend(const Fused& p, const S* source, S* target) {
  const R *first = static_cast<const R*>(p.weight[0]), *second = static_cast<const R*>(p.weight[1]);
  each_line(p, [&](i64 planes, i64 i, i64 j, i64 line, bool) {
    const S* lines[N];
    R weights[N];
    for (int n = 0; n < N; ++n) {
      const i64 a = 2 * i + n / 2, b = 2 * j + n % 2;
      lines[n] =
          source + ((planes + p.index[0][a]) * p.size[1] + p.index[1][b]) * p.size[2] * p.inner;
      weights[n] = N == 2 ? second[b] : first[a] * second[b];
    }
    blend_line<N>(p, lines, weights, target + line * p.rows[2] * p.inner);
  });
}

}  // namespace

INTERPOL_EXPORT int interpol_fused(const Fused* plan, void* source, void* target) {
  const Fused& p = *plan;
  prepare_output(target, p.outer * p.rows[0] * p.rows[1] * p.rows[2] * p.inner * size_of(p.type));
  return guarded(kF32, [&](auto) {
    if (p.taps == 1) return copy(p, static_cast<char*>(source), static_cast<char*>(target));
    with_float(p.type, [&](auto storage) {
      using S = decltype(storage);
      using R = std::conditional_t<sizeof(S) == 8, double, float>;
      (p.weight[0] ? blend<4, R, S> : blend<2, R, S>)(p, static_cast<S*>(source),
                                                      static_cast<S*>(target));
    });
  });
}

}  // namespace interpol
