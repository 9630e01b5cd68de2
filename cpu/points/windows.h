// The Taps of common/jet.h over a block's windows. N is the number of taps on every axis, or 0
// to read it from the window.
#pragma once

#include "block.h"

namespace interpol {

// Unrolling every axis of a large window would only make the code large.
constexpr bool is_rolled(int ndim, int taps) { return taps > (ndim > kUsualDims ? 2 : 4); }

template <class R, int N, bool Rolled = is_rolled(1, N)>
struct WindowTaps {
  const Window& window;
  const Group<R>& group;

  template <int d, class F>
  INTERPOL_INLINE void each(Int<d>, const F& f) const {
    repeat<(d == 0 && Rolled ? 0 : N)>(N ? N : window.taps[d], f);
  }
  INTERPOL_INLINE i64 offset(int d, int t) const {
    return N > 0 && (d > 0 || !Rolled) && t == 0 ? 0 : window.offset[d][t];
  }
  INTERPOL_INLINE Vec<R> weight(int d, int k, int t) const { return group.weight[k][d][t]; }
};

// The same for one point of the group.
template <class R, int N>
struct LaneTaps : WindowTaps<R, N> {
  int lane;

  INTERPOL_INLINE R weight(int d, int k, int t) const {
    return reinterpret_cast<const R*>(&this->group.weight[k][d][t])[lane];
  }
};

// The same for point Lane of each 16-byte part of the group.
template <int N, int Lane, bool Rolled>
struct PartTaps : WindowTaps<float, N, Rolled> {
  INTERPOL_INLINE Vec<float> weight(int d, int k, int t) const {
    const Vec<float> all = this->group.weight[k][d][t];
    return pick<Lane, Lane, Lane, Lane>(all, all);
  }
};

// Asks for a group's share of the block's Lookahead.
template <int D, int N, class R, class S>
INTERPOL_INLINE auto prefetcher(const Block<R>& block, const Window& window, const S* image) {
  const uintptr_t rows = uintptr_t(image) + block.ahead.image * sizeof(S);
  const uintptr_t planes = uintptr_t(image) + block.ahead.planes * sizeof(S);
  return [=, &window, next = block.ahead.coords, step = block.ahead.coords_step](
             const Group<R>& group, i64 g) INTERPOL_LAMBDA {
    prefetch_far(next + g * step);
    if (D >= 3) prefetch_far(next + g * step + 64);
    if (D >= 3) prefetch_far(planes + group.offset[0] * sizeof(S));
    repeat<(D < 3 ? 1 : N)>(window.taps[0], [&](int t) INTERPOL_LAMBDA {
      prefetch(rows + (group.offset[0] + (t ? window.offset[0][t] : 0)) * sizeof(S));
    });
  };
}

// Calls f(group, place of its first point) over the live groups.
template <class R, class F>
INTERPOL_INLINE void for_live(const Block<R>& block, const F& f) {
  const Group<R>* const groups = block.group;
  each_bit(block.live, [&](i64 g) INTERPOL_LAMBDA { f(groups[g], g * kLanes<R>); });
}

// The same, and prefetches along the way.
template <int D, int N, class R, class S, class F>
INTERPOL_INLINE void for_groups(const Block<R>& block, const Window& window, const S* image,
                                const F& f) {
  const auto ask = prefetcher<D, N>(block, window, image);
  for_live(block, [&](const Group<R>& group, i64 i) INTERPOL_LAMBDA {
    ask(group, i / kLanes<R>);
    f(group, i);
  });
}

// Calls f(slot, head, k) for the slots of order Low to Nu: k is the order along the last axis.
template <int D, int Low, int Nu, class F>
INTERPOL_INLINE void for_heads(const F& f) {
  constexpr int first = jet_size(D, Low - 1);
  static_for<jet_size(D, Nu) - first>([&](auto i) INTERPOL_LAMBDA {
    constexpr int slot = first + decltype(i)::value;
    constexpr int head = jet_head(D, slot), k = jet_order(D, slot, D - 1);
    f(slot, head, k);
  });
}

// The first Width elements at an address, in four lanes.
template <int Width, class R>
INTERPOL_INLINE VecN<R, 4> load_row(const R* at) {
  using Row = VecN<R, 4>;
  if constexpr (Width == 4) {
    return load<Row>(at);
  } else if constexpr (sizeof(R) == 4) {
    Row row = bit_cast<Row>(VecN<double, 2>{load<double>(at), 0});
    if constexpr (Width == 3) row[2] = at[2];
    return row;
  } else {
    return Row{at[0], at[1], Width == 3 ? at[2] : R(0), 0};
  }
}

template <int Width, class R>
INTERPOL_INLINE void store_row(R* at, const VecN<R, 4>& row) {
  if constexpr (Width == 4) {
    store(at, row);
  } else if constexpr (sizeof(R) == 4) {
    store(at, bit_cast<VecN<double, 2>>(row)[0]);
  } else {
    store(at, VecN<R, 2>{row[0], row[1]});
  }
  if constexpr (Width == 3) at[2] = row[2];
}

// Two elements from each of two rows.
template <class R>
INTERPOL_INLINE VecN<R, 4> load_square(const R* upper, const R* lower) {
  if constexpr (sizeof(R) == 4) {
    return load_two_pairs(upper, lower);
  } else {
    return VecN<R, 4>{upper[0], upper[1], lower[0], lower[1]};
  }
}

// On an axis of length 1 the two rows are the same, and the upper one holds the sum.
template <class R>
INTERPOL_INLINE void store_square(R* upper, R* lower, const VecN<R, 4>& square) {
  if constexpr (sizeof(R) == 4) {
    store(lower, bit_cast<VecN<double, 2>>(square)[1]);
  } else {
    store(lower, VecN<R, 2>{square[2], square[3]});
  }
  store_row<2>(upper, square);
}

// Covers the last axis's taps with rows of Width: calls f(first tap, first lane not yet covered).
// The last row overlaps the one before it, so that none reaches past the window.
template <int Width, int N, class F>
INTERPOL_INLINE void for_rows(int taps, const F& f) {
  if constexpr (N > 0 && N <= Width) {
    f(0, 0);
  } else {
    for (int done = 0; done < taps; done += Width) {
      const int first = std::min(done, taps - Width);
      f(first, done - first);
    }
  }
}

}  // namespace interpol
