#pragma once

#include "../common/base.h"

namespace interpol {

// A contiguous source (outer, *size, inner) and target (outer, *rows, inner), of one type.
// _backends/fused.py fills this.
struct Fused {
  i64 outer, inner, size[3], rows[3];
  i64 taps;  // 1 copies, and reads no weight
  i64 type;
  const i64* index[3];    // (rows, taps), all in range
  const void* weight[3];  // the first is null for two axes, whose first index is then 0
};

}  // namespace interpol
