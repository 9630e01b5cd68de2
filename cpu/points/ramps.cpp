// See Note [Ramps].
#include "ramps.h"

#include <cmath>

namespace interpol {
namespace {

// A shorter line does not repay finding its runs. The general rules are slower in float64.
constexpr i64 kShortLine = 512, kShortDoubleLine = 48;
// An offset of up to this many voxels is exact enough in float32: to within kRounding.
constexpr double kReach = 128, kRounding = 5e-5;

// The real numbers between `after` and `before`.
struct Interval {
  // Keeps those at which a + b * i > 0.
  INTERPOL_INLINE void keep(double a, double b) {
    const double root = b != 0 ? -a / b : a > 0 ? -INFINITY : INFINITY;
    after = b >= 0 ? greater(after, root) : after;
    before = b < 0 ? lesser(before, root) : before;
  }

  INTERPOL_INLINE Run whole_numbers(Run within) const {
    const double first = double(within.first), end = double(within.end);
    const i64 low = i64(clamp(after + 1, first, end));
    return {low, std::max(low, i64(std::ceil(clamp(before, first, end))))};
  }

  double after = -INFINITY, before = INFINITY;
};

}  // namespace

bool Ramps::suit(const Plan& plan, const Buffers& buffers) {
  if (plan.source < kMatrix || plan.nu > 0 || plan.reduce || buffers.weight) return false;
  i64 span = 0;
  for (int d = 0; d < plan.ndim; ++d) {
    const Axis& axis = plan.axis[d];
    if (axis.order != plan.axis[0].order || axis.order > 3 || axis.size >= 1 << 29) return false;
    span += axis.size * axis.stride;
  }
  return plan.ndim >= 2 && plan.ndim <= kUsualDims && span < 1LL << 31 && !plan.normalised &&
         plan.image.type != kF64 && plan.values.type != kF64 &&
         plan.lattice.size[plan.lattice.ndim - 1] >=
             (plan.real == kF64 ? kShortDoubleLine : kShortLine);
}

Ramps::Ramps(const Plan& plan, const Buffers& buffers) : plan_(plan), buffers_(buffers) {
  for (int d = 0; d < plan.ndim; ++d) limits_[d] = Limits<double>(plan, plan.axis[d]);
  locate_ = with_int<0, 3>(plan.axis[0].order, [&](auto order) {
    return with_int<2, kUsualDims>(plan.ndim, [&](auto ndim) {
      constexpr int Order = decltype(order)::value, D = decltype(ndim)::value;
      return plan.source == kProjective ? locate_as<Order, D, true> : locate_as<Order, D, false>;
    });
  });
}

// How many voxels a step from point i goes, along any axis.
double Ramps::steepest(i64 i) const {
  const int n = plan_.ndim;
  const double divisor = base_[n] + step_[n] * double(i);
  double most = 0;
  for (int d = 0; d < n; ++d)
    most = std::max(most, std::abs(step_[d] * base_[n] - base_[d] * step_[n]));
  return most / (divisor * divisor);
}

void Ramps::aim(i64 row, i64 line, Run part) {
  const int n = plan_.ndim, last = int(plan_.lattice.ndim) - 1;
  const bool projective = plan_.source == kProjective;
  double index[kMaxDims];
  for (int q = last - 1; q > 0; line /= plan_.lattice.size[q--])
    index[q] = double(line % plan_.lattice.size[q]);
  index[0] = double(line);
  const i64 matrix = offset_of(plan_.coords.rows, row), column = plan_.coords.points.stride[0];
  const auto entry = [&](i64 r, i64 q) {
    const i64 at = matrix + r * plan_.coords.component + q * column;
    return plan_.real == kF32 ? static_cast<const float*>(buffers_.coords)[at]
                              : static_cast<const double*>(buffers_.coords)[at];
  };
  base_[n] = 1, step_[n] = 0;
  for (int d = 0; d < n + projective; ++d) {
    const i64 r = d < n ? plan_.axis[d].component : n;
    base_[d] = entry(r, last + 1), step_[d] = entry(r, last);
    for (int q = 0; q < last; ++q) base_[d] += entry(r, q) * index[q];
  }

  // The rounding of a coordinate grows with the terms that it is summed from.
  const double ends[2] = {base_[n] + step_[n] * double(part.first),
                          base_[n] + step_[n] * double(part.end)};
  const double least = std::min(std::abs(ends[0]), std::abs(ends[1]));
  const auto terms = [&](int d) {
    return std::abs(base_[d]) + std::abs(step_[d]) * double(part.end);
  };
  double size = 0;
  for (int d = 0; d < n; ++d) size += terms(d) + double(plan_.axis[d].size) * terms(n);
  doubt_ = kRounding + size / least * (plan_.real == kF32 ? 0x1p-23 : 0x1p-50);
  outer = part, inner = {part.first, part.first};
  // This also holds for NaN, and for a line that meets the horizon.
  if (!(doubt_ < 0.25 && std::min(ends[0], ends[1]) > 2 * kHorizon)) return;

  Interval touching, inside;
  for (int d = 0; d < n; ++d) {
    const auto between = [&](Interval& i, double low, double high) INTERPOL_LAMBDA {
      if (is_finite(low)) i.keep(base_[d] - low * base_[n], step_[d] - low * step_[n]);
      if (is_finite(high)) i.keep(high * base_[n] - base_[d], high * step_[n] - step_[d]);
    };
    between(touching, limits_[d].outer_low - doubt_, limits_[d].outer_high + doubt_);
    between(inside, limits_[d].inner_low + doubt_, limits_[d].inner_high - doubt_);
  }
  outer = touching.whole_numbers(part);
  const Run run = inside.whole_numbers(outer);
  inner = {outer.first, outer.first};
  constexpr int L = kLanes<float>;
  if (run.end - run.first < L) return;
  const double groups = 2 * kReach / L / std::max(steepest(run.first), steepest(run.end - 1));
  if (groups < 1) return;
  // A divisor that changes much within a piece would lose digits.
  const double even = step_[n] == 0 ? kGroups : least / std::abs(step_[n]) / L;
  piece_ = int(clamp(std::min(groups / 2, even), 1., double(kGroups)));
  if (even >= 1) inner = {run.first, run.first + (run.end - run.first) / L * L};
}

template <int Order, int D, bool Projective>
unsigned Ramps::locate_as(const Ramps& ramps, Block<float>& block, i64 first) {
  using V = Vec<float>;
  using Ints = VecN<int, kLanes<float>>;
  constexpr int L = kLanes<float>, N = taps_of(Order);
  int stride[D];
  repeat<D>(0, [&](int d) INTERPOL_LAMBDA { stride[d] = int(block.plan.axis[d].stride); });
  const V doubt = splat(float(ramps.doubt_));
  Group<float>* group = block.group;
  unsigned unsure = 0;
  for (int g = 0, groups = block.groups; g < groups;) {
    const int end = std::min(g + ramps.piece_, groups), half = (end - g) * L / 2;
    const double middle = double(first + g * L + half);
    const double inverse = Projective ? 1 / (ramps.base_[D] + ramps.step_[D] * middle) : 1;
    V fraction[D], slope[D];
    int origin = 0;
    repeat<D>(0, [&](int d) INTERPOL_LAMBDA {
      const double x = (ramps.base_[d] + ramps.step_[d] * middle) * inverse;
      const int whole = int(x);
      fraction[d] = splat(float(x - whole));
      slope[d] = splat(float((ramps.step_[d] - (Projective ? x * ramps.step_[D] : 0)) * inverse));
      origin += (whole - Order / 2) * stride[d];
    });
    const V bend = splat(float(ramps.step_[D] * inverse));
    V place = from_lanes<V>([](int l) { return l; }) - float(half);
    for (; g < end; ++g, ++group, place += float(L)) {
      const V along = Projective ? place / (1 + bend * place) : place;
      Ints offset = Ints{} + origin;
      Mask<float> tie{};
      repeat<D>(0, [&](int d) INTERPOL_LAMBDA {
        V t, w[N];
        const Ints start =
            to_int(split<Order, float, VectorMath>(fraction[d] + slope[d] * along, true, t));
        offset += start * stride[d];
        tap_weights<Order, float>(t, 0, w);
        repeat<N>(0, [&](int j) INTERPOL_LAMBDA { group->weight[0][d][j] = w[j]; });
        if (Order == 0) tie |= lesser(t, 1 - t) < doubt;
      });
      store_wide(group->offset, offset);
      if (Order == 0) unsure |= unsigned(any(tie)) << g;
    }
  }
  return unsure;
}

}  // namespace interpol
