// Models that are given by their name on Hugging Face.
#pragma once

#include <filesystem>
#include <string>

namespace mla::cli {

// Whether it has the form OWNER/NAME, and is no mistyped path: no folder here is called OWNER.
bool is_hub_name(const std::string& model);

// Has Hugging Face's own client fetch the config.json, so that its login, mirror and cache apply.
std::filesystem::path fetch_model_config(const std::string& name);

}  // namespace mla::cli
