#include "spread.h"

#include "runtime/lines.h"
#include "windows.h"

namespace interpol {
namespace {

// One point's taps, less those that another thread writes.
template <class R, int N>
struct ShareTaps : LaneTaps<R, N> {
  unsigned first, span;  // of the window and of the share, from the share's beginning

  template <class Axis, class F>
  INTERPOL_INLINE void each(Axis d, const F& f) const {
    LaneTaps<R, N>::each(d, [&](int t) INTERPOL_LAMBDA {
      if (d > 0 || __builtin_expect(first + t < span, 1)) f(t);
    });
  }
};

// Calls f(point, its taps, its window's offset) for each point. It goes lane by lane, because
// neighbours write overlapping rows, and a load that partly overlaps a recent store must wait.
template <int D, int N, class R, class F>
INTERPOL_INLINE void for_share(const Block<R>& block, Share share, const R* image, const F& f) {
  const Window window = block.window;
  const unsigned begin = share.begin, span = share.end - share.begin;
  const int low = __builtin_ctz(block.live), high = 32 - __builtin_clz(block.live);
  const Group<R>*const groups = block.group + low, *const end = block.group + high;
  const auto ask = prefetcher<D, N>(block, window, image);
  for (int lane = 0; lane < kLanes<R>; ++lane) {
    for (int g = low + lane; g < high; g += kLanes<R>) ask(block.group[g], g);
    i64 i = low * kLanes<R> + lane;
    for (const Group<R>* group = groups; group < end; ++group, i += kLanes<R>) {
      const unsigned first = reinterpret_cast<const int*>(&group->start)[lane] - begin;
      f(i, ShareTaps<R, N>{{{window, *group}, lane}, first, span}, group->offset[lane]);
    }
  }
}

template <class R, int D, int N, int Nu>
void spread_taps(const Block<R>& block, Share share, const R* jets, R* image) {
  for_share<D, N>(block, share, image, [&](i64 i, const auto& taps, i64 offset) INTERPOL_LAMBDA {
    Jet<R, D, Nu> jet;
    for_slots<D, Nu, Nu>([&](int slot, int, int)
                             INTERPOL_LAMBDA { jet.slot[slot] = jets[slot * kBlock<R> + i]; });
    spread<Nu>(jet, taps, image + offset, [](R* at, R value) INTERPOL_LAMBDA { *at += value; });
  });
}

template <int Width, class R>
struct AddRow {
  INTERPOL_INLINE void operator()(R* at, const VecN<R, 4>& row) const {
    store_row<Width>(at, load_row<Width>(at) + row);
  }
};

// Applies the last axis's weights one point a lane, then adds a row of taps at a time.
template <class R, int D, int N, int Nu>
void spread_rows(const Block<R>& block, Share share, const R* jets, R* image) {
  constexpr int kWidth = N > 0 && N < 4 ? N : 4;
  using Row = VecN<R, 4>;
  for_rows<kWidth, N>(block.window.taps[D - 1], [&](int first, int covered) INTERPOL_LAMBDA {
    Jet<Row, D - 1, Nu> rows[kBlock<R>];
    for_live(block, [&](const Group<R>& group, int i) INTERPOL_LAMBDA {
      for_heads<D, Nu, Nu>([&](int slot, int head, int k) INTERPOL_LAMBDA {
        const Vec<R> value = load<Vec<R>>(jets + slot * kBlock<R> + i);
        Vec<R> columns[4] = {};
        repeat<kWidth>(0, [&](int t) INTERPOL_LAMBDA {
          if (t >= covered) columns[t] = value * group.weight[k][D - 1][first + t];
        });
        store_columns<R>([&](int l) INTERPOL_LAMBDA { return &rows[i + l].slot[head]; }, columns);
      });
    });
    for_share<D, N>(block, share, image, [&](i64 i, const auto& taps, i64 offset) INTERPOL_LAMBDA {
      const Jet<Row, D - 1, Nu> jet = rows[i];
      spread<0>(jet, taps, image + first + offset, AddRow<kWidth, R>{});
    });
  });
}

// Linear values: a vector holds the 2 x 2 taps of the last two axes.
template <class R, int D>
void spread_squares(const Block<R>& block, Share share, const R* values, R* image) {
  using Row = VecN<R, 4>;
  constexpr int kPlanes = D - 1;
  Row squares[kBlock<R>][kPlanes];
  for_live(block, [&](const Group<R>& group, int i) INTERPOL_LAMBDA {
    const Vec<R>*rows = group.weight[0][D - 2], *taps = group.weight[0][D - 1];
    repeat<kPlanes>(0, [&](int p) INTERPOL_LAMBDA {
      const Vec<R> given = load<Vec<R>>(values + i);
      const Vec<R> value = D > 2 ? given * group.weight[0][0][p] : given;
      const Vec<R> upper = value * rows[0], lower = value * rows[1];
      const Vec<R> columns[4] = {upper * taps[0], upper * taps[1], lower * taps[0],
                                 lower * taps[1]};
      store_columns<R>([&](int l) INTERPOL_LAMBDA { return &squares[i + l][p]; }, columns);
    });
  });
  const i64 below = block.window.offset[D - 2][1], behind = block.window.offset[0][1];
  const auto add = [below](R* at, const Row& square) INTERPOL_LAMBDA {
    store_square(at, at + below, load_square(at, at + below) + square);
  };
  for_share<D, 2>(block, share, image, [&](i64 i, const auto& taps, i64 offset) INTERPOL_LAMBDA {
    if (__builtin_expect(taps.first < taps.span - 1, 1)) {
      return repeat<kPlanes>(
          0, [&](int p) INTERPOL_LAMBDA { add(image + offset + p * behind, squares[i][p]); });
    }
    // The window straddles two shares, or lies in another.
    taps.each(Int<0>{}, [&](int t) INTERPOL_LAMBDA {
      if constexpr (D > 2) return add(image + offset + t * behind, squares[i][t]);
      for (int j = 0; j < 2; ++j) image[offset + t * below + j] += squares[i][0][2 * t + j];
    });
  });
}

// Channels-last: the values of point i are Line i, and a tap adds them all.
template <class R, int D, int N>
void spread_lines(const Block<R>& block, Share share, const R* values, R* image) {
  for_share<D, N>(block, share, image, [&](i64 i, const auto& taps, i64 offset) INTERPOL_LAMBDA {
    spread<0>(Jet<Line<R>, D, 0>{load_line<R>(values + i * kLine<R>)}, taps, image + offset,
              [](R* at, const Line<R>& term)
                  INTERPOL_LAMBDA { *reinterpret_cast<Line<R>*>(at) += term; });
  });
}

}  // namespace

template <class R>
Spreader<R> line_spreader(const Block<R>& block) {
  return with_int<1, kUsualDims>(block.plan.ndim, [&](auto ndim) {
    return with_int<0, 2>(block.uniform_taps() > 2 ? 0 : block.uniform_taps(),
                          [](auto taps) -> Spreader<R> {
                            return spread_lines<R, decltype(ndim)::value, decltype(taps)::value>;
                          });
  });
}

template <class R>
Spreader<R> spreader(const Block<R>& block) {
  if (!block.tuned) return nullptr;
  const int taps = block.uniform_taps();
  return with_int<1, kTunedDims>(block.plan.ndim, [&](auto ndim) {
    return with_int<0, tuned_nu(decltype(ndim)::value)>(block.nu, [&](auto nu) -> Spreader<R> {
      constexpr int D = decltype(ndim)::value, Nu = decltype(nu)::value;
      if constexpr (D > kUsualDims) {
        if (block.has_rows() && taps == 2) return spread_rows<R, D, 2, Nu>;
        if (block.has_rows() && block.window.taps[D - 1] >= 4) return spread_rows<R, D, 0, Nu>;
      } else if constexpr (D > 1) {  // In one dimension a row would run across the threads' shares.
        if (block.has_rows()) {
          if (Nu == 0 && taps == 2) return spread_squares<R, D>;
          if constexpr (Nu == 1) {
            if (taps == 2) return spread_rows<R, D, 2, Nu>;
          }
          if constexpr (Nu < 2) {
            if (taps == 3) return spread_rows<R, D, 3, Nu>;
            if (taps == 4) return spread_rows<R, D, 4, Nu>;
          }
          if constexpr (Nu == 0) {
            if (taps > 4)
              return with_int<5, kMaxTaps>(
                  taps, [](auto n) { return spread_rows<R, D, decltype(n)::value, Nu>; });
          }
          if (block.window.taps[D - 1] >= 4) return spread_rows<R, D, 0, Nu>;
        }
      } else if constexpr (Nu < 2) {
        if (taps == 2) return spread_taps<R, D, 2, Nu>;
        if (taps == 4) return spread_taps<R, D, 4, Nu>;
      }
      if constexpr (Nu == 0) {
        if (taps == 1) return spread_taps<R, D, 1, Nu>;
      }
      return spread_taps<R, D, 0, Nu>;
    });
  });
}

template Spreader<float> line_spreader(const Block<float>&);
template Spreader<double> line_spreader(const Block<double>&);
template Spreader<float> spreader(const Block<float>&);
template Spreader<double> spreader(const Block<double>&);

}  // namespace interpol
