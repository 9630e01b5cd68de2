// Moves a range of points between a strided tensor of any type and dense buffers,
// one buffer a component. Strides and types stop here, so the loops beyond need not know them.
#pragma once

#include "common/plan.h"
#include "runtime/runtime.h"
#include "runtime/simd.h"

namespace interpol {

// A block of points is this many vectors.
constexpr int kGroups = 32;
template <class R>
constexpr int kBlock = kGroups * kLanes<R>;

// Consecutive points of one row, at most a block of them.
struct Range {
  i64 row, first;
  int count;
};

// Cuts a range where the walk's last dimension ends. Calls f(place in range, length, flat index).
template <class F>
INTERPOL_INLINE void for_runs(const Walk& walk, const Range& range, const F& f) {
  const i64 size = walk.size[walk.ndim - 1];
  i64 left = walk.ndim == 1 ? range.count : size - range.first % size;
  for (int done = 0; done < range.count; left = size) {
    const int length = int(std::min<i64>(left, range.count - done));
    f(done, length, range.first + done);
    done += length;
  }
}

// Calls f(place in range, length, address, stride) for each run of equally spaced points.
template <class S, class F>
INTERPOL_INLINE void for_strided(const Layout& layout, const void* data, const Range& range,
                                 i64 channel, const F& f) {
  S* base = static_cast<S*>(const_cast<void*>(data)) + offset_of(layout.rows, range.row) +
            channel * layout.channel;
  const Walk& walk = layout.points;
  const i64 last = walk.ndim - 1;
  // Runs can be a few points long, so they are counted off, with a division only after a plane.
  i64 offset = 0, left = 0;
  for_runs(walk, range, [&](int at, int length, i64 flat) INTERPOL_LAMBDA {
    if (left > 0) {
      offset += walk.stride[last - 1], --left;
    } else {
      offset = offset_of(walk, flat);
      if (at > 0) left = walk.size[last - 1] - 1 - flat / walk.size[last] % walk.size[last - 1];
    }
    f(at, length, base + offset, walk.stride[last]);
  });
}

// Lists the address of each point's first channel.
template <class S>
void list_points(const Layout& layout, const void* data, const Range& range, S** to) {
  for_strided<S>(layout, data, range, 0,
                 [&](int at, int length, S* first, i64 stride) INTERPOL_LAMBDA {
                   for (int i = 0; i < length; ++i) to[at + i] = first + i * stride;
                 });
}

template <class R>
void read_points(const Layout& layout, const void* data, const Range& range, i64 channel,
                 int components, R* const* to);

template <class R>
void write_points(const Layout& layout, void* data, const Range& range, i64 channel, int components,
                  const R* const* from);

// Adds each run of `samples` points to its element of a contiguous tensor of type R.
template <class R>
void sum_points(const Layout& layout, void* data, const Range& range, i64 samples, i64 channel,
                int components, const R* const* from);

inline bool is_dense(const Walk& walk) { return walk.ndim == 1 && walk.stride[0] == 1; }

// The layout of a contiguous (rows, points, components) tensor.
inline Layout dense_layout(const Plan& plan, i64 components, i64 type) {
  return {
      {1, {plan.rows}, {plan.points * components}}, {1, {plan.points}, {components}}, 0, 1, type};
}

}  // namespace interpol
