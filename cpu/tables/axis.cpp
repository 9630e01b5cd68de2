// A table along one axis. A vector holds adjacent elements of a row where rows are long, and one
// element of each of several lines where they are short.
#include "axis.h"

#include <memory>

#include "runtime/pack.h"
#include "runtime/runtime.h"

namespace interpol {
namespace {

constexpr i64 kTaskElements = 1 << 14;

template <class R, class S, class T>
class Applier {
 public:
  static constexpr int L = kLanes<R>, kLines = 2 * L;

  explicit Applier(const AxisPass<R>& pass) : pass_(pass) {}

  // Rows of a vector or more.
  void long_rows(i64 line, i64 first, i64 end) const {
    const TableRows<R> rows = pass_.table;
    const i64 inner = pass_.inner;
    const S* source = source_line(line);
    for (i64 row = first; row < end; ++row) {
      T* out = target_line(line) + row * inner;
      const auto run = [&](i64 at, auto count) INTERPOL_LAMBDA {
        using P = Pack<R, decltype(count)::value>;
        const P sum = rows.template sum<P>(row, [&](i64 i) INTERPOL_LAMBDA {
          return P::of([&](int k)
                           INTERPOL_LAMBDA { return load_as<R>(source + i * inner + at + k * L); });
        });
        repeat<decltype(count)::value>(
            0, [&](int k) INTERPOL_LAMBDA { store_as(out + at + k * L, sum.part[k]); });
      };
      i64 at = 0;
      for (; at + 4 * L <= inner; at += 4 * L) run(at, Int<4>{});
      for (; at < inner; at += L) run(std::min(at, inner - L), Int<1>{});
    }
  }

  // Short rows, of too few lines to fill the lanes.
  void one_line(i64 line, i64 first, i64 end) const {
    const TableRows<R> rows = pass_.table;
    const i64 inner = pass_.inner;
    const S* source = source_line(line);
    T* out = target_line(line) + first * inner;
    for (i64 row = first; row < end; ++row) {
      for (i64 c = 0; c < inner; ++c) {
        put(*out++, rows.template sum<R>(row, [&](i64 i) INTERPOL_LAMBDA {
          return R(widen(source[i * inner + c]));
        }));
      }
    }
  }

  // Short rows, of kLines lines from `line` on. Writes the lines from `line + skip` on.
  void many_lines(i64 line, int skip) {
    const i64 inner = pass_.inner, width = pass_.table.size * inner;
    const S* source = source_line(line);
    // Transposing pays only if most of the source is read.
    if (pass_.entries() < pass_.table.size * 3 / 4) {
      return sum_lines(line, skip, [&](i64 at) INTERPOL_LAMBDA {
        return Lines::of([&](int k) INTERPOL_LAMBDA {
          return load_lanes<R>([&](int l)
                                   INTERPOL_LAMBDA { return source + at + (k * L + l) * width; });
        });
      });
    }
    if (!tile_) tile_.reset(new Lines[width + 3]);
    for (i64 first = 0; first < width; first += kChunk)
      transpose_in(source + first, width, std::min(kChunk, width - first), &tile_[first]);
    const Lines* tile = tile_.get();
    sum_lines(line, skip, [tile](i64 at) INTERPOL_LAMBDA { return tile[at]; });
  }

 private:
  using Lines = Pack<R, 2>;
  static constexpr i64 kChunk = 96;

  const S* source_line(i64 line) const {
    return static_cast<const S*>(pass_.source) + line * pass_.table.size * pass_.inner;
  }
  T* target_line(i64 line) const {
    return static_cast<T*>(pass_.target) + line * pass_.rows * pass_.inner;
  }

  void transpose_in(const S* source, i64 width, i64 count, Lines* tile) {
    const R* lines = staged_[0];
    i64 pitch = kChunk;
    if (std::is_same_v<S, R> && count % 4 == 0) {
      lines = reinterpret_cast<const R*>(source), pitch = width;
    } else {
      for (int l = 0; l < kLines; ++l) convert(staged_[l], source + l * width, count);
    }
    for (int k = 0; k < 2; ++k, lines += L * pitch) {
      for (i64 i = 0; i < count; i += 4) {
        Vec<R> columns[4];
        load_columns<4, R>([&](int l) INTERPOL_LAMBDA { return lines + l * pitch + i; }, columns);
        repeat<4>(0, [&](int t) INTERPOL_LAMBDA { tile[i + t].part[k] = columns[t]; });
      }
    }
  }

  // Goes through a buffer, because whole runs of each line are much faster to write than pieces.
  void transpose_out(const Lines* sums, i64 count, T* target, i64 width, int skip) {
    for (int k = 0; k < 2; ++k) {
      for (i64 i = 0; i < count; i += 4) {
        const Vec<R> columns[4] = {sums[i].part[k], sums[i + 1].part[k], sums[i + 2].part[k],
                                   sums[i + 3].part[k]};
        store_columns<R>([&](int l) INTERPOL_LAMBDA { return staged_[k * L + l] + i; }, columns);
      }
    }
    for (int l = skip; l < kLines; ++l) convert(target + l * width, staged_[l], count);
  }

