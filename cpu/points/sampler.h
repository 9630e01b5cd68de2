// Samples jets of an image's channels at the points of a block.
#pragma once

#include "block.h"
#include "scalar_point.h"

namespace interpol {

// Writes slot s of channel c, point i, to out[c * pitch + s * kBlock + i].
template <class R>
using Blender = void (*)(const Block<R>& block, const void* image, R* out, i64 pitch);

// The loop for one channel, and the loop for `width` adjacent channels. Null where there is none.
template <class R>
Blender<R> channel_blender(const Block<R>& block);
template <class R>
Blender<R> vector_blender(const Block<R>& block, int& width);
// Either of those, for an image of integers.
template <class R>
Blender<R> level_blender(const Block<R>& block, int& width);

template <class R>
class Sampler {
 public:
  // Gives the derivatives of order low to nu.
  Sampler(const Plan& plan, const Buffers& buffers, int low, int nu);

  // Calls f(channel, jets) for each channel: slot s of point i is jets[s * kBlock + i]. With
  // `direct`, values go straight there, channels `pitch` apart; the block must fill its vectors.
  template <class F>
  INTERPOL_INLINE void each_channel(const F& f, R* direct = nullptr, i64 pitch = 0) {
    const Plan& plan = block.plan;
    const i64 image = image_offset(plan, block.buffers, block.range.row);
    if (!direct) pitch = i64(slots_) * kBlock<R>;
    for (i64 next = 0; next < plan.channels;) {
      // The last vector of channels overlaps the one before it.
      const i64 first = std::min(next, plan.channels - width_);
      R* out = direct ? direct + first * pitch : jets_[0];
      sample(element(block.buffers.image, plan.image.type, image + first * plan.image.channel), out,
             pitch);
      for (; next < first + width_; ++next) f(next, out + (next - first) * pitch);
    }
  }

  Block<R> block;

 private:
  void sample(const char* image, R* out, i64 pitch);
  void add_side(const Block<R>& side, const char* image, R* out, i64 pitch);
  void mend_edges(const char* image, R* jets);
  void mend_point(const char* image, int i, R* jets);

  const int first_slot_, slots_;
  const std::vector<int> orders_;
  int width_ = 1;
  Blender<R> blender_;
  Rows<R> jets_;  // of the block, and then of a side
  ScalarPoint<R> point_;
  std::vector<int> flat_slots_;  // derivatives beyond the degree, which are 0 even beside a NaN
};

}  // namespace interpol
