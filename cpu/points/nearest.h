// Order 0 as a plain copy of samples, with no weights and no conversion.
#pragma once

#include "block.h"

namespace interpol {

// Whether each value is a sample as it is stored, or the fill, and goes to a dense row.
inline bool only_copies(const Plan& plan, const Buffers& buffers) {
  const auto plain = [](const Axis& axis) {
    return axis.order == 0 && axis.bound != kDst1 && axis.bound != kDst2;
  };
  return std::all_of(plan.axis, plan.axis + plan.ndim, plain) && plan.nu == 0 && !plan.reduce &&
         !buffers.weight && plan.image.type == plan.values.type && is_dense(plan.values.points);
}

// The unsigned integer of that many bytes.
template <int Bytes>
using Unsigned = std::conditional_t<
    Bytes == 1, uint8_t,
    std::conditional_t<Bytes == 2, uint16_t, std::conditional_t<Bytes == 4, uint32_t, u64>>>;

// Writes the values of a located block that has no hard point.
template <class Bits, class R>
void copy_samples(const Block<R>& block, Bits fill) {
  constexpr int L = kLanes<R>;
  const Plan& plan = block.plan;
  const Range range = block.range;
  const Lookahead ahead = block.ahead;
  // The last group may be short.
  const unsigned whole = block.all_groups() >> (range.count % L > 0);
  short outside[kBlock<R>];
  int outsiders = 0;
  each_bit(block.edges & (block.live | ~whole), [&](int g) {
    for (int l = 0; l < L; ++l) {
      outside[outsiders] = short(g * L + l);
      outsiders += block.group[g].outside[l] && g * L + l < range.count;
    }
  });
  const Group<R>* const groups = block.group;
  const unsigned live = block.live & whole, dead = ~block.live & whole;
  const Bits* image =
      static_cast<const Bits*>(block.buffers.image) + image_offset(plan, block.buffers, range.row);
  Bits* out = static_cast<Bits*>(block.buffers.values) + offset_of(plan.values.rows, range.row) +
              range.first;
  const i64 from = plan.image.channel, to = plan.values.channel;
  const auto channels = [&](auto count) INTERPOL_LAMBDA {
    const auto each = [&](const auto& f) INTERPOL_LAMBDA {
      repeat<decltype(count)::value>(
          0, [&](int c) INTERPOL_LAMBDA { f(image + c * from, out + c * to); });
    };
    const auto copy = [&](i64 i, i64 offset) INTERPOL_LAMBDA {
      each([&](const Bits* in, Bits* row) INTERPOL_LAMBDA {
        Bits sample = in[offset];
        asm("" : "+r"(sample));  // Gathering them into a vector is slower.
        row[i] = sample;
      });
    };
    each_bit(live, [&](i64 g) INTERPOL_LAMBDA {
      prefetch_far(ahead.coords + g * ahead.coords_step);
      prefetch_far(ahead.coords + g * ahead.coords_step + 64);
      each([&](const Bits* in, Bits*) INTERPOL_LAMBDA {
        prefetch_far(uintptr_t(in) + (groups[g].offset[0] + ahead.planes) * sizeof(Bits));
      });
      repeat<L>(0, [&](int l) INTERPOL_LAMBDA { copy(g * L + l, groups[g].offset[l]); });
    });
    for (int i = range.count / L * L; i < range.count; ++i) copy(i, groups[i / L].offset[i % L]);
    each([&](const Bits*, Bits* row) INTERPOL_LAMBDA {
      each_bit(dead, [&](i64 g) INTERPOL_LAMBDA { store(row + g * L, fill + VecN<Bits, L>{}); });
      for (int k = 0; k < outsiders; ++k) row[outside[k]] = fill;
    });
    image += count * from, out += count * to;
  };
  i64 left = plan.channels;
  for (; left >= 3; left -= 3) channels(Int<3>{});
  for (; left > 0; --left) channels(Int<1>{});
}

}  // namespace interpol
