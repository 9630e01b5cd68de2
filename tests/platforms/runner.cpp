// Runs the kernel calls that arrive on standard input, in the library that its argument names.
// remote.py is the other end, and describes the messages.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#if defined(_WIN32)
#include <fcntl.h>
#include <io.h>
#include <windows.h>
#define dlopen(path, flags) LoadLibraryA(path)
#define dlsym(library, name) GetProcAddress(library, name)
#else
#include <dlfcn.h>
#endif

void receive(void* data, size_t size) {
  if (fread(data, 1, size, stdin) != size) exit(0);
}

int64_t number() {
  int64_t value;
  receive(&value, sizeof value);
  return value;
}

// These two stand in for torch's threads.
int32_t count_threads(uint32_t* count) { return *count = 2, 0; }

int32_t parallel_for(int64_t begin, int64_t end, int64_t, void (*work)(int64_t, int64_t, void*),
                     void* context) {
  std::vector<std::thread> threads;
  for (int64_t i = begin; i < end; ++i) threads.emplace_back(work, i, i + 1, context);
  for (auto& thread : threads) thread.join();
  return 0;
}

int main(int, char** argv) {
#if defined(_WIN32)
  for (int stream : {0, 1}) _setmode(stream, _O_BINARY);
#endif
  const auto library = dlopen(argv[1], RTLD_NOW);
  if (!library) return fprintf(stderr, "%s does not load\n", argv[1]), 1;
  using P = void*;
  ((void (*)(P, P))dlsym(library, "interpol_use_threads"))(P(parallel_for), P(count_threads));
  for (;;) {
    std::string name(number(), 0);
    receive(name.data(), name.size());
    std::vector<std::vector<char>> blocks(number());
    for (auto& block : blocks) {
      block.resize(number());
      receive(block.data(), block.size());
    }
    for (int64_t left = number(); left > 0; --left) {
      int64_t link[4];
      receive(link, sizeof link);
      const char* target = blocks[link[2]].data() + link[3];
      memcpy(blocks[link[0]].data() + link[1], &target, sizeof target);
    }
    // A kernel takes up to eight pointers, and ignores those beyond its own.
    const auto kernel = (int (*)(P, P, P, P, P, P, P, P))dlsym(library, name.c_str());
    const P* a = reinterpret_cast<const P*>(blocks[0].data());
    putchar(kernel(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]));
    for (auto& block : blocks) fwrite(block.data(), 1, block.size(), stdout);
    fflush(stdout);
  }
}
