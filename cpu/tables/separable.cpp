// Tables that whole images share: makes them, and cuts the axes into as few passes as pay.
#include <optional>

#include "axis.h"
#include "axis_table.h"
#include "fused.h"

namespace interpol {
namespace {

// How often a pass may read each line before a second pass would be the faster.
constexpr double kRereads = 4;
// Many lines shorter than this are faster with one in each lane, as apply_along_axis has them.
constexpr i64 kShortLine = 24, kManyElements = 1 << 15;
// With this many channels last, a vector holds channels.
constexpr i64 kVectorOfChannels = 8;

// A strided tensor: (images, channels, *axes), or (images, 1, *axes, channels).
struct View {
  static constexpr int kRank = kMaxDims + 3;

  i64 count(int first, int end) const {
    i64 product = 1;
    for (int k = first; k < end; ++k) product *= size[k];
    return product;
  }
  bool is_dense_from(int first) const {
    for (int k = first; k < rank; ++k) {
      if (size[k] > 1 && stride[k] != count(k + 1, rank)) return false;
    }
    return true;
  }
  void make_dense() {
    for (int k = 0; k < rank; ++k) stride[k] = count(k + 1, rank);
  }

  char* data;
  i64 type;
  int rank;
  i64 size[kRank], stride[kRank];
};

// A dense tensor between two passes.
class Scratch : public View {
 public:
  explicit Scratch(const View& like)
      : View(like), memory_(new char[count(0, rank) * size_of(type)]) {
    data = memory_.get();
    make_dense();
  }

 private:
  std::unique_ptr<char[]> memory_;
};

void copy(const View& from, char*& to, int k = 0, i64 at = 0) {
  if (!from.is_dense_from(k)) {
    for (i64 i = 0; i < from.size[k]; ++i) copy(from, to, k + 1, at + i * from.stride[k]);
    return;
  }
  const i64 bytes = from.count(k, from.rank) * size_of(from.type);
  memcpy(std::exchange(to, to + bytes), element(from.data, from.type, at), bytes);
}

template <class R>
class Passes {
 public:
  static constexpr int kFirstAxis = 2;  // of a View

  Passes(const Tables& p, const TableBuffers& b, i64 row) : p_(p), adjoint_(p.result == kSource) {
    std::optional<TapSource<R>> sources[kMaxDims];
    double entries = 0, most = 0;
    for (int d = 0; d < p.ndim; ++d) {
      if ((is_nan = sources[d].emplace(p, b, d, row).is_nan)) return;
      const double own = p.filter == kGiven ? 0 : double(sources[d]->most * p.axis[d].outputs);
      entries += own, most = std::max(most, own);
    }
    // A table that dwarfs the others shares out its own rows instead.
    Tasks tasks(p.ndim, most > 0.9 * entries ? 0 : kCostOfTap * entries);
    on_threads(tasks.threads,
               [&](int) { tasks.drain([&](i64 d) { tables_[d].emplace(*sources[d]); }); });
  }

  // Applies the tables of axes `first` to `end` to `in`, and writes a dense tensor.
  void run(const View& in, int first, int end, char* out, i64 type) const {
    if (end - first == 2 && is_picture(in, first, type) &&
        apply_to_bytes(fused(in, first, end, type), tables_[first]->bits, tables_[end - 1]->bits,
                       in.data, out))
      return;
    while (end - first > 1 && stays(first)) ++first;
    while (end - first > 1 && stays(end - 1)) --end;
    const bool dense_lines = in.is_dense_from(kFirstAxis + end - 1) && first + 2 <= kMaxDims;
    const bool rounds = p_.fixed_point && end - first > 1;
    if (dense_lines && !rounds && suits_one_pass(in, first, end))
      return apply_fused(fused(in, first, end, type), in.data, out);
    if (end - first == 1) return along_axis(in, first, out, type);
    // The first axis goes alone: before the others or after, whichever leaves less between.
    double rest = 1;
    for (int d = first + 1; d < end; ++d) rest *= growth(d);
    const bool before = growth(first) < rest && !p_.fixed_point;
    const int a = before ? first : first + 1, b = before ? first + 1 : end;
    const Scratch between(result_of(in, a, b, p_.fixed_point || copies() ? in.type : p_.real));
    run(in, a, b, between.data, between.type);
    run(between, before ? b : first, before ? end : a, out, type);
  }

