// A recording as text that can be kept in version control: JSON with one problem a line.
#pragma once

#include "regression/recording.hpp"

namespace mla {

std::string baseline_text(const Recording& recording);

// From a baseline or a database, whichever the file is. The filter applies to a database.
Recording read_side(const std::filesystem::path& path, const TableFilter& filter,
                    const Recording* partner = nullptr);

}  // namespace mla
