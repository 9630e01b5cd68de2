// The rule that elects a label from the summed weights of a point's taps.
#pragma once

#include "base.h"

namespace interpol {

// Scores this close are tied: far above the rounding of a float64 sum, which depends on the
// order of the taps, and far below the spacing of float32 coordinates.
constexpr double kTie = 1e-13;

// Offer it every label with its whole score, in any order.
struct Election {
  i64 label;  // starts as the result for a point where no score is above 0
  double score = 0;

  INTERPOL_INLINE void offer(i64 candidate, double total) {
    const bool tied = score > 0 && total >= score - kTie && candidate < label;
    if (total > score + kTie || tied) {
      label = candidate;
      score = total;
    }
  }
};

}  // namespace interpol
