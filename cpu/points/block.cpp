// Reads a block's coordinates. locate.cpp finds their windows.
#include "block.h"

namespace interpol {
namespace {

// Writes base + step * index into Count rows, for the indices from `first` on. It writes whole
// vectors, so up to one past `length`.
template <int Count, class R>
INTERPOL_INLINE void write_ramps(R* const* rows, int at, int length, const R* base, const R* step,
                                 i64 first) {
  R* to[Count];
  Vec<R> bases[Count], steps[Count];
  repeat<Count>(0, [&](int c) INTERPOL_LAMBDA {
    to[c] = rows[c] + at, bases[c] = splat(base[c]), steps[c] = splat(step[c]);
  });
  if (first + length >= kExactLimit<R>) {
    for (int i = 0; i < length; ++i)
      repeat<Count>(0, [&](int c) INTERPOL_LAMBDA { to[c][i] = base[c] + step[c] * R(first + i); });
    return;
  }
  Vec<R> index = from_lanes<Vec<R>>([](int l) { return l; }) + R(first);
  for (int i = 0; i < length; i += kLanes<R>, index += R(kLanes<R>))
    repeat<Count>(0, [&](int c) INTERPOL_LAMBDA { store(to[c] + i, bases[c] + steps[c] * index); });
}

// The same for any number of rows.
template <class R>
INTERPOL_INLINE void write_ramps(int count, R* const* rows, int at, int length, const R* base,
                                 const R* step, i64 first) {
  for (int c = 0; c < count; c += 3) {
    with_int<1, 3>(count - c, [&](auto n) INTERPOL_LAMBDA {
      write_ramps<decltype(n)::value>(rows + c, at, length, base + c, step + c, first);
    });
  }
}

}  // namespace

template <class R>
Block<R>::Block(const Plan& plan, const Buffers& buffers, int nu)
    : plan(plan), buffers(buffers), nu(nu), group(new Group<R>[kGroups]), rows_(2 * plan.ndim + 2) {
  tuned = plan.ndim <= kTunedDims && nu <= tuned_nu(plan.ndim);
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
  by_component_[plan.ndim] = divisor = rows_[2 * plan.ndim + 1];
  ahead.coords = uintptr_t(buffers.coords);
}

template <class R>
void Block<R>::lattice_indices(int axis, R* to) const {
  const Walk& lattice = plan.lattice;
  const bool last = axis == lattice.ndim - 1;
  for_runs(lattice, range, [&](int at, int length, i64 flat) {
    const i64 index = flat / lattice.stride[axis] % lattice.size[axis];
    const R base = last ? R(0) : R(index), step = R(last);
    write_ramps<1>(&to, at, length, &base, &step, last ? index : 0);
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
  R *indices[kMaxDims], base[kMaxDims] = {}, step[kMaxDims] = {};
  for (int c = 0; c <= last; ++c) indices[c] = rows_[last + 2 + c];
  step[last] = 1;
  for_runs(plan.lattice, range, [&](int at, int length, i64 flat) INTERPOL_LAMBDA {
    const i64* index = index_of(flat);
    std::copy_n(index, last, base);
    write_ramps(plan.ndim, indices, at, length, base, step, index[last]);
  });
  for (int c = 0; c <= last; ++c) {
    R *to = by_component_[c], *index = indices[c];
    each_vector([&](int i) { store(to + i, load<Vec<R>>(to + i) + load<Vec<R>>(index + i)); });
  }
}

template <class R>
void Block<R>::apply_matrix() {
  // The plan gives a matrix the arithmetic type.
  const R* matrix = static_cast<const R*>(buffers.coords) + offset_of(plan.coords.rows, range.row);
  const i64 column = plan.coords.points.stride[0], last = plan.lattice.ndim - 1;
  const int count = plan.ndim + (plan.source == kProjective);
  for_runs(plan.lattice, range, [&](int at, int length, i64 flat) INTERPOL_LAMBDA {
    const i64* index = index_of(flat);
    R base[kMaxDims + 1], step[kMaxDims + 1];
    for (int c = 0; c < count; ++c) {
      const R* m = matrix + c * plan.coords.component;
      double sum = m[(last + 1) * column];
      for (i64 q = 0; q < last; ++q) sum += double(m[q * column]) * double(index[q]);
      base[c] = R(sum), step[c] = m[last * column];
    }
    write_ramps(count, by_component_, at, length, base, step, index[last]);
  });
  if (plan.source != kProjective) return;
  std::fill(divisor + range.count, divisor + groups * L, R(1));
  for (int d = 0; d < plan.ndim; ++d) {
    each_vector([&, row = x[d]](int i) {
      store(row + i, project<R>(load<Vec<R>>(row + i), load<Vec<R>>(divisor + i)));
    });
  }
}

template <class R>
void Block<R>::read(const Range& points) {
  skip(points);
  has_coordinates = true;
  const auto pad = [&](R* row) {
    std::fill(row + range.count, row + groups * L, row[range.count - 1]);
  };
  if (plan.source >= kMatrix) {
    apply_matrix();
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
    look_ahead();
    return locate_sides();
  }
  edges = hard = all_groups();
  for (int g = 0; g < groups; ++g) group[g].outside = Mask<R>{}, group[g].hard = ~Mask<R>{};
}

template <class R>
void Block<R>::locate_sides() {
  each_bit(edges & live, [&](int g) { seamed |= unsigned(group[g].seams != 0) << g; });
  for (unsigned axes = 1; seamed && axes < 1u << plan.ndim; ++axes) {
    unsigned set = 0;
    each_bit(seamed, [&](int g) { set |= unsigned((group[g].seams & axes) == axes) << g; });
    if (!set) continue;
    if (!beyond_[axes]) beyond_[axes] = std::make_unique<Block>(plan, buffers, nu);
    Block& other = *beyond_[axes];
    other.skip(range);
    other.side = axes, other.ahead = ahead;
    std::copy_n(x, plan.ndim, other.x);
    locate_some(other, set);
    sides_ |= 1u << axes;
  }
}

template <class R>
void Block<R>::pass_outside(const Range& points) {
  skip(points);
  edges = all_groups();
  for (int g = 0; g < groups; ++g) {
    group[g].outside = ~Mask<R>{}, group[g].hard = Mask<R>{};
    std::fill_n(group[g].offset, L, 0);
  }
}

template <class R>
void Block<R>::look_ahead() {
  const Layout& coords = plan.coords;
  const i64 stride = plan.source >= kMatrix ? 0 : coords.points.stride[coords.points.ndim - 1];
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
