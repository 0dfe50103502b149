#include "collective/kernels.hpp"

const void* weft::detail::findAllReduceKernel(Algorithm /*algorithm*/, DataType /*type*/, bool /*usual*/,
                                              int /*ranks*/) {
  return nullptr;
}
