// Tables from uint8 to uint8, where converting the bytes would take longer than summing them.
#include "bytes.h"

#include <vector>

#include "runtime.h"
#include "simd.h"

namespace interpol {

#if defined(__AVX2__)
namespace {

constexpr int L = kLanes<float>, kWindow = 16, kLines = 4;

// One tap of a vector of results. That of four adjacent results mostly lies within 16 bytes, so a
// load and a shuffle fetch and widen it, with no transposition.
struct Fetch {
  int shuffle[L];
  float weight[L];
  i64 start[2];  // of each half's window
};

// The last vector of a line overlaps the one before it. Empty if some tap's bytes lie too far
// apart.
std::vector<Fetch> fetches_of(const Table& table, const TableBuffers& buffers) {
  const i64 taps = table.entries / table.rows, inner = table.inner, width = table.rows * inner;
  std::vector<Fetch> fetches((width + L - 1) / L * taps);
  for (i64 first = 0; first < width; first += L) {
    i64 entry[L], channel[L];
    for (int l = 0; l < L; ++l) {
      const i64 at = std::min(first, width - L) + l;
      entry[l] = at / inner * taps, channel[l] = at % inner;
    }
    for (i64 t = 0; t < taps; ++t) {
      Fetch& fetch = fetches[first / L * taps + t];
      i64 at[L];
      fetch.start[0] = fetch.start[1] = table.size * inner - kWindow;
      for (int l = 0; l < L; ++l) {
        const i64 index = buffers.index[entry[l] + t];
        if (index < -1 || index >= table.size) return {};
        at[l] = index < 0 ? -1 : index * inner + channel[l];
        if (at[l] >= 0) fetch.start[l / 4] = std::min(fetch.start[l / 4], at[l]);
      }
      for (int l = 0; l < L; ++l) {
        if (at[l] < 0) continue;
        if (at[l] - fetch.start[l / 4] >= kWindow) return {};
        // The three high bytes ask for zeros.
        fetch.shuffle[l] = -256 + int(at[l] - fetch.start[l / 4]);
        fetch.weight[l] = static_cast<const float*>(buffers.weight)[entry[l] + t];
      }
    }
  }
  return fetches;
}

bool short_rows(const Table& table, const TableBuffers& buffers) {
  const i64 from = table.size * table.inner, width = table.rows * table.inner;
  if (table.outer < 4 * kLines || from < kWindow || width < L) return false;
  const std::vector<Fetch> fetches = fetches_of(table, buffers);
  if (fetches.empty()) return false;
  const i64 taps = table.entries / table.rows;
  Tasks tasks((table.outer + kLines - 1) / kLines, double(table.outer * width) * double(taps) / 2);
  on_threads(tasks.threads, [&](int) {
    tasks.drain([=, all = fetches.data(), lines = table.outer](i64 task) {
      const Byte* source[kLines];
      Byte* target[kLines];
      for (int n = 0; n < kLines; ++n) {
        const i64 line = std::min(task * kLines + n, lines - 1);
        source[n] = static_cast<const Byte*>(buffers.source) + line * from;
        target[n] = static_cast<Byte*>(buffers.target) + line * width;
      }
      const Fetch* fetch = all;
      for (i64 first = 0; first < width; first += L) {
        Vec<float> sums[kLines] = {};
        for (const Fetch* end = fetch + taps; fetch < end; ++fetch) {
          repeat<kLines>(0, [&](int n) INTERPOL_LAMBDA {
            const auto windows = from_parts<float>(
                [&](int p) INTERPOL_LAMBDA { return load<__m128>(source[n] + fetch->start[p]); });
            const __m256i whole =
                _mm256_shuffle_epi8(bit_cast<__m256i>(windows), load<__m256i>(fetch->shuffle));
            sums[n] += load<Vec<float>>(fetch->weight) * _mm256_cvtepi32_ps(whole);
          });
        }
        repeat<kLines>(0, [&](int n) INTERPOL_LAMBDA {
          store_as(target[n] + std::min(first, width - L), sums[n]);
        });
      }
    });
  });
  return true;
}

// A vector of bytes at a time. Packing the sums undoes the order in which they were unpacked.
bool long_rows(const Table& table, const TableBuffers& buffers) {
  const i64 inner = table.inner, taps = table.entries / table.rows;
  const i64* index = buffers.index;
  const auto valid = [&](i64 i) { return i >= -1 && i < table.size; };
  if (!std::all_of(index, index + table.entries, valid)) return false;
  Tasks tasks(table.outer * table.rows, double(table.outer * inner) * double(table.entries) / 4);
  on_threads(tasks.threads, [&](int) {
    tasks.drain([&](i64 task) {
      const i64 count = taps, width = inner, first = task % table.rows * taps, *row = index + first;
      const float* weight = static_cast<const float*>(buffers.weight) + first;
      const Byte* source =
          static_cast<const Byte*>(buffers.source) + task / table.rows * table.size * inner;
      Byte* target = static_cast<Byte*>(buffers.target) + task * inner;
      const __m256i zero{};
      for (i64 next = 0; next < width; next += kVectorBytes) {
        const i64 at = std::min(next, width - kVectorBytes);
        Vec<float> sums[4] = {};
        for (i64 t = 0; t < count; ++t) {
          if (row[t] < 0) continue;
          const auto bytes = load<__m256i>(source + row[t] * width + at);
          repeat<2>(0, [&](int h) INTERPOL_LAMBDA {
            const auto words =
                h ? _mm256_unpackhi_epi8(bytes, zero) : _mm256_unpacklo_epi8(bytes, zero);
            sums[2 * h] += weight[t] * _mm256_cvtepi32_ps(_mm256_unpacklo_epi16(words, zero));
            sums[2 * h + 1] += weight[t] * _mm256_cvtepi32_ps(_mm256_unpackhi_epi16(words, zero));
          });
        }
        const auto words = [&](int k) INTERPOL_LAMBDA {
          return _mm256_packus_epi32(byte_levels(sums[k]), byte_levels(sums[k + 1]));
        };
        store(target + at, _mm256_packus_epi16(words(0), words(2)));
      }
    });
  });
  return true;
}

}  // namespace

bool apply_to_bytes(const Table& table, const TableBuffers& buffers) {
  if (table.items > 1 || buffers.start) return false;
  prepare_output(buffers.target, table.outer * table.rows * table.inner);
  if (table.inner >= kVectorBytes) return long_rows(table, buffers);
  return table.inner < L && short_rows(table, buffers);
}
#else
bool apply_to_bytes(const Table&, const TableBuffers&) { return false; }
#endif

}  // namespace interpol
