// Finds the windows and weights of a block's points. See Note [Windows].
#include "block.h"
#include "common/bounds.h"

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
using Starts = VecN<int, kLanes<R>>;

template <int Order, class R>
INTERPOL_INLINE Starts<R> locate_inside(Vec<R> x, R scale, bool round_up, int nu, int d,
                                        Group<R>& group) {
  return to_int(set_weights<Order, R>(x, splat(scale), round_up, nu, d, group)) -
         degree_of(Order) / 2;
}

// One axis of a group that has a point near or past its edge. Bound is kZero, kReplicate, or
// kPeriodic for any other.
constexpr int kPeriodic = kReplicate + 1;

template <int Order, int Bound, class R>
__attribute__((noinline)) Starts<R> locate_edge(const Block<R>& block, int d, Group<R>& group,
                                                Vec<R> x) {
  using V = Vec<R>;
  constexpr int N = taps_of(Order), kUnrolled = N <= 4 ? N : 0;
  const Plan& plan = block.plan;
  const Limits<R>& limits = block.limits[d];
  const int bound = Bound == kPeriodic ? plan.axis[d].bound : Bound, fold = plan.fold;
  const V zero{}, n = splat(limits.size), period = splat(limits.period);

  Mask<R> outside = keep(x < limits.low) | keep(x > limits.high);
  if (fold == kClamp || (fold == kNoFold && Bound != kPeriodic))
    x = clamp(x, zero - R(N + 1), n + R(N));
  Mask<R> hard = ~(keep(greater(x, -x) < limits.exact) | outside);
  x = select(hard | outside, zero, x);
  V slope = splat(R(1));
  if (fold != kNoFold) x = fold_coordinate<R, VectorMath>(x, limits.size, fold, slope);
  V i = set_weights<Order, R>(x, slope * limits.scale, plan.round_up, block.nu, d, group) -
        R(degree_of(Order) / 2);

  if (Bound == kPeriodic) i = VectorMath::wrap(i, period);
  V index[N], sign[N], start = splat(limits.last_start), end = zero, present = zero;
  repeat<kUnrolled>(N, [&](int j) INTERPOL_LAMBDA {
    index[j] = fold_tap(i, n, bound, sign[j]);
    start = lesser(start, index[j]);
    end = greater(end, index[j]);
    present += sign[j];
    i += R(1);
    if (Bound == kPeriodic) i = i == period ? zero : i;
  });
  if (bound == kDft) {
    // Keeps the taps on this block's side of the seam.
    const Mask<R> across = keep(end - start >= R(N)) & ~(outside | hard);
    const Mask<R> beyond = Mask<R>{} - LaneOf<Mask<R>>(block.side >> d & 1);
    repeat<kUnrolled>(N, [&](int j) INTERPOL_LAMBDA {
      sign[j] = select((across & keep(index[j] < index[0])) ^ beyond, zero, sign[j]);
    });
    start = select(beyond, zero, select(across, splat(limits.last_start), start));
    group.seams |= unsigned(any(across)) << d;
  }
  if (Bound == kZero) {
    outside |= keep(present == zero) & ~hard;
    if (plan.fill != 0) hard |= keep(present < R(N)) & ~outside;
  }
  for (int k = 0; k <= block.nu; ++k) {
    V* weight = group.weight[k][d];
    V w[N];
    repeat<kUnrolled>(N, [&](int j) INTERPOL_LAMBDA { w[j] = weight[j] * sign[j]; });
    repeat<kUnrolled>(N, [&](int place) INTERPOL_LAMBDA {
      const V sample = start + R(place);
      V sum = -zero;
      repeat<N>(0, [&](int j) INTERPOL_LAMBDA { sum += index[j] == sample ? w[j] : zero; });
      weight[place] = sum;
    });
  }
  group.outside |= outside;
  group.hard |= hard;
  return to_int(start);
}

