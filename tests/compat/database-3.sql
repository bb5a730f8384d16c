PRAGMA application_id = 1296843092;
PRAGMA user_version = 3;
BEGIN TRANSACTION;
CREATE TABLE edge_passes (
  run INTEGER NOT NULL REFERENCES runs,
  key TEXT NOT NULL
);
INSERT INTO "edge_passes" VALUES(3,'2563d01340e557298a97fa781a86e484');
INSERT INTO "edge_passes" VALUES(3,'38c3344905d74e6248563e04987805d2');
INSERT INTO "edge_passes" VALUES(3,'6398a9640990739b3803092574991937');
INSERT INTO "edge_passes" VALUES(3,'621e3efa6bbdcb39d87e71dcd744ce44');
CREATE TABLE entries (
  run INTEGER NOT NULL REFERENCES runs,
  name TEXT NOT NULL,
  kind TEXT NOT NULL,
  source TEXT NOT NULL,
  hash TEXT NOT NULL,
  remark TEXT NOT NULL,
  status TEXT NOT NULL,
  failed_on TEXT NOT NULL,
  results TEXT NOT NULL
, author TEXT NOT NULL DEFAULT '');
INSERT INTO "entries" VALUES(1,'plain/plain','plugin','entry.so','b681814d2f45a461a5b81c396435c908','','ok','','[{"problem":{"op":"mla","heads":4,"kv_heads":1,"qk_dim":576,"v_dim":512,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":0,"soft_cap":0.0,"precision":"exact","sm_scale":0.041666666666666664,"lengths":"uniform","batch":2,"kv_len":64,"q_len":1},"candidate":{"kernel":"plain","params":{}},"rounds_us":[[415.74,401.218,358.274],[371.904,342.351,348.62],[356.211,348.77,382.931]],"floor_us":4.737,"rel_error":0.002608125618489007,"read_several_formats":false}]','Ada');
INSERT INTO "entries" VALUES(2,'bad_zeros/bad_zeros','plugin','entry.so','b681814d2f45a461a5b81c396435c908','head 3 of sequence 0 (64 tokens) has a relative error of 1, above 0.01. Wrong in 8 of 8 rows: sequences 0 (64 tokens), 1 (64 tokens); all 4 heads; all 512 columns. In head 3 of sequence 0 (64 tokens) the output is all zeros. To replay it: mla-tune check /tmp/tmprkooimq8/results/wrong/wrong-ec7f93d10201.safetensors --backend cpu --plugin /tmp/tmprkooimq8/entry.so --kernel bad_zeros','incorrect','mla 4 heads 576/512 bf16 page 64, 2 x 64','[]','Ada');
CREATE TABLE "geometries" (
  id INTEGER PRIMARY KEY,
  json TEXT NOT NULL UNIQUE
);
INSERT INTO "geometries" VALUES(1,'{"op":"mla","heads":4,"kv_heads":1,"qk_dim":576,"v_dim":512,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":0,"soft_cap":0.0,"precision":"exact"}');
INSERT INTO "geometries" VALUES(2,'{"op":"mla","heads":4,"kv_heads":1,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"fp8","page_size":2,"window":0,"soft_cap":0.0,"precision":"exact"}');
INSERT INTO "geometries" VALUES(3,'{"op":"gqa","heads":4,"kv_heads":2,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":48,"soft_cap":30.5,"precision":"exact"}');
INSERT INTO "geometries" VALUES(4,'{"op":"mla","heads":2,"kv_heads":1,"qk_dim":576,"v_dim":512,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":0,"soft_cap":0.0,"precision":"exact"}');
CREATE TABLE outcomes (
  run INTEGER NOT NULL REFERENCES runs,
  problem INTEGER NOT NULL REFERENCES problems
);
INSERT INTO "outcomes" VALUES(3,2);
INSERT INTO "outcomes" VALUES(3,3);
INSERT INTO "outcomes" VALUES(3,4);
INSERT INTO "outcomes" VALUES(3,5);
CREATE TABLE problems (
  id INTEGER PRIMARY KEY,
  json TEXT NOT NULL UNIQUE,
  geometry INTEGER NOT NULL REFERENCES geometries,
  sm_scale REAL NOT NULL,
  lengths TEXT NOT NULL,
  batch INTEGER NOT NULL,
  kv_len INTEGER NOT NULL,
  q_len INTEGER NOT NULL
);
INSERT INTO "problems" VALUES(1,'{"op":"mla","heads":4,"kv_heads":1,"qk_dim":576,"v_dim":512,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":0,"soft_cap":0.0,"precision":"exact","sm_scale":0.041666666666666664,"lengths":"uniform","batch":2,"kv_len":64,"q_len":1}',1,4.16666666666666643537e-02,'uniform',2,64,1);
INSERT INTO "problems" VALUES(2,'{"op":"mla","heads":4,"kv_heads":1,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"fp8","page_size":2,"window":0,"soft_cap":0.0,"precision":"exact","sm_scale":0.125,"lengths":"uniform","batch":2,"kv_len":64,"q_len":1}',2,0.125,'uniform',2,64,1);
INSERT INTO "problems" VALUES(3,'{"op":"mla","heads":4,"kv_heads":1,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"fp8","page_size":2,"window":0,"soft_cap":0.0,"precision":"exact","sm_scale":0.125,"lengths":"uniform","batch":2,"kv_len":512,"q_len":1}',2,0.125,'uniform',2,512,1);
INSERT INTO "problems" VALUES(4,'{"op":"gqa","heads":4,"kv_heads":2,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":48,"soft_cap":30.5,"precision":"exact","sm_scale":0.125,"lengths":{"each":[96,8]},"batch":2,"kv_len":96,"q_len":2}',3,0.125,'{"each":[96,8]}',2,96,2);
INSERT INTO "problems" VALUES(5,'{"op":"mla","heads":2,"kv_heads":1,"qk_dim":576,"v_dim":512,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":0,"soft_cap":0.0,"precision":"exact","sm_scale":0.041666666666666664,"lengths":"uniform","batch":1,"kv_len":64,"q_len":1}',4,4.16666666666666643537e-02,'uniform',1,64,1);
CREATE TABLE regions (
  run INTEGER NOT NULL REFERENCES runs,
  geometry INTEGER NOT NULL REFERENCES geometries,
  json TEXT NOT NULL,
  lengths TEXT NOT NULL,
  q_len INTEGER NOT NULL,
  any_length INTEGER NOT NULL,
  batch_min INTEGER NOT NULL,
  batch_max INTEGER NOT NULL,
  kv_len_min INTEGER NOT NULL,
  kv_len_max INTEGER NOT NULL,
  kernel TEXT NOT NULL,
  params TEXT NOT NULL,
  kernel_hash TEXT NOT NULL
);
INSERT INTO "regions" VALUES(1,1,'{"op":"mla","heads":4,"kv_heads":1,"qk_dim":576,"v_dim":512,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":0,"soft_cap":0.0,"precision":"exact","lengths":"uniform","q_len":1,"any_length":false,"batch_min":1,"batch_max":4,"kv_len_min":32,"kv_len_max":128,"kernel":"plain","params":{},"measured":[[2,64]]}','uniform',1,0,1,4,32,128,'plain','{}','b681814d2f45a461a5b81c396435c908');
INSERT INTO "regions" VALUES(3,4,'{"op":"mla","heads":2,"kv_heads":1,"qk_dim":576,"v_dim":512,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":0,"soft_cap":0.0,"precision":"exact","lengths":"uniform","q_len":1,"any_length":false,"batch_min":1,"batch_max":2,"kv_len_min":32,"kv_len_max":128,"kernel":"plain","params":{},"measured":[[1,64]],"native":{"kernel":"bmm_openblas","params":{}}}','uniform',1,0,1,2,32,128,'plain','{}','b681814d2f45a461a5b81c396435c908');
INSERT INTO "regions" VALUES(3,2,'{"op":"mla","heads":4,"kv_heads":1,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"fp8","page_size":2,"window":0,"soft_cap":0.0,"precision":"exact","lengths":"uniform","q_len":1,"any_length":false,"batch_min":1,"batch_max":4,"kv_len_min":32,"kv_len_max":128,"kernel":"splitk_cpu","params":{"ctas":4,"splits":2,"tile":32},"measured":[[2,64]]}','uniform',1,0,1,4,32,128,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','5bba7ba2efa9a34c');
INSERT INTO "regions" VALUES(3,2,'{"op":"mla","heads":4,"kv_heads":1,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"fp8","page_size":2,"window":0,"soft_cap":0.0,"precision":"exact","lengths":"uniform","q_len":1,"any_length":false,"batch_min":1,"batch_max":4,"kv_len_min":256,"kv_len_max":1024,"kernel":"splitk_cpu","params":{"ctas":4,"splits":2,"tile":32},"measured":[[2,512]],"kernel_hash":"other"}','uniform',1,0,1,4,256,1024,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','other');
INSERT INTO "regions" VALUES(3,3,'{"op":"gqa","heads":4,"kv_heads":2,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":48,"soft_cap":30.5,"precision":"exact","lengths":"ragged","q_len":2,"any_length":false,"batch_min":1,"batch_max":4,"kv_len_min":48,"kv_len_max":192,"kernel":"bmm_openblas","params":{},"measured":[[2,96]]}','ragged',2,0,1,4,48,192,'bmm_openblas','{}','5597f336df55fee9');
CREATE TABLE renewals (
  run INTEGER NOT NULL REFERENCES runs,
  begun_by INTEGER NOT NULL REFERENCES runs,
  finished INTEGER NOT NULL
);
CREATE TABLE runs (
  id INTEGER PRIMARY KEY,
  label TEXT NOT NULL,
  mode TEXT NOT NULL,
  device TEXT NOT NULL,
  backend TEXT NOT NULL,
  fingerprint TEXT NOT NULL,
  device_json TEXT NOT NULL,
  started_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now')),
  host TEXT NOT NULL,
  command TEXT NOT NULL,
  tool_version TEXT NOT NULL,
  method_version INTEGER NOT NULL,
  seed TEXT NOT NULL
, source_commit TEXT NOT NULL DEFAULT '');
INSERT INTO "runs" VALUES(1,'default','graph','AMD EPYC','cpu','cpu/AMD EPYC/arch 0/2 units/32768 KiB cache','{"name":"AMD EPYC","backend":"cpu","fingerprint":"cpu/AMD EPYC/arch 0/2 units/32768 KiB cache","driver":"x86_64","index":0,"arch":0,"units":2,"shared_bytes":0,"cache_bytes":33554432,"memory_bytes":25273532416}','2026-12-31T10:21:15Z','host','mla-tune submit entry.so --shapes board.yaml --backend cpu --kernel plain --name plain','0.1.0',1,'13317800647177785799','');
INSERT INTO "runs" VALUES(2,'default','graph','AMD EPYC','cpu','cpu/AMD EPYC/arch 0/2 units/32768 KiB cache','{"name":"AMD EPYC","backend":"cpu","fingerprint":"cpu/AMD EPYC/arch 0/2 units/32768 KiB cache","driver":"x86_64","index":0,"arch":0,"units":2,"shared_bytes":0,"cache_bytes":33554432,"memory_bytes":25273532416}','2026-12-31T10:21:16Z','host','mla-tune submit entry.so --shapes board.yaml --backend cpu --kernel bad_zeros --name bad_zeros','0.1.0',1,'9607775974854393684','');
INSERT INTO "runs" VALUES(3,'l''été','graph','AMD EPYC','cpu','cpu/AMD EPYC/arch 0/2 units/32768 KiB cache','{"name":"AMD EPYC","backend":"cpu","fingerprint":"cpu/AMD EPYC/arch 0/2 units/32768 KiB cache","driver":"x86_64","index":0,"arch":0,"units":2,"shared_bytes":0,"cache_bytes":33554432,"memory_bytes":25273532416}','2026-12-31T10:21:16Z','host','mla-tune --shapes suite.yaml --plugin entry.so --backend cpu --label l''été --shard 0/1','0.1.0',1,'18422429897973009726','');
CREATE TABLE shards (
  run INTEGER NOT NULL REFERENCES runs,
  suite TEXT NOT NULL,
  problems_hash TEXT NOT NULL,
  shard INTEGER NOT NULL,
  shard_count INTEGER NOT NULL,
  finished INTEGER NOT NULL
);
INSERT INTO "shards" VALUES(3,'suite','c3e1961c93e08558a18631ad35cca9e2',0,1,0);
INSERT INTO "shards" VALUES(3,'suite','c3e1961c93e08558a18631ad35cca9e2',0,1,1);
CREATE TABLE sources (
  hash TEXT NOT NULL,
  json TEXT NOT NULL
);
CREATE TABLE suites (
  run INTEGER NOT NULL REFERENCES runs,
  name TEXT NOT NULL,
  problems TEXT NOT NULL,
  built_in TEXT NOT NULL
, awaited INTEGER NOT NULL DEFAULT 0);
INSERT INTO "suites" VALUES(1,'board','[{"op":"mla","heads":4,"kv_heads":1,"qk_dim":576,"v_dim":512,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":0,"soft_cap":0.0,"precision":"exact","sm_scale":0.041666666666666664,"lengths":"uniform","batch":2,"kv_len":64,"q_len":1}]','["splitk_cpu","verify_cpu","persistent_cpu","bmm_openblas","splitk_sm90","splitk_sm90_fast","splitk_sm80","persistent_sm90","persistent_sm90_fast","persistent_sm80","splitk_gqa_sm90","splitk_gqa_sm80","persistent_gqa_sm90","persistent_gqa_sm80","verify_sm90","verify_sm80","bmm_cublas","splitk_gfx950","splitk_gfx950_fast","splitk_gfx942","splitk_gfx942_fast","persistent_gfx950","persistent_gfx950_fast","persistent_gfx942","persistent_gfx942_fast","bmm_rocblas"]',0);
INSERT INTO "suites" VALUES(2,'board','[{"op":"mla","heads":4,"kv_heads":1,"qk_dim":576,"v_dim":512,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":0,"soft_cap":0.0,"precision":"exact","sm_scale":0.041666666666666664,"lengths":"uniform","batch":2,"kv_len":64,"q_len":1}]','["splitk_cpu","verify_cpu","persistent_cpu","bmm_openblas","splitk_sm90","splitk_sm90_fast","splitk_sm80","persistent_sm90","persistent_sm90_fast","persistent_sm80","splitk_gqa_sm90","splitk_gqa_sm80","persistent_gqa_sm90","persistent_gqa_sm80","verify_sm90","verify_sm80","bmm_cublas","splitk_gfx950","splitk_gfx950_fast","splitk_gfx942","splitk_gfx942_fast","persistent_gfx950","persistent_gfx950_fast","persistent_gfx942","persistent_gfx942_fast","bmm_rocblas"]',0);
INSERT INTO "suites" VALUES(3,'suite','[{"op":"mla","heads":4,"kv_heads":1,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"fp8","page_size":2,"window":0,"soft_cap":0.0,"precision":"exact","sm_scale":0.125,"lengths":"uniform","batch":2,"kv_len":64,"q_len":1},{"op":"mla","heads":4,"kv_heads":1,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"fp8","page_size":2,"window":0,"soft_cap":0.0,"precision":"exact","sm_scale":0.125,"lengths":"uniform","batch":2,"kv_len":512,"q_len":1},{"op":"gqa","heads":4,"kv_heads":2,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":48,"soft_cap":30.5,"precision":"exact","sm_scale":0.125,"lengths":{"each":[96,8]},"batch":2,"kv_len":96,"q_len":2},{"op":"mla","heads":2,"kv_heads":1,"qk_dim":576,"v_dim":512,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":0,"soft_cap":0.0,"precision":"exact","sm_scale":0.041666666666666664,"lengths":"uniform","batch":1,"kv_len":64,"q_len":1}]','["splitk_cpu","verify_cpu","persistent_cpu","bmm_openblas","splitk_sm90","splitk_sm90_fast","splitk_sm80","persistent_sm90","persistent_sm90_fast","persistent_sm80","splitk_gqa_sm90","splitk_gqa_sm80","persistent_gqa_sm90","persistent_gqa_sm80","verify_sm90","verify_sm80","bmm_cublas","splitk_gfx950","splitk_gfx950_fast","splitk_gfx942","splitk_gfx942_fast","persistent_gfx950","persistent_gfx950_fast","persistent_gfx942","persistent_gfx942_fast","bmm_rocblas"]',1);
CREATE TABLE trials (
  id INTEGER PRIMARY KEY,
  run INTEGER NOT NULL REFERENCES runs,
  problem INTEGER NOT NULL REFERENCES problems,
  key TEXT NOT NULL,
  holdout INTEGER NOT NULL,
  kernel TEXT NOT NULL,
  params TEXT NOT NULL,
  kernel_hash TEXT NOT NULL,
  serves_any_length INTEGER NOT NULL,
  round INTEGER NOT NULL,
  status TEXT NOT NULL,
  message TEXT NOT NULL,
  median_us REAL,
  floor_us REAL,
  plan_us REAL,
  rel_error REAL,
  lse_error REAL,
  format_loss REAL,
  samples_us TEXT NOT NULL,
  core_mhz INTEGER NOT NULL,
  memory_mhz INTEGER NOT NULL,
  throttle_flags INTEGER NOT NULL
);
INSERT INTO "trials" VALUES(1,1,1,'c49c7210017a3a3ddbed73399ef8ba12',0,'plain','{}','b681814d2f45a461a5b81c396435c908',1,0,'ok','',330.904,7.211,0.27,1.70982395906609158965e-03,9.9752460869240167085e-07,0.0,'[0.5]',0,0,0);
INSERT INTO "trials" VALUES(2,1,1,'c49c7210017a3a3ddbed73399ef8ba12',0,'plain','{}','b681814d2f45a461a5b81c396435c908',1,1,'ok','',330.442,7.211,0.09,1.70982395906609158965e-03,9.9752460869240167085e-07,0.0,'[0.5]',0,0,0);
INSERT INTO "trials" VALUES(3,1,1,'c49c7210017a3a3ddbed73399ef8ba12',0,'plain','{}','b681814d2f45a461a5b81c396435c908',1,2,'ok','',335.17,7.211,0.07,1.70982395906609158965e-03,9.9752460869240167085e-07,0.0,'[0.5]',0,0,0);
INSERT INTO "trials" VALUES(4,1,1,'c49c7210017a3a3ddbed73399ef8ba12',0,'plain','{}','b681814d2f45a461a5b81c396435c908',1,3,'ok','',349.651,7.211,0.26,2.59875244119828381628e-03,8.13063891769161273259e-07,0.0,'[0.5]',0,0,0);
INSERT INTO "trials" VALUES(5,3,2,'82c51dcd90fd0745d17b4c97fac1abaa',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','5bba7ba2efa9a34c',1,0,'ok','',7.28,0.951,0.39,2.01443412523116772636e-03,1.79380319487165706959e-07,3.14800439273376642113e-02,'[34.081,7.1,7.581,7.28,6.66]',0,0,0);
INSERT INTO "trials" VALUES(6,3,2,'82c51dcd90fd0745d17b4c97fac1abaa',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','5bba7ba2efa9a34c',1,1,'ok','',6.82,0.951,0.21,2.01443412523116772636e-03,1.79380319487165706959e-07,3.14800439273376642113e-02,'[26.239,6.77,7.241,7.912,6.82,6.75,6.78]',0,0,0);
INSERT INTO "trials" VALUES(7,3,2,'82c51dcd90fd0745d17b4c97fac1abaa',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','5bba7ba2efa9a34c',1,2,'ok','',7.331,0.951,0.07,2.01443412523116772636e-03,1.79380319487165706959e-07,3.14800439273376642113e-02,'[15.413,7.2,7.471,7.901,7.331,7.12,7.19]',0,0,0);
INSERT INTO "trials" VALUES(8,3,2,'82c51dcd90fd0745d17b4c97fac1abaa',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','5bba7ba2efa9a34c',1,3,'ok','',7.15,0.951,0.23,2.01935790971147048622e-03,4.47825168059523548436e-07,3.14800439273376642113e-02,'[21.272,7.331,7.15,7.231,6.509,6.44,6.529]',0,0,0);
INSERT INTO "trials" VALUES(9,3,3,'a59d4c4ffee3c2bb375bc22b869e4e18',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','other',1,0,'ok','',40.971,2.393,0.22,2.16133294631468521676e-03,1.52055725521904605557e-06,3.11611567767195035694e-02,'[7997.738,46.018,40.53,40.971,40.591]',0,0,0);
INSERT INTO "trials" VALUES(10,3,3,'a59d4c4ffee3c2bb375bc22b869e4e18',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','other',1,1,'ok','',44.646,2.393,0.221,2.16133294631468521676e-03,1.52055725521904605557e-06,3.11611567767195035694e-02,'[7996.657,8001.975,44.977,44.646,43.986,42.524,43.284]',0,0,0);
INSERT INTO "trials" VALUES(11,3,3,'a59d4c4ffee3c2bb375bc22b869e4e18',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','other',1,2,'ok','',36.564,2.393,0.09,2.16133294631468521676e-03,1.52055725521904605557e-06,3.11611567767195035694e-02,'[45.709,40.701,35.553,36.925,36.564,35.934,35.503]',0,0,0);
INSERT INTO "trials" VALUES(12,3,3,'a59d4c4ffee3c2bb375bc22b869e4e18',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','other',1,3,'ok','',42.343,2.393,0.211,2.02477997222391290985e-03,1.62869253372832645254e-06,3.11611567767195035694e-02,'[57.476,41.813,42.102,42.203,43.655,43.345,42.343]',0,0,0);
INSERT INTO "trials" VALUES(13,3,4,'dddc7e89162bc65f9a6e92ab05ed7618',0,'bmm_openblas','{}','5597f336df55fee9',0,0,'ok','',10.756,1.672,0.21,1.98507837971751170333e-03,4.78292816907810447446e-07,0.0,'[5042.401,20.371,10.756,9.854,10.465]',0,0,0);
INSERT INTO "trials" VALUES(14,3,4,'dddc7e89162bc65f9a6e92ab05ed7618',0,'bmm_openblas','{}','5597f336df55fee9',0,1,'ok','',10.856,1.672,0.05,1.98507837971751170333e-03,4.78292816907810447446e-07,0.0,'[15.173,9.714,11.497,10.956,10.406,10.496,10.856]',0,0,0);
INSERT INTO "trials" VALUES(15,3,4,'dddc7e89162bc65f9a6e92ab05ed7618',0,'bmm_openblas','{}','5597f336df55fee9',0,2,'ok','',8002.386,1.672,0.03,1.98507837971751170333e-03,4.78292816907810447446e-07,0.0,'[8025.58,7958.059,7995.565,8015.335,7989.176,8010.157,8002.386]',0,0,0);
INSERT INTO "trials" VALUES(16,3,4,'dddc7e89162bc65f9a6e92ab05ed7618',0,'bmm_openblas','{}','5597f336df55fee9',0,3,'ok','',10.836,1.672,0.201,1.85731004748560099212e-03,3.8178987527004437652e-07,0.0,'[35.413,10.836,11.177,10.185,10.024,11.387,10.526]',0,0,0);
INSERT INTO "trials" VALUES(17,3,5,'947b783a7bb0a9d823f1a51f3de46def',0,'bmm_openblas','{}','5597f336df55fee9',0,0,'ok','',27.121,2.814,0.24,1.61516554667339427321e-03,1.32240238315262104151e-06,0.0,'[66.059,26.63,27.121,27.441,26.319]',0,0,0);
INSERT INTO "trials" VALUES(18,3,5,'f12ae585f04aeaac9e34f370eb2cb6d0',0,'plain','{}','b681814d2f45a461a5b81c396435c908',1,0,'ok','',130.694,2.814,2.154,1.61516554667339427321e-03,1.32240238315262104151e-06,0.0,'[0.5]',0,0,0);
INSERT INTO "trials" VALUES(19,3,5,'947b783a7bb0a9d823f1a51f3de46def',0,'bmm_openblas','{}','5597f336df55fee9',0,1,'ok','',27.481,2.814,0.21,1.61516554667339427321e-03,1.32240238315262104151e-06,0.0,'[64.957,29.534,27.181,26.79,27.21,27.481,28.492]',0,0,0);
INSERT INTO "trials" VALUES(20,3,5,'f12ae585f04aeaac9e34f370eb2cb6d0',0,'plain','{}','b681814d2f45a461a5b81c396435c908',1,1,'ok','',82.543,2.814,0.3,1.61516554667339427321e-03,1.32240238315262104151e-06,0.0,'[0.5]',0,0,0);
INSERT INTO "trials" VALUES(21,3,5,'947b783a7bb0a9d823f1a51f3de46def',0,'bmm_openblas','{}','5597f336df55fee9',0,2,'ok','',26.99,2.814,0.1,1.61516554667339427321e-03,1.32240238315262104151e-06,0.0,'[66.279,26.99,26.089,26.239,25.918,30.706,27.03]',0,0,0);
INSERT INTO "trials" VALUES(22,3,5,'f12ae585f04aeaac9e34f370eb2cb6d0',0,'plain','{}','b681814d2f45a461a5b81c396435c908',1,2,'ok','',81.942,2.814,0.09,1.61516554667339427321e-03,1.32240238315262104151e-06,0.0,'[0.5]',0,0,0);
INSERT INTO "trials" VALUES(23,3,5,'947b783a7bb0a9d823f1a51f3de46def',0,'bmm_openblas','{}','5597f336df55fee9',0,3,'ok','',27.821,2.814,0.27,1.70961560189495189766e-03,1.91406240901415e-06,0.0,'[52.418,27.441,27.13,26.96,28.102,28.963,27.821]',0,0,0);
INSERT INTO "trials" VALUES(24,3,5,'f12ae585f04aeaac9e34f370eb2cb6d0',0,'plain','{}','b681814d2f45a461a5b81c396435c908',1,3,'ok','',77.235,2.814,0.27,1.70961560189495189766e-03,1.91406240901415e-06,0.0,'[0.5]',0,0,0);
CREATE TABLE wrong_entries (
  run INTEGER NOT NULL REFERENCES runs,
  kernel TEXT NOT NULL,
  kernel_hash TEXT NOT NULL
);
INSERT INTO "wrong_entries" VALUES(2,'bad_zeros','b681814d2f45a461a5b81c396435c908');
CREATE INDEX trials_by_run ON trials (run);
CREATE INDEX regions_by_run ON regions (run);
CREATE INDEX trials_by_problem ON trials (problem);
CREATE VIEW draws AS SELECT label, device, backend, mode, CAST(coalesce(json_extract(geometries.json, '$.op'), 'mla') AS TEXT) AS "op", CAST(coalesce(json_extract(geometries.json, '$.heads'), '16') AS INTEGER) AS "heads", CAST(coalesce(json_extract(geometries.json, '$.kv_heads'), '1') AS INTEGER) AS "kv_heads", CAST(coalesce(json_extract(geometries.json, '$.qk_dim'), '576') AS INTEGER) AS "qk_dim", CAST(coalesce(json_extract(geometries.json, '$.v_dim'), '512') AS INTEGER) AS "v_dim", CAST(coalesce(json_extract(geometries.json, '$.q_dtype'), 'bf16') AS TEXT) AS "q_dtype", CAST(coalesce(json_extract(geometries.json, '$.kv_format'), 'bf16') AS TEXT) AS "kv_format", CAST(coalesce(json_extract(geometries.json, '$.page_size'), '64') AS INTEGER) AS "page_size", CAST(coalesce(json_extract(geometries.json, '$.window'), '0') AS INTEGER) AS "window", CAST(coalesce(json_extract(geometries.json, '$.soft_cap'), '0.0') AS REAL) AS "soft_cap", CAST(coalesce(json_extract(geometries.json, '$.precision'), 'exact') AS TEXT) AS "precision", lengths, q_len, kernel, params, run, round, sm_scale, batch, kv_len, status, median_us, floor_us, rel_error, plan_us, format_loss, holdout, message, samples_us, coalesce(json_extract(problems.json, '$.kv_capacity'), 0) AS kv_capacity, CAST(coalesce(json_extract(geometries.json, '$.chunk'), '0') AS INTEGER) AS "chunk" FROM trials JOIN problems ON problems.id = problem AND holdout >= 2 JOIN runs ON runs.id = run JOIN geometries ON geometries.id = geometry;
CREATE VIEW routes AS SELECT label, device, backend, mode, CAST(coalesce(json_extract(geometries.json, '$.op'), 'mla') AS TEXT) AS "op", CAST(coalesce(json_extract(geometries.json, '$.heads'), '16') AS INTEGER) AS "heads", CAST(coalesce(json_extract(geometries.json, '$.kv_heads'), '1') AS INTEGER) AS "kv_heads", CAST(coalesce(json_extract(geometries.json, '$.qk_dim'), '576') AS INTEGER) AS "qk_dim", CAST(coalesce(json_extract(geometries.json, '$.v_dim'), '512') AS INTEGER) AS "v_dim", CAST(coalesce(json_extract(geometries.json, '$.q_dtype'), 'bf16') AS TEXT) AS "q_dtype", CAST(coalesce(json_extract(geometries.json, '$.kv_format'), 'bf16') AS TEXT) AS "kv_format", CAST(coalesce(json_extract(geometries.json, '$.page_size'), '64') AS INTEGER) AS "page_size", CAST(coalesce(json_extract(geometries.json, '$.window'), '0') AS INTEGER) AS "window", CAST(coalesce(json_extract(geometries.json, '$.soft_cap'), '0.0') AS REAL) AS "soft_cap", CAST(coalesce(json_extract(geometries.json, '$.precision'), 'exact') AS TEXT) AS "precision", lengths, q_len, kernel, params, batch_min, batch_max, kv_len_min, kv_len_max, any_length, CAST(coalesce(json_extract(geometries.json, '$.chunk'), '0') AS INTEGER) AS "chunk" FROM regions JOIN runs ON runs.id = run JOIN geometries ON geometries.id = geometry;
CREATE VIEW timings AS SELECT label, device, backend, mode, CAST(coalesce(json_extract(geometries.json, '$.op'), 'mla') AS TEXT) AS "op", CAST(coalesce(json_extract(geometries.json, '$.heads'), '16') AS INTEGER) AS "heads", CAST(coalesce(json_extract(geometries.json, '$.kv_heads'), '1') AS INTEGER) AS "kv_heads", CAST(coalesce(json_extract(geometries.json, '$.qk_dim'), '576') AS INTEGER) AS "qk_dim", CAST(coalesce(json_extract(geometries.json, '$.v_dim'), '512') AS INTEGER) AS "v_dim", CAST(coalesce(json_extract(geometries.json, '$.q_dtype'), 'bf16') AS TEXT) AS "q_dtype", CAST(coalesce(json_extract(geometries.json, '$.kv_format'), 'bf16') AS TEXT) AS "kv_format", CAST(coalesce(json_extract(geometries.json, '$.page_size'), '64') AS INTEGER) AS "page_size", CAST(coalesce(json_extract(geometries.json, '$.window'), '0') AS INTEGER) AS "window", CAST(coalesce(json_extract(geometries.json, '$.soft_cap'), '0.0') AS REAL) AS "soft_cap", CAST(coalesce(json_extract(geometries.json, '$.precision'), 'exact') AS TEXT) AS "precision", lengths, q_len, kernel, params, run, round, sm_scale, batch, kv_len, status, median_us, floor_us, rel_error, plan_us, format_loss, holdout, message, samples_us, coalesce(json_extract(problems.json, '$.kv_capacity'), 0) AS kv_capacity, CAST(coalesce(json_extract(geometries.json, '$.chunk'), '0') AS INTEGER) AS "chunk" FROM trials JOIN problems ON problems.id = problem AND holdout < 2 JOIN runs ON runs.id = run JOIN geometries ON geometries.id = geometry;
COMMIT;
