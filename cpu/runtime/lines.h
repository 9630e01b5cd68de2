// Moves a block of channels between a strided tensor and lines: one cache line for each pixel.
#pragma once

#include <algorithm>
#include <memory>

#include "runtime/pack.h"
#include "runtime/runtime.h"

namespace interpol {

template <class R>
constexpr int kLine = 64 / sizeof(R);
template <class R>
constexpr int kParts = kLine<R> / kLanes<R>;
template <class R>
using Line = Pack<R, kParts<R>>;

// Both transpositions work in fours, so an array of lines needs this many more.
constexpr i64 kSpareLines = 3;

template <class R, class S>
INTERPOL_INLINE Line<R> load_line(const S* from) {
  return Line<R>::of([&](int k) INTERPOL_LAMBDA { return load_as<R>(from + k * kLanes<R>); });
}

template <class R>
INTERPOL_INLINE R lane_of(const Line<R>& line, int c) {
  return load<R>(reinterpret_cast<const R*>(&line) + c);
}

// Lines that each start a cache line.
template <class R>
class Tile {
 public:
  explicit Tile(i64 pixels)
      : bytes_((pixels + kSpareLines) * sizeof(Line<R>)),
        memory_(new char[bytes_ + sizeof(Line<R>)]) {
    lines = reinterpret_cast<Line<R>*>(memory_.get() + -uintptr_t(memory_.get()) % sizeof(Line<R>));
    prepare_output(lines, bytes_);
  }
  void clear() { memset(lines, 0, bytes_); }

  Line<R>* lines;

 private:
  i64 bytes_;
  std::unique_ptr<char[]> memory_;
};

template <class R>
class Transposer {
 public:
  // Pixels are `step` apart and channels `pitch`. Lanes beyond `channels` repeat the last.
  template <class S>
  __attribute__((noinline)) void to_lines(Line<R>* to, const S* from, i64 count, i64 step,
                                          i64 pitch, int channels) {
    if (pitch == 1 && channels == kLine<R>) {
      for (i64 i = 0; i < count; ++i) to[i] = load_line<R>(from + i * step);
      return;
    }
    for (i64 first = 0; first < count; first += kChunk) {
      const i64 n = std::min(kChunk, count - first);
      const R* rows[kLine<R>];
      for (int c = 0; c < channels; ++c) {
        const S* row = from + c * pitch + first * step;
        rows[c] = staged_[c];
        if (step != 1) {
          for (i64 i = 0; i < n; ++i) staged_[c][i] = widen(row[i * step]);
        } else if (std::is_same_v<S, R> && n % 4 == 0) {
          rows[c] = reinterpret_cast<const R*>(row);
        } else {
          convert(staged_[c], row, n);
        }
      }
      std::fill(rows + channels, rows + kLine<R>, rows[channels - 1]);
      interleave(to + first, rows, n);
    }
  }

  // To contiguous channels of `count` pixels. Whole runs are much faster to write than pieces.
  template <class S>
  __attribute__((noinline)) void from_lines(S* to, const Line<R>* from, i64 count, int channels) {
    for (i64 first = 0; first < count; first += kChunk) {
      const i64 n = std::min(kChunk, count - first);
      separate(from + first, n, channels);
      for (int c = 0; c < channels; ++c) convert(to + c * count + first, staged_[c], n);
    }
  }

  // From one row for each lane. It reads and writes up to the next multiple of four.
  static __attribute__((noinline)) void interleave(Line<R>* to, const R* const* rows, i64 count) {
    for (int k = 0; k < kParts<R>; ++k, rows += kLanes<R>) {
      const R* mine[kLanes<R>];
      std::copy_n(rows, kLanes<R>, mine);
      for (i64 i = 0; i < count; i += 4) {
        Vec<R> columns[4];
        load_columns<4, R>([&](int l) INTERPOL_LAMBDA { return mine[l] + i; }, columns);
        repeat<4>(0, [&](int t) INTERPOL_LAMBDA { to[i + t].part[k] = columns[t]; });
      }
    }
  }

 private:
  static constexpr i64 kChunk = 208;  // A power of two would put all channels in one cache set.

  __attribute__((noinline)) void separate(const Line<R>* from, i64 count, int channels) {
    for (int k = 0; k * kLanes<R> < channels; ++k) {
      for (i64 i = 0; i < count; i += 4) {
        const Vec<R> columns[4] = {from[i].part[k], from[i + 1].part[k], from[i + 2].part[k],
                                   from[i + 3].part[k]};
        store_columns<R>([&](int l) INTERPOL_LAMBDA { return staged_[k * kLanes<R> + l] + i; },
                         columns);
      }
    }
  }

  alignas(64) R staged_[kLine<R>][kChunk] = {};
};

}  // namespace interpol
