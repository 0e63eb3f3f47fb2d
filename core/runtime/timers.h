#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace spool {

class Timers;

/// The calls of one kind of layer in one direction.
struct Timing {
  std::int64_t calls = 0;  ///< how many there were
  double seconds = 0;      ///< of all together
};

/// What one kind of layer has cost.
struct LayerTiming {
  std::string layer;  ///< its name
  Timing forward{};   ///< its forward passes
  Timing backward{};  ///< its backward passes
  /// The most that the runtime was seen to have in use in any of them.
  std::int64_t peak_bytes = 0;
};

namespace detail {

struct TimedCall {
  bool is_backward = false;
  double start = 0;  // in seconds
  double seconds = 0;
  std::int64_t peak_bytes = 0;
  std::int64_t bytes_after = 0;
  std::size_t row = 0;  // of `Timers::layers`
};

void add_call(Timers& timers, std::string_view layer, TimedCall call);
const std::vector<TimedCall>& calls_of(const Timers& timers);

}  // namespace detail

/// Time spent in each kind of layer. They are off at first, since each reading waits for the
/// device. The first million calls are also kept one by one, for `to_trace`.
class Timers {
 public:
  /// Times every layer call from now on.
  void start() { running_ = true; }
  /// Stops that, and keeps the readings.
  void stop() { running_ = false; }
  /// Forgets the readings.
  void clear();
  /// Whether they have been started and not stopped.
  bool running() const { return running_; }

  /// In the order of first use.
  const std::vector<LayerTiming>& layers() const { return layers_; }

 private:
  friend void detail::add_call(Timers& timers, std::string_view layer, detail::TimedCall call);
  friend const std::vector<detail::TimedCall>& detail::calls_of(const Timers& timers);

  bool running_ = false;
  std::vector<LayerTiming> layers_;
  std::vector<detail::TimedCall> calls_;
};

}  // namespace spool
