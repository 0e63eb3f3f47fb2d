#pragma once

#include <memory>

#include "spool/backends/cpu/formula/kernels.h"
#include "spool/core/backend/operand.h"

namespace spool::detail::cpu {

/// Everything about a call that its recipe depends on, packed into the key of the formula's cache.
class Signature {
 public:
  /// Inputs count from 0, and outputs follow. An input without data has the request "skip".
  void set(int cursor, DType dtype, Cadence cadence, Request request) {
    key_.traits[cursor] = static_cast<std::uint8_t>(static_cast<int>(dtype) | cadence << 3 |
                                                    static_cast<int>(request) << 5);
  }
  DType dtype(int cursor) const { return static_cast<DType>(key_.traits[cursor] & 7); }
  Cadence cadence(int cursor) const { return static_cast<Cadence>(key_.traits[cursor] >> 3 & 3); }
  Request request(int cursor) const { return static_cast<Request>(key_.traits[cursor] >> 5); }

  enum Flag : std::uint8_t {
    split_rows = 1,  // a row spans several tiles, so each stage computes its elements anew
    aliased = 2,     // an output is also another operand
    streaming = 4,   // the outputs are too large to stay in any cache
    doubles = 8,     // reals are f64
  };
  void set(Flag flag) { key_.traits.back() |= flag; }
  bool has(Flag flag) const { return (key_.traits.back() & flag) != 0; }

  void set_kernels(const KernelSet& kernels) { key_.owner = &kernels; }
  const KernelSet& kernels() const { return *static_cast<const KernelSet*>(key_.owner); }

  const KernelKey& key() const { return key_; }

 private:
  KernelKey key_;
};

std::unique_ptr<Recipe> compile(const Formula& formula, const Signature& signature);

}  // namespace spool::detail::cpu
