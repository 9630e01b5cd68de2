// Reads a block's coordinates. locate.cpp finds their windows.
#include "block.h"

namespace interpol {
namespace {

// Writes first, first + step, ... as whole vectors, so up to a vector past `length`.
template <class R>
INTERPOL_INLINE void write_ramp(R* to, int length, R base, R step, i64 first) {
  const Vec<R> lanes = from_lanes<Vec<R>>([](int l) { return l; });
  if (first + length < kExactLimit<R>) {
    Vec<R> index = lanes + R(first);
#pragma GCC unroll 4
    for (int i = 0; i < length; i += kLanes<R>, index += R(kLanes<R>))
      store(to + i, base + step * index);
  } else {
    for (int i = 0; i < length; ++i) to[i] = base + step * R(first + i);
  }
}

}  // namespace

template <class R>
Block<R>::Block(const Plan& plan, const Buffers& buffers, int nu)
    : plan(plan), buffers(buffers), nu(nu), group(new Group<R>[kGroups]), rows_(2 * plan.ndim + 1) {
  tuned = plan.ndim <= kTunedDims && nu <= kTunedNu;
  i64 span = 0;
  for (int d = 0; d < plan.ndim; ++d) {
    const Axis& axis = plan.axis[d];
    span += axis.size * axis.stride;
    by_component_[axis.component] = x[d] = rows_[d];
    tuned &= axis.size < 1 << 30;
    if (!tuned) continue;
    limits[d] = Limits<R>(plan, axis);
    window.taps[d] = taps_of(axis.order);
    window.last += std::max<i64>(axis.size - window.taps[d], 0) * axis.stride;
    for (int t = 0; t < window.taps[d]; ++t)
      window.offset[d][t] = std::min<i64>(t, axis.size - 1) * axis.stride;
  }
  // Most warps move through the image row by row, so the rows after a window come next.
  if (tuned && plan.ndim > 1)
    ahead.image = (window.taps[plan.ndim - 2] + 1) * plan.axis[plan.ndim - 2].stride;
  ahead.planes = (window.taps[0] + 3) * plan.axis[0].stride;
  narrow = span < 1LL << 31;
  if (tuned) find_windows_ = locator(*this);
  weight = buffers.weight ? rows_[plan.ndim] : nullptr;
}

template <class R>
void Block<R>::lattice_indices(int axis, R* to) const {
  const Walk& lattice = plan.lattice;
  const bool last = axis == lattice.ndim - 1;
  for_runs(lattice, range, [&](int at, int length, i64 flat) {
    const i64 index = flat / lattice.stride[axis] % lattice.size[axis];
    write_ramp(to + at, length, last ? R(0) : R(index), R(last), last ? index : 0);
  });
}

// Blocks mostly come in order, so the index is carried on from the last one without a division.
template <class R>
INTERPOL_INLINE const i64* Block<R>::index_of(i64 flat) {
  const Walk& lattice = plan.lattice;
  i64 d = lattice.ndim - 1;
  index_[d] += flat - std::exchange(flat_, flat);
  for (; d > 0 && index_[d] >= lattice.size[d]; --d) index_[d] -= lattice.size[d], ++index_[d - 1];
  if (u64(index_[lattice.ndim - 1]) >= u64(lattice.size[lattice.ndim - 1])) {
    for (d = 0; d < lattice.ndim; ++d) index_[d] = flat / lattice.stride[d] % lattice.size[d];
  }
  return index_;
}

template <class R>
void Block<R>::add_lattice() {
  const int last = plan.ndim - 1;
  for_runs(plan.lattice, range, [&](int at, int length, i64 flat) {
    const i64* index = index_of(flat);
    for (int c = 0; c <= last; ++c)
      write_ramp(rows_[last + 2 + c] + at, length, c < last ? R(index[c]) : R(0), R(c == last),
                 c < last ? 0 : index[c]);
  });
  for (int c = 0; c <= last; ++c) {
    R *to = by_component_[c], *index = rows_[last + 2 + c];
    each_vector([&](int i) { store(to + i, load<Vec<R>>(to + i) + load<Vec<R>>(index + i)); });
  }
}

template <class R>
void Block<R>::read(const Range& points) {
  skip(points);
  const auto pad = [&](R* row) {
    std::fill(row + range.count, row + groups * L, row[range.count - 1]);
  };
  if (plan.source == kMatrix) {
    // The plan gives a matrix the arithmetic type.
    const R* matrix =
        static_cast<const R*>(buffers.coords) + offset_of(plan.coords.rows, range.row);
    const Walk& lattice = plan.lattice;
    const i64 column = plan.coords.points.stride[0], last = lattice.ndim - 1;
    for_runs(lattice, range, [&](int at, int length, i64 flat) {
      const i64* index = index_of(flat);
      for (int d = 0; d < plan.ndim; ++d) {
        const R* m = matrix + plan.axis[d].component * plan.coords.component;
        double base = m[lattice.ndim * column];
        for (i64 q = 0; q < last; ++q) base += double(m[q * column]) * double(index[q]);
        write_ramp(x[d] + at, length, R(base), m[last * column], index[last]);
      }
    });
  } else {
    read_points(plan.coords, buffers.coords, range, 0, plan.ndim, by_component_);
    if (plan.source == kDisplacement) add_lattice();
  }
  for (int d = 0; d < plan.ndim; ++d) {
    R* row = x[d];
    pad(row);
    const Axis axis = plan.axis[d];
    if (plan.normalised)
      each_vector([&](int i) { store(row + i, to_voxels<R>(load<Vec<R>>(row + i), axis)); });
  }
  if (weight) {
    read_points(plan.weight, buffers.weight, range, 0, 1, &weight);
    pad(weight);
  }
}

template <class R>
void Block<R>::locate(const Range& points) {
  read(points);
  if (tuned) {
    find_windows_(*this);
    return look_ahead();
  }
  edges = hard = all_groups();
  for (int g = 0; g < groups; ++g) group[g].outside = Mask<R>{}, group[g].hard = ~Mask<R>{};
}

template <class R>
void Block<R>::look_ahead() {
  const Layout& coords = plan.coords;
  const i64 stride = plan.source == kMatrix ? 0 : coords.points.stride[coords.points.ndim - 1];
  const i64 next = coords.points.ndim == 1 ? (range.first + 2 * range.count) * stride : 0;
  ahead.coords =
      uintptr_t(element(buffers.coords, coords.type, offset_of(coords.rows, range.row))) +
      next * size_of(coords.type);
  ahead.coords_step = stride * L * size_of(coords.type);
}

std::vector<int> component_slots(const Plan& plan) {
  std::vector<int> slots{0};
  for (int k = 0; k < plan.nu; ++k) {
    std::vector<int> raised(slots.size() * plan.ndim);
    for (size_t i = 0; i < slots.size(); ++i) {
      for (int d = 0; d < plan.ndim; ++d) {
        raised[i * plan.ndim + plan.axis[d].component] = jet_raise(plan.ndim, slots[i], d);
      }
    }
    slots.swap(raised);
  }
  return slots;
}

template class Block<float>;
template class Block<double>;

}  // namespace interpol
