// Shares out the boxes of a product, and decides which images repay a tile.
#pragma once

#include <vector>

#include "../common/product.h"
#include "runtime.h"

namespace interpol {

// kMaximum finds where the maxima are, and kGreatest only what they are.
enum Mode { kGather, kMaximum, kAdjoint, kGradient, kGreatest };

// Boxes order[first] to order[end - 1]. Those without a valid image come last, under `images`.
struct Job {
  i64 image, first, end;
  bool tiled;
};

struct Schedule {
  std::vector<i64> order;
  std::vector<Job> jobs;
  double cost = 0;
};

inline Schedule schedule(const Product& p, const ProductBuffers& b, Mode mode, int block) {
  constexpr i64 kBoxesAJob = 4;
  const auto image_of = [&](i64 box) { return i64(std::min<u64>(b.image[box], p.images)); };
  // An image's boxes go from top to bottom, so that only a band of a large tile need stay in cache.
  constexpr i64 kBands = 16;
  const auto key_of = [&](i64 box) {
    const i64 row = box * p.ndim * p.rows + p.bins[0] / 2;
    const i64 middle = p.taps ? b.index[row * p.taps] : 0;
    return image_of(box) * kBands + clamp<i64>(middle, 0, p.size[0] - 1) * kBands / p.size[0];
  };
  std::vector<i64> next((p.images + 1) * kBands + 1);
  std::vector<double> reads(p.images + 1);
  for (i64 box = 0; box < p.boxes; ++box) {
    double taps = 1;
    for (int d = 0; d < p.ndim; ++d) {
      i64 along = 0;
      for (i64 j = 0; j < p.bins[d]; ++j) along += b.counts[(box * p.ndim + d) * p.rows + j];
      taps *= double(along);
    }
    ++next[key_of(box) + 1];
    reads[image_of(box)] += taps;
  }
  Schedule s;
  s.order.resize(p.boxes);
  for (size_t key = 1; key < next.size(); ++key) next[key] += next[key - 1];
  for (i64 box = 0; box < p.boxes; ++box) s.order[next[key_of(box)]++] = box;

  // A tile costs about eight reads a pixel, or three additions. Channels-last needs none for its
  // vectors.
  const i64 lanes = std::min<i64>(p.channels, block), blocks = (p.channels + block - 1) / block;
  const bool in_place = mode != kAdjoint && p.channel_stride == 1 && p.source_type == p.real;
  const double worth =
      double(p.pixels) *
      (in_place && lanes == block ? 4. : (mode == kAdjoint ? 3. : 8.) / double(lanes));
  s.cost = double(p.boxes * p.all_bins + (mode == kAdjoint) * p.images * p.pixels);
  for (double taps : reads) s.cost += taps;
  s.cost *= double(p.channels) / 4;
  // Few tiles are shared out by boxes too. The adjoint's are not: it adds in one fixed order.
  const i64 shares = (threads_for(s.cost) - 1) / std::max<i64>(p.images * blocks, 1) + 1;
  for (i64 image = 0, first = 0, end; image <= p.images; ++image, first = end) {
    end = next[(image + 1) * kBands - 1];
    const bool tiled = image < p.images && !p.bin_stride && lanes >= 4 && reads[image] > worth;
    if (mode == kAdjoint) {
      if (image < p.images) s.jobs.push_back({image, first, end, tiled});
      continue;
    }
    const i64 step = tiled ? (end - first - 1) / shares + 1 : kBoxesAJob;
    for (; first < end; first += step)
      s.jobs.push_back({image, first, std::min(first + step, end), tiled});
  }
  return s;
}

}  // namespace interpol
