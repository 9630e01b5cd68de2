#include "runtime/runtime.h"

#include <cstdint>

#if defined(__linux__)
#include <sys/mman.h>
#endif
#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace interpol {
namespace {

// Two functions of torch's stable C interface. A pool of our own would compete with torch's
// spinning workers, and hang in a forked DataLoader worker.
using ParallelFor = int32_t (*)(int64_t, int64_t, int64_t, void (*)(int64_t, int64_t, void*),
                                void*);
using GetNumThreads = int32_t (*)(uint32_t*);
ParallelFor parallel_for = nullptr;
GetNumThreads get_num_threads = nullptr;

constexpr double kCostPerThread = 30000;
constexpr uintptr_t kHugePage = 2 << 20;

}  // namespace

void run_threads(int threads, void (*work)(void*, int), void* context) {
  struct Job {
    void (*work)(void*, int);
    void* context;
  } job{work, context};
  const auto chunk = [](int64_t begin, int64_t end, void* raw) {
    const Job& job = *static_cast<Job*>(raw);
    for (int64_t thread = begin; thread < end; ++thread) job.work(job.context, int(thread));
  };
  if (parallel_for(0, threads, 1, chunk, &job) != 0) throw std::bad_alloc();
}

int threads_for(double cost) {
  uint32_t threads = 1;
  if (cost < 2 * kCostPerThread || !parallel_for || get_num_threads(&threads) != 0) return 1;
  return int(std::clamp<double>(cost / kCostPerThread, 1, std::max(threads, 1u)));
}

// Faulting in 4 kB pages costs as much as interpolating linearly into them.
void prepare_output([[maybe_unused]] void* data, [[maybe_unused]] i64 bytes) {
#if defined(MADV_HUGEPAGE)
  const uintptr_t begin = (uintptr_t(data) + kHugePage - 1) / kHugePage * kHugePage;
  const uintptr_t end = (uintptr_t(data) + bytes) / kHugePage * kHugePage;
  if (end > begin + kHugePage) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

INTERPOL_EXPORT int interpol_prepare(void* data, intptr_t bytes) {
  prepare_output(data, bytes);
  return 0;
}

INTERPOL_EXPORT void interpol_use_threads(ParallelFor run, GetNumThreads count) {
  parallel_for = run;
  get_num_threads = count;
}

INTERPOL_EXPORT int interpol_has_avx2() {
#if defined(__x86_64__)
  // Not __builtin_cpu_supports, which needs a part of the compiler's runtime that Zig may lack.
  unsigned a, b, c, d;
  constexpr unsigned kNeeded = bit_F16C | bit_FMA | bit_AVX | bit_OSXSAVE;
  if (!__get_cpuid(1, &a, &b, &c, &d) || (c & kNeeded) != kNeeded) return 0;
  asm("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
  const bool system_saves_vectors = (a & 6) == 6;
  return system_saves_vectors && __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & bit_AVX2);
#else
  return 0;
#endif
}

}  // namespace interpol
