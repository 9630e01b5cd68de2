// The Tables primitive, on up to three axes. A thread takes one output of a few adjacent channels.
// It reads that output's taps from the given tables, or makes them from its box as it goes.
#include "../common/boxes.h"
#include "sums.h"

namespace interpol {

struct TablesParams {
  Tables plan;
  void* source;  // written by the adjoint
  void* values;
  void* gradient;
  const void* index;
  const i64* level;
  const void *start, *step;  // null for those in shared_start and shared_step
  const i64 *taps0, *taps1, *taps2;
  const void *weights0, *weights1, *weights2;
  void* sums;  // of an adjoint in fixed point
  double shared_start[3], shared_step[3];
  int bits, measuring;
  int lines, planes;  // that a thread of tables_resize takes
};

// Sum is Real, or double for long sums. Orders has a hexadecimal digit an axis, the first lowest.
template <class SumT, class RealT, class GeometryT, class IndexT, class SourceT, class ValueT,
          int Dims, int FilterCode, unsigned Orders, int Width>
struct TableSpec {
  using Sum = SumT;
  using Real = RealT;
  using Geometry = GeometryT;
  using Index = IndexT;
  using Source = SourceT;
  using Value = ValueT;
  static constexpr int kDims = Dims, kFilter = FilterCode, kWidth = Width;
  static constexpr int order(int d) { return Orders >> 4 * d & 15; }
};

// The box of one table along axis d.
template <class G>
INTERPOL_INLINE BoxAxis<G> box_of(const TablesParams& params, i64 table, int d) {
  const Tables& p = params.plan;
  const auto number = [&](const void* from, const i64* stride, const double* shared) {
    return from ? read(static_cast<const G*>(from) + table * stride[0] + d * stride[1])
                : G(shared[d]);
  };
  return BoxAxis<G>(p, p.axis[d], number(params.start, p.start_stride, params.shared_start),
                    number(params.step, p.step_stride, params.shared_step));
}

// One output of one row, from channel `channel` on.
template <class S>
struct Output {
  using Index = typename S::Index;
  using Sum = typename S::Sum;
  using G = typename S::Geometry;
  static constexpr int D = S::kDims;

  INTERPOL_INLINE Output(const TablesParams& params, Index row, Index channel, Index bin)
      : params(params), table(params.plan.tables > 1 ? row : 0) {
    const Tables& p = params.plan;
    image = image_of(p, params.index, params.level, row);
    channels = int(lesser(Index(p.channels) - channel, Index(S::kWidth)));
    value = row * Index(p.channels * p.bins) + channel * Index(p.values_channel_stride);
    Index rest = bin;
    static_for<D>([&](auto back) {
      constexpr int d = D - 1 - decltype(back)::value;
      const Index outputs = Index(p.axis[d].outputs), before = d ? rest / outputs : 0;
      j[d] = rest - before * outputs, rest = before;
      value += j[d] * Index(p.axis[d].values_stride);
      if constexpr (S::kFilter != kGiven) {
        box[d] = box_of<G>(params, table, d);
        const bool too_long = S::kFilter != kPoint && box[d].most_taps() > tap_limit(p.axis[d]);
        if (image >= 0 && (box[d].is_nan() || too_long)) image = kNanRow;
      }
    });
    source = Index(greater<i64>(image, 0)) * Index(p.image_stride) +
             channel * Index(p.channel_stride) + bin * Index(p.bin_stride);
  }

  // Calls f(sample, weight) for each tap along axis d. A given index out of range makes a sum NaN.
  template <int d, class F>
  INTERPOL_INLINE void each_tap(const F& f) const {
    const Tables& p = params.plan;
    if constexpr (S::kFilter == kGiven) {
      const i64* taps = d == 0 ? params.taps0 : d == 1 ? params.taps1 : params.taps2;
      const auto* weights = static_cast<const typename S::Real*>(d == 0   ? params.weights0
                                                                 : d == 1 ? params.weights1
                                                                          : params.weights2);
      const i64 first = (table * p.axis[d].outputs + j[d]) * p.axis[d].taps;
      INTERPOL_ROLLED
      for (i64 e = first; e < first + p.axis[d].taps; ++e) {
        const i64 i = read(taps + e);
        const bool valid = u64(i) < u64(p.axis[d].size);
        if (valid || (i != -1 && p.result == kValues))
          f(Index(valid ? i : 0),
            !valid ? not_a_number<Sum>() : Sum(weights ? read(weights + e) : 0));
      }
    } else {
      const double lost =
          box[d].template taps<S::kFilter, S::order(d)>(j[d], [&](i64 i, auto weight) {
            if (D > 1 || !p.lost) f(Index(i), Sum(weight));
          });
      if (D == 1 && p.lost) f(0, Sum(lost));
    }
  }

