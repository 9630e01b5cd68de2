// The gather loops for images of integers, which are widened in registers.
#include "blend.h"
#include "runtime/pack.h"

namespace interpol {
namespace {

// One point a lane, and one load for the N taps of the last axis with their C adjacent channels.
template <class R, class S, int D, int N, int C, int Nu>
void blend_words(const Block<R>& block, const void* image, R* out, i64 pitch) {
  using Pixel = Pack<R, C>;
  constexpr int kUsed = N * C * sizeof(S), kBytes = kUsed <= 2   ? 2
                                                    : kUsed <= 4 ? 4
                                                                 : (kUsed + 7) / 8 * 8;
  const S* samples = static_cast<const S*>(image);
  if (kBytes > kUsed && reads_past_image(block, (kBytes - kUsed) / sizeof(S))) {
    for (int c = 0; c < C; ++c) blend_taps<R, S, D, 0, Nu>(block, samples + c, out + c * pitch, 0);
    return;
  }
  const Window window = block.window;
  for_groups<D, N>(block, window, samples, [&](const Group<R>& group, int i) INTERPOL_LAMBDA {
    const WindowTaps<R, N, (D > 2 && N > 2)> taps{window, group};
    const auto leaf = [&](const S* at) INTERPOL_LAMBDA {
      VecN<int, kLanes<R>> words[(kBytes + 3) / 4];
      load_words<kBytes, R>([&](int l) INTERPOL_LAMBDA { return at + group.offset[l]; }, words);
      auto sum = Jet<Pixel, 1, Nu>::empty_sum();
      repeat<N>(0, [&](int t) INTERPOL_LAMBDA {
        const Pixel pixel = Pixel::of([&](int c) INTERPOL_LAMBDA {
          return __builtin_convertvector(element_of<BitsOf<S>>(words, t * C + c), Vec<R>);
        });
        add_tap(sum, Jet<Pixel, 0, Nu>{pixel}, taps, D - 1, t);
      });
      return sum;
    };
    const auto jet = blend<Pixel, D, Nu, D - 1>(taps, samples, leaf);
    static_for<jet_size(D, Nu)>([&](int slot) INTERPOL_LAMBDA {
      repeat<C>(0, [&](int c) INTERPOL_LAMBDA {
        store(out + i + c * pitch + slot * kBlock<R>, jet.slot[slot].part[c]);
      });
    });
  });
}

// Interleaved pictures, whose rows of taps take up to 16 bytes.
template <class S, int C>
Blender<float> picture_blender(int taps) {
  if constexpr (sizeof(S) == 1) {
    if (taps == 4) return blend_words<float, S, 2, 4, C, 0>;
  }
  if (taps == 1) return blend_words<float, S, 2, 1, C, 0>;
  return taps == 2 ? blend_words<float, S, 2, 2, C, 0> : nullptr;
}

template <class R, class S, int D, int Nu>
Blender<R> blender_for(const Block<R>& block, int& width) {
  const Plan& plan = block.plan;
  const int taps = block.uniform_taps();
  if constexpr (sizeof(R) == 4 && D == 2 && Nu == 0 && S::kLow == 0) {
    const Axis& last = plan.axis[1];
    if (plan.image.channel == 1 && last.stride == plan.channels && last.size >= taps) {
      const Blender<R> found = plan.channels == 3   ? picture_blender<S, 3>(taps)
                               : plan.channels == 4 ? picture_blender<S, 4>(taps)
                                                    : nullptr;
      if (found) return width = int(plan.channels), found;
    }
  }
  if constexpr (D == 2 || D == 3) {
    if (block.has_rows() && taps == 2) return blend_words<R, S, D, 2, 1, Nu>;
    if constexpr (sizeof(R) == 4 && Nu == 0) {
      if (block.has_rows() && taps == 4) return blend_words<R, S, D, 4, 1, Nu>;
    }
  }
  return blend_taps<R, S, D, 0, Nu>;
}

}  // namespace

template <class R>
Blender<R> level_blender(const Block<R>& block, int& width) {
  if (block.nu > 1) return nullptr;
  return with_level(block.plan.image.type, [&](auto s) {
    return with_int<1, kTunedDims>(block.plan.ndim, [&](auto ndim) {
      using S = decltype(s);
      constexpr int D = decltype(ndim)::value;
      return (block.nu ? blender_for<R, S, D, 1> : blender_for<R, S, D, 0>)(block, width);
    });
  });
}

template Blender<float> level_blender(const Block<float>&, int&);
template Blender<double> level_blender(const Block<double>&, int&);

}  // namespace interpol