template <class R>
INTERPOL_INLINE Mask<R> is_interior(const Limits<R>& limits, Vec<R> x) {
  return keep(x > limits.inner_low) & keep(x < limits.inner_high);
}

// One axis of any group. Sets `edge` if the bound has a say.
template <int Order, class R>
INTERPOL_INLINE Starts<R> locate_axis(const Block<R>& block, int d, Group<R>& group, Vec<R> x,
                                      bool& edge) {
  const Plan& plan = block.plan;
  if (all(is_interior(block.limits[d], x)))
    return locate_inside<Order>(x, block.limits[d].scale, plan.round_up, block.nu, d, group);
  edge = true;
  if constexpr (Order <= 1) {
    const Limits<R>& limits = block.limits[d];
    if (limits.clamps && block.nu == 0 && !any(keep(x != x))) {
      x = clamp(x, Vec<R>{}, splat(limits.size - 1));
      if (Order == 0) return locate_inside<0>(x, R(1), plan.round_up, 0, d, group);
      const Vec<R> start = lesser(VectorMath::floor(x), splat(limits.last_start));
      tap_weights<1, R>(x - start, 0, group.weight[0][d]);
      return to_int(start);
    }
  }
  return with_int<kZero, kPeriodic>(plan.axis[d].bound, [&](auto bound) INTERPOL_LAMBDA {
    return locate_edge<Order, decltype(bound)::value>(block, d, group, x);
  });
}

// Locates some groups under every rule. D is 0 for any axes and orders; otherwise there are D
// axes of that Order, and every offset fits an int.
template <int Order, int D, class R>
__attribute__((noinline)) void locate_groups(Block<R>& block, unsigned groups) {
  const Plan& plan = block.plan;
  const bool narrow = D > 0 || block.narrow;
  unsigned edges = 0, hard = 0, live = 0;
  for (; groups; groups &= groups - 1) {
    const int g = __builtin_ctz(groups);
    Group<R>& group = block.group[g];
    Vec<R> x[kTunedDims], total{};
    Mask<R> gone{};
    repeat<D>(plan.ndim, [&](int d) INTERPOL_LAMBDA {
      total += x[d] = load<Vec<R>>(block.x[d] + g * kLanes<R>);
      gone |= keep(x[d] < block.limits[d].outer_low) | keep(x[d] > block.limits[d].outer_high);
    });
    group.hard = Mask<R>{}, group.seams = 0;
    group.outside = gone & ~not_finite(total);
    if (all(group.outside)) {
      edges |= 1u << g;
      store_wide(group.offset, group.start = Starts<R>{});
      continue;
    }
    bool edge = false;
    Starts<R> start[kTunedDims], offset{};
    repeat<D>(plan.ndim, [&](int d) INTERPOL_LAMBDA {
      if constexpr (D > 0) {
        start[d] = locate_axis<Order>(block, d, group, x[d], edge);
      } else {
        start[d] = with_int<0, kKeys>(plan.axis[d].order, [&](auto order) INTERPOL_LAMBDA {
          return locate_axis<decltype(order)::value>(block, d, group, x[d], edge);
        });
      }
      if (narrow) offset += start[d] * int(plan.axis[d].stride);
    });
    group.start = start[0];
    store_wide(group.offset, offset);
    for (int d = 0; !narrow && d < plan.ndim; ++d) {
      for (int l = 0; l < kLanes<R>; ++l) group.offset[l] += start[d][l] * plan.axis[d].stride;
    }
    group.outside &= ~group.hard;
    edges |= unsigned(edge) << g;
    hard |= unsigned(any(group.hard)) << g;
    live |= unsigned(!all(group.outside | group.hard)) << g;
  }
  block.edges = edges, block.hard = hard, block.live |= live;
}

