// The vote of a whole vector of points, in float32.
#pragma once

#include "block.h"

namespace interpol {

// A vote in float32 stands only if it is won by this much. Others are counted again, exactly.
constexpr float kClearLead = 1e-3f;
constexpr int kMostTaps = 256;

// Votes at a vector of points at once. S is unsigned. The window is D axes of N taps, or any if 0.
template <class S, class R, int D, int N>
class GroupVote {
 public:
  static constexpr int L = kLanes<R>, kTaps = N == 0 ? 0 : D == 2 ? N * N : N * N * N;
  using Ints = VecN<int, L>;
  using Floats = VecN<float, L>;

  // Writes the labels, and returns the lanes that are in doubt.
  static INTERPOL_INLINE Ints elect(const Block<R>& block, const Group<R>& group, bool edge,
                                    const i64* window, int taps, const S* image, S* out) {
    Ints labels[kTaps ? kTaps : kMostTaps], high{}, doubt{}, mixed{};
    labels[0] = Ints{};  // There is always a tap, which the compiler cannot know.
    repeat<kTaps>(taps, [&](int t) INTERPOL_LAMBDA {
      const auto at = [&](int l) INTERPOL_LAMBDA { return image + window[t] + group.offset[l]; };
      Ints words[2];
      if constexpr (N == 2 && sizeof(S) <= 4) {  // A row of two taps comes in one load.
        if (t % 2 == 0) load_words<2 * sizeof(S), R>(at, words);
        if (t % 2 == 0)
          labels[t] = element_of<S>(words, 0), labels[t + 1] = element_of<S>(words, 1);
      } else if constexpr (sizeof(S) == 8) {  // Only the low halves vote, if the high ones agree.
        load_words<8, R>(at, words);
        labels[t] = words[0], high = t == 0 ? words[1] : high, doubt |= words[1] != high;
      } else {
        labels[t] = from_lanes<Ints>([&](int l) INTERPOL_LAMBDA { return *at(l); });
      }
      mixed |= labels[t] ^ labels[0];
    });
    Ints winner = labels[0];
    if ((edge || some(mixed != 0)) && !nearest_wins(group, labels, winner))
      doubt |= count(block, group, labels, taps, winner);
    if constexpr (sizeof(S) == 8) {
      for (int l = 0; l < L; ++l) out[l] = S(high[l]) << 32 | unsigned(winner[l]);
    } else {
      store_ints(out, winner);
    }
    return doubt;
  }

  static INTERPOL_INLINE bool some(Ints mask) {
    return any(__builtin_convertvector(mask, Mask<R>));
  }

 private:
  // Whether, in every lane, the label of the nearest tap has over half the weight. It mostly has.
  static INTERPOL_INLINE bool nearest_wins(const Group<R>& group, const Ints* labels,
                                           Ints& winner) {
    if constexpr (N == 2) {
      const auto weight = [&](int d, int t) INTERPOL_LAMBDA {
        return __builtin_convertvector(group.weight[0][d][t], Floats);
      };
      // Calls f(d, t) to merge taps 2t and 2t + 1 into tap t, along each axis from the last.
      const auto by_pairs = [](const auto& f) INTERPOL_LAMBDA {
        static_for<D>([&](auto i) INTERPOL_LAMBDA {
          constexpr int d = D - 1 - decltype(i)::value;
          repeat<(1 << d)>(0, [&](int t) INTERPOL_LAMBDA { f(d, t); });
        });
      };
      Ints nearest[kTaps];
      Floats share[kTaps];
      repeat<kTaps>(0, [&](int t) INTERPOL_LAMBDA { nearest[t] = labels[t]; });
      by_pairs([&](int d, int t) INTERPOL_LAMBDA {
        nearest[t] = weight(d, 1) > weight(d, 0) ? nearest[2 * t + 1] : nearest[2 * t];
      });
      winner = nearest[0];
      by_pairs([&](int d, int t) INTERPOL_LAMBDA {
        const auto part = [&](int k) INTERPOL_LAMBDA {
          return d < D - 1 ? weight(d, k) * share[2 * t + k]
                           : select(labels[2 * t + k] == winner, weight(d, k), Floats{});
        };
        share[t] = part(0) + part(1);
      });
      return !some(~(share[0] > 0.5f + kClearLead / 2));
    }
    return false;
  }

  // Each round counts the label of the heaviest tap that is left, until no other could win.
  static INTERPOL_INLINE Ints count(const Block<R>& block, const Group<R>& group,
                                    const Ints* labels, int taps, Ints& winner) {
    Floats weights[kTaps ? kTaps : kMostTaps], best{}, second{};
    weights[0] = Floats{} + 1;
    int filled = 1;
    repeat<D>(block.plan.ndim, [&](int d) INTERPOL_LAMBDA {
      const int n = N ? N : block.window.taps[d];
      INTERPOL_UNROLL
      for (int i = filled * n - 1; i >= 0; --i)
        weights[i] = weights[i / n] * __builtin_convertvector(group.weight[0][d][i % n], Floats);
      filled *= n;
    });
    for (;;) {
      Floats heaviest{}, score{}, rest{};
      Ints candidate = winner;
      repeat<kTaps>(taps, [&](int t) INTERPOL_LAMBDA {
        candidate = weights[t] > heaviest ? labels[t] : candidate;
        heaviest = greater(heaviest, weights[t]);
      });
      repeat<kTaps>(taps, [&](int t) INTERPOL_LAMBDA {
        const Ints same = labels[t] == candidate;
        score += select(same, weights[t], Floats{});
        rest += weights[t] = select(same, Floats{}, weights[t]);
      });
      winner = score > best ? candidate : winner;
      second = greater(second, lesser(best, score)), best = greater(best, score);
      const Ints doubt = ~(best - greater(second, rest) > kClearLead);
      if (!some(doubt & (heaviest > 0) & (rest > 0))) return doubt;
    }
  }
};

}  // namespace interpol
