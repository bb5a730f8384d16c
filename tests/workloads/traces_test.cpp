#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <sstream>

#include "base/random.hpp"
#include "workloads/traces/step_lengths.hpp"

namespace mla {
namespace {

Trace trace_of(const std::string& text, const TraceFormat& format = {}, size_t most = SIZE_MAX) {
  std::istringstream input(text);
  return read_trace(input, "log", format, most);
}

std::string refusal_of(const std::string& text, const TraceFormat& format = {}) {
  try {
    trace_of(text, format);
  } catch (const Error& error) {
    return error.status() == MLA_ERROR_INVALID_ARGUMENT ? error.what() : "another status";
  }
  return "accepted";
}

// Every spelling below is of these three.
void expect_the_three_requests(const std::string& text, const TraceFormat& format = {}) {
  SCOPED_TRACE(text.substr(0, 300));
  const std::vector<Request> wanted{{0, 374, 44}, {1.5, 1024, 9}, {86402.25, 8192, 55}};
  const std::vector<Request> requests = trace_of(text, format).requests;
  ASSERT_EQ(requests.size(), wanted.size());
  for (size_t index = 0; index < wanted.size(); ++index) {
    EXPECT_NEAR(requests[index].arrival_s, wanted[index].arrival_s, 1e-5);
    EXPECT_EQ(requests[index].prompt_tokens, wanted[index].prompt_tokens);
    EXPECT_EQ(requests[index].output_tokens, wanted[index].output_tokens);
  }
}

constexpr const char* kHeader = "TIMESTAMP,ContextTokens,GeneratedTokens\n";

std::string azure(const std::string& first = "2023-11-12 18:15:46.0000000",
                  const std::string& second = "2023-11-12 18:15:47.5000000",
                  const std::string& third = "2023-11-13 18:15:48.2500000") {
  return kHeader + first + ",374,44\n" + second + ",1024,9\n" + third + ",8192,55\n";
}

std::string replaced(std::string text, const std::string& old, const std::string& fresh) {
  for (size_t at = text.find(old); at != std::string::npos; at = text.find(old, at + fresh.size()))
    text.replace(at, old.size(), fresh);
  return text;
}

std::string utf16(const std::string& ascii, bool big_endian) {
  std::string bytes = big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char letter : ascii) bytes += big_endian ? std::string{'\0', letter} : std::string{letter, '\0'};
  return bytes;
}

TEST(Traces, ReadsThePublicFormats) {
  expect_the_three_requests(azure());
  expect_the_three_requests(R"({"timestamp": 0, "input_length": 374, "output_length": 44, "hash_ids": [0]}
{"timestamp": 1500, "input_length": 1024, "output_length": 9, "hash_ids": [0, 1]}
{"timestamp": 86402250, "input_length": 8192, "output_length": 55, "hash_ids": []})");
  const std::string burst =
      "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n5,ChatGPT,374,44,418,API log\n"
      "6,GPT-4,80,0,80,API log\n6.5,GPT-4,1024,9,1033,API log\n86407.25,GPT-4,8192,55,8247,API log\n";
  expect_the_three_requests(burst);
  EXPECT_EQ(trace_of(burst).failed, 1);
}

TEST(Traces, OnlyAWordOfTheNameGivesTheUnit) {
  const auto named = [](const std::string& name, const std::string& text) {
    expect_the_three_requests(replaced(text, "TIMESTAMP", name), {.columns = {name}});
  };
  for (const char* name : {"ts", "timestamps", "arrivals", "start_ts", "sessions", "items"})
    named(name, azure("1700000000000", "1700000001500", "1700086402250"));
  for (const char* name : {"t_msec", "sentMs", "SENDTIMEMS", "elapsedmilliseconds"})
    named(name, azure("0", "1500", "86402250"));
  for (const char* name : {"time (µs)", "t_micros"}) named(name, azure("0", "1500000", "86402250000"));
  named("t_minutes", azure("0", "0.025", "1440.0375"));
  named("Time (s)", azure("0", "1.5", "86402.25"));
}

// Three requests with Mooncake's keys, and an id for each block of `block` tokens.
std::string with_blocks(const std::array<const char*, 3>& times, int block, const std::string& more = "") {
  const std::array<std::array<int, 2>, 3> lengths{{{374, 44}, {1024, 9}, {8192, 55}}};
  std::string text;
  for (size_t row = 0; row < times.size(); ++row) {
    const auto [prompt, output] = lengths.at(row);
    text += fmt::format(R"({{{}"timestamp": {}, "input_length": {}, "output_length": {}, "hash_ids": [{}]}})"
                        "\n",
                        more, times.at(row), prompt, output,
                        fmt::join(std::vector((prompt + block - 1) / block, 7), ","));
  }
  return text;
}

TEST(Traces, TellsBailianFromMooncakeOrAsks) {
  const std::array seconds{"0.0", "1.5", "86402.25"};
  const std::string bailian = with_blocks(seconds, 16, R"("chat_id": 1, "parent_chat_id": -1, )");
  expect_the_three_requests(bailian);
  EXPECT_EQ(trace_of(bailian).block_tokens, 16);
  expect_the_three_requests(with_blocks({"1700000000", "1700000001.5", "1700086402.25"}, 16));
  for (const std::string& text : {with_blocks(seconds, 512), with_blocks({"0", "2", "5"}, 16)})
    EXPECT_NE(refusal_of(text).find("give --time-unit"), std::string::npos);
  for (const int block : {1, 16, 48, 512, 1024})
    EXPECT_EQ(trace_of(with_blocks(seconds, block), {.time_unit = TimeUnit::kS}).block_tokens, block);
  const std::string whole_blocks_only = "ts,input_len,output_len,hash_ids\n0,70,1,1 2 3 4\n1,47,1,1 2\n";
  EXPECT_EQ(trace_of(whole_blocks_only).block_tokens, 16);
}

TEST(Traces, ReadsColumnsThatTheUserNames) {
  const TraceFormat format{.columns = {"when", "size.in", "size.out"}, .time_unit = TimeUnit::kMs};
  expect_the_three_requests(
      "Size Out,When,Size In,input_length\n44,10,374,1\n9,1510,1024,1\n55,86402260,8192,1", format);
  expect_the_three_requests(R"({"when": 10, "size": {"in": 374, "out": 44}, "turns": [{"when": 3}]}
{"WHEN": "1510", "size": {"in": "1,024", "out": 9.0}}
{"size": {"in": "8K", "out": 55}, "when": 8.640226e7})",
                            format);
}