// Takes the groups that are interior on every axis in a tight loop, and then the others.
template <int Order, int D, bool Derivatives, class R>
void locate_uniform(Block<R>& block) {
  Limits<R> limits[D];
  const R* from[D];
  int stride[D];
  repeat<D>(0, [&](int d) INTERPOL_LAMBDA {
    limits[d] = block.limits[d], from[d] = block.x[d], stride[d] = int(block.plan.axis[d].stride);
  });
  const bool round_up = block.plan.round_up;
  const int nu = Derivatives ? block.nu : 0;
  Group<R>* group = block.group;
  unsigned left = 0;
  for (int g = 0, groups = block.groups; g < groups; ++g, ++group) {
    Vec<R> x[D];
    Mask<R> inside = ~Mask<R>{};
    repeat<D>(0, [&](int d) INTERPOL_LAMBDA {
      x[d] = load<Vec<R>>(from[d] + g * kLanes<R>);
      inside &= is_interior(limits[d], x[d]);
    });
    if (__builtin_expect(!all(inside), 0)) {
      left |= 1u << g;
      continue;
    }
    Starts<R> offset{};
    repeat<D>(0, [&](int d) INTERPOL_LAMBDA {
      const auto start = locate_inside<Order>(x[d], limits[d].scale, round_up, nu, d, *group);
      if (d == 0) group->start = start;
      offset += d == D - 1 && stride[d] == 1 ? start : start * stride[d];
    });
    store_wide(group->offset, offset);
  }
  block.live = block.all_groups() & ~left;
  if (left) locate_groups<Order, D>(block, left);
}

}  // namespace

template <class R>
Limits<R>::Limits(const Plan& plan, const Axis& axis) {
  const double n = double(axis.size), half = 0.5 * taps_of(axis.order);
  const double reach = std::max(half - 1, plan.fold == kNoFold ? -0.5 : 0.0);
  const bool counts = n < kExactLimit<R>;
  const bool ends = counts && axis.bound == kZero && plan.fold == kNoFold;
  low = R(axis.low), high = R(axis.high);
  inner_low = R(std::max(reach, axis.low)), inner_high = R(std::min(n - 1 - reach, axis.high));
  outer_low = ends ? std::max(low, R(-half)) : low;
  outer_high = ends ? std::min(high, R(n - 1 + half)) : high;
  exact = counts ? kExactLimit<R> : 0;
  last_start = counts ? R(std::max(n - 2 * half, 0.0)) : 0;
  clamps = counts && !is_finite(low) &&
           (plan.fold == kClamp ? axis.bound <= kReplicate
                                : plan.fold == kNoFold && axis.bound == kReplicate);
  size = R(n), period = R(period_of(axis.bound, axis.size)), scale = R(axis.scale);
}

template <class R>
void locate_some(Block<R>& block, unsigned groups) {
  locate_groups<0, 0>(block, groups);
}

template <class R>
Locator<R> locator(const Block<R>& block) {
  const Plan& plan = block.plan;
  const int order = plan.axis[0].order;
  const bool uniform =
      std::all_of(plan.axis, plan.axis + plan.ndim, [&](auto& a) { return a.order == order; });
  if (!uniform || !block.narrow || (order > 3 && order != kKeys))
    return [](Block<R>& block) { locate_some(block, block.all_groups()); };
  return with_int<0, 4>(order, [&](auto order) {
    return with_int<1, kTunedDims>(plan.ndim, [&](auto ndim) {
      constexpr int Order = decltype(order)::value < 4 ? decltype(order)::value : kKeys;
      constexpr int D = decltype(ndim)::value;
      return block.nu > 0 ? locate_uniform<Order, D, true, R> : locate_uniform<Order, D, false, R>;
    });
  });
}

template struct Limits<float>;
template struct Limits<double>;
template void locate_some(Block<float>&, unsigned);
template void locate_some(Block<double>&, unsigned);
template Locator<float> locator(const Block<float>&);
template Locator<double> locator(const Block<double>&);

}  // namespace interpol
