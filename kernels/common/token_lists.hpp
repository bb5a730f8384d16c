// Reads a sparse layer's caches and lists, on the host or on a GPU.
#pragma once

#include "kernels/common/paging.hpp"
#include "kernels/formats/packed.hpp"

namespace mla {

// A packed format's scales, as if they were a tensor of their own.
MLA_PORTABLE mla_pages packed_scale_pages(int kv_format, const mla_pages& pages, int64_t page_size) {
  const int plane_bytes = packing_of(kv_format).plane_bytes;
  return {static_cast<const uint8_t*>(pages.data) + packed_scales_offset(kv_format, page_size),
          pages.page_stride_bytes, plane_bytes > 0 ? plane_bytes : pages.token_stride_bytes, 0};
}

// `scale` is the whole tensor's, where the format has one.
MLA_PORTABLE CacheSide listed_side(const RowFormat& format, const mla_pages& pages, const void* scale,
                                   int64_t page_size) {
  const bool has_own_scales = format.scaling == Scaling::kPacked && pages.data != nullptr;
  return {format, pages,
          has_own_scales ? packed_scale_pages(format.codec, pages, page_size) : mla_pages{scale}};
}

// The first or the second cache of a call.
struct ListedCache {
  CacheSide side;
  mla_lists lists;
  int32_t page_size;

  MLA_PORTABLE static ListedCache of(const mla_geometry& geometry, const mla_tensors& tensors, int cache) {
    const RowFormat format = row_format(geometry, Side::kKey);
    if (cache == 0)
      return {listed_side(format, tensors.k, tensors.k_scale.data, geometry.page_size), tensors.lists,
              geometry.page_size};
    return {listed_side(format, tensors.k2, tensors.k2_scale, tensors.page_size2), tensors.lists2,
            static_cast<int32_t>(tensors.page_size2)};
  }

  MLA_PORTABLE int length(int64_t token) const {
    return lists.lens == nullptr ? lists.width : lists.lens[token];
  }

  // Negative for an entry that is skipped.
  MLA_PORTABLE int32_t index(int64_t token, int entry) const {
    return lists.indices[token * (lists.token_stride_bytes / 4) + entry];
  }

  MLA_PORTABLE Slot slot(int32_t number) const { return {number / page_size, number % page_size}; }

  // Of the whole cache, or 1 where the format has none.
  MLA_PORTABLE float scale() const {
    return side.format.scaling == Scaling::kPerTensor ? *static_cast<const float*>(side.scales.data) : 1;
  }
};

}  // namespace mla
