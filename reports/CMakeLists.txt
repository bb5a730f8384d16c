mla_layer(reports USES mla_leaderboard mla_regression)
# Formatting text gains nothing from more, and this compiles faster.
target_compile_options(mla_reports PRIVATE $<$<CONFIG:Release>:-O1>)

# The report's files become one string, so that the program needs none beside it.
set(parts markup style charts script)
set(files page.html page.css charts.js page.js)
foreach(part file IN ZIP_LISTS parts files)
  file(READ page/${file} ${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${file})
endforeach()
string(REPLACE "</body>\n</html>\n" "" markup "${markup}")
configure_file(page/page_html.cpp.in page_html.cpp @ONLY)
target_sources(mla_reports PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_html.cpp)
