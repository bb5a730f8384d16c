#include "store/sources.hpp"

namespace mla {

void add_sources(const Store& store, const Sources& sources) {
  for (const auto& [hash, source] : sources) {
    Statement(store.connection(),
              "INSERT INTO sources SELECT ?1, ?2 WHERE NOT EXISTS (SELECT 1 FROM sources WHERE hash = ?1)")
        .bind(hash, json_text(source))
        .step();
  }
}

Sources stored_sources(const Store& store) {
  Statement row(store.connection(), "SELECT hash, json FROM sources");
  Sources sources;
  read_rows(row, [&] { sources[row.text(0)] = parse_json(row.text(1)); });
  return sources;
}

}  // namespace mla
