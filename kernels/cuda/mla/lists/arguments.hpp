// What the host gives to the MLA kernel for a sparse layer, beyond a dense one's arguments.
#pragma once

#include "kernels/common/token_lists.hpp"
#include "kernels/cuda/mla/arguments.hpp"

namespace mla::fused::latent {

struct ListSource {
  mla_lists lists;
  mla_pages rows;
  int64_t scales_offset;  // in a page of fp8_dsv4
  Divisor page_size;
  int32_t first_part;  // of the tile that its lists begin with
};

struct ListArguments : Arguments {
  ListSource sources[2];  // Without a second cache, its lists have no width.
  int32_t copies_in_bulk;
  int32_t reads_rows_once;
};

}  // namespace mla::fused::latent
