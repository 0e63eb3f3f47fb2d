#include <hwy/base.h>

#if HWY_IS_ASAN

#include <sanitizer/asan_interface.h>
#include <spool/core/backend/operation.h>

#include "checks.h"

TEST_CASE("AddressSanitizer sees the edges of a temporary in a plan's block") {
  if (!tested_device().is_host()) return;
  using spool::detail::operation::Exchange;
  std::array<int, 2> is_poisoned{};
  const auto look = [&](Backend&, detail::Inputs inputs, detail::Outputs) {
    const auto* first = static_cast<const float*>(inputs[0].tensor()->address());
    is_poisoned = {__asan_address_is_poisoned(first + 4), __asan_address_is_poisoned(first + 6)};
  };
  const Exchange looking{std::make_shared<const Exchange::Action>(Exchange::Action{"look", look})};
  replay([&] {
    const Tensor x = uniform({5});
    detail::issue(Runtime::current().backend(), looking, List<Operand>{x}, {});
  })();
  CHECK_EQ(is_poisoned[0], 0);
  CHECK_EQ(is_poisoned[1], 1);
}

#endif
