#pragma once

#include <cstddef>
#include <memory>
#include <memory_resource>
#include <span>
#include <utility>
#include <vector>

namespace spool::detail {

/// Hands out memory in order, takes it all back at once, and keeps its blocks for the next time.
class Arena final : public std::pmr::memory_resource {
 public:
  /// Destructors are the caller's business.
  template <class T, class... Arguments>
  T* make(Arguments&&... arguments) {
    return new (do_allocate(sizeof(T), alignof(T))) T(std::forward<Arguments>(arguments)...);
  }

  template <class T>
  std::span<T> make_array(std::size_t count) {
    T* first = static_cast<T*>(do_allocate(count * sizeof(T), alignof(T)));
    std::uninitialized_default_construct_n(first, count);
    return {first, count};
  }

  void rewind();

 private:
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    if (std::align(alignment, bytes, next_, room_) == nullptr) start_block(bytes, alignment);
    room_ -= bytes;
    return std::exchange(next_, static_cast<std::byte*>(next_) + bytes);
  }
  void do_deallocate(void* /*pointer*/, std::size_t /*bytes*/, std::size_t /*alignment*/) override {
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  void start_block(std::size_t bytes, std::size_t alignment);

  std::vector<std::vector<std::byte>> blocks_;
  std::size_t blocks_in_use_ = 0;
  void* next_ = nullptr;
  std::size_t room_ = 0;
};

}  // namespace spool::detail
