// The product form of Tables. A task is some boxes of one image, and one cache line of channels.
// Where the boxes read enough, those channels are first transposed into a tile that stays in cache.
#include "../common/product.h"

#include <memory>
#include <optional>
#include <vector>

#include "lines.h"
#include "runtime.h"
#include "schedule.h"

namespace interpol {
namespace {

template <class R>
void keep_all_taps(const Product& p, const ProductBuffers& b) {
  Tasks tasks(p.boxes, 4. * double(p.boxes * p.ndim * p.rows) * double(p.taps));
  on_threads(tasks.threads, [&](int) {
    tasks.drain([&](i64 box) {
      for (int d = 0; d < p.ndim; ++d) {
        for (i64 j = 0; j < p.bins[d]; ++j) keep_taps<R>(p, b, (box * p.ndim + d) * p.rows + j, d);
      }
    });
  });
}

template <class R, int D>
class Worker {
 public:
  Worker(const Product& p, const ProductBuffers& b)
      : p_(p), b_(b), bins_(new Line<R>[p.all_bins + kSpareLines]()) {
    for (i64 d = D - 1, step = kLine<R>; d >= 0; step *= p.size[d--]) tile_stride_[d] = step;
  }

  void run(Mode mode, const Job& job, const i64* order, i64 first_channel) {
    aim(job.image, first_channel);
    if (mode == kAdjoint) return adjoint(job, order);
    if (job.tiled) fill_tile();
    for (i64 i = job.first; i < job.end; ++i) {
      if (job.image == p_.images) {
        without_image(mode, order[i]);
      } else if (lines_) {
        if (mode == kGather) gather_lines<kGather>(order[i]);
        if (mode == kGreatest) gather_lines<kGreatest>(order[i]);
        if (mode == kMaximum) maximum_of_lines(order[i]);
      } else {
        with_stored<R>(p_.source_type, [&](auto s) { by_channels<decltype(s)>(mode, order[i]); });
      }
      if (mode == kMaximum) continue;
      with_stored<R>(p_.values_type, [&](auto s) {
        transposer_.from_lines(values<decltype(s)>(order[i]), bins_.get(), p_.all_bins, channels_);
      });
    }
  }

  // The source and the values are of type R, and the gradient is zeroed.
  void weight_gradient(i64 box) {
    if (u64(b_.image[box]) >= u64(p_.images)) return;
    for (i64 first = 0; first < p_.channels; first += kLine<R>) {
      aim(b_.image[box], first);
      transposer_.to_lines(bins_.get(), values<R>(box), p_.all_bins, 1, p_.all_bins, channels_);
      each_bin(box, [&](i64 flat, const Bin<R, D>& bin) INTERPOL_LAMBDA {
        for (i64 d = D - 1, rest = flat; d >= 0; rest /= p_.bins[d--])
          add_gradient(flat, bin, int(d), (box * D + d) * p_.rows + rest % p_.bins[d]);
      });
    }
  }

 private:
  void aim(i64 image, i64 first_channel) {
    image_ = image, first_channel_ = first_channel;
    channels_ = int(std::min<i64>(kLine<R>, p_.channels - first_channel));
    start_ = image * p_.image_stride + first_channel * p_.channel_stride;
    const bool in_place = p_.channel_stride == 1 && p_.source_type == p_.real && !p_.bin_stride &&
                          channels_ == kLine<R> && image < p_.images;
    lines_ = in_place ? source<R>() : nullptr;
    std::copy_n(p_.stride, D, stride_);
  }

  template <class S>
  S* source() const {
    return static_cast<S*>(b_.source) + start_;
  }
  template <class S>
  S* values(i64 box) const {
    return static_cast<S*>(b_.values) + (box * p_.channels + first_channel_) * p_.all_bins;
  }
  i64 channel_at(int c, i64 flat) const { return c * p_.channel_stride + flat * p_.bin_stride; }
  i64 plane(int c) const { return image_ * p_.channels + first_channel_ + c; }

