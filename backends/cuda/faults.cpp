#include "spool/backends/cuda/faults.h"

#include "spool/core/backend/running_layer.h"

namespace spool::detail::cuda {
namespace {

/// What the engine would put in front of an error that was thrown now.
std::string running_layers() {
  std::string names;
  for (const auto* layer = running_layer; layer != nullptr; layer = layer->outer())
    names = fmt::format("{}: {}", layer->value, names);
  return names;
}

}  // namespace

Faults::Faults(const Stream& stream) : stream_(stream) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, sizeof(FaultRecord)), "allocate its first bytes");
  record_.reset(static_cast<FaultRecord*>(memory));
  clear();
}

void Faults::clear() const {
  check(cudaMemsetAsync(record_.get(), 0, sizeof(FaultRecord), stream_.handle()), "clear memory");
}

Reporter Faults::reporter(std::int64_t kind, Describe describe) {
  const auto [entry, is_new] = site_numbers_.try_emplace({kind, running_layers()}, sites_.size());
  if (is_new) sites_.push_back({entry->first.second, std::move(describe)});
  return {record_.get(), ++calls_, entry->second};
}

void Faults::raise(const FaultRecord& copy) const {
  if (copy.call == 0) return;
  clear();
  constexpr int bits = FaultRecord::piece_bits;
  Fault fault{static_cast<std::int64_t>(~copy.pieces[0] >> bits), copy.size, 0};
  for (int n = 0; n < FaultRecord::piece_count; ++n)
    fault.shown |= copy.pieces[n] % (1 << bits) << (n * bits);
  const Site& site = sites_.at(copy.site);
  fail("{}{}", site.layers == running_layers() ? "" : site.layers, site.describe(fault));
}

}  // namespace spool::detail::cuda
