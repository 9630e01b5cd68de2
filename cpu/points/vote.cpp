// Points, on a label map: each point takes the label whose taps weigh most.
#include "common/vote.h"

#include "group_vote.h"
#include "nearest.h"
#include "ramps.h"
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

template <class R>
class Voting {
 public:
  Voting(const Plan& plan, const Buffers& buffers)
      : block(plan, buffers, 0),
        voter_(plan),
        window_(window_offsets(block.window, block.tuned ? plan.ndim : 0)),
        copies_(only_copies(plan, buffers)) {
    // The vectors' count needs weights that are never negative.
    const auto adds = [](const Axis& a) {
      return a.order != kKeys && a.bound != kDst1 && a.bound != kDst2;
    };
    counts_ = window_.size() <= kMostTaps && std::all_of(plan.axis, plan.axis + plan.ndim, adds);
  }

  unsigned finish() {
    const Plan& plan = block.plan;
    unsigned left = 0;
    with_label(plan.image.type, [&](auto storage) {
      using S = decltype(storage);
      using Bits = Unsigned<sizeof(S)>;
      if (copies_ && !block.hard) return copy_samples(block, Bits(plan.label_fill));
      const S* image = static_cast<const S*>(block.buffers.image) +
                       image_offset(plan, block.buffers, block.range.row);
      S* out = static_cast<S*>(block.buffers.values) +
               offset_of(plan.values.rows, block.range.row) + block.range.first;
      const bool pairs = block.tuned && block.uniform_taps() == 2 && block.has_rows();
      const auto quickly = pairs && plan.ndim == 2   ? &Voting::by_vectors<Bits, 2, 2>
                           : pairs && plan.ndim == 3 ? &Voting::by_vectors<Bits, 3, 2>
                                                     : &Voting::by_vectors<Bits, 0, 0>;
      for (i64 c = 0; c < plan.channels;
           ++c, image += plan.image.channel, out += plan.values.channel) {
        const unsigned unsure =
            (this->*quickly)(reinterpret_cast<const Bits*>(image), reinterpret_cast<Bits*>(out));
        if (!block.has_coordinates) left |= unsure;
        each_bit(block.has_coordinates ? unsure : 0, [&](int g) {
          for (int l = 0, i = g * L; l < L && i < block.range.count; ++l, ++i) {
            if (doubts_[g][l]) out[i] = voter_.vote(block, i, image);
          }
        });
      }
    });
    return left;
  }

  Block<R> block;

 private:
  static constexpr int L = kLanes<R>;
  using Ints = VecN<int, L>;

  // Returns the groups with a lane in doubt.
  template <class S, int D, int N>
  unsigned by_vectors(const S* image, S* out) {
    using Vote = GroupVote<S, R, D, N>;
    const unsigned counted = counts_ ? block.live & ~block.seamed : 0;
    const auto ask = prefetcher<(D ? D : 1), N>(block, block.window, image);
    const i64* window = window_.data();
    const int taps = int(window_.size()), whole = block.range.count / L;
    const S fill = S(block.plan.label_fill);
    unsigned unsure = 0;
    for (int g = 0; g < block.groups; ++g) {
      const Group<R>& group = block.group[g];
      const bool edge = block.edges >> g & 1;
      S spare[L] = {}, *to = g < whole ? out + g * L : spare;
      Ints doubt = ~Ints{};
      if (counted >> g & 1) {
        ask(group, g);
        doubt = Vote::elect(block, group, edge, window, taps, image, to);
      }
      if (edge) {
        for (int l = 0; l < L; ++l) to[l] = group.outside[l] ? fill : to[l];
        doubt = (doubt | __builtin_convertvector(group.hard, Ints)) &
                ~__builtin_convertvector(group.outside, Ints);
      }
      if (g == whole) std::copy_n(spare, block.range.count % L, out + g * L);
      doubts_[g] = doubt;
      unsure |= unsigned(Vote::some(doubt)) << g;
    }
    return unsure;
  }

  Voter voter_;
  const std::vector<i64> window_;
  const bool copies_;
  bool counts_;
  Ints doubts_[kGroups];
};

template <class R>
void vote(const Plan& plan, const Buffers& buffers) {
  prepare_output(buffers.values,
                 plan.rows * plan.channels * plan.points * size_of(plan.values.type));
  walk_points<Voting, R>(plan, buffers, 2 * cost_of(plan));
}

}  // namespace

// The values are contiguous and have the image's type.
INTERPOL_EXPORT int interpol_vote(const Plan* plan, void* image, void* coords, void* weight,
                                  i64* offsets, void* values) {
  const Buffers buffers{image, coords, weight, offsets, values, nullptr, nullptr};
  return guarded(plan->real, [&](auto real) { vote<decltype(real)>(*plan, buffers); });
}

}  // namespace interpol
