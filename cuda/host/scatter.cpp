// Points, transposed: adds values into an image.
//
// Note [Slabs]: number the planes of the output by image, then by position along the first axis.
// Each thread owns a slab of planes, visits in order the blocks that can reach it, and writes
// nowhere else. So there are no atomics and no private copies, and each sample receives the
// same terms in the same order for any number of threads.
#include "hard.h"
#include "spread.h"

namespace interpol {
namespace {

// A range of planes, the end excluded.
struct Planes {
  i64 begin, end;
};

i64 first_plane(const Plan& plan, const Buffers& buffers, i64 row) {
  return image_offset(plan, buffers, row) / (plan.channels * plan.image.channel) *
         plan.axis[0].size;
}

// The planes that a block, once read, may write. It can be too wide, but never too narrow.
template <class R>
Planes reach_of(const Block<R>& block) {
  const Plan& plan = block.plan;
  const Axis& axis = plan.axis[0];
  Vec<R> least = splat(R(INFINITY)), most = -least;
  block.each_vector([&](int i) {
    least = lesser(least, load<Vec<R>>(block.x[0] + i));
    most = greater(most, load<Vec<R>>(block.x[0] + i));
  });
  double low = INFINITY, high = -INFINITY;
  for (int l = 0; l < block.L; ++l) {
    low = std::min<double>(low, least[l]);
    high = std::max<double>(high, most[l]);
  }
  const double last = double(axis.size - 1), half = 0.5 * taps_of(axis.order);
  if (low > high || low > axis.high || high < axis.low) return {0, 0};
  low = floor(low - half), high = ceil(high + half);
  if ((is_periodic(axis.bound) || plan.fold != kNoFold) && (low < 0 || high > last))
    low = 0, high = last;
  const i64 first = first_plane(plan, block.buffers, block.range.row);
  return {first + i64(std::clamp(low, 0.0, last)), first + i64(std::clamp(high, 0.0, last)) + 1};
}

// Cuts the planes into slabs that equally many blocks reach.
std::vector<i64> cut_slabs(const std::vector<Planes>& reach, i64 planes, int threads) {
  const i64 width = planes / 4096 + 1, bins = (planes + width - 1) / width;
  std::vector<double> change(bins + 1);
  double total = 0;
  for (const Planes& r : reach) {
    if (r.begin == r.end) continue;
    const i64 begin = r.begin / width, end = (r.end - 1) / width + 1;
    change[begin] += 1.0 / double(end - begin);
    change[end] -= 1.0 / double(end - begin);
    total += 1;
  }
  std::vector<i64> cuts{0};
  double density = 0, sum = 0;
  for (i64 bin = 0; bin < bins; ++bin) {
    density += change[bin];
    while (int(cuts.size()) < threads && sum + density / 2 > total * double(cuts.size()) / threads)
      cuts.push_back(bin * width);
    sum += density;
  }
  cuts.resize(threads + 1, planes);
  return cuts;
}

// Pushes blocks into one slab.
template <class R>
class Pusher {
 public:
  Pusher(const Plan& plan, const Buffers& buffers, Planes slab)
      : plan_(plan),
        buffers_(buffers),
        slab_(slab),
        block_(plan, buffers, plan.nu),
        spreader_(spreader(block_)),
        slots_(component_slots(plan)),
        orders_(slot_orders(plan.ndim, plan.nu)),
        first_slot_(jet_size(plan.ndim, plan.nu - 1)),
        end_slot_(jet_size(plan.ndim, plan.nu)),
        rows_(end_slot_ + i64(slots_.size())),
        point_(plan) {
    // Components that share a slot, as in a symmetric Hessian, are read aside and added to it.
    for (size_t c = 0; c < slots_.size(); ++c)
      to_.push_back(rows_[plan.nu < 2 ? slots_[c] : end_slot_ + c]);
  }

  void clear() {
    const i64 n = plan_.axis[0].size, plane = plan_.image.channel / n;
    for (i64 image = slab_.begin / n; image * n < slab_.end; ++image) {
      const Planes part = part_from(image * n);
      for (i64 c = 0; c < plan_.channels; ++c) {
        R* channel =
            static_cast<R*>(buffers_.image) + (image * plan_.channels + c) * plan_.image.channel;
        std::fill(channel + part.begin * plane, channel + part.end * plane, R(0));
      }
    }
  }

  void push(const Range& range) {
    const Planes part = part_from(first_plane(plan_, buffers_, range.row));
    if (part.begin >= part.end) return;
    block_.locate(range);
    sort_points();
    R* image = static_cast<R*>(buffers_.image) + image_offset(plan_, buffers_, range.row);
    for (i64 c = 0; c < plan_.channels; ++c, image += plan_.image.channel) {
      if (!read_values(c)) {
        for (int i = 0; i < range.count; ++i) push_hard(i, part, image);
        continue;
      }
      if (block_.windows) spreader_(block_, {int(part.begin), int(part.end)}, rows_[0], image);
      for (int h = 0; h < hard_count_; ++h) push_hard(hard_[h], part, image);
    }
  }

 private:
  // The slab's part of the image whose planes start at `first`.
  Planes part_from(i64 first) const {
    return {std::max<i64>(slab_.begin - first, 0), std::min(slab_.end - first, plan_.axis[0].size)};
  }

