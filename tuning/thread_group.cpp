#include "tuning/thread_group.hpp"

#include <omp.h>

#include <algorithm>
#include <utility>

namespace mla {

ThreadGroup::ThreadGroup(size_t size) : failures_(size), meeting_(static_cast<ptrdiff_t>(size) + 1) {
  for (size_t member = 0; size > 1 && member < size; ++member)
    threads_.emplace_back([this, member] { serve(member); });
}

ThreadGroup::~ThreadGroup() {
  job_ = nullptr;
  if (!threads_.empty()) meeting_.arrive_and_wait();
}

void ThreadGroup::serve(size_t member) {
  // Each member computes references. Were each to take every core, the workers could not launch on time.
  omp_set_num_threads(std::max(omp_get_max_threads() / static_cast<int>(failures_.size()), 1));
  for (meeting_.arrive_and_wait(); job_ != nullptr; meeting_.arrive_and_wait()) {
    try {
      (*job_)(member);
    } catch (...) {
      failures_[member] = std::current_exception();
    }
    meeting_.arrive_and_wait();
  }
}

void ThreadGroup::run(const std::function<void(size_t)>& job) {
  if (threads_.empty()) return job(0);
  std::ranges::fill(failures_, nullptr);
  job_ = &job;
  meeting_.arrive_and_wait();  // They begin.
  meeting_.arrive_and_wait();  // They are done.
  for (const std::exception_ptr& failure : failures_) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace mla
