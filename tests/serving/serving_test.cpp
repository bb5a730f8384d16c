#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "serving/page_pool.hpp"
#include "serving/replay/layer_cache.hpp"
#include "serving/replay/step_timer.hpp"

namespace mla::serving {
namespace {

SchedulerOptions with_parts(unsigned bits) {
  SchedulerOptions options;
  for (size_t part = 0; part < options.parts.size(); ++part) options.parts.at(part) = (bits >> part & 1) != 0;
  return options;
}

SchedulerOptions only(std::initializer_list<Part> parts) {
  unsigned bits = 0;
  for (const Part part : parts) bits |= 1U << static_cast<unsigned>(part);
  return with_parts(bits);
}

using Order = std::vector<uint32_t>;

Order admitted(Scheduler& scheduler, double now_s, size_t room) {
  Order order;
  scheduler.admit(now_s, room, [&](uint32_t id) {
    order.push_back(id);
    return true;
  });
  return order;
}

// One place at a time, as in a full batch.
Order order_of(const SchedulerOptions& options, const std::vector<Ticket>& tickets) {
  Scheduler scheduler(options);
  for (const Ticket& ticket : tickets) scheduler.submit(ticket);
  Order order;
  while (scheduler.waiting() > 0) order.push_back(admitted(scheduler, 100, 1).at(0));
  return order;
}

TEST(Scheduler, HigherPriorityGoesFirstUnlessTheLowerHasAged) {
  const std::vector<Ticket> tickets{{0, 0, 0}, {1, 1, 1}, {2, 1.5, 3}, {3, 2.5, 1}, {4, 7, 3}};
  EXPECT_EQ(order_of(SchedulerOptions::fifo(), tickets), (Order{0, 1, 2, 3, 4}));
  EXPECT_EQ(order_of(only({Part::kPriorities}), tickets), (Order{2, 4, 1, 3, 0}));
  EXPECT_EQ(order_of(only({Part::kPriorities, Part::kAgeing}), tickets), (Order{2, 1, 0, 3, 4}));
}

TEST(Scheduler, GroupsBySharedBlocksAndLengthForABoundedTurn) {
  const std::vector<uint64_t> a{1, 2, 3};
  const std::vector<uint64_t> like_a{1, 2, 4};
  const std::vector<uint64_t> b{1, 5};
  const std::vector<Ticket> tickets{{0, 0, 0, 1500, a},      {1, 0, 0, 1500, b}, {2, 0, 0, 9000, a},
                                    {3, 0, 0, 1800, like_a}, {4, 0, 0, 1100, b}, {5, 0, 0, 1500, a}};
  SchedulerOptions options = only({Part::kGrouping});
  EXPECT_EQ(order_of(options, tickets), (Order{0, 3, 5, 1, 4, 2}));
  options.group_size = 2;
  EXPECT_EQ(order_of(options, tickets), (Order{0, 3, 1, 4, 2, 5}));
}

TEST(Scheduler, AGroupGivesWayToAHigherPriority) {
  Scheduler scheduler(SchedulerOptions::kv_aware());
  for (const uint32_t id : {0, 1}) scheduler.submit({id, 0, 0, 100});
  EXPECT_EQ(admitted(scheduler, 0, 1), Order{0});
  scheduler.submit({2, 0, 1, 5000});
  EXPECT_EQ(admitted(scheduler, 0, 2), (Order{2, 1}));
}

TEST(Scheduler, TheWindowHoldsArrivalsAndFollowsTheQueuesDepth) {
  Scheduler scheduler(only({Part::kWindow}));
  const double longest_s = scheduler.window_s();
  scheduler.submit({0, 1});
  EXPECT_EQ(admitted(scheduler, 1 + longest_s / 2, 8), Order{});
  EXPECT_EQ(admitted(scheduler, scheduler.ready_at_s(), 8), Order{0});
  for (uint32_t id = 1; id <= 8; ++id) scheduler.submit({id, 2});
  EXPECT_EQ(admitted(scheduler, 2, 8).size(), 8U);
  const double shrunk_s = scheduler.window_s();
  EXPECT_LT(shrunk_s, longest_s);
  scheduler.submit({9, 3});
  EXPECT_EQ(admitted(scheduler, 4, 8), Order{9});
  EXPECT_GT(scheduler.window_s(), shrunk_s);
}

TEST(Scheduler, HotnessHalvesEachHalfLife) {
  const std::vector<uint64_t> early{10, 11};
  const std::vector<uint64_t> late{20};
  HotBlocks blocks(1);
  for (const double start_s : {0.0, 255.0, 5000.0}) {  // The later ones cross a change of epoch.
    for (int use = 0; use < 8; ++use) blocks.use(early, start_s);
    for (int use = 0; use < 3; ++use) blocks.use(late, start_s + 2);
    const std::vector<HotBlock> hottest = blocks.hottest(start_s + 2);
    ASSERT_EQ(hottest.size(), 3U);
    EXPECT_EQ(hottest[0].key, 20U);
    EXPECT_NEAR(hottest[0].uses, 3, 1e-9);
    EXPECT_EQ(hottest[2].key, 11U);
    EXPECT_NEAR(hottest[2].uses, 2, 1e-9);
    EXPECT_TRUE(blocks.hottest(start_s + 4).empty());
  }
}

// Urgent requests of one group arrive faster than any are served, for ever.
TEST(Scheduler, OnlyAgeingSavesALowPriorityFromAFlood) {
  const auto wait_s = [](const SchedulerOptions& options) {
    Scheduler scheduler(options);
    scheduler.submit({0, 0, 0, 9000});
    for (uint32_t tick = 1; tick < 1000; ++tick) {
      for (int copy = 0; copy < 2; ++copy) scheduler.submit({tick, 0.1 * tick, 3, 100});
      if (admitted(scheduler, 0.1 * tick, 1) == Order{0}) return 0.1 * tick;
    }
    return HUGE_VAL;
  };
  SchedulerOptions options = SchedulerOptions::kv_aware();
  EXPECT_NEAR(wait_s(options), 2 * 3 * options.ageing_s, 0.3);
  options.switch_off(Part::kAgeing);
  EXPECT_EQ(wait_s(options), HUGE_VAL);
}

TEST(PagePool, KeepsIdlePrefixesUntilTheirSpaceIsNeeded) {
  const std::vector<uint64_t> keys{7, 8};
  PagePool pool(4);
  const auto first = pool.acquire(keys, 3).value();
  const auto second = pool.acquire(keys, 3).value();
  EXPECT_EQ(second.blank, std::vector<int32_t>{2});
  EXPECT_FALSE(pool.acquire(keys, 3));
  pool.release(first.pages);
  EXPECT_EQ(pool.held_pages(), 3);
  pool.release(second.pages);
  EXPECT_THROW(pool.release(second.pages), Error);
  pool.release(pool.acquire({}, 3).value().pages);  // It evicts the prefix's end, and not its start.
  EXPECT_EQ(pool.acquire(keys, 2).value().blank, std::vector<int32_t>{1});
}

// Bursts of requests whose prompts branch off from one another.
Traffic random_traffic(Random& random) {
  Traffic traffic{{}, 1 + random.below(9), 1 + random.below(20)};
  double now_s = 0;
  for (int count = 1 + random.below(120); count > 0; --count) {
    now_s += random.below(4) == 0 ? random.unit() : 0;
    Request& request = traffic.trace.requests.emplace_back(
        Request{now_s, random.log_uniform(1, 300) - 1, random.log_uniform(1, 30),
                static_cast<uint32_t>(traffic.trace.blocks.size())});
    request.block_count = random.below(6);
    request.priority = random.below(kPriorities);
    uint64_t key = 0;
    for (uint32_t block = 0; block < request.block_count; ++block)
      traffic.trace.blocks.push_back(key = mix(key + 1, random.below(2)));
  }
  return traffic;
}

// Keeps what each page was last written with, and checks at every step that each sequence finds its own.
class Auditor final : public Decoder {
 public:
  Auditor(const Traffic& traffic, const EngineOptions& options)
      : tokens(traffic.trace.requests.size()),
        traffic_(traffic),
        options_(options),
        contents_(options.cache_pages) {}

