#pragma once

// A long sum is shared among threads by cutting its terms into layers, each with sums of its own.
// That changes how it rounds, so the sizes alone decide the layers, and never the threads.

#include <bit>
#include <numeric>

#include "spool/backends/cpu/matrix.h"
#include "spool/backends/cpu/parallel.h"
#include "spool/core/backend/staging.h"
#include "spool/core/tensor/view.h"

namespace spool::detail::cpu {

/// How many to make, if the sizes allow at most `most`.
constexpr int layers_of_sums(std::int64_t most) {
  return static_cast<int>(std::bit_floor<std::uint64_t>(std::clamp<std::int64_t>(most, 1, 16)));
}

/// Into how many shares each of some equal tasks must be cut to keep the threads about evenly busy.
constexpr int cuts_for(int threads, std::int64_t tasks) {
  if (tasks >= 8 * std::int64_t{threads}) return 1;
  return static_cast<int>(threads / std::gcd(tasks, threads));
}

/// Adds the later layers of a contiguous f32 tensor [layers, ...] to the first, and returns that.
inline Tensor add_layers(Backend& backend, const Tensor& sums) {
  const std::int64_t layers = sums.size(0);
  const std::int64_t count = sums.count() / layers;
  const Matrix<float> all = {data_of<float>(sums), layers, count, count, 1};
  for_each_range(backend.threads(), layers > 1 ? count : 0, 4 * layers, [&](Range share) {
    constexpr std::int64_t in_cache = 4096;
    for (std::int64_t j = share.begin; j < share.end; j += in_cache) {
      const Range run = {j, std::min(j + in_cache, share.end)};
      for (std::int64_t n = 1; n < layers; ++n)
        add_matrix(all.part({n, n + 1}, run), all.part({0, 1}, run));
    }
  });
  return view::reshape(view::slice(sums, 0, 0, 1), sums.shape().without(0));
}

}  // namespace spool::detail::cpu
