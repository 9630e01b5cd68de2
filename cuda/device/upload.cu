// Copies a launch's own parameters to the device. Unlike a copy from host memory, this waits for
// nothing, and a captured graph keeps the data.
#include "kernel.h"

namespace interpol {

struct UploadParams {
  unsigned* target;
  int count;
  unsigned words[1000];
};

INTERPOL_KERNEL upload(INTERPOL_BY_VALUE UploadParams params) {
  grid_stride(params.count, [&](int i) { params.target[i] = params.words[i]; });
}

}  // namespace interpol
