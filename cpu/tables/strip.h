// A table along a line with too few channels to fill a vector. A vector then holds adjacent
// results, and each of their taps is fetched by permuting a load or two.
#pragma once

#include <vector>

#include "rows.h"
#include "runtime/simd.h"

namespace interpol {

// A run of the result's elements, prepared once for many lines.
template <class R>
class Strip {
 public:
  // If `padded`, the line that `apply` reads must have this many zeros after its `length` elements.
  static constexpr int kPadding = 2 * kLanes<R>;

  void prepare(const TableRows<R> rows, i64 inner, i64 first, i64 count) {
    const i64 begin = first / inner, end = (first + count - 1) / inner + 1;
    u64 low = rows.size;
    i64 high = -1;
    for (i64 e = rows.begin(begin), last = rows.begin(end); e < last; ++e)
      low = std::min<u64>(low, rows.index[e]), high = std::max(high, rows.index[e]);
    offset = std::min<i64>(low, high + 1) * inner, length = (high + 1) * inner - offset;
    count_ = count, span_ = 0;
    taps_.clear(), starts_.clear(), counts_.clear();
    i64 row = begin, channel = first % inner;
    for (i64 done = 0; done < count; done += L) {
      // Lanes past the end repeat the last.
      i64 entry[L], taps[L], shift[L], most = 0;
      repeat<L>(0, [&](int l) INTERPOL_LAMBDA {
        entry[l] = rows.begin(row), taps[l] = rows.begin(row + 1) - entry[l],
        shift[l] = channel - offset;
        most = std::max(most, taps[l]);
        if (done + l + 1 < count && ++channel == inner) channel = 0, ++row;
      });
      counts_.push_back(int(most));
      for (i64 t = 0; t < most; ++t) {
        Tap& tap = taps_.emplace_back();
        unsigned least = unsigned(length);
        int greatest = -1;
        repeat<L>(0, [&](int l) INTERPOL_LAMBDA {
          const bool present = t < taps[l] && rows.index[entry[l] + t] >= 0;
          const int index = present ? int(rows.index[entry[l] + t] * inner + shift[l]) : -1;
          tap.weight[l] = present ? rows.weight[entry[l] + t] : 0;
          repeat<kHalves>(0, [&](int h) INTERPOL_LAMBDA { tap.index[l * kHalves + h] = index; });
          least = std::min<unsigned>(least, index), greatest = std::max(greatest, index);
        });
        starts_.push_back(int(least));
        span_ = std::max(span_, greatest - int(least) + 1);
      }
    }
    encode();
  }

  // `line` holds the source's elements from `offset` on.
  template <class T>
  void apply(const R* line, T* to) const {
#if defined(__AVX2__)
    if (span_ <= L) return sum<1>(line, to);
    if (span_ <= 2 * L) return sum<2>(line, to);
#endif
    sum<0>(line, to);
  }

  i64 offset = 0, length = 0;
  bool padded = false;

 private:
  static constexpr int L = kLanes<R>, kWords = kLanes<int>, kHalves = kWords / L;
  // Bits of an index. A blend reads the highest bit, and a permutation the lowest three.
  static constexpr int kSecond = INT32_MIN, kAbsent = 1 << 30;

  // One tap of a vector of results.
  struct Tap {
    R weight[L];
    int index[kWords];  // -1 where absent, until it is encoded
  };

  // Turns the indices into permutations, if every tap's lie close enough together.
  void encode() {
    using Words = Vec<int>;
    const Words half = from_lanes<Words>([](int w) { return w % kHalves; });
    const bool permutes = kVectorBytes == 32 && span_ <= 2 * L;
    const int room = int(length) - (span_ <= L ? L : 2 * L);
    padded = permutes && room < 0;
    for (size_t t = 0; t < taps_.size(); ++t) {
      starts_[t] = std::min(starts_[t], std::max(room, 0));
      padded |= !permutes && any(load<Words>(taps_[t].index) < 0);
      const Words index = load<Words>(taps_[t].index), word = (index - starts_[t]) * kHalves + half;
      store(taps_[t].index, permutes ? (index < 0       ? kAbsent
                                        : word < kWords ? word
                                                        : word | kSecond)
                                     : (index < 0 ? int(length) : index));
    }
  }

  template <int Loads>
  static INTERPOL_INLINE Vec<R> fetch(const R* line, [[maybe_unused]] int start, const Tap& tap) {
#if defined(__AVX2__)
    if constexpr (Loads > 0) {
      const auto index = load<__m256i>(tap.index);
      __m256 v = _mm256_permutevar8x32_ps(load<__m256>(line + start), index);
      if (Loads == 2)
        v = _mm256_blendv_ps(v, _mm256_permutevar8x32_ps(load<__m256>(line + start + L), index),
                             bit_cast<__m256>(index));
      return bit_cast<Vec<R>>(
          _mm256_blendv_ps(v, __m256{}, bit_cast<__m256>(_mm256_slli_epi32(index, 1))));
    }
#endif
    return load_lanes<R>([&](int l) INTERPOL_LAMBDA { return line + tap.index[l * kHalves]; });
  }

  template <int Loads, class T>
  void sum(const R* line, T* to) const {
    const Tap* tap = taps_.data();
    const int *start = starts_.data(), *count = counts_.data();
    const auto next = [&]() INTERPOL_LAMBDA {
      Vec<R> total{};
      for (const Tap* end = tap + *count++; tap < end; ++tap)
        total += load<Vec<R>>(tap->weight) * fetch<Loads>(line, *start++, *tap);
      return total;
    };
    i64 left = count_;
    for (; left >= L; left -= L, to += L) store_as(to, next());
    if (left == 0) return;
    T last[L];
    store_as(last, next());
    repeat<L - 1>(0, [&](int l) INTERPOL_LAMBDA {
      if (l < left) to[l] = last[l];
    });
  }

  i64 count_ = 0;
  int span_ = 0;
  std::vector<Tap> taps_;
  std::vector<int> starts_, counts_;
};

}  // namespace interpol
