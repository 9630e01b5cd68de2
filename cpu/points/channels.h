// Sums over a channels-last image. A vector holds adjacent channels, so a point's weights are
// found once for many of them, and a sum over samples stays in registers.
#pragma once

#include "block.h"

namespace interpol {

template <class R>
class ChannelSums {
 public:
  explicit ChannelSums(const Block<R>& block);

  // Writes the located block's values, and returns for how many channels. It leaves the rest to
  // the Sampler when a point is hard or must be mended: see Note [Windows].
  i64 write();

 private:
  static constexpr int L = kLanes<R>, kWidth = 4 * L;
  // Writes sums[output][first + channel].
  using Loop = void (*)(const Block<R>& block, const void* image, R* const* sums, i64 first);

  bool finite(int outputs, i64 first, int width) const;

  const Block<R>& block_;
  Loop wide_ = nullptr, narrow_ = nullptr;
  std::vector<R> sums_, rows_;
  R* targets_[kBlock<R>];  // in sums_, or in values that are channels-last too
};

// Writes the first-order jet of the sum over channels of values times image. It takes whole vectors
// of channels-last R, with no fill and no hard point, and returns false for anything else, or if a
// result is not finite.
template <class R>
bool contract_channels(const Block<R>& block, R* jets);

}  // namespace interpol
