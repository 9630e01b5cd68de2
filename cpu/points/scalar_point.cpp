#include "scalar_point.h"

namespace interpol {
namespace {

template <int Order, int Nu, class R, class Taps>
__attribute__((noinline)) int locate_axis(R x, const Plan& plan, const Axis& axis, int nu,
                                          Taps& taps) {
  return locate<Order, Nu>(x, axis, axis.bound, plan.fold, plan.round_up, nu, taps);
}

}  // namespace

template <class R>
int ScalarPoint<R>::locate(const R* x, int nu) {
  int verdict = kInside;
  for (int d = 0; d < plan_.ndim; ++d) {
    const Axis& axis = plan_.axis[d];
    verdict = std::max(verdict, with_int<0, kKeys>(axis.order, [&](auto order) {
                         return nu == 0 ? locate_axis<order, 0>(x[d], plan_, axis, 0, axes_[d])
                                        : locate_axis<order, -1>(x[d], plan_, axis,
                                                                 std::min(nu, degree_of(order)),
                                                                 axes_[d]);
                       }));
  }
  return verdict;
}

template <class R>
void ScalarPoint<R>::restrict_to(i64 begin, i64 end) {
  const i64 stride = plan_.axis[0].stride;
  From{*this, 0}.each(0, [&](int t) {
    const i64 offset = axes_[0].offset[t];
    if (offset < begin * stride || offset >= end * stride) axes_[0].present &= ~(1u << t);
  });
}

template <class R>
bool ScalarPoint<R>::choose(const int* orders) {
  for (int d = 0; d < plan_.ndim; ++d) {
    if (orders[d] > degree_of(plan_.axis[d].order)) return false;
    order_[d] = orders[d];
  }
  return true;
}

template <class R>
template <class S>
R ScalarPoint<R>::sum(const S* at, int d) const {
  const From taps{*this, d};
  const auto leaf = [](const S* at) INTERPOL_LAMBDA { return Jet<R, 0, 0>{R(widen(*at))}; };
  if (plan_.ndim == 1) return blend<R, 1, 0>(taps, at, leaf).slot[0];
  if (plan_.ndim == d + 2) return blend<R, 2, 0>(taps, at, leaf).slot[0];
  return blend<R, 1, 0>(taps, at, [&](const S* at) { return Jet<R, 0, 0>{sum(at, d + 1)}; })
      .slot[0];
}

template <class R>
R ScalarPoint<R>::sample(const void* image) const {
  const R value = with_number(
      plan_.image.type, [&](auto s) { return sum(static_cast<const decltype(s)*>(image), 0); });
  if (plan_.fill == 0) return value + R(0);
  return value + fill_share<0>(R(plan_.fill), plan_.ndim, axes_, [&](int d) { return order_[d]; });
}

template class ScalarPoint<float>;
template class ScalarPoint<double>;

}  // namespace interpol
