// The entry point of Tables: chooses between the loops for regions and those for whole images.
#include "taps.h"

namespace interpol {
namespace {

// A row with this many outputs repays passes of its own, if it has too few channels for a vector.
constexpr i64 kLargeRow = 4096, kFewChannels = 8;

template <class R>
void run(const Tables& p, const TableBuffers& b) {
  const bool sums = p.result <= kWeights && !p.bin_stride && !b.level;
  if (sums && !b.index && p.tables == 1) return apply_separably<R>(p, b, 0, 0, p.rows);
  const i64 last = p.ndim - 1;
  const bool large = p.result == kValues && p.bins >= kLargeRow && p.channels < kFewChannels &&
                     p.axis[last].stride == 1;
  if (!sums || (b.index && !large)) return apply_to_regions<R>(p, b);
  // A row that runs on its own thread runs its passes there too.
  Tasks tasks(p.rows, double(p.rows * p.channels) * double(p.bins + (b.index ? 0 : p.pixels)));
  on_threads(tasks.threads, [&](int) {
    tasks.drain([&](i64 row) {
      const i64 image = image_of(p, b.index, nullptr, row);
      if (image == kOutOfRange) throw BadOperand();
      apply_separably<R>(p, b, row, image, 1);
    });
  });
}

}  // namespace

// No size is 0. _backends/native.py says which layouts and types each way takes.
INTERPOL_EXPORT int interpol_tables(const Tables* plan, const TableBuffers* buffers) {
  return guarded(plan->real, [&](auto real) { run<decltype(real)>(*plan, *buffers); });
}

}  // namespace interpol
