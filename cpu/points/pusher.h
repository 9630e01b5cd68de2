// Adds the values of a block's points into an image.
#pragma once

#include "runtime/lines.h"
#include "scalar_point.h"
#include "spread.h"

namespace interpol {

template <class R>
class Pusher {
 public:
  // With `lines`, the plan's strides are those of a tile of Lines, and only push_lines may be used.
  Pusher(const Plan& plan, const Buffers& buffers, bool lines = false)
      : plan_(plan),
        buffers_(buffers),
        block_(plan, buffers, plan.nu),
        spreader_(lines ? line_spreader(block_) : spreader(block_)),
        slots_(component_slots(plan)),
        orders_(slot_orders(plan.ndim, plan.nu)),
        first_slot_(jet_size(plan.ndim, plan.nu - 1)),
        end_slot_(jet_size(plan.ndim, plan.nu)),
        rows_(lines ? kLine<R> : end_slot_ + i64(slots_.size())),
        point_(plan) {
    for (int c = 0; lines && c < kLine<R>; ++c) to_.push_back(rows_[c]);
    // Components that share a slot, as in a symmetric Hessian, are read aside and added to it.
    for (size_t c = 0; !lines && c < slots_.size(); ++c)
      to_.push_back(rows_[plan.nu < 2 ? slots_[c] : end_slot_ + c]);
  }

  void push(const Range& range, Share share, R* image) {
    locate(range);
    for (i64 c = 0; c < plan_.channels; ++c, image += plan_.image.channel) {
      const bool finite = read_values(c);
      if (finite) spread(share, rows_[0], image);
      push_hard(finite, share, rows_[0], image);
    }
  }

  // Pushes up to a Line of channels into a whole tile.
  void push_lines(const Range& range, i64 first, int count, R* tile) {
    locate(range);
    const Share share{0, plan_.axis[0].size};
    Line<R> lines[kBlock<R>];
    if (!hard_count_ && read_lines(first, count, lines)) {
      return spread(share, reinterpret_cast<R*>(lines), tile);
    }
    Layout channels = plan_.values;
    channels.component = channels.channel;
    read_points(channels, buffers_.values, range, first, count, to_.data());
    bool finite = true;
    for (int c = 0; c < count; ++c) finite &= weigh(to_[c]);
    if (finite && block_.live) {
      const R* rows[kLine<R>];
      for (int c = 0; c < kLine<R>; ++c) rows[c] = to_[std::min(c, count - 1)];
      Transposer<R>::interleave(lines, rows, block_.groups * block_.L);
      spread(share, reinterpret_cast<R*>(lines), tile);
    }
    for (int c = 0; c < count; ++c) push_hard(finite, share, to_[c], tile + c);
  }

 private:
  void spread(Share share, const R* jets, R* image) const {
    if (block_.live) spreader_(block_, share, jets, image);
    block_.each_side([&](const Block<R>& side) { spreader_(side, share, jets, image); });
  }

  // Also lists the hard points, and hides from the vector loops those that they must not push.
  void locate(const Range& range) {
    block_.locate(range);
    constexpr int L = kLanes<R>;
    const int count = block_.range.count;
    hard_count_ = 0;
    each_bit(block_.edges, [&](int g) {
      Group<R>& group = block_.group[g];
      const auto skipped = __builtin_convertvector(group.hard | group.outside, VecN<int, L>);
      group.start = (skipped & kSkipped) | (~skipped & group.start);
      if (!any(group.hard)) return;
      for (int l = 0; l < L && g * L + l < count; ++l) {
        if (group.hard[l]) hard_[hard_count_++] = short(g * L + l);
      }
    });
    for (int i = count; i % L; ++i) block_.group[i / L].start[i % L] = kSkipped;
    block_.each_side([&](const Block<R>& side) {
      for (int g = 0; g < side.groups; ++g) {
        Group<R>& group = side.group[g];
        if (side.live >> g & 1) {
          group.start = block_.group[g].start == kSkipped ? kSkipped : group.start;
        } else {
          group.start = VecN<int, L>{} + kSkipped, std::fill_n(group.offset, L, 0);
        }
      }
    });
  }

  // Returns false unless the values are channels-last, and all finite.
  bool read_lines(i64 first, int count, Line<R>* lines) const {
    const Layout& layout = plan_.values;
    if (layout.channel != 1 || layout.type != kTypeOf<R> || count % kLanes<R>) return false;
    const R *values[kBlock<R>], *weight = block_.weight;
    list_points(layout, buffers_.values, block_.range, values);
    Mask<R> wild{};
    for (int i = 0, end = block_.range.count; i < end; ++i) {
      repeat<kParts<R>>(0, [&](int k) INTERPOL_LAMBDA {
        const auto value =
            load<Vec<R>>(values[i] + first + std::min(k * kLanes<R>, count - kLanes<R>));
        wild |= not_finite(lines[i].part[k] = weight ? weight[i] * value : value);
      });
    }
    return !any(wild);
  }

  // Reads one channel's weighted values into the jet slots. Returns whether all are finite.
  bool read_values(i64 channel) {
    read_points(plan_.values, buffers_.values, block_.range, channel, int(to_.size()), to_.data());
    const int count = block_.range.count;
    if (plan_.nu >= 2) {
      std::fill(rows_[first_slot_], rows_[end_slot_], R(0));
      for (size_t c = 0; c < slots_.size(); ++c) {
        for (int i = 0; i < count; ++i) rows_[slots_[c]][i] += to_[c][i];
      }
    }
    bool finite = true;
    for (int slot = first_slot_; slot < end_slot_; ++slot) finite &= weigh(rows_[slot]);
    return finite;
  }

  bool weigh(R* row) const {
    for (int i = block_.range.count; i % 4 || i % block_.L; ++i) row[i] = 0;
    block_.apply_weight(row);
    Mask<R> wild{};
    block_.each_vector([&](int i) { wild |= not_finite(load<Vec<R>>(row + i)); });
    return !any(wild);
  }

  // Where a value is not finite, every point is hard.
  void push_hard(bool finite, Share share, const R* jets, R* image) {
    for (int h = 0; h < (finite ? hard_count_ : block_.range.count); ++h)
      push_point(finite ? hard_[h] : h, share, jets, image);
  }

  void push_point(int i, Share share, const R* jets, R* image) {
    R x[kMaxDims];
    for (int d = 0; d < plan_.ndim; ++d) x[d] = block_.x[d][i];
    if (point_.locate(x, plan_.nu) != kInside) return;
    point_.restrict_to(share.begin, share.end);
    for (int slot = first_slot_; slot < end_slot_; ++slot) {
      if (!point_.choose(&orders_[slot * plan_.ndim])) continue;
      point_.visit(jets[slot * kBlock<R> + i],
                   [image](i64 at, R share) INTERPOL_LAMBDA { image[at] += share; });
    }
  }

  const Plan& plan_;
  const Buffers& buffers_;
  Block<R> block_;
  const Spreader<R> spreader_;
  const std::vector<int> slots_, orders_;
  const int first_slot_, end_slot_;
  const Rows<R> rows_;
  std::vector<R*> to_;
  ScalarPoint<R> point_;
  short hard_[kBlock<R>];
  int hard_count_ = 0;
};

}  // namespace interpol
