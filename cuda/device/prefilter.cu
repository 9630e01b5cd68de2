// The prefilter along one axis, a thread to a line or to a segment of one.
#include "../common/filter.h"
#include "kernel.h"

namespace interpol {

struct FilterParams {
  Filter filter;
  const void* table;  // null for the one in `own_table`
  const void* source;
  void* target;  // It may be the source, except for filter_segments.
  int segment;
  double own_table[384];  // holds the type of the arithmetic
};

template <class R>
INTERPOL_INLINE const R* table_of(const FilterParams& params) {
  return static_cast<const R*>(params.table ? params.table : params.own_table);
}

// Samples loaded together. The compiler will not move a load above a store that may alias it.
constexpr int kAhead = 16;

// Calls use(i, load(i)) for i from 0 to count - 1, in order.
template <class R, class Index, class Load, class Use>
INTERPOL_INLINE void stream(Index count, const Load& load, const Use& use) {
  INTERPOL_ROLLED
  for (Index i = 0; i < count; i += kAhead) {
    R samples[kAhead];
    repeat<kAhead>(0, [&](int j) { samples[j] = i + j < count ? load(i + j) : R(0); });
    repeat<kAhead>(0, [&](int j) {
      if (i + j < count) use(i + j, samples[j]);
    });
  }
}

// Few long lines are cut into segments. A recursion forgets its start within the horizon, so each
// thread begins that far before its segment, and ends that far after it. filter_ends must follow.
template <class R, class Index, int Poles>
INTERPOL_KERNEL filter_segments(INTERPOL_BY_VALUE FilterParams params) {
  const Filter& filter = params.filter;
  const Index n = Index(filter.size), inner = Index(filter.inner), horizon = Index(filter.rows / 2);
  const Index segments = (n - 1) / params.segment + 1;
  grid_stride(Index(filter.outer) * segments * inner, [&](Index item) {
    const Index start = item / (segments * inner) * n * inner + item % inner;
    const Index first = item / inner % segments * params.segment;
    const Index end = lesser(first + params.segment, n), lead = greater(first - horizon, Index(0));
    const R* source = static_cast<const R*>(params.source) + start;
    R* target = static_cast<R*>(params.target) + start;
    Recursion<Poles, R> forward, backward, impulse;
    forward.start(filter, true), backward.start(filter, false), impulse.start(filter, false);
    // Beyond the segment, the forward results are not stored. They add up to the state in which
    // the backward recursion arrives, each weighted by that recursion's response to an impulse.
    stream<R>(
        lesser(end + horizon, n) - lead, [&](Index i) { return source[(lead + i) * inner]; },
        [&](Index i, R sample) {
          const R result = forward.step(sample);
          if (lead + i >= end) {
            impulse.step(R(lead + i == end));
            repeat<Poles>(0, [&](int j) { backward.past[j] += impulse.past[j] * result; });
          } else if (lead + i >= first) {
            target[(lead + i) * inner] = result;
          }
        });
    const auto at = [&](Index i) -> R& { return target[(end - 1 - i) * inner]; };
    stream<R>(end - first, at, [&](Index i, R sample) { at(i) = backward.step(sample); });
  });
}

template <class R, class Index, int Poles>
INTERPOL_KERNEL filter_ends(INTERPOL_BY_VALUE FilterParams params) {
  const Filter& filter = params.filter;
  const Index n = Index(filter.size), inner = Index(filter.inner);
  grid_stride(Index(filter.outer) * inner, [&](Index line) {
    R* target = static_cast<R*>(params.target) + (line / inner * n * inner + line % inner);
    mend_ends<Poles, R, R>(filter, table_of<R>(params),
                           [&](i64 i) -> R& { return target[Index(i) * inner]; });
  });
}

// Lines lie side by side, so a warp's samples are adjacent as they are.
template <class R, class Index, int Poles>
INTERPOL_KERNEL filter_columns(INTERPOL_BY_VALUE FilterParams params) {
  const Filter& filter = params.filter;
  const Index n = Index(filter.size), inner = Index(filter.inner);
  grid_stride(Index(filter.outer) * inner, [&](Index line) {
    const Index start = line / inner * n * inner + line % inner;
    R* target = static_cast<R*>(params.target) + start;
    const auto sweep = [&](const R* from, bool forward) {
      const auto at = [&](Index i) { return (forward ? i : n - 1 - i) * inner; };
      Recursion<Poles, R> recursion;
      recursion.start(filter, forward);
      stream<R>(
          n, [&](Index i) { return from[at(i)]; },
          [&](Index i, R sample) { target[at(i)] = recursion.step(sample); });
    };
    sweep(static_cast<const R*>(params.source) + start, true);
    sweep(target, false);
    mend_ends<Poles, R, R>(filter, table_of<R>(params),
                           [&](i64 i) -> R& { return target[Index(i) * inner]; });
  });
}

// A window in shared memory onto a block's lines. A plane is Inner interleaved lines, so its part
// of the window is one run of the tensor. All the block's threads must move the window together.
template <class R, class Index, int Inner>
struct Window {
  static constexpr int kPlanes = kThreads / Inner, kLength = 32, kRun = kLength * Inner;
  // The padding gives each thread a bank of its own.
  static constexpr int kPitch = kRun + Inner;
  // Threads beyond the last whole plane work on a spare one.
  static constexpr int kSize = (kThreads + Inner - 1) / Inner * kPitch;

