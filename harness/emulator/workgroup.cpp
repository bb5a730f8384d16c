#include "harness/emulator/workgroup.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/context/fiber.hpp>
#include <cstring>
#include <memory>
#include <vector>

#include "base/error.hpp"
#include "harness/emulator/machine.hpp"
#include "kernels/hip/device/vectors.hpp"

namespace mla::hip::emulator {
namespace {

namespace context = boost::context;

// The odd size keeps the tops of the stacks out of each other's cache sets.
constexpr size_t kStackBytes = (64 << 10) + 1280;

struct BorrowedStack {
  std::byte* top;

  context::stack_context allocate() const {
    context::stack_context stack;
    stack.size = kStackBytes;
    stack.sp = top;
    return stack;
  }
  void deallocate(context::stack_context& /*stack*/) const {}
};

// Why a lane is not running. With neither, it has returned.
struct Stop {
  WaveOperation operation = nullptr;
  int barrier_line = 0;

  bool operator==(const Stop&) const = default;
};

class Workgroup {
 public:
  void run(const KernelCode& kernel, const void* arguments, int group, bool backwards) {
    lds_->bytes.fill(std::byte{0xFF});
    running = {0, group, lds_->bytes.data()};
    barrier_lines_.clear();
    for (int thread = 0; thread < kThreads; ++thread) {
      Lane& lane = lanes_.at(thread);
      lane.fiber = {};  // unwinds a lane that a failed launch left waiting
      lane.fiber = {std::allocator_arg, BorrowedStack{stacks_.get() + (thread + 1) * kStackBytes},
                    [&lane, &kernel, arguments](context::fiber&& scheduler) {
                      lane.scheduler = std::move(scheduler);
                      kernel.body(arguments);
                      lane.stop = {};
                      return std::move(lane.scheduler);
                    }};
    }
    for (int line = -1; line != 0;) {
      line = 0;
      for (int turn = 0; turn < kWaves; ++turn) {
        const int reached = run_wave(backwards ? kWaves - 1 - turn : turn);
        if (reached != 0 && line != 0 && reached != line)
          fail(MLA_ERROR_DEVICE, "waves wait at different barriers, on lines {} and {}", line, reached);
        line = std::max(line, reached);
      }
    }
  }

  void stop(Stop why, void* operands) {
    Lane& lane = lanes_[running.thread];
    lane.stop = why;
    operands_[running.thread % kLanes] = operands;
    lane.scheduler = std::move(lane.scheduler).resume();
  }

  bool is_removed(int line) {
    if (machine.removed_barrier < 0) return false;
    if (std::ranges::find(barrier_lines_, line) == barrier_lines_.end()) barrier_lines_.push_back(line);
    return std::ranges::find(barrier_lines_, line) - barrier_lines_.begin() == machine.removed_barrier;
  }

 private:
  struct Lane {
    context::fiber scheduler;
    context::fiber fiber;
    Stop stop;
  };
  struct alignas(64) Lds {
    std::array<std::byte, kLdsBytes> bytes;
  };

  // Returns the line of the barrier that it reached, or 0 at its end.
  int run_wave(int wave) {
    const int first = wave * kLanes;
    while (lanes_[first].fiber) {
      for (int thread = first; thread < first + kLanes; ++thread) {
        running.thread = thread;
        lanes_[thread].fiber = std::move(lanes_[thread].fiber).resume();
        if (lanes_[thread].stop != lanes_[first].stop)
          fail(MLA_ERROR_DEVICE, "threads {} and {} diverge at a wave operation or a barrier", first, thread);
      }
      const Stop why = lanes_[first].stop;
      if (why.operation == nullptr) return why.barrier_line;
      why.operation(operands_.data());
    }
    return 0;
  }

  std::unique_ptr<std::byte[]> stacks_ = std::make_unique_for_overwrite<std::byte[]>(kThreads * kStackBytes);
  std::unique_ptr<Lds> lds_ = std::make_unique<Lds>();
  std::array<Lane, kThreads> lanes_;
  std::array<void*, kLanes> operands_{};
  std::vector<int> barrier_lines_;
};

thread_local Workgroup* current = nullptr;

}  // namespace

void run_grid(const KernelCode& kernel, const void* arguments, int groups) {
  static std::atomic<unsigned> launches = 0;
  // Repeating a call of one, two or three launches changes each one's order sooner or later.
  const unsigned turn = launches++ / 3;
  std::string failure;
#pragma omp parallel for schedule(dynamic) if (groups > 1)
  for (int group = 0; group < groups; ++group) {
    thread_local Workgroup workgroup;
    current = &workgroup;
    try {
      workgroup.run(kernel, arguments, group, (turn + group) % 2 == 1);
    } catch (const Error& error) {
#pragma omp critical
      failure = error.what();
    }
  }
  if (!failure.empty()) throw Error(MLA_ERROR_DEVICE, failure);
}

void join_wave(WaveOperation operation, void* operands) { current->stop({.operation = operation}, operands); }

void join_barrier(int line) {
  if (!current->is_removed(line)) current->stop({.barrier_line = line}, nullptr);
}

}  // namespace mla::hip::emulator
