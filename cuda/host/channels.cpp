#include "channels.h"

#include "windows.h"

namespace interpol {
namespace {

template <class R, class S, int D, int N, int Count>
void sum_channels(const Block<R>& block, const void* image, R* sums) {
  constexpr int L = kLanes<R>;
  const Window window = block.window;
  const R *weight = block.weight, fill = R(block.plan.fill);
  const i64 samples = block.plan.samples;
  const unsigned edges = block.edges, count = block.range.count;
  i64 left = samples - block.range.first % samples;
  for (unsigned i = 0; i < count; left = samples, sums += 4 * L) {
    Vec<R> sum[Count] = {};
    for (const i64 end = std::min<i64>(i + left, count); i < end; ++i) {
      const Group<R>& group = block.group[i / L];
      const int lane = i % L;
      const R w = weight ? weight[i] : R(1);
      if (edges >> i / L & 1 && group.outside[lane]) {
        repeat<Count>(0, [&](int k) INTERPOL_LAMBDA { sum[k] += w * fill; });
        continue;
      }
      spread<0>(Jet<R, D, 0>{w}, LaneTaps<R, N>{{window, group}, lane},
                static_cast<const S*>(image) + group.offset[lane],
                [&](const S* at, R share) INTERPOL_LAMBDA {
                  repeat<Count>(
                      0, [&](int k) INTERPOL_LAMBDA { sum[k] += share * load_as<R>(at + k * L); });
                });
    }
    repeat<Count>(0, [&](int k) INTERPOL_LAMBDA { store(sums + k * L, sum[k]); });
  }
}

}  // namespace

template <class R>
ChannelSums<R>::ChannelSums(const Block<R>& block) : block_(block) {
  const Plan& plan = block.plan;
  if (!block.tuned || plan.nu > 0 || plan.image.channel != 1 || plan.channels < L) return;
  with_float(plan.image.type, [&](auto storage) {
    with_int<1, kTunedDims>(plan.ndim, [&](auto ndim) {
      using S = decltype(storage);
      constexpr int D = decltype(ndim)::value;
      if constexpr (sizeof(S) == sizeof(R) || 2 * sizeof(S) == sizeof(R)) {
        wide_ =
            block.uniform_taps() == 2 ? sum_channels<R, S, D, 2, 4> : sum_channels<R, S, D, 0, 4>;
        narrow_ =
            block.uniform_taps() == 2 ? sum_channels<R, S, D, 2, 1> : sum_channels<R, S, D, 0, 1>;
      }
    });
  });
  const i64 most = std::min<i64>(kBlock<R>, (plan.points + L - 1) / L * L);
  sums_.resize(most * kWidth);
  rows_.resize(most * 4);
}

template <class R>
bool ChannelSums<R>::finite(int outputs, int width) const {
  Mask<R> wild{};
  for (int i = 0; i < outputs; ++i) {
    for (int c = 0; c < width; c += L) wild |= not_finite(load<Vec<R>>(&sums_[i * kWidth + c]));
  }
  return !any(wild);
}

template <class R>
i64 ChannelSums<R>::write() {
  const Plan& plan = block_.plan;
  bool hard = !wide_;
  block_.each_edge([&](int g) { hard |= any(block_.group[g].hard); });
  if (hard) return 0;

  const Range& points = block_.range;
  const i64 first = points.first / plan.samples, pitch = rows_.size() / 4;
  const Range range{points.row, first,
                    int((points.first + points.count - 1) / plan.samples - first + 1)};
  const i64 image = image_offset(plan, block_.buffers, range.row);
  for (i64 next = 0; next < plan.channels;) {
    // The last vector of channels overlaps the one before it.
    const int width = plan.channels - next >= kWidth ? kWidth : L;
    const i64 base = std::min(next, plan.channels - width);
    (width == L ? narrow_ : wide_)(
        block_, element(block_.buffers.image, plan.image.type, image + base), sums_.data());
    if (block_.edges && !finite(range.count, width)) return next;
    for (int c = int(next - base) / 4 * 4; c < width; c += 4) {
      for (int i = 0; i < range.count; i += L) {
        Vec<R> columns[4];
        const R* from = &sums_[i * kWidth + c];
        load_columns<4, R>([from](int l) INTERPOL_LAMBDA { return from + l * kWidth; }, columns);
        repeat<4>(0, [&](int t) INTERPOL_LAMBDA { store(&rows_[t * pitch + i], columns[t]); });
      }
      for (; next < base + std::min(c + 4, width); ++next) {
        const R* row = &rows_[(next - base - c) * pitch];
        if (plan.reduce) {
          sum_points(plan.values, block_.buffers.values, range, 1, next, 1, &row);
        } else {
          write_points(plan.values, block_.buffers.values, range, next, 1, &row);
        }
      }
    }
  }
  return plan.channels;
}

template class ChannelSums<float>;
template class ChannelSums<double>;

}  // namespace interpol
