// Points, backward: the gradients of the coordinates and weights, summed over channels as they
// are sampled, so that no derivative is stored for every channel.
#include "channels.h"
#include "sampler.h"

namespace interpol {
namespace {

// A matrix's gradient is summed in tasks of a fixed length, then over the tasks in order, so that
// it does not depend on the number of threads.
constexpr int kBlocksPerSum = 16;

// One product to add: a component of the cotangent times a slot of the jet, into one gradient.
struct Term {
  int gradient, component, slot;
  bool first = false;  // of its gradient
};

// Gradients 0 to ndim - 1 are the coordinate's components, and gradient ndim is the weight's.
std::vector<Term> terms_of(const Plan& plan, const Buffers& buffers,
                           const std::vector<int>& slots) {
  std::vector<Term> terms;
  for (int c = 0; c < int(slots.size()); ++c) {
    for (int d = 0; d < plan.ndim && buffers.grad_coords; ++d) {
      const int slot = jet_raise(plan.ndim, slots[c], d);
      bool flat = false;
      for (int e = 0; e < plan.ndim; ++e)
        flat |= jet_order(plan.ndim, slot, e) > degree_of(plan.axis[e].order);
      if (!flat) terms.push_back({int(plan.axis[d].component), c, slot});
    }
    if (buffers.grad_weight) terms.push_back({plan.ndim, c, slots[c]});
  }
  unsigned seen = 0;
  for (Term& term : terms)
    term.first = !(std::exchange(seen, seen | 1u << term.gradient) >> term.gradient & 1);
  return terms;
}

// From the gradients of the coordinates to those of the homogeneous ones, of which there is one
// more.
template <class R>
void undo_projection(const Block<R>& block, R* const* gradients) {
  const Plan& plan = block.plan;
  block.each_vector([&](int i) {
    const Vec<R> divisor = greater(load<Vec<R>>(block.divisor + i), splat(R(kHorizon)));
    Vec<R> last{};
    for (int d = 0; d < plan.ndim; ++d) {
      R* at = gradients[plan.axis[d].component] + i;
      store(at, load<Vec<R>>(at) / divisor);
      last -= load<Vec<R>>(at) * load<Vec<R>>(block.x[d] + i);
    }
    store(gradients[plan.ndim] + i, last);
  });
}

// Adds the block's share of the matrix gradient to sums, (rows of the matrix, lattice axes + 1).
template <class R>
void add_moments(const Block<R>& block, R* const* gradients, R* index, double* sums) {
  const Plan& plan = block.plan;
  const int columns = int(plan.lattice.ndim) + 1, count = block.range.count,
            padded = block.groups * block.L;
  const int rows = plan.ndim + (plan.source == kProjective);
  if (rows > plan.ndim) undo_projection(block, gradients);
  for (int c = 0; c < rows; ++c) std::fill(gradients[c] + count, gradients[c] + padded, R(0));
  for (int q = 0; q < columns; ++q) {
    if (q < columns - 1) block.lattice_indices(q, index);
    std::fill(index + (q < columns - 1 ? count : 0), index + padded, R(1));
    for (int c = 0; c < rows; ++c) {
      Vec<R> sum{};
      block.each_vector(
          [&](int i) { sum += load<Vec<R>>(gradients[c] + i) * load<Vec<R>>(index + i); });
      for (int l = 0; l < block.L; ++l) sums[c * columns + q] += sum[l];
    }
  }
}

template <class R>
void contract(const Plan& plan, const Buffers& buffers) {
  using V = Vec<R>;
  const int ndim = plan.ndim;
  const std::vector<int> slots = component_slots(plan);
  const int components = int(slots.size());
  const std::vector<Term> terms = terms_of(plan, buffers, slots);
  std::vector<int> termless;
  for (int c = 0; c < ndim; ++c) {
    if (std::none_of(terms.begin(), terms.end(),
                     [c](const Term& term) { return term.gradient == c; }))
      termless.push_back(c);
  }
  const bool matrix = plan.source >= kMatrix && buffers.grad_coords;
  const Layout coords = dense_layout(plan, ndim, plan.coords.type),
               weights = dense_layout(plan, 1, plan.weight.type);
  if (!matrix && buffers.grad_coords) {
    prepare_output(buffers.grad_coords, plan.rows * plan.points * ndim * size_of(coords.type));
  }

  const Partition<R> partition(plan, matrix ? kBlocksPerSum : 1);
  const i64 entries = matrix ? (ndim + (plan.source == kProjective)) * (plan.lattice.ndim + 1) : 0;
  std::vector<double> sums(partition.count * entries);
  Tasks tasks(partition.count, 2 * cost_of(plan));
  on_threads(tasks.threads, [&](int) {
    Sampler<R> sampler(plan, buffers, plan.nu + !buffers.grad_weight,
                       plan.nu + !!buffers.grad_coords);
    Block<R>& block = sampler.block;
    const Rows<R> rows(ndim + 1 + components + 2), summed(ndim + 1);
    std::vector<R*> row(ndim + 1 + components);
    for (size_t i = 0; i < row.size(); ++i) row[i] = rows[i];
    R *const *gradients = row.data(), *const *cotangent = gradients + ndim + 1;

    const auto add_channel = [&](i64 channel, const R* jets) {
      read_points(plan.values, buffers.values, block.range, channel, components, cotangent);
      for (const Term& term : terms) {
        R* sum = gradients[term.gradient];
        const R *a = cotangent[term.component], *b = jets + term.slot * kBlock<R>;
        if (term.first && channel == 0) {
          block.each_vector([&](int i) { store(sum + i, load<V>(a + i) * load<V>(b + i)); });
        } else {
          block.each_vector(
              [&](int i) { store(sum + i, load<V>(sum + i) + load<V>(a + i) * load<V>(b + i)); });
        }
      }
    };
    tasks.drain([&](i64 task) {
      partition.each_block(task, [&](const Range& range) {
        // At order 0 the gradient is 0 wherever the points are.
        terms.empty() && !buffers.weight && plan.source != kProjective ? block.skip(range)
                                                                       : block.locate(range);
        for (int c : termless) std::fill_n(gradients[c], block.groups * block.L, R(0));
        if (!terms.empty() && contract_channels(block, summed[0])) {
          for (const Term& term : terms)
            std::copy_n(summed[term.slot], block.groups * block.L, gradients[term.gradient]);
        } else if (!terms.empty()) {
          sampler.each_channel(add_channel);
        }
        if (buffers.grad_weight)
          write_points<R>(weights, buffers.grad_weight, range, 0, 1, gradients + ndim);
        if (!buffers.grad_coords) return;
        for (int c = 0; c < ndim; ++c) {
          block.apply_weight(gradients[c]);
          // A point outside has no gradient, even under a cotangent that is not finite.
          each_bit(block.edges, [&](int g) {
            R* at = gradients[c] + g * block.L;
            store(at, select(block.group[g].outside, V{}, load<V>(at)));
          });
        }
        if (matrix) return add_moments(block, gradients, rows[row.size()], &sums[task * entries]);
        write_points<R>(coords, buffers.grad_coords, range, 0, ndim, gradients);
      });
    });
  });
  for (i64 i = 0; i < plan.rows * entries; ++i) {
    double sum = 0;
    for (i64 t = 0; t < partition.per_row; ++t)
      sum += sums[(i / entries * partition.per_row + t) * entries + i % entries];
    static_cast<R*>(buffers.grad_coords)[i] = R(sum);
  }
}

}  // namespace

INTERPOL_EXPORT int interpol_contract(const Plan* plan, void* image, void* coords, void* weight,
                                      i64* offsets, void* values, void* grad_coords,
                                      void* grad_weight) {
  const Buffers buffers{image, coords, weight, offsets, values, grad_coords, grad_weight};
  return guarded(plan->real, [&](auto real) { contract<decltype(real)>(*plan, buffers); });
}

}  // namespace interpol
