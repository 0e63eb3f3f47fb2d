#include <spool/spool.h>

#include <fstream>
using namespace spool;
void first_fault() try {
  const FiniteCheck check;
  const Parameter w(zeros({2}));
  Tape tape;
  tape.backward(sum(sqrt(w)));
} catch (const Error& error) {
  // sqrt: in backward, the gradient of data [2] holds inf; called at train.cpp:12
  fmt::print("{}\n", error.what());
}
struct Forgetful {
  Linear used{4, 2}, forgotten{4, 2};
  void visit(Visitor& v) { v("used", used); v("forgotten", forgotten); }
};

void inspect() {
  Forgetful model;
  fmt::print("{}", summary(model));  // each parameter's shape and count, and the totals
  Tape tape;
  const Tensor loss = mean(model.used(normal({8, 4})));
  std::ofstream("tape.dot") << to_dot(tape, model);  // dot -Tsvg tape.dot > tape.svg
  tape.backward(loss);
  for (const std::string& name : without_gradient(model)) fmt::print("no gradient: {}\n", name);
}
int main() {
  Timers& timers = Runtime::current().timers();
  timers.start();
  first_fault();
  inspect();
  fmt::print("{}", timers);
  std::ofstream("trace.json") << to_trace(timers);
}