  void write(const Running& sequence, std::span<const int32_t> positions) override {
    order.push_back(sequence.request);
    for (const int32_t position : positions)
      contents_.at(sequence.pages.at(position)) = content(sequence, position);
  }

  double attend_s(const Batch& batch) override {
    EXPECT_LE(std::ssize(batch.sequences), options_.max_batch);
    std::set<int32_t> held;
    for (const Running& sequence : batch.sequences) {
      EXPECT_EQ(sequence.kv_len,
                traffic_.trace.requests[sequence.request].prompt_tokens + ++tokens[sequence.request]);
      EXPECT_GE(std::ssize(sequence.pages) * traffic_.page_size, sequence.kv_len);
      for (int32_t position = 0; position < std::ssize(sequence.pages); ++position)
        lost_pages += contents_[sequence.pages[position]] == content(sequence, position) ? 0 : 1;
      held.insert(sequence.pages.begin(), sequence.pages.end());
    }
    for (const int32_t page : batch.hot_pages) EXPECT_TRUE(held.contains(page));
    hints += batch.hot_pages.size();
    peak_pages = std::max(peak_pages, held.size());
    return 0.01;
  }

  Order order;
  std::vector<int32_t> tokens;
  int lost_pages = 0;
  size_t hints = 0;
  size_t peak_pages = 0;

