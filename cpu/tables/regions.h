// The taps of every row of a call, packed so that a row takes memory in proportion to its box.
#pragma once

#include <tuple>
#include <vector>

#include "rows.h"
#include "taps.h"

namespace interpol {

template <class R>
struct alignas(2 * sizeof(R)) Tap {
  R weight;
  int index;
};

template <class R>
class Regions {
 public:
  Regions(const Tables& p, const TableBuffers& b) : image(p.rows), p_(p) {
    for (int d = 0; d < p.ndim; ++d) before_[d + 1] = before_[d] + p.axis[d].outputs;
    starts_.reserve(p.tables * before_[p.ndim] + 1);
    taps_.reserve(4 * starts_.capacity());
    starts_.push_back(0);
    bool is_nan = false;
    for (i64 row = 0; row < p.rows; ++row) {
      if ((image[row] = image_of(p, b.index, b.level, row)) == kOutOfRange) throw BadOperand();
      if (row < p.tables) {
        is_nan = false;
        if (image[row] >= 0 || p.tables == 1) {
          for (int d = 0; d < p.ndim && !is_nan; ++d) is_nan = !append(TapSource<R>(p, b, d, row));
        }
        starts_.resize((row + 1) * before_[p.ndim] + 1, i64(taps_.size()));
      }
      if (is_nan && image[row] >= 0) image[row] = kNanRow;
    }
  }

  // The taps of output j along axis d, and their number.
  INTERPOL_INLINE std::pair<const Tap<R>*, int> taps(i64 row, int d, i64 j) const {
    const i64* start = first_of(row, d) + j;
    return {taps_.data() + start[0], int(start[1] - start[0])};
  }

  // How many samples a row reads in each channel.
  double reads(i64 row) const {
    double count = 1;
    for (int d = 0; d < p_.ndim; ++d) count *= double(*first_of(row, d + 1) - *first_of(row, d));
    return count;
  }

  // The first sample that a row reads along axis d, and the one after its last.
  std::pair<i64, i64> span(i64 row, int d) const {
    const auto [low, high] =
        std::minmax_element(taps_.data() + *first_of(row, d), taps_.data() + *first_of(row, d + 1),
                            [](const Tap<R>& a, const Tap<R>& b) { return a.index < b.index; });
    if (*first_of(row, d) == *first_of(row, d + 1)) return {0, 0};
    return {low->index, high->index + 1};
  }

  std::vector<i64> image;  // of each row, or a NoImage

 private:
  INTERPOL_INLINE const i64* first_of(i64 row, int d) const {
    return starts_.data() + (p_.tables > 1 ? row * before_[p_.ndim] : 0) + before_[d];
  }

  // Drops the absent taps, and merges nearby ones that read one sample. False for a NaN box.
  bool append(const TapSource<R>& source) {
    const i64 look_back = p_.filter == kPixels ? 1 : 8;  // A cell's pixels come in order.
    if (source.is_nan) return false;
    const i64 most = source.most, outputs = source.axis.outputs;
    const i64* index = source.given_index;
    const R* weight = source.given_weight;
    if (p_.filter != kGiven) {
      index_.resize(outputs * most), weight_.resize(outputs * most);
      source.make(0, outputs, index_.data(), weight_.data());
      index = index_.data(), weight = weight_.data();
    }
    for (i64 j = 0; j < outputs; ++j) {
      for (i64 e = j * most; e < (j + 1) * most; ++e) {
        if (index[e] < 0) continue;
        const i64 oldest = std::max(i64(taps_.size()) - look_back, starts_.back());
        i64 same = i64(taps_.size()) - 1;
        while (same >= oldest && taps_[same].index != index[e]) --same;
        const R share = weight ? weight[e] : R(0);
        if (same >= oldest) {
          taps_[same].weight += share;
        } else {
          taps_.push_back({share, int(index[e])});
        }
      }
      starts_.push_back(i64(taps_.size()));
    }
    return true;
  }

  const Tables& p_;
  i64 before_[kMaxDims + 1] = {};  // the outputs of the earlier axes
  std::vector<Tap<R>> taps_;
  std::vector<i64> starts_, index_;
  std::vector<R> weight_;
};

// The taps of one output, on each axis. V is a number, or a vector of channels.
template <class R, int D>
struct Bin {
  const Tap<R>* taps[D];
  int count[D];

  INTERPOL_INLINE void choose(const Regions<R>& regions, i64 row, int d, i64 j) {
    std::tie(taps[d], count[d]) = regions.taps(row, d, j);
  }

  INTERPOL_INLINE bool empty() const {
    bool none = false;
    repeat<D>(0, [&](int d) INTERPOL_LAMBDA { none |= count[d] == 0; });
    return none;
  }

  template <class V, class Load>
  INTERPOL_INLINE V sum(const i64* stride, i64 at, const Load& load) const {
    int any = 0;
    repeat<D>(0, [&](int d) INTERPOL_LAMBDA { any |= count[d]; });
    if (__builtin_expect(any >= 2 * kLongSum, 0)) return by_halves<V>(*this, stride, at, load);
    return in_order<V, 0>(stride, at, load);
  }

  // The adjoint of sum: calls add(offset, term).
  template <int d = 0, class V, class Add>
  INTERPOL_INLINE void spread(const i64* stride, i64 at, const V& value, const Add& add) const {
    if constexpr (d == D) {
      add(at, value);
    } else {
      for (int t = 0; t < count[d]; ++t) {
        const Tap<R> tap = taps[d][t];
        spread<d + 1>(stride, at + tap.index * stride[d], tap.weight * value, add);
      }
    }
  }

  // Calls f(offset, pixel) for each tap in row-major order.
  template <int d = 0, class F>
  INTERPOL_INLINE void visit(const Tables& p, const i64* stride, i64 at, int pixel,
                             const F& f) const {
    if constexpr (d == D) {
      f(at, pixel);
    } else {
      for (int t = 0; t < count[d]; ++t) {
        const int i = taps[d][t].index;
        visit<d + 1>(p, stride, at + i * stride[d], pixel * int(p.axis[d].size) + i, f);
      }
    }
  }

 private:
  template <class V, int d, class Load>
  INTERPOL_INLINE V in_order(const i64* stride, i64 at, const Load& load) const {
    if constexpr (d == D) {
      return load(at);
    } else {
      V total{};
      for (int t = 0; t < count[d]; ++t) {
        const Tap<R> tap = taps[d][t];
        total += tap.weight * in_order<V, d + 1>(stride, at + tap.index * stride[d], load);
      }
      return total;
    }
  }

  template <class V, class Load>
  static __attribute__((noinline)) V by_halves(Bin bin, const i64* stride, i64 at, Load load) {
    const auto d = std::max_element(bin.count, bin.count + D) - bin.count;
    if (bin.count[d] <= kLongSum) return bin.template in_order<V, 0>(stride, at, load);
    Bin rest = bin;
    bin.count[d] /= 2, rest.count[d] -= bin.count[d], rest.taps[d] += bin.count[d];
    V total = by_halves<V>(bin, stride, at, load);
    total += by_halves<V>(rest, stride, at, load);
    return total;
  }
};

}  // namespace interpol