  template <class F>
  INTERPOL_INLINE void each_bin(i64 box, const F& f) const {
    Bin<R, D> bin;
    i64 flat = 0;
    for (i64 i = 0; i < (D == 3 ? p_.bins[0] : 1); ++i) {
      if constexpr (D == 3) bin.choose(p_, b_, box, 0, i);
      for (i64 j = 0; j < p_.bins[D - 2]; ++j) {
        bin.choose(p_, b_, box, D - 2, j);
        for (i64 k = 0; k < p_.bins[D - 1]; ++k) {
          bin.choose(p_, b_, box, D - 1, k);
          f(flat++, bin);
        }
      }
    }
  }

  void use_tile() {
    if (!tile_) tile_.emplace(p_.pixels);
    lines_ = reinterpret_cast<R*>(tile_->lines);
    std::copy_n(tile_stride_, D, stride_);
  }

  void fill_tile() {
    use_tile();
    int outer = D - 1;
    i64 run = p_.size[outer];
    const i64 step = p_.stride[outer];
    while (outer > 0 && p_.stride[outer - 1] == run * step) run *= p_.size[--outer];
    for (i64 first = 0; first < p_.pixels; first += run) {
      i64 at = 0;
      for (i64 d = outer - 1, rest = first / run; d >= 0; rest /= p_.size[d--])
        at += rest % p_.size[d] * p_.stride[d];
      with_stored<R>(p_.source_type, [&](auto s) {
        const auto* from = source<decltype(s)>() + at;
        transposer_.to_lines(tile_->lines + first, from, run, step, p_.channel_stride, channels_);
      });
    }
  }

  void without_image(Mode mode, i64 box) {
    const auto nan = Line<R>::of([](int) { return splat(not_a_number<R>()); });
    if (mode != kMaximum) std::fill_n(bins_.get(), p_.all_bins, nan);
    if (mode == kMaximum) std::fill_n(values<i64>(box), channels_ * p_.all_bins, kNoImage);
  }

  INTERPOL_INLINE Line<R> sum_lines(const Bin<R, D>& bin) const {
    return bin.template sum<Line<R>>(stride_, i64(0), [from = lines_](i64 at) INTERPOL_LAMBDA {
      return load_line<R>(from + at);
    });
  }
  INTERPOL_INLINE R sum_channel(const Bin<R, D>& bin, i64 start) const {
    return bin.template sum<R>(stride_, start,
                               [from = source<R>()](i64 at) INTERPOL_LAMBDA { return from[at]; });
  }

  // read(offset, k) gives part k of some channels.
  auto line_reader() const {
    return [from = lines_](i64 at, int k)
               INTERPOL_LAMBDA { return load<Vec<R>>(from + at + k * kLanes<R>); };
  }

  template <Mode M>
  __attribute__((noinline)) void gather_lines(i64 box) {
    Line<R>* out = bins_.get();
    const auto read = line_reader();
    each_bin(box, [&](i64 flat, const Bin<R, D>& bin) INTERPOL_LAMBDA {
      if (M == kGreatest) return greatest<Vec<R>, kParts<R>>(bin, out + flat, read);
      const Line<R> sum = sum_lines(bin);
      repeat<kParts<R>>(0, [&](int k) INTERPOL_LAMBDA { out[flat].part[k] = sum.part[k]; });
    });
  }

  // Writes 0 for a bin with no taps, and -infinity for one with no number.
  template <class V, int Parts, class Read>
  INTERPOL_INLINE void greatest(const Bin<R, D>& bin, void* out, const Read& read) const {
    V best[Parts];
    repeat<Parts>(0,
                  [&](int k) INTERPOL_LAMBDA { best[k] = R(bin.empty() ? 0 : -INFINITY) - V{}; });
    bin.visit(p_, stride_, i64(0), 0, [&](i64 at, int) INTERPOL_LAMBDA {
      repeat<Parts>(0, [&](int k) INTERPOL_LAMBDA { best[k] = greater(best[k], read(at, k)); });
    });
    repeat<Parts>(
        0, [&](int k) INTERPOL_LAMBDA { store(static_cast<char*>(out) + k * sizeof(V), best[k]); });
  }

