#include "kernels/cpu/quantise/quantise.hpp"

#include "dispatch/api/boundary.hpp"
#include "dispatch/api/checks.hpp"
#include "kernels/cuda/common/quantise.hpp"
#include "kernels/formats/format.hpp"
#include "kernels/hip/families.hpp"
#include "spec/names.hpp"

using namespace mla;
using namespace mla::api;

namespace {

constexpr int64_t kMostRows = int64_t{1} << 40;

template <typename Args>
void check_source(const Args& args, const char* count_name, int64_t count) {
  if (!kBackends.has(args.backend)) reject("backend has the unknown value {}", args.backend);
  if (args.source_dtype != MLA_DTYPE_BF16 && args.source_dtype != MLA_DTYPE_FP16)
    reject("source_dtype is {}; use bf16 or fp16", args.source_dtype);
  check_range(count_name, count, 0, kMostRows);
  check_range("slot_count", args.slot_count, args.slot_mapping == nullptr ? count : 0, kMostRows);
  if (count > 0 && args.slot_mapping != nullptr)
    check_index_pointer("slot_mapping", args.slot_mapping, args.slot_type);
}

void check_packed_kinds(const mla_quantise_args& args) {
  const char* name = format_of(args.kv_format).name;
  const Packing packing = packing_of(args.kv_format);
  if (args.dim != packing.dim) reject("dim is {}; a row of {} has {} values", args.dim, name, packing.dim);
  if (args.find_scale != 0 && (args.find_scale != MLA_UNROUNDED_SCALES || args.kv_format == MLA_KV_FP8_DSV4))
    reject("find_scale is {}; {} finds its own scales, and only those in fp32 can be unrounded",
           args.find_scale, name);
  check_range("page_size", args.page_size, packing.plane_bytes > 0 ? 1 : 0, MLA_MAX_KV_LEN);
}

void check_kinds(const mla_quantise_args& args) {
  check_source(args, "rows", args.rows);
  if (format_of(args.kv_format).scaling == Scaling::kPacked) return check_packed_kinds(args);
  if (args.kv_format != MLA_KV_FP8 && args.kv_format != MLA_KV_FP8_FNUZ && args.kv_format != MLA_KV_MXFP4)
    reject(
        "kv_format is {}; mla_quantise writes fp8, fp8_fnuz, mxfp4 and the packed formats, and mla_append "
        "int4_fp8",
        args.kv_format);
  if (args.kv_format == MLA_KV_MXFP4 && args.find_scale != 0)
    reject("find_scale is set, but mxfp4 has no scale for the whole tensor");
  if (args.dim < kBlock || args.dim % kBlock != 0)
    reject("dim is {}; use a multiple of {}", args.dim, kBlock);
  check_range("page_size", args.page_size, 0, MLA_MAX_KV_LEN);
}

void check_memory(const mla_quantise_args& args) {
  const Format format = format_of(args.kv_format);
  if (format.scaling == Scaling::kPerTensor) check_pointer("scale", args.scale, sizeof(float));
  if (format.scaling == Scaling::kPerTensor && args.find_scale != 0)
    check_pointer("scratch", args.scratch, kVectorBytes);
  if (args.rows == 0) return;

  check_rows("source", args.source, int64_t{2} * args.dim, kVectorBytes,
             {"source_stride_bytes", args.source_stride_bytes, args.rows});
  const int64_t page_size = args.page_size > 0 ? args.page_size : std::max<int64_t>(args.slot_count, 1);
  const auto check_slots = [&](const char* name, const mla_slots& slots, int64_t bytes, int64_t alignment) {
    check_rows(name, slots.data, bytes, alignment,
               {"token_stride_bytes", slots.token_stride_bytes, page_size},
               {"page_stride_bytes", slots.page_stride_bytes, ceil_div(args.slot_count, page_size)});
  };
  check_slots("codes", args.codes, row_format(args.kv_format, Side::kKey, args.dim).bytes(), kVectorBytes);
  check_scale_plane("codes", args.kv_format,
                    {args.codes.data, args.codes.page_stride_bytes, args.codes.token_stride_bytes}, page_size,
                    ceil_div(args.slot_count, page_size));
  if (format.scaling == Scaling::kPerBlock)
    check_slots("block_scales", args.block_scales, format.row_scale_bytes(args.dim), 1);
}

void enqueue(const mla_quantise_args& args, void* stream) {
  if (args.backend == MLA_BACKEND_CPU) return cpu::quantise_rows(args);
  if (args.backend == MLA_BACKEND_HIP) return hip::enqueue_quantise(args, stream);
#ifdef MLA_WITH_CUDA
  if (args.backend == MLA_BACKEND_CUDA) return gpu_quantise::enqueue_rows(args, stream);
#endif
  fail(MLA_ERROR_DEVICE, "this build has no {} backend", kBackends.of(args.backend));
}

void check_append(const mla_append_args& args) {
  check_source(args, "tokens", args.tokens);
  if (args.kv_format != MLA_KV_INT4_FP8 && format_of(args.kv_format).scaling != Scaling::kPerTensor)
    reject("kv_format is {}; mla_append writes int4_fp8, fp8 and fp8_fnuz", args.kv_format);
  check_range("kv_heads", args.kv_heads, 1, kMaxHeads);
  const mla_geometry geometry{.op = MLA_OP_GQA,
                              .heads = args.kv_heads,
                              .kv_heads = args.kv_heads,
                              .qk_dim = args.qk_dim,
                              .v_dim = args.v_dim,
                              .kv_format = args.kv_format,
                              .page_size = args.page_size};
  check_geometry_is_valid(geometry);
  if (args.tokens == 0) return;
  check_heads("new_k", args.new_k, args.tokens, args.kv_heads, args.qk_dim);
  check_heads("new_v", args.new_v, args.tokens, args.kv_heads, args.v_dim);
  check_cache(geometry, {.k = args.k, .v = args.v, .k_scale = args.k_scale, .v_scale = args.v_scale},
              ceil_div<int64_t>(args.slot_count, args.page_size));
}

void enqueue(const mla_append_args& args, void* stream) {
  if (args.backend == MLA_BACKEND_CPU) return cpu::append_tokens(args);
  if (args.backend == MLA_BACKEND_HIP) return hip::enqueue_append(args, stream);
#ifdef MLA_WITH_CUDA
  if (args.backend == MLA_BACKEND_CUDA) return gpu_quantise::enqueue_append(args, stream);
#endif
  fail(MLA_ERROR_DEVICE, "this build has no {} backend", kBackends.of(args.backend));
}

}  // namespace

mla_status mla_quantise(const mla_quantise_args* args, void* stream) {
  return guarded([&] {
    const auto job =
        read_versioned(args, "args", offsetof(mla_quantise_args, block_scales) + sizeof(mla_slots));
    check_kinds(job);
    check_memory(job);
    on_device(job.backend, job.device_index, [&] { enqueue(job, stream); });
  });
}

mla_status mla_append(const mla_append_args* args, void* stream) {
  return guarded([&] {
    const auto job = read_versioned(args, "args", offsetof(mla_append_args, v_scale) + sizeof(mla_pages));
    check_append(job);
    on_device(job.backend, job.device_index, [&] { enqueue(job, stream); });
  });
}
