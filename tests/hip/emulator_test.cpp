// That the emulator and the self-test catch what they are for. The conformance suite covers the kernels.
#include "harness/emulator/machine.hpp"
#include "harness/emulator/workgroup.hpp"
#include "harness/probes/hip_arguments.hpp"
#include "kernels/hip/fused/arguments.hpp"
#include "kernels/hip/self_test/self_test.hpp"
#include "support/conformance.hpp"

namespace mla::hip {
const void* probes_image(int arch);
}

namespace mla::test {
namespace {

using hip::Form;
using hip::emulator::Instruction;
using hip::emulator::machine;

class Emulator : public testing::Test {
 protected:
  void SetUp() override {
    for (const hip::Target& target : hip::kTargets) {
      if (!hip::is_built(target)) GTEST_SKIP() << "this build has no gfx" << target.arch << " code";
      hip::self_test_faults(hip::kEmulatorIndex, target);  // while nothing is broken
    }
  }
  void TearDown() override { machine = {}; }

  std::string fault_of(const std::string& name, const Case& data, const ParamValues& pinned) const {
    const Operands operands(*device_, data);
    const Kernel& kernel = *find_kernel(built_in_kernels(), name);
    const Execution execution(
        kernel, kernel.propose(operands.config(), pinned, false).candidates.at(0).params, operands);
    const int removed = std::exchange(machine.removed_barrier, -1);  // The planner keeps its own.
    execution.plan();
    machine.removed_barrier = removed;
    execution.run();
    return judge(data.geometry, execution.observe(), data.expected, kExactGate).fault;
  }

