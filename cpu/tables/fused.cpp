// Tables on up to three adjacent axes in one pass, so that nothing between them goes to memory.
// The first two axes give each line of the result a list of source lines, and the last runs along
// them.
#include "fused.h"

#include <functional>
#include <numeric>
#include <optional>

#include "few_lines.h"
#include "rows.h"
#include "runs.h"
#include "runtime/runtime.h"
#include "strip.h"

namespace interpol {
namespace {

constexpr i64 kStripElements = 2048, kTaskElements = 1 << 14;

template <class R>
class Pass {
 public:
  Pass(const Fused& p, const void* source, void* target)
      : p_(p),
        source_(source),
        target_(target),
        axes_{{p.axis[0], p.adjoint}, {p.axis[1], p.adjoint}, {p.axis[2], p.adjoint}},
        lines_(p.images * p.axis[0].to * p.axis[1].to),
        width_(p.axis[2].to * p.inner),
        most_(axes_[0].most * axes_[1].most),
        copies_(only_copies()) {}

  // Whether by_pixels has a tight loop for this, with any number of channels.
  bool picks() const {
    return copies_ && most_ == 1 && lines_ <= p_.images * p_.axis[0].from * p_.axis[1].from;
  }

  // A vector holds channels, and a pixel is one sum over all its taps.
  template <class S, class T>
  void by_pixels() const {
    const i64 inner = p_.inner, pixels = p_.axis[2].to, step = kTaskElements / inner + 1;
    const i64 parts = (pixels + step - 1) / step, many = kTaskElements / width_ + 1;
    const i64 bytes = inner * sizeof(S);
    const auto copy = !copies_ ? nullptr : with_int<0, 16>(bytes > 16 ? 0 : int(bytes), [](auto n) {
      return copy_pixels<decltype(n)::value>;
    });
    const bool pairs = is_full(2);
    Tasks tasks((lines_ + many - 1) / many * parts, cost());
    on_threads(tasks.threads, [&](int) {
      std::vector<Term<R>> taps(most_ * axes_[2].most), scratch(most_);
      tasks.drain([&](i64 task) {
        const i64 first = task % parts * step, end = std::min(first + step, pixels);
        each_line(task / parts * many, many, scratch.data(),
                  [&](i64 line, const Term<R>* lines, int count) {
                    T* to = static_cast<T*>(target_) + line * width_ + first * inner;
                    if (copy && count == 1 && lines->weight == 1) {
                      const char* from = element(source_, p_.source_type, lines->offset);
                      return copy(reinterpret_cast<char*>(to), from, axes_[2].rows.index + first,
                                  end - first, bytes);
                    }
                    if (pairs && count == 2) return blend_pairs<2, S>(lines, first, end, to);
                    if (pairs && count == 4) return blend_pairs<4, S>(lines, first, end, to);
                    Term<R>* const terms = taps.data();
                    for (i64 pixel = first; pixel < end; ++pixel, to += inner) {
                      int n = 0;
                      axes_[2].each(pixel, [&](i64 index, R weight) INTERPOL_LAMBDA {
                        for (int k = 0; k < count; ++k)
                          terms[n++] = {lines[k].offset + index * inner, lines[k].weight * weight};
                      });
                      combine<R, S, T>(source_, terms, n, to, inner);
                    }
                  });
      });
    });
  }

