// What the gather loops for floats and those for integers share.
#pragma once

#include "sampler.h"
#include "windows.h"

namespace interpol {

template <class R, int D, int Nu>
INTERPOL_INLINE void store_jet(R* out, const Jet<Vec<R>, D, Nu>& jet) {
  static_for<jet_size(D, Nu)>(
      [&](int slot) INTERPOL_LAMBDA { store(out + slot * kBlock<R>, jet.slot[slot]); });
}

// One point a lane, one load a tap: any strides, storage and orders.
template <class R, class S, int D, int N, int Nu>
__attribute__((noinline)) void blend_taps(const Block<R>& block, const void* image, R* out, i64) {
  const Window window = block.window;
  for_groups<D, N>(block, window, static_cast<const S*>(image),
                   [&](const Group<R>& group, int i) INTERPOL_LAMBDA {
                     const auto leaf = [&](const S* at) INTERPOL_LAMBDA {
                       return Jet<Vec<R>, 0, Nu>{load_lanes<R>(
                           [&](int l) INTERPOL_LAMBDA { return at + group.offset[l]; })};
                     };
                     store_jet(out + i, blend<Vec<R>, D, Nu>(WindowTaps<R, N>{window, group},
                                                             static_cast<const S*>(image), leaf));
                   });
}

// A row that is shorter than its load brings `extra` elements, which are dropped. That is much
// faster than a masked load, but must not happen at the very end of the image.
template <class R>
INTERPOL_INLINE bool reads_past_image(const Block<R>& block, int extra) {
  using Offsets = Vec<i64>;
  const i64 last = block.window.last - extra;
  Offsets room{};
  each_bit(block.live, [&](int g) INTERPOL_LAMBDA {
    repeat<kLanes<R> / kLanes<i64>>(0, [&](int k) INTERPOL_LAMBDA {
      room |= last - load<Offsets>(block.group[g].offset + k * kLanes<i64>);
    });
  });
  bool past = false;
  repeat<kLanes<i64>>(0, [&](int l) INTERPOL_LAMBDA { past |= room[l] < 0; });
  return past;
}

}  // namespace interpol