  // The gradient of one axis's weights: the other axes are applied to the source first.
  void gradient(View in, const View& values, R* out) const {
    const int d = p_.weights_axis;
    std::optional<Scratch> parts[2];
    const int ends[2][2] = {{d + 1, int(p_.ndim)}, {0, d}};
    for (int k = 0; k < 2; ++k) {
      if (ends[k][0] == ends[k][1]) continue;
      parts[k].emplace(result_of(in, ends[k][0], ends[k][1], p_.real));
      run(in, ends[k][0], ends[k][1], parts[k]->data, p_.real);
      in = *parts[k];
    }
    with_axis_pass(in, d, values.data, p_.real,
                   [&](const auto& pass) { weight_gradient(pass, out); });
  }

  bool is_nan = false;

 private:
  i64 from(int d) const { return adjoint_ ? p_.axis[d].outputs : p_.axis[d].size; }
  i64 to(int d) const { return adjoint_ ? p_.axis[d].size : p_.axis[d].outputs; }
  double growth(int d) const { return double(to(d)) / double(from(d)); }
  bool stays(int d) const { return tables_[d]->is_identity(p_.axis[d].size); }

  // Whether every output is one sample, so that nothing between the passes needs a wider type.
  bool copies() const {
    const auto nearest = [](const TableAxis& axis) {
      return axis.order == 0 && axis.bound < kDst1;
    };
    return p_.filter == kPoint && !adjoint_ && std::all_of(p_.axis, p_.axis + p_.ndim, nearest);
  }

  // Whether axis d and the next are dense lines of bytes, with fixed-point weights.
  bool is_picture(const View& in, int d, i64 type) const {
    return p_.fixed_point && !adjoint_ && p_.real == kF32 && in.type == kU8 && type == kU8 &&
           in.is_dense_from(kFirstAxis + d + 1) && d + 2 <= kMaxDims;
  }

  View result_of(View in, int first, int end, i64 type) const {
    for (int d = first; d < end; ++d) in.size[kFirstAxis + d] = to(d);
    in.type = type;
    return in;
  }

  FusedAxis axis_of(const View& in, int d) const {
    const AxisTable<R>& table = *tables_[d];
    return {from(d), to(d), in.stride[kFirstAxis + d], table.taps, table.index, table.weight};
  }

  // Whether one fused pass is as accurate as a pass for each axis, and faster.
  bool suits_one_pass(const View& in, int first, int end) const {
    if (end - first > 3) return false;
    const i64 inner = in.count(kFirstAxis + end, in.rank);
    const double outer = double(in.count(0, kFirstAxis + first));
    // The taps of the joined axes multiply, into one sum. With a vector of channels, all are
    // joined.
    const int joined = inner >= kVectorOfChannels ? end : end - 1;
    double sources = 1, targets = 1, reads = 1;
    for (int d = first; d < end; ++d) {
      const double entries = double(tables_[d]->taps * p_.axis[d].outputs);
      if (entries > double(kLongSum * to(d))) return false;
      if (d < joined) sources *= double(from(d)), targets *= double(to(d)), reads *= entries;
    }
    const double larger = std::max(sources, targets);
    if (joined - first > 1 && reads > kLongSum / 2 * targets) return false;
    if (joined == end)
      return end - first == 1 || outer * double(inner) * reads < kManyElements ||
             reads <= 2 * kRereads * larger;
    if (joined - first > 1 && reads > kRereads * larger) return false;
    const i64 width = std::max(from(end - 1), to(end - 1)) * inner;
    const double elements = std::max(outer * larger * double(width), double(kManyElements));
    return width < 1 << 30 && (width >= kShortLine || outer * targets * kShortLine <= elements);
  }

