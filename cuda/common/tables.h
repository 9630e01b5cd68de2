// The description of one Tables call. _backends/structs.py mirrors these structs.
//
// Each row of a call reads one image through one table for each axis. An output is the sum, or the
// maximum, over the tensor product of its taps. The tables are given, or are made by boxes.h.
#pragma once

#include "plan.h"
#include "storage.h"

namespace interpol {

// What the call computes. kSource is the adjoint, and kWeights the gradient of one axis's weights.
enum Result : int { kValues, kSource, kWeights, kMaxima, kPlaces };
enum BoxFilter : int { kGiven, kPoint, kMean, kArea, kPixels, kWidened };

// What kPlaces gives for an output that has no maximum. The source's elements count from kFirst.
enum Place : int { kNoTaps, kNoNumber, kNoImage, kFirst };

struct TableAxis {
  i64 size, stride;            // of the source
  i64 outputs, values_stride;  // of the values
  i64 taps;                    // in each row of a given table, which is (tables, outputs, taps)
  i64 readable;                // the samples that a box may read: all, or all but the last few
  double per, phase;           // output j of a box lies at start + (j + phase) * step / per
  double low, high;            // the window of coordinates that count, both ends included
  int order, bound;
};

// A source (images, channels, *size) and values (rows, channels, *outputs).
struct Tables {
  i64 rows, images, channels, ndim;
  i64 tables;  // 1 if all rows share their tables, else `rows`
  i64 image_stride, channel_stride;
  i64 bin_stride;  // 0 unless each output of a row reads channels of its own
  i64 values_channel_stride;
  i64 pixels, bins;   // the products of the sizes, and of the outputs
  i64 level, levels;  // this launch takes the rows of one level of a pyramid
  i64 index_stride;
  i64 start_stride[2], step_stride[2];  // by row, then by axis
  int source_type, values_type, index_type, geometry_type, real;
  int result, weights_axis, channels_last;
  int filter, samples, fold, round_up, fixed_point, lost;
  TableAxis axis[kMaxDims];
};

// What image_of gives in place of an image.
enum NoImage : int { kNanRow = -1, kOutOfRange = -2, kOtherLevel = -3 };

// The image that a row reads. With no index, that is the image of its own number.
INTERPOL_INLINE i64 image_of(const Tables& p, const void* index, const i64* level, i64 row) {
  if (level && level[row] != p.level)
    return p.level == 0 && u64(level[row]) >= u64(p.levels) ? kOutOfRange : kOtherLevel;
  if (!index) return row;
  const i64 at = row * p.index_stride;
  if (p.index_type == kI64) {
    const i64 image = static_cast<const i64*>(index)[at];
    return u64(image) < u64(p.images) ? image : kOutOfRange;
  }
  const double image = p.index_type == kF32 ? static_cast<const float*>(index)[at]
                                            : static_cast<const double*>(index)[at];
  if (image != image) return kNanRow;
  return image > -1 && image < double(p.images) ? i64(image) : kOutOfRange;
}

// The result of kPlaces for a maximum at `pixel` of a plane, which is one channel of one image.
INTERPOL_INLINE i64 place_of(const Tables& p, i64 plane, i64 pixel, bool has_taps) {
  return pixel >= 0 ? kFirst + plane * p.pixels + pixel : has_taps ? kNoNumber : kNoTaps;
}

// The maximum of taps that are all NaN or -infinity: the lowest float32, or of a narrower type.
INTERPOL_INLINE float lowest_of(int type) {
  return type == kF16 ? -65504.f : bit_cast<float>(type == kBF16 ? 0xff7f0000u : 0xff7fffffu);
}

}  // namespace interpol
