mla_layer(reports TEXT USES mla_leaderboard mla_regression)

# The report's files become one string, so that the program needs none beside it.
set(parts markup style charts answer script)
set(files page.html page.css charts.js answer.js page.js)
foreach(part file IN ZIP_LISTS parts files)
  file(READ page/${file} ${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${file})
endforeach()
string(REPLACE "</body>\n</html>\n" "" markup "${markup}")
configure_file(page/page_html.cpp.in page_html.cpp @ONLY)
target_sources(mla_reports PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_html.cpp)
