// Moves a range of points between a strided tensor of any floating type and dense buffers,
// one buffer a component. Strides and types stop here, so the loops beyond need not know them.
#pragma once

#include "../common/plan.h"
#include "runtime.h"
#include "simd.h"

namespace interpol {

// Consecutive points of one row.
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

// The layout of a contiguous (rows, points, components) tensor.
inline Layout dense_layout(const Plan& plan, i64 components, i64 type) {
  return {
      {1, {plan.rows}, {plan.points * components}}, {1, {plan.points}, {components}}, 0, 1, type};
}

}  // namespace interpol
