// Inputs, workspaces and tables for calling the C API.
#pragma once

#include "dispatch/table_file.hpp"
#include "harness/inputs/operands.hpp"
#include "kernels/catalog.hpp"
#include "mla/mla.hpp"

namespace mla::api_test {

inline constexpr uint64_t kSeed = 7;

inline Problem problem_of(mla_kv_format format, int batch, int kv_len, int q_len = 1, bool ragged = false) {
  Problem problem{.batch = batch, .kv_len = kv_len, .q_len = q_len, .ragged = ragged};
  problem.geometry.kv_format = format;
  return problem;
}

inline Problem gqa_problem(mla_kv_format format, int batch, int kv_len, int q_len = 1) {
  Problem problem = problem_of(format, batch, kv_len, q_len);
  mla_geometry& geometry = problem.geometry;
  geometry.op = MLA_OP_GQA;
  geometry.heads = 6;
  geometry.kv_heads = 2;
  geometry.qk_dim = geometry.v_dim = 128;
  geometry.q_dtype = format_of(format).default_q_dtype;
  problem.sm_scale = 0.1;
  return problem;
}

inline Operands generated(Device& device, const Problem& problem, int copies = 1) {
  Operands operands(device, problem, copies);
  operands.generate(*make_probes(device), problem, kSeed);
  return operands;
}

inline mla_step without_hints(const mla_step& step) {
  return {.batch = step.batch, .q_len = step.q_len, .kv_capacity = step.kv_capacity};
}

struct Workspace {
  GuardedBuffer state;
  GuardedBuffer scratch;

  Workspace(Device& device, mla_workspace_size size)
      : state(device, size.state_bytes), scratch(device, size.scratch_bytes) {}

  mla_workspace get() const { return {state.data(), state.bytes(), scratch.data(), scratch.bytes()}; }
};

inline libmla::Attention attention_on(const Device& device, const mla_geometry& geometry,
                                      const libmla::Table* table = nullptr, uint32_t flags = 0) {
  return libmla::Attention(
      geometry, {.backend = static_cast<mla_backend>(device.info().backend), .table = table, .flags = flags});
}

// The likeliest candidate of each kernel that computes the problem.
inline std::vector<Candidate> candidates_for(const Device& device, const Problem& problem) {
  std::vector<Candidate> candidates;
  for (const Kernel& kernel : built_in_kernels()) {
    if (kernel.unavailable(device.info())) continue;
    const auto offers =
        kernel.propose({device.info(), problem.geometry, problem.step()}, {}, false).candidates;
    if (!offers.empty()) candidates.push_back(offers.front());
  }
  return candidates;
}

// It sends every step near the problem's q_len to one candidate.
inline std::string table_text_for(const DeviceDescription& device, const Problem& problem,
                                  const Candidate& candidate) {
  const Range all{1, kUnbounded};
  const std::vector<Point> measured{
      {1, 1}, {problem.batch, problem.kv_len}, {MLA_MAX_KV_LEN, MLA_MAX_KV_LEN}};
  return table_text(
      {{.label = "test", .device = device},
       {{problem.geometry, Spread::kUniform, problem.q_len, false, all, all, candidate, measured},
        {problem.geometry, Spread::kRagged, problem.q_len, false, all, all, candidate, measured},
        {problem.geometry, Spread::kRagged, problem.q_len, true, all, all, candidate, measured}}});
}

inline libmla::Attention routed_to(const Candidate& candidate, const Device& device, const Problem& problem) {
  const auto table = libmla::Table::parse(table_text_for(device.description(), problem, candidate));
  return attention_on(device, problem.geometry, &table, MLA_STRICT);
}

}  // namespace mla::api_test