  // The weighted sum of load(offset) over the taps of the axes from d on, bar axis Skip.
  template <class V, int Skip = -1, int d = 0, class Load>
  INTERPOL_INLINE V sum(Index at, const Load& load) const {
    if constexpr (d == D) {
      return load(at);
    } else if constexpr (d == Skip) {
      return sum<V, Skip, d + 1>(at, load);
    } else {
      V total{};
      each_tap<d>([&](Index i, Sum weight) {
        total += weight * sum<V, Skip, d + 1>(at + i * Index(params.plan.axis[d].stride), load);
      });
      return total;
    }
  }

  // Calls f(offset, pixel, weight) for each tap, in row-major order.
  template <int d = 0, class F>
  INTERPOL_INLINE void visit(Index at, i64 pixel, Sum weight, const F& f) const {
    if constexpr (d == D) {
      f(at, pixel, weight);
    } else {
      const TableAxis& axis = params.plan.axis[d];
      each_tap<d>([&](Index i, Sum share) {
        visit<d + 1>(at + i * Index(axis.stride), pixel * axis.size + i, weight * share, f);
      });
    }
  }

  // The offset of lane l. Lanes past the last channel repeat it.
  INTERPOL_INLINE Index lane(int l, i64 stride) const {
    return lesser(l, channels - 1) * Index(stride);
  }