  // A Strip runs on whichever side has fewer lines. The source's are then kept, to be used again.
  void by_strips() const {
    const i64 strips = (width_ + kStripElements - 1) / kStripElements;
    const i64 step = (width_ + strips - 1) / strips, pitch = step + kLanes<R>;
    const i64 many = std::max(
        4 * kTaskElements / std::max(step, p_.axis[2].from * p_.inner / strips), 8 * most_ + 1);
    const i64 parts = (lines_ + many - 1) / many;
    const bool keeps =
        most_ <= 16 && p_.axis[0].to * p_.axis[1].to > p_.axis[0].from * p_.axis[1].from;
    const auto read =
        with_stored<R>(p_.source_type, [](auto s) { return &combine<R, decltype(s), R>; });
    const auto write =
        with_stored<R>(p_.target_type, [](auto t) { return &combine<R, R, decltype(t)>; });
    Tasks tasks(strips * parts, cost());
    on_threads(tasks.threads, [&](int) {
      Strip<R> strip;
      std::vector<R> staged, kept(keeps ? most_ * pitch : 0);
      std::vector<Term<R>> scratch(most_);
      std::vector<std::pair<i64, i64>> slots(most_);  // the source line, and the last to use it
      i64 prepared = -1;
      tasks.drain([&](i64 task) {
        const i64 first = task / parts * step, length = std::min(step, width_ - first);
        if (length <= 0) return;
        if (std::exchange(prepared, first) != first) {
          strip.prepare(axes_[2].rows, p_.inner, first, length);
          staged.assign(strip.length + strip.kPadding, 0);
          std::fill(slots.begin(), slots.end(), std::pair<i64, i64>(-1, -1));
        }
        const char* from = element(source_, p_.source_type, strip.offset);
        const auto summed = [&](const Term<R>* lines, int count) INTERPOL_LAMBDA -> const R* {
          if (count == 1 && lines->weight == 1 && p_.source_type == p_.real && !strip.padded)
            return reinterpret_cast<const R*>(from) + lines->offset;
          read(from, lines, count, staged.data(), strip.length);
          return staged.data();
        };
        each_line(task % parts * many, many, scratch.data(),
                  [&](i64 line, Term<R>* lines, int count) {
                    char* to = element(target_, p_.target_type, line * width_ + first);
                    if (!keeps && count > 0) {
                      const R* sum = summed(lines, count);
                      return with_stored<R>(p_.target_type, [&](auto t) {
                        strip.apply(sum, reinterpret_cast<decltype(t)*>(to));
                      });
                    }
                    // A thread meets its lines in rising order, so the oldest slot is never one in
                    // use.
                    for (int k = 0; k < count; ++k) {
                      auto slot = slots.begin();
                      for (auto other = slot; other < slots.end() && slot->first != lines[k].offset;
                           ++other) {
                        if (other->first == lines[k].offset || other->second < slot->second)
                          slot = other;
                      }
                      const i64 at = (slot - slots.begin()) * pitch;
                      if (slot->first != lines[k].offset) {
                        const Term<R> whole{lines[k].offset, 1};
                        strip.apply(summed(&whole, 1), &kept[at]);
                      }
                      *slot = {lines[k].offset, line};
                      lines[k].offset = at;
                    }
                    write(kept.data(), lines, count, to, length);
                  });
      });
    });
  }

 private:
  // Whether every row of the last axis has this many taps, and none is absent.
  bool is_full(i64 taps) const {
    const TableRows<R>& rows = axes_[2].rows;
    return rows.taps == taps &&
           std::reduce(rows.index, rows.index + p_.axis[2].to * taps, i64(0), std::bit_or()) >= 0;
  }

  bool only_copies() const {
    const R* weight = axes_[2].rows.weight;
    return p_.source_type == p_.target_type && is_full(1) &&
           std::count(weight, weight + p_.axis[2].to, R(1)) == p_.axis[2].to;
  }

