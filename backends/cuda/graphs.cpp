// A plan as CUDA graphs: one for each stretch of calls between those that must be made on the host.
//
// A graph has its addresses built in. So buffers that move from run to run are copied to and from
// fixed ones, and the backend's temporaries come from a pool that only graphs use. Nothing can be
// compiled, planned or allocated during a capture, so the first run is made launch by launch,
// which leaves all of that ready, and is captured afterwards.

#include <algorithm>
#include <optional>

#include "spool/backends/cuda/cuda_backend.h"
#include "spool/backends/cuda/half_copies.h"
#include "spool/backends/cuda/section.h"
#include "spool/core/backend/allocator.h"
#include "spool/core/plan/launch_listener.h"

namespace spool::detail::cuda {

class GraphRoutine final : public Routine {
 public:
  GraphRoutine(CudaBackend& backend, const Plan& plan, std::shared_ptr<Allocator> pool)
      : backend_(backend),
        plan_(plan),
        pool_(std::move(pool)),
        fixed_(plan.buffers.size()),
        moves_(plan.buffers.size()) {
    for (std::size_t n = 0; n < fixed_.size(); ++n) {
      const Buffer::Role role = plan.buffers[n].role;
      if (role == Buffer::Role::given || role == Buffer::Role::result) fix(n);
    }
  }

  void run(Backend& /*backend*/, std::span<const Tensor> buffers) override {
    fix_restless(buffers);
    std::vector<Tensor> used(buffers.begin(), buffers.end());
    std::vector<void*> addresses;
    for (std::size_t n = 0; n < used.size(); ++n) {
      if (fixed_[n].defined()) used[n] = fixed_[n];
      if (fixed_[n].defined() && plan_.buffers[n].role != Buffer::Role::result)
        move(n, buffers[n], fixed_[n]);
      addresses.push_back(used[n].has_data() ? used[n].address() : nullptr);
    }
    if (addresses_ != addresses || !copies_->suit(used)) {
      addresses_.reset();
      keep_half_copies(used);
    }
    copies_->refresh(backend_, used);
    copies_->append_to(used);
    if (addresses_ && launch_listener == nullptr) {
      launch_graphs(used);
    } else {
      run_and_capture(used);
      addresses_ = std::move(addresses);
    }
    for (std::size_t n = 0; n < buffers.size(); ++n) {
      if (fixed_[n].defined() && plan_.buffers[n].is_written) move(n, fixed_[n], buffers[n]);
    }
    copies_->mark_fresh();
  }

 private:
  struct Stretch {
    Graph graph;
    std::optional<Call> then;
  };

  /// While it lives, all that the backend takes for a call stays reserved for the routine.
  class Reserving {
   public:
    explicit Reserving(GraphRoutine& routine)
        : backend_(routine.backend_), usual_(exchange_allocator(backend_, routine.pool_.get())) {
      backend_.reserved_ = &routine.reserved_;
    }
    ~Reserving() {
      backend_.reserved_ = nullptr;
      exchange_allocator(backend_, usual_);
    }
    Reserving(const Reserving&) = delete;
    Reserving& operator=(const Reserving&) = delete;

   private:
    CudaBackend& backend_;
    Allocator* usual_;
  };

  static bool needs_host(const Call& call) {
    return call.is_ordered() || std::holds_alternative<operation::LinearAlgebra>(call.operation);
  }

  void fix(std::size_t buffer) {
    const Bytes reach = plan_.buffers[buffer].reach;
    fixed_[buffer] = backend_.empty({reach.size()}, DType::u8);
    fields(fixed_[buffer]).offset = -reach.begin;
  }

  /// A captured tensor that has moved once costs a new capture. One that keeps moving, such as a
  /// running total, is cheaper to copy.
  void fix_restless(std::span<const Tensor> buffers) {
    for (std::size_t n = 1; addresses_ && n < buffers.size(); ++n) {
      if (!fixed_[n].defined() && buffers[n].address() != (*addresses_)[n] && ++moves_[n] > 1)
        fix(n);
    }
  }

