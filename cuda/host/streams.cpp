#include "streams.h"

namespace interpol {
namespace {

// Calls f(place in range, length, address, stride) for each run of equally spaced points.
template <class S, class F>
INTERPOL_INLINE void for_strided(const Layout& layout, const void* data, const Range& range,
                                 i64 channel, const F& f) {
  S* base = static_cast<S*>(const_cast<void*>(data)) + offset_of(layout.rows, range.row) +
            channel * layout.channel;
  const Walk& walk = layout.points;
  const i64 last = walk.ndim - 1;
  // Runs can be a few points long, so they are counted off, with a division only after a plane.
  i64 offset = 0, left = 0;
  for_runs(walk, range, [&](int at, int length, i64 flat) INTERPOL_LAMBDA {
    if (left > 0) {
      offset += walk.stride[last - 1], --left;
    } else {
      offset = offset_of(walk, flat);
      if (at > 0) left = walk.size[last - 1] - 1 - flat / walk.size[last] % walk.size[last - 1];
    }
    f(at, length, base + offset, walk.stride[last]);
  });
}

// Splits whole vectors of points whose components are adjacent. Returns how many it did.
template <int Components, class R>
INTERPOL_INLINE int read_interleaved(const R* from, i64 stride, int length, R* const* to, int at) {
  constexpr int L = kLanes<R>, kWidth = Components == 2 ? 2 : 4;
  R* out[Components];
  repeat<Components>(0, [&](int c) INTERPOL_LAMBDA { out[c] = to[c] + at; });
  int i = 0;
  // Three components are read as four, so the last point has to be left out.
  for (; i + L + (Components < kWidth) <= length; i += L, from += L * stride) {
    Vec<R> columns[kWidth];
    if (sizeof(R) == 4 && Components == 2 && stride == 2) {
      if constexpr (sizeof(R) == 4) {
        const auto a =
            from_parts<R>([&](int p) INTERPOL_LAMBDA { return load<VecN<R, 4>>(from + 8 * p); });
        const auto b = from_parts<R>(
            [&](int p) INTERPOL_LAMBDA { return load<VecN<R, 4>>(from + 8 * p + 4); });
        columns[0] = pick<0, 2, 4, 6>(a, b);
        columns[1] = pick<1, 3, 5, 7>(a, b);
      }
    } else {
      load_columns<kWidth, R>([&](int l) INTERPOL_LAMBDA { return from + l * stride; }, columns);
    }
    repeat<Components>(0, [&](int c) INTERPOL_LAMBDA { store(out[c] + i, columns[c]); });
  }
  return i;
}

template <class R>
INTERPOL_INLINE int write_interleaved(R* to, int components, int length, const R* const* from,
                                      int at) {
  constexpr int L = kLanes<R>;
  const R *a = from[0] + at, *b = from[1] + at, *c = from[components - 1] + at;
  int i = 0;
  if (components == 2) {
    for (; i + L <= length; i += L) {
      const Vec<R> pair[2] = {load<Vec<R>>(a + i), load<Vec<R>>(b + i)};
      repeat<2>(0, [&](int h) INTERPOL_LAMBDA {
        const auto lane = [&](int l) INTERPOL_LAMBDA { return pair[l % 2][h * L / 2 + l / 2]; };
        store(to + 2 * i + h * L, from_lanes<Vec<R>>(lane));
      });
    }
    return i;
  }
  // Each point is written as four elements, and the next point overwrites the fourth.
  for (; i + L < length; i += L) {
    const Vec<R> columns[4] = {load<Vec<R>>(a + i), load<Vec<R>>(b + i), load<Vec<R>>(c + i)};
    store_columns<R>([&](int l) INTERPOL_LAMBDA { return to + 3 * (i + l); }, columns);
  }
  return i;
}

}  // namespace

template <class R>
void read_points(const Layout& layout, const void* data, const Range& range, i64 channel,
                 int components, R* const* to) {
  with_float(layout.type, [&](auto storage) {
    using S = decltype(storage);
    for_strided<S>(layout, data, range, channel,
                   [&](int at, int length, const S* from, i64 stride) {
                     int done = 0;
                     if constexpr (std::is_same_v<S, R>) {
                       if (layout.component == 1 && components == 2)
                         done = read_interleaved<2>(from, stride, length, to, at);
                       if (layout.component == 1 && components == 3 && stride > 0) {
                         done = read_interleaved<3>(from, stride, length, to, at);
                       }
                     }
                     for (int c = 0; c < components; ++c) {
                       const S* in = from + c * layout.component;
                       R* out = to[c] + at;
                       int i = done;
                       if (stride == 1) {
                         for (; i + kLanes<R> <= length; i += kLanes<R>) {
                           prefetch(uintptr_t(in + i) + range.count * sizeof(S));  // the next block
                           store(out + i, load_as<R>(in + i));
                         }
                       } else if (stride == 0) {
                         const Vec<R> same = splat(R(widen(*in)));
                         for (; i + kLanes<R> <= length; i += kLanes<R>) store(out + i, same);
                       }
                       for (; i < length; ++i) out[i] = R(widen(in[i * stride]));
                     }
                   });
  });
}

template <class R>
void write_points(const Layout& layout, void* data, const Range& range, i64 channel, int components,
                  const R* const* from) {
  with_float(layout.type, [&](auto storage) {
    using S = decltype(storage);
    for_strided<S>(layout, data, range, channel, [&](int at, int length, S* to, i64 stride) {
      int done = 0;
      if constexpr (std::is_same_v<S, R>) {
        if (layout.component == 1 && stride == components && (components == 2 || components == 3)) {
          done = write_interleaved(to, components, length, from, at);
        }
      }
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
