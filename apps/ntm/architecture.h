#pragma once

#include <cstdint>

namespace ntm {

enum class Controller : std::uint8_t { lstm, feedforward };

/// How a head's three numbers become a distribution over the shifts +1, 0 and -1.
enum class Shifts : std::uint8_t { softplus, softmax };

struct Architecture {
  Controller controller = Controller::lstm;
  std::int64_t hidden = 100;  ///< units of the controller
  std::int64_t slots = 128;   ///< N
  std::int64_t width = 20;    ///< M, the numbers in a slot
  int read_heads = 1;
  int write_heads = 1;
  Shifts shifts = Shifts::softplus;

  bool operator==(const Architecture&) const = default;
};

}  // namespace ntm