  // Writes the first maximum of a bin in `count` channels, which read(offset, k) gives in Parts.
  template <class V, int Parts, class Read>
  INTERPOL_INLINE void maximum(const Bin<R, D>& bin, i64* out, int first, int count,
                               const Read& read) const {
    using M = decltype(V{} < V{});
    V best[Parts];
    M found[Parts];
    repeat<Parts>(0, [&](int k) INTERPOL_LAMBDA { best[k] = R(-INFINITY) - V{}, found[k] = ~M{}; });
    bin.visit(p_, stride_, i64(0), 0, [&](i64 at, int pixel) INTERPOL_LAMBDA {
      repeat<Parts>(0, [&](int k) INTERPOL_LAMBDA {
        const V value = read(at, k);
        found[k] = select(keep(value > best[k]), M{} + pixel, found[k]);
        best[k] = greater(best[k], value);
      });
    });
    LaneOf<M> pixels[kLine<R>];
    repeat<Parts>(
        0, [&](int k) INTERPOL_LAMBDA { store(pixels + k * sizeof(V) / sizeof(R), found[k]); });
    for (int c = 0; c < count; ++c)
      out[(first + c) * p_.all_bins] = bin.report(p_, plane(first + c), pixels[c]);
  }

  __attribute__((noinline)) void maximum_of_lines(i64 box) {
    const auto read = line_reader();
    each_bin(box, [&](i64 flat, const Bin<R, D>& bin) INTERPOL_LAMBDA {
      maximum<Vec<R>, kParts<R>>(bin, values<i64>(box) + flat, 0, channels_, read);
    });
  }

  // Without lines, a few channels still share each walk over a bin's taps. More would evict one
  // another, since planes often lie a power of two apart.
  static constexpr int kFew = kLanes<R> < 4 ? kLanes<R> : 4;
  using Few = VecN<R, kFew>;

  template <class S>
  __attribute__((noinline)) void by_channels(Mode mode, i64 box) {
    for (int first = 0; first < channels_; first += kFew) {
      const int count = std::min(kFew, channels_ - first);
      const S* planes[kFew];
      repeat<kFew>(0, [&](int c) INTERPOL_LAMBDA {
        planes[c] = source<S>() + channel_at(first + std::min(c, count - 1), 0);
      });
      each_bin(box, [&](i64 flat, const Bin<R, D>& bin) INTERPOL_LAMBDA {
        const auto read = [&, start = channel_at(0, flat)](i64 at, int = 0) INTERPOL_LAMBDA {
          return from_lanes<Few>([&](int c)
                                     INTERPOL_LAMBDA { return widen(planes[c][start + at]); });
        };
        if (mode == kMaximum)
          return maximum<Few, 1>(bin, values<i64>(box) + flat, first, count, read);
        R* out = reinterpret_cast<R*>(&bins_[flat]) + first;
        if (mode == kGreatest) return greatest<Few, 1>(bin, out, read);
        if (count == 1) {
          const auto one = [&](i64 at) INTERPOL_LAMBDA { return R(widen(planes[0][at])); };
          return store(out, bin.template sum<R>(stride_, channel_at(0, flat), one));
        }
        store(out, bin.template sum<Few>(stride_, i64(0), read));
      });
    }
  }

  // The source is contiguous and of type R, and this task alone writes these channels of it.
  void adjoint(const Job& job, const i64* order) {
    if (job.tiled) {
      use_tile();
      tile_->clear();
    } else {
      memset(source<R>(), 0, channels_ * p_.channel_stride * sizeof(R));
    }
    for (i64 i = job.first; i < job.end; ++i) {
      with_stored<R>(p_.values_type, [&](auto s) {
        const auto* from = values<decltype(s)>(order[i]);
        transposer_.to_lines(bins_.get(), from, p_.all_bins, 1, p_.all_bins, channels_);
      });
      job.tiled ? spread_lines(order[i]) : spread_by_channel(order[i]);
    }
    if (job.tiled) transposer_.from_lines(source<R>(), tile_->lines, p_.pixels, channels_);
  }

