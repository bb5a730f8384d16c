mla_layer(spec USES mla_base)
set_target_properties(mla_spec PROPERTIES UNITY_BUILD ${MLA_UNITY})
