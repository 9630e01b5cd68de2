// Shares out the rows of a call on regions, and decides which images repay a tile.
#pragma once

#include <tuple>
#include <vector>

#include "regions.h"

namespace interpol {

// Rows order[first] to order[end - 1]. Their image is negative if they are to be NaN.
struct Job {
  i64 image, first, end;
  bool tiled;
};

struct Schedule {
  std::vector<i64> order;
  std::vector<Job> jobs;
  double cost = 0;
};

// `block` is the number of channels in a task.
template <class R>
Schedule schedule(const Tables& p, const Regions<R>& regions, int block) {
  constexpr i64 kRowsAJob = 4, kBands = 16;
  const bool adjoint = p.result == kSource;
  // An image's rows go from top to bottom, so that only a band of a large tile need stay in cache.
  std::vector<std::tuple<i64, i64, i64>> sorted;  // image, band and row
  std::vector<double> reads(p.rows);
  Schedule s;
  s.cost = adjoint * double(p.images * p.pixels);
  for (i64 row = 0; row < p.rows; ++row) {
    const i64 image = regions.image[row];
    if (image == kOtherLevel || (adjoint && image < 0)) continue;
    i64 band = 0;
    if (image >= 0) {
      const auto [taps, count] = regions.taps(row, 0, p.axis[0].outputs / 2);
      band = count ? taps->index * kBands / p.axis[0].size : 0;
      reads[row] = regions.reads(row);
    }
    sorted.emplace_back(image, band, row);
    s.cost += double(p.bins) + reads[row];
  }
  std::sort(sorted.begin(), sorted.end());
  for (const auto& entry : sorted) s.order.push_back(std::get<2>(entry));
  s.cost *= double(p.channels) / 4;

  // A tile costs about eight reads a pixel, or three additions. Channels-last needs none for its
  // vectors.
  const i64 lanes = std::min<i64>(p.channels, block), blocks = (p.channels + block - 1) / block;
  const bool in_place = !adjoint && p.channel_stride == 1 && p.source_type == p.real;
  const double worth =
      double(p.pixels) * (in_place && lanes == block ? 4. : (adjoint ? 3. : 8.) / double(lanes));
  // Few tiles are shared out by rows too. The adjoint's are not: it adds in one fixed order.
  const i64 shares =
      (threads_for(s.cost) - 1) / std::max<i64>(std::min(p.images, p.rows) * blocks, 1) + 1;
  const i64 count = i64(sorted.size());
  // The adjoint has a job for every image, since it must clear those that no row reads.
  for (i64 first = 0, end = 0, next = 0; adjoint ? next < p.images : first < count; first = end) {
    const i64 image = adjoint ? next++ : std::get<0>(sorted[first]);
    double total = 0;
    for (; end < count && std::get<0>(sorted[end]) == image; ++end) total += reads[s.order[end]];
    const bool tiled = !p.bin_stride && lanes >= 4 && total > worth;
    if (adjoint) s.jobs.push_back({image, first, end, tiled});
    const i64 step = tiled ? (end - first - 1) / shares + 1 : kRowsAJob;
    for (; !adjoint && first < end; first += step)
      s.jobs.push_back({image, first, std::min(first + step, end), tiled});
  }
  return s;
}

}  // namespace interpol
