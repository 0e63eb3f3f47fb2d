#pragma once

#include <string>

#include "spool/core/backend/interceptor.h"
#include "spool/core/replay/parameter_copies.h"

namespace spool::detail {

/// What one run of a body has asked of the backend so far. Its memory is used again in the next.
struct Transcript {
  BufferNames names;
  ParameterCopies parameters{names};
  std::unique_ptr<Catalog> catalog = std::make_unique<Catalog>();

  Journal recorded;               // the calls that this run has really made
  std::vector<Passage> passages;  // all of its calls in order, those that it skipped too
  Fingerprint fingerprint;
  std::string refusal;  // the first, which stands even if the body has caught it

  /// Adds calls that are known from an earlier run, where they had the same place.
  void append(const Journal& known, const Fingerprint& change) {
    passages.push_back({&known, 0, change.calls, 0, known.values.size()});
    fingerprint.structure += change.structure;
    fingerprint.values += change.values;
    fingerprint.calls += change.calls;
  }

  [[noreturn]] void refuse(std::string_view reason);
  void clear() noexcept;
};

/// A backend that writes its calls into a transcript and runs none.
class Recorder final : public Interceptor {
 public:
  Recorder(Backend& below, Transcript& transcript);

  void handle(const Operation& operation, Inputs inputs, Outputs outputs) override;

  /// Set while the caller notes possible faults itself, for a whole layer at a time.
  bool is_within_layer = false;

 private:
  void record(const Operation& operation, Inputs inputs, Outputs outputs);
  void record_upload(const void* source, const Tensor& target);
  void add_site(const Tensor& tensor, Request request);

  Transcript& transcript_;
};

}  // namespace spool::detail
