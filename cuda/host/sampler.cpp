#include "sampler.h"

namespace interpol {

template <class R>
Sampler<R>::Sampler(const Plan& plan, const Buffers& buffers, int low, int nu)
    : block(plan, buffers, nu),
      first_slot_(jet_size(plan.ndim, low - 1)),
      slots_(jet_size(plan.ndim, nu)),
      orders_(slot_orders(plan.ndim, nu)),
      blender_(block.tuned ? vector_blender(block) : nullptr),
      width_(blender_ ? kLanes<R> : 1),
      jets_(i64(slots_) * width_),
      point_(plan) {
  if (block.tuned && !blender_) blender_ = channel_blender(block);
  block.tuned = blender_ != nullptr;
  for (int slot = first_slot_; slot < slots_; ++slot) {
    if (!point_.choose(&orders_[slot * plan.ndim])) flat_slots_.push_back(slot);
  }
}

template <class R>
void Sampler<R>::sample(const char* image, R* out, i64 pitch) {
  const Layout& layout = block.plan.image;
  if (block.windows) blender_(block, image, out, pitch);
  for (int c = 0; c < width_; ++c) {
    R* jets = out + c * pitch;
    if (!block.windows) {
      for (int slot = first_slot_; slot < slots_; ++slot)
        std::fill_n(jets + slot * kBlock<R>, block.groups * block.L, 0);
    }
    for (int slot : flat_slots_) std::fill_n(jets + slot * kBlock<R>, block.groups * block.L, 0);
    if (block.edges) mend_edges(element(image, layout.type, c * layout.channel), jets);
  }
}

template <class R>
void Sampler<R>::mend_edges(const char* image, R* jets) {
  constexpr int L = kLanes<R>;
  block.each_edge([&](int g) {
    const Group<R>& group = block.group[g];
    Mask<R> redo = group.hard;
    for (int slot = first_slot_; slot < slots_; ++slot) {
      R* at = jets + slot * kBlock<R> + g * L;
      const Vec<R> value = load<Vec<R>>(at);
      redo |= not_finite(value) & ~group.outside;
      store(at, select(group.outside, splat(slot == 0 ? R(block.plan.fill) : R(0)), value));
    }
    if (!any(redo)) return;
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
