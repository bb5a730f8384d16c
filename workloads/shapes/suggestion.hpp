// Help with a misspelt name.
#pragma once

#include <string>
#include <vector>

namespace mla {

// The choice that is meant by a slip or an abbreviation, else the least unlike one. There must be some.
std::string nearest_name(const std::string& typed, const std::vector<std::string>& choices);

// "; did you mean 'batch'?", or the list of choices where none is near.
std::string suggestion(const std::string& typed, const std::vector<std::string>& choices);

}  // namespace mla
