#pragma once

#include <cuda.h>

#include "mla/kernel.h"

namespace mla::fused::latent {

// The most tokens that one TMA box can take from pages of this size; 0 if a box would be too small to pay.
int box_tokens_for(int page_size);

void load_tensor_map_encoder();

// Describes the cache to TMA, in boxes of one panel of a tile.
CUtensorMap map_cache(const mla_config& config, const mla_pages& cache, int box_tokens, int box_row_bytes);

}  // namespace mla::fused::latent
