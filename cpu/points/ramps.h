// Walks the points of a gather or a vote, and takes a short cut where they come from a matrix.
//
// Note [Ramps]: along one line of the lattice, the points whose windows lie wholly in the image are
// one run, and so are those that can touch it at all. Both runs have a closed form. The inner one
// is then located with no test, and what lies beyond the outer one is not located. Only the few
// points between them go by the general rules. The inner coordinates are float32 offsets from a
// nearby float64 one, so they are about as exact as float64 ones, and as quick as float32 ones.
#pragma once

#include <optional>

#include "block.h"

namespace interpol {

// The points from `first` to `end` - 1 of a line.
struct Run {
  i64 first, end;
};

class Ramps {
 public:
  static bool suit(const Plan& plan, const Buffers& buffers);

  Ramps(const Plan& plan, const Buffers& buffers);

  // Takes one line of the lattice, and finds its runs within a part of it.
  void aim(i64 row, i64 line, Run part);
  // Finds the windows of a range of the inner run, which starts at point `first` of the line.
  // Returns the groups that are so near a tie of order 0 that the general rules must decide.
  unsigned locate(Block<float>& block, const Range& range, i64 first) const {
    block.skip(range);
    block.live = block.all_groups();
    return locate_(*this, block, first);
  }

  Run inner, outer;  // the inner one is whole vectors long

 private:
  template <int Order, int D, bool Projective>
  static unsigned locate_as(const Ramps& ramps, Block<float>& block, i64 first);
  double steepest(i64 i) const;

  const Plan& plan_;
  const Buffers& buffers_;
  unsigned (*locate_)(const Ramps&, Block<float>&, i64);
  Limits<double> limits_[kUsualDims];
  // Along axis d, point i lies at base_[d] + step_[d] * i, over the same with d = ndim.
  double base_[kUsualDims + 1], step_[kUsualDims + 1];
  double doubt_;  // how far the general rules' coordinates may lie from these
  int piece_;     // how many groups share a float64 coordinate
};

// Calls work.finish() on each block, once it is located. Work<T> has a Block<T>& block, and a
// constructor from the plan and the buffers. finish() returns the groups that it could not finish
// without their coordinates.
template <template <class> class Work, class R>
class Walker {
 public:
  Walker(const Plan& plan, const Buffers& buffers) : plan_(plan), general_(plan, buffers) {
    if (!Ramps::suit(plan, buffers)) return;
    ramps_.emplace(plan, buffers);
    quick_.emplace(plan, buffers);
  }

  void walk(i64 row, i64 first, i64 end) {
    if (!ramps_) return by_rules(row, first, end);
    const i64 length = plan_.lattice.size[plan_.lattice.ndim - 1];
    for (i64 line = first / length, start = line * length; start < end; ++line, start += length) {
      const Run part{std::max<i64>(first - start, 0), std::min(end - start, length)};
      ramps_->aim(row, line, part);
      const Run inner = ramps_->inner, outer = ramps_->outer;
      outside(row, start + part.first, start + outer.first);
      by_rules(row, start + outer.first, start + inner.first);
      each_block<float>(row, start + inner.first, start + inner.end,
                        [&](const Range& range) { inside(range, range.first - start); });
      by_rules(row, start + inner.end, start + outer.end);
      outside(row, start + outer.end, start + part.end);
    }
  }

 private:
  void by_rules(i64 row, i64 first, i64 end) {
    each_block<R>(row, first, end, [&](const Range& range) {
      general_.block.locate(range);
      general_.finish();
    });
  }

  void outside(i64 row, i64 first, i64 end) {
    each_block<float>(row, first, end, [&](const Range& range) {
      quick_->block.pass_outside(range);
      quick_->finish();
    });
  }

  void inside(const Range& range, i64 first) {
    constexpr int L = kLanes<float>;
    unsigned left = ramps_->locate(quick_->block, range, first);
    if (left != quick_->block.live) left |= quick_->finish();
    while (left) {
      const int g = __builtin_ctz(left), count = __builtin_ctzll(~(u64(left) >> g));
      by_rules(range.row, range.first + g * L, range.first + (g + count) * L);
      left = unsigned(u64(left) >> (g + count) << (g + count));
    }
  }

  const Plan& plan_;
  Work<R> general_;
  std::optional<Ramps> ramps_;
  std::optional<Work<float>> quick_;
};

template <template <class> class Work, class R>
void walk_points(const Plan& plan, const Buffers& buffers, double cost) {
  // A task is whole lines if it can be, since each cut costs a visit to the general rules.
  const i64 line = Ramps::suit(plan, buffers) ? plan.lattice.size[plan.lattice.ndim - 1] : 0;
  constexpr i64 kPoints = 4096;
  const i64 whole = line > 0 && line <= kPoints ? line : plan.samples;
  const Partition<R> partition(plan, line ? kPoints / kBlock<R> : 1, whole);
  Tasks tasks(partition.count, cost);
  on_threads(tasks.threads, [&](int) {
    Walker<Work, R> walker(plan, buffers);
    tasks.drain([&](i64 task) {
      partition.with_task(task, [&](i64 row, i64 first, i64 end) { walker.walk(row, first, end); });
    });
  });
}

}  // namespace interpol