  void move(std::size_t buffer, const Tensor& source, const Tensor& target) const {
    const Bytes reach = plan_.buffers[buffer].reach;
    if (reach.size() == 0) return;
    backend_.stream_.submit({&source, &target}, [&] {
      check(cudaMemcpyAsync(static_cast<std::byte*>(target.address()) + reach.begin,
                            static_cast<std::byte*>(source.address()) + reach.begin, reach.size(),
                            cudaMemcpyDeviceToDevice, backend_.stream_.handle()),
            "copy on the device");
    });
  }

  /// Of the weights that stay where they are.
  void keep_half_copies(std::span<const Tensor> buffers) {
    std::vector<std::size_t> places;
    for (std::size_t n = 0; n < plan_.half_copies.size(); ++n) {
      const int weight = plan_.calls[plan_.half_copies[n].cast].inputs[0].buffer;
      if (!fixed_[weight].defined()) places.push_back(n);
    }
    copies_ = std::make_unique<HalfCopies>(backend_, plan_, buffers, places);
  }

  void launch_graphs(std::span<const Tensor> buffers) const {
    std::vector<const Tensor*> all;
    for (const Tensor& buffer : buffers) all.push_back(&buffer);
    for (const Stretch& stretch : stretches_) {
      if (stretch.graph)
        backend_.stream_.submit(all, [&] { backend_.stream_.launch(stretch.graph); });
      if (stretch.then) issue(backend_, *stretch.then, buffers);
    }
  }

  struct ReadySection {
    const Call* first;
    SectionLaunches launches;
  };

  std::vector<ReadySection> sections_of(std::span<const Call> calls,
                                        std::span<const Tensor> buffers,
                                        PlanKernels& kernels) const {
    std::vector<ReadySection> sections;
    for (auto first = calls.begin(); first != calls.end();) {
      const auto last = std::find_if(first + 1, calls.end(), [&](const Call& call) {
        return call.section < 0 || call.section != first->section;
      });
      sections.push_back(
          {&*first,
           {{first, last}, buffers, backend_.resident_blocks_, backend_.faults_, kernels}});
      first = last;
    }
    return sections;
  }

  void run_and_capture(std::span<const Tensor> buffers) {
    Stream& stream = backend_.stream_;
    const std::vector<Call> calls = copies_->calls();
    PlanKernels kernels(stream, backend_.architecture_);
    const std::vector<ReadySection> sections = sections_of(calls, buffers, kernels);
    kernels.compile();

    const Reserving reserving(*this);
    const auto seal = [&] {
      backend_.launch("seal_fault", {1, 1}, {}, backend_.faults_.observer());
    };
    for (const ReadySection& section : sections) section.launches.launch(backend_, stream);
    seal();
    if (addresses_) return;  // it has its graphs, and ran so only for the listener

    stretches_.clear();
    for (auto first = sections.begin(); first != sections.end();) {
      const auto last = std::find_if(first, sections.end(), [](const ReadySection& section) {
        return needs_host(*section.first);
      });
      Stretch& stretch = stretches_.emplace_back();
      if (first != last) {
        stretch.graph = stream.capture([&] {
          for (; first != last; ++first) first->launches.capture(backend_, stream);
          seal();
        });
      }
      if (last != sections.end()) stretch.then = *first++->first;
    }
  }

  CudaBackend& backend_;
  const Plan& plan_;
  std::shared_ptr<Allocator> pool_;
  std::set<std::shared_ptr<const void>> reserved_;
  std::vector<Tensor> fixed_;                    // for each buffer that moves
  std::vector<int> moves_;                       // how often each of the others has
  std::optional<std::vector<void*>> addresses_;  // of the buffers in the graphs, once there are any
  std::vector<Stretch> stretches_;
  std::unique_ptr<HalfCopies> copies_;
};

// A backend's graphs run one after another, so they can share their temporaries.
std::unique_ptr<Routine> CudaBackend::prepare(const Plan& plan) {
  // A graph would have to be captured again for each new value.
  if (has_variable_operands(plan)) return Backend::prepare(plan);
  std::shared_ptr<Allocator> pool = graph_pool_.lock();
  if (!pool) {
    pool = {new Allocator, [](Allocator* unused) { unused->close(); }};
    pool->home = allocator_of(*this).home;
    pool->trims_instead = &allocator_of(*this);
    graph_pool_ = pool;
  }
  return std::make_unique<GraphRoutine>(*this, plan, std::move(pool));
}

}  // namespace spool::detail::cuda