  // Linear resizing, with the taps in registers.
  template <int Lines, class S, class T>
  __attribute__((noinline)) void blend_pairs(const Term<R>* given, i64 first, i64 end,
                                             T* to) const {
    constexpr int L = kLanes<R>, N = 2 * Lines;
    const TableRows<R> rows = axes_[2].rows;
    const i64 inner = p_.inner;
    const S* lines[Lines];
    R across[Lines];
    repeat<Lines>(0, [&](int k) INTERPOL_LAMBDA {
      lines[k] = static_cast<const S*>(source_) + given[k].offset, across[k] = given[k].weight;
    });
    for (i64 pixel = first; pixel < end; ++pixel, to += inner) {
      const S* taps[N];
      R shares[N];
      repeat<N>(0, [&](int t) INTERPOL_LAMBDA {
        taps[t] = lines[t / 2] + rows.index[2 * pixel + t % 2] * inner;
        shares[t] = across[t / 2] * rows.weight[2 * pixel + t % 2];
      });
      const auto vector = [&](i64 c) INTERPOL_LAMBDA {
        Vec<R> sum = -Vec<R>{};
        repeat<N>(0, [&](int t) INTERPOL_LAMBDA { sum += shares[t] * load_as<R>(taps[t] + c); });
        store_as(to + c, sum);
      };
      for (i64 c = 0; c < inner - L; c += L) vector(c);
      vector(inner - L);
    }
  }

  double cost() const {
    double read = double(p_.images * p_.inner);
    for (const FusedAxis& axis : p_.axis) read *= double(axis.from);
    return (std::min(read, double(lines_ * p_.axis[2].from * p_.inner) * double(most_)) +
            double(lines_ * (width_ + 32))) /
           2;
  }

  // Calls f(line of the result, its source lines, their number), for up to `count` lines.
  template <class F>
  INTERPOL_INLINE void each_line(i64 line, i64 count, Term<R>* terms, const F& f) const {
    const FusedAxis &planes = p_.axis[0], &rows = p_.axis[1];
    i64 j = line % rows.to, i = line / rows.to % planes.to, image = line / rows.to / planes.to;
    i64 start = offset_of(p_.outer, image);
    for (const i64 end = std::min(line + count, lines_); line < end; ++line) {
      int n = 0;
      axes_[0].each(i, [&](i64 plane, R share) INTERPOL_LAMBDA {
        axes_[1].each(j, [&](i64 row, R weight) INTERPOL_LAMBDA {
          terms[n++] = {start + plane * planes.stride + row * rows.stride, share * weight};
        });
      });
      f(line, terms, n);
      if (++j < rows.to) continue;
      if (j = 0; ++i == planes.to) i = 0, start = offset_of(p_.outer, ++image);
    }
  }

  const Fused& p_;
  const void* source_;
  void* target_;
  const AxisRows<R> axes_[3];
  const i64 lines_, width_, most_;
  const bool copies_;
};

template <class R>
void run(const Fused& p, const void* source, void* target) {
  const bool plain = p.source_type == p.real && p.target_type == p.real && p.inner == 1;
  if (plain && !p.adjoint && !p.axis[1].index && p.images <= 24) {
    return with_int<0, 2>(p.axis[2].taps > 2 ? 0 : int(p.axis[2].taps), [&](auto taps) {
      gather_lines<decltype(taps)::value>(p, static_cast<const R*>(source),
                                          static_cast<R*>(target));
    });
  }
  const bool few = p.adjoint && !p.axis[1].index && p.inner < kLanes<R> && p.images * p.inner <= 12;
  std::optional<Pass<R>> pass;
  if (!few) pass.emplace(p, source, target);
  if (pass && p.inner < kLanes<R> && !pass->picks()) return pass->by_strips();
  with_pair<R>(p.source_type, p.target_type, [&](auto s, auto t) {
    using S = decltype(s);
    using T = decltype(t);
    if (few) return spread_lines<R>(p, static_cast<const S*>(source), static_cast<T*>(target));
    pass->template by_pixels<S, T>();
  });
}

}  // namespace

void apply_fused(const Fused& p, const void* source, void* target) {
  prepare_output(target, p.images * p.axis[0].to * p.axis[1].to * p.axis[2].to * p.inner *
                             size_of(p.target_type));
  (p.real == kF32 ? run<float> : run<double>)(p, source, target);
}

}  // namespace interpol
