// A fused pass along one axis of a few lines, too few to repay preparing its table.
#pragma once

#include <vector>

#include "fused.h"
#include "runtime/pack.h"
#include "runtime/runtime.h"

namespace interpol {

// Some lines share each reading of a row's taps. Taps is their number, or 0 for any.
template <int Taps, class R>
void gather_lines(const Fused& p, const R* source, R* target) {
  constexpr i64 kRows = 1024;
  const FusedAxis axis = p.axis[2];
  const i64 taps = Taps ? Taps : axis.taps;
  Tasks tasks((axis.to + kRows - 1) / kRows, double(p.images) * double(axis.to * taps));
  on_threads(tasks.threads, [&](int) {
    tasks.drain([&](i64 task) {
      const i64 first = task * kRows, count = std::min(kRows, axis.to - first);
      for (i64 line = 0; line < p.images; line += 4) {
        with_int<1, 4>(int(p.images - line), [&](auto many) {
          constexpr int kLines = decltype(many)::value;
          const R* from[kLines];
          repeat<kLines>(
              0, [&](int n) INTERPOL_LAMBDA { from[n] = source + offset_of(p.outer, line + n); });
          const i64 *index = axis.index + first * taps, pitch = axis.to;
          const R* weight = static_cast<const R*>(axis.weight) + first * taps;
          R* to = target + line * pitch + first;
          for (const R* end = to + count; to < end; ++to, index += taps, weight += taps) {
            R sums[kLines] = {};
            repeat<Taps>(int(taps), [&](int t) INTERPOL_LAMBDA {
              if (index[t] < 0) return;
              repeat<kLines>(
                  0, [&](int n) INTERPOL_LAMBDA { sums[n] += weight[t] * from[n][index[t]]; });
            });
            repeat<kLines>(0, [&](int n) INTERPOL_LAMBDA { to[n * pitch] = sums[n]; });
          }
        });
      }
    });
  });
}

// The adjoint, with no sorting.
template <class R, class S, class T>
void spread_lines(const Fused& p, const S* source, T* target) {
  const FusedAxis axis = p.axis[2];
  const i64 inner = p.inner, width = axis.to * inner;
  Tasks tasks(p.images, double(p.images * inner) * double(axis.from * axis.taps));
  on_threads(tasks.threads, [&](int) {
    std::vector<R> wide(std::is_same_v<T, R> ? 0 : width);
    tasks.drain([&](i64 image) {
      const S* from = source + offset_of(p.outer, image);
      R* sums = wide.empty() ? reinterpret_cast<R*>(target) + image * width : wide.data();
      std::fill_n(sums, width, R(0));
      const R* weight = static_cast<const R*>(axis.weight);
      for (i64 c = 0; c < inner; ++c) {
        for (i64 row = 0, e = 0; row < axis.from; ++row) {
          const R value = widen(from[row * inner + c]);
          for (const i64 end = e + axis.taps; e < end; ++e) {
            if (axis.index[e] >= 0) sums[axis.index[e] * inner + c] += weight[e] * value;
          }
        }
      }
      if (!wide.empty()) convert(target + image * width, sums, width);
    });
  });
}

}  // namespace interpol