  Fused fused(const View& in, int first, int end, i64 type) const {
    Fused plan{{},
               in.count(0, kFirstAxis + first),
               in.count(kFirstAxis + end, in.rank),
               {},
               adjoint_,
               in.type,
               type,
               p_.real};
    plan.outer.ndim = kFirstAxis + first;
    std::copy_n(in.size, plan.outer.ndim, plan.outer.size);
    std::copy_n(in.stride, plan.outer.ndim, plan.outer.stride);
    for (int k = 0, d = end - 3; k < 3; ++k, ++d)
      plan.axis[k] = d < first ? FusedAxis{1, 1, 0, 0, nullptr, nullptr} : axis_of(in, d);
    return plan;
  }

  template <class F>
  void with_axis_pass(View in, int d, char* out, i64 type, const F& f) const {
    std::optional<Scratch> dense;
    if (!in.is_dense_from(0)) {
      char* end = dense.emplace(in).data;
      copy(in, end);
      in = *dense;
    }
    const AxisRows<R> table(axis_of(in, d), adjoint_);
    const i64 outer = in.count(0, kFirstAxis + d), inner = in.count(kFirstAxis + d + 1, in.rank);
    f(AxisPass<R>{table.rows, outer, inner, to(d), in.data, out, in.type, type});
  }

  void along_axis(const View& in, int d, char* out, i64 type) const {
    with_axis_pass(in, d, out, type, apply_along_axis<R>);
  }

  const Tables& p_;
  const bool adjoint_;
  std::optional<AxisTable<R>> tables_[kMaxDims];
};

// `count` images of the source, or rows of the values, from `first` on.
View view_of(const Tables& p, void* data, bool source, i64 first, i64 count) {
  const i64 type = source ? p.source_type : p.values_type;
  const i64 step = source ? p.image_stride : p.channels * p.bins;
  const i64 channel = source ? p.channel_stride : p.values_channel_stride;
  View view{element(data, type, first * step), type, int(p.ndim) + 3, {count}, {step}};
  view.size[1] = view.size[view.rank - 1] = 1;
  const int channels = p.channels_last ? view.rank - 1 : 1;
  view.size[channels] = p.channels, view.stride[channels] = channel;
  for (int d = 0; d < p.ndim; ++d) {
    view.size[2 + d] = source ? p.axis[d].size : p.axis[d].outputs;
    view.stride[2 + d] = source ? p.axis[d].stride : p.axis[d].values_stride;
  }
  return view;
}

}  // namespace

template <class R>
void apply_separably(const Tables& p, const TableBuffers& b, i64 first, i64 image, i64 count) {
  const Passes<R> passes(p, b, first);
  const View source = view_of(p, b.source, true, std::max<i64>(image, 0), count);
  const View values = view_of(p, b.values, false, first, count);
  if (p.result == kWeights) {
    const TableAxis& axis = p.axis[p.weights_axis];
    return passes.gradient(source, values,
                           static_cast<R*>(b.gradient) + first * axis.outputs * axis.taps);
  }
  const View &in = p.result == kSource ? values : source,
             &out = p.result == kSource ? source : values;
  if (!passes.is_nan && image >= 0) return passes.run(in, 0, int(p.ndim), out.data, out.type);
  with_stored<R>(out.type, [&](auto value) {
    put(value, p.result == kSource ? R(0) : not_a_number<R>());
    std::fill_n(reinterpret_cast<decltype(value)*>(out.data), out.count(0, out.rank), value);
  });
}

template void apply_separably<float>(const Tables&, const TableBuffers&, i64, i64, i64);
template void apply_separably<double>(const Tables&, const TableBuffers&, i64, i64, i64);

}  // namespace interpol
