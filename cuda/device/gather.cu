// Points, forward: samples an image, or its derivatives.
#include "sample.h"

namespace interpol {

// The values are dense, with channels first or last. One thread makes the whole of a sum, so it
// needs no atomics.
template <class S>
INTERPOL_KERNEL gather(INTERPOL_BY_VALUE PointsParams params) {
  using R = typename S::Real;
  using Index = typename S::Index;
  constexpr int kComponents = S::components();
  const Plan& plan = params.plan;
  const Index samples = S::has(kSummed) ? Index(plan.samples) : 1;
  const Index outputs = Index(plan.points) / samples;
  auto* values = static_cast<typename S::Value*>(params.values);

  each_item<S>(plan, outputs, params.parts, [&](const Item<Index>& item) {
    INTERPOL_ROLLED
    for (Index k = 0; k < samples; ++k) {
      const Located<S, S::kNu> point(params, item.row, item.point * samples + k);
      const auto write = [&](Index channel) {
        const Sample<S, S::kNu> sample(params, point, channel);
        const Index channels = Index(plan.channels), plane = item.row * channels + channel;
        each_component<S, S::kNu>(plan, [&](int component, Partial partial) {
          const auto pack = point.weight * sample(partial);
          repeat<S::kWidth>(0, [&](int l) {
            const Index entry = (item.row * outputs + item.point) * kComponents + component;
            auto& out =
                values[S::has(kChannelsLast)
                           ? entry * channels + channel + l
                           : ((plane + l) * outputs + item.point) * kComponents + component];
            put(out, k == 0 ? pack.lane[l] : R(widen(out)) + pack.lane[l]);
          });
        });
      };
      // Two copies, so that the interior's is compiled with no test in it.
      if (point.interior) {
        each_channel(plan, item, write);
      } else {
        each_channel(plan, item, write);
      }
    }
  });
}

}  // namespace interpol