  const TablesParams& params;
  i64 table, image;
  Index source, value, j[D];
  BoxAxis<G> box[D];
  int channels;
};

// Calls f(output, channel). Adjacent threads take what lies adjacent in the source.
template <class S, class F>
INTERPOL_INLINE void each_output(const TablesParams& params, const F& f) {
  using Index = typename S::Index;
  const Tables& p = params.plan;
  const Index bins = Index(p.bins), packs = (Index(p.channels) + S::kWidth - 1) / S::kWidth;
  grid_stride(Index(p.rows) * packs * bins, [&](Index i) {
    const Index row = i / (packs * bins), within = i - row * packs * bins;
    const Index bin = p.channel_stride == 1 ? within / packs : within % bins;
    const Index channel = (p.channel_stride == 1 ? within % packs : within / bins) * S::kWidth;
    const Output<S> output(params, row, channel, bin);
    if (output.image != kOtherLevel) f(output, channel);
  });
}

template <class S>
INTERPOL_KERNEL tables_sum(INTERPOL_BY_VALUE TablesParams params) {
  using Sum = typename S::Sum;
  using V = Pack<Sum, S::kWidth>;
  const Tables& p = params.plan;
  const auto* source = static_cast<const typename S::Source*>(params.source);
  each_output<S>(params, [&](const Output<S>& o, auto) {
    const auto load = [&](auto at) {
      return V::of(
          [&](int l) { return Sum(widen(read(source + at + o.lane(l, p.channel_stride)))); });
    };
    const V sum = o.image >= 0 ? o.template sum<V>(o.source, load) : V::all(not_a_number<Sum>());
    auto* out = static_cast<typename S::Value*>(params.values) + o.value;
    repeat<S::kWidth>(0, [&](int l) {
      if (l < o.channels) put(out[o.lane(l, p.values_channel_stride)], sum.lane[l]);
    });
  });
}

// One box of kPoint on whole planes, which lie equally far apart. A thread keeps to one column, so
// its taps along the last axis serve several lines, and each line's taps serve several planes.
template <class S>
INTERPOL_KERNEL tables_resize(INTERPOL_BY_VALUE TablesParams params) {
  using R = typename S::Real;
  using G = typename S::Geometry;
  using Index = typename S::Index;
  constexpr int D = S::kDims, N = taps_of(S::order(0)),
                kTaps = D == 1   ? N
                        : D == 2 ? N * N
                                 : N * N * N;
  const Tables& p = params.plan;
  const Index width = Index(p.axis[D - 1].outputs), bins = Index(p.bins), lines = bins / width;
  const Index planes = Index(p.rows * p.channels), runs = (lines - 1) / params.lines + 1;
  const Index pitch = Index(p.channels > 1 ? p.channel_stride : p.image_stride);
  using Points = PointAxis<G, Index, S::order(0)>;
  Points points[D];
  bool is_nan = false;
  static_for<D>([&](int d) {
    const BoxAxis<G> box = box_of<G>(params, 0, d);
    points[d] = Points(box), is_nan |= box.is_nan();
  });

  grid_stride(width * runs * ((planes - 1) / params.planes + 1), [&](Index i) {
    const Index run = i / width, column = i - run * width, part = run / runs;
    const Index first_line = (run - part * runs) * params.lines, first = part * params.planes;
    const Index count = lesser(Index(params.planes), planes - first);
    AxisTaps<G, Index, N, 0> axes[D] = {};
    points[D - 1].find(column, axes[D - 1]);
    INTERPOL_ROLLED
    for (Index line = first_line; line < lesser(first_line + params.lines, lines); ++line) {
      const Index above = D > 2 ? line / Index(p.axis[D > 2].outputs) : 0;
      const Index j[2] = {D > 2 ? above : line, line - above * Index(p.axis[D > 2].outputs)};
      static_for<D - 1>([&](int d) { points[d].find(j[d], axes[d]); });
      Index offset[kTaps];
      R weight[kTaps];
      bool present[kTaps];
      static_for<kTaps>([&](int t) {
        offset[t] = 0, weight[t] = 1, present[t] = true;
        int rest = t;
        static_for<D>([&](int back) {
          const auto& axis = axes[D - 1 - back];
          offset[t] += axis.offset[rest % N], weight[t] *= R(axis.weight[0][rest % N]);
          present[t] &= axis.present >> rest % N & 1, rest /= N;
        });
      });
      const auto* from = static_cast<const typename S::Source*>(params.source) + first * pitch;
      auto* to =
          static_cast<typename S::Value*>(params.values) + (first * bins + line * width + column);
      INTERPOL_ROLLED
      for (Index k = 0; k < count; ++k, from += pitch, to += bins) {
        R sum = is_nan ? not_a_number<R>() : R(0);
        static_for<kTaps>([&](int t) {
          if (present[t]) sum += weight[t] * R(widen(read(from + offset[t])));
        });
        put(*to, sum);
      }
    }
  });
}

// Writes each output's first maximum, or where it is.
template <class S, bool Places>
INTERPOL_KERNEL tables_maximum(INTERPOL_BY_VALUE TablesParams params) {
  using R = typename S::Real;
  const Tables& p = params.plan;
  each_output<S>(params, [&](const Output<S>& o, i64 channel) {
    R best = R(bit_cast<float>(0xff800000u));
    i64 found = -1;
    bool has_taps = false;
    if (o.image >= 0) {
      o.visit(o.source, 0, 1, [&](auto at, i64 pixel, auto) {
        const R value = widen(read(static_cast<const typename S::Source*>(params.source) + at));
        if (value > best) best = value, found = pixel;
        has_taps = true;
      });
    }
    auto& out = static_cast<typename S::Value*>(params.values)[o.value];
    if constexpr (Places) {
      out = o.image < 0 ? i64(kNoImage)
                        : place_of(p, o.image * p.channels + channel, found, has_taps);
    } else {
      put(out, o.image < 0  ? not_a_number<R>()
               : found >= 0 ? best
                            : R(has_taps ? lowest_of(p.source_type) : 0));
    }
  });
}

template <class S, int Limbs>
INTERPOL_KERNEL tables_adjoint(INTERPOL_BY_VALUE TablesParams params) {
  using R = typename S::Real;
  const Tables& p = params.plan;
  const auto sum = sum_into<R, Limbs>(params.source, params.sums, params.bits, params.measuring);
  each_output<S>(params, [&](const Output<S>& o, auto) {
    if (o.image < 0) return;
    const auto* in = static_cast<const typename S::Value*>(params.values) + o.value;
    const auto value = Pack<R, S::kWidth>::of(
        [&](int l) { return R(widen(read(in + o.lane(l, p.values_channel_stride)))); });
    o.visit(o.source, 0, 1, [&](auto at, i64, R weight) {
      repeat<S::kWidth>(0, [&](int l) {
        if (l < o.channels) sum.add(at + o.lane(l, p.channel_stride), weight * value.lane[l]);
      });
    });
  });
}

// The gradient of one axis's weights: one warp an entry, summed in a fixed order. With AllRows, the
// rows share one table and add to one gradient.
template <class S, int Along, bool AllRows>
INTERPOL_KERNEL tables_gradient(INTERPOL_BY_VALUE TablesParams params) {
  using R = typename S::Real;
  using Index = typename S::Index;
  const Tables& p = params.plan;
  const TableAxis& axis = p.axis[Along];
  const i64 entries = axis.outputs * axis.taps, others = p.bins / axis.outputs;
  const i64* taps = Along == 0 ? params.taps0 : Along == 1 ? params.taps1 : params.taps2;
  i64 later = 1;
  static_for<S::kDims>([&](int d) { later *= d > Along ? p.axis[d].outputs : 1; });
  const auto load = [&](Index at) {
    return typename S::Sum(read(static_cast<const R*>(params.source) + at));
  };
  grid_stride((AllRows ? 1 : p.rows) * entries * kWarp, [&](i64 thread) {
    const i64 entry = thread / kWarp, e = entry % entries, tap = taps[p.tables > 1 ? entry : e];
    const bool valid = u64(tap) < u64(axis.size);
    double total = valid || tap == -1 ? 0 : not_a_number<double>();
    for (i64 k = thread % kWarp; valid && k < (AllRows ? p.rows : 1) * p.channels * others;
         k += kWarp) {
      const i64 other = k % others, line = k / others;
      const i64 bin = (other / later * axis.outputs + e / axis.taps) * later + other % later;
      const Output<S> o(params, Index(AllRows ? line / p.channels : entry / entries),
                        Index(line % p.channels), Index(bin));
      if (o.image < 0) continue;
      total += o.template sum<typename S::Sum, Along>(o.source + Index(tap * axis.stride), load) *
               static_cast<const R*>(params.values)[o.value];
    }
    total = sum_lanes<kWarp>(total);
    if (thread % kWarp == 0) static_cast<R*>(params.gradient)[entry] = R(total);
  });
}

}  // namespace interpol
