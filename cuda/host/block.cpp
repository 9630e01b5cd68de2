#include "block.h"

#include "../common/bounds.h"

namespace interpol {
namespace {

// The weights of derivatives 1 and up, times the slope of the coordinate that often.
template <int Order, class R>
INTERPOL_INLINE void derivative_weights(Vec<R> t, Vec<R> slope, int nu, int d, Group<R>& group) {
  Vec<R> chain = slope;
  static_for<kTunedNu>([&](int k) INTERPOL_LAMBDA {
    if (k >= nu) return;
    Vec<R> w[taps_of(Order)];
    tap_weights<Order, R>(t, k + 1, w);
    repeat<taps_of(Order)>(
        0, [&](int j) INTERPOL_LAMBDA { group.weight[k + 1][d][j] = w[j] * chain; });
    chain *= slope;
  });
}

// Sets a group's weights along one axis, and returns its first taps plus degree / 2.
template <int Order, class R>
INTERPOL_INLINE Vec<R> set_weights(Vec<R> x, Vec<R> slope, bool round_up, int nu, int d,
                                   Group<R>& group) {
  Vec<R> t, w[taps_of(Order)];
  const Vec<R> centre = split<Order, R, VectorMath>(x, round_up, t);
  tap_weights<Order, R>(t, 0, w);
  repeat<taps_of(Order)>(0, [&](int j) INTERPOL_LAMBDA { group.weight[0][d][j] = w[j]; });
  if (nu > 0) derivative_weights<Order, R>(t, slope, nu, d, group);
  return centre;
}

template <class R>
INTERPOL_INLINE void mark_edge(Block<R>& block, int g) {
  if (!(block.edges >> g & 1)) block.group[g].outside = block.group[g].hard = Mask<R>{};
  block.edges |= 1u << g;
}

// Locates a group that has a point near or past an edge of axis d. See Note [Windows].
template <int Order, class R>
__attribute__((noinline)) void locate_edge(Block<R>& block, int d, int g, Vec<R> x) {
  using V = Vec<R>;
  constexpr int N = taps_of(Order), kUnrolled = N <= 4 ? N : 0;
  const Plan& plan = block.plan;
  const Axis& axis = plan.axis[d];
  const int bound = axis.bound;
  const R size = R(axis.size);
  const V zero{}, n = splat(size);
  Group<R>& group = block.group[g];
  mark_edge(block, g);

  Mask<R> outside = keep(x < R(axis.low)) | keep(x > R(axis.high));
  if (plan.fold == kClamp || (plan.fold == kNoFold && !is_periodic(bound)))
    x = clamp(x, zero - R(N + 1), n + R(N));
  Mask<R> hard = ~(keep(greater(x, -x) < kExactLimit<R>) | outside);
  if (size >= kExactLimit<R>) hard = ~outside;
  x = select(hard | outside, zero, x);
  V slope = splat(R(1));
  if (plan.fold != kNoFold) x = fold_coordinate<R, VectorMath>(x, size, plan.fold, slope);
  V i = set_weights<Order, R>(x, slope * R(axis.scale), plan.round_up, block.nu, d, group) -
        R(degree_of(Order) / 2);

  const V period = splat(R(period_of(bound, axis.size)));
  if (is_periodic(bound)) i = VectorMath::wrap(i, period);
  V index[N], sign[N], start = greater(n - R(N), zero), end = zero, present = zero;
  repeat<kUnrolled>(N, [&](int j) INTERPOL_LAMBDA {
    index[j] = fold_tap(i, n, bound, sign[j]);
    start = lesser(start, index[j]);
    end = greater(end, index[j]);
    present += sign[j];
    i += R(1);
    if (is_periodic(bound)) i = i == period ? zero : i;
  });
  if (bound == kDft) hard |= keep(end - start >= R(N)) & ~outside;
  if (bound == kZero) {
    outside |= keep(present == zero) & ~hard;
    if (plan.fill != 0) hard |= keep(present < R(N)) & ~outside;
  }
  for (int k = 0; k <= block.nu; ++k) {
    V* weight = group.weight[k][d];
    V w[N];
    repeat<kUnrolled>(N, [&](int j) INTERPOL_LAMBDA { w[j] = weight[j] * sign[j]; });
    repeat<kUnrolled>(N, [&](int place) INTERPOL_LAMBDA {
      const V sample = start + R(place);
      V sum{};
      repeat<kUnrolled>(N, [&](int j) INTERPOL_LAMBDA { sum += index[j] == sample ? w[j] : zero; });
      weight[place] = sum;
    });
  }
  group.start[d] = to_int(size >= kExactLimit<R> ? zero : start);
  group.outside |= outside;
  group.hard |= hard;
}

// The coordinates along one axis on which no window, fold or bound has a say.
template <class R>
struct Interior {
  Interior() = default;
  Interior(const Plan& plan, const Axis& axis) {
    const double reach =
        std::max(0.5 * (degree_of(axis.order) - 1), plan.fold == kNoFold ? -0.5 : 0.0);
    low = splat(R(std::max(reach, axis.low)));
    high = splat(R(std::min(double(axis.size) - 1 - reach, axis.high)));
  }
  INTERPOL_INLINE Mask<R> holds(Vec<R> x) const { return keep(x > low) & keep(x < high); }

