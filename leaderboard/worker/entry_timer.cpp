#include "leaderboard/worker/entry_timer.hpp"

#include <malloc.h>

#include "harness/worker/messages.hpp"

namespace mla {
namespace {

// Unlike the resident size, it does not grow with a fragmented heap.
int64_t host_bytes_held() {
#if __GLIBC_PREREQ(2, 33)
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
#else  // These counts wrap, which hides a leak's growth for one sample in each 4 GiB.
  const struct mallinfo heap = mallinfo();
  return int64_t{static_cast<uint32_t>(heap.uordblks)} + static_cast<uint32_t>(heap.hblkhd);
#endif
}

}  // namespace

int copies_for_entry(Device& device, int64_t cache_bytes, bool for_graphs) {
  if (!for_graphs || device.info().backend == MLA_BACKEND_CPU) return 1;  // Every call follows a flush.
  const auto affordable = static_cast<int64_t>(device.available_bytes()) / 8 / cache_bytes;
  return std::max(copies_needed(cache_bytes, device.info(), Mode::kGraph),
                  static_cast<int>(std::min<int64_t>(affordable, kLeastGraphCalls)));
}

void generate_distinct(Operands& operands, Probes& probes, const Problem& problem, uint64_t seed) {
  operands.generate(probes, problem, seed);
  for (int copy = 1; copy < operands.copies(); ++copy)
    operands.refill(probes, problem, mix(seed, copy), copy, QueryKind::kNormal);
}

EntryTimer::EntryTimer(Timer& timer, std::unique_ptr<LoadedEntry> entry)
    : timer_(timer),
      entry_(std::move(entry)),
      device_(entry_->operands().device()),
      inspector_(make_inspector(device_)),
      kept_(device_, entry_->operands().out_bytes()) {
  device_.synchronize();
}

Json EntryTimer::run_sample(const Json& request) {
  const SampleRequest wanted = sample_from_json(request.at("sample"));
  const Mode mode = mode_of(wanted.pace);
  const int copies = entry_->operands().copies();
  const int whole = timer_.calls_per_sample(mode, copies);
  const int calls = wanted.spot_check ? 1 + static_cast<int>(wanted.cut % whole) : whole;
  const int last_copy = (calls - 1) % copies;

  // What an entry sets up when it first meets an address must not become part of a graph.
  if (whole > 1 && !std::exchange(met_every_copy_, true)) {
    for (int copy = 0; copy < copies; ++copy) entry_->call(copy);
    device_.synchronize();
  }
  const Rehearsed ready = timer_.rehearse(mode, calls, [&](int call) { entry_->call(call % copies); });
  const Work& work = ready.work;
  entry_->poison();
  const auto keep_result = [&] { inspector_->enqueue_copy(kept_.data(), entry_->result(), kept_.bytes()); };

  double elapsed_us = 0;
  bool inputs_intact = true;
  if (wanted.spot_check) {
    timer_.time_after_flush(mode, [&] {
      entry_->refill(wanted, last_copy);
      work();
      keep_result();
    });
  } else {
    entry_->refill(wanted, last_copy);
    const std::string digest = inspector_->digest(entry_->input_spans(last_copy));
    elapsed_us =
        wanted.pace == Pace::kUntilIdle ? timer_.time_until_idle(work) : timer_.time_after_flush(mode, work);
    device_.synchronize();
    keep_result();
    inputs_intact = digest == inspector_->digest(entry_->input_spans(last_copy));
  }
  device_.synchronize();
  device_.copy(entry_->operands().output(), kept_.data(), kept_.bytes());

  const int64_t held_bytes = host_bytes_held() + entry_->device_bytes_held();
  Json reply = observed_json(entry_->observe(wanted.sampled));
  reply.update(Json{{"time_us", ready.per_call_us(elapsed_us)},
                    {"calls", calls},
                    {"inputs_intact", inputs_intact},
                    {"held_bytes", held_bytes}});
  return reply;
}

}  // namespace mla
