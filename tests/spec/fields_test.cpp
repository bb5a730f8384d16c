// Every row of the table reaches keys, titles, JSON and features, so a new one needs no test of its own.
#include "spec/fields.hpp"

#include <gtest/gtest.h>

#include "spec/features.hpp"
#include "spec/problem_names.hpp"
#include "spec/spelling.hpp"

namespace mla {
namespace {

// Valid, with room to change each field.
Problem gqa_problem() {
  Problem problem{.batch = 2, .kv_len = 64};
  problem.geometry.op = MLA_OP_GQA;
  return problem;
}

// Some fields are valid only beside others.
Problem problem_for(const Field& field) {
  Problem problem = gqa_problem();
  mla_geometry& geometry = problem.geometry;
  const std::string_view name = field.name;
  if (name == "topk" || name == "compress") geometry.op = MLA_OP_MLA;
  if (name == "compress") geometry.window = 8;
  if (name == "head_scales") geometry.kv_format = MLA_KV_FP8;
  if (name == "cp_rank" || name == "cp_interleave") geometry.cp_size = 4;
  if (name.starts_with("index_")) {
    geometry.kv_heads = 2;
    geometry.index_block = 4;
    geometry.topk = 16;
  }
  return problem;
}

Problem with_other(const Field& field) {
  Problem problem = problem_for(field);
  const double value = field.get(problem);
  field.set(problem, !field.values.empty() || field.is_switch ? 1 - value : value == 0 ? 3 : 2 * value);
  return problem;
}

TEST(Fields, TheyFillTheGeometry) {
  EXPECT_EQ(geometry_fields().size() * sizeof(int32_t), offsetof(mla_geometry, spare));
  EXPECT_EQ(sizeof(mla_geometry), 128) << "a new field takes spare room";
}

TEST(Fields, TheTensorsKeepTheirLayout) {
  EXPECT_EQ(sizeof(mla_tensors), 408) << "a new member takes spare room";
  EXPECT_EQ(offsetof(mla_tensors, rows), 212);
}

TEST(Fields, EachTellsProblemsApartAndSurvivesJson) {
  for (const Field& field : all_fields()) {
    if (!field.is_number()) continue;
    SCOPED_TRACE(field.name);
    const Problem plain = problem_for(field);
    const Problem other = with_other(field);
    EXPECT_NE(other, plain);
    EXPECT_NE(problem_json(other), problem_json(plain));
    EXPECT_NE(problem_title(other), problem_title(plain));
    EXPECT_NE(problem_path(other), problem_path(plain));
    EXPECT_EQ(sort_key(other.geometry) != sort_key(plain.geometry), field.in_geometry());
    EXPECT_EQ(problem_from_json(parse_json(json_text(problem_json(other)))), other);
    EXPECT_EQ(field.parse(plain_text(field.to_json(field.get(other)))), field.get(other));
    EXPECT_THROW(field.check(-1), Error);
    for (const std::string& synonym : words_in(field.synonyms)) EXPECT_EQ(canonical_key(synonym), field.name);
  }
}

TEST(Fields, StoredKeysAreThoseOfTheFirstRelease) {
  EXPECT_EQ(
      json_text(problem_json({.sm_scale = 0.5})),
      R"({"op":"mla","heads":16,"kv_heads":1,"qk_dim":576,"v_dim":512,"q_dtype":"bf16","kv_format":"bf16",)"
      R"("page_size":64,"window":0,"soft_cap":0.0,"precision":"exact","sm_scale":0.5,"lengths":"uniform",)"
      R"("batch":1,"kv_len":1,"q_len":1})");
  EXPECT_EQ(problem_json({}, Detail::kAll).size(), all_fields().size());
}

TEST(Features, AnOptionGoesOnlyToKernelsThatNameIt) {
  const Features plain("gqa bf16 q_bf16");
  EXPECT_EQ(plain.refusal(gqa_problem().geometry), std::nullopt);
  for (const Field& field : geometry_fields()) {
    if (field.role != Field::Role::kOption) continue;
    const mla_geometry geometry = with_other(field).geometry;
    std::string others = "mla gqa bf16 fp8 q_bf16 ";
    for (const Field& other : geometry_fields()) {
      if (other.role == Field::Role::kOption && &other != &field)
        others += fmt::format("{} ", other.member_name());
    }
    EXPECT_EQ(Features(others).refusal(geometry), fmt::format("does not support {}", field.member_name()));
    EXPECT_EQ(Features(others + field.member_name()).refusal(geometry), std::nullopt);
  }
  EXPECT_EQ(plain.refusal(with_other(field_named("kv_format")).geometry), "does not support fp16");
  EXPECT_EQ(plain.refusal(with_other(field_named("q_dtype")).geometry), "does not support q_fp16");
  EXPECT_THROW(Features("gqa widnow"), Error);
}

}  // namespace
}  // namespace mla
