#include <filesystem>
#include <future>

#include "base/files.hpp"
#include "fixture.hpp"

namespace mla::api_test {
namespace {

Problem tuned() { return problem_of(MLA_KV_BF16, 2, 200); }

std::string foreign_table() {
  const DeviceDescription other{.info = {.backend = MLA_BACKEND_HIP, .units = 304}, .name = "Elsewhere"};
  return table_text_for(other, tuned(), {"splitk_other", {{"splits", 4}, {"tile", 32}}});
}

TEST(ApiTables, AnswerWithoutTheirDevice) {
  const auto path = std::filesystem::path(testing::TempDir()) / fmt::format("mla-api-{}.json", getpid());
  replace_file(path, foreign_table());
  const auto table = libmla::Table::load(path);
  std::filesystem::remove(path);

  const mla_route route = table.find(tuned().geometry, tuned().step());
  EXPECT_STREQ(route.kernel, "splitk_other");
  EXPECT_EQ(route.match, MLA_MATCH_MEASURED);
  EXPECT_EQ(libmla::params_of(route), (ParamValues{{"splits", 4}, {"tile", 32}}));
  const char* name = nullptr;
  int32_t value = 0;
  EXPECT_TRUE(rejected(mla_route_param(&route, 2, &name, &value), "no parameter 2"));
  EXPECT_EQ(table.find(tuned().geometry, {.batch = 3, .q_len = 2, .max_kv_len = 300}).match,
            MLA_MATCH_NEAREST);

  for (const mla_route& miss : {table.find(tuned().geometry, {.batch = 1, .q_len = 8}),
                                table.find(problem_of(MLA_KV_FP8, 1, 1).geometry, tuned().step())}) {
    EXPECT_EQ(miss.kernel, nullptr);
    EXPECT_EQ(miss.match, MLA_MATCH_FALLBACK);
  }
}

TEST(ApiTables, DamageIsAnErrorAndGivesNoTable) {
  mla_table* table = nullptr;
  std::string text = foreign_table();
  EXPECT_TRUE(rejected(mla_table_parse(text.data(), text.size() / 2, &table), "cut short"));
  text.replace(text.find("\"splits\":4"), 10, "\"splits\":5");
  EXPECT_TRUE(rejected(mla_table_parse(text.data(), text.size(), &table), "edited"));
  EXPECT_TRUE(rejected(mla_table_load("no/such/table.json", &table), "no/such/table.json"));
  EXPECT_TRUE(rejected(mla_table_load(nullptr, &table), "path is NULL"));
  EXPECT_EQ(table, nullptr);
}

TEST(ApiErrors, BelongToTheirThread) {
  mla_table* table = nullptr;
  const mla_status status = mla_table_load(nullptr, &table);
  std::async(std::launch::async, [] { mla_table_parse("", 0, nullptr); }).wait();
  EXPECT_TRUE(rejected(status, "path is NULL"));
}

TEST(ApiOptions, OfALaterReleaseWorkUnlessTheyAskForMore) {
  struct {
    mla_attention_options known;
    int64_t added;
  } later{};
  const mla_geometry geometry = default_geometry();
  mla_attention* attention = nullptr;
  const auto create = [&] { return mla_attention_create(&geometry, &later.known, &attention); };
  EXPECT_TRUE(rejected(create(), "struct_size is 0"));
  later = {{.struct_size = sizeof later}, 1};
  EXPECT_TRUE(failed_with(create(), MLA_ERROR_UNSUPPORTED, "later release"));
  later = {{.struct_size = sizeof later, .flags = 4}, 0};
  EXPECT_TRUE(rejected(create(), "flags 0x4"));
  later = {{.struct_size = sizeof later, .device_index = 99}, 0};
  EXPECT_TRUE(failed_with(create(), MLA_ERROR_DEVICE, "no cpu device 99"));
  EXPECT_EQ(attention, nullptr);
  later = {{.struct_size = sizeof later}, 0};
  EXPECT_EQ(create(), MLA_OK);
  mla_attention_destroy(attention);
}

TEST(ApiFields, ThatThisReleaseLacksAreRefused) {
  const mla_attention_options options{.struct_size = sizeof options};
  mla_attention* attention = nullptr;
  mla_geometry geometry = default_geometry();
  geometry.spare[3] = 1;
  EXPECT_TRUE(failed_with(mla_attention_create(&geometry, &options, &attention), MLA_ERROR_UNSUPPORTED,
                          "geometry sets"));

  const libmla::Attention plain(default_geometry());
  mla_step step{.batch = 1, .q_len = 1, .kv_capacity = 1};
  mla_step_plan plan;
  ASSERT_EQ(mla_choose(plain.get(), &step, &plan), MLA_OK);
  const mla_workspace workspace{};
  const int32_t zero = 0;
  const mla_sequences sequences{.kv_lens = &zero, .page_ids = &zero, .table_width = 1};
  const mla_tensors later_tensors{.spare = {1}};
  EXPECT_TRUE(failed_with(mla_run(&plan, &sequences, &later_tensors, &workspace, nullptr),
                          MLA_ERROR_UNSUPPORTED, "tensors sets"));
  const mla_sequences later_sequences{.spare = {1}};
  EXPECT_TRUE(failed_with(mla_run(&plan, &later_sequences, nullptr, &workspace, nullptr),
                          MLA_ERROR_UNSUPPORTED, "sequences sets"));
  step.spare[0] = 1;
  EXPECT_TRUE(failed_with(mla_choose(plain.get(), &step, &plan), MLA_ERROR_UNSUPPORTED, "step sets"));
}

class Routing : public OnBackend {
 protected:
  std::string own_table() const {
    return table_text_for(device().description(), tuned(), candidates_for(device(), tuned()).front());
  }

