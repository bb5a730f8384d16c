#include "harness/emulator/workgroup.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/context/fiber.hpp>
#include <cstring>
#include <memory>
#include <vector>

#include "base/error.hpp"
#include "device/hip/cards.hpp"
#include "harness/emulator/machine.hpp"

namespace mla::hip::emulator {
namespace {

namespace context = boost::context;

// The odd size keeps the tops of the stacks out of each other's cache sets.
constexpr size_t kStackBytes = (64 << 10) + 1280;
constexpr int kMostThreads = 2 * kThreads;
constexpr int kNanByte = 0xFF;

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
  Workgroup() { std::memset(lds_->bytes.data(), kNanByte, sizeof(Lds)); }

  void run(const KernelCode& kernel, const void* arguments, int group, bool backwards) {
    std::memset(lds_->bytes.data(), kNanByte, running.lds_bytes);  // what the last one used
    running = {0, group, lds_->bytes.data(), 0};
    broken_rule_ = nullptr;
    const int waves = kernel.threads / kLanes;
    barrier_lines_.clear();
    for (int thread = 0; thread < kernel.threads; ++thread) {
      Lane& lane = lanes_.at(thread);
      lane.loads.clear();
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
      for (int turn = 0; turn < waves; ++turn) {
        const int reached = run_wave(backwards ? waves - 1 - turn : turn);
        if (reached != 0 && line != 0 && reached != line)
          fail(MLA_ERROR_DEVICE, "waves wait at different barriers, on lines {} and {}", line, reached);
        line = std::max(line, reached);
      }
    }
    if (broken_rule_ != nullptr) fail(MLA_ERROR_DEVICE, "{}", broken_rule_);
  }

  // A lane cannot throw across its fiber.
  void note_broken(const char* rule) { broken_rule_ = rule; }

  std::vector<DirectLoad>& pending_loads() { return lanes_[running.thread].loads; }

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
    std::vector<DirectLoad> loads;  // that are pending, the oldest first
  };
  struct alignas(64) Lds {
    std::array<std::byte, kGfx950.lds_bytes> bytes;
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

  std::unique_ptr<std::byte[]> stacks_ =
      std::make_unique_for_overwrite<std::byte[]>(kMostThreads * kStackBytes);
  std::unique_ptr<Lds> lds_ = std::make_unique<Lds>();
  std::array<Lane, kMostThreads> lanes_;
  std::array<void*, kLanes> operands_{};
  std::vector<int> barrier_lines_;
  const char* broken_rule_ = nullptr;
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

void require_lds(const void* address, size_t bytes) {
  const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(running.lds);
  if (offset >= running.lds_bytes || offset % bytes != 0)
    current->note_broken("an address is outside the LDS, or misaligned");
}

void start_direct_load(const DirectLoad& load) {
  require_lds(load.place, load.place_bytes);
  std::memset(load.place, kNanByte, load.place_bytes);
  current->pending_loads().push_back(load);
}

void land_direct_loads(int left_pending) {
  std::vector<DirectLoad>& loads = current->pending_loads();
  const auto end = loads.end() - std::min<ptrdiff_t>(left_pending + machine.late_loads, std::ssize(loads));
  for (auto load = loads.begin(); load != end; ++load)
    std::memcpy(load->place, load->bytes.data(), load->place_bytes);
  loads.erase(loads.begin(), end);
}

}  // namespace mla::hip::emulator
