// cuFFT's batched real transforms of one dimension, out of place and in the basic layout. Neither
// direction is scaled, and the inverse overwrites its input.

#include <cufft.h>

#include <cmath>
#include <complex>
#include <cstring>
#include <numbers>

#include "device.h"

using namespace simulated;  // NOLINT(google-global-names-in-headers): a unity build includes it

namespace {

struct Plan {
  bool allocates = true;
  long long size = 0;  // 0 until it is made
  long long batch = 0;
  cufftType type = CUFFT_R2C;
  cudaStream_t stream = nullptr;
  void* scratch = nullptr;

  long long bins() const { return size / 2 + 1; }
  std::size_t scratch_bytes() const { return size * batch * 4; }
};

auto& plans() {
  static auto& all = *new std::map<cufftHandle, Plan>;
  return all;
}

template <class Use>
cufftResult with_plan(cufftHandle handle, Use use) {
  const Locked device;
  return plans().contains(handle) ? use(plans()[handle]) : CUFFT_INVALID_PLAN;
}

/// exp(-2 pi i n / size)
std::vector<std::complex<double>> roots_of_unity(long long size) {
  std::vector<std::complex<double>> roots(size);
  for (long long n = 0; n < size; ++n) roots[n] = std::polar(1.0, -2 * std::numbers::pi * n / size);
  return roots;
}

template <class Real, class Complex>
void forward(const Plan& plan, const Real* signal, Complex* spectrum) {
  const auto roots = roots_of_unity(plan.size);
  for (long long row = 0; row < plan.batch; ++row, signal += plan.size) {
    for (long long k = 0; k < plan.bins(); ++k) {
      std::complex<double> sum;
      for (long long n = 0; n < plan.size; ++n) sum += double{signal[n]} * roots[k * n % plan.size];
      *spectrum++ = {static_cast<Real>(sum.real()), static_cast<Real>(sum.imag())};
    }
  }
}

template <class Real, class Complex>
void inverse(const Plan& plan, Complex* spectrum, Real* signal) {
  const auto roots = roots_of_unity(plan.size);
  for (long long row = 0; row < plan.batch; ++row, spectrum += plan.bins()) {
    for (long long n = 0; n < plan.size; ++n) {
      double sum = 0;
      for (long long k = 0; k < plan.bins(); ++k) {
        const std::complex<double> root = roots[k * n % plan.size];
        const double term = spectrum[k].x * root.real() + spectrum[k].y * root.imag();
        const bool must_be_real = k == 0 || 2 * k == plan.size;
        sum += must_be_real ? (spectrum[k].y == 0 ? term : NAN) : 2 * term;
      }
      *signal++ = static_cast<Real>(sum);
    }
    std::memset(spectrum, garbage, plan.bins() * sizeof(Complex));
  }
}

template <class Real, class Complex>
cufftResult execute(cufftHandle handle, cufftType type, Real* signal, Complex* spectrum) {
  return with_plan(handle, [&](const Plan& plan) {
    if (plan.size == 0 || plan.type != type) return CUFFT_INVALID_PLAN;
    if (!plan.allocates && plan.scratch == nullptr) return CUFFT_NO_WORKSPACE;
    const auto addresses =
        reinterpret_cast<std::uintptr_t>(signal) | reinterpret_cast<std::uintptr_t>(spectrum);
    if (addresses % sizeof(Complex) != 0) return CUFFT_INVALID_VALUE;
    if (!library_has_room()) return CUFFT_ALLOC_FAILED;
    const auto transform = [=] {
      const Locked device;
      if (!device->reach(signal, plan.batch * plan.size * sizeof(Real)) ||
          !device->reach(spectrum, plan.batch * plan.bins() * sizeof(Complex)) ||
          !device->reach(plan.scratch, plan.scratch_bytes()) || !plans().contains(handle))
        return cudaErrorIllegalAddress;
      std::memset(plan.scratch, garbage, plan.scratch_bytes());
      type == CUFFT_R2C || type == CUFFT_D2Z ? forward(plan, signal, spectrum)
                                             : inverse(plan, spectrum, signal);
      return cudaSuccess;
    };
    return Locked()->enqueue(plan.stream, transform) == cudaSuccess ? CUFFT_SUCCESS
                                                                    : CUFFT_EXEC_FAILED;
  });
}

}  // namespace

cufftResult cufftCreate(cufftHandle* handle) {
  static cufftHandle count = 0;
  const Locked device;
  plans()[*handle = ++count] = {};
  return CUFFT_SUCCESS;
}

cufftResult cufftDestroy(cufftHandle plan) {
  const Locked device;
  return plans().erase(plan) == 1 ? CUFFT_SUCCESS : CUFFT_INVALID_PLAN;
}

cufftResult cufftSetAutoAllocation(cufftHandle plan, int autoAllocate) {
  return with_plan(plan, [&](Plan& state) {
    state.allocates = autoAllocate != 0;
    return CUFFT_SUCCESS;
  });
}

// Without `inembed` and `onembed`, the strides and distances are ignored.
cufftResult cufftMakePlanMany64(cufftHandle plan, int rank, long long* n, long long* inembed,
                                long long /*istride*/, long long /*idist*/, long long* onembed,
                                long long /*ostride*/, long long /*odist*/, cufftType type,
                                long long batch, std::size_t* workSize) {
  return with_plan(plan, [&](Plan& state) {
    if (state.size != 0) return CUFFT_INVALID_PLAN;
    if (breaks_capture()) return CUFFT_INTERNAL_ERROR;  // it allocates its tables
    if (!library_has_room()) return CUFFT_ALLOC_FAILED;
    if (rank != 1 || inembed != nullptr || onembed != nullptr || state.allocates)
      return CUFFT_NOT_SUPPORTED;
    if (n[0] < 1 || batch < 1) return CUFFT_INVALID_SIZE;
    state.size = n[0];
    state.batch = batch;
    state.type = type;
    *workSize = state.scratch_bytes();
    return CUFFT_SUCCESS;
  });
}

cufftResult cufftSetStream(cufftHandle plan, cudaStream_t stream) {
  return with_plan(plan, [&](Plan& state) {
    state.stream = stream;
    return CUFFT_SUCCESS;
  });
}

cufftResult cufftSetWorkArea(cufftHandle plan, void* workArea) {
  return with_plan(plan, [&](Plan& state) {
    state.scratch = workArea;
    return CUFFT_SUCCESS;
  });
}

cufftResult cufftExecR2C(cufftHandle plan, cufftReal* idata, cufftComplex* odata) {
  return execute(plan, CUFFT_R2C, idata, odata);
}
cufftResult cufftExecC2R(cufftHandle plan, cufftComplex* idata, cufftReal* odata) {
  return execute(plan, CUFFT_C2R, odata, idata);
}
cufftResult cufftExecD2Z(cufftHandle plan, cufftDoubleReal* idata, cufftDoubleComplex* odata) {
  return execute(plan, CUFFT_D2Z, idata, odata);
}
cufftResult cufftExecZ2D(cufftHandle plan, cufftDoubleComplex* idata, cufftDoubleReal* odata) {
  return execute(plan, CUFFT_Z2D, odata, idata);
}
