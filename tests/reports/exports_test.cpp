// A table means the same in the database, in JSON, in the header and in the library.
#include <gtest/gtest.h>

#include "base/files.hpp"
#include "base/random.hpp"
#include "dispatch/router.hpp"
#include "dispatch/table_file.hpp"
#include "reports/exports.hpp"
#include "support/cases.hpp"
#include "support/temporary_folder.hpp"
#include "tuning/stored_fit.hpp"

namespace mla::test {
namespace {

const char* const kHostileLabel = "=1+1 \"; */ \\ ?\?/ \n#error é";

constexpr const char* kHeaderUser = R"(#include "routes.hpp"
#include <cstdio>
static_assert(mla_routes::lookup({}, 1, 256).match == mla_routes::Match::kMeasured);
int main() {
  std::printf("%.*s\n", static_cast<int>(mla_routes::kLabel.size()), mla_routes::kLabel.data());
  int fp8, batch, kv_len, q_len;
  for (long long total; std::scanf("%d %d %d %d %lld", &fp8, &batch, &kv_len, &q_len, &total) == 5;) {
    mla_routes::Geometry geometry;
    if (fp8) geometry.kv_format = "fp8";
    const auto found = mla_routes::lookup(geometry, batch, kv_len, q_len, total);
    std::printf("%d %d\n", static_cast<int>(found.match), found.route ? found.route->param("splits") : 0);
  }
})";

class Exports : public test::InTemporaryFolder {
 protected:
  const Series series_{kHostileLabel, describe_device(MLA_BACKEND_CPU, 0), Mode::kGraph};

