// A block of points, located once and then used for every channel.
//
// Note [Windows]: the vector loops read, for each point, one box of adjacent samples, its
// window, and know no boundary rule. At an edge, locating slides the window back inside and adds
// each tap's signed weight to the sample that the bound maps it to. A point across the seam of
// `dft` has a window on each side of it, and the loops run again for the further ones. A point that
// no window can hold (at a huge coordinate, touching a fill) is marked hard and left to
// common/point.h. So is an edge point whose result is not finite, because its window may hold a NaN
// under a weight of 0.
#pragma once

#include <memory>
#include <vector>

#include "common/jet.h"
#include "common/spline.h"
#include "streams.h"

namespace interpol {

// What the vector loops cover. Beyond it every point is hard.
constexpr int kTunedDims = 4;
constexpr int kTunedNu = 2;
// Up to this many axes there are also loops for the second derivative, and across channels.
constexpr int kUsualDims = 3;
constexpr int tuned_nu(int ndim) { return ndim <= kUsualDims ? kTunedNu : 1; }

// Calls f(g) for each group in a set, which has one bit a group.
template <class F>
INTERPOL_INLINE void each_bit(unsigned set, const F& f) {
  for (; set; set &= set - 1) f(__builtin_ctz(set));
}

// One vector of points.
template <class R>
struct alignas(64) Group {
  i64 offset[kLanes<R>];        // of the window, in the image
  VecN<int, kLanes<R>> start;   // of the window, along the first axis
  alignas(64) Mask<R> outside;  // this, `hard` and `seams` are set only in edge groups
  Mask<R> hard;
  alignas(64) Vec<R> weight[kTunedNu + 1][kTunedDims][kMaxTaps];
  unsigned seams;  // one bit for each axis along which some point lies across the seam
  // To an odd number of cache lines, so that groups use every cache set.
  char padding[sizeof(offset) + sizeof(start) > 64 ? 124 : 60];
};
static_assert(sizeof(Group<float>) / 64 % 2 == 1 && sizeof(Group<double>) / 64 % 2 == 1);

// An axis in the type of the arithmetic.
template <class R>
struct Limits {
  Limits() = default;
  Limits(const Plan& plan, const Axis& axis);

  R low, high;              // as in Axis
  R inner_low, inner_high;  // between these, no window, fold or bound has a say
  R outer_low, outer_high;  // beyond these, a finite point is outside
  R exact;                  // a coordinate as large as this is hard
  R last_start, size, period, scale;
  bool clamps;  // whether a value is that at the nearest coordinate in the image
};

// The samples of a window, from its start. An axis shorter than the window repeats its last.
struct Window {
  int taps[kTunedDims];
  i64 offset[kTunedDims][kMaxTaps];
  i64 last;  // the offset of the image's last window
};

// What later blocks will probably read. A block's passes would otherwise alternate between
// waiting for memory and doing arithmetic, so the longest pass asks for this as it goes.
struct Lookahead {
  uintptr_t coords;
  i64 coords_step;    // bytes a group
  i64 image, planes;  // elements from a window of this block, to later rows and to later planes
};

// Rows of one value for each point of a block, and Spare more vectors.
template <class R, int Spare = 0>
class Rows {
 public:
  explicit Rows(i64 count) : rows_(new Row[count]) {}
  ~Rows() { delete[] rows_; }
  Rows(const Rows&) = delete;
  R* operator[](i64 row) const { return reinterpret_cast<R*>(rows_ + row); }

 private:
  struct Row {
    Vec<R> groups[kGroups + Spare];
  };
  Row* rows_;
};

template <class R>
class Block;

// Sets the groups, and the sets of them, of a tuned block that has been read.
template <class R>
using Locator = void (*)(Block<R>& block);
template <class R>
Locator<R> locator(const Block<R>& block);
// The same for some of its groups.
template <class R>
void locate_some(Block<R>& block, unsigned groups);

template <class R>
class Block {
 public:
  static constexpr int L = kLanes<R>;

  // Weights are found up to derivative nu.
  Block(const Plan& plan, const Buffers& buffers, int nu);
  ~Block() { delete[] group; }
  Block(const Block&) = delete;

  // Reads the range's coordinates, in voxels, and its weights. Lanes past the end repeat the last.
  void read(const Range& points);
  // Reads, then finds the windows.
  void locate(const Range& points);
  // Takes the range and reads nothing.
  void skip(const Range& points) {
    range = points, groups = (range.count + L - 1) / L;
    edges = hard = live = seamed = sides_ = 0;
    has_coordinates = false;
  }
  // Takes a range whose points are known to be outside.
  void pass_outside(const Range& points);

