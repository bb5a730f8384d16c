#pragma once

#include "base/error.hpp"
#include "mla/types.h"

namespace mla {

// Rejects lists in host memory that would send a kernel outside them or outside their cache.
inline void check_list_bounds(const mla_lists& lists, int64_t tokens, const char* indices_name,
                              const char* lens_name) {
  for (int64_t token = 0; token < tokens; ++token) {
    const int32_t length = lists.lens == nullptr ? lists.width : lists.lens[token];
    if (length < 0 || length > lists.width)
      reject("{}[{}] is {}; use 0 to the width, {}", lens_name, token, length, lists.width);
    for (int32_t entry = 0; entry < length; ++entry) {
      const int32_t index = lists.indices[token * (lists.token_stride_bytes / 4) + entry];
      if (index < -1 || index >= lists.slot_count) {
        reject("{}[{}][{}] is {}; use -1, or one of the cache's {} slots", indices_name, token, entry, index,
               lists.slot_count);
      }
    }
  }
}

}  // namespace mla
