// The part of CUDA that cuda/device uses, for a host compiler. shim.cpp runs the threads.
#pragma once

#include <string.h>

#define __global__
#define __launch_bounds__(threads, blocks)
#define __shared__ static  // Blocks run one after another.

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct Dim {
  unsigned x;
};
extern Dim threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
unsigned long long shim_exchange(unsigned mask, unsigned long long value, int apart);

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int apart) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof(T));
  bits = shim_exchange(mask, bits, apart);
  memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T>
T __ldg(const T* at) {
  return *at;
}

// A thread is interrupted only at a barrier or a shuffle, so these are atomic as they stand.
template <class T>
T shim_replace(T* at, T value) {
  const T old = *at;
  *at = value;
  return old;
}
template <class T>
T atomicAdd(T* at, T value) {
  return shim_replace<T>(at, *at + value);
}
template <class T>
T atomicMax(T* at, T value) {
  return shim_replace<T>(at, *at > value ? *at : value);
}
template <class T>
T atomicOr(T* at, T value) {
  return shim_replace<T>(at, *at | value);
}
