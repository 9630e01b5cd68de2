// Tables on regions: each row of the call has an image and tables of its own. A task is some rows
// of one image, and one cache line of channels. Where the rows read enough, those channels are
// first transposed into a tile that stays in cache: of the whole image, or of one row's box.
#include <memory>
#include <optional>
#include <vector>

#include "runtime/lines.h"
#include "schedule.h"

namespace interpol {
namespace {

template <class R, int D>
class Worker {
 public:
  Worker(const Tables& p, const TableBuffers& b, const Regions<R>& regions)
      : p_(p), b_(b), regions_(regions), bins_(new Line<R>[p.bins + kSpareLines]()) {}

  void run(int mode, const Job& job, const i64* order, i64 first_channel) {
    aim(job.image, first_channel);
    if (mode == kSource) return adjoint(job, order);
    if (job.tiled) fill_tile(whole_image());
    const bool by_box = !lines_ && job.image >= 0 && !p_.bin_stride && 2 * channels_ >= kLine<R>;
    for (i64 i = job.first; i < job.end; ++i) {
      if (by_box) {
        aim(job.image, first_channel);
        const Extent box = extent_of(order[i]);
        if (box.pixels > 0 && box.pixels < regions_.reads(order[i])) fill_tile(box);
      }
      if (job.image < 0) {
        without_image(mode, order[i]);
      } else if (lines_) {
        if (mode == kValues) gather_lines<kValues>(order[i]);
        if (mode == kMaxima) gather_lines<kMaxima>(order[i]);
        if (mode == kPlaces) maximum_of_lines(order[i]);
      } else {
        with_stored<R>(p_.source_type, [&](auto s) { by_channels<decltype(s)>(mode, order[i]); });
      }
      if (mode == kPlaces) continue;
      with_stored<R>(p_.values_type, [&](auto s) {
        transposer_.from_lines(values<decltype(s)>(order[i]), bins_.get(), p_.bins, channels_);
      });
    }
  }

  // The source and the values are of type R. Writes the row's part of the gradient.
  void weight_gradient(i64 row) {
    const int d = p_.weights_axis;
    const TableAxis& axis = p_.axis[d];
    i64 later = 1;
    for (int e = d + 1; e < D; ++e) later *= p_.axis[e].outputs;
    const i64 entries = axis.outputs * axis.taps;
    const i64* index = b_.taps[d] + (p_.tables > 1 ? row * entries : 0);
    std::vector<double> sums(entries);
    for (i64 first = 0; first < p_.channels && regions_.image[row] >= 0; first += kLine<R>) {
      aim(regions_.image[row], first);
      transposer_.to_lines(bins_.get(), values<R>(row), p_.bins, 1, p_.bins, channels_);
      each_bin(row, [&](i64 flat, const Bin<R, D>& bin) INTERPOL_LAMBDA {
        const i64 at = flat / later % axis.outputs * axis.taps;
        add_gradient(flat, bin, index + at, &sums[at]);
      });
    }
    std::copy_n(sums.data(), entries, static_cast<R*>(b_.gradient) + row * entries);
  }

 private:
  // A box of an image's pixels.
  struct Extent {
    i64 first[D], size[D], pixels = 1;
  };

  Extent whole_image() const {
    Extent all{};
    for (int d = 0; d < D; ++d) all.pixels *= all.size[d] = p_.axis[d].size;
    return all;
  }

  // What a row reads, with its lines lengthened to the fours that are quickest to transpose.
  Extent extent_of(i64 row) const {
    Extent box{};
    for (int d = 0; d < D; ++d) {
      const auto [first, end] = regions_.span(row, d);
      const i64 size = d < D - 1 ? end - first : (end - first + 3) / 4 * 4;
      box.pixels *= box.size[d] = std::min(size, p_.axis[d].size);
      box.first[d] = std::min(first, p_.axis[d].size - box.size[d]);
    }
    return box;
  }

