#pragma once

#include <functional>
#include <map>
#include <vector>

#include "spool/core/backend/backend.h"

namespace spool::detail {

/// A storage that a `Trail` follows, from one write of all of it to the next.
struct FollowedBuffer {
  std::int64_t count;
  DType dtype;
  Device device;
};

/// Some elements of such a buffer.
struct Place {
  bool is_followed() const { return buffer >= 0; }

  int buffer = -1;
  std::int64_t offset = 0;  // in elements
  Shape shape{};
  Strides strides{};
};

/// The gradients of a trail's buffers during one backward pass. A shadow has the layout of its
/// buffer, so the gradient of any view is the same view of the shadow.
class Shadows {
 public:
  explicit Shadows(std::span<const FollowedBuffer> buffers)
      : buffers_(buffers), shadows_(buffers.size()) {}

  /// Undefined if no gradient has reached the buffer.
  Tensor read(const Place& place) const;
  bool is_owned(const Place& place) const { return shadows_[place.buffer].is_owned; }
  void drop(const Place& place) { shadows_[place.buffer] = {}; }

  /// If the buffer's first gradient is for a part of it, `source` gives the tensor to add that to.
  void set_source(const Place& place, std::function<Tensor()> source) {
    sources_[place.buffer] = std::move(source);
  }

  /// The gradient so far, or zeros, to be changed in place.
  Tensor open(const Place& place);
  /// The same, but the first gradient of a whole buffer is written and needs no zeros.
  std::pair<Tensor, Request> open_for_term(const Place& place);
  /// Whether the next term would be all of the buffer's gradient so far.
  bool takes_whole_term(const Place& place) const;
  /// Adds a gradient that exists already. It is shared, not copied, where that is possible.
  void add(const Place& place, const Tensor& gradient, bool is_owned);

  Backend& backend_of(const Place& place) const;
  /// Half types are summed in f32.
  DType dtype_of(const Place& place) const { return compute_dtype(buffers_[place.buffer].dtype); }

 private:
  struct Shadow {
    Tensor first;  // any view that starts at the first element
    bool is_owned = false;
  };

  std::span<const FollowedBuffer> buffers_;
  std::vector<Shadow> shadows_;
  std::map<int, std::function<Tensor()>> sources_;
};

/// With size 1 on those of `axes` along which it repeats one element.
Place without_repeats(Place place, AxisMask axes = ~AxisMask{0});

/// An axis along which the place may come back to an element, as overlapping windows do; or -1.
int overlapping_axis(const Place& place);

}  // namespace spool::detail
