mla_layer(regression USES mla_tuning)
target_compile_options(mla_regression PRIVATE $<$<CONFIG:Release>:-O1>)  # as in reports/
