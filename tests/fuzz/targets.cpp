// libFuzzer's targets, of which MLA_FUZZ_TARGET names one. Whatever the input, a parser must either refuse it
// as bad input, or give a result that the code behind it can use.
#include <sys/socket.h>

#include <cmath>
#include <fstream>
#include <sstream>

#include "dispatch/table_file.hpp"
#include "harness/inputs/case_file.hpp"
#include "harness/worker/channel.hpp"
#include "harness/worker/messages.hpp"
#include "workloads/models/model_config.hpp"
#include "workloads/shapes/suite.hpp"
#include "workloads/traces/trace.hpp"

namespace mla {
namespace {

void expect(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

// In the working folder, which holds the files that the seeds refer to.
std::string as_file(const std::string& content) {
  std::ofstream("input", std::ios::binary) << content;
  return "input";
}

void check_problem(const Problem& problem) {
  check_geometry_is_valid(problem.geometry);
  expect(problem.batch >= 1 && problem.q_len >= 1 && problem.kv_len >= problem.q_len, "an empty problem");
  expect(problem.sm_scale > 0 && std::isfinite(problem.sm_scale), "a scale that is no positive number");
  expect(problem_from_json(problem_json(problem)) == problem, "a problem that changes when it is stored");
  expect(problem.bytes() > 0, "a problem without bytes");
}

// Runs `use` on what `parse` gives. Only `parse` may refuse, and it must name the file.
template <typename Parse, typename Use>
void parse_and_use(Parse&& parse, Use&& use) {
  std::optional<decltype(parse())> result;
  try {
    result.emplace(parse());
  } catch (const Error& error) {
    if (error.status() != MLA_ERROR_INVALID_ARGUMENT || !std::string_view(error.what()).starts_with("input"))
      throw;
    return;
  }
  use(*result);
}

void fuzz_shapes(const std::string& input) {
  if (input.find_first_of("/\\") != std::string::npos) return;  // It could name any file on this machine.
  parse_and_use([&] { return read_suite(as_file(input)); },
                [](const Suite& suite) {
                  expect(!suite.tasks.empty() && suite.tasks.size() <= kMostProblems,
                         "too few or many problems");
                  check_problem(suite.tasks.front().problem);
                  check_problem(suite.tasks.back().problem);
                });
}

// An input that starts with '{' is a header, then a line end and data. That keeps the length right under
// mutation.
void fuzz_cases(const std::string& input) {
  constexpr size_t kDataBytes = 1024;
  std::string content = input;
  if (input.starts_with('{')) {
    const uint64_t length = std::min(input.find('\n'), input.size());
    content = std::string(reinterpret_cast<const char*>(&length), sizeof length) + content.erase(length, 1) +
              std::string(kDataBytes, '\0');
  }
  parse_and_use([&] { return read_case(as_file(content)); },
                [](const Case& data) {
                  const size_t rows = static_cast<size_t>(data.qo_indptr.back()) * data.geometry.heads;
                  const size_t results = is_indexer(data.geometry)
                                             ? data.expected.rankings.size() * data.geometry.heads
                                             : data.expected.lse.size();
                  expect(data.q.size() == rows * data.geometry.qk_dim && results == rows,
                         "tensors that do not fit the geometry");
                  expect(data.step().q_len <= MLA_MAX_Q_LEN, "too many new tokens");
                });
}

void check_table(const RoutingTable& table) {
  expect(parse_table(table_text(table), "input").routes() == table.routes(),
         "a table that changes when written");
  for (const Route& route : table.routes()) {
    for (const int32_t kv_len : {int32_t{MLA_ANY_LENGTH}, route.kv_len.min, route.kv_len.max}) {
      const int32_t batch = std::min(route.batch.max, kMaxBatch);
      const Route* found = table.find(route.geometry, {batch, route.q_len, kv_len, kv_len, kv_len}).route;
      expect(found == nullptr || (found->batch.min <= batch && batch <= found->batch.max),
             "a route out of range");
    }
  }
}

// The checksum turns nearly every mutation away, so the routes are also put into a table without it.
void fuzz_tables(const std::string& input) {
  parse_and_use([&] { return read_table(as_file(input)); }, check_table);
  std::optional<RoutingTable> table;
  catch_errors(
      [&] {
        const Json document = parse_json(input);
        std::vector<Route> routes;
        for (const Json& route : document.at("routes")) routes.push_back(route_from_json(route));
        table.emplace(TableOrigin{"", device_from_json(document.at("device"))}, std::move(routes));
      },
      [](const char* /*message*/) {});
  if (table) check_table(*table);
}

// JSON is sent as the message that it spells, and anything else as it is.
void fuzz_messages(const std::string& input) {
  std::array<int, 2> sockets{};
  expect(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()) == 0, "no sockets");
  Channel parent(sockets[0]);
  if (const Channel worker(sockets[1]); input.starts_with('{') && Json::accept(input)) {
    worker.send(Json::parse(input));
  } else {
    const uint64_t length = input.size();
    const std::string frame = std::string(reinterpret_cast<const char*>(&length), sizeof length) + input;
    send(sockets[1], frame.data(), frame.size(), MSG_NOSIGNAL);
  }
  const std::optional<Json> reply = parent.receive();
  if (!reply) return;
  const auto decodes = [&](auto&& decode) {
    const mla_status status = catch_errors([&] { decode(*reply); }, [](const char* /*message*/) {});
    expect(status != MLA_ERROR_OUT_OF_MEMORY, "a small reply that needs all memory");
  };
  decodes(observed_from_json);
  decodes(kernel_from_json);
  decodes(candidate_from_json);
  decodes(device_from_json);
}

void fuzz_traces(const std::string& input) {
  std::istringstream stream(input);
  parse_and_use(
      [&] { return read_trace(stream, "input"); },
      [](const Trace& trace) {
        expect(std::ranges::is_sorted(trace.requests, {}, &Request::arrival_s), "unsorted arrivals");
        for (const Request& request : trace.requests) {
          expect(request.arrival_s >= 0 && std::isfinite(request.arrival_s), "an impossible arrival");
          expect(request.prompt_tokens >= 0 && request.output_tokens >= 1, "impossible lengths");
          expect(request.first_block + request.block_count <= trace.blocks.size(), "lost blocks");
        }
      });
}

void fuzz_models(const std::string& input) {
  parse_and_use([&] { return parse_model_config(input, "input"); },
                [](const Stack& stack) {
                  expect(!stack.kinds.empty(), "a model without layers");
                  for (const LayerKind& kind : stack.kinds) check_problem(kind.problem(1, 1));
                });
}

}  // namespace
}  // namespace mla

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const std::map<std::string, void (*)(const std::string&)> targets{
      {"shapes", mla::fuzz_shapes},     {"cases", mla::fuzz_cases},   {"tables", mla::fuzz_tables},
      {"messages", mla::fuzz_messages}, {"traces", mla::fuzz_traces}, {"models", mla::fuzz_models}};
  static const char* const name = std::getenv("MLA_FUZZ_TARGET");
  targets.at(name == nullptr ? "" : name)({reinterpret_cast<const char*>(data), size});
  return 0;
}
