#include "streams.h"

namespace interpol {
namespace {

// The lanes of a 16-byte part.
template <class R>
constexpr int kPart = 16 / sizeof(R);

// Takes Count vectors whose parts hold points one after another, and gives one for each component.
template <int Count, class V>
INTERPOL_INLINE void separate(V* v) {
  const V a = v[0], b = v[1], c = v[Count - 1];
  if constexpr (sizeof(a[0]) == 8 && Count == 2) {
    v[0] = pick<0, 2>(a, b), v[1] = pick<1, 3>(a, b);
  } else if constexpr (sizeof(a[0]) == 8) {
    v[0] = pick<0, 3>(a, b), v[1] = pick<1, 2>(a, c), v[2] = pick<0, 3>(b, c);
  } else if constexpr (Count == 2) {
    v[0] = pick<0, 2, 4, 6>(a, b), v[1] = pick<1, 3, 5, 7>(a, b);
  } else {
    const V late = pick<2, 3, 5, 6>(b, c), early = pick<1, 2, 4, 5>(a, b);
    v[0] = pick<0, 3, 4, 6>(a, late), v[1] = pick<0, 2, 5, 7>(early, late);
    v[2] = pick<1, 3, 4, 7>(early, c);
  }
}

// The inverse of `separate`.
template <int Count, class V>
INTERPOL_INLINE void interleave(V* v) {
  const V x = v[0], y = v[1], z = v[Count - 1];
  if constexpr (sizeof(x[0]) == 8 && Count == 2) {
    separate<2>(v);
  } else if constexpr (sizeof(x[0]) == 8) {
    v[0] = pick<0, 2>(x, y), v[1] = pick<0, 3>(z, x), v[2] = pick<1, 3>(y, z);
  } else if constexpr (Count == 2) {
    v[0] = pick<0, 4, 1, 5>(x, y), v[1] = pick<2, 6, 3, 7>(x, y);
  } else {
    const V xy = pick<0, 2, 4, 6>(x, y), yz = pick<1, 3, 5, 7>(y, z), zx = pick<0, 2, 5, 7>(z, x);
    v[0] = pick<0, 2, 4, 6>(xy, zx), v[1] = pick<0, 2, 5, 7>(yz, xy),
    v[2] = pick<1, 3, 5, 7>(zx, yz);
  }
}

// These two move whole vectors of dense points, and return how many points they moved.
template <int Count, class R, class S>
INTERPOL_INLINE int read_interleaved(const S* from, int length, R* const* to, int at) {
  constexpr int L = kLanes<R>;
  R* out[Count];
  repeat<Count>(0, [&](int c) INTERPOL_LAMBDA { out[c] = to[c] + at; });
  int i = 0;
  for (; i + L <= length; i += L, from += L * Count) {
    Vec<R> v[Count];
    R wide[L * Count];
    if constexpr (!std::is_same_v<S, R>)
      repeat<Count>(0,
                    [&](int c) INTERPOL_LAMBDA { store(wide + c * L, load_as<R>(from + c * L)); });
    const R* points = std::is_same_v<S, R> ? reinterpret_cast<const R*>(from) : wide;
    repeat<Count>(0, [&](int c) INTERPOL_LAMBDA {
      v[c] = from_parts<R>([&](int p) INTERPOL_LAMBDA {
        return load<VecN<R, kPart<R>>>(points + (p * Count + c) * kPart<R>);
      });
    });
    separate<Count>(v);
    repeat<Count>(0, [&](int c) INTERPOL_LAMBDA { store(out[c] + i, v[c]); });
  }
  return i;
}

template <int Count, class R>
INTERPOL_INLINE int write_interleaved(R* to, int length, const R* const* from, int at) {
  constexpr int L = kLanes<R>;
  const R* in[Count];
  repeat<Count>(0, [&](int c) INTERPOL_LAMBDA { in[c] = from[c] + at; });
  int i = 0;
  for (; i + L <= length; i += L, to += L * Count) {
    Vec<R> v[Count];
    repeat<Count>(0, [&](int c) INTERPOL_LAMBDA { v[c] = load<Vec<R>>(in[c] + i); });
    interleave<Count>(v);
    repeat<L / kPart<R> * Count>(0, [&](int k) INTERPOL_LAMBDA {
      store(to + k * kPart<R>, part_of(v[k % Count], k / Count));
    });
  }
  return i;
}

#if defined(__AVX2__)
// The same for bytes: a lane holds the channels of one pixel.
template <int Count, class S>
INTERPOL_INLINE int write_colours(S* to, int length, const float* const* from, int at) {
  constexpr int L = kLanes<float>;
  const float* in[Count];
  repeat<Count>(0, [&](int c) INTERPOL_LAMBDA { in[c] = from[c] + at; });
  const __m256i threes = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 15, 15, 15, 15));
  int i = 0;
  for (; i + L <= length; i += L, to += L * Count) {
    VecN<unsigned, L> pixels{};
    repeat<Count>(0, [&](int c) INTERPOL_LAMBDA {
      const auto levels = bit_cast<VecN<unsigned, L>>(levels_of<S>(load<Vec<float>>(in[c] + i)));
      pixels |= (S::kLow < 0 ? levels & 255 : levels) << 8 * c;
    });
    if constexpr (Count == 4) {
      store(to, pixels);
    } else {
      const __m256i packed =
          _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(bit_cast<__m256i>(pixels), threes),
                                      _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 7, 7));
      store(to, _mm256_castsi256_si128(packed));
      store(to + 16, _mm256_extract_epi64(packed, 2));
    }
  }
  return i;
}
#endif