  template <class Load>
  INTERPOL_INLINE void sum_lines(i64 line, int skip, const Load& load) {
    const TableRows<R> rows = pass_.table;
    const i64 inner = pass_.inner, width = pass_.rows * inner;
    i64 row = 0, c = 0;
    for (i64 first = 0; first < width; first += kChunk) {
      const i64 count = std::min(kChunk, width - first);
      for (i64 k = 0; k < count; ++k) {
        sums_[k] = rows.template sum<Lines>(
            row, [&](i64 i) INTERPOL_LAMBDA { return load(i * inner + c); });
        if (++c == inner) c = 0, ++row;
      }
      transpose_out(sums_, count, target_line(line) + first, width, skip);
    }
  }

  const AxisPass<R> pass_;
  std::unique_ptr<Lines[]> tile_;
  Lines sums_[kChunk] = {};
  R staged_[kLines][kChunk] = {};
};

template <class R, class S, class T>
void apply(const AxisPass<R>& pass) {
  constexpr int kLines = Applier<R, S, T>::kLines;
  const double cost = double(pass.outer * pass.inner) * double(pass.entries() + pass.rows) / 2;
  const bool short_rows = pass.inner < kLanes<R>, across = short_rows && pass.outer >= kLines;
  const i64 step = across ? kLines : kTaskElements / pass.inner + 1;
  const i64 per_line = ((across ? pass.outer : pass.rows) + step - 1) / step;
  Tasks tasks(per_line * (across ? 1 : pass.outer), cost);
  on_threads(tasks.threads, [&](int) {
    Applier<R, S, T> applier(pass);
    tasks.drain([&](i64 task) {
      const i64 line = task / per_line, first = task % per_line * step;
      if (across) {
        // The last lines overlap those before them.
        const i64 from = std::min(first, pass.outer - kLines);
        applier.many_lines(from, int(first - from));
      } else if (short_rows) {
        applier.one_line(line, first, std::min(first + step, pass.rows));
      } else {
        applier.long_rows(line, first, std::min(first + step, pass.rows));
      }
    });
  });
}

template <class R>
INTERPOL_INLINE double dot(const R* a, const R* b, i64 count) {
  double total = 0;
  i64 i = 0;
  while (i + kLanes<R> <= count) {
    Vec<R> sum{};
    for (i64 left = kLongSum; left > 0 && i + kLanes<R> <= count; i += kLanes<R>, --left)
      sum += load<Vec<R>>(a + i) * load<Vec<R>>(b + i);
    for (int l = 0; l < kLanes<R>; ++l) total += sum[l];
  }
  for (; i < count; ++i) total += a[i] * b[i];
  return total;
}

}  // namespace

template <class R>
void apply_along_axis(const AxisPass<R>& pass) {
  prepare_output(pass.target, pass.outer * pass.rows * pass.inner * size_of(pass.target_type));
  with_pair<R>(pass.source_type, pass.target_type,
               [&](auto s, auto t) { apply<R, decltype(s), decltype(t)>(pass); });
}

// Each task owns some entries and goes through the lines in order, so threads change no bit.
template <class R>
void weight_gradient(const AxisPass<R>& pass, R* gradient) {
  constexpr i64 kEntries = 64;
  const i64 inner = pass.inner, entries = pass.entries();
  Tasks tasks((entries + kEntries - 1) / kEntries, double(pass.outer * inner) * double(entries));
  on_threads(tasks.threads, [&](int) {
    tasks.drain([&](i64 task) {
      const i64 first = task * kEntries, count = std::min(kEntries, entries - first);
      const i64* index = pass.table.index + first;
      double sums[kEntries] = {};
      i64 row[kEntries];
      for (i64 e = 0; e < count; ++e) row[e] = (first + e) / pass.table.taps;
      for (i64 line = 0; line < pass.outer; ++line) {
        const R* source = static_cast<const R*>(pass.source) + line * pass.table.size * inner;
        const R* target = static_cast<const R*>(pass.target) + line * pass.rows * inner;
        for (i64 e = 0; e < count; ++e) {
          if (index[e] >= 0)
            sums[e] += dot(source + index[e] * inner, target + row[e] * inner, inner);
        }
      }
      std::copy_n(sums, count, gradient + first);
    });
  });
}

template void apply_along_axis(const AxisPass<float>&);
template void apply_along_axis(const AxisPass<double>&);
template void weight_gradient(const AxisPass<float>&, float*);
template void weight_gradient(const AxisPass<double>&, double*);

}  // namespace interpol
