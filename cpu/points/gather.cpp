// Points, forward: samples an image, or its derivatives.
#include "channels.h"
#include "nearest.h"
#include "sampler.h"

namespace interpol {
namespace {

template <class R>
void gather(const Plan& plan, const Buffers& buffers) {
  const Layout& layout = plan.values;
  const std::vector<int> slots = component_slots(plan);
  const int components = int(slots.size());
  const int first_slot = jet_size(plan.ndim, plan.nu - 1), end_slot = jet_size(plan.ndim, plan.nu);
  const i64 outputs = plan.rows * plan.channels * (plan.points / plan.samples) * components;
  prepare_output(buffers.values, outputs * size_of(layout.type));
  // Plain values need no pass of their own to reach the output.
  const bool plain = plan.nu == 0 && !plan.reduce && !buffers.weight && layout.type == kTypeOf<R> &&
                     is_dense(layout.points);
  const bool copies = only_copies(plan, buffers);

  const Partition<R> partition(plan);
  Tasks tasks(partition.count, cost_of(plan));
  on_threads(tasks.threads, [&](int) {
    Sampler<R> sampler(plan, buffers, plan.nu, plan.nu);
    Block<R>& block = sampler.block;
    ChannelSums<R> sums(block);
    i64 written = 0;
    std::vector<const R*> from(components);
    const auto write = [&](i64 channel, R* jets) {
      if (channel < written) return;
      for (int slot = first_slot; slot < end_slot; ++slot)
        block.apply_weight(jets + slot * kBlock<R>);
      for (int c = 0; c < components; ++c) from[c] = jets + slots[c] * kBlock<R>;
      if (!plan.reduce)
        return write_points(layout, buffers.values, block.range, channel, components, from.data());
      sum_points(layout, buffers.values, block.range, plan.samples, channel, components,
                 from.data());
    };
    tasks.drain([&](i64 task) {
      partition.each_block(task, [&](const Range& range) {
        block.locate(range);
        if (copies && !block.hard)
          return with_float(layout.type, [&](auto s) { copy_samples<decltype(s)>(block); });
        if ((written = sums.write()) == plan.channels) return;
        if (plain && range.count % kLanes<R> == 0) {
          R* out =
              static_cast<R*>(buffers.values) + offset_of(layout.rows, range.row) + range.first;
          sampler.each_channel([](i64, R*) {}, out, layout.channel);
        } else {
          sampler.each_channel(write);
        }
      });
    });
  });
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
