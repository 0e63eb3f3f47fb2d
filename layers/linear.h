#pragma once

#include <optional>
#include <string_view>

#include "spool/core/backend/operand.h"
#include "spool/core/tensor/tensor.h"

namespace spool {

/// As NumPy's: leading axes broadcast, and a vector counts as a row or a column.
Tensor matmul(const Tensor& lhs, const Tensor& rhs);

/// Sums of products in Einstein's notation, as `einsum("bij,bjk->bik", {a, b})`. It takes `...` and
/// repeated letters as PyTorch does, and multiplies the operands from left to right.
Tensor einsum(std::string_view equation, List<Tensor> operands);
/// lhs [M], rhs [N] -> [M, N]: the product of each pair.
Tensor outer(const Tensor& lhs, const Tensor& rhs);
/// The cross products of the vectors of size 3 along `axis`. The other axes broadcast.
Tensor cross(const Tensor& lhs, const Tensor& rhs, int axis = -1);

/// x [..., in], weight [out, in], bias [out] or undefined.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// The rows of `weight` [count, width] that the integers `indices` name.
Tensor embedding(const Tensor& indices, const Tensor& weight);

/// The settings of `attention`.
struct AttentionOptions {
  Tensor mask{};        ///< bool, broadcast to [..., L, S]: true where a query may see a key
  bool causal = false;  ///< query i sees only the keys up to i
  std::optional<double> scale{};  ///< by default 1 / sqrt(D)
  double dropout = 0;             ///< of the weights, in training
  Tensor bias{};                  ///< floating, broadcast to [..., L, S] and added to the scores
  /// With `causal`, query i sees the keys up to i plus this: the number of keys already in a cache.
  std::int64_t causal_offset = 0;
  /// Whether `key` and `value` may have fewer heads, on axis -3, each for a run of the query's.
  bool grouped = false;
};
/// query [..., L, D], key [..., S, D], value [..., S, E] -> [..., L, E]. A query that may see no
/// key gets zeros.
Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options = {});

/// The settings of `rotary_embedding`.
struct RotaryOptions {
  double base = 10'000;      ///< pair i turns by base^(-2 i / D) radians for each position
  bool interleaved = false;  ///< whether a pair is two neighbours, and not features i and i + D / 2
};
/// Turns each pair of features of `x` [..., L, D] by an angle that grows with its position.
/// `positions`, such as `arange(L)`, broadcasts to [..., L].
Tensor rotary_embedding(const Tensor& x, const Tensor& positions,
                        const RotaryOptions& options = {});

}  // namespace spool
