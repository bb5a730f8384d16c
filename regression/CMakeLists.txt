mla_layer(regression TEXT USES mla_tuning)
