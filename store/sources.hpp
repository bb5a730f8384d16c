// The text of Python plugins, so that an export needs no file but the database.
#pragma once

#include "store/store.hpp"

namespace mla {

// By the hash of a build: {"files": {path: text}, "paged": [kernel]}, with the plugin's own file first.
using Sources = std::map<std::string, Json>;

void add_sources(const Store& store, const Sources& sources);
Sources stored_sources(const Store& store);

}  // namespace mla