  // Lists the hard points, and hides from the vector loops those that they must not push.
  void sort_points() {
    constexpr int L = kLanes<R>;
    const int count = block_.range.count;
    hard_count_ = 0;
    block_.each_edge([&](int g) {
      Group<R>& group = block_.group[g];
      const auto skipped = __builtin_convertvector(group.hard | group.outside, VecN<int, L>);
      group.start[0] = (skipped & kSkipped) | (~skipped & group.start[0]);
      if (!any(group.hard)) return;
      for (int l = 0; l < L && g * L + l < count; ++l) {
        if (group.hard[l]) hard_[hard_count_++] = short(g * L + l);
      }
    });
    for (int i = count; i % L; ++i) block_.group[i / L].start[0][i % L] = kSkipped;
  }

  // Reads one channel's weighted values into the jet slots. Returns whether all are finite.
  bool read_values(i64 channel) {
    using V = Vec<R>;
    read_points(plan_.values, buffers_.values, block_.range, channel, int(to_.size()), to_.data());
    const int count = block_.range.count, padded = block_.groups * block_.L;
    if (plan_.nu >= 2) {
      std::fill(rows_[first_slot_], rows_[end_slot_], R(0));
      for (size_t c = 0; c < slots_.size(); ++c) {
        for (int i = 0; i < count; ++i) rows_[slots_[c]][i] += to_[c][i];
      }
    }
    Mask<R> wild{};
    for (int slot = first_slot_; slot < end_slot_; ++slot) {
      R* row = rows_[slot];
      std::fill(row + count, row + padded, R(0));
      block_.apply_weight(row);
      block_.each_vector([&](int i) { wild |= not_finite(load<V>(row + i)); });
    }
    return !any(wild);
  }

  void push_hard(int i, Planes part, R* image) {
    R x[kMaxDims];
    for (int d = 0; d < plan_.ndim; ++d) x[d] = block_.x[d][i];
    if (point_.locate(x, plan_.nu) != kInside) return;
    point_.restrict_to(part.begin, part.end);
    for (int slot = first_slot_; slot < end_slot_; ++slot) {
      if (!point_.choose(&orders_[slot * plan_.ndim])) continue;
      point_.visit(rows_[slot][i],
                   [image](i64 at, R share) INTERPOL_LAMBDA { image[at] += share; });
    }
  }

  const Plan& plan_;
  const Buffers& buffers_;
  const Planes slab_;
  Block<R> block_;
  const Spreader<R> spreader_;
  const std::vector<int> slots_, orders_;
  const int first_slot_, end_slot_;
  const Rows<R> rows_;
  std::vector<R*> to_;
  HardPoint<R> point_;
  short hard_[kBlock<R>];
  int hard_count_ = 0;
};

template <class R>
void scatter(const Plan& plan, const Buffers& buffers) {
  const i64 n = plan.axis[0].size, planes = plan.images * n,
            size = plan.images * plan.channels * plan.image.channel;
  prepare_output(buffers.image, size * sizeof(R));
  const Partition<R> partition(plan);
  const int threads = int(std::min<i64>(threads_for(2 * cost_of(plan) + double(size) / 4), planes));

  // Whole images make good slabs when they divide evenly, and save a pass over the coordinates.
  std::vector<i64> cuts;
  std::vector<Planes> reach;
  if (threads == 1 ||
      (!buffers.offsets && (plan.images % threads == 0 || plan.images >= 8 * threads))) {
    for (int t = 0; t <= threads; ++t) cuts.push_back(plan.images * t / threads * n);
  } else {
    reach.resize(partition.count);
    Tasks tasks(partition.count, 8 * double(plan.rows) * double(plan.points));
    on_threads(tasks.threads, [&](int) {
      Block<R> block(plan, buffers, 0);
      tasks.drain([&](i64 task) {
        Planes& all = reach[task];
        partition.each_block(task, [&](const Range& range) {
          block.read(range);
          const Planes r = reach_of(block);
          if (r.begin < r.end)
            all = {all.begin < all.end ? std::min(all.begin, r.begin) : r.begin,
                   std::max(all.end, r.end)};
        });
      });
    });
    cuts = cut_slabs(reach, planes, threads);
  }

  on_threads(threads, [&](int thread) {
    const Planes slab{cuts[thread], cuts[thread + 1]};
    Pusher<R> pusher(plan, buffers, slab);
    pusher.clear();
    for (i64 task = 0; task < partition.count; ++task) {
      if (!reach.empty() && (reach[task].end <= slab.begin || reach[task].begin >= slab.end))
        continue;
      partition.each_block(task, [&](const Range& range) { pusher.push(range); });
    }
  });
}

}  // namespace

// The image is contiguous, has the arithmetic type, and need not be initialised.
INTERPOL_EXPORT int interpol_scatter(const Plan* plan, void* image, void* coords, void* weight,
                                     i64* offsets, void* values) {
  const Buffers buffers{image, coords, weight, offsets, values, nullptr, nullptr};
  return guarded(plan->real, [&](auto real) { scatter<decltype(real)>(*plan, buffers); });
}

}  // namespace interpol
