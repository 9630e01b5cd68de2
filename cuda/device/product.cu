// The product form of Tables. A thread takes one bin of a few adjacent channels.
#include "../common/product.h"
#include "sums.h"

namespace interpol {

struct ProductParams {
  Product product;
  ProductBuffers buffers;
  void* sums;  // of an adjoint in fixed point
  int bits, measuring;
};

template <class R>
INTERPOL_KERNEL product_taps(INTERPOL_BY_VALUE ProductParams params) {
  const Product& p = params.product;
  grid_stride(p.boxes * p.ndim * p.rows, [&](i64 row) {
    const int axis = int(row / p.rows % p.ndim);
    if (row % p.rows < p.bins[axis]) keep_taps<R>(p, params.buffers, row, axis);
  });
}

template <class R, int D, class Index>
struct Share {
  Bin<R, D> bin;
  Index stride[D];
  Index source, value;  // where the first channel starts
  i64 plane;
  int channels;
  bool has_image;
};

// Calls f(share). Adjacent threads take whatever lies adjacent in the source: channels, or bins.
template <class R, int D, class Index, int Width, class F>
INTERPOL_INLINE void each_share(const ProductParams& params, const F& f) {
  const Product& p = params.product;
  const Index channels = Index(p.channels), bins = Index(p.all_bins);
  const Index packs = (channels + Width - 1) / Width;
  grid_stride(Index(p.boxes) * packs * bins, [&](Index i) {
    const Index box = i / (packs * bins), within = i - box * packs * bins;
    const Index flat = p.channel_stride == 1 ? within / packs : within % bins;
    const Index c = (p.channel_stride == 1 ? within % packs : within / bins) * Width;
    const i64 image = read(params.buffers.image + box);
    Share<R, D, Index> s;
    s.has_image = u64(image) < u64(p.images);
    const Index safe = s.has_image ? Index(image) : 0;
    s.source =
        safe * Index(p.image_stride) + c * Index(p.channel_stride) + flat * Index(p.bin_stride);
    s.value = (box * channels + c) * bins + flat;
    s.plane = safe * p.channels + c;
    s.channels = int(lesser(channels - c, Index(Width)));
    Index rest = flat;
    repeat<D>(0, [&](int back) {
      const int d = D - 1 - back;
      s.stride[d] = Index(p.stride[d]);
      s.bin.choose(p, params.buffers, box, d, rest % Index(p.bins[d]));
      rest /= Index(p.bins[d]);
    });
    f(s);
  });
}

template <class R, int D, class Index, int Width, class Source, class Value>
INTERPOL_KERNEL product_gather(INTERPOL_BY_VALUE ProductParams params) {
  using V = Pack<R, Width>;
  const Product& p = params.product;
  const Source* source = static_cast<const Source*>(params.buffers.source);
  each_share<R, D, Index, Width>(params, [&](const Share<R, D, Index>& s) {
    const auto load = [&](Index at) {
      return V::of([&](int l) {
        return R(widen(read(source + at + lesser(l, s.channels - 1) * Index(p.channel_stride))));
      });
    };
    const V sum =
        s.has_image ? s.bin.template sum<V>(s.stride, s.source, load) : V::all(not_a_number<R>());
    Value* out = static_cast<Value*>(params.buffers.values) + s.value;
    repeat<Width>(0, [&](int l) {
      if (l < s.channels) put(out[l * Index(p.all_bins)], sum.lane[l]);
    });
  });
}

template <class R, int D, class Index, class Source>
INTERPOL_KERNEL product_maximum(INTERPOL_BY_VALUE ProductParams params) {
  const Product& p = params.product;
  const Source* source = static_cast<const Source*>(params.buffers.source);
  const auto load = [&](Index at) { return R(widen(read(source + at))); };
  each_share<R, D, Index, 1>(params, [&](const Share<R, D, Index>& s) {
    static_cast<i64*>(params.buffers.values)[s.value] =
        s.has_image ? s.bin.report(p, s.plane, s.bin.first_maximum(p, s.stride, s.source, load))
                    : i64(kNoImage);
  });
}

template <class R, int D, class Index, int Width, class Value, int Limbs>
INTERPOL_KERNEL product_adjoint(INTERPOL_BY_VALUE ProductParams params) {
  using V = Pack<R, Width>;
  const Product& p = params.product;
  const auto sum =
      sum_into<R, Limbs>(params.buffers.source, params.sums, params.bits, params.measuring);
  each_share<R, D, Index, Width>(params, [&](const Share<R, D, Index>& s) {
    if (!s.has_image) return;
    const Value* in = static_cast<const Value*>(params.buffers.values) + s.value;
    const V value = V::of(
        [&](int l) { return R(widen(read(in + lesser(l, s.channels - 1) * Index(p.all_bins)))); });
    s.bin.spread(s.stride, s.source, value, [&](Index at, const V& term) {
      repeat<Width>(0, [&](int l) {
        if (l < s.channels) sum.add(at + l * Index(p.channel_stride), term.lane[l]);
      });
    });
  });
}

// The gradient of the weights, which is zeroed: one warp a row, summed in a fixed order.
template <class R, int D>
INTERPOL_KERNEL product_gradient(INTERPOL_BY_VALUE ProductParams params) {
  const Product& p = params.product;
  const ProductBuffers& b = params.buffers;
  const auto load = [&](i64 at) { return read(static_cast<const R*>(b.source) + at); };
  grid_stride(p.boxes * D * p.rows * kWarp, [&](i64 thread) {
    const i64 row = thread / kWarp, box = row / (D * p.rows), image = b.image[box];
    const int axis = int(row / p.rows % D);
    if (row % p.rows >= p.bins[axis] || u64(image) >= u64(p.images)) return;
    for (i64 e = row * p.taps; e < (row + 1) * p.taps; ++e) {
      if (u64(b.index[e]) >= u64(p.size[axis])) continue;
      R total = 0;
      for (i64 k = thread % kWarp; k < p.channels * (p.all_bins / p.bins[axis]); k += kWarp) {
        const i64 c = k % p.channels;
        i64 rest = k / p.channels, flat = 0, at = image * p.image_stride + c * p.channel_stride;
        // The bin without the tap's own axis. Constant subscripts keep both in registers.
        Bin<R, D> bin;
        Bin<R, D - 1> others;
        i64 stride[D - 1];
        repeat<D>(0, [&](int d) {
          flat = flat * p.bins[d] + (d == axis ? row % p.rows : rest % p.bins[d]);
          bin.choose(p, b, box, d, d == axis ? 0 : rest % p.bins[d]);
          if (d != axis) rest /= p.bins[d];
        });
        repeat<D - 1>(0, [&](int d) {
          others.taps[d] = d < axis ? bin.taps[d] : bin.taps[d + 1];
          others.count[d] = d < axis ? bin.count[d] : bin.count[d + 1];
          stride[d] = p.stride[d + (d >= axis)];
        });
        if (others.empty()) continue;
        at += b.index[e] * p.stride[axis] + flat * p.bin_stride;
        total += others.template sum<R>(stride, at, load) *
                 static_cast<const R*>(b.values)[(box * p.channels + c) * p.all_bins + flat];
      }
      total = sum_lanes<kWarp>(total);
      if (thread % kWarp == 0) static_cast<R*>(b.grad_weight)[e] = total;
    }
  });
}

}  // namespace interpol