TEST(Traces, ReadsFilesAsPeopleSaveThem) {
  const std::string semicolons = replaced(azure(), ",", ";");
  const std::string long_note = "# " + std::string(200000, 'x') + "\r\n";
  for (const std::string& text :
       {"\xEF\xBB\xBF" + azure(),
        utf16(long_note + replaced(azure(), "\n", "\r\n"), false),
        utf16(azure(), true),
        utf16(azure(), false).substr(2),
        "Caf\xE9\n" + azure(),
        replaced(azure(), "\n", "\r"),
        semicolons,
        replaced(semicolons, ".", ","),
        replaced(azure(), ",", "\t"),
        replaced(azure(), ",", " , "),
        "sep=;\nMy report;;\n;;\n" + semicolons + ";;\n",
        replaced(azure(), "\n", ",\n\n"),
        replaced(azure(), "1024", "\"1,024\""),
        replaced(semicolons, "1024",
                 "1\xC2\xA0"
                 "024,0"),
        replaced(azure(), "8192", "8_192"),
        replaced(replaced(azure(), "\n", ",\"a, \"\"b\"\"\n\n#c\"\n"), "Tokens,\"a, \"\"b\"\"\n\n#c\"",
                 "Tokens,Text"),
        replaced(azure(), kHeader, "arrival time,Prompt_Tokens,\"completion_tokens\"\n"),
        replaced(azure("10", "1510", "86402260"), "TIMESTAMP", "Time (ms)"),
        azure("1700000000000", "1700000001500", "1700086402250"),
        replaced(replaced(azure("0", "1.5", "86402.25"), ",", ";"), ".", ",")}) {
    expect_the_three_requests(text);
  }
}

TEST(Traces, OnlyAQuoteThatStartsACellJoinsLines) {
  expect_the_three_requests(
      "note,ts,input_len,output_len,more\n19\" rack,0,374,44,C:\\\n \"two,\nlines\",1.5,1024,9,3.5\" disk\n"
      "\"\"\"\",86402.25,8192,55,\"a\n\"\"b\"\"\n\"\n");
}

