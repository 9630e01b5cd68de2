// The derivatives of the interpolant at a located point.
#pragma once

#include "located.h"

namespace interpol {

// A small jet is made in one pass over the taps. A large one would not fit the registers, so its
// derivatives take a pass each.
constexpr bool uses_jet(int dims, int high) { return high == 0 || (dims <= 3 && high <= 2); }

constexpr Partial partial_of(int dims, int slot) {
  Partial partial = 0;
  for (int d = 0; d < dims; ++d) partial += jet_order(dims, slot, d) * along(d);
  return partial;
}

// Calls f(slot) for the slot of a jet that holds a derivative. The search folds away.
template <int Dims, int High, class F>
INTERPOL_INLINE void with_slot(Partial partial, const F& f) {
  static_for<jet_size(Dims, High)>([&](auto slot) {
    constexpr Partial held = partial_of(Dims, decltype(slot)::value);
    if (partial == held) f(slot);
  });
}

// Calls f(component, partial) for each entry of the values' derivative axes.
template <class S, int High, class F>
INTERPOL_INLINE void each_component(const Plan& plan, const F& f) {
  const auto visit = [&](int digits) {
    int component = 0;
    Partial partial = 0;
    static_for<S::kNu>([&](int) {
      const int d = digits % S::kDims;
      component = component * S::kDims + int(plan.axis[d].component);
      partial += along(d);
      digits /= S::kDims;
    });
    f(component, partial);
  };
  constexpr int count = S::components();
  if constexpr (uses_jet(S::kDims, High)) {
    static_for<count>(visit);
  } else {
    INTERPOL_ROLLED
    for (int digits = 0; digits < count; ++digits) visit(digits);
  }
}

// One pack of channels at one point. Call it with a derivative of order up to High.
template <class S, int High>
class Sample {
 public:
  using R = typename S::Real;
  using Index = typename S::Index;
  using V = Pack<R, S::kWidth>;

  INTERPOL_INLINE Sample(const PointsParams& params, const Located<S, High>& point, Index channel)
      : params_(params), point_(point), channel_(channel) {
    if constexpr (kJet) {
      if (point.interior) {
        jet_ = sum<false, High>(0);
      } else if (point.inside()) {
        jet_ = sum<true, High>(0);
      }
    }
  }

  INTERPOL_INLINE V operator()(Partial partial) const {
    if (!point_.inside()) return V::all(value_without_taps(point_.verdict, fill(), partial != 0));
    V value{};
    if (point_.vanishes(partial)) return value;
    if constexpr (kJet) {
      with_slot<S::kDims, High>(partial, [&](int slot) { value = jet_.slot[slot]; });
    } else {
      value = sum<true, 0>(partial).slot[0];
    }
    if constexpr (S::has(kFilled)) {
      value += V::all(fill_share<S::kDims>(fill(), S::kDims, point_.axes,
                                           [&](int d) { return order_in(partial, d); }));
    }
    return value;
  }

 private:
  static constexpr bool kJet = uses_jet(S::kDims, High);

  INTERPOL_INLINE R fill() const { return sizeof(R) == 4 ? R(params_.fill) : R(params_.plan.fill); }

  template <bool Checked, int Nu>
  INTERPOL_INLINE Jet<V, S::kDims, Nu> sum(Partial base) const {
    const auto* image = static_cast<const typename S::Image*>(params_.image);
    const Index start = point_.image + channel_ * Index(params_.plan.image.channel);
    return blend<V, S::kDims, Nu>(point_.template taps<Checked>(base), start,
                                  [&](Index at) { return Jet<V, 0, Nu>{{V::load(image + at)}}; });
  }

  const PointsParams& params_;
  const Located<S, High>& point_;
  const Index channel_;
  Jet<V, S::kDims, kJet ? High : 0> jet_;
};

}  // namespace interpol
