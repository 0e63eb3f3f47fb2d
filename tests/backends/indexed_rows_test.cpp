// What the bits of a scatter on the CPU may depend on.

#include "checks.h"

TEST_CASE("a scaled scatter adds in the same order, whichever rows go by fours") {
  if (!tested_device().is_host()) return;
  const Tensor x = normal({7, 203});
  const Tensor index = random_integers({203}, 0, 50);
  const Tensor scale = normal({203});
  const Tensor together = normal({7, 50});
  const Tensor apart = together.clone();
  Backend& backend = Runtime::current().backend();
  backend.scatter_add(x, {-1, index, scale}, {together, Request::add});
  for (int row = 0; row < 7; ++row)
    backend.scatter_add(select(x, 0, row), {-1, index, scale},
                        {select(apart, 0, row), Request::add});
  CHECK_VALUES(together, numbers(apart));
}
