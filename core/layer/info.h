#pragma once

#include <array>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "spool/core/error.h"

namespace spool {

/// An input or output of a layer: a name, then any of the marks below, as in
/// `Port("bias").optional()`.
struct Port {
  constexpr Port() = default;
  constexpr Port(const char* port_name) : name(port_name) {}

  /// No gradient passes through it.
  constexpr Port constant() const { return marked(&Port::is_constant); }
  /// The last port may stand for any number of tensors, called `name0`, `name1`, ...
  constexpr Port list() const { return marked(&Port::is_list); }

  /// An input that may be an undefined tensor.
  constexpr Port optional() const { return marked(&Port::is_optional); }
  /// An input that the first output may overwrite, and whose gradient may overwrite that output's.
  /// This is safe if each direction reads the overwritten tensor only in the formula that writes.
  constexpr Port in_place() const { return marked(&Port::is_in_place); }

  /// An output, after the others, that the layer's function does not return. It is constant.
  constexpr Port hidden() const { return constant().marked(&Port::is_hidden); }
  /// A hidden output that backward treats as a constant although it depends on the inputs, so
  /// `gradcheck` holds it still: see `Forward::is_held`.
  constexpr Port held() const { return hidden().marked(&Port::is_held); }

  std::string_view name;     ///< for errors, and for files of inputs and outputs
  bool is_constant = false;  ///< see `constant`
  bool is_list = false;      ///< see `list`
  bool is_optional = false;  ///< see `optional`
  bool is_in_place = false;  ///< see `in_place`
  bool is_hidden = false;    ///< see `hidden`
  bool is_held = false;      ///< see `held`

 private:
  constexpr Port marked(bool Port::* mark) const {
    Port port = *this;
    port.*mark = true;
    return port;
  }
};

/// A layer's inputs, or its outputs: up to eight.
class Ports {
 public:
  constexpr Ports(std::initializer_list<Port> ports) {
    for (const Port& port : ports) ports_.at(size_++) = port;
  }

  /// How many there are. A list counts once.
  constexpr int size() const { return size_; }
  /// The first port, for loops.
  constexpr const Port* begin() const { return ports_.data(); }
  /// Past the last.
  constexpr const Port* end() const { return ports_.data() + size_; }
  /// Whether the last stands for any number of tensors.
  constexpr bool ends_in_list() const { return size_ > 0 && ports_[size_ - 1].is_list; }

  /// The port of tensor `n`, and that tensor's name.
  constexpr const Port& operator[](int n) const { return ports_[n < size_ ? n : size_ - 1]; }
  /// The name of tensor `n`, with its number if it is in a list.
  std::string name_of(int n) const {
    const Port& port = (*this)[n];
    return std::string(port.name) + (port.is_list ? std::to_string(n - size_ + 1) : "");
  }

 private:
  std::array<Port, 8> ports_{};
  int size_ = 0;
};

namespace detail {

/// Input or output `n`, after checking that there is one.
template <class T>
T& at_port(std::span<T> tensors, int n) {
  if (static_cast<std::size_t>(n) >= tensors.size())
    fail("it asks for tensor {} of {}", n, tensors.size());
  return tensors[n];
}

}  // namespace detail

/// What a layer asks of the runtime, which serves nothing else.
struct Resources {
  bool random = false;     ///< for `Forward::random`
  bool workspace = false;  ///< for `Context::workspace`
};

/// What a layer says about itself, in its static member `info`.
struct LayerInfo {
  std::string_view name;           ///< for errors and the registry
  std::string_view description{};  ///< for `spool layers`
  Ports inputs = {"data"};         ///< in the order of the call
  Ports outputs = {"output"};      ///< hidden ones last
  Resources resources{};           ///< what it needs of the runtime
  std::string_view alias{};        ///< another name that the registry accepts
};

}  // namespace spool
