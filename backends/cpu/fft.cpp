#include <map>
#include <tuple>

#include "spool/backends/cpu/cpu_backend.h"
#include "spool/backends/cpu/denormals.h"
#include "spool/backends/cpu/fft_plan.h"
#include "spool/backends/cpu/parallel.h"
#include "spool/core/backend/staging.h"

namespace spool::detail::cpu {

class FftCache {
 public:
  template <class T>
  const FftPlan<T>& find(std::int64_t size) {
    constexpr std::size_t most_kept = 16;
    auto& plans = std::get<Plans<T>>(plans_);
    if (plans.size() == most_kept && !plans.contains(size)) plans.clear();
    return plans.try_emplace(size, size).first->second;
  }

 private:
  template <class T>
  using Plans = std::map<std::int64_t, FftPlan<T>>;
  std::tuple<Plans<float>, Plans<double>> plans_;
};

namespace {

/// Calls `body(plan, signal row, spectrum row, scratch)` for each row of two contiguous tensors.
template <class Body>
void for_each_row(Backend& backend, std::shared_ptr<FftCache>& cache, const Tensor& signal,
                  const Tensor& spectrum, const Body& body) {
  if (signal.count() == 0) return;
  if (!cache) cache = std::make_shared<FftCache>();
  const std::int64_t size = signal.size(-1);
  const std::int64_t rows = signal.count() / size;
  const int parts = static_cast<int>(
      std::min<std::int64_t>(parts_for(backend.threads(), 32 * signal.count()), rows));
  with_real_type(signal.dtype(), [&]<class T>(T) {
    const FftPlan<T>& plan = cache->find<T>(size);
    const DenormalScope denormals(Denormals::flush);
    const Tensor scratch = backend.empty({parts, plan.scratch_size()}, signal.dtype());
    for_each_part(backend.threads(), parts, [&](int part) {
      const Range share = share_of(rows, part, parts);
      for (std::int64_t row = share.begin; row < share.end; ++row) {
        body(plan, data_of<T>(signal) + row * size, data_of<T>(spectrum) + row * 2 * plan.bins(),
             data_of<T>(scratch) + part * plan.scratch_size());
      }
    });
  });
}

}  // namespace

void CpuBackend::fft(const Tensor& signal, const Tensor& spectrum) {
  for_each_row(*this, transforms_, packed(*this, signal, spectrum.dtype()), spectrum,
               [](const auto& plan, auto* samples, auto* bins, auto* scratch) {
                 plan.forward(samples, bins, scratch);
               });
}

void CpuBackend::inverse_fft(const Tensor& spectrum, Destination signal) {
  with_overwritten_output(*this, signal, contiguous_strides(signal.tensor().shape()),
                          spectrum.dtype(), [&](const Tensor& target) {
                            for_each_row(
                                *this, transforms_, target, spectrum,
                                [](const auto& plan, auto* samples, auto* bins, auto* scratch) {
                                  plan.inverse(bins, samples, scratch);
                                });
                          });
}

}  // namespace spool::detail::cpu
