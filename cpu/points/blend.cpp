// The gather loops. Each sums a block's windows with common/jet.h, and differs from the others
// in what a vector holds: points, the taps of a row, or channels.
#include "blend.h"

#include "runtime/pack.h"

namespace interpol {
namespace {

// Linear: one point a lane, and the two taps of the last axis in one load.
template <class R, int D, int Nu>
void blend_pairs(const Block<R>& block, const void* image, R* out, i64) {
  const Window window = block.window;
  for_groups<D, 2>(
      block, window, static_cast<const R*>(image),
      [&](const Group<R>& group, int i) INTERPOL_LAMBDA {
        const WindowTaps<R, 2> taps{window, group};
        const auto leaf = [&](const R* at) INTERPOL_LAMBDA {
          Vec<R> pair[2];
          load_columns<2, R>([&](int l) INTERPOL_LAMBDA { return at + group.offset[l]; }, pair);
          auto sum = Jet<Vec<R>, 1, Nu>::empty_sum();
          repeat<2>(0, [&](int t) INTERPOL_LAMBDA {
            add_tap(sum, Jet<Vec<R>, 0, Nu>{pair[t]}, taps, D - 1, t);
          });
          return sum;
        };
        store_jet(out + i, blend<Vec<R>, D, Nu, D - 1>(taps, static_cast<const R*>(image), leaf));
      });
}

// Sums the first Axes axes. Part p of sums[l] holds four adjacent elements, for point 4 p + l.
template <int Axes, int N, int Nu>
INTERPOL_INLINE void blend_by_parts(const Window& window, const Group<float>& group,
                                    const float* samples, Jet<Vec<float>, Axes, Nu>* sums) {
  static_for<4>([&](auto l) INTERPOL_LAMBDA {
    const i64 offset[2] = {group.offset[l], group.offset[l + kLanes<float> - 4]};
    const auto leaf = [&](const float* at) INTERPOL_LAMBDA {
      return Jet<Vec<float>, 0, Nu>{from_parts<float>(
          [&](int p) INTERPOL_LAMBDA { return load<VecN<float, 4>>(at + offset[p]); })};
    };
    using Taps = PartTaps<N, decltype(l)::value, is_rolled(Axes + 1, N)>;
    sums[l] = blend<Vec<float>, Axes, Nu>(Taps{{window, group}}, samples, leaf);
  });
}

// Orders 2 and 3 in float32: each 16-byte part of a vector holds a row of one point's taps. The
// last axis is summed afterwards, one point a lane.
template <int D, int N, int Nu>
void blend_parts(const Block<float>& block, const void* image, float* out, i64) {
  using V = Vec<float>;
  if (N < 4 && reads_past_image(block, 4 - N))
    return blend_taps<float, float, D, 0, Nu>(block, image, out, 0);
  const Window window = block.window;
  const auto* samples = static_cast<const float*>(image);
  for_groups<D, N>(block, window, samples, [&](const Group<float>& group, int i) INTERPOL_LAMBDA {
    Jet<V, D - 1, Nu> rows[4];
    blend_by_parts<D - 1, N>(window, group, samples, rows);
    auto sum = Jet<V, D, Nu>::empty_sum();
    for_heads<D, 0, Nu>([&](int slot, int head, int k) INTERPOL_LAMBDA {
      V columns[4];
      repeat<4>(0, [&](int l) INTERPOL_LAMBDA { columns[l] = rows[l].slot[head]; });
      transpose_parts(columns);
      repeat<N>(0, [&](int t) INTERPOL_LAMBDA {
        sum.slot[slot] += group.weight[k][D - 1][t] * columns[t];
      });
    });
    store_jet(out + i, sum);
  });
}

// Longer rows, and those of float64, take whole vectors. The last overlaps the one before it.
template <class R, int D, int N, int Nu>
void blend_rows(const Block<R>& block, const void* image, R* out, i64) {
  constexpr int L = kLanes<R>, kVectors = ((N ? N : kMaxTaps) + L - 1) / L, kWidth = L < 4 ? L : 4;
  using Row = Pack<R, kVectors>;
  const Window window = block.window;
  const int taps = N ? N : window.taps[D - 1];
  if (taps < L && reads_past_image(block, L - taps))
    return blend_taps<R, R, D, 0, Nu>(block, image, out, 0);
  const auto first = [&](int k) INTERPOL_LAMBDA { return greater(lesser(k * L, taps - L), 0); };
  const auto leaf = [&](const R* at) INTERPOL_LAMBDA {
    return Jet<Row, 0, Nu>{
        Row::of([&](int k) INTERPOL_LAMBDA { return load<Vec<R>>(at + first(k)); })};
  };
  const auto* samples = static_cast<const R*>(image);
  for_groups<D, N>(block, window, samples, [&](const Group<R>& group, int i) INTERPOL_LAMBDA {
    Jet<Row, D - 1, Nu> rows[L];
    for (int l = 0; l < L; ++l)
      rows[l] = blend<Row, D - 1, Nu>(LaneTaps<R, N>{{window, group}, l}, samples + group.offset[l],
                                      leaf);
    auto sum = Jet<Vec<R>, D, Nu>::empty_sum();
    for_heads<D, 0, Nu>([&](int slot, int head, int k) INTERPOL_LAMBDA {
      Vec<R> columns[kVectors * L];
      repeat<kVectors * L / kWidth>(0, [&](int q) INTERPOL_LAMBDA {
        const auto at = [&](int l) INTERPOL_LAMBDA {
          return reinterpret_cast<const R*>(&rows[l].slot[head]) + q * kWidth;
        };
        load_columns<kWidth, R>(at, columns + q * kWidth);
      });
      repeat<N>(taps, [&](int t) INTERPOL_LAMBDA {
        sum.slot[slot] += group.weight[k][D - 1][t] * columns[t / L * L + t - first(t / L)];
      });
    });
    store_jet(out + i, sum);
  });
}

// A few float32 channels-last: each 16-byte part of a vector holds up to four channels of a point.
template <int D, int N, int Nu>
void blend_pixels(const Block<float>& block, const void* image, float* out, i64 pitch) {
  using V = Vec<float>;
  const int channels = int(std::min<i64>(block.plan.channels, 4));
  const auto* samples = static_cast<const float*>(image);
  if (channels < 4 && reads_past_image(block, 4 - channels)) {
    for (int c = 0; c < channels; ++c)
      blend_taps<float, float, D, 0, Nu>(block, samples + c, out + c * pitch, 0);
    return;
  }
  const Window window = block.window;
  for_groups<D, N>(block, window, samples, [&](const Group<float>& group, int i) INTERPOL_LAMBDA {
    Jet<V, D, Nu> pixels[4];
    blend_by_parts<D, N>(window, group, samples, pixels);
    static_for<jet_size(D, Nu)>([&](int slot) INTERPOL_LAMBDA {
      V columns[4];
      repeat<4>(0, [&](int l) INTERPOL_LAMBDA { columns[l] = pixels[l].slot[slot]; });
      transpose_parts(columns);
      repeat<4>(0, [&](int c) INTERPOL_LAMBDA {
        if (c < channels) store(out + i + c * pitch + slot * kBlock<float>, columns[c]);
      });
    });
  });
}

// Channels-last: a vector holds adjacent channels of one point.
template <class R, class S, int D, int N, int Nu>
void blend_channels(const Block<R>& block, const void* image, R* out, i64 pitch) {
  constexpr int L = kLanes<R>, kWidth = L < 4 ? L : 4;
  const Window window = block.window;
  const auto leaf = [](const S* at) INTERPOL_LAMBDA { return Jet<Vec<R>, 0, Nu>{load_as<R>(at)}; };
  for_groups<D, N>(
      block, window, static_cast<const S*>(image),
      [&](const Group<R>& group, int i) INTERPOL_LAMBDA {
        Jet<Vec<R>, D, Nu> points[L];
        for (int l = 0; l < L; ++l) {
          const S* at = static_cast<const S*>(image) + group.offset[l];
          points[l] = blend<Vec<R>, D, Nu>(LaneTaps<R, N>{{window, group}, l}, at, leaf);
        }
        for (int slot = 0; slot < jet_size(D, Nu); ++slot) {
          repeat<L / kWidth>(0, [&](int part) INTERPOL_LAMBDA {
            Vec<R> columns[kWidth];
            const auto at = [&](int l) INTERPOL_LAMBDA {
              return reinterpret_cast<const R*>(&points[l].slot[slot]) + part * kWidth;
            };
            load_columns<kWidth, R>(at, columns);
            repeat<kWidth>(0, [&](int c) INTERPOL_LAMBDA {
              store(out + i + (part * kWidth + c) * pitch + slot * kBlock<R>, columns[c]);
            });
          });
        }
      });
}

// Calls f(storage, Int<D>, Int<Nu>) for the block. A narrower storage than R is tuned up to the
// first derivative; half precision under float64 arithmetic is not tuned.
template <int Dims, class R, class F>
Blender<R> specialise(const Block<R>& block, const F& f) {
  return with_float(block.plan.image.type, [&](auto storage) -> Blender<R> {
    using S = decltype(storage);
    constexpr int kMaxNu = std::is_same_v<S, R> ? kTunedNu : 1;
    if constexpr (sizeof(S) == sizeof(R) || 2 * sizeof(S) == sizeof(R)) {
      if (block.nu > kMaxNu) return nullptr;
      return with_int<1, Dims>(block.plan.ndim, [&](auto ndim) {
        constexpr int kMost = std::min(kMaxNu, tuned_nu(decltype(ndim)::value));
        return with_int<0, kMost>(block.nu, [&](auto nu) { return f(storage, ndim, nu); });
      });
    }
    return nullptr;
  });
}

}  // namespace

template <class R>
Blender<R> channel_blender(const Block<R>& block) {
  const int taps = block.uniform_taps();
  return specialise<kTunedDims>(block, [&](auto storage, auto ndim, auto nu) -> Blender<R> {
    using S = decltype(storage);
    constexpr int D = decltype(ndim)::value, Nu = decltype(nu)::value;
    if constexpr (std::is_same_v<S, R>) {
      if (block.has_rows()) {
        if (taps == 2) return blend_pairs<R, D, Nu>;
        if constexpr (sizeof(R) == 4) {
          if (taps == 3) return blend_parts<D, 3, Nu>;
          if (taps == 4) return blend_parts<D, 4, Nu>;
        }
        constexpr int kLeast = sizeof(R) == 4 ? 5 : 3,
                      kMost = D > 1 && D <= kUsualDims && Nu < 2 ? kMaxTaps : 4;
        if constexpr (kLeast <= kMost) {
          if (taps >= kLeast && taps <= kMost)
            return with_int<kLeast, kMost>(
                taps, [](auto n) { return blend_rows<R, D, decltype(n)::value, Nu>; });
        }
        if (block.window.taps[D - 1] >= 4) return blend_rows<R, D, 0, Nu>;
      }
    }
    if constexpr (Nu == 0) {
      if (taps == 1) return blend_taps<R, S, D, 1, Nu>;
      if (taps == 2) return blend_taps<R, S, D, 2, Nu>;
    }
    return blend_taps<R, S, D, 0, Nu>;
  });
}

template <class R>
Blender<R> vector_blender(const Block<R>& block, int& width) {
  const Plan& plan = block.plan;
  const int taps = block.uniform_taps();
  if (plan.image.channel != 1 || plan.channels < 2 || plan.ndim > kUsualDims) return nullptr;
  return specialise<kUsualDims>(block, [&](auto storage, auto ndim, auto nu) -> Blender<R> {
    using S = decltype(storage);
    constexpr int D = decltype(ndim)::value, Nu = decltype(nu)::value;
    if constexpr (Nu < 2) {
      if (plan.channels >= kLanes<R>) {
        width = kLanes<R>;
        return taps == 2 ? blend_channels<R, S, D, 2, Nu> : blend_channels<R, S, D, 0, Nu>;
      }
      if constexpr (std::is_same_v<S, float> && std::is_same_v<R, float>) {
        width = int(std::min<i64>(plan.channels, 4));
        if (D == 2 && taps == 4) return blend_pixels<D, (D == 2 ? 4 : 0), Nu>;
        return taps == 2 ? blend_pixels<D, 2, Nu> : blend_pixels<D, 0, Nu>;
      }
    }
    return nullptr;
  });
}

template Blender<float> channel_blender(const Block<float>&);
template Blender<double> channel_blender(const Block<double>&);
template Blender<float> vector_blender(const Block<float>&, int&);
template Blender<double> vector_blender(const Block<double>&, int&);

}  // namespace interpol