  void aim(i64 image, i64 first_channel) {
    image_ = image, first_channel_ = first_channel;
    channels_ = int(std::min<i64>(kLine<R>, p_.channels - first_channel));
    start_ = std::max<i64>(image, 0) * p_.image_stride + first_channel * p_.channel_stride;
    const bool in_place = p_.channel_stride == 1 && p_.source_type == p_.real && !p_.bin_stride &&
                          channels_ == kLine<R> && image >= 0;
    lines_ = in_place ? source<R>() : nullptr;
    origin_ = 0;
    for (int d = 0; d < D; ++d) stride_[d] = p_.axis[d].stride;
  }

  template <class S>
  S* source() const {
    return static_cast<S*>(b_.source) + start_;
  }
  template <class S>
  S* values(i64 row) const {
    return static_cast<S*>(b_.values) + (row * p_.channels + first_channel_) * p_.bins;
  }
  i64 channel_at(int c, i64 flat) const { return c * p_.channel_stride + flat * p_.bin_stride; }
  i64 plane(int c) const { return image_ * p_.channels + first_channel_ + c; }

  template <class F>
  INTERPOL_INLINE void each_bin(i64 row, const F& f) const {
    Bin<R, D> bin;
    i64 flat = 0;
    for (i64 i = 0; i < (D == 3 ? p_.axis[0].outputs : 1); ++i) {
      if constexpr (D == 3) bin.choose(regions_, row, 0, i);
      for (i64 j = 0; j < (D > 1 ? p_.axis[std::max(D - 2, 0)].outputs : 1); ++j) {
        if constexpr (D > 1) bin.choose(regions_, row, D - 2, j);
        for (i64 k = 0; k < p_.axis[D - 1].outputs; ++k) {
          bin.choose(regions_, row, D - 1, k);
          f(flat++, bin);
        }
      }
    }
  }

  void use_tile(const Extent& box) {
    if (box.pixels > capacity_) tile_.emplace(capacity_ = box.pixels);
    lines_ = reinterpret_cast<R*>(tile_->lines);
    for (i64 d = D - 1, step = kLine<R>; d >= 0; step *= box.size[d--])
      stride_[d] = step, origin_ -= box.first[d] * step;
  }

  void fill_tile(const Extent& box) {
    use_tile(box);
    int outer = D - 1;
    i64 run = box.size[outer], corner = 0;
    const i64 step = p_.axis[outer].stride;
    while (outer > 0 && p_.axis[outer - 1].stride == run * step) run *= box.size[--outer];
    for (int d = 0; d < D; ++d) corner += box.first[d] * p_.axis[d].stride;
    for (i64 first = 0; first < box.pixels; first += run) {
      i64 at = corner;
      for (i64 d = outer - 1, rest = first / run; d >= 0; rest /= box.size[d--])
        at += rest % box.size[d] * p_.axis[d].stride;
      with_stored<R>(p_.source_type, [&](auto s) {
        const auto* from = source<decltype(s)>() + at;
        transposer_.to_lines(tile_->lines + first, from, run, step, p_.channel_stride, channels_);
      });
    }
  }

  void without_image(int mode, i64 row) {
    const auto nan = Line<R>::of([](int) { return splat(not_a_number<R>()); });
    if (mode != kPlaces) std::fill_n(bins_.get(), p_.bins, nan);
    if (mode == kPlaces) std::fill_n(values<i64>(row), channels_ * p_.bins, kNoImage);
  }