  // A miss gives the right result and its reason, or in strict mode an error with that reason.
  void expect_miss(const std::string& text, const Problem& problem, const std::string& words,
                   mla_mode mode = MLA_MODE_ANY) {
    const auto table = libmla::Table::parse(text);
    libmla::Options options{.backend = GetParam(), .table = &table, .mode = mode};
    const libmla::Attention lenient(problem.geometry, options);
    const Operands operands = generated(device(), problem);
    const mla_step step = problem.step();
    const Workspace workspace(device(), lenient.worst_workspace(step));
    const auto plan = lenient.plan(step, operands.sequences(), workspace.get(), stream());
    plan.run(operands.tensors(), stream());
    EXPECT_EQ(fault_of(operands, expected_for(problem)), "");
    EXPECT_EQ(plan.route().match, MLA_MATCH_FALLBACK);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, words, plan.route().reason);

    options.flags = MLA_STRICT;
    const libmla::Attention strict(problem.geometry, options);
    const mla_workspace memory = workspace.get();
    mla_step_plan refused;
    EXPECT_TRUE(failed_with(mla_plan(strict.get(), &step, &operands.sequences(), &memory, stream(), &refused),
                            MLA_ERROR_NO_ROUTE, words));
  }
};
MLA_ON_EVERY_BACKEND(Routing);

TEST_P(Routing, ATableOfAnotherDeviceMisses) { expect_miss(foreign_table(), tuned(), "another device"); }

TEST_P(Routing, ARemovedKernelMisses) {
  expect_miss(table_text_for(device().description(), tuned(), {"retired", {}}), tuned(), "no such kernel");
}

TEST_P(Routing, AnUncoveredShapeMisses) {
  expect_miss(own_table(), problem_of(MLA_KV_BF16, 2, 200, 3), "no route near this q_len");
  const Route near{tuned().geometry,
                   Spread::kUniform,
                   1,
                   false,
                   {1, kUnbounded},
                   {1, kUnbounded},
                   candidates_for(device(), tuned()).front(),
                   {{2, 200}}};
  expect_miss(table_text({{.device = device().description()}, {near}}), problem_of(MLA_KV_BF16, 2, 401),
              "batch and length");
  expect_miss(own_table(), problem_of(fp8(), 2, 200), "no routes for");
}

TEST_P(Routing, ATableOfAnotherModeMisses) { expect_miss(own_table(), tuned(), "mode graph", MLA_MODE_COLD); }

TEST_P(Routing, TheWorstWorkspaceCoversEveryStep) {
  for (const Candidate& candidate : candidates_for(device(), tuned())) {
    const auto table = libmla::Table::parse(table_text_for(device().description(), tuned(), candidate));
    const auto attention = attention_on(device(), tuned().geometry, &table);
    const mla_workspace_size worst =
        attention.worst_workspace({.batch = 200, .q_len = 4, .kv_capacity = 9000});
    Random random(kSeed);
    for (int round = 0; round < 500; ++round) {
      const mla_step step{random.log_uniform(1, 200), 1 + random.below(4), random.log_uniform(1, 9000),
                          random.below(20000)};
      const mla_workspace_size needed = attention.choose(step).workspace;
      ASSERT_LE(needed.state_bytes, worst.state_bytes) << candidate.text();
      ASSERT_LE(needed.scratch_bytes, worst.scratch_bytes) << candidate.text();
    }
  }
}

}  // namespace
}  // namespace mla::api_test
