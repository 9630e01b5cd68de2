// The scatter loops: the transposes of those in blend.cpp.
#pragma once

#include "block.h"

namespace interpol {

// The part of the first axis that may be written. A point whose window starts at kSkipped along
// that axis is in no share.
struct Share {
  i64 begin, end;
};
constexpr int kSkipped = -kMaxTaps;

// Slot s of point i is jets[s * kBlock + i]. Every value must be finite: see Note [Windows].
template <class R>
using Spreader = void (*)(const Block<R>& block, Share share, const R* jets, R* image);

// Null where there is no tuned loop.
template <class R>
Spreader<R> spreader(const Block<R>& block);

// For a tile of Lines, and values that are one Line a point. The block is tuned, and nu is 0.
template <class R>
Spreader<R> line_spreader(const Block<R>& block);

}  // namespace interpol
