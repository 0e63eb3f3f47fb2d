#include "spool/core/runtime/random.h"

#include <cmath>
#include <numbers>

#include "spool/core/backend/run.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tensor/view.h"

namespace spool {
namespace {

void check_floating(DType dtype) {
  if (!is_floating(dtype)) fail("real random numbers need a floating dtype, not {}", dtype);
}

Tensor scaled(Backend& backend, Tensor x, double scale, double offset) {
  static const Formula affine = [](Value u, Value factor, Value term) { return u * factor + term; };
  if (scale != 1 || offset != 0) run(backend, affine, {x, scale, offset}, {x});
  return x;
}

}  // namespace

Random::Random(Backend& backend, std::uint64_t seed)
    : backend_(backend), state_(backend.empty({2}, DType::i64)) {
  this->seed(seed);
}

void Random::seed(std::uint64_t seed, std::int64_t counter) {
  const std::array state = {static_cast<std::int64_t>(seed), counter};
  backend().copy_from_host(state.data(), state_);
}

Backend& Random::backend() const { return detail::routed(backend_); }

Tensor Random::words(const Shape& shape, DType dtype) {
  Tensor result = backend().empty(shape, dtype);
  backend().random(state_, result);
  return result;
}

Tensor Random::bits(const Shape& shape) {
  static const Formula join = [](Value high, Value low) {
    constexpr std::int64_t base = std::int64_t{1} << 31;
    const auto low_31_bits = [](Value word) { return select(word < 0, word + base, word); };
    return low_31_bits(high) * base + low_31_bits(low);
  };
  const Tensor pairs = words({checked_count(shape), 2}, DType::i32);
  const Tensor result = backend().empty({shape.count()}, DType::i64);
  run(backend(), join, {view::select(pairs, 1, 0), view::select(pairs, 1, 1)}, {result});
  return view::reshape(result, shape);
}

Tensor Random::uniform(const Shape& shape, DType dtype) {
  check_floating(dtype);
  if (dtype == DType::f32) return words(shape, dtype);
  Tensor result = backend().empty(shape, dtype);
  if (dtype == DType::f64) {
    static const Formula fraction = [](Value bits) { return quotient(bits, 512) * 0x1p-53; };
    run(backend(), fraction, {bits(shape)}, {result});
  } else {
    // Rounding to nearest could give 1.
    static const Formula round_down = [](Value u, Value steps) { return floor(u * steps) / steps; };
    run(backend(), round_down, {words(shape, DType::f32), std::exp2(significand_bits(dtype))},
        {result});
  }
  return result;
}

Tensor Random::normal(const Shape& shape, DType dtype) {
  static const Formula box_muller = [](Value u, Value v) {
    return sqrt(-2 * log1p(-u)) * cos(2 * std::numbers::pi * v);
  };
  check_floating(dtype);
  const Tensor u = uniform(shape, compute_dtype(dtype));
  const Tensor v = uniform(shape, compute_dtype(dtype));
  Tensor result = backend().empty(shape, dtype);
  run(backend(), box_muller, {u, v}, {result});
  return result;
}

void seed(std::uint64_t seed) { Runtime::current().random().seed(seed); }

Tensor uniform(const Shape& shape, double low, double high, const TensorOptions& options) {
  if (!(low <= high)) fail("uniform: low {} is not at most high {}", low, high);
  Runtime& runtime = detail::runtime_for(options.device);
  return scaled(runtime.backend(), runtime.random().uniform(shape, options.dtype), high - low, low);
}

Tensor normal(const Shape& shape, double mean, double deviation, const TensorOptions& options) {
  if (!(deviation >= 0)) fail("normal: the deviation must be at least 0, not {}", deviation);
  Runtime& runtime = detail::runtime_for(options.device);
  return scaled(runtime.backend(), runtime.random().normal(shape, options.dtype), deviation, mean);
}

Tensor random_integers(const Shape& shape, std::int64_t low, std::int64_t high,
                       const TensorOptions& options) {
  static const Formula place = [](Value bits, Value first, Value span) {
    return first + bits % span;
  };
  // The remainder favours small values by at most span / 2^62.
  constexpr std::int64_t widest = std::int64_t{1} << 48;
  std::int64_t span = 0;
  if (__builtin_sub_overflow(high, low, &span) || span < 1 || span > widest) {
    fail("random_integers: [{}, {}) must hold from 1 to 2^48 integers", low, high);
  }
  Runtime& runtime = detail::runtime_for(options.device);
  Tensor result = empty(shape, options);
  run(runtime.backend(), place, {runtime.random().bits(shape), low, span}, {result});
  return result;
}

}  // namespace spool
