// Non-maximum suppression. Each box meets only the kept boxes in the cells of a grid that it
// touches, a vector of them at a time.
#include <vector>

#include "common/overlap.h"
#include "runtime/runtime.h"
#include "runtime/simd.h"

namespace interpol {
namespace {

// Cells along one axis, each somewhat longer than the mean box.
struct Ruler {
  double low = INFINITY, high = -INFINITY, sides = 0, scale = 0;
  int cells = 1;

  void include(double from, double to) {
    low = std::min(low, from), high = std::max(high, to), sides += to - from;
  }
  void divide(i64 boxes, int most) {
    const double wanted = (high - low) * double(boxes) / (1.5 * sides);
    if (!(wanted >= 2 && is_finite(most / (high - low)))) return;
    cells = int(std::min<double>(wanted, most)), scale = cells / (high - low);
  }
  int cell(double x) const { return cells > 1 ? std::min(int((x - low) * scale), cells - 1) : 0; }
};

template <class R, int D, bool Rotated>
class Suppressor {
 public:
  Suppressor(const R* boxes, R threshold) : boxes_(boxes), threshold_(threshold) {}

  // Boxes members[0] to members[count - 1], which are of one class.
  void run(const i64* members, i64 count, bool* keep) {
    Ruler x, y;
    i64 solid = 0;
    for (i64 k = 0; k < count && threshold_ >= 0; ++k) {
      const R* box = boxes_ + members[k] * kWidth;
      if (!is_solid(box)) continue;
      x.include(box[0], box[D]), y.include(box[1], box[D + 1]), ++solid;
    }
    const int most = int(std::clamp(::sqrt(double(solid) / 32), 1., 64.));
    x.divide(solid, most), y.divide(solid, most);
    std::vector<Cell> cells(x.cells * y.cells);

    for (i64 k = 0; k < count; ++k) {
      const R* box = boxes_ + members[k] * kWidth;
      keep[members[k]] = true;
      if (threshold_ >= 0 && !is_solid(box)) continue;
      const int left = x.cell(box[0]), right = x.cell(box[D]);
      const auto until = [&](const auto& f) INTERPOL_LAMBDA {
        for (int j = y.cell(box[1]), last = y.cell(box[D + 1]); j <= last; ++j) {
          for (int i = left; i <= right; ++i) {
            if (f(cells[j * x.cells + i])) return true;
          }
        }
        return false;
      };
      if (until([&](const Cell& cell) { return is_suppressed(box, cell); })) {
        keep[members[k]] = false;
      } else {
        until([&](Cell& cell) { return add(cell, box), false; });
      }
    }
  }

 private:
  static constexpr int L = kLanes<R>, kWidth = kBoxWidth<D, Rotated>, kFields = 2 * D + 1;

  struct Group {
    R field[kFields][L];
    const R* box[Rotated ? L : 1];
  };
  struct Cell {
    std::vector<Group> groups;
    int used = L;  // lanes of the last group
  };

  // Any other box has an IoU of 0 or NaN with every box.
  static bool is_solid(const R* box) {
    bool solid = is_finite(box[2 * D]);
    for (int d = 0; d < D; ++d) solid &= box[d] < box[D + d] && is_finite(box[D + d] - box[d]);
    return solid;
  }

  // A new group repeats its first box in every lane.
  static void add(Cell& cell, const R* box) {
    if (cell.used == L) cell.groups.emplace_back(), cell.used = 0;
    Group& group = cell.groups.back();
    for (int l = cell.used; l < (cell.used ? cell.used + 1 : L); ++l) {
      for (int i = 0; i < kFields; ++i) group.field[i][l] = box[i];
      if constexpr (Rotated) group.box[l] = box;
    }
    ++cell.used;
  }

  bool is_suppressed(const R* box, const Cell& cell) const {
    Vec<R> mine[kFields];
    repeat<kFields>(0, [&](int i) INTERPOL_LAMBDA { mine[i] = splat(box[i]); });
    for (const Group& group : cell.groups) {
      const auto kept = [&](int i) INTERPOL_LAMBDA { return load<Vec<R>>(group.field[i]); };
      const auto shared =
          shared_volume<D, Vec<R>>(kept, [&](int i) INTERPOL_LAMBDA { return mine[i]; });
      if constexpr (Rotated) {
        if (threshold_ >= 0 && !any(shared > 0)) continue;
        for (int l = 0; l < L; ++l) {
          // The hulls bound the IoU. Half of the threshold is ample room for rounding.
          if (shared[l] < threshold_ / 2 * greater(group.field[4][l], box[4])) continue;
          if (suppresses<D, true>(group.box[l], box, threshold_)) return true;
        }
      } else if (any(over_union(shared, kept(2 * D), mine[2 * D]) > threshold_)) {
        return true;
      }
    }
    return false;
  }

  const R* boxes_;
  const R threshold_;
};

template <class R>
void suppress(const Overlap& plan, const R* boxes, const i64* classes, bool* keep) {
  std::vector<i64> order(plan.count), starts;
  for (i64 i = 0; i < plan.count; ++i) order[i] = i;
  if (classes) {
    std::sort(order.begin(), order.end(), [&](i64 a, i64 b) {
      return classes[a] != classes[b] ? classes[a] < classes[b] : a < b;
    });
  }
  for (i64 i = 0; i < plan.count; ++i) {
    if (i == 0 || (classes && classes[order[i]] != classes[order[i - 1]])) starts.push_back(i);
  }
  Tasks tasks(i64(starts.size()), 100. * double(plan.count));
  starts.push_back(plan.count);
  const R threshold = R(plan.threshold);
  on_threads(tasks.threads, [&](int) {
    tasks.drain([&](i64 task) {
      const i64 *members = &order[starts[task]], count = starts[task + 1] - starts[task];
      if (plan.rotated) return Suppressor<R, 2, true>(boxes, threshold).run(members, count, keep);
      if (plan.ndim == 2)
        return Suppressor<R, 2, false>(boxes, threshold).run(members, count, keep);
      Suppressor<R, 3, false>(boxes, threshold).run(members, count, keep);
    });
  });
}

}  // namespace

// There is at least one box. `classes` may be null.
INTERPOL_EXPORT int interpol_suppress(const Overlap* plan, void* boxes, i64* classes, bool* keep) {
  return guarded(plan->real, [&](auto real) {
    suppress(*plan, static_cast<const decltype(real)*>(boxes), classes, keep);
  });
}

}  // namespace interpol
