// Non-maximum suppression, a round of boxes at a time, so that memory does not grow with their
// square. One kernel compares pairs, and a single block then settles the round in order.
#include "../common/overlap.h"
#include "kernel.h"

namespace interpol {

constexpr int kBits = 64;  // A round has at most kThreads words of as many boxes.

struct SuppressParams {
  Overlap plan;
  const void* boxes;
  const i64* classes;   // may be null
  unsigned char* keep;  // starts as all ones
  u64* masks;           // (boxes, words) of the round: the later boxes that each would suppress
  i64 first, end;       // of the round; first is a multiple of kBits
};

// A thread compares a box of the round with one word of boxes, of this round or an earlier one.
template <class R, int D, bool Rotated>
INTERPOL_KERNEL suppress_pairs(INTERPOL_BY_VALUE SuppressParams params) {
  constexpr int kWidth = kBoxWidth<D, Rotated>;
  const R* boxes = static_cast<const R*>(params.boxes);
  const R threshold = R(params.plan.threshold);
  const i64 count = params.end - params.first, words = (count + kBits - 1) / kBits;
  grid_stride(count * (params.first / kBits + words), [&](i64 thread) {
    const i64 me = params.first + thread % count, start = thread / count * kBits;
    const bool earlier = start < params.first;
    R mine[kWidth], theirs[kWidth];
    repeat<kWidth>(0, [&](int i) { mine[i] = read(boxes + me * kWidth + i); });
    u64 mask = 0;
    INTERPOL_ROLLED
    for (i64 other = earlier ? start : greater(start, me + 1);
         other < lesser(start + kBits, params.end); ++other) {
      if (earlier && !params.keep[other]) continue;
      if (params.classes && read(params.classes + other) != read(params.classes + me)) continue;
      repeat<kWidth>(0, [&](int i) { theirs[i] = read(boxes + other * kWidth + i); });
      const bool hit = earlier ? suppresses<D, Rotated>(theirs, mine, threshold)
                               : suppresses<D, Rotated>(mine, theirs, threshold);
      mask |= u64(hit) << (other - start);
    }
    if (!earlier) {
      params.masks[(me - params.first) * words + (start - params.first) / kBits] = mask;
    } else if (mask) {
      params.keep[me] = 0;
    }
  });
}

// One block. Thread w holds which boxes of word w are gone.
INTERPOL_KERNEL suppress_round(INTERPOL_BY_VALUE SuppressParams params) {
  __shared__ u64 diagonal[kBits], settled;
  const int count = int(params.end - params.first), words = (count + kBits - 1) / kBits;
  const int me = threadIdx.x;
  unsigned char* keep = params.keep + params.first;
  u64 gone = 0;
  for (int bit = 0; bit < kBits; ++bit)
    gone |= u64(me * kBits + bit >= count || !keep[me * kBits + bit]) << bit;
  for (int word = 0; word < words; ++word) {
    const u64* masks = params.masks + word * kBits * words;
    const bool has_box = me < kBits && word * kBits + me < count;
    if (has_box) diagonal[me] = read(masks + me * words + word);
    __syncthreads();
    if (me == word) {
      for (int bit = 0; bit < kBits; ++bit) {
        if (!(gone >> bit & 1)) gone |= diagonal[bit];
      }
      settled = gone;
    }
    __syncthreads();
    const u64 theirs = settled;
    if (has_box) keep[word * kBits + me] = !(theirs >> me & 1);
    for (int bit = 0; bit < kBits && me > word && me < words; ++bit) {
      if (!(theirs >> bit & 1)) gone |= read(masks + bit * words + me);
    }
  }
}

}  // namespace interpol
