#include "sampler.h"

namespace interpol {
namespace {

template <class R>
Blender<R> blender_of(const Block<R>& block, int& width) {
  if (!block.tuned) return nullptr;
  if (is_level(block.plan.image.type)) return level_blender(block, width);
  const Blender<R> wide = vector_blender(block, width);
  return wide ? wide : channel_blender(block);
}

}  // namespace

template <class R>
Sampler<R>::Sampler(const Plan& plan, const Buffers& buffers, int low, int nu)
    : block(plan, buffers, nu),
      first_slot_(jet_size(plan.ndim, low - 1)),
      slots_(jet_size(plan.ndim, nu)),
      orders_(slot_orders(plan.ndim, nu)),
      blender_(blender_of(block, width_)),
      jets_(2 * i64(slots_) * width_),
      point_(plan) {
  block.tuned = blender_ != nullptr;
  for (int slot = first_slot_; slot < slots_; ++slot) {
    if (!point_.choose(&orders_[slot * plan.ndim])) flat_slots_.push_back(slot);
  }
}

template <class R>
void Sampler<R>::sample(const char* image, R* out, i64 pitch) {
  const Layout& layout = block.plan.image;
  if (block.live) blender_(block, image, out, pitch);
  block.each_side([&](const Block<R>& side) { add_side(side, image, out, pitch); });
  for (int c = 0; c < width_; ++c) {
    R* jets = out + c * pitch;
    for (int slot : flat_slots_) std::fill_n(jets + slot * kBlock<R>, block.groups * block.L, 0);
    if (block.edges) mend_edges(element(image, layout.type, c * layout.channel), jets);
  }
}

template <class R>
void Sampler<R>::add_side(const Block<R>& side, const char* image, R* out, i64 pitch) {
  R* more = jets_[slots_ * width_];
  blender_(side, image, more, slots_ * kBlock<R>);
  for (int c = 0; c < width_; ++c, out += pitch, more += slots_ * kBlock<R>) {
    for (int slot = first_slot_; slot < slots_; ++slot) {
      each_bit(side.live, [&](int g) INTERPOL_LAMBDA {
        const int at = slot * kBlock<R> + g * kLanes<R>;
        store(out + at, load<Vec<R>>(out + at) + load<Vec<R>>(more + at));
      });
    }
  }
}

template <class R>
INTERPOL_INLINE void Sampler<R>::mend_edges(const char* image, R* jets) {
  constexpr int L = kLanes<R>;
  const Group<R>* const groups = block.group;
  const unsigned live = block.edges & block.live, dead = block.edges & ~block.live;
  Mask<R> wild{};
  for (int slot = first_slot_; slot < slots_; ++slot) {
    R* row = jets + slot * kBlock<R>;
    const Vec<R> fill = splat(slot == 0 ? R(block.plan.fill) : R(0));
    each_bit(dead, [&](int g) INTERPOL_LAMBDA { store(row + g * L, fill); });
    each_bit(live, [&](int g) INTERPOL_LAMBDA {
      const Vec<R> value = load<Vec<R>>(row + g * L);
      wild |= not_finite(value) & ~groups[g].outside;
      store(row + g * L, select(groups[g].outside, fill, value));
    });
  }
  each_bit(any(wild) ? block.edges : block.hard, [&](int g) {
    Mask<R> redo = groups[g].hard;
    for (int slot = first_slot_; slot < slots_; ++slot)
      redo |= not_finite(load<Vec<R>>(jets + slot * kBlock<R> + g * L)) & ~groups[g].outside;
    for (int l = 0; l < L && g * L + l < block.range.count; ++l) {
      if (redo[l]) mend_point(image, g * L + l, jets);
    }
  });
}

template <class R>
void Sampler<R>::mend_point(const char* image, int i, R* jets) {
  const Plan& plan = block.plan;
  R x[kMaxDims];
  for (int d = 0; d < plan.ndim; ++d) x[d] = block.x[d][i];
  const int verdict = point_.locate(x, block.nu);
  if (verdict != kInside && !is_invalid(verdict)) {
    // The other channels, and the gradients, can now treat it as any point outside.
    Group<R>& group = block.group[i / block.L];
    group.hard[i % block.L] = 0;
    group.outside[i % block.L] = -1;
  }
  for (int slot = first_slot_; slot < slots_; ++slot) {
    R& out = jets[slot * kBlock<R> + i];
    if (verdict != kInside) {
      out = value_without_taps(verdict, R(plan.fill), slot > 0);
    } else {
      out = point_.choose(&orders_[slot * plan.ndim]) ? point_.sample(image) : R(0);
    }
  }
}

template class Sampler<float>;
template class Sampler<double>;

}  // namespace interpol