  R* cache;
  const R* source;
  R* target;
  Index n, planes;
  Index first = -1;  // the sample at which the window starts

  // Sample i of this thread's line.
  INTERPOL_INLINE R& operator()(Index i) {
    const Index wanted = i / kLength * kLength;
    if (wanted != first) move_to(wanted);
    const int plane = threadIdx.x / Inner, line = threadIdx.x % Inner;
    return cache[plane * kPitch + int(i - first) * Inner + line];
  }

  // Writes the window back, and loads another unless `wanted` is -1. A thread stores and loads
  // the same cells, so neither needs a barrier against the other.
  INTERPOL_INLINE void move_to(Index wanted) {
    __syncthreads();
    if (first >= 0) each_cell([&](R& cell, Index at) { target[at] = cell; });
    first = wanted;
    if (first >= 0) each_cell([&](R& cell, Index at) { cell = source[at]; });
    __syncthreads();
  }

  template <class F>
  INTERPOL_INLINE void each_cell(const F& f) const {
    const Index left = (n - first) * Inner;
    _Pragma("unroll 8") for (int j = 0; j < kLength; ++j) {
      const int cell = j * kThreads + threadIdx.x, plane = cell / kRun, within = cell % kRun;
      if (plane < planes && within < left)
        f(cache[plane * kPitch + within], (plane * n + first) * Inner + within);
    }
  }
};

// Few lines lie side by side, so they pass through a window that is read and written in runs.
template <class R, class Index, int Poles, int Inner>
INTERPOL_KERNEL filter_rows(INTERPOL_BY_VALUE FilterParams params) {
  using Lines = Window<R, Index, Inner>;
  __shared__ R cache[Lines::kSize];
  const Filter& filter = params.filter;
  const Index n = Index(filter.size), outer = Index(filter.outer);
  const Index stride = Index(gridDim.x) * Lines::kPlanes;
  for (Index plane = Index(blockIdx.x) * Lines::kPlanes; plane < outer; plane += stride) {
    const Index start = plane * n * Inner;
    Lines at{cache, static_cast<const R*>(params.source) + start,
             static_cast<R*>(params.target) + start, n,
             lesser(outer - plane, Index(Lines::kPlanes))};
    INTERPOL_ROLLED
    for (int pass = 0; pass < 2; ++pass) {
      Recursion<Poles, R> recursion;
      recursion.start(filter, pass == 0);
      INTERPOL_ROLLED
      for (Index i = 0; i < n; ++i) {
        R& sample = at(pass == 0 ? i : n - 1 - i);
        sample = recursion.step(sample);
      }
      at.source = at.target;
    }
    mend_ends<Poles, R, R>(filter, table_of<R>(params), [&](i64 i) -> R& { return at(Index(i)); });
    at.move_to(-1);
  }
}

}  // namespace interpol
