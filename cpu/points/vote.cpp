// Points, on a label map: each point takes the label whose taps weigh most.
#include "common/vote.h"

#include "scalar_point.h"
#include "windows.h"

namespace interpol {
namespace {

// The labels under one point, hashed, so that the cost does not grow with how many there are.
class Tally {
 public:
  explicit Tally(i64 taps) {
    while ((1LL << bits_) < 8 * taps && (1LL << bits_) < 2 * taps + 1024) ++bits_;
    entries_.resize(1LL << bits_);
    used_.resize(taps + 1);
  }

  INTERPOL_INLINE void add(i64 label, double weight) {
    u64 at = u64(label) * 0x9e3779b97f4a7c15ULL >> (64 - bits_);
    while (int(entries_[at].used) & (entries_[at].label != label))
      at = (at + 1) & (entries_.size() - 1);
    Entry& entry = entries_[at];
    used_[count_] = &entry;
    count_ += !entry.used;
    entry = {label, entry.score + weight, true};
  }

  i64 elect(i64 fill) {
    Election election{fill};
    for (; count_ > 0; *used_[--count_] = {})
      election.offer(used_[count_ - 1]->label, used_[count_ - 1]->score);
    return election.label;
  }

 private:
  struct Entry {
    i64 label = 0;
    double score = 0;
    bool used = false;
  };
  int bits_ = 1;
  i64 count_ = 0;
  std::vector<Entry> entries_;
  std::vector<Entry*> used_;
};

// Calls f with a value of the integer type that the code names.
template <class F>
void with_label(i64 type, const F& f) {
  if (type == kU8) return f(uint8_t{});
  if (type == kI8) return f(int8_t{});
  if (type == kU16) return f(uint16_t{});
  if (type == kI16) return f(int16_t{});
  if (type == kU32) return f(uint32_t{});
  return type == kI32 ? f(int32_t{}) : f(i64{});
}

class Voter {
 public:
  explicit Voter(const Plan& plan) : plan_(plan), point_(plan), tally_(taps_in(plan)) {}

  // The votes are summed in float64 whatever the coordinates are, so that ties are real ties.
  template <class S, class R>
  S vote(const Block<R>& block, int i, const S* image) {
    double x[kMaxDims];
    for (int d = 0; d < plan_.ndim; ++d) x[d] = block.x[d][i];
    const int verdict = point_.locate(x, 0);
    if (verdict != kInside) return is_invalid(verdict) ? S(0) : S(plan_.label_fill);
    point_.visit(
        1, [&](i64 at, double weight) INTERPOL_LAMBDA { tally_.add(i64(image[at]), weight); });
    return S(tally_.elect(plan_.label_fill));
  }

 private:
  static i64 taps_in(const Plan& plan) {
    i64 taps = 1;
    for (int d = 0; d < plan.ndim; ++d) taps *= taps_of(plan.axis[d].order);
    return taps;
  }

  const Plan& plan_;
  ScalarPoint<double> point_;
  Tally tally_;
};

// Every sample of a window, from its start.
std::vector<i64> window_offsets(const Window& window, int ndim) {
  std::vector<i64> offsets{0};
  for (int d = 0; d < ndim; ++d) {
    std::vector<i64> longer;
    for (i64 offset : offsets) {
      for (int t = 0; t < window.taps[d]; ++t) longer.push_back(offset + window.offset[d][t]);
    }
    offsets.swap(longer);
  }
  return offsets;
}

template <class S, class R>
void vote_block(const Block<R>& block, const std::vector<i64>& window, Voter& voter, const S* image,
                S* out) {
  for (int i = 0; i < block.range.count; ++i) {
    const int g = i / block.L, l = i % block.L;
    const Group<R>& group = block.group[g];
    const bool edge = block.edges >> g & 1;
    if (edge && group.outside[l]) {
      out[i] = S(block.plan.label_fill);
      continue;
    }
    // Away from the edges, a window that holds one label needs no vote.
    bool settled = !edge;
    if (settled) {
      const S* at = image + group.offset[l];
      for (size_t t = 1; t < window.size() && settled; ++t) settled = at[window[t]] == *at;
      out[i] = *at;
    }
    if (!settled) out[i] = voter.vote(block, i, image);
  }
}

template <class R>
void vote(const Plan& plan, const Buffers& buffers) {
  prepare_output(buffers.values,
                 plan.rows * plan.channels * plan.points * size_of(plan.values.type));
  const Partition<R> partition(plan);
  Tasks tasks(partition.count, 4 * cost_of(plan));
  on_threads(tasks.threads, [&](int) {
    Block<R> block(plan, buffers, 0);
    Voter voter(plan);
    const std::vector<i64> window = window_offsets(block.window, block.tuned ? plan.ndim : 0);
    tasks.drain([&](i64 task) {
      partition.each_block(task, [&](const Range& range) {
        block.locate(range);
        with_label(plan.image.type, [&](auto storage) {
          using S = decltype(storage);
          const S* image =
              static_cast<const S*>(buffers.image) + image_offset(plan, buffers, range.row);
          S* out = static_cast<S*>(buffers.values) + offset_of(plan.values.rows, range.row) +
                   range.first;
          for (i64 c = 0; c < plan.channels; ++c) {
            vote_block(block, window, voter, image + c * plan.image.channel,
                       out + c * plan.values.channel);
          }
        });
      });
    });
  });
}

}  // namespace

// The values are contiguous and have the image's type.
INTERPOL_EXPORT int interpol_vote(const Plan* plan, void* image, void* coords, void* weight,
                                  i64* offsets, void* values) {
  const Buffers buffers{image, coords, weight, offsets, values, nullptr, nullptr};
  return guarded(plan->real, [&](auto real) { vote<decltype(real)>(*plan, buffers); });
}

}  // namespace interpol