TEST(Traces, ReadsACharacterThatTwoChunksShare) {
  const std::string smile{'\x3D', '\xD8', '\0', '\xDE'};
  std::string text = utf16("# ", false);
  for (int count = 0; count < 40000; ++count) text += smile;
  expect_the_three_requests(text + utf16("\n" + azure(), false).substr(2));
}

TEST(Traces, ReadsOtherSpellingsOfDates) {
  for (const std::string& text :
       {azure("2023-11-12T18:15:46Z", "2023-11-12T23:45:47.5+05:30", "2023-11-13t13:15:48.25-0500"),
        azure("2023/11/12 18:15:46", "2023/11/12 18:15:47.5 UTC", "2023/11/13 18:15:48.25"),
        azure("11.11.2023 18:15:46", "11.11.2023 18:15:47.5", "12.11.2023 18:15:48.25"),
        azure("12/11/2023 18:15:46", "12/11/2023 18:15:47.5", "13/11/2023 18:15:48.25"),
        azure("11/12/2023 6:15:46 PM", "11/12/2023 6:15:47.5 PM", "11/13/2023 6:15:48.25 pm"),
        azure("31-12-23 23:00 gmt-01", "1/1/24 0:00:01.5", "02/Jan/2024:01:00:02.25 +0100"),
        azure("2023-11-12", "2023-11-12 00:00:01.5", "Nov 13 2023 12:00:02.25AM"),
        azure("31 Dec 2023 00:00", "\"December 31, 2023 12:00:01.5 AM\"", "1-Jan-24 0:00:02.25")}) {
    expect_the_three_requests(text);
  }
  const std::string open = azure("2/1/2024 0:00", "2/1/2024 0:00:01.5", "2/2/2024 0:00:02.25");
  EXPECT_TRUE(
      refusal_of(open).starts_with("log:4: '2/2/2024 0:00:02.25' could have the day or the month first"));
  expect_the_three_requests(open, {.date_order = DateOrder::kMonthFirst});
}

TEST(Traces, RefusalsNameTheLineAndTheCause) {
  const std::string row = "{\"ts\": 1, \"input_len\": 2, \"output_len\": 3}\n";
  const std::vector<std::array<std::string, 3>> cases{
      {"", "log:1: ", "empty"},
      {kHeader, "log:1: ", "no request"},
      {"Title\n\nwhen,in,out\n1,2,3\n", "log:3: ", "unknown columns 'when', 'in', 'out'"},
      {"input_length,output_length\n1,2\n", "log:1: ", "arrival time"},
      {"ts,input_len,prompt_len,output_len\n", "log:1: ", "both 'input_len' and 'prompt_len'"},
      {replaced(azure(), "1024", "many"), "log:3: ", "ContextTokens: 'many'"},
      {replaced(azure(), "1024", "-4"), "log:3: ", "use 0 to"},
      {replaced(azure(), "1024", "10.5"), "log:3: ", "whole number"},
      {replaced(azure(), "1024", "010"), "log:3: ", "octal"},
      {replaced(azure(), "1024", "1.024"), "log:3: ", "thousands point"},
      {replaced(azure(), "1024", "1,024"), "log:3: ", "4 cells and the header 3"},
      {replaced(azure(), "1024,9", "1024"), "log:3: ", "GeneratedTokens has no value"},
      {replaced(azure(), "1024", "\"1024"), "log:3: ", "never closed"},
      {azure() + "Total,9590,108\n", "log:5: ", "TIMESTAMP is 'Total'"},
      {azure("#N/A"), "log:2: ", "TIMESTAMP is '#N/A'"},
      {azure("2023-02-30 10:00"), "log:2: ", "no day of the calendar"},
      {azure("2023-02-03 10:75"), "log:2: ", "TIMESTAMP is '2023-02-03 10:75'"},
      {azure("2023-02-03 10:15.5"), "log:2: ", "as a date like"},
      {azure("Dec 31 10:15:46"), "log:2: ", "as a date like"},
      {azure("2023-02-03 13:15 PM"), "log:2: ", "as a date like"},
      {azure("2023-02-03 10:15 CET"), "log:2: ", "as a date like"},
      {azure("13/1/2024 0:00", "1/14/2024 0:00"), "log:3: ", "with the day first"},
      {azure("200000000000", "200000000001", "200000000002"), "log:2: ", "give --time-unit"},
      {azure("nan", "1", "2"), "log:2: ", "TIMESTAMP is 'nan'"},
      {azure("45242.76", "45242.77", "45243.76"), "log:2: ", "spreadsheet's date"},
      {replaced(azure("0", "1.500", "2.000"), ",", ";"), "log:3: ", "decimals or thousands"},
      {row + replaced(row, "\n", row), "log:2: ", "not valid JSON"},
      {row + "{\"ts\": 2,\n", "log:2: ", "not valid JSON"},
      {row + "{\"ts\": 2, \"input_len\": 2}\n", "log:2: ", "output_len has no value"},
      {row + replaced(row, "}", ", \"priority\": 4}"), "log:2: ", "use 0 to 3"},
      {row + R"({"ts": NaN, "input_len": 2, "output_len": 2})", "log:2: ", "ts is 'NaN'"},
      {"[" + row, "log:1: ", "JSON Lines"},
      {"{\"a\": " + std::string(100000, '['), "log:1: ", "32 levels"},
      {kHeader + std::string(17 << 20, '1'), "log:2: ", "limit of 16 MiB"},
      {utf16(azure(), false) + "x", "log:", "UTF-16"}};
  for (const auto& [text, place, cause] : cases) {
    const std::string message = refusal_of(text);
    EXPECT_TRUE(message.starts_with(place) && message.find(cause) != std::string::npos)
        << message << "\nis not " << place << cause;
  }
}

