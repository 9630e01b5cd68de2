// The last step of a sum in fixed point. See Note [Fixed point] in sums.h.
#include "sums.h"

namespace interpol {

struct SettleParams {
  void* target;
  void* sums;
  i64 count;
  int bits;
};

template <class R, int Limbs>
INTERPOL_KERNEL settle(INTERPOL_BY_VALUE SettleParams params) {
  const auto sum = sum_into<R, Limbs>(params.target, params.sums, params.bits, false);
  grid_stride(params.count, [&](i64 at) { sum.settle(at); });
}

}  // namespace interpol
