#include <algorithm>
#include <cmath>
#include <numeric>

#include "spool/backends/cpu/cpu_backend.h"
#include "spool/backends/cpu/parallel.h"
#include "spool/core/backend/staging.h"

namespace spool::detail::cpu {
namespace {

template <class T>
void sort_rows(const Tensor& x, SortOrder order, const Tensor& positions, int threads) {
  const std::int64_t size = x.size(-1);
  for_each_range(threads, x.count() / size, 256 * size, [&](Range rows) {
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      const T* values = data_of<T>(x) + row * size;
      std::int64_t* places = data_of<std::int64_t>(positions) + row * size;
      std::iota(places, places + size, 0);
      std::sort(places, places + size, [&](std::int64_t i, std::int64_t j) {
        const T a = values[order == SortOrder::ascending ? i : j];
        const T b = values[order == SortOrder::ascending ? j : i];
        if (std::isnan(a) != std::isnan(b)) return std::isnan(b);
        return a < b || (!(b < a) && i < j);
      });
    }
  });
}

}  // namespace

void CpuBackend::argsort(const Tensor& x, SortOrder order, const Tensor& positions) {
  if (x.count() == 0) return;
  const auto sort = [&](const Tensor& places) {
    if (is_floating(x.dtype()))
      return sort_rows<double>(packed(*this, x, DType::f64), order, places, threads());
    sort_rows<std::int64_t>(packed(*this, x, DType::i64), order, places, threads());
  };
  with_overwritten_output(*this, positions, contiguous_strides(x.shape()), DType::i64, sort);
}

}  // namespace spool::detail::cpu
