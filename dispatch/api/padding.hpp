// Clears padded rows for the kernels that leave them alone.
#pragma once

#include "mla/kernel.h"

namespace mla::api {

// Loads the code, so it comes before any graph capture.
void prepare_padding(const mla_device_info& device);

// Enqueues nothing where the host can tell that there are no such rows.
void clear_padding(const mla_config& config, const mla_sequences& sequences, const mla_tensors& tensors,
                   void* stream);

}  // namespace mla::api
