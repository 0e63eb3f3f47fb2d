#include <spool/spool.h>
using namespace spool;

int formulas = 0;

class Counting : public Backend {
 public:
  using Backend::Backend;

  MemoryBlock allocate(std::int64_t bytes) override { return cpu().allocate(bytes); }
  void copy_from_host(const void* from, const Tensor& to) override { cpu().copy_from_host(from, to); }
  void copy_to_host(const Tensor& from, void* to) override { cpu().copy_to_host(from, to); }
  void synchronize() override {}
  void formula(const FormulaCall& call) override {
    ++formulas;
    cpu().formula(call);
  }
  void random(const Tensor& state, const Tensor& target) override { cpu().random(state, target); }

  void matmul(const Tensor&, const Tensor&, Destination) override { missing(); }
  void gather(const Tensor&, const Indexing&, Destination) override { missing(); }
  void scatter_add(const Tensor&, const Indexing&, Destination) override { missing(); }
  void fft(const Tensor&, const Tensor&) override { missing(); }
  void inverse_fft(const Tensor&, Destination) override { missing(); }

 private:
  static void missing() { fail("the counting backend cannot do that yet"); }
  Backend& cpu() { return host_.backend(); }
  Runtime host_;
};

int main() {
  register_backend("counting", [](const Device& device) -> std::unique_ptr<Backend> {
    return std::make_unique<Counting>(device);
  });
  const Tensor x = from_values({3.0, 1.0, 2.0}).to("counting");
  fmt::print("{} after {} formulas\n", softmax(x).to("cpu"), formulas);
  return argsort(x).to_vector<int>() == std::vector{1, 2, 0} && formulas > 0 ? 0 : 1;
}