// The values of a sum's points are all the same, so each is read once and then repeated.
template <class R>
void read_repeated(Layout layout, const void* data, const Range& range, i64 channel, int components,
                   R* const* to) {
  const i64 samples = layout.points.size[--layout.points.ndim], first = range.first / samples;
  const int sums = int((range.first + range.count - 1) / samples - first + 1);
  read_points(layout, data, {range.row, first, sums}, channel, components, to);
  for (int c = 0; c < components; ++c) {
    R* row = to[c];
    // From the end, so that no value is overwritten before it is read.
    for (int s = sums - 1, end = range.count; s >= 0; --s) {
      const int begin = int(std::max<i64>((first + s) * samples - range.first, 0));
      const VecN<R, 4> same = row[s] - VecN<R, 4>{};
      for (; end - 4 >= begin; end -= 4) store(row + end - 4, same);
      for (; end > begin; --end) row[end - 1] = same[0];
    }
  }
}

template <class R>
bool has_short_runs(const Layout& layout, int components) {
  const i64 last = layout.points.ndim - 1;
  return last > 0 && layout.points.size[last] < 2 * kLanes<R> && layout.type == kTypeOf<R> &&
         layout.points.stride[last] == components && components <= 3 &&
         (components == 1 || layout.component == 1);
}

// Joins dense runs that are too short for vectors, and reads them as one.
template <class R>
void read_short_runs(const Layout& layout, const void* data, const Range& range, i64 channel,
                     int components, R* const* to) {
  R joined[3 * kBlock<R>];
  for_strided<R>(layout, data, range, channel,
                 [&](int at, int length, const R* from, i64) INTERPOL_LAMBDA {
                   R* out = joined + at * components;
                   const int count = length * components, last = count - kPart<R>;
                   for (int i = 0; last < 0 && i < kPart<R>; ++i)
                     if (i < count) out[i] = from[i];
                   for (int i = 0; last >= 0 && i < count; i += kPart<R>)
                     memcpy(out + std::min(i, last), from + std::min(i, last), 16);
                 });
  const Layout dense{{1, {1}, {0}}, {1, {range.count}, {components}}, 0, 1, layout.type};
  read_points(dense, joined, {0, 0, range.count}, 0, components, to);
}

}  // namespace

