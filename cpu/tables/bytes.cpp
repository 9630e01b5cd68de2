// Fixed-point tables on the two axes of uint8 pictures, in integer arithmetic.
//
// One loop sums whole lines, 32 bytes at a time. The last axis uses it too, on bands of 32 lines
// that are transposed before and after. Only the bands in use are kept, so they stay in the cache.
#include <cmath>
#include <memory>
#include <vector>

#include "fused.h"
#include "runtime/runtime.h"
#include "runtime/simd.h"

namespace interpol {

#if defined(__AVX2__)
namespace {

using u8 = unsigned char;
constexpr i64 kBand = 32, kSquare = 16;

// A table with its taps in pairs, as the multiply-add instruction takes them.
struct PairTable {
  PairTable(const FusedAxis& axis, int bits)
      : taps((axis.taps + 1) / 2 * 2), bits(bits), index(axis.to * taps), weight(axis.to * taps) {
    const float unit = std::ldexp(1.f, bits), *given = static_cast<const float*>(axis.weight);
    const i64 *from = axis.index, count = axis.taps;
    i64* to = index.data();
    short* rounded = weight.data();
    float largest = 0;
    for (i64 j = 0, last = 0; j < axis.to; ++j, to += taps, rounded += taps) {
      for (i64 t = 0; t < count; ++t, ++from, ++given) {
        // An absent tap repeats the one before it, so that it reads nothing new.
        to[t] = last = *from < 0 ? last : *from;
        largest = greater(largest, std::abs(*given));
        rounded[t] = short(clamp(*given * unit, -32767.f, 32767.f));
      }
      to[taps - 1] = last;
    }
    fits = bits > 0 && largest * unit <= 32767 && largest * unit * float(count) < 1 << 23;
  }

  // Output j, from the 32 bytes at line(t) for each tap t.
  template <int Pairs, class Line>
  INTERPOL_INLINE __m256i sum(i64 j, const Line& line) const {
    const i64 taps = Pairs ? 2 * Pairs : this->taps;
    const __m256i zero{}, half = _mm256_set1_epi32(1 << bits >> 1);
    __m256i sums[4] = {half, half, half, half};
#pragma GCC unroll 4
    for (i64 t = 0; t < taps; t += 2) {
      const __m256i a = load<__m256i>(line(t)), b = load<__m256i>(line(t + 1));
      const __m256i pair = _mm256_set1_epi32(load<int>(&weight[j * taps + t]));
      repeat<4>(0, [&](int k) INTERPOL_LAMBDA {
        const auto both = k < 2 ? _mm256_unpacklo_epi8(a, b) : _mm256_unpackhi_epi8(a, b);
        const auto wide =
            k % 2 ? _mm256_unpackhi_epi8(both, zero) : _mm256_unpacklo_epi8(both, zero);
        sums[k] = _mm256_add_epi32(sums[k], _mm256_madd_epi16(wide, pair));
      });
    }
    // Packing clamps, and undoes the order of the unpacking.
    const auto words = [&](int k) INTERPOL_LAMBDA {
      const __m256i shift = _mm256_set1_epi32(bits);
      return _mm256_packs_epi32(_mm256_srav_epi32(sums[k], shift),
                                _mm256_srav_epi32(sums[k + 1], shift));
    };
    return _mm256_packus_epi16(words(0), words(2));
  }

  // Calls f with the number of pairs if they are few, so that their loop unrolls. Else with 0.
  template <class F>
  INTERPOL_INLINE void with_pairs(const F& f) const {
    with_int<0, 4>(taps > 8 ? 0 : int(taps / 2), f);
  }