TEST(Traces, PassesOverPythonsNonFiniteNumbersInOtherFields) {
  const Trace trace = trace_of(
      R"({"text": "\\\" NaN \\", "ttft": NaN, "ts": 0, "logprobs": [-Infinity], "input_len": 7, "output_len": 3})");
  ASSERT_EQ(trace.requests.size(), 1U);
  EXPECT_EQ(trace.requests[0].prompt_tokens, 7);
}

TEST(Traces, TakesTheEarliestOfUnsortedRowsWithTheirBlocks) {
  std::vector<int> times(500);
  std::iota(times.begin(), times.end(), 0);
  Random(1).shuffle(times);
  std::string text;
  for (const int time : times) {
    text += fmt::format(R"({{"ts": {0}, "input_len": {0}, "output_len": 1, "hash_ids": [{1}, 7]}})"
                        "\n",
                        time, time % 2);
  }
  const Trace trace = trace_of(text, {}, 20);
  ASSERT_EQ(trace.requests.size(), 20U);
  for (int index = 0; index < 20; ++index) {
    const Request& request = trace.requests[index];
    EXPECT_EQ(request.prompt_tokens, index);
    // The second id is always 7, but it is one block only after the same first one.
    EXPECT_EQ(trace.blocks_of(request)[1] == trace.blocks_of(trace.requests[0])[1], index % 2 == 0);
  }
}

TEST(Traces, BlockIdsMeanTheSameInEverySpelling) {
  const std::string row = R"({"ts": 0, "input_len": 9, "output_len": 1, "hash_ids": [0, 14]})";
  const std::vector<uint64_t> blocks = trace_of(row).blocks;
  EXPECT_EQ(blocks.size(), 2U);
  EXPECT_EQ(trace_of("// a note\n" + replaced(row, "[0, 14]", R"([0.0, "14"])")).blocks, blocks);
  EXPECT_EQ(trace_of("ts,input_len,output_len,hash_ids\n0,9,1,\"[0, 14]\"").blocks, blocks);
}

TEST(Traces, DrawsLengthsByTheStepsSpentAtThem) {
  std::istringstream input("input_length,output_length\n100,10\n5000,90\n70000,0\n");
  const StepLengths lengths(input, "log", {});
  std::vector<int32_t> drawn = lengths.draw(100, 1);
  EXPECT_EQ(drawn, lengths.draw(100, 1));
  std::vector<int32_t> steps(100);
  std::iota(steps.begin(), steps.begin() + 10, 101);
  std::iota(steps.begin() + 10, steps.end(), 5001);
  EXPECT_TRUE(std::ranges::is_permutation(drawn, steps));
}

}  // namespace
}  // namespace mla
