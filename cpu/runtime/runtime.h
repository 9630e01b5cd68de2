// Threads, large outputs, and the step from run-time options to template arguments.
#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <new>

#include "common/storage.h"

#if defined(_WIN32)
#define INTERPOL_EXPORT extern "C" __declspec(dllexport)
#else
#define INTERPOL_EXPORT extern "C" __attribute__((visibility("default")))
#endif

namespace interpol {

// Runs work(context, thread) once for each thread in [0, threads), on torch's own pool.
void run_threads(int threads, void (*work)(void*, int), void* context);

// How many threads a job of about this many simple operations is worth.
int threads_for(double cost);

// Asks for huge pages under a large output that is about to be written for the first time.
void prepare_output(void* data, i64 bytes);

template <class F>
void on_threads(int threads, const F& f) {
  if (threads <= 1) return f(0);
  // No exception may cross torch's C interface, so the first is thrown again on this side.
  struct Context {
    const F& f;
    std::atomic<bool> failed{false};
    std::exception_ptr error{};
  } context{f};
  run_threads(
      threads,
      [](void* raw, int thread) {
        auto& context = *static_cast<Context*>(raw);
        try {
          context.f(thread);
        } catch (...) {
          if (!context.failed.exchange(true)) context.error = std::current_exception();
        }
      },
      &context);
  if (context.failed) std::rethrow_exception(context.error);
}

// Hands out [0, count) in runs, to whichever thread is free.
class Tasks {
 public:
  Tasks(i64 count, double cost)
      : threads(int(std::min<i64>(threads_for(cost), count))),
        count_(count),
        run_(count / (8 * threads) + 1) {}

  template <class F>
  void drain(const F& f) {
    for (i64 first; (first = next_.fetch_add(run_, std::memory_order_relaxed)) < count_;) {
      for (i64 task = first; task < std::min(first + run_, count_); ++task) f(task);
    }
  }

  const int threads;

 private:
  const i64 count_, run_;
  std::atomic<i64> next_{0};
};

// Calls f(Int<value>) for a value in [Low, High].
template <int Low, int High, class F>
INTERPOL_INLINE auto with_int(int value, const F& f) {
  if constexpr (Low < High) {
    if (value > Low) return with_int<Low + 1, High>(value, f);
  }
  return f(Int<Low>{});
}

// Calls f with a value of the floating type that the code names.
template <class F>
INTERPOL_INLINE auto with_float(i64 type, const F& f) {
  if (type == kF32) return f(float{});
  if (type == kF64) return f(double{});
  return type == kF16 ? f(Half{}) : f(BFloat{});
}

// The same for the types of intensities.
template <class F>
INTERPOL_INLINE auto with_level(i64 type, const F& f) {
  if (type == kU8) return f(Level<unsigned char>{});
  if (type == kI8) return f(Level<signed char>{});
  return type == kU16 ? f(Level<unsigned short>{}) : f(Level<short>{});
}

template <class F>
INTERPOL_INLINE auto with_number(i64 type, const F& f) {
  return is_level(type) ? with_level(type, f) : with_float(type, f);
}

// The same for what Tables reads and writes, with arithmetic in R. Only float32 has narrower types.
template <class R, class F>
INTERPOL_INLINE auto with_stored(i64 type, const F& f) {
  if constexpr (sizeof(R) == 4) {
    if (type == kF16) return f(Half{});
    if (type == kBF16) return f(BFloat{});
    if (is_level(type)) return with_level(type, f);
  }
  return f(R{});
}

template <class R>
constexpr int kTypeOf = sizeof(R) == 4 ? kF32 : kF64;

// Calls f with values of a source's type and a target's. If both are narrower than R, they are one.
template <class R, class F>
INTERPOL_INLINE void with_pair(i64 source, i64 target, const F& f) {
  with_stored<R>(source == kTypeOf<R> ? target : source, [&](auto narrow) {
    if (source == target) return f(narrow, narrow);
    source == kTypeOf<R> ? f(R{}, narrow) : f(narrow, R{});
  });
}

constexpr i64 size_of(i64 type) {
  constexpr int sizes[] = {2, 2, 4, 8, 1, 1, 2, 2, 4, 4, 8};
  return sizes[type];
}

inline char* element(const void* data, i64 type, i64 offset) {
  return static_cast<char*>(const_cast<void*>(data)) + offset * size_of(type);
}

// Thrown for an index or a box that the call must refuse. Python then finds and names it.
struct BadOperand {};

// As in _backends/native.py.
enum Status : int { kDone, kNoMemory, kBadOperand };

// The body of an exported function: calls f with the arithmetic type, and lets no exception out.
template <class F>
int guarded(i64 real, const F& f) {
  try {
    real == kF32 ? f(float{}) : f(double{});
    return kDone;
  } catch (const BadOperand&) {
    return kBadOperand;
  } catch (...) {  // Only allocations throw: bad_alloc, or length_error for an absurd size.
    return kNoMemory;
  }
}

}  // namespace interpol
