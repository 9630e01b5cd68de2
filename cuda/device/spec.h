// What a Points kernel is given: a Spec when it is compiled, and PointsParams when it is launched.
// _backends/cuda/points.py makes both.
#pragma once

#include "../common/plan.h"
#include "../common/spline.h"
#include "kernel.h"

namespace interpol {

// Converting a double for each point is slow on most GPUs, so float kernels get these ready.
struct NarrowAxis {
  float scale, shift, low, high;
  float inner_low, inner_high;  // between these, no window, fold or bound has a say
};

struct PointsParams {
  Plan plan;
  NarrowAxis narrow[kMaxDims];
  void* image;
  const void* coords;
  const void* weight;
  // Each row's image, -1 for none; null to follow plan.image.rows. Under kPyramid, its table.
  const i64* offsets;
  void* values;
  void* grad_coords;
  void* grad_weight;
  void* grad_image;  // laid out as the image is
  void* sums;     // the fixed-point sums of a scatter, or the partial sums of a matrix's gradient
  int parts;      // into which a point's channels are split, or in contract a row's points
  int bits;       // of a fixed-point term
  int measuring;  // the first pass of a fixed-point scatter
  // Under kPyramid: the levels, the points of each in a run, and the samples of them all.
  int levels, run;
  i64 positions;
  float scale_growth, shift_growth;  // with each further sample of an axis
  float fill;
};

enum Feature : int {
  kWeighted = 1,
  kSummed = 2,
  kFilled = 4,         // some tap may read a fill that is not 0
  kFlat = 8,           // every Walk in use has one dimension
  kChannelsLast = 16,  // of a gather's values
  kPyramid = 32,
  kIndexed = 64,
  kNormalised = 128,
};

// Orders has a hexadecimal digit an axis, the first axis lowest. A thread loads Width channels at
// once, and Lanes adjacent threads take adjacent channels of one point. The bounds matter only at
// an edge, so they are read at run time, and one kernel serves them all.
template <class RealT, class IndexT, class ImageT, class CoordT, class WeightT, class ValueT,
          int Dims, unsigned Orders, int Nu, int Origin, int Lattice, int Folding, int Features,
          int Width, int Lanes>
struct Spec {
  using Real = RealT;
  using Index = IndexT;
  using Image = ImageT;
  using Coord = CoordT;
  using Weight = WeightT;
  using Value = ValueT;
  static constexpr int kDims = Dims, kNu = Nu, kSource = Origin, kLattice = Lattice;
  static constexpr int kFold = Folding, kWidth = Width, kLanes = Lanes;

  static constexpr bool has(int feature) { return Features & feature; }
  static constexpr int order(int d) { return Orders >> 4 * d & 15; }
  static constexpr int degree(int d) { return degree_of(order(d)); }

  static constexpr int max_degree() {
    int most = 0;
    for (int d = 0; d < Dims; ++d) most = degree(d) > most ? degree(d) : most;
    return most;
  }
  static constexpr int taps_from(int d) {
    int taps = 1;
    for (; d < Dims; ++d) taps *= degree(d) + 1;
    return taps;
  }
  static constexpr int components() {
    int count = 1;
    for (int i = 0; i < Nu; ++i) count *= Dims;
    return count;
  }
};

template <class S, class Index>
INTERPOL_INLINE Index walk_to(const Walk& walk, Index flat) {
  if constexpr (S::has(kFlat)) {
    return flat * Index(walk.stride[0]);
  } else {
    return offset_of(walk, flat);
  }
}

template <class S, class Index>
INTERPOL_INLINE Index element_at(const Layout& layout, Index row, Index point) {
  return walk_to<S>(layout.rows, row) + walk_to<S>(layout.points, point);
}

// One thread's work: a point, and the channels first, first + step, ... in packs of S::kWidth.
template <class Index>
struct Item {
  Index row, point, first, step;
};

// Calls f(item) for this thread's items, with `points` to a row. Adjacent threads take the lanes
// of a point and then adjacent points, so that a warp reads and writes runs of memory.
template <class S, class F>
INTERPOL_INLINE void each_item(const Plan& plan, typename S::Index points, int parts, const F& f) {
  using Index = typename S::Index;
  const Index rows = Index(plan.rows), all = rows * points;
  grid_stride(all * parts * S::kLanes, [&](Index i) {
    const Index lane = i % S::kLanes;
    i /= S::kLanes;
    // The usual call has one part and one row, and is spared both divisions.
    const Index part = parts == 1 ? 0 : i / all;
    i -= part * all;
    const Index row = rows == 1 ? 0 : i / points;
    f(Item<Index>{row, i - row * points, (part * S::kLanes + lane) * S::kWidth,
                  Index(parts) * S::kLanes * S::kWidth});
  });
}

template <class Index, class F>
INTERPOL_INLINE void each_channel(const Plan& plan, const Item<Index>& item, const F& f) {
  INTERPOL_ROLLED
  for (Index c = item.first; c < Index(plan.channels); c += item.step) f(c);
}

}  // namespace interpol
