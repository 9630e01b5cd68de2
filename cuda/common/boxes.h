// The taps of one output of a box, along one axis. _core/boxes.py is the same in torch operators.
//
// Output j has a centre, start + (j + phase) * step / per, and a cell one step wide around it.
// G is the type of the start and the step. The order of the arithmetic in G is part of the
// contract, since it decides ties: a caller can reproduce torch's and torchvision's choices.
#pragma once

#include "point.h"
#include "tables.h"

namespace interpol {

// Kernels that only kWidened takes, after the B-splines and kKeys.
constexpr int kCatmullRom = kKeys + 1, kLanczos = kKeys + 2;
// One more bound: taps beyond the edge are dropped, and the others scaled to sum to 1.
constexpr int kCut = kDft + 1;

// Starts and steps are clamped to this, so that their products stay finite.
constexpr double kHuge = 1e18;

// The most taps that one output may walk. A box that needs more is refused.
INTERPOL_INLINE double tap_limit(const TableAxis& axis) { return 16. * axis.size + 65536; }

// Half the width of a kernel.
constexpr double radius_of(int order) {
  return order == kLanczos ? 3 : order >= kKeys ? 2 : (order + 1) / 2.;
}

// For u <= 0, the B-spline at u, or with `integrals` = 1 its integral up to u.
INTERPOL_INLINE double spline_left(int order, double u, int integrals) {
  double sum = 0, binomial = 1, factorial = 1, t = u + radius_of(order);
  for (int k = 2; k <= order + integrals; ++k) factorial *= k;
  for (int j = 0; t > 0; binomial *= double(j - order - 1) / (j + 1), ++j, t -= 1) {
    double term = binomial;
    for (int k = 0; k < order + integrals; ++k) term *= t;
    sum += term;
  }
  return sum / factorial;
}

INTERPOL_INLINE double spline_integral(int order, double u) {
  return u > 0 ? 1 - spline_left(order, -u, 1) : spline_left(order, u, 1);
}

// A kernel at a distance u of at most its radius.
INTERPOL_INLINE double kernel_at(int order, double u) {
  if (order <= 1) return order ? 1 - u : 1;
  if (order < kKeys) return spline_left(order, -u, 0);
  if (order == kLanczos) {
    const double pi = 3.141592653589793;
#if defined(__CUDACC__)
    const double sines = sinpi(u) * sinpi(u / 3);  // sin would need local memory.
#else
    const double sines = ::sin(pi * u) * ::sin(pi * u / 3);
#endif
    return u == 0 ? 1 : u < 3 ? 3 * sines / (pi * pi * u * u) : 0;
  }
  const double a = order == kKeys ? -0.75 : -0.5;
  return u < 1 ? ((a + 2) * u - (a + 3)) * u * u + 1 : a * (((u - 5) * u + 8) * u - 4);
}

template <class G>
class BoxAxis {
 public:
  INTERPOL_INLINE BoxAxis() {}
  INTERPOL_INLINE BoxAxis(const Tables& p, const TableAxis& axis, G start, G step)
      : p_(&p),
        axis_(&axis),
        start_(clamp(start, G(-kHuge), G(kHuge))),
        step_(clamp(step, G(-kHuge), G(kHuge))) {}

  INTERPOL_INLINE bool is_nan() const { return start_ != start_ || step_ != step_; }

  // Whether kWidened has nothing to widen here, and is kPoint.
  INTERPOL_INLINE bool is_plain_sample() const {
    return axis_->order <= kKeys && axis_->bound != kCut && ::fabs(spacing()) <= 1;
  }

  // A bound on the taps of any one output. Compare it with tap_limit before asking for them.
  INTERPOL_INLINE double most_taps() const {
    const double width = 2 * radius_of(axis_->order), cell = ::fabs(double(spacing()));
    if (p_->filter == kPoint) return width;
    if (p_->filter == kWidened) {
      const double taps = ::ceil(width * greater(cell, 1.)) + 1;
      return axis_->bound == kCut ? lesser(taps, double(axis_->readable)) : taps;
    }
    if (p_->filter == kMean && p_->samples) return width * p_->samples;
    if (p_->filter == kMean) return width * lesser(::ceil(cell), most_samples());
    // Rounding in G can lengthen a cell that lies far from the start.
    const double taps = ::ceil(cell * (1 + 3e-7 * double(axis_->outputs)) + width) + 1;
    return drops_taps() ? lesser(taps, double(axis_->readable)) : taps;
  }

