// The Tables primitive. A vector holds adjacent elements of a row where rows are long, and one
// element of each of several lines where they are short.
#include <memory>

#include "../common/table.h"
#include "bytes.h"
#include "pack.h"
#include "runtime.h"

namespace interpol {
namespace {

constexpr i64 kTaskElements = 1 << 14;

template <class R, class S, class T>
class Applier {
 public:
  static constexpr int L = kLanes<R>, kLines = 2 * L;

  Applier(const Table& table, const TableBuffers& buffers) : table_(table), buffers_(buffers) {}

  // Rows of a vector or more.
  void long_rows(i64 line, i64 first, i64 end) const {
    const TableRows<R> rows(table_, buffers_, line / table_.outer);
    const i64 inner = table_.inner;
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
    const TableRows<R> rows(table_, buffers_, line / table_.outer);
    const i64 inner = table_.inner;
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
    const i64 inner = table_.inner, width = table_.size * inner;
    const S* source = source_line(line);
    // Transposing pays only if most of the source is read.
    if (table_.entries < table_.size * 3 / 4) {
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
    return static_cast<const S*>(buffers_.source) + line * table_.size * table_.inner;
  }
  T* target_line(i64 line) const {
    return static_cast<T*>(buffers_.target) + line * table_.rows * table_.inner;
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
    const TableRows<R> rows(table_, buffers_, line / table_.outer);
    const i64 inner = table_.inner, width = table_.rows * inner;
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

  const Table table_;
  const TableBuffers buffers_;
  std::unique_ptr<Lines[]> tile_;
  Lines sums_[kChunk] = {};
  R staged_[kLines][kChunk] = {};
};

template <class R, class S, class T>
void apply(const Table& table, const TableBuffers& buffers) {
  constexpr int kLines = Applier<R, S, T>::kLines;
  const i64 lines = table.items * table.outer;
  prepare_output(buffers.target, lines * table.rows * table.inner * sizeof(T));
  const double cost = double(lines) * double(table.inner) * double(table.entries + table.rows) / 2;
  const bool short_rows = table.inner < kLanes<R>, across = short_rows && table.outer >= kLines;
  const i64 step = across ? kLines : kTaskElements / table.inner + 1;
  const i64 per_group = ((across ? table.outer : table.rows) + step - 1) / step;
  Tasks tasks(per_group * (across ? table.items : lines), cost);
  on_threads(tasks.threads, [&](int) {
    Applier<R, S, T> applier(table, buffers);
    tasks.drain([&](i64 task) {
      const i64 group = task / per_group, first = task % per_group * step;
      if (across) {
        // An item's last lines overlap those before them.
        const i64 from = std::min(first, table.outer - kLines);
        applier.many_lines(group * table.outer + from, int(first - from));
      } else if (short_rows) {
        applier.one_line(group, first, std::min(first + step, table.rows));
      } else {
        applier.long_rows(group, first, std::min(first + step, table.rows));
      }
    });
  });
}

template <class R>
INTERPOL_INLINE R dot(const R* a, const R* b, i64 count) {
  R total = 0;
  i64 i = 0;
  if (count >= kLanes<R>) {
    Vec<R> sum{};
    for (; i + kLanes<R> <= count; i += kLanes<R>) sum += load<Vec<R>>(a + i) * load<Vec<R>>(b + i);
    for (int l = 0; l < kLanes<R>; ++l) total += sum[l];
  }
  for (; i < count; ++i) total += a[i] * b[i];
  return total;
}

// Each task owns some entries and goes through the lines in order, so threads change no bit.
template <class R>
void weight_gradient(const Table& table, const TableBuffers& buffers) {
  constexpr i64 kEntries = 64;
  const i64 taps = table.entries / table.rows, per_item = (table.entries + kEntries - 1) / kEntries;
  const i64 inner = table.inner;
  Tasks tasks(table.items * per_item,
              double(table.items * table.outer) * double(inner) * double(table.entries));
  on_threads(tasks.threads, [&](int) {
    tasks.drain([&](i64 task) {
      const i64 item = task / per_item, first = task % per_item * kEntries;
      const i64 count = std::min(kEntries, table.entries - first);
      const i64* index = buffers.index + item * table.entries + first;
      double sums[kEntries] = {};
      i64 row[kEntries];
      for (i64 e = 0; e < count; ++e) row[e] = (first + e) / taps;
      for (i64 line = item * table.outer; line < (item + 1) * table.outer; ++line) {
        const R* source = static_cast<const R*>(buffers.source) + line * table.size * inner;
        const R* target = static_cast<const R*>(buffers.target) + line * table.rows * inner;
        for (i64 e = 0; e < count; ++e) {
          const bool present = u64(index[e]) < u64(table.size);
          sums[e] += present ? dot(source + index[e] * inner, target + row[e] * inner, inner)
                             : gradient_without_tap<R>(index[e]);
        }
      }
      std::copy_n(sums, count, static_cast<R*>(buffers.weight) + item * table.entries + first);
    });
  });
}

}  // namespace

// Under float32 arithmetic, source and target may also be half precision or uint8: either one,
// or both alike.
INTERPOL_EXPORT int interpol_table_apply(const Table* table, void* source, void* target, i64* index,
                                         void* weight, i64* start) {
  const TableBuffers buffers{source, target, index, weight, start};
  return guarded(table->real, [&](auto real) {
    using R = decltype(real);
    const auto narrow = [&](auto storage) {
      using S = decltype(storage);
      if (table->source_type == kF32) return apply<float, float, S>(*table, buffers);
      table->target_type == kF32 ? apply<float, S, float>(*table, buffers)
                                 : apply<float, S, S>(*table, buffers);
    };
    const int type = table->source_type == kF32 ? table->target_type : table->source_type;
    if (type == kTypeOf<R>) return apply<R, R, R>(*table, buffers);
    if (type == kU8 && table->source_type == table->target_type && apply_to_bytes(*table, buffers))
      return;
    type == kU8 ? narrow(Byte{}) : type == kF16 ? narrow(Half{}) : narrow(BFloat{});
  });
}

INTERPOL_EXPORT int interpol_table_dot(const Table* table, void* source, void* target, i64* index,
                                       void* weight, i64* start) {
  const TableBuffers buffers{source, target, index, weight, start};
  return guarded(table->real, [&](auto real) { weight_gradient<decltype(real)>(*table, buffers); });
}

}  // namespace interpol
