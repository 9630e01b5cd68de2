// Points, transposed: spreads values over a contiguous image.
#include "sample.h"
#include "sums.h"

namespace interpol {

// With Limbs it adds in fixed point, and the one kernel serves both passes, so that they see the
// same terms.
template <class S, int Limbs>
INTERPOL_KERNEL scatter(INTERPOL_BY_VALUE PointsParams params) {
  using R = typename S::Real;
  using Index = typename S::Index;
  using V = Pack<R, S::kWidth>;
  constexpr int kDims = S::kDims, kNu = S::kNu;
  const Plan& plan = params.plan;
  const auto* values = static_cast<const typename S::Value*>(params.values);
  const auto sum = sum_into<R, Limbs>(params.image, params.sums, params.bits, params.measuring);
  const Index plane = Index(plan.image.channel);
  const auto add = [&](Index at, const V& share) {
    repeat<S::kWidth>(0, [&](int l) { sum.add(at + l * plane, share.lane[l]); });
  };

  each_item<S>(plan, Index(plan.points), params.parts, [&](const Item<Index>& item) {
    // Nothing waits for an atomic, so a long unrolled loop would gain nothing.
    const Located<S, kNu, R, (Limbs ? 8 : 16) / S::kWidth> point(params, item.row, item.point);
    if (!point.inside()) return;
    const Index first = element_at<S>(plan.values, item.row, item.point);
    each_channel(plan, item, [&](Index channel) {
      const Index from = first + channel * Index(plan.values.channel);
      const Index to = point.image + channel * plane;
      const auto each_value = [&](const auto& f) {
        each_component<S, kNu>(plan, [&](int component, Partial partial) {
          const Index at = from + component * Index(plan.values.component);
          if (!point.vanishes(partial)) f(partial, point.weight * V::load(values + at));
        });
      };
      if constexpr (uses_jet(kDims, kNu)) {
        auto jet = Jet<V, kDims, kNu>::empty_sum();
        each_value([&](Partial partial, const V& value) {
          with_slot<kDims, kNu>(partial, [&](int slot) { jet.slot[slot] += value; });
        });
        spread<kNu>(jet, point.template taps<true>(), to, add);
      } else {
        each_value([&](Partial partial, const V& value) {
          spread<0>(Jet<V, kDims, 0>{{value}}, point.template taps<true>(partial), to, add);
        });
      }
    });
  });
}

}  // namespace interpol
