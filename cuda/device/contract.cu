// Points, backward: the gradients of the coordinates and weights, summed over channels as they
// are sampled, so that no derivative is stored for every channel. With Image, the same pass
// adds the image's gradient too.
#include "sample.h"
#include "sums.h"

namespace interpol {

// Writes the gradient of the point's weight, and calls use(point, slopes) with that of its
// coordinates, by axis. The first of the point's lanes does both.
template <class S, bool Coords, bool Weight, bool Image, class Index, class Use>
INTERPOL_INLINE void contract_point(const PointsParams& params, const Item<Index>& item,
                                    const Use& use) {
  using R = typename S::Real;
  using V = Pack<R, S::kWidth>;
  constexpr int kDims = S::kDims, kHigh = S::kNu + Coords;
  const Plan& plan = params.plan;
  const auto* values = static_cast<const typename S::Value*>(params.values);
  const Located<S, kHigh> point(params, item.row, item.point);
  const Index first = element_at<S>(plan.values, item.row, item.point);

  R slopes[kDims] = {}, total = 0;
  each_channel(plan, item, [&](Index channel) {
    const Sample<S, kHigh> sample(params, point, channel);
    each_component<S, kHigh>(plan, [&](int component, Partial partial) {
      const Index at = first + component * Index(plan.values.component);
      const V cotangent = V::of([&](int l) {
        return R(widen(read(values + (at + (channel + l) * Index(plan.values.channel)))));
      });
      const auto add = [&](R& sum, const V& pack) {
        repeat<S::kWidth>(0, [&](int l) { sum += cotangent.lane[l] * pack.lane[l]; });
      };
      if constexpr (Image) {
        static_assert(S::kNu == 0);
        const AtomicSum<R> sum{static_cast<R*>(params.grad_image)};
        const Index pitch = Index(plan.image.channel);
        if (point.inside()) {
          spread<0>(Jet<V, kDims, 0>{{point.weight * cotangent}}, point.template taps<true>(),
                    point.image + channel * pitch, [&](Index to, const V& share) {
                      repeat<S::kWidth>(0, [&](int l) { sum.add(to + l * pitch, share.lane[l]); });
                    });
        }
      }
      if constexpr (Weight) add(total, sample(partial));
      static_for<Coords ? kDims : 0>([&](int d) {
        if (!point.vanishes(partial + along(d))) add(slopes[d], sample(partial + along(d)));
      });
    });
  });

  if constexpr (Weight) {
    auto* out = static_cast<typename S::Weight*>(params.grad_weight);
    total = sum_lanes<S::kLanes>(total);
    if (item.first == 0) put(out[item.row * Index(plan.points) + item.point], total);
  }
  if constexpr (Coords) {
    // A point outside has no gradient, even under a cotangent that is not finite.
    const bool outside = !point.inside() && !is_invalid(point.verdict);
    static_for<kDims>([&](int d) {
      const R slope = point.weight * sum_lanes<S::kLanes>(slopes[d]);
      slopes[d] = outside ? R(0) : slope;
    });
    if (item.first == 0) use(point, slopes);
  }
}

// Both gradients are contiguous.
template <class S, bool Coords, bool Weight, bool Image>
INTERPOL_KERNEL contract(INTERPOL_BY_VALUE PointsParams params) {
  using Index = typename S::Index;
  const Plan& plan = params.plan;
  auto* out = static_cast<typename S::Coord*>(params.grad_coords);
  each_item<S>(plan, Index(plan.points), 1, [&](const Item<Index>& item) {
    const Index first = (item.row * Index(plan.points) + item.point) * S::kDims;
    contract_point<S, Coords, Weight, Image>(params, item, [&](const auto&, const auto& slopes) {
      static_for<S::kDims>(
          [&](int d) { put(out[first + Index(plan.axis[d].component)], slopes[d]); });
    });
  });
}

// A warp sums one part of a row, in a fixed order, into sums (rows, parts, *the matrix's shape).
template <class S, bool Weight, bool Image>
INTERPOL_KERNEL contract_matrix(INTERPOL_BY_VALUE PointsParams params) {
  using R = typename S::Real;
  using Index = typename S::Index;
  constexpr int kDims = S::kDims, kColumns = S::kLattice + 1, kAbreast = kWarp / S::kLanes;
  constexpr int kRows = kDims + (S::kSource == kProjective);
  const Plan& plan = params.plan;
  grid_stride(plan.rows * params.parts * kWarp, [&](i64 i) {
    const Index warp = Index(i / kWarp), row = warp / params.parts, part = warp % params.parts;
    const int thread = int(i % kWarp);
    Item<Index> item{row, part * kAbreast + thread / S::kLanes, thread % S::kLanes * S::kWidth,
                     S::kLanes * S::kWidth};
    R moments[kRows][kColumns] = {};
    INTERPOL_ROLLED
    for (; item.point < Index(plan.points); item.point += params.parts * kAbreast) {
      contract_point<S, true, Weight, Image>(
          params, item, [&](const auto& point, const auto& slopes) {
            // The gradients of the homogeneous coordinates.
            R terms[kDims + 1] = {};
            static_for<kDims>([&](int d) {
              terms[d] = slopes[d];
              if constexpr (kRows > kDims) {
                terms[d] /= greater(point.divisor, R(kHorizon));
                terms[kDims] -= terms[d] * point.x[d];
              }
            });
            static_for<kRows>([&](int d) {
              static_for<kColumns>([&](int q) { moments[d][q] += terms[d] * point.position[q]; });
            });
          });
    }
    double* sums = static_cast<double*>(params.sums) + i64(warp) * kRows * kColumns;
    static_for<kRows>([&](int d) {
      static_for<kColumns>([&](int q) {
        const R sum = sum_lanes<kWarp>(moments[d][q]);
        if (thread == 0) sums[(d < kDims ? plan.axis[d].component : d) * kColumns + q] = sum;
      });
    });
  });
}

}  // namespace interpol
