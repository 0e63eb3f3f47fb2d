#pragma once

#include "spool/core/backend/layout.h"
#include "spool/core/formula/schedule.h"

namespace spool::detail::cuda {

/// What the elements of a pack are. See device/team.cuh.
enum class Shaping : std::uint8_t {
  along_rows,
  across_rows,
  single_elements,  ///< across rows that have one element each
};

/// Everything about a call that its kernel's source depends on.
struct Signature {
  Signature(const FormulaCall& call, const Layout& layout, int device_architecture);

  struct Port {
    DType dtype : 3 = DType::boolean;
    Cadence cadence : 2 = Cadence::uniform;
    Request request : 2 = Request::skip;  // for an input: "skip" if it has no data
    bool is_number : 1 = false;
  };

  KernelKey key() const;
  bool packs_rows() const { return shaping != Shaping::along_rows; }

  std::array<Port, max_operands> ports{};  ///< inputs, then outputs
  bool has_doubles = false;
  Shaping shaping;
  bool is_wide;  ///< offsets need 64 bits
  std::uint8_t architecture;
};

}  // namespace spool::detail::cuda
