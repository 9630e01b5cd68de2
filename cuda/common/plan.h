// The description of one Points call. _backends/structs.py mirrors these structs.
#pragma once

#include "base.h"

namespace interpol {

constexpr int kMaxDims = 8;
constexpr int kMaxTaps = 8;

// Orders 0 to 7 are B-splines; this one more is the Keys cubic with a = -0.75.
constexpr int kKeys = 8;

enum Bound : int { kZero, kReplicate, kDct1, kDct2, kDst1, kDst2, kDft };
enum Source : int { kGrid, kDisplacement, kMatrix, kProjective };
// What is done to the coordinate itself, before its taps are found.
enum Fold : int { kNoFold, kClamp, kMirror, kReflect, kWrap, kMirrorTie };

// Under kProjective, a point whose divisor is no more than kHorizon is given the coordinate kFar.
// The planner always sets a window that leaves it out. _core/codes.py has the same numbers.
constexpr double kHorizon = 1e-30, kFar = 1e30;

// Divides one homogeneous coordinate. T is R, or a SIMD vector of it.
template <class R, class T>
INTERPOL_INLINE T project(T x, T divisor) {
  const T far = T{} + R(kFar);
  return divisor <= R(kHorizon) ? far : clamp(x / divisor, -far, far);
}

// Turns a flat row-major index into an offset, in elements. There is always one dimension.
struct Walk {
  i64 ndim;
  i64 size[kMaxDims];
  i64 stride[kMaxDims];
};

// Where the elements of one tensor lie.
struct Layout {
  Walk rows, points;
  i64 channel, component;
  i64 type;
};

// One spatial axis of the image. Axes come by decreasing stride, whatever the tensor's order.
struct Axis {
  i64 size, stride;
  double scale, shift;  // a normalised coordinate u is the voxel (u + 1) * scale + shift
  double low, high;     // the window of coordinates that count, both ends included
  int order, bound;
  i64 component;  // the component of a coordinate that belongs to this axis
};

struct Plan {
  i64 rows, channels;
  i64 points;   // in a row, with the summed axis counted
  i64 samples;  // how many consecutive points are summed into one value
  i64 images;
  i64 label_fill;
  i64 long_sums;  // whether a scatter adds so many terms to a sample that it needs wider sums
  double fill;
  int ndim, nu, source, fold, round_up, normalised, reduce, real;
  Layout image, coords, weight, values;  // a matrix has its columns in coords.points.stride[0]
  Walk lattice;                          // the sizes of the point axes, where the source needs them
  Axis axis[kMaxDims];
};

struct Buffers {
  void* image;
  const void* coords;
  const void* weight;  // null for weights of 1
  const i64* offsets;  // each row's image, -1 for none; null to follow image.rows
  void* values;
  void* grad_coords;  // contiguous, like grad_weight; null when not wanted
  void* grad_weight;
};

template <class Index>
INTERPOL_INLINE Index offset_of(const Walk& walk, Index flat) {
  Index offset = 0;
  for (int d = int(walk.ndim) - 1; d > 0; --d) {
    const Index size = Index(walk.size[d]), rest = flat / size;
    offset += (flat - rest * size) * Index(walk.stride[d]);
    flat = rest;
  }
  return offset + flat * Index(walk.stride[0]);
}

template <class Index>
INTERPOL_INLINE Index image_offset(const Plan& plan, const Buffers& buffers, Index row) {
  return buffers.offsets ? Index(buffers.offsets[row]) : offset_of(plan.image.rows, row);
}

template <class R, class T, class A>
INTERPOL_INLINE T to_voxels(T u, const A& axis) {
  return (u + R(1)) * R(axis.scale) + R(axis.shift);
}

}  // namespace interpol
