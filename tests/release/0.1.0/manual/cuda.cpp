#include <spool/spool.h>
using namespace spool;

int main() try {
  const Tensor on_host = normal({8, 4});
  Runtime gpu({.device = "cuda", .seed = 7});
  const RuntimeScope scope(gpu);
  const Linear layer(4, 2);  // its weights are on the GPU
  fmt::print("{}\n", layer(on_host.to("cuda")));
} catch (const Error& error) {
  fmt::print("{}\n", error.what());  // such as that there is no driver
}
