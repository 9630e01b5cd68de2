// One axis's whole table, as the passes over whole images take it.
#pragma once

#include <cmath>
#include <memory>
#include <utility>

#include "taps.h"

namespace interpol {

constexpr double kCostOfTap = 40;  // of making one, in simple operations

// (outputs, taps), with -1 for an absent tap. A given table is used where it lies.
template <class R>
class AxisTable {
 public:
  explicit AxisTable(const TapSource<R>& source)
      : index(source.given_index),
        weight(source.given_weight),
        taps(source.most),
        outputs_(source.axis.outputs) {
    if (source.p.filter == kGiven) return;
    own_index_.reset(new i64[outputs_ * taps]), own_weight_.reset(new R[outputs_ * taps]);
    index = own_index_.get(), weight = own_weight_.get();
    prepare_output(own_index_.get(), outputs_ * taps * sizeof(i64));
    constexpr i64 kRows = 1024;
    std::atomic<i64> used{1};
    Tasks tasks((outputs_ + kRows - 1) / kRows, kCostOfTap * double(outputs_ * taps));
    on_threads(tasks.threads, [&](int) {
      tasks.drain([&](i64 task) {
        const i64 first = task * kRows, end = std::min(first + kRows, outputs_);
        const i64 mine =
            source.make(first, end, &own_index_[first * taps], &own_weight_[first * taps]);
        for (i64 seen = used; seen < mine && !used.compare_exchange_weak(seen, mine);) continue;
      });
    });
    keep_columns(used);
    if (source.p.fixed_point) round_weights();
  }

  // Whether it leaves an axis of that size as it is.
  bool is_identity(i64 size) const {
    if (taps != 1 || size != outputs_) return false;
    for (i64 j = 0; j < size; ++j) {
      if (index[j] != j || weight[j] != 1) return false;
    }
    return true;
  }

  const i64* index;
  const R* weight;
  i64 taps;
  int bits = 0;  // after the point, if the weights are 16-bit integers

 private:
  void keep_columns(i64 used) {
    for (i64 j = 1; used < taps && j < outputs_; ++j) {
      std::copy_n(index + j * taps, used, &own_index_[j * used]);
      std::copy_n(weight + j * taps, used, &own_weight_[j * used]);
    }
    taps = used;
  }

  // As Pillow and torch have them: 16-bit integers, with the taps that an edge repeats merged.
  void round_weights() {
    R* w = own_weight_.get();
    for (i64 j = 0; j < outputs_; ++j) {
      for (i64 e = (j + 1) * taps - 1; e > j * taps; --e) {
        if (index[e] == index[e - 1]) w[e - 1] += std::exchange(w[e], R(0));
      }
    }
    const double largest = *std::max_element(w, w + outputs_ * taps);
    while (bits < 22 && std::ldexp(largest, bits + 1) + 0.5 < 32768) ++bits;
    const double unit = std::ldexp(1., bits), part = 1 / unit;
    for (i64 e = 0; e < outputs_ * taps; ++e)
      w[e] = R(i64(w[e] * unit + (w[e] < 0 ? -0.5 : 0.5)) * part);
  }

  i64 outputs_;
  std::unique_ptr<i64[]> own_index_;
  std::unique_ptr<R[]> own_weight_;
};

}  // namespace interpol