  __attribute__((noinline)) void spread_lines(i64 box) {
    const auto add = [to = lines_](i64 at, const Line<R>& term)
                         INTERPOL_LAMBDA { *reinterpret_cast<Line<R>*>(to + at) += term; };
    each_bin(box, [&](i64 flat, const Bin<R, D>& bin) INTERPOL_LAMBDA {
      bin.spread(stride_, i64(0), load_line<R>(reinterpret_cast<R*>(&bins_[flat])), add);
    });
  }

  __attribute__((noinline)) void spread_by_channel(i64 box) {
    const auto add = [to = source<R>()](i64 at, R term) INTERPOL_LAMBDA { to[at] += term; };
    each_bin(box, [&](i64 flat, const Bin<R, D>& bin) INTERPOL_LAMBDA {
      for (int c = 0; c < channels_; ++c)
        bin.spread(stride_, channel_at(c, flat), lane_of<R>(bins_[flat], c), add);
    });
  }

  // A weight's gradient is the bin with that tap alone on its axis, times the bin's cotangent.
  __attribute__((noinline)) void add_gradient(i64 flat, Bin<R, D> bin, int d, i64 row) {
    Tap<R> alone{1, 0};
    bin.taps[d] = &alone, bin.count[d] = 1;
    if (bin.empty()) return;
    for (i64 e = row * p_.taps; e < (row + 1) * p_.taps; ++e) {
      if (u64(b_.index[e]) >= u64(p_.size[d])) continue;
      alone.index = int(b_.index[e]);
      R total = 0;
      if (lines_) {
        const Line<R> sum = sum_lines(bin);
        Vec<R> terms{};
        for (int k = 0; k < kParts<R>; ++k) terms += sum.part[k] * bins_[flat].part[k];
        for (int l = 0; l < kLanes<R>; ++l) total += terms[l];
      } else {
        for (int c = 0; c < channels_; ++c)
          total += sum_channel(bin, channel_at(c, flat)) * lane_of<R>(bins_[flat], c);
      }
      static_cast<R*>(b_.grad_weight)[e] += total;
    }
  }

  const Product p_;
  const ProductBuffers b_;
  const std::unique_ptr<Line<R>[]> bins_;  // one box's values
  std::optional<Tile<R>> tile_;
  R* lines_ = nullptr;  // the tile, a channels-last source, or null to go channel by channel
  i64 stride_[D], tile_stride_[D], image_, first_channel_, start_;
  int channels_;
  Transposer<R> transposer_;
};

template <class R, int D>
void run(const Product& p, const ProductBuffers& b, Mode mode) {
  if (mode == kGradient) {
    Tasks tasks(p.boxes, double(p.boxes * p.channels * p.all_bins) * double(p.taps));
    return on_threads(tasks.threads, [&](int) {
      Worker<R, D> worker(p, b);
      tasks.drain([&](i64 box) { worker.weight_gradient(box); });
    });
  }
  if (mode == kAdjoint) {
    prepare_output(b.source, p.images * p.image_stride * sizeof(R));
  } else {
    prepare_output(b.values, p.boxes * p.channels * p.all_bins * size_of(p.values_type));
  }
  const Schedule s = schedule(p, b, mode, kLine<R>);
  const i64 blocks = (p.channels + kLine<R> - 1) / kLine<R>;
  Tasks tasks(i64(s.jobs.size()) * blocks, s.cost);
  on_threads(tasks.threads, [&](int) {
    Worker<R, D> worker(p, b);
    tasks.drain([&](i64 task) {
      worker.run(mode, s.jobs[task / blocks], s.order.data(), task % blocks * kLine<R>);
    });
  });
}

}  // namespace

// `mode` is a Mode. There is at least one box, image, channel and bin.
INTERPOL_EXPORT int interpol_product(const Product* product, const ProductBuffers* buffers,
                                     intptr_t mode) {
  return guarded(product->real, [&](auto real) {
    using R = decltype(real);
    keep_all_taps<R>(*product, *buffers);
    (product->ndim == 2 ? run<R, 2> : run<R, 3>)(*product, *buffers, Mode(mode));
  });
}

}  // namespace interpol