  // Calls emit(sample, weight) for each tap of output j. Returns the weight that is lost, beyond a
  // zero bound or the window. Order is the axis's, and counts only for a kernel that is sampled.
  template <int Filter, int Order, class Emit>
  INTERPOL_INLINE double taps(i64 j, const Emit& emit) const {
    const G place = G(double(j) + axis_->phase), centre = start_ + along(place);
    if constexpr (Filter == kPoint) {
      return sample<Order>(centre, G(1), emit);
    } else if constexpr (Filter == kMean) {
      return mean<Order>(place - G(0.5), emit);
    } else {
      if constexpr (Filter == kWidened && Order <= kKeys) {
        if (is_plain_sample()) return sample<Order>(centre, G(1), emit);
      }
      if (!(centre >= G(axis_->low) && centre <= G(axis_->high))) return 1;
      return Filter == kWidened ? widened<Order>(centre, emit) : covered<Filter>(place, emit);
    }
  }

 protected:
  template <class Index>
  INTERPOL_INLINE Ruler<G, Index> ruler(Index stride) const {
    return {Index(axis_->readable), stride, 1, 0, G(axis_->low), G(axis_->high), 0, 0};
  }

  INTERPOL_INLINE G along(G place) const { return place * step_ / G(axis_->per); }
  INTERPOL_INLINE G spacing() const { return step_ / G(axis_->per); }
  INTERPOL_INLINE bool drops_taps() const { return axis_->bound == kZero || axis_->bound == kCut; }

  // How far beyond the ends a sample can still have a tap.
  INTERPOL_INLINE double margin() const {
    const bool fades = axis_->bound == kZero && p_->fold == kNoFold;
    return fades ? lesser(-axis_->low, radius_of(axis_->order)) : -axis_->low;
  }
  // The samples of a large cell lie about a pixel apart, so no more than these can have a tap.
  INTERPOL_INLINE double most_samples() const { return ::ceil(axis_->readable + 2 * margin()) + 4; }

  template <int Order, class Emit>
  INTERPOL_INLINE double sample(G x, G share, const Emit& emit) const {
    constexpr int kTaps = taps_of(Order);
    AxisTaps<G, i64, kTaps, 0> found;
    if (locate<Order, 0>(x, ruler(i64(1)), axis_->bound, p_->fold, p_->round_up, 0, found) !=
        kInside)
      return share;
#if defined(__CUDACC__)
    // One copy of `emit`, which holds the later axes. A variable index would leave the registers.
#pragma unroll 1
    for (int t = 0; t < kTaps; ++t) {
      if (found.present >> t & 1) emit(found.offset[0], found.weight[0][0] * share);
      repeat<kTaps>(0, [&](int k) {
        const int next = lesser(k + 1, kTaps - 1);
        found.offset[k] = found.offset[next], found.weight[0][k] = found.weight[0][next];
      });
    }
#else
    repeat<kTaps>(0, [&](int t) INTERPOL_LAMBDA {
      if (found.present >> t & 1) emit(found.offset[t], found.weight[0][t] * share);
    });
#endif
    return found.beyond[0] * share;
  }

  template <int Order, class Emit>
  INTERPOL_INLINE double mean(G place, const Emit& emit) const {
    const G cell = spacing(), begin = start_ + unfused_product(place, cell);
    const G count = p_->samples ? G(p_->samples) : -ScalarMath::floor(-cell);
    if (!(count > 0)) return 1;
    G first = 0;
    double taken = count;
    if (!p_->samples && count > most_samples()) {
      const G before = (G(-margin()) - begin) / (cell / count) - G(0.5);
      first = clamp(ScalarMath::floor(before), G(0), count);
      taken = lesser(most_samples(), double(count - first));
    }
    double lost = 1 - taken / count;
    for (i64 a = 0; a < i64(taken); ++a)
      lost += sample<Order>(begin + (first + G(a) + G(0.5)) * cell / count, 1 / count, emit);
    return lost;
  }

  template <int Order, class Emit>
  INTERPOL_INLINE double widened(double centre, const Emit& emit) const {
    const int order = Order == 1 ? 1 : axis_->order;  // The usual kernel then has no branches.
    const double stretch = greater(::fabs(double(spacing())), 1.), shrink = 1 / stretch;
    const double radius = radius_of(order), first = ::ceil(centre - radius * stretch);
    const auto weight = [&](double i) {
      return kernel_at(order, lesser(::fabs(i - centre) * shrink, radius));
    };
    return weigh(first, ::ceil(centre + radius * stretch) - 1, 0, weight, emit);
  }

