// Runs one launch of a kernel that was compiled for the host: `shim kernel.so`.
//
// The launch comes on stdin, as shim.py writes it. Each tensor gets an allocation of exactly its
// size, so that the sanitizer sees any access beyond it, and goes back on stdout. Threads are
// coroutines. Blocks, and the threads within one, take their turns in a shuffled order.
#include "shim.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

Dim threadIdx, blockIdx, blockDim, gridDim;

namespace {

using u64 = unsigned long long;
constexpr unsigned kMaxThreads = 1024, kWarp = 32, kMaxBuffers = 32;
constexpr size_t kStackBytes = 256 << 10, kAlignment = 256;

// A thread is at most one shuffle ahead of its partner, so two slots are enough.
struct Mailbox {
  u64 value[2];
  unsigned mask[2], sent;
};

struct Thread {
  ucontext_t context;
  char* stack;
  bool started, finished;
  Mailbox to[kWarp];
};

Thread threads[kMaxThreads];
ucontext_t scheduler;
char* spare_stack;
unsigned arrived, barriers;
u64 progress, random_state;
void (*kernel)(const void*);
void* params;

void require(bool condition, const char* message) {
  if (condition) return;
  fprintf(stderr, "shim: %s\n", message);
  _Exit(1);
}

void receive(void* to, size_t bytes) {
  require(fread(to, 1, bytes, stdin) == bytes, "the launch is cut short");
}

u64 receive() {
  u64 value;
  receive(&value, sizeof value);
  return value;
}

unsigned* shuffled(unsigned count) {
  unsigned* order = new unsigned[count]();
  for (unsigned i = 0; i < count; ++i) {
    random_state = random_state * 6364136223846793005ULL + 1442695040888963407ULL;
    const unsigned j = (random_state >> 33) % (i + 1);
    order[i] = order[j];
    order[j] = i;
  }
  return order;
}

void yield() { swapcontext(&threads[threadIdx.x].context, &scheduler); }

void thread_main() {
  kernel(params);
  threads[threadIdx.x].finished = true;
  ++progress;
}

void start(Thread& thread) {
  thread.stack = spare_stack ? spare_stack : new char[kStackBytes];
  spare_stack = nullptr;
  thread.started = true;
  getcontext(&thread.context);
  thread.context.uc_stack = {thread.stack, 0, kStackBytes};
  thread.context.uc_link = &scheduler;
  makecontext(&thread.context, thread_main, 0);
}

void run_block() {
  memset(threads, 0, blockDim.x * sizeof(Thread));
  for (unsigned live = blockDim.x; live > 0;) {
    const u64 before = progress;
    const unsigned* order = shuffled(blockDim.x);
    for (unsigned i = 0; i < blockDim.x; ++i) {
      Thread& thread = threads[threadIdx.x = order[i]];
      if (thread.finished) continue;
      if (!thread.started) start(thread);
      swapcontext(&scheduler, &thread.context);
      if (!thread.finished) continue;
      --live;
      delete[] spare_stack;
      spare_stack = thread.stack;
    }
    delete[] order;
    require(progress > before, "threads wait at a barrier or a shuffle that others never reach");
  }
}

}  // namespace

void __syncthreads() {
  const unsigned mine = barriers;
  ++progress;
  if (++arrived == blockDim.x) {
    arrived = 0;
    ++barriers;
  }
  do yield();
  while (barriers == mine);
}

u64 shim_exchange(unsigned mask, u64 value, int apart) {
  const unsigned me = threadIdx.x, partner = me ^ apart;
  require(mask >> me % kWarp & mask >> partner % kWarp & 1, "a shuffle's mask omits a thread");
  Mailbox &out = threads[me].to[partner % kWarp], &in = threads[partner].to[me % kWarp];
  const unsigned slot = out.sent++ % 2;
  out.value[slot] = value;
  out.mask[slot] = mask;
  ++progress;
  while (in.sent < out.sent) yield();
  require(in.mask[slot] == mask, "the threads of a shuffle give different masks");
  return in.value[slot];
}

int main(int, char** arguments) {
  void* library = dlopen(arguments[1], RTLD_NOW);
  require(library, dlerror());
  kernel = reinterpret_cast<decltype(kernel)>(dlsym(library, "shim_entry"));
  random_state = receive();
  gridDim.x = receive();
  blockDim.x = receive();
  require(gridDim.x > 0 && blockDim.x > 0 && blockDim.x <= kMaxThreads, "bad launch geometry");
  const u64 params_bytes = receive();
  require(params_bytes <= 4096, "the parameters exceed CUDA's 4 kB");
  receive(params = malloc(params_bytes), params_bytes);

  char* buffers[kMaxBuffers];
  u64 sizes[kMaxBuffers];
  const u64 count = receive();
  for (u64 i = 0; i < count; ++i) {
    // The copy is no better aligned than the tensor, so that a misaligned load is caught.
    const u64 skew = receive();
    sizes[i] = receive();
    void* memory;
    require(posix_memalign(&memory, kAlignment, skew + sizes[i]) == 0, "no memory");
    receive(buffers[i] = static_cast<char*>(memory) + skew, sizes[i]);
    for (u64 fields = receive(); fields > 0; --fields)
      memcpy(static_cast<char*>(params) + receive(), &buffers[i], sizeof(char*));
  }

  const unsigned* order = shuffled(gridDim.x);
  for (unsigned i = 0; i < gridDim.x; ++i) {
    blockIdx.x = order[i];
    run_block();
  }
  for (u64 i = 0; i < count; ++i) fwrite(buffers[i], 1, sizes[i], stdout);
}
