PRAGMA application_id = 1296843092;
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE edge_passes (
  run INTEGER NOT NULL REFERENCES runs,
  key TEXT NOT NULL
);
INSERT INTO "edge_passes" VALUES(3,'7a97980ad47d85c8cb6ff0276f5e2729');
INSERT INTO "edge_passes" VALUES(3,'9984549152e0ebf3ae009487c88be945');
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
);
INSERT INTO "entries" VALUES(1,'plain/plain','plugin','entry.so','b681814d2f45a461a5b81c396435c908','','ok','','[{"problem":{"op":"mla","heads":4,"kv_heads":1,"qk_dim":576,"v_dim":512,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":0,"soft_cap":0.0,"precision":"exact","sm_scale":0.041666666666666664,"lengths":"uniform","batch":2,"kv_len":64,"q_len":1},"candidate":{"kernel":"plain","params":{}},"rounds_us":[[389.771,373.477,383.933],[382.21,378.895,383.853],[374.037,376.842,379.075]],"floor_us":6.53,"rel_error":0.002751734345039536,"read_several_formats":false}]');
INSERT INTO "entries" VALUES(2,'bad_zeros/bad_zeros','plugin','entry.so','b681814d2f45a461a5b81c396435c908','head 0 of checked token 0 has a relative error of 1, above 0.01','incorrect','mla 4 heads 576/512 bf16 page 64, 2 x 64','[]');
CREATE TABLE "geometries" (
  id INTEGER PRIMARY KEY,
  json TEXT NOT NULL UNIQUE
);
INSERT INTO "geometries" VALUES(1,'{"op":"mla","heads":4,"kv_heads":1,"qk_dim":576,"v_dim":512,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":0,"soft_cap":0.0,"precision":"exact"}');
INSERT INTO "geometries" VALUES(2,'{"op":"mla","heads":4,"kv_heads":1,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"fp8","page_size":2,"window":0,"soft_cap":0.0,"precision":"exact"}');
INSERT INTO "geometries" VALUES(3,'{"op":"gqa","heads":4,"kv_heads":2,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":48,"soft_cap":30.5,"precision":"exact"}');
CREATE TABLE outcomes (
  run INTEGER NOT NULL REFERENCES runs,
  problem INTEGER NOT NULL REFERENCES problems
);
INSERT INTO "outcomes" VALUES(3,2);
INSERT INTO "outcomes" VALUES(3,3);
INSERT INTO "outcomes" VALUES(3,4);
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
INSERT INTO "regions" VALUES(3,2,'{"op":"mla","heads":4,"kv_heads":1,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"fp8","page_size":2,"window":0,"soft_cap":0.0,"precision":"exact","lengths":"uniform","q_len":1,"any_length":false,"batch_min":1,"batch_max":4,"kv_len_min":32,"kv_len_max":128,"kernel":"splitk_cpu","params":{"ctas":4,"splits":2,"tile":32},"measured":[[2,64]]}','uniform',1,0,1,4,32,128,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','c103bdded3b9f1c1');
INSERT INTO "regions" VALUES(3,2,'{"op":"mla","heads":4,"kv_heads":1,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"fp8","page_size":2,"window":0,"soft_cap":0.0,"precision":"exact","lengths":"uniform","q_len":1,"any_length":false,"batch_min":1,"batch_max":4,"kv_len_min":256,"kv_len_max":1024,"kernel":"splitk_cpu","params":{"ctas":4,"splits":2,"tile":32},"measured":[[2,512]],"kernel_hash":"other"}','uniform',1,0,1,4,256,1024,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','other');
INSERT INTO "regions" VALUES(3,3,'{"op":"gqa","heads":4,"kv_heads":2,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":48,"soft_cap":30.5,"precision":"exact","lengths":"ragged","q_len":2,"any_length":false,"batch_min":1,"batch_max":4,"kv_len_min":48,"kv_len_max":192,"kernel":"bmm_openblas","params":{},"measured":[[2,96]]}','ragged',2,0,1,4,48,192,'bmm_openblas','{}','a4eb9ccdea0fb70d');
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
);
INSERT INTO "runs" VALUES(1,'default','graph','AMD EPYC','cpu','cpu/AMD EPYC/arch 0/2 units/32768 KiB cache','{"name":"AMD EPYC","backend":"cpu","fingerprint":"cpu/AMD EPYC/arch 0/2 units/32768 KiB cache","driver":"x86_64","index":0,"arch":0,"units":2,"shared_bytes":0,"cache_bytes":33554432,"memory_bytes":25273532416}','2026-12-31T07:11:06Z','host','mla-tune submit entry.so --shapes board.yaml --backend cpu --kernel plain --name plain','0.1.0',1,'17870436437380480476');
INSERT INTO "runs" VALUES(2,'default','graph','AMD EPYC','cpu','cpu/AMD EPYC/arch 0/2 units/32768 KiB cache','{"name":"AMD EPYC","backend":"cpu","fingerprint":"cpu/AMD EPYC/arch 0/2 units/32768 KiB cache","driver":"x86_64","index":0,"arch":0,"units":2,"shared_bytes":0,"cache_bytes":33554432,"memory_bytes":25273532416}','2026-12-31T07:11:06Z','host','mla-tune submit entry.so --shapes board.yaml --backend cpu --kernel bad_zeros --name bad_zeros','0.1.0',1,'2608748168771103383');
INSERT INTO "runs" VALUES(3,'l''été','graph','AMD EPYC','cpu','cpu/AMD EPYC/arch 0/2 units/32768 KiB cache','{"name":"AMD EPYC","backend":"cpu","fingerprint":"cpu/AMD EPYC/arch 0/2 units/32768 KiB cache","driver":"x86_64","index":0,"arch":0,"units":2,"shared_bytes":0,"cache_bytes":33554432,"memory_bytes":25273532416}','2026-12-31T07:11:06Z','host','mla-tune --shapes suite.yaml --backend cpu --label l''été --shard 0/1','0.1.0',1,'5875826602486431859');
CREATE TABLE shards (
  run INTEGER NOT NULL REFERENCES runs,
  suite TEXT NOT NULL,
  problems_hash TEXT NOT NULL,
  shard INTEGER NOT NULL,
  shard_count INTEGER NOT NULL,
  finished INTEGER NOT NULL
);
INSERT INTO "shards" VALUES(3,'suite','da4f1eaf27b66dbd1bda659308352b04',0,1,0);
INSERT INTO "shards" VALUES(3,'suite','da4f1eaf27b66dbd1bda659308352b04',0,1,1);
CREATE TABLE suites (
  run INTEGER NOT NULL REFERENCES runs,
  name TEXT NOT NULL,
  problems TEXT NOT NULL,
  built_in TEXT NOT NULL
, awaited INTEGER NOT NULL DEFAULT 0);
INSERT INTO "suites" VALUES(1,'board','[{"op":"mla","heads":4,"kv_heads":1,"qk_dim":576,"v_dim":512,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":0,"soft_cap":0.0,"precision":"exact","sm_scale":0.041666666666666664,"lengths":"uniform","batch":2,"kv_len":64,"q_len":1}]','["splitk_cpu","verify_cpu","persistent_cpu","bmm_openblas","splitk_sm90","splitk_sm90_fast","splitk_sm80","persistent_sm90","persistent_sm90_fast","persistent_sm80","splitk_gqa_sm90","splitk_gqa_sm80","persistent_gqa_sm90","persistent_gqa_sm80","verify_sm90","verify_sm80","bmm_cublas","splitk_gfx950","splitk_gfx950_fast","splitk_gfx942","splitk_gfx942_fast","persistent_gfx950","persistent_gfx950_fast","persistent_gfx942","persistent_gfx942_fast","bmm_rocblas"]',0);
INSERT INTO "suites" VALUES(2,'board','[{"op":"mla","heads":4,"kv_heads":1,"qk_dim":576,"v_dim":512,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":0,"soft_cap":0.0,"precision":"exact","sm_scale":0.041666666666666664,"lengths":"uniform","batch":2,"kv_len":64,"q_len":1}]','["splitk_cpu","verify_cpu","persistent_cpu","bmm_openblas","splitk_sm90","splitk_sm90_fast","splitk_sm80","persistent_sm90","persistent_sm90_fast","persistent_sm80","splitk_gqa_sm90","splitk_gqa_sm80","persistent_gqa_sm90","persistent_gqa_sm80","verify_sm90","verify_sm80","bmm_cublas","splitk_gfx950","splitk_gfx950_fast","splitk_gfx942","splitk_gfx942_fast","persistent_gfx950","persistent_gfx950_fast","persistent_gfx942","persistent_gfx942_fast","bmm_rocblas"]',0);
INSERT INTO "suites" VALUES(3,'suite','[{"op":"mla","heads":4,"kv_heads":1,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"fp8","page_size":2,"window":0,"soft_cap":0.0,"precision":"exact","sm_scale":0.125,"lengths":"uniform","batch":2,"kv_len":64,"q_len":1},{"op":"mla","heads":4,"kv_heads":1,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"fp8","page_size":2,"window":0,"soft_cap":0.0,"precision":"exact","sm_scale":0.125,"lengths":"uniform","batch":2,"kv_len":512,"q_len":1},{"op":"gqa","heads":4,"kv_heads":2,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":48,"soft_cap":30.5,"precision":"exact","sm_scale":0.125,"lengths":{"each":[96,8]},"batch":2,"kv_len":96,"q_len":2}]','["splitk_cpu","verify_cpu","persistent_cpu","bmm_openblas","splitk_sm90","splitk_sm90_fast","splitk_sm80","persistent_sm90","persistent_sm90_fast","persistent_sm80","splitk_gqa_sm90","splitk_gqa_sm80","persistent_gqa_sm90","persistent_gqa_sm80","verify_sm90","verify_sm80","bmm_cublas","splitk_gfx950","splitk_gfx950_fast","splitk_gfx942","splitk_gfx942_fast","persistent_gfx950","persistent_gfx950_fast","persistent_gfx942","persistent_gfx942_fast","bmm_rocblas"]',1);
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
INSERT INTO "trials" VALUES(1,1,1,'c49c7210017a3a3ddbed73399ef8ba12',0,'plain','{}','b681814d2f45a461a5b81c396435c908',1,0,'ok','',355.51,9.334,13.701,1.81305163536084790361e-03,9.01353832460927151259e-07,0.0,'[387.338,351.614,352.275,355.51,366.347]',0,0,0);
INSERT INTO "trials" VALUES(2,1,1,'c49c7210017a3a3ddbed73399ef8ba12',0,'plain','{}','b681814d2f45a461a5b81c396435c908',1,1,'ok','',350.613,9.334,0.41,1.81305163536084790361e-03,9.01353832460927151259e-07,0.0,'[411.734,349.371,350.673,350.613,347.969,351.744,349.451]',0,0,0);
INSERT INTO "trials" VALUES(3,1,1,'c49c7210017a3a3ddbed73399ef8ba12',0,'plain','{}','b681814d2f45a461a5b81c396435c908',1,2,'ok','',357.723,9.334,0.21,1.81305163536084790361e-03,9.01353832460927151259e-07,0.0,'[404.073,370.403,358.554,356.131,356.842,357.723,355.851]',0,0,0);
INSERT INTO "trials" VALUES(4,1,1,'c49c7210017a3a3ddbed73399ef8ba12',0,'plain','{}','b681814d2f45a461a5b81c396435c908',1,3,'ok','',363.362,9.334,0.46,1.85604096211622869062e-03,1.48344201988948043435e-06,0.0,'[413.347,365.135,362.521,362.791,363.362,363.983,360.528]',0,0,0);
INSERT INTO "trials" VALUES(5,3,2,'54e425fe710d71f21b57167cfadac447',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','c103bdded3b9f1c1',1,0,'ok','',15.273,1.252,0.53,0.0020026749517829,4.15509195050844937213e-07,2.71363622394771020207e-02,'[33.21,15.273,13.35,17.997,14.422]',0,0,0);
INSERT INTO "trials" VALUES(6,3,2,'54e425fe710d71f21b57167cfadac447',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','c103bdded3b9f1c1',1,1,'ok','',14.111,1.252,0.561,0.0020026749517829,4.15509195050844937213e-07,2.71363622394771020207e-02,'[23999.585,28010.183,32.799,14.111,12.589,12.058,11.958]',0,0,0);
INSERT INTO "trials" VALUES(7,3,2,'54e425fe710d71f21b57167cfadac447',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','c103bdded3b9f1c1',1,2,'ok','',14.652,1.252,0.711,0.0020026749517829,4.15509195050844937213e-07,2.71363622394771020207e-02,'[35.703,13.89,14.572,15.443,14.652,14.942,13.65]',0,0,0);
INSERT INTO "trials" VALUES(8,3,2,'54e425fe710d71f21b57167cfadac447',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','c103bdded3b9f1c1',1,3,'ok','',14.532,1.252,0.52,1.8840531606288076806e-03,1.45618497882082920114e-06,2.71363622394771020207e-02,'[36.455,15.173,14.382,14.091,13.491,14.532,15.142]',0,0,0);
INSERT INTO "trials" VALUES(9,3,3,'0827942ace5e79c40425f1bafaa7fb53',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','other',1,0,'ok','',13983.8815,2.143,0.701,1.77269130833364102137e-03,5.45419535313840242451e-07,2.74478537104241790411e-02,'[11977.975,15989.788,8002.245,19989.254]',0,0,0);
INSERT INTO "trials" VALUES(10,3,3,'0827942ace5e79c40425f1bafaa7fb53',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','other',1,1,'ok','',8275.242,2.143,0.691,1.77269130833364102137e-03,5.45419535313840242451e-07,2.74478537104241790411e-02,'[8275.242,15983.71,7998.74,16004.661,8010.808,15980.184,8002.456]',0,0,0);
INSERT INTO "trials" VALUES(11,3,3,'0827942ace5e79c40425f1bafaa7fb53',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','other',1,2,'ok','',8048.184,2.143,0.55,1.77269130833364102137e-03,5.45419535313840242451e-07,2.74478537104241790411e-02,'[7923.978,16038.331,7997.669,15998.863,8048.184,11947.5,7991.72]',0,0,0);
INSERT INTO "trials" VALUES(12,3,3,'0827942ace5e79c40425f1bafaa7fb53',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','other',1,3,'ok','',9784.263,2.143,0.721,2.00484995877481513709e-03,3.54333703711517955525e-07,2.74478537104241790411e-02,'[9784.263,14495.66,7982.676,16018.381,7983.878,15990.77,7999.652]',0,0,0);
INSERT INTO "trials" VALUES(13,3,4,'abe7d490158f7814e10b0dc7ffd6d946',0,'bmm_openblas','{}','a4eb9ccdea0fb70d',0,0,'ok','',6853.723,1.683,0.451,2.20748664401617831695e-03,3.47892636476387906441e-07,0.0,'[9120.754,6853.723,6339.165,5651.459,7997.718]',0,0,0);
INSERT INTO "trials" VALUES(14,3,4,'abe7d490158f7814e10b0dc7ffd6d946',0,'bmm_openblas','{}','a4eb9ccdea0fb70d',0,1,'ok','',5754.022,1.683,0.571,2.20748664401617831695e-03,3.47892636476387906441e-07,0.0,'[8677.462,8314.1,3683.855,4918.285,5313.535,5754.022,6220.147]',0,0,0);
INSERT INTO "trials" VALUES(15,3,4,'abe7d490158f7814e10b0dc7ffd6d946',0,'bmm_openblas','{}','a4eb9ccdea0fb70d',0,2,'ok','',12001.64,1.683,0.251,2.20748664401617831695e-03,3.47892636476387906441e-07,0.0,'[10324.649,7064.847,16915.56,23973.276,16015.628,7956.517,12001.64]',0,0,0);
INSERT INTO "trials" VALUES(16,3,4,'abe7d490158f7814e10b0dc7ffd6d946',0,'bmm_openblas','{}','a4eb9ccdea0fb70d',0,3,'ok','',15983.279,1.683,0.511,2.03106448224774733743e-03,3.7178803857784714637e-07,0.0,'[16006.243,15983.279,7987.353,12013.468,15997.751,3973.356,16016.288]',0,0,0);
CREATE TABLE wrong_entries (
  run INTEGER NOT NULL REFERENCES runs,
  kernel TEXT NOT NULL,
  kernel_hash TEXT NOT NULL
);
INSERT INTO "wrong_entries" VALUES(2,'bad_zeros','b681814d2f45a461a5b81c396435c908');
CREATE INDEX trials_by_run ON trials (run);
CREATE INDEX regions_by_run ON regions (run);
CREATE INDEX trials_by_problem ON trials (problem);
CREATE VIEW routes AS SELECT label, device, backend, mode, CAST(coalesce(json_extract(geometries.json, '$.op'), 'mla') AS TEXT) AS "op", CAST(coalesce(json_extract(geometries.json, '$.heads'), '16') AS INTEGER) AS "heads", CAST(coalesce(json_extract(geometries.json, '$.kv_heads'), '1') AS INTEGER) AS "kv_heads", CAST(coalesce(json_extract(geometries.json, '$.qk_dim'), '576') AS INTEGER) AS "qk_dim", CAST(coalesce(json_extract(geometries.json, '$.v_dim'), '512') AS INTEGER) AS "v_dim", CAST(coalesce(json_extract(geometries.json, '$.q_dtype'), 'bf16') AS TEXT) AS "q_dtype", CAST(coalesce(json_extract(geometries.json, '$.kv_format'), 'bf16') AS TEXT) AS "kv_format", CAST(coalesce(json_extract(geometries.json, '$.page_size'), '64') AS INTEGER) AS "page_size", CAST(coalesce(json_extract(geometries.json, '$.window'), '0') AS INTEGER) AS "window", CAST(coalesce(json_extract(geometries.json, '$.soft_cap'), '0.0') AS REAL) AS "soft_cap", CAST(coalesce(json_extract(geometries.json, '$.precision'), 'exact') AS TEXT) AS "precision", lengths, q_len, kernel, params, batch_min, batch_max, kv_len_min, kv_len_max, any_length, CAST(coalesce(json_extract(geometries.json, '$.chunk'), '0') AS INTEGER) AS "chunk" FROM regions JOIN runs ON runs.id = run JOIN geometries ON geometries.id = geometry;
CREATE VIEW timings AS SELECT label, device, backend, mode, CAST(coalesce(json_extract(geometries.json, '$.op'), 'mla') AS TEXT) AS "op", CAST(coalesce(json_extract(geometries.json, '$.heads'), '16') AS INTEGER) AS "heads", CAST(coalesce(json_extract(geometries.json, '$.kv_heads'), '1') AS INTEGER) AS "kv_heads", CAST(coalesce(json_extract(geometries.json, '$.qk_dim'), '576') AS INTEGER) AS "qk_dim", CAST(coalesce(json_extract(geometries.json, '$.v_dim'), '512') AS INTEGER) AS "v_dim", CAST(coalesce(json_extract(geometries.json, '$.q_dtype'), 'bf16') AS TEXT) AS "q_dtype", CAST(coalesce(json_extract(geometries.json, '$.kv_format'), 'bf16') AS TEXT) AS "kv_format", CAST(coalesce(json_extract(geometries.json, '$.page_size'), '64') AS INTEGER) AS "page_size", CAST(coalesce(json_extract(geometries.json, '$.window'), '0') AS INTEGER) AS "window", CAST(coalesce(json_extract(geometries.json, '$.soft_cap'), '0.0') AS REAL) AS "soft_cap", CAST(coalesce(json_extract(geometries.json, '$.precision'), 'exact') AS TEXT) AS "precision", lengths, q_len, kernel, params, run, round, sm_scale, batch, kv_len, status, median_us, floor_us, rel_error, plan_us, format_loss, holdout, message, samples_us, CAST(coalesce(json_extract(geometries.json, '$.chunk'), '0') AS INTEGER) AS "chunk" FROM trials JOIN problems ON problems.id = problem JOIN runs ON runs.id = run JOIN geometries ON geometries.id = geometry;
COMMIT;
