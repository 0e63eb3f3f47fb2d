#include <spool/core/runtime/observer.h>

#include "checks.h"

namespace {

using namespace spool::detail;  // NOLINT(google-build-using-namespace)

/// Notes the name of each operation, and hands it on.
class Listing final : public Interceptor {
 public:
  using Interceptor::Interceptor;
  void handle(const Operation& operation, Inputs inputs, Outputs outputs) override {
    names += std::string(name_of(operation)) + " ";
    issue(below(), operation, inputs, outputs);
  }
  std::string names;
};

/// Makes each product a second time, and adds that to the first.
class Doubling final : public OperationObserver {
  void handle(Backend& below, const Operation& operation, Inputs inputs, Outputs outputs) override {
    issue(below, operation, inputs, outputs);
    if (!std::holds_alternative<operation::Product>(operation)) return;
    issue(below, operation, inputs, List<Destination>{{outputs[0].tensor(), Request::add}});
  }
};

}  // namespace

TEST_CASE("interceptors stack") {
  const Tensor x = tensor_of({1, 2, 3, 4}, {2, 2});
  const Tensor y = empty({2, 2});
  Listing lower(Runtime::current().backend());
  {
    Doubling doubling;
    Backend& middle = doubling.route(lower);
    Listing upper(middle);
    matmul(upper, x, x, y);
    copy(upper, 1, {y, Request::add});
    CHECK_EQ(upper.names, "matmul formula ");
  }
  CHECK_EQ(lower.names, "matmul matmul formula ");
  CHECK_VALUES(y, {15, 21, 31, 45});
}

TEST_CASE("an interceptor stacks on replay's recorder") {
  const Tensor x = tensor_of({1, 2, 3, 4}, {2, 2});
  auto step = replay([&] {
    const Doubling doubling;
    return matmul(x, x);
  });
  for (int n = 0; n < 4; ++n) CHECK_VALUES(step(), {14, 20, 30, 44});
  CHECK_EQ(step.statistics().recorded_calls, 2);
}
