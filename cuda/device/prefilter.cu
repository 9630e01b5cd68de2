// The prefilter along one axis, a thread to a line. The target may be the source.
#include "../common/filter.h"
#include "kernel.h"

namespace interpol {

struct FilterParams {
  Filter filter;
  const void* table;
  const void* source;
  void* target;
};

// Lines lie side by side, so a warp's samples are adjacent as they are.
template <class R, class Index, int Poles>
INTERPOL_KERNEL filter_columns(INTERPOL_BY_VALUE FilterParams params) {
  // Samples loaded together. The compiler will not move a load above a store that may alias it.
  constexpr int kAhead = 16;
  const Filter& filter = params.filter;
  const Index n = Index(filter.size), inner = Index(filter.inner);
  grid_stride(Index(filter.outer) * inner, [&](Index line) {
    const Index start = line / inner * n * inner + line % inner;
    R* target = static_cast<R*>(params.target) + start;
    const auto sweep = [&](const R* from, bool forward) {
      const auto at = [&](Index i) { return (forward ? i : n - 1 - i) * inner; };
      Recursion<Poles, R> recursion;
      recursion.start(filter, forward);
      INTERPOL_ROLLED
      for (Index i = 0; i < n; i += kAhead) {
        R samples[kAhead];
        repeat<kAhead>(0, [&](int j) { samples[j] = i + j < n ? from[at(i + j)] : R(0); });
        repeat<kAhead>(0, [&](int j) {
          if (i + j < n) target[at(i + j)] = recursion.step(samples[j]);
        });
      }
    };
    sweep(static_cast<const R*>(params.source) + start, true);
    sweep(target, false);
    mend_ends<Poles, R, R>(filter, static_cast<const R*>(params.table),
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
    mend_ends<Poles, R, R>(filter, static_cast<const R*>(params.table),
                           [&](i64 i) -> R& { return at(Index(i)); });
    at.move_to(-1);
  }
}

}  // namespace interpol