  template <int Filter, class Emit>
  INTERPOL_INLINE double covered(G place, const Emit& emit) const {
    const double a = along(place - G(0.5)), b = along(place + G(0.5));
    if constexpr (Filter == kPixels) {
      // The whole part of the start is added last, so that it cannot round an edge.
      const double edge = double(start_) + 0.5, whole = ::floor(edge);
      const double first = whole + ::floor(edge - whole + lesser(a, b));
      const double last = whole + ::ceil(edge - whole + greater(a, b)) - 1;
      return weigh(first, last, last - first + 1, [](double) { return 1.; }, emit);
    } else {
      const double low = start_ + lesser(a, b), high = start_ + greater(a, b);
      const int order = axis_->order;
      const auto weight = [&](double i) {
        return spline_integral(order, high - i) - spline_integral(order, low - i);
      };
      if (!(high > low)) return 1;
      const double radius = radius_of(order);
      return weigh(::floor(low - radius) + 1, ::ceil(high + radius) - 1, high - low, weight, emit);
    }
  }

  // Emits taps `first` to `last` under the bound, scaled by their total. A total of 0 is summed.
  template <class Weight, class Emit>
  INTERPOL_INLINE double weigh(double first, double last, double total, const Weight& weight,
                               const Emit& emit) const {
    const i64 n = axis_->readable;
    const int bound = axis_->bound;
    const double from = drops_taps() ? greater(first, 0.) : first;
    const double to = drops_taps() ? lesser(last, double(n - 1)) : last;
    // Past 2^52 a double no longer counts by ones.
    if (!(from <= to) || ::fabs(from) > 0x1p52) return 1;
    if (bound == kCut) first = from, last = to, total = 0;
    if (total == 0) {
      for (double i = first; i <= last; ++i) total += weight(i);
    }
    if (total == 0) return 1;
    const double scale = 1 / total;
    const bool folds = is_periodic(bound) && bound != kCut;
    const i64 period = period_of(bound, n);
    double kept = 0;
    for (i64 i = i64(from); i <= i64(to); ++i) {
      const double w = weight(double(i)) * scale;
      i64 sign = 1, at = i;
      if (u64(i) >= u64(n))
        at = fold_tap(folds ? (i % period + period) % period : i, n, bound, sign);
      if (w != 0 && sign != 0) emit(at, w * double(sign));
      kept += w;
    }
    // Only the first tap of a range can have no weight, so this is exactly 0 if nothing is lost.
    const bool whole = to == last && (from == first || (from == first + 1 && weight(first) == 0));
    return whole ? 0 : 1 - kept;
  }

  const Tables* p_;
  const TableAxis* axis_;
  G start_, step_;
};

// The outputs of kPoint along one axis, with what the interior ones need held in registers.
template <class G, class Index, int Order>
class PointAxis : BoxAxis<G> {
 public:
  INTERPOL_INLINE PointAxis() {}
  INTERPOL_INLINE explicit PointAxis(const BoxAxis<G>& box) : BoxAxis<G>(box) {
    const TableAxis& axis = *this->axis_;
    ruler_ = this->ruler(Index(axis.stride)), phase_ = G(axis.phase), per_ = G(axis.per);
    set_interior<Order>(ruler_, this->p_->fold);
    // Beyond this, G may not hold an output's place.
    if (axis.outputs >= 1 << 22) ruler_.inner_high = ruler_.inner_low;
  }

  // Finds the taps of output j. An output that has none gets none present.
  template <class Taps>
  INTERPOL_INLINE void find(Index j, Taps& found) const {
    const Tables& p = *this->p_;
    const G length = unfused_product(G(j) + phase_, this->step_);
    G x = this->start_ + (per_ == 1 ? length : length / per_);
    if (x > ruler_.inner_low && x < ruler_.inner_high)
      return locate_interior<Order, 0>(x, ruler_, p.round_up, found);
    x = this->start_ + this->along(G(double(j) + this->axis_->phase));
    if (locate<Order, 0>(x, ruler_, this->axis_->bound, p.fold, p.round_up, 0, found) != kInside)
      found.present = 0;
  }

 private:
  Ruler<G, Index> ruler_;
  G phase_, per_;
};

}  // namespace interpol