template <class R>
void read_points(const Layout& layout, const void* data, const Range& range, i64 channel,
                 int components, R* const* to) {
  if (layout.points.ndim > 1 && layout.points.stride[layout.points.ndim - 1] == 0)
    return read_repeated(layout, data, range, channel, components, to);
  if (has_short_runs<R>(layout, components))
    return read_short_runs(layout, data, range, channel, components, to);
  with_number(layout.type, [&](auto storage) {
    using S = decltype(storage);
    for_strided<S>(
        layout, data, range, channel, [&](int at, int length, const S* from, i64 stride) {
          int done = 0;
          if (!Storage<S>::kLevel && layout.component == 1 && stride == components) {
            if (components == 2) done = read_interleaved<2>(from, length, to, at);
            if (components == 3) done = read_interleaved<3>(from, length, to, at);
          }
          for (int c = 0; c < components; ++c) {
            const S* in = from + c * layout.component;
            R* out = to[c] + at;
            int i = done;
            if (stride == 1) {
              for (; i + kLanes<R> <= length; i += kLanes<R>) {
                prefetch_far(uintptr_t(in + i) + 2 * range.count * sizeof(S));  // a later block
                store(out + i, load_as<R>(in + i));
              }
            } else if (stride == 0) {
              const Vec<R> same = splat(R(widen(*in)));
              for (; i + kLanes<R> <= length; i += kLanes<R>) store(out + i, same);
            } else {
              for (; i + kLanes<R> <= length; i += kLanes<R>)
                store(out + i,
                      load_lanes<R>([&](int l) INTERPOL_LAMBDA { return in + (i + l) * stride; }));
            }
            for (; i < length; ++i) out[i] = R(widen(in[i * stride]));
          }
        });
  });
}

template <class R>
void write_points(const Layout& layout, void* data, const Range& range, i64 channel, int components,
                  const R* const* from) {
  with_number(layout.type, [&](auto storage) {
    using S = decltype(storage);
    for_strided<S>(layout, data, range, channel, [&](int at, int length, S* to, i64 stride) {
      int done = 0;
      if constexpr (std::is_same_v<S, R>) {
        if (layout.component == 1 && stride == components) {
          if (components == 2) done = write_interleaved<2>(to, length, from, at);
          if (components == 3) done = write_interleaved<3>(to, length, from, at);
        }
      }
#if defined(__AVX2__)
      if constexpr (sizeof(S) == 1 && sizeof(R) == 4) {
        if (layout.component == 1 && stride == components) {
          if (components == 3) done = write_colours<3>(to, length, from, at);
          if (components == 4) done = write_colours<4>(to, length, from, at);
        }
      }
#endif
      for (int c = 0; c < components; ++c) {
        S* out = to + c * layout.component;
        const R* in = from[c] + at;
        int i = done;
        if (stride == 1) {
          for (; i + kLanes<R> <= length; i += kLanes<R>) store_as(out + i, load<Vec<R>>(in + i));
        }
        for (; i < length; ++i) put(out[i * stride], in[i]);
      }
    });
  });
}

template <class R>
void sum_points(const Layout& layout, void* data, const Range& range, i64 samples, i64 channel,
                int components, const R* const* from) {
  R* base = static_cast<R*>(data) + offset_of(layout.rows, range.row) + channel * layout.channel;
  const i64 first = range.first / samples;
  for (int c = 0; c < components; ++c) {
    R* out = base + first * components + c;
    const R* in = from[c];
    int i = 0;
    for (; samples * components == 1 && i + kLanes<R> <= range.count;
         i += kLanes<R>, out += kLanes<R>)
      store(out, load<Vec<R>>(out) + load<Vec<R>>(in + i));
    for (i64 end = i + (first + 1) * samples - range.first; i < range.count;
         end += samples, out += components) {
      R sum = 0;
      for (; i < std::min<i64>(end, range.count); ++i) sum += in[i];
      *out += sum;
    }
  }
}

#define INTERPOL_STREAMS(R)                                                                  \
  template void read_points(const Layout&, const void*, const Range&, i64, int, R* const*);  \
  template void write_points(const Layout&, void*, const Range&, i64, int, const R* const*); \
  template void sum_points(const Layout&, void*, const Range&, i64, i64, int, const R* const*);
INTERPOL_STREAMS(float)
INTERPOL_STREAMS(double)

}  // namespace interpol
