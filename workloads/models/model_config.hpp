// A Hugging Face config.json as a stack of attention layers.
#pragma once

#include <filesystem>

#include "workloads/models/stack.hpp"

namespace mla {

// What the user says about a model.
struct ModelChoices {
  std::string family;          // to read it as, in place of its model_type
  bool has_kv_format = false;  // so that the checkpoint's does not matter
};

// The whole model, for `Stack::stored_as` to give its types. Rejects missing fields, unknown families and
// attention that no geometry describes. `source` names the text in messages.
Stack parse_model_config(std::string_view text, const std::string& source, const ModelChoices& choices = {});

// From the file, or from the config.json of a folder, with ModelOpt's hf_quant_config.json if that is beside
// it.
Stack read_model_config(const std::filesystem::path& path, const ModelChoices& choices);

}  // namespace mla
