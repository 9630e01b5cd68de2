// Points, transposed: adds values into an image.
//
// Note [Slabs]: number the planes of the output by image, then by position along the first axis.
// Each thread owns a slab of planes, visits in order the blocks that can reach it, and writes
// nowhere else. So there are no atomics and no private copies, and each sample receives the
// same terms in the same order for any number of threads. `by_tiles` divides by channel instead.
#include "pusher.h"

namespace interpol {
namespace {

// A range of planes, the end excluded.
struct Planes {
  i64 begin, end;
};

// A float32 sum of many terms stops growing. So when many points fall into few samples, the
// partial sums move into doubles after every so many points. Otherwise this does nothing.
class Totals {
 public:
  Totals(const Plan& plan, i64 elements)
      : interval_(std::max<i64>(plan.image.channel / 2, 512)),
        sums_(plan.long_sums ? elements : 0) {}

  bool is_due(i64& pending, int points) const {
    if ((pending += points) < interval_) return false;
    pending = 0;
    return true;
  }
  template <class R>
  void take(R* partial, i64 first, i64 end) {
    for (i64 i = first; i < end; ++i) sums_[i] += std::exchange(partial[i], R(0));
  }
  template <class R>
  void give_back(R* partial, i64 first, i64 end) const {
    for (i64 i = first; i < end && !sums_.empty(); ++i) partial[i] = R(sums_[i] + partial[i]);
  }

 private:
  const i64 interval_;  // Moving the sums then costs about as much as a point does.
  std::vector<double> sums_;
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

// The slab's part of the image whose planes start at `first`.
Share share_of(const Plan& plan, Planes slab, i64 first) {
  return {std::max<i64>(slab.begin - first, 0), std::min(slab.end - first, plan.axis[0].size)};
}

// Calls f(first, end) for the elements of each channel that lie in these planes.
template <class F>
void each_run(const Plan& plan, Planes planes, const F& f) {
  const i64 n = plan.axis[0].size, plane = plan.image.channel / n;
  for (i64 image = planes.begin / n; image * n < planes.end; ++image) {
    const Share share = share_of(plan, planes, image * n);
    for (i64 c = 0; c < plan.channels; ++c) {
      const i64 channel = (image * plan.channels + c) * plan.image.channel;
      f(channel + share.begin * plane, channel + share.end * plane);
    }
  }
}

template <class R>
void by_slabs(const Plan& plan, const Buffers& buffers) {
  const i64 n = plan.axis[0].size, planes = plan.images * n,
            size = plan.images * plan.channels * plan.image.channel;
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

  Totals totals(plan, size);
  on_threads(threads, [&](int thread) {
    const Planes slab{cuts[thread], cuts[thread + 1]};
    R* images = static_cast<R*>(buffers.image);
    Pusher<R> pusher(plan, buffers);
    each_run(plan, slab,
             [&](i64 first, i64 end) { std::fill(images + first, images + end, R(0)); });
    std::vector<i64> pending(plan.long_sums ? plan.images : 0);
    for (i64 task = 0; task < partition.count; ++task) {
      const bool reaches =
          reach.empty() || (reach[task].end > slab.begin && reach[task].begin < slab.end);
      if (!reaches && !plan.long_sums) continue;
      partition.each_block(task, [&](const Range& range) {
        const i64 top = first_plane(plan, buffers, range.row);
        const Share share = share_of(plan, slab, top);
        if (share.begin >= share.end) return;
        if (reaches) pusher.push(range, share, images + image_offset(plan, buffers, range.row));
        if (plan.long_sums && totals.is_due(pending[top / n], range.count))
          each_run(plan, {top + share.begin, top + share.end},
                   [&](i64 first, i64 end) { totals.take(images, first, end); });
      });
    }
    each_run(plan, slab, [&](i64 first, i64 end) { totals.give_back(images, first, end); });
  });
}

// Many channels are summed in a channels-last tile, where a tap is one addition for a Line of
// them. A task owns those channels of that image.
template <class R>
void by_tiles(const Plan& plan, const Buffers& buffers) {
  const i64 pixels = plan.image.channel, lines = (plan.channels + kLine<R> - 1) / kLine<R>;
  Plan tiled = plan;
  for (int d = 0; d < plan.ndim; ++d) tiled.axis[d].stride *= kLine<R>;
  std::vector<std::pair<i64, i64>> rows;  // with their image's offset first
  for (i64 row = 0; row < plan.rows; ++row)
    rows.emplace_back(image_offset(plan, buffers, row), row);
  std::sort(rows.begin(), rows.end());
  const Partition<R> partition(plan);
  Tasks tasks(plan.images * lines, cost_of(plan));
  on_threads(tasks.threads, [&](int) {
    Pusher<R> pusher(tiled, buffers, true);
    Transposer<R> transposer;
    Tile<R> tile(pixels);
    tasks.drain([&](i64 task) {
      const i64 offset = task / lines * plan.channels * pixels, first = task % lines * kLine<R>;
      const int count = int(std::min<i64>(kLine<R>, plan.channels - first));
      R* sums = reinterpret_cast<R*>(tile.lines);
      tile.clear();
      Totals totals(plan, pixels * kLine<R>);
      i64 pending = 0;
      for (auto row = std::lower_bound(rows.begin(), rows.end(), std::pair<i64, i64>(offset, 0));
           row < rows.end() && row->first == offset; ++row) {
        for (i64 part = 0; part < partition.per_row; ++part) {
          partition.each_block(row->second * partition.per_row + part, [&](const Range& range) {
            pusher.push_lines(range, first, count, sums);
            if (plan.long_sums && totals.is_due(pending, range.count))
              totals.take(sums, 0, pixels * kLine<R>);
          });
        }
      }
      totals.give_back(sums, 0, pixels * kLine<R>);
      transposer.from_lines(static_cast<R*>(buffers.image) + offset + first * pixels, tile.lines,
                            pixels, count);
    });
  });
}

// The choice must not depend on the number of threads, since the two round differently.
template <class R>
void scatter(const Plan& plan, const Buffers& buffers) {
  const i64 pixels = plan.image.channel, points = plan.rows * plan.points;
  const i64 elements = plan.images * plan.channels * pixels;
  prepare_output(buffers.image, elements * sizeof(R));
  const i64 room =
      std::max<i64>((1 << 20) / sizeof(R), (elements + points / plan.samples * plan.channels) / 32);
  const bool tiles = plan.ndim <= kUsualDims && plan.nu == 0 && 2 * plan.channels >= kLine<R> &&
                     pixels * kLine<R> <= room && pixels < 1 << 26 &&
                     16 * points >= plan.images * pixels;
  (tiles ? by_tiles<R> : by_slabs<R>)(plan, buffers);
}

}  // namespace

// The image is contiguous, has the arithmetic type, and need not be initialised.
INTERPOL_EXPORT int interpol_scatter(const Plan* plan, void* image, void* coords, void* weight,
                                     i64* offsets, void* values) {
  const Buffers buffers{image, coords, weight, offsets, values, nullptr, nullptr};
  return guarded(plan->real, [&](auto real) { scatter<decltype(real)>(*plan, buffers); });
}

}  // namespace interpol
