// Tables on up to three adjacent axes in one pass.
#pragma once

#include "common/plan.h"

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
// contiguous target. Every index is in range or -1, and no size is 0.
struct Fused {
  Walk outer;
  i64 images, inner;
  FusedAxis axis[3];
  bool adjoint;  // the tables' rows are then the source's samples
  i64 source_type, target_type, real;
};

void apply_fused(const Fused& plan, const void* source, void* target);

// The last two axes, from uint8 to uint8, with a rounding after each. Their float32 weights have
// that many bits after the point. Returns false, having done nothing, if the loops do not suit.
bool apply_to_bytes(const Fused& plan, int row_bits, int column_bits, const void* from, void* to);

}  // namespace interpol
