#pragma once

#include "../common/plan.h"

namespace interpol {

// One axis of a fused pass. Its table is (rows, taps), and an index of -1 is absent.
struct FusedAxis {
  i64 from, to;  // the axis's length in the source and in the target
  i64 stride;    // in the source
  i64 taps;
  const i64* index;  // null for an axis of length 1 that is not there
  const void* weight;
};

// A source (outer, 3 axes, inner), in which the last axis and `inner` make a dense line, and a
// contiguous target. _backends/fused.py fills this.
struct Fused {
  Walk outer;
  i64 images, inner;
  FusedAxis axis[3];
  i64 adjoint;  // the tables' rows are then the source's samples
  i64 source_type, target_type, real;
};

}  // namespace interpol