  const i64 taps;
  const int bits;
  std::vector<i64> index;
  std::vector<short> weight;
  bool fits;  // the weights in 16 bits, and the sums in 32
};

// Transposes 16 x 16 bytes in each half of the vectors, from get(k) to put(k, vector).
template <class Get, class Put>
INTERPOL_INLINE void transpose(const Get& get, const Put& put) {
  // Four rounds of one shuffle. Four vectors at a time go through two of them, in registers.
  const auto twice = [](const auto& in, const auto& out) INTERPOL_LAMBDA {
    repeat<4>(0, [&](int k) INTERPOL_LAMBDA {
      const __m256i a = in(k), b = in(k + 4), c = in(k + 8), d = in(k + 12);
      repeat<2>(0, [&](int h) INTERPOL_LAMBDA {
        const auto ac = h ? _mm256_unpackhi_epi8(a, c) : _mm256_unpacklo_epi8(a, c);
        const auto bd = h ? _mm256_unpackhi_epi8(b, d) : _mm256_unpacklo_epi8(b, d);
        out(4 * k + 2 * h, _mm256_unpacklo_epi8(ac, bd));
        out(4 * k + 2 * h + 1, _mm256_unpackhi_epi8(ac, bd));
      });
    });
  };
  __m256i between[kSquare];
  twice(get, [&](int k, __m256i v) INTERPOL_LAMBDA { between[k] = v; });
  twice([&](int k) INTERPOL_LAMBDA { return between[k]; }, put);
}

// Calls f(start) for pieces that cover [first, end). The last overlaps the one before it.
template <i64 Piece, class F>
INTERPOL_INLINE void cover(i64 first, i64 end, const F& f) {
  for (; first < end; first += Piece) f(std::min(first, end - Piece));
}

class Resizer {
 public:
  Resizer(const Fused& p, int row_bits, int column_bits)
      : p_(p),
        rows_(p.axis[1], row_bits),
        columns_(p.axis[2], column_bits),
        width_(p.axis[2].to * p.inner) {
    const auto [low, high] = std::minmax_element(columns_.index.begin(), columns_.index.end());
    first_ = *low * p.inner, end_ = (*high + 1) * p.inner;
    for (i64& column : columns_.index) column = (column * p.inner - first_) * kBand;
    // The rows' taps count through the lines that are read at all.
    std::vector<i64> rank(p.axis[1].from);
    for (i64 line : rows_.index) rank[line] = 1;
    for (i64 line = 0; line < p.axis[1].from; ++line) {
      if (rank[line]) rank[line] = i64(lines_.size()), lines_.push_back(line * p.axis[1].stride);
    }
    for (i64& line : rows_.index) line = rank[line];
    for (auto row = rows_.index.begin(); row < rows_.index.end(); row += rows_.taps) {
      const auto [top, bottom] = std::minmax_element(row, row + rows_.taps);
      while (slots_ <= *bottom / kBand - *top / kBand) slots_ *= 2;
    }
  }

  bool suits() const {
    return rows_.fits && columns_.fits && width_ >= kBand && end_ - first_ >= kSquare &&
           2 * i64(lines_.size()) >= kSquare;
  }

  double cost() const {
    const double across = double(lines_.size()) * double(end_ - first_ + width_ * columns_.taps);
    return double(p_.images) * (across + double(p_.axis[1].to * width_ * rows_.taps)) / 32;
  }

  // Writes lines `first` to `end` of the result, which count through all its images.
  void run(const u8* source, u8* target, i64 first, i64 end) const {
    const i64 width = width_, band = kBand * width;
    const std::unique_ptr<u8[]> memory(new u8[slots_ * band + (end_ - first_ + width) * kBand]);
    std::vector<std::pair<i64, i64>> held(slots_, {-1, -1});  // the image, and the band
    std::vector<const u8*> taps(rows_.taps);
    for (i64 line = first; line < end; ++line) {
      const i64 image = line / p_.axis[1].to, j = line % p_.axis[1].to;
      for (i64 t = 0; t < rows_.taps; ++t) {
        const i64 rank = rows_.index[j * rows_.taps + t], slot = rank / kBand & (slots_ - 1);
        if (const std::pair wanted{image, rank / kBand}; held[slot] != wanted) {
          held[slot] = wanted;
          resize_band(source + offset_of(p_.outer, image), wanted.second * kBand,
                      &memory[slots_ * band], &memory[slot * band]);
        }
        taps[t] = &memory[slot * band + rank % kBand * width];
      }
      rows_.with_pairs(
          [&](auto pairs) { sum_rows<pairs.value>(j, taps.data(), target + line * width); });
    }
  }

