#pragma once

#include <barrier>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

namespace mla {

// Threads that do one job side by side. They last from job to job, since Linux kills a worker process when
// the thread that started it ends.
class ThreadGroup {
 public:
  explicit ThreadGroup(size_t size);
  ThreadGroup(const ThreadGroup&) = delete;
  ThreadGroup& operator=(const ThreadGroup&) = delete;
  ~ThreadGroup();

  // Calls `job` once for each member, waits for all, and throws the first member's exception if there is any.
  // A group of one is the calling thread.
  void run(const std::function<void(size_t member)>& job);

 private:
  void serve(size_t member);

  const std::function<void(size_t)>* job_ = nullptr;  // null tells the threads to end
  std::vector<std::exception_ptr> failures_;
  std::barrier<> meeting_;
  std::vector<std::jthread> threads_;
};

}  // namespace mla