  // Calls f(block) for the further windows of the points across a seam. Their sums are to be added.
  template <class F>
  INTERPOL_INLINE void each_side(const F& f) const {
    each_bit(sides_, [&](int axes) INTERPOL_LAMBDA { f(*beyond_[axes]); });
  }

  // Writes the points' indices along one axis of the lattice.
  void lattice_indices(int axis, R* to) const;

  // Calls f(place of a vector of points) over the block.
  template <class F>
  INTERPOL_INLINE void each_vector(const F& f) const {
    for (int i = 0, end = groups * L; i < end; i += L) f(i);
  }

  unsigned all_groups() const { return ~0u >> (32 - groups); }

  void apply_weight(R* values) const {
    const R* w = weight;
    if (w)
      each_vector(
          [&](int i) { store(values + i, load<Vec<R>>(values + i) * load<Vec<R>>(w + i)); });
  }

  // Whether the last axis's taps are adjacent in memory, and the axis holds them all.
  bool has_rows() const {
    const Axis& last = plan.axis[plan.ndim - 1];
    return last.stride == 1 && last.size >= taps_of(last.order);
  }

  // The number of taps if every axis has the same, else 0.
  int uniform_taps() const {
    return std::count(window.taps, window.taps + plan.ndim, window.taps[0]) == plan.ndim
               ? window.taps[0]
               : 0;
  }

  const Plan& plan;
  const Buffers& buffers;
  const int nu;
  bool tuned;
  bool narrow;  // every offset in the image fits an int
  Window window{};
  Limits<R> limits[kTunedDims];

  Range range{};
  int groups = 0;
  unsigned edges = 0;   // the groups in which a bound or a window has a say
  unsigned hard = 0;    // those of them with a hard point
  unsigned live = 0;    // the groups with a window to read; only these have weights
  unsigned seamed = 0;  // the live groups with a point across a seam
  unsigned side = 0;    // the axes along which this block holds the windows beyond the seam
  bool has_coordinates = false;
  Lookahead ahead{};
  Group<R>* const group;
  R* x[kMaxDims];  // by axis
  R* weight;       // null for weights of 1
  R* divisor;      // of each point, under kProjective

 private:
  const i64* index_of(i64 flat);  // in the lattice
  void add_lattice();
  void apply_matrix();
  void look_ahead();
  void locate_sides();

  Locator<R> find_windows_ = nullptr;
  i64 flat_ = 0, index_[kMaxDims] = {};
  Rows<R, 1> rows_;  // a ramp runs past its end
  R* by_component_[kMaxDims + 1];
  unsigned sides_ = 0;  // one bit for each block of `beyond_` that is in use
  std::unique_ptr<Block> beyond_[1 << kTunedDims];
};

template <class R, class F>
INTERPOL_INLINE void each_block(i64 row, i64 first, i64 end, const F& f) {
  for (; first < end; first += kBlock<R>)
    f(Range{row, first, int(std::min<i64>(kBlock<R>, end - first))});
}

// Cuts each row into tasks, which are multiples of `whole` points: by default of a sum's.
template <class R>
struct Partition {
  explicit Partition(const Plan& plan, i64 blocks_per_task = 1)
      : Partition(plan, blocks_per_task, plan.samples) {}
  Partition(const Plan& plan, i64 blocks_per_task, i64 whole)
      : points(plan.points),
        step(std::max<i64>(blocks_per_task * kBlock<R> / whole, 1) * whole),
        per_row((points + step - 1) / step),
        count(per_row * plan.rows) {}

  // Calls f(row, first point, end).
  template <class F>
  INTERPOL_INLINE void with_task(i64 task, const F& f) const {
    const i64 row = task / per_row, first = (task - row * per_row) * step;
    f(row, first, std::min(first + step, points));
  }

  template <class F>
  INTERPOL_INLINE void each_block(i64 task, const F& f) const {
    with_task(task, [&](i64 row, i64 first, i64 end)
                        INTERPOL_LAMBDA { interpol::each_block<R>(row, first, end, f); });
  }

  const i64 points, step, per_row, count;
};

// Roughly how many simple operations a call takes.
inline double cost_of(const Plan& plan) {
  double taps = 1;
  for (int d = 0; d < plan.ndim; ++d) taps *= taps_of(plan.axis[d].order);
  return double(plan.rows) * double(plan.points) * (8 + double(plan.channels) * (2 + taps / 2));
}

// The jet slot of each component of the nu-th derivative, in the order that values hold them.
std::vector<int> component_slots(const Plan& plan);

}  // namespace interpol
