// Compiles every step for every Highway target.

#include "spool/backends/cpu/formula/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/formula/kernels.cpp"
#include <hwy/foreach_target.h>

#include "spool/backends/cpu/formula/arithmetic-inl.h"
#include "spool/backends/cpu/formula/reduce-inl.h"
#include "spool/backends/cpu/formula/transfer-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

template <class T>
Kernel find_kernel(const KernelRequest& request) {
  const bool on_integers = request.argument == ir::Kind::integer;
  Kernel kernel =
      on_integers ? TransferSteps<T, Integer>::find(request) : TransferSteps<T, T>::find(request);
  if (kernel == nullptr) kernel = find_reduction<T>(request);
  if (kernel == nullptr)
    kernel = on_integers ? IntegerSteps<T>::find(request) : RealSteps<T>::find(request);
  return kernel;
}

const KernelSet* kernel_set_here(DType real) {
  static const KernelSet singles{lanes_of(Full<float>()), find_kernel<float>};
  static const KernelSet doubles{lanes_of(Full<double>()), find_kernel<double>};
  return real == DType::f64 ? &doubles : &singles;
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(kernel_set_here);

const KernelSet& kernel_set(DType real) { return *HWY_DYNAMIC_DISPATCH(kernel_set_here)(real); }

}  // namespace spool::detail::cpu
#endif
