// cuFFT's spectra are [..., bins, 2], so each passes through a copy of that shape.

#include <algorithm>
#include <map>
#include <tuple>

#include "spool/backends/cuda/cuda_backend.h"
#include "spool/core/backend/staging.h"
#include "spool/core/tensor/view.h"

namespace spool::detail::cuda {
namespace {

class FftPlan {
 public:
  FftPlan() { check(cufftCreate(&handle), "make a plan"); }
  ~FftPlan() { Destroyer<cufftDestroy>()(handle); }
  FftPlan(const FftPlan&) = delete;
  FftPlan& operator=(const FftPlan&) = delete;

  cufftHandle handle = 0;
  std::size_t scratch_bytes = 0;
};

cufftResult execute(cufftHandle plan, cufftType type, const Tensor& from, const Tensor& to) {
  switch (type) {
    case CUFFT_R2C: return cufftExecR2C(plan, data_of<float>(from), data_of<float2>(to));
    case CUFFT_D2Z: return cufftExecD2Z(plan, data_of<double>(from), data_of<double2>(to));
    case CUFFT_C2R: return cufftExecC2R(plan, data_of<float2>(from), data_of<float>(to));
    default: return cufftExecZ2D(plan, data_of<double2>(from), data_of<double>(to));
  }
}

/// cuFFT wants even real rows to start where a complex number could.
bool suits_cufft(const Tensor& signal, DType dtype) {
  return signal.dtype() == dtype && signal.is_contiguous() &&
         is_aligned(signal, 2 * size_of(dtype));
}

}  // namespace

class FftPlans {
 public:
  FftPlans(CudaBackend& backend, const Stream& stream) : backend_(backend), stream_(stream) {}

  void transform(cufftType type, const Shape& signal, const Tensor& from, const Tensor& to) {
    stream_.submit({&from, &to}, [&] {
      const std::shared_ptr<FftPlan> found = find(type, signal[-1], signal.before(-1).count());
      backend_.reserve(found);
      const FftPlan& plan = *found;
      check(cufftSetStream(plan.handle, stream_.handle()), "take a stream");
      const Tensor scratch =
          backend_.empty({static_cast<std::int64_t>(plan.scratch_bytes)}, DType::u8);
      check(cufftSetWorkArea(plan.handle, scratch.address()), "take its scratch memory");
      check(stream_.again_if_full([&] { return execute(plan.handle, type, from, to); }),
            "transform");
    });
  }

 private:
  std::shared_ptr<FftPlan> find(cufftType type, Integer size, Integer rows) {
    constexpr std::ptrdiff_t most_kept = 64;
    const std::tuple key{type, size, rows};
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    const auto is_in_no_graph = [](const auto& entry) { return entry.second.use_count() == 1; };
    if (std::ranges::count_if(plans_, is_in_no_graph) >= most_kept) {
      stream_.wait();
      std::erase_if(plans_, is_in_no_graph);
    }
    const std::string action = fmt::format("plan for {} rows of {}", rows, size);
    std::shared_ptr<FftPlan> plan;
    const auto make = [&] {
      plan = std::make_shared<FftPlan>();  // a handle can be planned only once
      check(cufftSetAutoAllocation(plan->handle, 0), action);
      return cufftMakePlanMany64(plan->handle, 1, &size, nullptr, 1, 1, nullptr, 1, 1, type, rows,
                                 &plan->scratch_bytes);
    };
    check(with_room(allocator_of(backend_), make), action);
    return plans_[key] = std::move(plan);
  }

  CudaBackend& backend_;
  const Stream& stream_;
  std::map<std::tuple<cufftType, Integer, Integer>, std::shared_ptr<FftPlan>> plans_;
};

FftPlans& CudaBackend::fft_plans() {
  if (!fft_plans_) fft_plans_ = std::make_shared<FftPlans>(*this, stream_);
  return *fft_plans_;
}

void CudaBackend::fft(const Tensor& signal, const Tensor& spectrum) {
  if (signal.count() == 0) return;
  const DType dtype = spectrum.dtype();
  Tensor samples = signal;
  if (!suits_cufft(signal, dtype)) copy(*this, signal, samples = empty(signal.shape(), dtype));
  const Tensor pairs = empty(view::transpose(spectrum).shape(), dtype);
  fft_plans().transform(dtype == DType::f64 ? CUFFT_D2Z : CUFFT_R2C, signal.shape(), samples,
                        pairs);
  copy(*this, view::transpose(pairs), spectrum);
}

void CudaBackend::inverse_fft(const Tensor& spectrum, Destination signal) {
  // cuFFT does not scale, and its result is undefined unless the bins that must be real are.
  static const Formula prepare = [](Value real, Value imaginary, Value size) {
    const Value is_real = index_in_row() == 0 || 2 * index_in_row() == size;
    return Values{real / size, select(is_real, 0, imaginary / size)};
  };
  const Tensor& target = signal.tensor();
  if (target.count() == 0) return;
  const DType dtype = spectrum.dtype();
  const Tensor pairs = empty(view::transpose(spectrum).shape(), dtype);
  run(*this, prepare,
      {view::select(spectrum, -2, 0), view::select(spectrum, -2, 1), target.size(-1)},
      {view::select(pairs, -1, 0), view::select(pairs, -1, 1)}, {.along = -1});

  const bool is_direct = signal.request() == Request::write && suits_cufft(target, dtype);
  const Tensor samples = is_direct ? target : empty(target.shape(), dtype);
  fft_plans().transform(dtype == DType::f64 ? CUFFT_Z2D : CUFFT_C2R, target.shape(), pairs,
                        samples);
  if (!is_direct) copy(*this, samples, signal);
}

}  // namespace spool::detail::cuda
