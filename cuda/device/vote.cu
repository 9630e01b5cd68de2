// Points, on a label map: each point takes the label whose taps weigh most.
#include "../common/vote.h"
#include "located.h"

namespace interpol {

// A thread has no room for a tally, so it makes one pass over the taps for each label among
// them. A pass also finds the next label, and most points need only one.
template <class Label, class Point, class Index>
INTERPOL_INLINE Label elect(const Point& point, const Label* image, Index start, i64 fill) {
  using R = decltype(point.template taps<true>().weight(0, 0, 0));
  Election election{fill};
  // An absent tap still has an offset within the image, and at worst stands with a score of 0.
  Index corner = start;
  static_for<Point::kDims>([&](int d) { corner += point.axes[d].offset[0]; });
  const Label opener = read(image + corner);
  Label candidate = opener;
  for (bool opening = true, more = true; more; opening = false) {
    R score = 0;
    Label next = candidate;
    more = false;
    spread<0>(Jet<R, Point::kDims, 0>{{R(1)}}, point.template taps<true>(), start,
              [&](Index at, R weight) {
                const Label label = read(image + at);
                if (label == candidate) score += weight;
                if (label != opener && (opening || label > candidate) && (!more || label < next)) {
                  next = label;
                  more = true;
                }
              });
    election.offer(i64(candidate), score);
    candidate = next;
  }
  return Label(election.label);
}

// The values are contiguous. Votes are summed in float64, so that ties are real ties, unless
// there is one tap and finding it is exact.
template <class S>
INTERPOL_KERNEL vote(INTERPOL_BY_VALUE PointsParams params) {
  using Index = typename S::Index;
  using Label = typename S::Image;
  using R = Either<S::max_degree() == 0 && S::kFold == kNoFold, typename S::Real, double>;
  const Plan& plan = params.plan;
  const Label* image = static_cast<const Label*>(params.image);
  Label* values = static_cast<Label*>(params.values);
  each_item<S>(plan, Index(plan.points), params.parts, [&](const Item<Index>& item) {
    const Located<S, 0, R, 16> point(params, item.row, item.point);
    each_channel(plan, item, [&](Index channel) {
      Label label = is_invalid(point.verdict) ? Label(0) : Label(plan.label_fill);
      if (point.inside()) {
        const Index start = point.image + channel * Index(plan.image.channel);
        label = elect(point, image, start, plan.label_fill);
      }
      values[(item.row * Index(plan.channels) + channel) * Index(plan.points) + item.point] = label;
    });
  });
}

}  // namespace interpol
