#include "channels.h"

#include "windows.h"

namespace interpol {
namespace {

template <class R, class S, int D, int N, int Count>
void sum_channels(const Block<R>& block, const void* image, R* const* sums, i64 first) {
  constexpr int L = kLanes<R>;
  const Window window = block.window;
  const R *weight = block.weight, fill = R(block.plan.fill);
  const i64 samples = block.plan.samples;
  const unsigned edges = block.edges, count = block.range.count;
  i64 left = samples - block.range.first % samples;
  for (unsigned i = 0; i < count; left = samples, ++sums) {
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
    R* out = *sums + first;
    repeat<Count>(0, [&](int k) INTERPOL_LAMBDA { store(out + k * L, sum[k]); });
  }
}

// A tap is the product of its channels with the point's values, so they are summed before the
// weights are applied. The lanes of that sum are added last.
template <class R, int D, int N>
void dot_channels(const Block<R>& block, R* jets) {
  constexpr int L = kLanes<R>, kWidth = L < 4 ? L : 4;
  const Plan& plan = block.plan;
  const Window window = block.window;
  const i64 channels = plan.channels;
  const R* image = static_cast<const R*>(block.buffers.image) +
                   image_offset(plan, block.buffers, block.range.row);
  const R* values[kBlock<R>];
  list_points(plan.values, block.buffers.values, block.range, values);
  for (int g = 0; g < block.groups; ++g) {
    const Group<R>& group = block.group[g];
    Jet<Vec<R>, D, 1> points[L];
    for (int l = 0; l < L; ++l) {
      const R* mine = values[std::min(g * L + l, block.range.count - 1)];
      if (block.edges >> g & 1 && group.outside[l]) {
        // As a product with zeros would, this keeps a NaN.
        points[l] = {};
        for (i64 c = 0; c < channels; c += L) points[l].slot[0] += R(0) * load<Vec<R>>(mine + c);
        continue;
      }
      const auto dot = [&](const R* at) INTERPOL_LAMBDA {
        const auto term = [&](i64 c) INTERPOL_LAMBDA {
          return load<Vec<R>>(mine + c) * load<Vec<R>>(at + c);
        };
        Vec<R> sum{};
        i64 c = 0;
        for (; c + 4 * L <= channels; c += 4 * L)
          sum += term(c) + term(c + L) + term(c + 2 * L) + term(c + 3 * L);
        for (; c < channels; c += L) sum += term(c);
        return Jet<Vec<R>, 0, 1>{sum};
      };
      points[l] =
          blend<Vec<R>, D, 1>(LaneTaps<R, N>{{window, group}, l}, image + group.offset[l], dot);
    }
    for (int slot = 0; slot <= D; ++slot) {
      Vec<R> columns[kWidth], sum{};
      repeat<L / kWidth>(0, [&](int part) INTERPOL_LAMBDA {
        const auto at = [&](int l) INTERPOL_LAMBDA {
          return reinterpret_cast<const R*>(&points[l].slot[slot]) + part * kWidth;
        };
        load_columns<kWidth, R>(at, columns);
        repeat<kWidth>(0, [&](int c) INTERPOL_LAMBDA { sum += columns[c]; });
      });
      store(jets + slot * kBlock<R> + g * L, sum);
    }
  }
}

}  // namespace

template <class R>
bool contract_channels(const Block<R>& block, R* jets) {
  const Plan& plan = block.plan;
  const auto suits = [](const Layout& layout) {
    return layout.channel == 1 && layout.type == kTypeOf<R>;
  };
  if (!suits(plan.image) || !suits(plan.values) || plan.channels % kLanes<R> || plan.nu > 0 ||
      block.nu != 1 || plan.fill != 0 || block.hard || block.seamed || plan.ndim > kUsualDims)
    return false;
  with_int<1, kUsualDims>(plan.ndim, [&](auto ndim) {
    constexpr int D = decltype(ndim)::value;
    (block.uniform_taps() == 2 ? dot_channels<R, D, 2> : dot_channels<R, D, 0>)(block, jets);
  });
  Mask<R> wild{};
  // Inside too: taken in this order, an infinite value would give NaN.
  each_bit(block.all_groups(), [&](int g) {
    for (int slot = 0; slot <= plan.ndim; ++slot)
      wild |= not_finite(load<Vec<R>>(jets + slot * kBlock<R> + g * kLanes<R>));
  });
  return !any(wild);
}

template <class R>
ChannelSums<R>::ChannelSums(const Block<R>& block) : block_(block) {
  const Plan& plan = block.plan;
  if (!block.tuned || plan.nu > 0 || plan.image.channel != 1 || plan.channels < L) return;
  if (plan.ndim > kUsualDims || is_level(plan.image.type)) return;
  with_float(plan.image.type, [&](auto storage) {
    with_int<1, kUsualDims>(plan.ndim, [&](auto ndim) {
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
  for (i64 i = 0; i < most; ++i) targets_[i] = &sums_[i * kWidth];
}

template <class R>
bool ChannelSums<R>::finite(int outputs, i64 first, int width) const {
  Mask<R> wild{};
  for (int i = 0; i < outputs; ++i) {
    for (int c = 0; c < width; c += L) wild |= not_finite(load<Vec<R>>(targets_[i] + first + c));
  }
  return !any(wild);
}

template <class R>
i64 ChannelSums<R>::write() {
  const Plan& plan = block_.plan;
  if (!wide_ || block_.hard || block_.seamed) return 0;

  const Range& points = block_.range;
  // A weight multiplies each tap here, so an infinite one would make NaN of taps of both signs.
  int wild = 0;
  for (int i = 0; block_.weight && i < points.count; ++i) wild |= !is_finite(block_.weight[i]);
  if (wild) return 0;
  const i64 first = points.first / plan.samples, pitch = rows_.size() / 4;
  const Range range{points.row, first,
                    int((points.first + points.count - 1) / plan.samples - first + 1)};
  const i64 image = image_offset(plan, block_.buffers, range.row);
  const bool adjacent = plan.values.channel == 1 && plan.values.type == kTypeOf<R> && !plan.reduce;
  if (adjacent) list_points(plan.values, block_.buffers.values, range, targets_);
  for (i64 next = 0; next < plan.channels;) {
    // The last vector of channels overlaps the one before it.
    const int width = plan.channels - next >= kWidth ? kWidth : L;
    const i64 base = std::min(next, plan.channels - width);
    (width == L ? narrow_ : wide_)(block_,
                                   element(block_.buffers.image, plan.image.type, image + base),
                                   targets_, adjacent ? base : 0);
    if (block_.edges && !finite(range.count, adjacent ? base : 0, width)) return next;
    if (adjacent) {
      next = base + width;
      continue;
    }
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

template bool contract_channels(const Block<float>&, float*);
template bool contract_channels(const Block<double>&, double*);
template class ChannelSums<float>;
template class ChannelSums<double>;

}  // namespace interpol
