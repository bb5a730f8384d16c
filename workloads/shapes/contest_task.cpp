#include "workloads/shapes/contest_task.hpp"

namespace mla {

bool is_contest_task(const YamlValue& file) {
  if (!file.is_map()) return false;
  const Fields fields = file.fields();
  return !fields.contains("workloads") && (fields.contains("benchmarks") || fields.contains("tests"));
}

Fields contest_workload(const YamlValue& item) {
  const std::map<std::string, std::string> names{
      {"batchsize", "batch"}, {"qseqlen", "q_len"}, {"kvseqlen", "kv_len"}};
  Fields fields{{"kv_format", item.standing_for("[bf16, fp8, mxfp4]")}};
  for (const auto& [key, value] : item.fields()) {
    if (key == "seed") continue;
    if (!names.contains(key))
      value.refuse("unknown key '{}'{}", value.key(),
                   suggestion(key, {"batchsize", "qseqlen", "kvseqlen", "seed"}));
    fields.emplace(names.at(key), value);
  }
  if (!fields.contains("batch") || !fields.contains("kv_len"))
    item.refuse(
        "a contest shape needs batchsize and kvseqlen, as in {{batchsize: 4, qseqlen: 1, kvseqlen: 1024}}");
  return fields;
}

}  // namespace mla
