// The prefilter along one axis: tiles of lines are copied into cache, one line a lane, filtered
// there with common/filter.h, and copied out. The output may be the input.
#include <memory>

#include "common/filter.h"
#include "runtime/runtime.h"
#include "runtime/simd.h"

namespace interpol {
namespace {

// Vectors filtered together, to hide the latency of each step.
constexpr int kChains = 4;
constexpr i64 kTileBytes = 128 << 10;

// The recursions decay through denormal numbers over an empty background, and those are slow.
struct FlushDenormals {
#if defined(__SSE2__)
  const unsigned saved = _mm_getcsr();
  FlushDenormals() { _mm_setcsr(saved | _MM_FLUSH_ZERO_ON); }
  ~FlushDenormals() { _mm_setcsr(saved); }
#endif
};

// Filters Chains adjacent values of type V, whose lines are `stride` apart.
template <int Poles, int Chains, class R, class V>
void filter_lines(const Filter& filter, const R* table, const V* in, V* out, i64 stride) {
  const i64 n = filter.size;
  Recursion<Poles, R, V> chain[Chains];
  repeat<Chains>(0, [&](int c) INTERPOL_LAMBDA { chain[c].start(filter, true); });
  for (i64 i = 0; i < n; ++i) {
    repeat<Chains>(
        0, [&](int c) INTERPOL_LAMBDA { out[i * stride + c] = chain[c].step(in[i * stride + c]); });
  }
  repeat<Chains>(0, [&](int c) INTERPOL_LAMBDA { chain[c].start(filter, false); });
  for (i64 i = n - 1; i >= 0; --i) {
    repeat<Chains>(0, [&](int c) INTERPOL_LAMBDA {
      out[i * stride + c] = chain[c].step(out[i * stride + c]);
    });
  }
  for (int c = 0; c < Chains; ++c) {
    mend_ends<Poles, R, V>(filter, table,
                           [&](i64 i) INTERPOL_LAMBDA -> V& { return out[i * stride + c]; });
  }
}

i64 line_offset(const Filter& filter, i64 line) {
  return line / filter.inner * filter.size * filter.inner + line % filter.inner;
}

// A tile is a row of strips, each (size, kStrip) and contiguous.
template <class R>
constexpr int kStrip = kChains * kLanes<R>;

// Copies lines [first, first + count) of the tensor into the tile, or back.
template <bool In, class R>
void copy_tile(const Filter& filter, i64 first, i64 count, R* tensor, R* tile) {
  constexpr int L = kLanes<R>, S = kStrip<R>;
  const i64 n = filter.size, inner = filter.inner;
  const auto move = [](R* outer, R* cached, auto length) INTERPOL_LAMBDA {
    memcpy(In ? cached : outer, In ? outer : cached, decltype(length)::value * sizeof(R));
  };
  for (i64 j = 0; j < count;) {
    R *line = tensor + line_offset(filter, first + j), *cached = tile + j / S * S * n + j % S;
    const i64 adjacent = std::min(inner - (first + j) % inner, count - j);
    if (j % S == 0 && adjacent >= S) {
      for (i64 i = 0; i < n; ++i) {
        for (i64 s = 0; s < adjacent / S; ++s)
          move(line + i * inner + s * S, cached + (s * n + i) * S, Int<S>{});
      }
      j += adjacent / S * S;
    } else if (j % L == 0 && adjacent >= L) {
      for (i64 i = 0; i < n; ++i) move(line + i * inner, cached + i * S, Int<L>{});
      j += L;
    } else if (inner == 1 && j + L <= count) {
      i64 i = 0;
      for (; i + 4 <= n; i += 4) {
        const auto at = [&](int l) INTERPOL_LAMBDA { return line + l * n + i; };
        Vec<R> columns[4];
        if (In) load_columns<4, R>(at, columns);
        repeat<4>(0, [&](int t) INTERPOL_LAMBDA {
          move(reinterpret_cast<R*>(columns + t), cached + (i + t) * S, Int<L>{});
        });
        if (!In) store_columns<R>(at, columns);
      }
      for (; i < n; ++i) {
        for (int l = 0; l < L; ++l) move(line + l * n + i, cached + i * S + l, Int<1>{});
      }
      j += L;
    } else {
      for (i64 i = 0; i < n; ++i) move(line + i * inner, cached + i * S, Int<1>{});
      j += 1;
    }
  }
}

template <int Poles, class R>
void prefilter(const Filter& filter, const R* table, R* in, R* out) {
  constexpr int S = kStrip<R>;
  const i64 n = filter.size, lines = filter.outer * filter.inner;
  const double cost = 4.0 * Poles * double(n) * double(lines);
  if (in != out) prepare_output(out, n * lines * sizeof(R));
  if (lines < S) {
    // A tile would be larger than the tensor.
    Tasks tasks(lines, cost);
    return on_threads(tasks.threads, [&](int) {
      [[maybe_unused]] const FlushDenormals flush;
      tasks.drain([&](i64 line) {
        const i64 at = line_offset(filter, line);
        filter_lines<Poles, 1>(filter, table, in + at, out + at, filter.inner);
      });
    });
  }
  // A wide tile reads long runs of memory when lines are adjacent. Tiles then keep to one plane.
  const bool planes = filter.inner >= S;
  const i64 span = planes ? filter.inner : lines;
  const i64 strips =
      planes ? std::clamp<i64>(kTileBytes / (n * S * sizeof(R)), 1, (span + S - 1) / S) : 1;
  const i64 width = strips * S, per_span = (span + width - 1) / width;
  Tasks tasks(per_span * (lines / span), cost);
  on_threads(tasks.threads, [&](int) {
    [[maybe_unused]] const FlushDenormals flush;
    const std::unique_ptr<Vec<R>[]> tile(new Vec<R>[strips * n * kChains]());
    tasks.drain([&](i64 task) {
      const i64 start = task % per_span * width, first = task / per_span * span + start;
      const i64 count = std::min(width, span - start);
      copy_tile<true>(filter, first, count, in, reinterpret_cast<R*>(tile.get()));
      for (i64 s = 0; s * S < count; ++s) {
        Vec<R>* strip = tile.get() + s * n * kChains;
        filter_lines<Poles, kChains>(filter, table, strip, strip, kChains);
      }
      copy_tile<false>(filter, first, count, out, reinterpret_cast<R*>(tile.get()));
    });
  });
}

}  // namespace

INTERPOL_EXPORT int interpol_prefilter(const Filter* filter, const void* table, void* in,
                                       void* out) {
  return guarded(filter->real, [&](auto real) {
    using R = decltype(real);
    with_int<1, kMaxPoles>(int(filter->poles), [&](auto poles) {
      prefilter<poles>(*filter, static_cast<const R*>(table), static_cast<R*>(in),
                       static_cast<R*>(out));
    });
  });
}

}  // namespace interpol
