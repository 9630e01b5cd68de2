#include "taps.h"

#include "common/boxes.h"

namespace interpol {
namespace {

// A long axis is nearly all interior, where no bound need be looked at.
template <class G, int Order, class R>
i64 make_points(const PointAxis<G, i64, Order> axis, i64 most, i64 count, i64 first, i64* index,
                R* weight) {
  constexpr int kTaps = taps_of(Order);
  int used = 0;
  for (i64 j = first; j < first + count; ++j, index += most, weight += most) {
    AxisTaps<G, i64, kTaps, 0> found{};
    axis.find(j, found);
    int n = 0;
    repeat<kTaps>(0, [&](int t) INTERPOL_LAMBDA {
      if (found.present >> t & 1) index[n] = found.offset[t], weight[n++] = R(found.weight[0][t]);
    });
    used = std::max(used, n);
    for (; n < most; ++n) index[n] = -1, weight[n] = 0;
  }
  return used;
}

template <int Filter, int Order, class G, class R>
i64 make_taps(const TapSource<R>& source, i64 first, i64 end, i64* index, R* weight) {
  // A copy, which the stores below cannot change, so that its divisions leave the loop.
  TableAxis axis = source.axis;
  axis.stride = 1;
  const BoxAxis<G> box(source.p, axis, G(source.start), G(source.step));
  const i64 most = source.most;
  const bool lost = source.p.lost;
  i64 used = 0;
  if constexpr (Filter == kPoint) {
    if (!lost)
      return make_points(PointAxis<G, i64, Order>(box), most, end - first, first, index, weight);
  }
  for (i64 j = first; j < end; ++j, index += most, weight += most) {
    i64 count = 0;
    const double share = box.template taps<Filter, Order>(j, [&](i64 i, auto w) INTERPOL_LAMBDA {
      if (count < most) index[count] = i, weight[count++] = R(w);
    });
    if (lost) index[0] = 0, weight[0] = R(share), count = 1;
    used = std::max(used, count);
    for (; count < most; ++count) index[count] = -1, weight[count] = 0;
  }
  return used;
}

template <class G, class R>
auto maker(const Tables& p, const TableAxis& axis, double step) {
  if (p.filter == kArea) return make_taps<kArea, 0, G, R>;
  if (p.filter == kPixels) return make_taps<kPixels, 0, G, R>;
  if (p.filter == kWidened && axis.order == 1) return make_taps<kWidened, 1, G, R>;
  if (p.filter == kWidened && !BoxAxis<G>(p, axis, 0, G(step)).is_plain_sample())
    return make_taps<kWidened, kLanczos, G, R>;  // Any order that is not sampled would do.
  return with_int<0, kKeys>(axis.order, [&](auto order) {
    constexpr int Order = decltype(order)::value;
    return p.filter == kMean ? make_taps<kMean, Order, G, R> : make_taps<kPoint, Order, G, R>;
  });
}

}  // namespace

template <class R>
TapSource<R>::TapSource(const Tables& p, const TableBuffers& b, int d, i64 row)
    : p(p), axis(p.axis[d]) {
  if (p.tables == 1) row = 0;
  if (p.filter == kGiven) {
    const i64 entries = axis.outputs * (most = axis.taps);
    given_index = b.taps[d] + row * entries;
    if (b.weights[d]) given_weight = static_cast<const R*>(b.weights[d]) + row * entries;
    bool wrong = false;
    for (i64 e = 0; e < entries; ++e) wrong |= u64(given_index[e]) + 1 > u64(axis.size);
    if (wrong) throw BadOperand();
    return;
  }
  const auto read = [&](auto type) {
    using G = decltype(type);
    start = static_cast<const G*>(b.start)[row * p.start_stride[0] + d * p.start_stride[1]];
    step = static_cast<const G*>(b.step)[row * p.step_stride[0] + d * p.step_stride[1]];
    const BoxAxis<G> box(p, axis, G(start), G(step));
    if ((is_nan = box.is_nan())) return;
    if (!(box.most_taps() <= tap_limit(axis))) throw BadOperand();
    most = std::max<i64>(i64(box.most_taps()), 1);
    make_ = maker<G, R>(p, axis, step);
  };
  p.geometry_type == kF32 ? read(float{}) : read(double{});
}

template class TapSource<float>;
template class TapSource<double>;

}  // namespace interpol
