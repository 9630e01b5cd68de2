// The product form of Tables. A box names an image and has one table for each axis; a bin of its
// result reads the tensor product of one row of each table.
#pragma once

#include "storage.h"

namespace interpol {

// A strided source (images, channels, *size), contiguous values (boxes, channels, *bins), and
// tables (boxes, ndim, rows, taps). _backends/product.py fills this.
struct Product {
  i64 boxes, images, channels, ndim, rows, taps;
  i64 size[3], bins[3], stride[3];
  i64 image_stride, channel_stride;
  i64 bin_stride;  // 0 unless each bin reads channels of its own
  i64 pixels, all_bins;
  int source_type, values_type;
  i64 real;
};

struct ProductBuffers {
  void* source;  // written by the adjoint
  void* values;
  const i64* image;
  const i64* index;
  const void* weight;  // null for the arg-max
  void* kept;          // the tables as Taps, without the absent ones
  int* counts;         // of each row's kept taps
  void* grad_weight;
};

// What the arg-max gives for a bin without a maximum. Elements of the source count from kFirst.
enum Found : int { kEmptyBin, kNoNumber, kNoImage, kFirst };

template <class R>
struct alignas(2 * sizeof(R)) Tap {
  R weight;
  int index;
};

// Drops a row's absent taps, and merges nearby ones that read the same sample.
template <class R>
INTERPOL_INLINE void keep_taps(const Product& p, const ProductBuffers& b, i64 row, int axis) {
  constexpr int kLookBack = 8;
  const R* weight = static_cast<const R*>(b.weight);
  Tap<R>* kept = static_cast<Tap<R>*>(b.kept) + row * p.taps;
  int count = 0;
  for (i64 e = row * p.taps; e < (row + 1) * p.taps; ++e) {
    if (u64(b.index[e]) >= u64(p.size[axis])) continue;
    const Tap<R> tap{weight ? weight[e] : R(0), int(b.index[e])};
    const int oldest = greater(count - kLookBack, 0);
    int same = count - 1;
    while (same >= oldest && kept[same].index != tap.index) --same;
    if (same >= oldest) {
      kept[same].weight += tap.weight;
    } else {
      kept[count++] = tap;
    }
  }
  b.counts[row] = count;
}

// One row of each table. V is a number, or a vector of channels.
template <class R, int D>
struct Bin {
  const Tap<R>* taps[D];
  int count[D];

  INTERPOL_INLINE void choose(const Product& p, const ProductBuffers& b, i64 box, int d, i64 j) {
    const i64 row = (box * D + d) * p.rows + j;
    taps[d] = static_cast<const Tap<R>*>(b.kept) + row * p.taps;
    count[d] = b.counts[row];
  }

  INTERPOL_INLINE bool empty() const {
    bool none = false;
    repeat<D>(0, [&](int d) INTERPOL_LAMBDA { none |= count[d] == 0; });
    return none;
  }

  template <class V, int d = 0, class Index, class Load>
  INTERPOL_INLINE V sum(const Index* stride, Index at, const Load& load) const {
    if constexpr (d == D) {
      return load(at);
    } else {
      V total{};
      for (int t = 0; t < count[d]; ++t) {
        const Tap<R> tap = taps[d][t];
        total += tap.weight * sum<V, d + 1>(stride, at + tap.index * stride[d], load);
      }
      return total;
    }
  }

  // The adjoint of sum: calls add(offset, term).
  template <int d = 0, class V, class Index, class Add>
  INTERPOL_INLINE void spread(const Index* stride, Index at, const V& value, const Add& add) const {
    if constexpr (d == D) {
      add(at, value);
    } else {
      for (int t = 0; t < count[d]; ++t) {
        const Tap<R> tap = taps[d][t];
        spread<d + 1>(stride, at + tap.index * stride[d], tap.weight * value, add);
      }
    }
  }

  // Calls f(offset, pixel) for each tap in row-major order.
  template <int d = 0, class Index, class F>
  INTERPOL_INLINE void visit(const Product& p, const Index* stride, Index at, int pixel,
                             const F& f) const {
    if constexpr (d == D) {
      f(at, pixel);
    } else {
      for (int t = 0; t < count[d]; ++t) {
        const int i = taps[d][t].index;
        visit<d + 1>(p, stride, at + i * stride[d], pixel * int(p.size[d]) + i, f);
      }
    }
  }

  // The pixel of the first maximum, or -1 if nothing exceeds -infinity.
  template <class Index, class Load>
  INTERPOL_INLINE int first_maximum(const Product& p, const Index* stride, Index at,
                                    const Load& load) const {
    R best = R(bit_cast<float>(0xff800000u));
    int found = -1;
    visit(p, stride, at, 0, [&](Index offset, int pixel) INTERPOL_LAMBDA {
      const R value = load(offset);
      found = value > best ? pixel : found;
      best = value > best ? value : best;
    });
    return found;
  }

  // The arg-max's result for that pixel of a plane: an image's channel.
  INTERPOL_INLINE i64 report(const Product& p, i64 plane, i64 pixel) const {
    return pixel >= 0 ? kFirst + plane * p.pixels + pixel : empty() ? kEmptyBin : kNoNumber;
  }
};

}  // namespace interpol
