#include "dispatch/api/checks.hpp"

#include <array>
#include <cmath>

#include "dispatch/list_bounds.hpp"
#include "kernels/common/token_lists.hpp"
#include "spec/names.hpp"
#include "spec/sparsity.hpp"

namespace mla::api {
namespace {

constexpr int64_t kStrideLimitBytes = int64_t{1} << 40;  // TMA's

void check_stride(const char* name, Axis axis, int64_t least_bytes, int64_t alignment) {
  if ((axis.stride_bytes & (alignment - 1)) != 0 || axis.stride_bytes < 0 ||
      axis.stride_bytes >= kStrideLimitBytes) {
    reject("{}: {} is {}; use a multiple of {} from 0 to 2^40", name, axis.stride_name, axis.stride_bytes,
           alignment);
  }
  if (axis.count > 1 && axis.stride_bytes < least_bytes) {
    reject("{}: {} is {}, so rows overlap; use at least {} bytes", name, axis.stride_name, axis.stride_bytes,
           least_bytes);
  }
}

void check_part(const char* name, const void* data, size_t bytes, size_t needed, int64_t alignment) {
  if (bytes < needed) {
    reject("{} has {} bytes and this step needs {}; size it with mla_worst_workspace", name, bytes, needed);
  }
  if (needed > 0) check_pointer(name, data, alignment);
}

// Only the device knows how many tokens qo_indptr holds, or how many pages there are. Two show an overlap.
int64_t known_tokens(const mla_config& config, const mla_sequences& sequences) {
  const int64_t most = int64_t{config.step.batch} * config.step.q_len;
  return sequences.qo_indptr == nullptr ? most : std::min<int64_t>(most, 2);
}

// A list of no pages has no address. The host can read the lengths only on the CPU.
void check_without_pages(const mla_config& config, const mla_sequences& sequences) {
  if (config.device.backend != MLA_BACKEND_CPU) return;
  for (int index = 0; index < config.step.batch; ++index) {
    const int length = read_sequence(sequences, config.geometry.page_size, config.step.q_len, index).kv_len;
    if (stored_rows(config.geometry, length) > 0)
      reject("page_ids is NULL, and sequence {} has {} tokens", index, length);
  }
}

void check_listed_cache(const mla_config& config, const mla_tensors& tensors, int index) {
  const mla_geometry& geometry = config.geometry;
  struct Spellings {
    const char *cache, *scale, *indices, *lens, *width, *slot_count;
  };
  const Spellings names =
      index == 0
          ? Spellings{"k", "k_scale", "lists.indices", "lists.lens", "lists.width", "lists.slot_count"}
          : Spellings{"k2", "k2_scale", "lists2.indices", "lists2.lens", "lists2.width", "lists2.slot_count"};
  if (index == 1) check_range("page_size2", tensors.page_size2, 1, MLA_MAX_KV_LEN);
  const ListedCache cache = ListedCache::of(geometry, tensors, index);
  const auto& [indices, lens, stride_bytes, width, slot_count] = cache.lists;
  const int64_t tokens = int64_t{config.step.batch} * config.step.q_len;
  check_range(names.width, width, 0, MLA_MAX_KV_LEN / 2);
  check_range(names.slot_count, slot_count, 0, INT32_MAX);
  if (lens != nullptr) check_pointer(names.lens, lens, 4);
  if (width > 0) {
    check_pointer(names.indices, indices, 4);
    // Tokens may share one list.
    check_stride(names.indices, {"token_stride_bytes", stride_bytes, stride_bytes == 0 ? 1 : tokens},
                 int64_t{4} * width, 4);
  }
  if (slot_count > 0) {
    const auto& [format, codes, scales] = cache.side;
    const auto pages = ceil_div<int64_t>(slot_count, cache.page_size);
    check_rows(names.cache, codes.data, format.bytes(), kVectorBytes,
               {"token_stride_bytes", codes.token_stride_bytes, cache.page_size},
               {"page_stride_bytes", codes.page_stride_bytes, pages});
    check_scale_plane(names.cache, geometry.kv_format, codes, cache.page_size, pages);
    if (format.scaling == Scaling::kPerTensor) check_pointer(names.scale, scales.data, sizeof(float));
  }
  if (config.device.backend == MLA_BACKEND_CPU)
    check_list_bounds(cache.lists, tokens, names.indices, names.lens);
}

void check_block_lists(const mla_config& config, const mla_sequences& sequences, const mla_tensors& tensors) {
  const mla_geometry& geometry = config.geometry;
  const mla_lists& lists = tensors.lists;
  if (lists.lens != nullptr) reject("lists.lens is set; end a list of blocks with -1 instead");
  check_range("lists.width", lists.width, 1, MLA_MAX_KV_LEN / MLA_MAX_Q_LEN / geometry.index_block);
  check_rows("lists.indices", lists.indices, int64_t{4} * lists.width, 4,
             {"token_stride_bytes", lists.token_stride_bytes,
              lists.token_stride_bytes == 0 ? 1 : known_tokens(config, sequences)},
             {"list_stride_bytes", tensors.list_stride_bytes, geometry.index_lists});
}

void check_indexer_tensors(const mla_geometry& geometry, const mla_tensors& tensors) {
  check_pointer("weights", tensors.weights, sizeof(float));
  if (tensors.positions == nullptr && tensors.slots == nullptr) reject("positions and slots are both NULL");
  if (tensors.positions != nullptr) check_pointer("positions", tensors.positions, 4);
  if (tensors.slots != nullptr) check_pointer("slots", tensors.slots, 4);
  if (tensors.q_scale != nullptr) reject("q_scale is set; fold the scale of an indexer's Q into its weights");
  check_rows("k", tensors.k.data, geometry.qk_dim, kVectorBytes,
             {"token_stride_bytes", tensors.k.token_stride_bytes, geometry.page_size},
             {"page_stride_bytes", tensors.k.page_stride_bytes, tensors.k.page_stride_bytes == 0 ? 1 : 2});
  check_scale_plane("k", geometry.kv_format, tensors.k, geometry.page_size,
                    tensors.k.page_stride_bytes == 0 ? 1 : 2);
}

// What the geometry does not announce would be ignored in silence.
void check_announced(const mla_geometry& geometry, const mla_tensors& tensors) {
  if (geometry.sinks != 0) check_pointer("sinks", tensors.sinks, sizeof(float));
  if (geometry.sinks == 0 && tensors.sinks != nullptr)
    reject("sinks is set, but the geometry has none; set its `sinks` too");
  if (!is_indexer(geometry) &&
      (tensors.weights != nullptr || tensors.positions != nullptr || tensors.slots != nullptr))
    reject("weights, positions or slots is set, but the op is not indexer");
  if (geometry.q_dtype != MLA_DTYPE_FP8 && tensors.q_scale != nullptr)
    reject("q_scale is set, but the geometry's q_dtype is not fp8");
  if (!has_lists(geometry) && tensors.lists.indices != nullptr)
    reject("lists is set, but the geometry is dense; set its `topk`");
  if (is_sparse(geometry) && tensors.lists.indices == nullptr && tensors.lists.slot_count == 0 &&
      tensors.k.data != nullptr)
    reject("lists is not set; a layer with topk, compress or a packed cache reads token lists");
  if (cache_count(geometry) == 1 && (tensors.k2.data != nullptr || tensors.lists2.indices != nullptr))
    reject("k2 or lists2 is set, but the geometry has one cache; set its `compress`");
}

}  // namespace

void check_pointer(const char* name, const void* pointer, int64_t alignment) {
  if (pointer == nullptr) reject("{} is NULL", name);
  if ((reinterpret_cast<uintptr_t>(pointer) & (alignment - 1)) != 0)
    reject("{} is at {}; align it to {} bytes", name, pointer, alignment);
}

void check_index_pointer(const char* name, const void* pointer, int32_t type) {
  if (type != MLA_INDEX_INT32 && type != MLA_INDEX_INT64)
    reject("{} has the unknown index type {}", name, type);
  check_pointer(name, pointer, type == MLA_INDEX_INT64 ? 8 : 4);
}

void check_rows(const char* name, const void* data, int64_t row_bytes, int64_t alignment, Axis first,
                Axis second, Axis third) {
  check_pointer(name, data, alignment);
  std::array axes{first, second, third};
  std::ranges::sort(axes, {}, &Axis::stride_bytes);
  int64_t inner_bytes = row_bytes;
  for (const Axis& axis : axes) {
    check_stride(name, axis, inner_bytes, alignment);
    int64_t span_bytes = 0;
    if (__builtin_mul_overflow(std::max<int64_t>(axis.count - 1, 0), axis.stride_bytes, &span_bytes))
      span_bytes = kStrideLimitBytes;
    inner_bytes += std::min(span_bytes, kStrideLimitBytes);
  }
}

void check_heads(const char* name, const mla_rows& rows, int64_t tokens, int heads, int64_t dim,
                 int value_bytes) {
  check_rows(name, rows.data, value_bytes * dim, kVectorBytes,
             {"head_stride_bytes", rows.head_stride_bytes, heads},
             {"token_stride_bytes", rows.token_stride_bytes, tokens});
}

void check_scale_plane(const char* name, int kv_format, const mla_pages& rows, int64_t page_size,
                       int64_t pages) {
  const Packing packing = packing_of(kv_format);
  if (format_of(kv_format).scaling != Scaling::kPacked || packing.plane_bytes == 0) return;
  if (page_size > 1 && rows.token_stride_bytes != packing.row_bytes) {
    reject("{}: token_stride_bytes is {}; {} has rows of {} bytes, with their scales after the page's last",
           name, rows.token_stride_bytes, format_of(kv_format).name, packing.row_bytes);
  }
  check_stride(name, {"page_stride_bytes", rows.page_stride_bytes, pages},
               page_size * (packing.row_bytes + packing.plane_bytes), kVectorBytes);
}

void check_cache(const mla_geometry& geometry, const mla_tensors& tensors, int64_t pages) {
  const auto check_pages = [&](const char* name, const mla_pages& rows, int64_t bytes, int64_t alignment) {
    check_rows(
        name, rows.data, bytes, alignment,
        {"token_stride_bytes", rows.token_stride_bytes, geometry.page_size},
        {"page_stride_bytes", rows.page_stride_bytes, pages},
        {"head_stride_bytes", geometry.op == MLA_OP_GQA ? rows.head_stride_bytes : 0, geometry.kv_heads});
  };
  const auto check_side = [&](Side side, const char* name, const char* scale_name) {
    const auto [format, codes, scales] = cache_side(geometry, tensors, side);
    check_pages(name, codes, format.bytes(), kVectorBytes);
    if (format.scaling == Scaling::kPerTensor) check_pointer(scale_name, scales.data, sizeof(float));
    if (format.scaling == Scaling::kPerBlock) check_pages(scale_name, scales, format.scale_bytes(), 1);
    if (format.scaling == Scaling::kPerToken) check_pages(scale_name, scales, sizeof(float), sizeof(float));
  };
  check_side(Side::kKey, "k", "k_scale");
  if (geometry.op == MLA_OP_GQA) check_side(Side::kValue, "v", "v_scale");
}

void check_sequences(const mla_config& config, const mla_sequences& sequences) {
  check_spare("sequences", sequences);
  if (config.geometry.cp_size > 1) check_pointer("global_lens", sequences.global_lens, 4);
  if (config.geometry.cp_size <= 1 && sequences.global_lens != nullptr)
    reject("global_lens is set, but the geometry has one rank; set its `cp_size`");
  if (is_sparse(config.geometry)) {
    if (sequences.qo_indptr != nullptr || sequences.page_ids != nullptr)
      reject(
          "a sparse layer reads token lists, one for each of batch x q_len tokens; give it no qo_indptr or "
          "page_ids");
    return;
  }
  if (sequences.qo_indptr != nullptr) check_pointer("qo_indptr", sequences.qo_indptr, 4);
  if (sequences.kv_lens != nullptr || sequences.kv_indptr == nullptr || config.geometry.compress > 0)
    check_pointer("kv_lens", sequences.kv_lens, 4);
  if (sequences.kv_indptr != nullptr)
    check_index_pointer("kv_indptr", sequences.kv_indptr, sequences.kv_indptr_type);
  if (sequences.page_ids == nullptr && (sequences.kv_indptr != nullptr || sequences.table_width == 0))
    return check_without_pages(config, sequences);
  check_index_pointer("page_ids", sequences.page_ids, sequences.page_id_type);
  if (sequences.kv_indptr != nullptr) return;
  const int32_t pages =
      ceil_div(stored_rows(config.geometry, config.step.kv_capacity), config.geometry.page_size);
  if (sequences.table_width < pages) {
    reject("table_width is {}, and a kv_capacity of {} takes {} pages; widen the table or lower the capacity",
           sequences.table_width, config.step.kv_capacity, pages);
  }
}

void check_workspace(const mla_config& config, const mla_workspace& workspace, mla_workspace_size needed) {
  // The CPU's kernels need only a cache line, which is what PyTorch's allocator gives.
  const int64_t alignment = config.device.backend == MLA_BACKEND_CPU ? 64 : 256;
  check_part("the workspace's state", workspace.state, workspace.state_bytes, needed.state_bytes, alignment);
  check_part("the workspace's scratch", workspace.scratch, workspace.scratch_bytes, needed.scratch_bytes,
             alignment);
}

void check_output(const mla_config& config, const mla_sequences& sequences, const mla_tensors& tensors) {
  check_spare("tensors", tensors);
  const mla_geometry& geometry = config.geometry;
  if (is_indexer(geometry)) {
    if (tensors.out.data != nullptr || tensors.lse != nullptr || tensors.rows != 0)
      reject("out, lse or rows is set, but an indexer writes only positions and slots");
    return;
  }
  const int64_t tokens = known_tokens(config, sequences);
  if (tensors.rows != 0)
    check_range("rows", tensors.rows, sequences.qo_indptr == nullptr ? tokens : 1,
                INT32_MAX / geometry.heads);
  check_heads("out", tensors.out, tensors.rows != 0 ? tensors.rows : tokens, geometry.heads, geometry.v_dim);
  if (tensors.lse != nullptr) check_pointer("lse", tensors.lse, sizeof(float));
}

void check_tensors(const mla_config& config, const mla_sequences& sequences, const mla_tensors& tensors) {
  check_output(config, sequences, tensors);
  const mla_geometry& geometry = config.geometry;
  const int64_t tokens = known_tokens(config, sequences);
  const bool split = tensors.q_rope.data != nullptr;
  if (split && geometry.op != MLA_OP_MLA)
    reject("q_rope is set, but op {} takes a joined Q; leave it NULL", kOps.of(geometry.op));
  const int bytes = query_bytes(geometry);
  check_heads("q", tensors.q, tokens, geometry.heads, split ? geometry.v_dim : geometry.qk_dim, bytes);
  if (split)
    check_heads("q_rope", tensors.q_rope, tokens, geometry.heads, geometry.qk_dim - geometry.v_dim, bytes);
  check_announced(geometry, tensors);
  if (is_indexer(geometry)) return check_indexer_tensors(geometry, tensors);
  if (geometry.q_dtype == MLA_DTYPE_FP8) check_pointer("q_scale", tensors.q_scale, sizeof(float));
  if (geometry.index_block > 0) check_block_lists(config, sequences, tensors);
  if (is_sparse(geometry)) {
    for (int cache = 0; cache < cache_count(geometry); ++cache) check_listed_cache(config, tensors, cache);
  } else {
    check_cache(geometry, tensors, 2);
  }
  // 0 would quietly average the cache, and is far more likely a field left unset.
  if (!std::isfinite(tensors.sm_scale) || tensors.sm_scale == 0)
    reject("sm_scale is {}; give the model's softmax scale", tensors.sm_scale);
}

}  // namespace mla::api
