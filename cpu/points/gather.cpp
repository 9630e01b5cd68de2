// Points, forward: samples an image, or its derivatives.
#include "channels.h"
#include "nearest.h"
#include "ramps.h"
#include "sampler.h"

namespace interpol {
namespace {

template <class R>
class Gatherer {
  Sampler<R> sampler_;

 public:
  Gatherer(const Plan& plan, const Buffers& buffers)
      : sampler_(plan, buffers, plan.nu, plan.nu),
        block(sampler_.block),
        plan_(plan),
        values_(buffers.values),
        sums_(block),
        slots_(component_slots(plan)),
        from_(slots_.size()),
        // One channel that needs no conversion is faster in vectors.
        copies_(only_copies(plan, buffers) && (plan.channels > 1 || plan.image.type != kTypeOf<R>)),
        plain_(plan.nu == 0 && !plan.reduce && !buffers.weight) {}

  unsigned finish() {
    const Layout& layout = plan_.values;
    if (copies_ && !block.hard) {
      with_number(layout.type, [&](auto fill) {
        put(fill, plan_.fill);
        copy_samples(block, bit_cast<Unsigned<sizeof fill>>(fill));
      });
      return 0;
    }
    const i64 written = sums_.write();
    if (written == plan_.channels) return 0;
    if (plain_ && layout.channel == 1 && plan_.channels > 1 && plan_.channels <= kColours) {
      write_pixels();
    } else if (plain_ && layout.type == kTypeOf<R> && is_dense(layout.points) &&
               block.range.count % kLanes<R> == 0) {
      R* out = static_cast<R*>(values_) + offset_of(layout.rows, block.range.row);
      sampler_.each_channel([](i64, R*) {}, out + block.range.first, layout.channel);
    } else {
      sampler_.each_channel([&](i64 channel, R* jets) {
        if (channel >= written) write_channel(channel, jets);
      });
    }
    return 0;
  }

  Block<R>& block;

 private:
  static constexpr int kColours = 4;

  // A few interleaved channels are written together, as if they were a value's components.
  void write_pixels() {
    Vec<R> colours[kColours][kGroups];
    R* rows[kColours];
    for (int c = 0; c < kColours; ++c) rows[c] = reinterpret_cast<R*>(colours[c]);
    sampler_.each_channel([](i64, R*) {}, rows[0], kBlock<R>);
    Layout layout = plan_.values;
    layout.component = 1;
    write_points<R>(layout, values_, block.range, 0, int(plan_.channels), rows);
  }

  void write_channel(i64 channel, R* jets) {
    const int components = int(slots_.size());
    if (block.weight) {
      for (int slot = jet_size(plan_.ndim, plan_.nu - 1); slot < jet_size(plan_.ndim, plan_.nu);
           ++slot)
        block.apply_weight(jets + slot * kBlock<R>);
    }
    for (int c = 0; c < components; ++c) from_[c] = jets + slots_[c] * kBlock<R>;
    if (!plan_.reduce)
      return write_points(plan_.values, values_, block.range, channel, components, from_.data());
    sum_points(plan_.values, values_, block.range, plan_.samples, channel, components,
               from_.data());
  }

  const Plan& plan_;
  void* const values_;
  ChannelSums<R> sums_;
  const std::vector<int> slots_;
  std::vector<const R*> from_;
  const bool copies_, plain_;
};

template <class R>
void gather(const Plan& plan, const Buffers& buffers) {
  i64 outputs = plan.rows * plan.channels * (plan.points / plan.samples);
  for (int k = 0; k < plan.nu; ++k) outputs *= plan.ndim;
  prepare_output(buffers.values, outputs * size_of(plan.values.type));
  walk_points<Gatherer, R>(plan, buffers, cost_of(plan));
}

}  // namespace

// The values fill their memory, in any order of axes. For a sum they are contiguous, have the
// arithmetic type and start as zeros.
INTERPOL_EXPORT int interpol_gather(const Plan* plan, void* image, void* coords, void* weight,
                                    i64* offsets, void* values) {
  const Buffers buffers{image, coords, weight, offsets, values, nullptr, nullptr};
  return guarded(plan->real, [&](auto real) { gather<decltype(real)>(*plan, buffers); });
}

}  // namespace interpol
