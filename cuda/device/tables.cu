// The Tables primitive. Neighbouring threads take neighbouring elements of the target.
#include "../common/table.h"
#include "kernel.h"

namespace interpol {

struct TableParams {
  Table table;
  TableBuffers buffers;
};

template <class R, class Source, class Target, class Index>
INTERPOL_KERNEL table_apply(INTERPOL_BY_VALUE TableParams params) {
  const Table& table = params.table;
  const Index inner = Index(table.inner), rows = Index(table.rows), outer = Index(table.outer);
  grid_stride(Index(table.items) * outer * rows * inner, [&](Index at) {
    const Index place = at / inner, line = place / rows;
    const Source* source = static_cast<const Source*>(params.buffers.source) +
                           line * Index(table.size) * inner + (at - place * inner);
    const TableRows<R> mine(table, params.buffers, table.items > 1 ? line / outer : 0);
    const auto load = [&](i64 i) { return R(widen(read(source + Index(i) * inner))); };
    put(static_cast<Target*>(params.buffers.target)[at],
        mine.template sum<R>(place - line * rows, load));
  });
}

// The gradient of the weights: one warp an entry, summed in a fixed order.
template <class R>
INTERPOL_KERNEL table_dot(INTERPOL_BY_VALUE TableParams params) {
  const Table& table = params.table;
  const i64 taps = table.entries / table.rows;
  grid_stride(table.items * table.entries * kWarp, [&](i64 thread) {
    const i64 entry = thread / kWarp, item = entry / table.entries;
    const i64 row = entry % table.entries / taps, index = params.buffers.index[entry];
    const bool present = u64(index) < u64(table.size);
    R sum = present ? R(0) : gradient_without_tap<R>(index);
    for (i64 k = thread % kWarp; present && k < table.outer * table.inner; k += kWarp) {
      const i64 line = item * table.outer + k / table.inner, column = k % table.inner;
      sum += static_cast<const R*>(
                 params.buffers.source)[(line * table.size + index) * table.inner + column] *
             static_cast<const R*>(
                 params.buffers.target)[(line * table.rows + row) * table.inner + column];
    }
    sum = sum_lanes<kWarp>(sum);
    if (thread % kWarp == 0) static_cast<R*>(params.buffers.weight)[entry] = sum;
  });
}

}  // namespace interpol