  // A grid with holes, whose winners are seeded.
  RoutingTable tuned() const {
    Store store(folder_ / "routes.db", Store::Access::kWrite);
    const mla::Run run = store.begin_run(series_, "", 0);
    Random random(1);
    for (int point = 0; point < 2 * 2 * 3 * 5 * 4; ++point) {
      const Problem problem{.geometry = geometry_of(point % 2 == 0 ? MLA_KV_BF16 : MLA_KV_FP8),
                            .batch = 1 << (2 * (point / 12 % 5)),
                            .kv_len = 256 << (3 * (point / 60)),
                            .q_len = std::array{1, 2, 3}.at(point / 4 % 3),
                            .ragged = point / 2 % 2 == 1};
      if (point > 0 && random.below(5) == 0) continue;
      Findings findings;
      for (int trial = 0; trial < 6; ++trial) {
        findings.trials.push_back(
            {.candidate = {"splitk_cpu", {{"splits", 1 + trial / 2}, {"ctas", 0}, {"tile", 32}}},
             .round = trial % 2 * kLastRound,
             .samples_us = {1 + random.unit()}});
      }
      store.add(run, problem, Purpose::kShape, findings);
    }
    return refit(store, run).table;
  }
};

std::string answer_of(Match match, const Candidate* candidate) {
  return fmt::format("{} {}\n", static_cast<int>(match),
                     match == Match::kFallback ? 0 : candidate->params.at("splits"));
}

std::string answer_of(const Found& found) {
  return answer_of(found.match, found.route == nullptr ? nullptr : &found.route->candidate);
}

TEST_F(Exports, AllFormsGiveTheSameRoutes) {
  const RoutingTable fitted = tuned();
  const RoutingTable stored = *Store(folder_ / "routes.db", Store::Access::kRead).stored_routes(series_);
  const auto parsed = std::make_shared<const RoutingTable>(parse_table(table_text(stored), "test"));
  const std::array routers{Router(stored.origin().device, geometry_of(MLA_KV_BF16), {parsed}),
                           Router(stored.origin().device, geometry_of(MLA_KV_FP8), {parsed})};
  Random random(2);
  std::string questions;
  std::string answers = std::string(kHostileLabel) + '\n';
  std::map<Match, int> matches;
  for (int index = 0; index < 10000; ++index) {
    const bool on_grid = index % 4 == 0;
    mla_step step{on_grid ? 1 << (2 * random.below(5)) : random.log_uniform(1, 1000), 1 + random.below(8),
                  MLA_MAX_KV_LEN};
    if (index % 10 != 0)
      step.max_kv_len = on_grid ? 256 << (3 * random.below(4)) : random.log_uniform(1, 1e6);
    if (index % 3 != 0)
      step.total_kv_len = static_cast<int64_t>(random.unit() * step.batch * step.max_kv_len);
    const int fp8 = random.below(2);
    const mla_geometry geometry = geometry_of(fp8 == 1 ? MLA_KV_FP8 : MLA_KV_BF16);
    const std::string answer = answer_of(fitted.find(geometry, step));
    const Choice choice = routers.at(fp8).choose(step);
    ASSERT_EQ(answer_of(stored.find(geometry, step)), answer);
    ASSERT_EQ(answer_of(parsed->find(geometry, step)), answer);
    ASSERT_EQ(answer_of(choice.match, choice.candidate), answer);
    questions +=
        fmt::format("{} {} {} {} {}\n", fp8, step.batch, step.max_kv_len, step.q_len, step.total_kv_len);
    answers += answer;
    ++matches[choice.match];
  }
  for (const Match match : {Match::kMeasured, Match::kNearest, Match::kFallback})
    EXPECT_GT(matches[match], 300);

  replace_file(folder_ / "routes.hpp", table_header(stored));
  replace_file(folder_ / "user.cpp", kHeaderUser);
  replace_file(folder_ / "questions", questions);
  const std::string command = fmt::format(
      "cd '{}' && c++ -std=c++17 -Wall -Wextra -pedantic -Werror user.cpp && ./a.out < questions > answers",
      folder_.string());
  // NOLINTNEXTLINE(bugprone-command-processor): the header must be compiled as a user would.
  ASSERT_EQ(std::system(command.c_str()), 0);
  EXPECT_TRUE(read_file(folder_ / "answers", 1 << 20) == answers);
}

TEST_F(Exports, ATableThatLibmlaCouldNotLoadIsNotWritten) {
  Route route{default_geometry(), Spread::kUniform, 1, false, {1, 1}, {1, kUnbounded}};
  for (int32_t length = 1; length <= 1400000; ++length) route.measured.push_back({1, length});
  EXPECT_THROW(table_text({{.device = series_.device}, {route}}), Error);
}

// Whoever adds the trials will store the later fit.
TEST_F(Exports, AFitNeedsNoLockAndAStaleOneIsDropped) {
  const RoutingTable fitted = tuned();
  Store store(folder_ / "routes.db", Store::Access::kWrite);
  const mla::Run run = store.begin_run(series_, "", 1);
  const int64_t revision = store.revision(series_);
  store.add(run, {}, Purpose::kShape, {.trials = {{.status = Status::kCrashed}}});
  store.store_routes(run, {{.device = series_.device}, {}}, revision);
  Statement stored(store.connection(), "SELECT count(*) FROM regions");
  stored.step();
  EXPECT_EQ(stored.integer(0), fitted.routes().size());
}

TEST_F(Exports, DamagedTablesAreRefusedWithTheCause) {
  const RoutingTable table = tuned();
  const std::string text = table_text(table);
  const auto refusal = [](const std::string& damaged) -> std::string {
    try {
      parse_table(damaged, "routes.json");
    } catch (const Error& error) {
      return error.what();
    }
    return "accepted";
  };
  const auto with = [&](const std::string& from, const std::string& to) {
    return std::string(text).replace(text.find(from), from.size(), to);
  };
  for (const auto& [damaged, cause] : std::vector<std::pair<std::string, std::string>>{
           {text.substr(0, text.size() / 2), "cut short"},
           {with("\"tile\":32", "\"tile\":64"), "edited"},
           {with("\"version\": 1", "\"version\": 4"), "newer"},
           {with("\"batch_max\":2,", "\"batch_max\":200,"), "overlaps"},
           {with("\"q_len\":1,", "\"q_len\":1.5,"), "whole number"},
           {with("\"routes\"", "\"roads\""), "missing"},
           {"[]", "not a routing table"},
           {std::string(100000, '['), "nested"},
           {json_text(parse_json(text), 4), "accepted"}}) {
    EXPECT_NE(refusal(damaged).find(cause), std::string::npos) << refusal(damaged);
  }
  EXPECT_NE(table_csv(table).find("\r\n\"'=1+1 \"\"; */"), std::string::npos);
}

}  // namespace
}  // namespace mla::test
