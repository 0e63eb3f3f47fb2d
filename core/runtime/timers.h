#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace spool {

struct Timing {
  std::int64_t calls = 0;
  double seconds = 0;
};

struct LayerTiming {
  std::string layer;
  Timing forward{};
  Timing backward{};
};

/// Time spent in each kind of layer. They are off at first, since each reading waits for the
/// device.
class Timers {
 public:
  void start() { running_ = true; }
  void stop() { running_ = false; }
  void clear() { layers_.clear(); }
  bool running() const { return running_; }

  /// In the order of first use.
  const std::vector<LayerTiming>& layers() const { return layers_; }

  /// Adds one call, to `&LayerTiming::forward` or `&LayerTiming::backward`.
  void add(std::string_view layer, Timing LayerTiming::* direction, double seconds);

 private:
  bool running_ = false;
  std::vector<LayerTiming> layers_;
};

}  // namespace spool