 private:
  template <int Pairs>
  __attribute__((noinline)) void sum_rows(i64 j, const u8* const* from, u8* __restrict to) const {
    cover<kBand>(0, width_, [&](i64 at) INTERPOL_LAMBDA {
      store(to + at, rows_.sum<Pairs>(j, [&](i64 t) INTERPOL_LAMBDA { return from[t] + at; }));
    });
  }

  template <int Pairs>
  __attribute__((noinline)) void sum_columns(const u8* columns, u8* __restrict to) const {
    for (i64 j = 0; j < p_.axis[2].to; ++j) {
      const i64* index = &columns_.index[j * columns_.taps];
      for (const u8* from = columns; from < columns + p_.inner * kBand; from += kBand, to += kBand)
        store(to, columns_.sum<Pairs>(j, [&](i64 t) INTERPOL_LAMBDA { return from + index[t]; }));
    }
  }

  // The last axis, on the band that starts at line `first` of those that are read.
  void resize_band(const u8* image, i64 first, u8* __restrict columns, u8* __restrict band) const {
    const u8* lines[kBand];
    for (i64 k = 0; k < kBand; ++k)
      lines[k] = image + first_ + lines_[std::min<size_t>(first + k, lines_.size() - 1)];
    cover<kSquare>(0, end_ - first_, [&](i64 at) INTERPOL_LAMBDA {
      transpose(
          [&](int k) INTERPOL_LAMBDA {
            return _mm256_set_m128i(load<__m128i>(lines[k + kSquare] + at),
                                    load<__m128i>(lines[k] + at));
          },
          [&](int k, __m256i v) INTERPOL_LAMBDA { store(columns + (at + k) * kBand, v); });
    });
    u8* const sums = columns + (end_ - first_) * kBand;
    columns_.with_pairs([&](auto pairs) { sum_columns<pairs.value>(columns, sums); });
    cover<kSquare>(0, width_, [&, width = width_](i64 at) INTERPOL_LAMBDA {
      transpose([&](int k) INTERPOL_LAMBDA { return load<__m256i>(sums + (at + k) * kBand); },
                [&](int k, __m256i v) INTERPOL_LAMBDA {
                  store(band + k * width + at, _mm256_castsi256_si128(v));
                  store(band + (k + kSquare) * width + at, _mm256_extracti128_si256(v, 1));
                });
    });
  }

  const Fused& p_;
  PairTable rows_, columns_;
  const i64 width_;         // of a line of the result, in bytes
  i64 first_, end_;         // the bytes of a source line that are read
  std::vector<i64> lines_;  // the offset of each source line that is read
  i64 slots_ = 1;           // how many bands are kept: a power of 2
};

}  // namespace

bool apply_to_bytes(const Fused& p, int row_bits, int column_bits, const void* from, void* to) {
  const Resizer resizer(p, row_bits, column_bits);
  if (!resizer.suits()) return false;
  const i64 lines = p.images * p.axis[1].to;
  prepare_output(to, lines * p.axis[2].to * p.inner);
  const int threads = threads_for(resizer.cost());
  on_threads(threads, [&](int k) {
    resizer.run(static_cast<const u8*>(from), static_cast<u8*>(to), lines * k / threads,
                lines * (k + 1) / threads);
  });
  return true;
}
#else
bool apply_to_bytes(const Fused&, int, int, const void*, void*) { return false; }
#endif

}  // namespace interpol