  Vec<R> low, high;
};

template <int Order, class R>
INTERPOL_INLINE auto locate_inside(Vec<R> x, R scale, bool round_up, int nu, int d,
                                   Group<R>& group) {
  return to_int(set_weights<Order, R>(x, splat(scale), round_up, nu, d, group)) -
         degree_of(Order) / 2;
}

// Locates one axis of the groups in a set.
template <int Order, class R>
__attribute__((noinline)) void locate_axis(Block<R>& block, int d, unsigned groups) {
  const Plan& plan = block.plan;
  const Interior<R> interior(plan, plan.axis[d]);
  for (; groups; groups &= groups - 1) {
    const int g = __builtin_ctz(groups);
    const Vec<R> x = load<Vec<R>>(block.x[d] + g * kLanes<R>);
    if (all(interior.holds(x))) {
      block.group[g].start[d] = locate_inside<Order>(x, R(plan.axis[d].scale), plan.round_up,
                                                     block.nu, d, block.group[g]);
    } else {
      locate_edge<Order>(block, d, g, x);
    }
  }
}

// Locates, in one pass, the groups that are interior on every axis. Returns the others.
template <int Order, int D, bool Derivatives, class R>
__attribute__((noinline)) unsigned locate_interior(Block<R>& block) {
  const Plan& plan = block.plan;
  Interior<R> interior[D];
  const R* from[D];
  int stride[D];
  repeat<D>(0, [&](int d) INTERPOL_LAMBDA {
    interior[d] = Interior<R>(plan, plan.axis[d]);
    from[d] = block.x[d];
    stride[d] = int(plan.axis[d].stride);
  });
  const bool round_up = plan.round_up;
  const int nu = Derivatives ? block.nu : 0;
  Group<R>* group = block.group;
  unsigned left = 0;
  for (int g = 0, groups = block.groups; g < groups; ++g, ++group) {
    Vec<R> x[D];
    Mask<R> inside = ~Mask<R>{};
    repeat<D>(0, [&](int d) INTERPOL_LAMBDA {
      x[d] = load<Vec<R>>(from[d] + g * kLanes<R>);
      inside &= interior[d].holds(x[d]);
    });
    if (__builtin_expect(!all(inside), 0)) {
      left |= 1u << g;
      continue;
    }
    VecN<int, kLanes<R>> offset{};
    repeat<D>(0, [&](int d) INTERPOL_LAMBDA {
      const auto start = locate_inside<Order>(x[d], R(plan.axis[d].scale), round_up, nu, d, *group);
      if (d == 0) group->start[0] = start;
      offset += d == D - 1 && stride[d] == 1 ? start : start * stride[d];
    });
    store_wide(group->offset, offset);
  }
  return left;
}

template <class R>
void set_offsets(Block<R>& block, unsigned groups, bool narrow) {
  const Plan& plan = block.plan;
  for (; groups; groups &= groups - 1) {
    Group<R>& group = block.group[__builtin_ctz(groups)];
    if (narrow) {
      VecN<int, kLanes<R>> offset{};
      for (int d = 0; d < plan.ndim; ++d) offset += group.start[d] * int(plan.axis[d].stride);
      store_wide(group.offset, offset);
      continue;
    }
    for (int l = 0; l < kLanes<R>; ++l) {
      group.offset[l] = 0;
      for (int d = 0; d < plan.ndim; ++d)
        group.offset[l] += group.start[d][l] * plan.axis[d].stride;
    }
  }
}

// Writes first, first + step, ... as whole vectors, so up to a vector past `length`.
template <class R>
INTERPOL_INLINE void write_ramp(R* to, int length, R base, R step, i64 first) {
  const Vec<R> lanes = from_lanes<Vec<R>>([](int l) { return l; });
  if (first + length < kExactLimit<R>) {
    Vec<R> index = lanes + R(first);
    for (int i = 0; i < length; i += kLanes<R>, index += R(kLanes<R>))
      store(to + i, base + step * index);
  } else {
    for (int i = 0; i < length; ++i) to[i] = base + step * R(first + i);
  }
}

}  // namespace

template <class R>
Block<R>::Block(const Plan& plan, const Buffers& buffers, int nu)
    : plan(plan), buffers(buffers), nu(nu), group(new Group<R>[kGroups]), rows_(plan.ndim + 3) {
  tuned = plan.ndim <= kTunedDims && nu <= kTunedNu;
  i64 span = 0;
  for (int d = 0; d < plan.ndim; ++d) {
    const Axis& axis = plan.axis[d];
    by_component_[axis.component] = x[d] = rows_[d];
    span += axis.size * axis.stride;
    tuned &= axis.size < 1 << 30;
    if (!tuned) continue;
    window.taps[d] = taps_of(axis.order);
    for (int t = 0; t < window.taps[d]; ++t)
      window.offset[d][t] = std::min<i64>(t, axis.size - 1) * axis.stride;
  }
  // Most warps move through the image row by row, so the rows after a window come next.
  if (tuned && plan.ndim > 1)
    ahead.image = (window.taps[plan.ndim - 2] + 1) * plan.axis[plan.ndim - 2].stride;
  narrow_ = span < 1LL << 31;
  // A ramp may run into the row after its own: these are written last, or spare.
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

template <class R>
void Block<R>::add_lattice() {
  R* index = rows_[plan.ndim + 1];
  for (int c = 0; c < plan.ndim; ++c) {
    lattice_indices(c, index);
    R* to = by_component_[c];
    std::fill(index + range.count, index + groups * L, R(0));
    each_vector([&](int i) { store(to + i, load<Vec<R>>(to + i) + load<Vec<R>>(index + i)); });
  }
}

template <class R>
void Block<R>::read(const Range& points) {
  range = points;
  groups = (range.count + L - 1) / L;
  const auto pad = [&](R* row) {
    std::fill(row + range.count, row + groups * L, row[range.count - 1]);
  };
  if (plan.source == kMatrix) {
    // The plan gives a matrix the arithmetic type.
    const R* matrix =
        static_cast<const R*>(buffers.coords) + offset_of(plan.coords.rows, range.row);
    const Walk& lattice = plan.lattice;
    const i64 column = plan.coords.points.stride[0], last = lattice.ndim - 1;
    for (int d = 0; d < plan.ndim; ++d) {
      const R* m = matrix + plan.axis[d].component * plan.coords.component;
      for_runs(lattice, range, [&](int at, int length, i64 flat) {
        double base = m[lattice.ndim * column];
        for (i64 q = 0; q < last; ++q) {
          const i64 index = flat / lattice.stride[q];
          base += double(m[q * column]) * double(index);
          flat -= index * lattice.stride[q];
        }
        write_ramp(x[d] + at, length, R(base), m[last * column], flat);
      });
    }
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
  edges = 0;
  windows = false;
  if (!tuned) {
    for (int g = 0; g < groups; ++g) {
      mark_edge(*this, g);
      group[g].hard = ~Mask<R>{};
    }
    return;
  }
  unsigned left = ~0u >> (32 - groups);
  const int order = plan.axis[0].order;
  if (narrow_ && order <= 3 &&
      std::all_of(plan.axis, plan.axis + plan.ndim, [&](auto& a) { return a.order == order; })) {
    left = with_int<0, 3>(order, [&](auto order) {
      return with_int<1, kTunedDims>(plan.ndim, [&](auto ndim) {
        constexpr int Order = decltype(order)::value, D = decltype(ndim)::value;
        return nu > 0 ? locate_interior<Order, D, true>(*this)
                      : locate_interior<Order, D, false>(*this);
      });
    });
  }
  for (int d = 0; d < plan.ndim && left; ++d) {
    with_int<0, kKeys>(plan.axis[d].order, [&](auto order) { locate_axis<order>(*this, d, left); });
  }
  set_offsets(*this, left, narrow_);
  windows = __builtin_popcount(edges) < groups;
  each_edge([&](int g) {
    group[g].outside &= ~group[g].hard;
    windows |= !all(group[g].outside | group[g].hard);
  });
  look_ahead();
}

template <class R>
void Block<R>::look_ahead() {
  const Layout& coords = plan.coords;
  const i64 stride = plan.source == kMatrix ? 0 : coords.points.stride[coords.points.ndim - 1];
  const i64 next = coords.points.ndim == 1 ? (range.first + range.count) * stride : 0;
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
