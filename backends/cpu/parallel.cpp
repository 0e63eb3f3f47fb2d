#include "spool/backends/cpu/parallel.h"

#include <omp.h>

#include <exception>

namespace spool::detail::cpu {

void run_parts(int threads, int parts, const void* body, void (*call)(const void* body, int part)) {
  std::exception_ptr failure;
  // The team is always whole: libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel for num_threads(threads) schedule(static, 1)
  for (int part = 0; part < parts; ++part) {
    try {
      call(body, part);
    } catch (...) {
#pragma omp critical(spool_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

int default_threads() { return omp_get_max_threads(); }

ThreadLimit::ThreadLimit(int threads) : outer_(omp_get_max_threads()) {
  omp_set_num_threads(threads);
}
ThreadLimit::~ThreadLimit() { omp_set_num_threads(outer_); }

}  // namespace spool::detail::cpu
