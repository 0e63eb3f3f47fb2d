// Giving device memory back, and running out of it.

#include <dlfcn.h>

#include "cuda/beside_cpu.h"

namespace {

/// While it lives, all of the simulated device's unused memory is in the current runtime's cache.
class FullDevice {
 public:
  FullDevice() {
    // Small tensors must come from the cache too, since a failed allocation would trim it.
    std::vector<Tensor> cached = {empty({64 << 20}, {DType::u8})};
    for (std::int64_t bytes = 1; bytes <= 1 << 17; bytes += bytes / 8 + 1) {
      for (int n = 0; n < 8; ++n) cached.push_back(empty({bytes}, {DType::u8}));
    }
    unused_ = leave_unused(0);
  }
  ~FullDevice() { leave_unused(unused_ + leave_unused(0)); }
  FullDevice(const FullDevice&) = delete;
  FullDevice& operator=(const FullDevice&) = delete;

  static std::size_t leave_unused(std::size_t bytes) {
    void* device = dlopen("libcudart.so.13", RTLD_NOW | RTLD_NOLOAD);
    return reinterpret_cast<decltype(&leave_unused)>(dlsym(device, "simulated_leave_unused"))(
        bytes);
  }

 private:
  std::size_t unused_;
};

}  // namespace

TEST_CASE("memory is not freed under work that still uses it") {
  Tensor x;
  {
    Runtime other({.device = tested_device()});
    const RuntimeScope scope(other);
    x = full({300}, 2);
  }
  const Tensor y = x + 1;
  x = {};  // its runtime is gone, so no cache keeps it
  CHECK_VALUES(y, Numbers(300, 3));
}

TEST_SUITE("simulated") {
  TEST_CASE("a library that finds the device full gets the cached memory") {
    const auto on_full_device = [](const std::function<Tensor()>& compute) {
      Runtime runtime({.device = tested_device()});
      const RuntimeScope scope(runtime);
      const FullDevice full;
      return numbers(compute());
    };
    CHECK(on_full_device([] { return matmul(ones({1, 2}), ones({2, 1})); }) == Numbers{2});
    CHECK(on_full_device([] { return linear(ones({1, 2}), ones({2, 2}), ones({2})); }) ==
          Numbers{3, 3});
    CHECK(on_full_device([] { return conv2d(ones({1, 2, 1, 1}), ones({1, 2, 1, 1})); }) ==
          Numbers{2});
    CHECK(on_full_device([] { return rfft(ones({2})); }) == Numbers{2, 0, 0, 0});
    CHECK(on_full_device([] { return sum(cholesky(eye(64))); }) == Numbers{64});
    CHECK(on_full_device([] {
            auto twice = replay([](const Tensor& x) { return x + x; });
            return twice(twice(ones({1})));
          }) == Numbers{4});
  }

  TEST_CASE("a library that has started gets the cached memory, or says that there is none") {
    Runtime runtime({.device = tested_device()});
    const RuntimeScope scope(runtime);
    const auto check = [&](const std::function<Tensor(std::int64_t)>& compute) {
      CHECK_VALUES(compute(2), {2});
      for (const std::int64_t size : {2, 3}) {  // a call that it knows, and a new one
        const FullDevice full;
        CHECK_VALUES(compute(size), {static_cast<double>(size)});
      }
      runtime.release_cached_memory();
      const std::size_t unused = FullDevice::leave_unused(1 << 19);
      const std::string error = error_of([&] { compute(4); });
      FullDevice::leave_unused(unused);
      CHECK_MESSAGE(error.find("out of memory") != std::string::npos, error);
      CHECK_VALUES(compute(4), {4});
    };
    check([](std::int64_t n) { return matmul(ones({1, n}), ones({n, 1})); });
    check([](std::int64_t n) { return mean(linear(ones({1, n}), ones({2, n}), zeros({2}))); });
    check([](std::int64_t n) { return conv2d(ones({1, n, 1, 1}), ones({1, n, 1, 1})); });
    check([](std::int64_t n) { return round(max(rfft(ones({n})))); });
    check([](std::int64_t n) { return max(cholesky(eye(64))) * n; });
  }

  TEST_CASE("a runtime may end while another device is current") {
    {
      Runtime second({.device = "cuda:1"});
      {
        const RuntimeScope scope(second);
        CHECK_VALUES(matmul(ones({1, 2}), ones({2, 1})), {2});
      }
      CHECK_VALUES(ones({1}), {1});
    }
    CHECK_VALUES(ones({1}), {1});
  }
}