  INTERPOL_INLINE Line<R> sum_lines(const Bin<R, D>& bin) const {
    return bin.template sum<Line<R>>(stride_, origin_, [from = lines_](i64 at) INTERPOL_LAMBDA {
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

  template <int M>
  __attribute__((noinline)) void gather_lines(i64 row) {
    Line<R>* out = bins_.get();
    const auto read = line_reader();
    each_bin(row, [&](i64 flat, const Bin<R, D>& bin) INTERPOL_LAMBDA {
      if (M == kMaxima) return greatest<Vec<R>, kParts<R>>(bin, out + flat, read);
      const Line<R> sum = sum_lines(bin);
      repeat<kParts<R>>(0, [&](int k) INTERPOL_LAMBDA { out[flat].part[k] = sum.part[k]; });
    });
  }

  // Writes 0 for a bin with no taps, and the lowest float for one with no number.
  template <class V, int Parts, class Read>
  INTERPOL_INLINE void greatest(const Bin<R, D>& bin, void* out, const Read& read) const {
    V best[Parts];
    repeat<Parts>(0,
                  [&](int k) INTERPOL_LAMBDA { best[k] = R(bin.empty() ? 0 : -INFINITY) - V{}; });
    bin.visit(p_, stride_, origin_, 0, [&](i64 at, int) INTERPOL_LAMBDA {
      repeat<Parts>(0, [&](int k) INTERPOL_LAMBDA { best[k] = greater(best[k], read(at, k)); });
    });
    const V lowest = R(lowest_of(p_.source_type)) - V{};
    repeat<Parts>(0, [&](int k) INTERPOL_LAMBDA {
      store(static_cast<char*>(out) + k * sizeof(V), best[k] == R(-INFINITY) ? lowest : best[k]);
    });
  }

  // Writes the first maximum of a bin in `count` channels, which read(offset, k) gives in Parts.
  template <class V, int Parts, class Read>
  INTERPOL_INLINE void maximum(const Bin<R, D>& bin, i64* out, int first, int count,
                               const Read& read) const {
    using M = decltype(V{} < V{});
    V best[Parts];
    M found[Parts];
    repeat<Parts>(0, [&](int k) INTERPOL_LAMBDA { best[k] = R(-INFINITY) - V{}, found[k] = ~M{}; });
    bin.visit(p_, stride_, origin_, 0, [&](i64 at, int pixel) INTERPOL_LAMBDA {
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
      out[(first + c) * p_.bins] = place_of(p_, plane(first + c), pixels[c], !bin.empty());
  }

  __attribute__((noinline)) void maximum_of_lines(i64 row) {
    const auto read = line_reader();
    each_bin(row, [&](i64 flat, const Bin<R, D>& bin) INTERPOL_LAMBDA {
      maximum<Vec<R>, kParts<R>>(bin, values<i64>(row) + flat, 0, channels_, read);
    });
  }

  // Without lines, a few channels still share each walk over a bin's taps. More would evict one
  // another, since planes often lie a power of two apart.
  static constexpr int kFew = kLanes<R> < 4 ? kLanes<R> : 4;
  using Few = VecN<R, kFew>;

  template <class S>
  __attribute__((noinline)) void by_channels(int mode, i64 row) {
    for (int first = 0; first < channels_; first += kFew) {
      const int count = std::min(kFew, channels_ - first);
      const S* planes[kFew];
      repeat<kFew>(0, [&](int c) INTERPOL_LAMBDA {
        planes[c] = source<S>() + channel_at(first + std::min(c, count - 1), 0);
      });
      each_bin(row, [&](i64 flat, const Bin<R, D>& bin) INTERPOL_LAMBDA {
        const auto read = [&, start = channel_at(0, flat)](i64 at, int = 0) INTERPOL_LAMBDA {
          return from_lanes<Few>([&](int c)
                                     INTERPOL_LAMBDA { return widen(planes[c][start + at]); });
        };
        if (mode == kPlaces)
          return maximum<Few, 1>(bin, values<i64>(row) + flat, first, count, read);
        R* out = reinterpret_cast<R*>(&bins_[flat]) + first;
        if (mode == kMaxima) return greatest<Few, 1>(bin, out, read);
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
      use_tile(whole_image());
      tile_->clear();
    } else {
      memset(source<R>(), 0, channels_ * p_.channel_stride * sizeof(R));
    }
    for (i64 i = job.first; i < job.end; ++i) {
      with_stored<R>(p_.values_type, [&](auto s) {
        const auto* from = values<decltype(s)>(order[i]);
        transposer_.to_lines(bins_.get(), from, p_.bins, 1, p_.bins, channels_);
      });
      job.tiled ? spread_lines(order[i]) : spread_by_channel(order[i]);
    }
    if (job.tiled) transposer_.from_lines(source<R>(), tile_->lines, p_.pixels, channels_);
  }

  __attribute__((noinline)) void spread_lines(i64 row) {
    const auto add = [to = lines_](i64 at, const Line<R>& term)
                         INTERPOL_LAMBDA { *reinterpret_cast<Line<R>*>(to + at) += term; };
    each_bin(row, [&](i64 flat, const Bin<R, D>& bin) INTERPOL_LAMBDA {
      bin.spread(stride_, i64(0), load_line<R>(reinterpret_cast<R*>(&bins_[flat])), add);
    });
  }

  __attribute__((noinline)) void spread_by_channel(i64 row) {
    const auto add = [to = source<R>()](i64 at, R term) INTERPOL_LAMBDA { to[at] += term; };
    each_bin(row, [&](i64 flat, const Bin<R, D>& bin) INTERPOL_LAMBDA {
      for (int c = 0; c < channels_; ++c)
        bin.spread(stride_, channel_at(c, flat), lane_of<R>(bins_[flat], c), add);
    });
  }

  // A weight's gradient is the bin with that tap alone on its axis, times the bin's cotangent.
  __attribute__((noinline)) void add_gradient(i64 flat, Bin<R, D> bin, const i64* index,
                                              double* sums) {
    const int d = p_.weights_axis;
    Tap<R> alone{1, 0};
    bin.taps[d] = &alone, bin.count[d] = 1;
    if (bin.empty()) return;
    for (i64 t = 0; t < p_.axis[d].taps; ++t) {
      if (index[t] < 0) continue;
      alone.index = int(index[t]);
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
      sums[t] += total;
    }
  }

  const Tables p_;
  const TableBuffers& b_;
  const Regions<R>& regions_;
  const std::unique_ptr<Line<R>[]> bins_;  // one row's values
  std::optional<Tile<R>> tile_;
  R* lines_ = nullptr;  // the tile, a channels-last source, or null to go channel by channel
  i64 origin_ = 0;      // where pixel 0 of the image would lie in `lines_`
  i64 stride_[D], image_, first_channel_, start_, capacity_ = 0;
  int channels_;
  Transposer<R> transposer_;
};

template <class R, int D>
void run(const Tables& p, const TableBuffers& b) {
  const Regions<R> regions(p, b);
  if (p.result == kWeights) {
    Tasks tasks(p.rows, double(p.rows * p.channels * p.bins) * double(p.axis[0].taps));
    return on_threads(tasks.threads, [&](int) {
      Worker<R, D> worker(p, b, regions);
      tasks.drain([&](i64 row) { worker.weight_gradient(row); });
    });
  }
  if (p.result == kSource) {
    prepare_output(b.source, p.images * p.image_stride * sizeof(R));
  } else if (p.level == 0) {
    prepare_output(b.values, p.rows * p.channels * p.bins * size_of(p.values_type));
  }
  const Schedule s = schedule(p, regions, kLine<R>);
  if (s.jobs.empty()) return;
  const i64 blocks = (p.channels + kLine<R> - 1) / kLine<R>;
  Tasks tasks(i64(s.jobs.size()) * blocks, s.cost);
  on_threads(tasks.threads, [&](int) {
    Worker<R, D> worker(p, b, regions);
    tasks.drain([&](i64 task) {
      worker.run(p.result, s.jobs[task / blocks], s.order.data(), task % blocks * kLine<R>);
    });
  });
}

}  // namespace

template <class R>
void apply_to_regions(const Tables& p, const TableBuffers& b) {
  (p.ndim == 1 ? run<R, 1> : p.ndim == 2 ? run<R, 2> : run<R, 3>)(p, b);
}

template void apply_to_regions<float>(const Tables&, const TableBuffers&);
template void apply_to_regions<double>(const Tables&, const TableBuffers&);

}  // namespace interpol
