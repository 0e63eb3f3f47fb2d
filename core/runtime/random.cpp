#include "spool/core/runtime/random.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "spool/core/backend/run.h"
#include "spool/core/runtime/drawing.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tensor/view.h"

namespace spool {
namespace {

/// In elements. One counter gives four words, so with a multiple of four, pieces that are drawn one
/// after another have the numbers of a single draw.
constexpr std::int64_t random_piece_size = std::int64_t{1} << 17;

template <class Fill>
void for_each_random_piece(const Tensor& target, const Fill& fill) {
  const Tensor flat = view::reshape(target, {target.count()});
  for (std::int64_t start = 0; start < flat.count(); start += random_piece_size)
    fill(view::slice(flat, 0, start, std::min(random_piece_size, flat.count() - start)));
}

Tensor draw_bits(Backend& backend, const Tensor& state, std::int64_t count) {
  static const Formula join = [](Value high, Value low) {
    constexpr std::int64_t base = std::int64_t{1} << 31;
    const auto low_31_bits = [](Value word) { return select(word < 0, word + base, word); };
    return low_31_bits(high) * base + low_31_bits(low);
  };
  const Tensor pairs = backend.empty({count, 2}, DType::i32);
  backend.random(state, pairs);
  Tensor result = backend.empty({count}, DType::i64);
  run(backend, join, {view::select(pairs, 1, 0), view::select(pairs, 1, 1)}, {result});
  return result;
}

/// In [0, 1), as f32 from one word each or as f64 from two.
Tensor draw_fractions(Backend& backend, const Tensor& state, std::int64_t count, DType dtype) {
  static const Formula fraction = [](Value bits) { return quotient(bits, 512) * 0x1p-53; };
  Tensor result = backend.empty({count}, dtype);
  dtype == DType::f32 ? backend.random(state, result)
                      : run(backend, fraction, {draw_bits(backend, state, count)}, {result});
  return result;
}

void check_floating(DType dtype) {
  if (!is_floating(dtype)) fail("real random numbers need a floating dtype, not {}", dtype);
}

/// The exponent of the least normal number of a floating dtype. The largest has 1 less this.
int least_exponent(DType dtype) {
  if (dtype == DType::f16) return -14;
  return dtype == DType::f64 ? -1022 : -126;
}

double largest_number(DType dtype) {
  return std::ldexp(2 - std::exp2(1 - significand_bits(dtype)), 1 - least_exponent(dtype));
}

/// The greatest number of a floating dtype that is at most `x`.
double rounded_down(double x, DType dtype) {
  if (x >= largest_number(dtype)) return largest_number(dtype);
  if (std::isinf(x)) return x;
  const int last_place =
      std::max(std::ilogb(x), least_exponent(dtype)) + 1 - significand_bits(dtype);
  // Below the last place, the first `ldexp` may underflow and lose the sign.
  const double units = std::min(std::floor(std::ldexp(x, -last_place)), x < 0 ? -1 : HUGE_VAL);
  return std::ldexp(units, last_place);
}

/// Whether `x` is within the range of `dtype`.
bool is_in_range(double x, DType dtype) {
  switch (dtype) {
    case DType::boolean: return x >= 0 && x <= 1;
    case DType::u8: return x >= 0 && x <= 255;
    case DType::i32: return x >= -0x1p31 && x < 0x1p31;
    case DType::i64: return true;
    default: return std::abs(x) <= largest_number(dtype);
  }
}

}  // namespace

detail::Bounds detail::bounds_within(double low, double high, DType dtype) {
  const Bounds bounds = {0 - rounded_down(-low, dtype), rounded_down(high, dtype)};
  return bounds.least <= bounds.most ? bounds : Bounds{low, low};
}

void detail::draw_normal_pieces(
    Backend& backend, const Tensor& state, const Tensor& target,
    const std::function<void(const Tensor& piece, const Tensor& z)>& use) {
  static const Formula box_muller = [](Value u, Value v) {
    return sqrt(-2 * log1p(-u)) * cos(2 * std::numbers::pi * v);
  };
  // In the stream, all the u come before all the v. So several pieces read it in two places.
  const DType dtype = compute_dtype(target.dtype());
  Tensor state_of_u = state;
  if (target.count() > random_piece_size) {
    state_of_u = backend.empty_like(state);
    copy(backend, state, state_of_u);
    const std::int64_t words = target.count() * (dtype == DType::f64 ? 2 : 1);
    copy(backend, (words + 3) / 4, {view::select(state, 0, 1), Request::add});
  }
  for_each_random_piece(target, [&](const Tensor& piece) {
    const Tensor u = draw_fractions(backend, state_of_u, piece.count(), dtype);
    run(backend, box_muller, {u, draw_fractions(backend, state, piece.count(), dtype)}, {u});
    use(piece, u);
  });
}

Random::Random(Backend& backend, std::uint64_t seed)
    : backend_(backend), state_(backend.empty({2}, DType::i64)) {
  this->seed(seed);
}

void Random::seed(std::uint64_t seed, std::int64_t counter) {
  const std::array state = {static_cast<std::int64_t>(seed), counter};
  backend().copy_from_host(state.data(), state_);
}

Backend& Random::backend() const { return detail::routed(backend_); }

Tensor Random::bits(const Shape& shape) {
  Tensor result = backend().empty(shape, DType::i64);
  for_each_random_piece(result, [&](const Tensor& piece) {
    copy(backend(), draw_bits(backend(), state_, piece.count()), piece);
  });
  return result;
}

Tensor Random::uniform(const Shape& shape, DType dtype) {
  // Rounding to the nearest number of a half type could give 1.
  static const Formula round_down = [](Value u, Value steps) { return floor(u * steps) / steps; };
  check_floating(dtype);
  Tensor result = backend().empty(shape, dtype);
  if (dtype == DType::f32) {
    backend().random(state_, result);
    return result;
  }
  for_each_random_piece(result, [&](const Tensor& piece) {
    run(backend(), round_down,
        {draw_fractions(backend(), state_, piece.count(), compute_dtype(dtype)),
         std::exp2(significand_bits(dtype))},
        {piece});
  });
  return result;
}

Tensor Random::normal(const Shape& shape, DType dtype) {
  check_floating(dtype);
  Tensor result = backend().empty(shape, dtype);
  detail::draw_normal_pieces(backend(), state_, result, [&](const Tensor& piece, const Tensor& z) {
    copy(backend(), z, piece);
  });
  return result;
}

void seed(std::uint64_t seed) { Runtime::current().random().seed(seed); }

std::uint64_t draw_seed() { return Runtime::current().random().bits({}).item<std::int64_t>(); }

constinit thread_local detail::Scope<bool>* detail::skipping_init = nullptr;

Tensor uniform(const Shape& shape, double low, double high, const TensorOptions& options) {
  // The span is halved where it would overflow, and `unit` is then 2.
  static const Formula place = [](Value u, Value span, Value first, Value unit, Value least,
                                  Value most) {
    return minimum(maximum((u * span + first) * unit, least), most);
  };
  if (!(low <= high)) fail("uniform: low {} is not at most high {}", low, high);
  check_floating(options.dtype);
  if (!is_in_range(low, options.dtype) || !is_in_range(high, options.dtype))
    fail("uniform: [{}, {}) is beyond the range of {}", low, high, options.dtype);
  if (detail::skipping_init != nullptr) return empty(shape, options);
  Runtime& runtime = detail::runtime_for(options.device);
  Tensor x = runtime.random().uniform(shape, options.dtype);
  if (low == 0 && high == 1) return x;
  const double unit = is_in_range(high - low, compute_dtype(options.dtype)) ? 1 : 2;
  const auto [least, most] =
      detail::bounds_within(low, std::nextafter(high, -HUGE_VAL), options.dtype);
  run(runtime.backend(), place, {x, high / unit - low / unit, low / unit, unit, least, most}, {x});
  return x;
}

Tensor normal(const Shape& shape, double mean, double deviation, const TensorOptions& options) {
  static const Formula place = [](Value z, Value scale, Value centre) {
    return z * scale + centre;
  };
  if (!(deviation >= 0)) fail("normal: the deviation must be at least 0, not {}", deviation);
  if (detail::skipping_init != nullptr) return empty(shape, options);
  Runtime& runtime = detail::runtime_for(options.device);
  Tensor x = runtime.random().normal(shape, options.dtype);
  if (deviation != 1 || mean != 0) run(runtime.backend(), place, {x, deviation, mean}, {x});
  return x;
}

Tensor random_integers(const Shape& shape, std::int64_t low, std::int64_t high,
                       const TensorOptions& options) {
  // The bounds are for a floating dtype, which rounds large integers.
  static const Formula place = [](Value bits, Value first, Value span, Value least, Value most) {
    return minimum(maximum(first + bits % span, least), most);
  };
  // The remainder favours small values by at most span / 2^62.
  constexpr std::int64_t widest = std::int64_t{1} << 48;
  std::int64_t span = 0;
  if (__builtin_sub_overflow(high, low, &span) || span < 1 || span > widest) {
    fail("random_integers: [{}, {}) must hold from 1 to 2^48 integers", low, high);
  }
  const auto first = static_cast<double>(low);
  const auto last = static_cast<double>(high - 1);
  if (!is_in_range(first, options.dtype) || !is_in_range(last, options.dtype))
    fail("random_integers: [{}, {}) is beyond the range of {}", low, high, options.dtype);
  std::array<Scalar, 2> bounds = {low, high - 1};
  if (is_floating(options.dtype)) {
    const auto [least, most] = detail::bounds_within(first, last, options.dtype);
    bounds = {least, most};
  }
  Runtime& runtime = detail::runtime_for(options.device);
  Backend& backend = runtime.backend();
  Tensor result = empty(shape, options);
  for_each_random_piece(result, [&](const Tensor& piece) {
    const Tensor bits = draw_bits(backend, runtime.random().state(), piece.count());
    run(backend, place, {bits, low, span, bounds[0], bounds[1]}, {piece});
  });
  return result;
}

}  // namespace spool