 private:
  // From its last token: one of a listed block of the prompt, or else the request's own.
  uint64_t content(const Running& sequence, int32_t position) const {
    const Request& request = traffic_.trace.requests[sequence.request];
    const int64_t token = (position + 1) * traffic_.page_size - 1;
    const int64_t block = token / traffic_.block_tokens;
    const bool listed = token < request.prompt_tokens && block < request.block_count;
    return mix(listed ? traffic_.trace.blocks_of(request)[block] : sequence.request, token);
  }

  const Traffic& traffic_;
  const EngineOptions& options_;
  std::vector<uint64_t> contents_;
};

// Those who come more than the greatest head start later pass a request only within an earlier one's turn.
void expect_bounded_overtaking(const Traffic& traffic, const SchedulerOptions& options, const Order& order) {
  if (options.has(Part::kPriorities) && !options.has(Part::kAgeing)) return;
  const double head_start_s = options.has(Part::kPriorities) ? 3 * options.ageing_s : 0;
  const int followers = options.has(Part::kGrouping) ? options.group_size - 1 : 0;
  const auto arrival_s = [&](uint32_t id) { return traffic.trace.requests[id].arrival_s; };
  for (auto own = order.begin(); own != order.end(); ++own) {
    const auto late = std::count_if(
        order.begin(), own, [&](uint32_t id) { return arrival_s(id) > arrival_s(*own) + head_start_s; });
    EXPECT_LE(late, (own - order.begin() - late) * followers);
  }
}

TEST(Engine, ServesEachRequestOnceAndLosesNoPage) {
  int64_t rejected = 0;
  int64_t reused = 0;
  size_t hints = 0;
  for (unsigned seed = 0; seed < 192 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Traffic traffic = random_traffic(random);
    EngineOptions options{with_parts(seed), random.log_uniform(8, 600), 1 + random.below(16)};
    options.scheduler.ageing_s = 0.2;
    options.scheduler.group_size = 3;
    Auditor auditor(traffic, options);
    const Service service = serve(traffic, options, auditor);

    for (uint32_t id = 0; id < traffic.trace.requests.size(); ++id) {
      const Request& request = traffic.trace.requests[id];
      const bool fits =
          request.prompt_tokens + request.output_tokens <= options.cache_pages * traffic.page_size;
      EXPECT_EQ(std::ranges::count(auditor.order, id), fits ? 1 : 0);
      EXPECT_EQ(auditor.tokens[id], fits ? request.output_tokens : 0);
      EXPECT_EQ(service.admitted_s[id] >= request.arrival_s, fits);
      const double decode_s = request.output_tokens * (0.01 + options.step_cost_s);
      EXPECT_EQ(std::abs(service.finished_s[id] - service.admitted_s[id] - decode_s) < 1e-9, fits);
      rejected += fits ? 0 : 1;
    }
    EXPECT_EQ(auditor.lost_pages, 0);
    EXPECT_EQ(static_cast<size_t>(service.peak_pages), auditor.peak_pages);  // A leak would set them apart.
    expect_bounded_overtaking(traffic, options.scheduler, auditor.order);
    reused += service.reused_tokens;
    hints += auditor.hints;
  }
  EXPECT_GT(rejected, 0);
  EXPECT_GT(reused, 0);
  EXPECT_GT(hints, 0U);
}

TEST(LayerCache, TheReferenceCatchesAWrongPageAndAnUnwrittenRow) {
  const std::unique_ptr<Device> device = open_device(MLA_BACKEND_CPU, 0);
  const std::unique_ptr<Probes> probes = make_probes(*device);
  LayerKind kind;
  kind.geometry.qk_dim = kind.geometry.v_dim = 64;
  kind.geometry.page_size = 16;
  const Traffic traffic{{{{0, 40, 1}, {0, 40, 1}}}, 16};
  LayerCache cache(*device, *probes, traffic, kind, {.cache_pages = 6, .max_batch = 3}, 2);
  Batch batch{{{0, 41, {4, 0, 1}}, {1, 41, {2, 3, 5}}}};
  for (const Running& sequence : batch.sequences) cache.write(sequence, std::vector{0, 1, 2});

  StepTimer timer(*device, *probes);
  TablePolicy policy(*device, kind.geometry, nullptr);
  const auto fault_after = [&](const Batch& run) {
    timer.load(run);
    cache.poison_outputs();
    timer.time(policy.choose(run.step()), cache, 2, std::vector{0, 1, 4});
    return cache.verify(batch, {0}).fault;
  };
  EXPECT_EQ(fault_after(batch), "");
  EXPECT_NE(fault_after({{batch.sequences[0]}}).find("unwritten"), std::string::npos);
  EXPECT_NE(fault_after({{{0, 41, {4, 3, 1}}, batch.sequences[1]}}).find("relative error"),
            std::string::npos);
}

}  // namespace
}  // namespace mla::serving