  std::unique_ptr<Device> device_ = open_backend(std::string(kEmulatorBackend), 0);
};

TEST_F(Emulator, CatchesTheRemovalOfAnyBarrierOfTheAttentionKernel) {
  const Case data = make_case(random_values(default_geometry(), {200, 130}, 1));
  for (const std::string kernel : {"splitk_gfx942", "splitk_gfx950"}) {
    for (const int barrier : {0, 1, 2, 3}) {
      machine.removed_barrier = barrier;
      EXPECT_EQ(fault_of(kernel, data, splits_of(1)).empty(), barrier == 3)
          << kernel << " has three: " << barrier;
    }
  }
}

// One workgroup serves several sequences, so that the barrier between them counts too.
TEST_F(Emulator, CatchesTheRemovalOfAnyBarrierOfARing) {
  const std::vector kv_lens(device_->info().units + 1, 65);
  for (const auto& [rows, barriers] : {std::pair(16, 3), {64, 2}}) {
    const Case data = make_case(random_values(geometry_of(MLA_KV_BF16, 64, rows), kv_lens, 1));
    for (int barrier = 0; barrier <= barriers; ++barrier) {
      machine.removed_barrier = barrier;
      const ParamValues pinned{{"rows", rows}, {"stages", 2}, {"ctas_per_sm", 1}};
      EXPECT_EQ(fault_of("persistent_gfx950", data, pinned).empty(), barrier == barriers)
          << rows << " rows: " << barrier;
    }
  }
}

// A tile's last load is that of later pages, and a stale one would lead outside the cache. So there are none.
TEST_F(Emulator, CatchesAWaitThatLeavesADirectLoadPending) {
  const Case data = make_case(random_values(default_geometry(), {96}, 1));
  ParamValues pinned = splits_of(1);
  pinned["stages"] = 4;
  EXPECT_EQ(fault_of("splitk_gfx950", data, pinned), "");
  machine.late_loads = 2;
  EXPECT_NE(fault_of("splitk_gfx950", data, pinned), "");
}

TEST_F(Emulator, RefusesAnAddressThatLdsCannotServe) {
  using namespace hip::emulator;
  const auto read_at = [](size_t offset) {
    const auto body = [](const void* argument) {
      running.lds_bytes = 64;
      require_lds(running.lds + *static_cast<const size_t*>(argument), 8);
    };
    run_grid({body, sizeof offset}, &offset, 1);
  };
  EXPECT_NO_THROW(read_at(56));
  EXPECT_THROW(read_at(52), Error);
  EXPECT_THROW(read_at(64), Error);
}

TEST_F(Emulator, RefusesLanesThatDiverge) {
  using namespace hip::emulator;
  const auto run = [](void (*body)(const void*)) { run_grid({body, 0}, nullptr, 2); };
  EXPECT_THROW(run([](const void*) {
                 if (running.thread != 70) join_wave([](void* const*) {}, nullptr);
               }),
               Error);
  EXPECT_THROW(run([](const void*) { join_barrier(running.thread < 64 ? 1 : 2); }), Error);
  EXPECT_NO_THROW(run([](const void*) { join_barrier(1); }));
}

TEST_F(Emulator, TheSelfTestNamesTheFormsOfEachBrokenInstruction) {
  struct Fault {
    Instruction instruction;
    std::set<Form> on_gfx950;
    std::set<Form> on_gfx942 = on_gfx950;
  };
  for (const Fault& fault : std::vector<Fault>{
           {Instruction::kNone, {}},
           {Instruction::kMfmaBf16, {Form::kMfmaBf16}},
           {Instruction::kMfmaFp16, {Form::kMfmaFp16}},
           {Instruction::kMfmaFp8, {Form::kMfmaFp8}},
           {Instruction::kWideMfmaFp8, {Form::kWideMfmaFp8}, {}},
           {Instruction::kTransposeHalves, {Form::kTransposedHalves}, {}},
           {Instruction::kTransposeBytes, {Form::kTransposedBytes}, {}},
           {Instruction::kDirectLoad, {Form::kDirectLoad}, {}},
           {Instruction::kNarrowDirectLoad, {Form::kNarrowDirectLoad}, {}},
           {Instruction::kFromFp4, {Form::kFp4ToBf16}, {}},
           {Instruction::kFromFp8,
            {Form::kFp8ToBf16, Form::kFp8ToFp16},
            {Form::kFp8ToBf16, Form::kFp8ToFp16, Form::kFp4ToBf16}},
           {Instruction::kFromFp16, {Form::kFp16ToFloat}},
           {Instruction::kToBf16, {Form::kFloatToBf16}, {}},
           {Instruction::kToFp16, {Form::kFloatToFp16}, {Form::kFloatToFp16, Form::kFp8ToFp16}},
           {Instruction::kToFp8, {Form::kFloatToFp8}},
           {Instruction::kShuffle, {Form::kLaneExchange}}}) {
    machine.broken = fault.instruction;
    for (const hip::Target& target : hip::kTargets) {
      const hip::Faults faults = hip::run_self_test(hip::kEmulatorIndex, target);
      std::set<Form> failed;
      for (int form = 0; form < hip::kForms; ++form) {
        if (!faults.at(form).empty()) failed.insert(static_cast<Form>(form));
      }
      EXPECT_EQ(failed, target.arch == 950 ? fault.on_gfx950 : fault.on_gfx942)
          << "gfx" << target.arch << ", instruction " << static_cast<int>(fault.instruction);
    }
  }
}

// Each thread of the planner then has several sequences.
TEST_F(Emulator, PlansMoreSequencesThanAWorkgroupHasThreads) {
  std::vector<int32_t> kv_lens(300, 2);
  kv_lens[7] = 0;
  kv_lens[280] = 3000;
  const Case data = make_case(random_values(gqa_geometry(MLA_KV_BF16, 2, 1, 32), kv_lens, 2));
  EXPECT_EQ(fault_of("persistent_gfx950", data, {}), "");
}

TEST_F(Emulator, TheFloorKernelReadsEachWordOfEverySpanAndNoOther) {
  constexpr uint32_t kAlarm = 0x600DF00D;  // which the kernel answers
  std::vector<uint32_t> words(40000);
  uint32_t sink = 0;
  const std::array<int64_t, 3> starts{0, 20000, 30000};
  hip::ReadArguments reading{.starts = {words.data(), &words[starts[1]], &words[starts[2]]},
                             .ends = {4500, 4600, 6144},
                             .groups = 2,
                             .sink = &sink};
  hip::Module module(hip::probes_image);
  for (const auto& [index, inside] : {std::pair(0, true),
                                      {17999, true},
                                      {18000, false},
                                      {19999, false},
                                      {20000, true},
                                      {20399, true},
                                      {20400, false},
                                      {30000, true},
                                      {36175, true},
                                      {36176, false}}) {
    words[index] = kAlarm;
    reading.streaming = index % 2;
    module.launch({hip::kEmulatorIndex, 942}, "probe_read", reading.groups, reading, nullptr);
    EXPECT_EQ(std::exchange(sink, 0) != 0, inside) << index;
    words[index] = 0;
  }
}

TEST_F(Emulator, TheGatheringFloorReadsEachListedRowWithItsScalesAndNoOther) {
  constexpr uint32_t kAlarm = 0x600DF00D;
  constexpr int kPageWords = 2 * 584 / 4;
  std::vector<uint32_t> words(size_t{3} * kPageWords);
  std::vector<int32_t> slots(100, 0);  // more than the grid takes at once
  slots.back() = 3;
  uint32_t sink = 0;
  const mla_geometry geometry{.qk_dim = 512, .kv_format = MLA_KV_FP8_DSV4};
  const ListedCache cache{side_of_pages(geometry, words.data(), 2, int64_t{4} * kPageWords),
                          {.indices = slots.data(), .width = 100},
                          2};
  hip::Module module(hip::probes_image);
  const auto is_read = [&](int index, uint32_t planted) {
    const uint32_t before = std::exchange(words[index], planted);
    const hip::GatherArguments arguments{{{}, cache}, {.groups = 2, .streaming = index % 2, .sink = &sink}};
    module.launch({hip::kEmulatorIndex, 942}, "probe_gather", 2, arguments, nullptr);
    words[index] = before;
    return std::exchange(sink, 0) != 0;
  };
  for (const int index : {0, 143, kPageWords + 144, kPageWords + 287})
    EXPECT_TRUE(is_read(index, kAlarm)) << index;
  for (const int index : {144, kPageWords + 143, 2 * kPageWords})
    EXPECT_FALSE(is_read(index, kAlarm)) << index;

  words[kPageWords + 144] = kAlarm & ~0xFFU;  // Its last byte must come from the scales of slot 3.
  EXPECT_TRUE(is_read(kPageWords + 290, kAlarm & 0xFF));
  EXPECT_FALSE(is_read(kPageWords + 288, kAlarm & 0xFF));
}

TEST(XcdRemap, GivesEachXcdOneRunOfTheWork) {
  for (const int xcds : {1, 3, 8}) {
    for (const int groups : {1, 5, 8, 61, 304}) {
      int next = 0;
      for (int xcd = 0; xcd < xcds; ++xcd) {
        for (int group = xcd; group < groups; group += xcds)
          ASSERT_EQ(hip::remap_to_xcds(group, groups, Divisor::of(xcds)), next++);
      }
    }
  }
}

}  // namespace
}  // namespace mla::test
