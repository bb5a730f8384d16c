PRAGMA application_id = 1296843092;
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE edge_passes (
  run INTEGER NOT NULL REFERENCES runs,
  key TEXT NOT NULL
);
INSERT INTO "edge_passes" VALUES(3,'49f1a3e98ce7b45b6b4dba9e4e406275');
INSERT INTO "edge_passes" VALUES(3,'0ebe9fc565b56473ac336ef09056556d');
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
INSERT INTO "entries" VALUES(1,'plain/plain','plugin','entry.so','6706f2a3654c2489853f01c8c8d3cf87','','ok','','[{"problem":{"op":"mla","heads":4,"kv_heads":1,"qk_dim":576,"v_dim":512,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":0,"soft_cap":0.0,"precision":"exact","sm_scale":0.041666666666666664,"lengths":"uniform","batch":2,"kv_len":64,"q_len":1},"candidate":{"kernel":"plain","params":{}},"rounds_us":[[443.902,436.991,458.925],[442.44,456.211,481.818],[458.294,490.311,450.162]],"floor_us":4.326,"rel_error":0.0019630368487521073,"read_several_formats":false}]');
INSERT INTO "entries" VALUES(2,'bad_zeros/bad_zeros','plugin','entry.so','6706f2a3654c2489853f01c8c8d3cf87','head 0 of checked token 0 has a relative error of 1, above 0.01','incorrect','mla 4 heads 576/512 bf16 page 64, 2 x 64','[]');
CREATE TABLE geometries (
  id INTEGER PRIMARY KEY,
  json TEXT NOT NULL UNIQUE,
  op TEXT NOT NULL,
  heads INTEGER NOT NULL,
  kv_heads INTEGER NOT NULL,
  qk_dim INTEGER NOT NULL,
  v_dim INTEGER NOT NULL,
  q_dtype TEXT NOT NULL,
  kv_format TEXT NOT NULL,
  page_size INTEGER NOT NULL,
  "window" INTEGER NOT NULL,
  soft_cap REAL NOT NULL,
  precision TEXT NOT NULL
);
INSERT INTO "geometries" VALUES(1,'{"op":"mla","heads":4,"kv_heads":1,"qk_dim":576,"v_dim":512,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":0,"soft_cap":0.0,"precision":"exact"}','mla',4,1,576,512,'bf16','bf16',64,0,0.0,'exact');
INSERT INTO "geometries" VALUES(2,'{"op":"mla","heads":4,"kv_heads":1,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"fp8","page_size":2,"window":0,"soft_cap":0.0,"precision":"exact"}','mla',4,1,64,64,'bf16','fp8',2,0,0.0,'exact');
INSERT INTO "geometries" VALUES(3,'{"op":"gqa","heads":4,"kv_heads":2,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":48,"soft_cap":30.5,"precision":"exact"}','gqa',4,2,64,64,'bf16','bf16',64,48,30.5,'exact');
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
INSERT INTO "regions" VALUES(1,1,'{"op":"mla","heads":4,"kv_heads":1,"qk_dim":576,"v_dim":512,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":0,"soft_cap":0.0,"precision":"exact","lengths":"uniform","q_len":1,"any_length":false,"batch_min":1,"batch_max":4,"kv_len_min":32,"kv_len_max":128,"kernel":"plain","params":{},"measured":[[2,64]]}','uniform',1,0,1,4,32,128,'plain','{}','6706f2a3654c2489853f01c8c8d3cf87');
INSERT INTO "regions" VALUES(3,2,'{"op":"mla","heads":4,"kv_heads":1,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"fp8","page_size":2,"window":0,"soft_cap":0.0,"precision":"exact","lengths":"uniform","q_len":1,"any_length":false,"batch_min":1,"batch_max":4,"kv_len_min":32,"kv_len_max":128,"kernel":"splitk_cpu","params":{"ctas":4,"splits":2,"tile":32},"measured":[[2,64]]}','uniform',1,0,1,4,32,128,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','b43126b714f5965d');
INSERT INTO "regions" VALUES(3,2,'{"op":"mla","heads":4,"kv_heads":1,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"fp8","page_size":2,"window":0,"soft_cap":0.0,"precision":"exact","lengths":"uniform","q_len":1,"any_length":false,"batch_min":1,"batch_max":4,"kv_len_min":256,"kv_len_max":1024,"kernel":"splitk_cpu","params":{"ctas":4,"splits":2,"tile":32},"measured":[[2,512]],"kernel_hash":"other"}','uniform',1,0,1,4,256,1024,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','other');
INSERT INTO "regions" VALUES(3,3,'{"op":"gqa","heads":4,"kv_heads":2,"qk_dim":64,"v_dim":64,"q_dtype":"bf16","kv_format":"bf16","page_size":64,"window":48,"soft_cap":30.5,"precision":"exact","lengths":"ragged","q_len":2,"any_length":false,"batch_min":1,"batch_max":4,"kv_len_min":48,"kv_len_max":192,"kernel":"bmm_openblas","params":{},"measured":[[2,96]]}','ragged',2,0,1,4,48,192,'bmm_openblas','{}','a82a9ab356f98ce4');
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
INSERT INTO "runs" VALUES(1,'default','graph','AMD EPYC','cpu','cpu/AMD EPYC/arch 0/2 units/32768 KiB cache','{"name":"AMD EPYC","backend":"cpu","fingerprint":"cpu/AMD EPYC/arch 0/2 units/32768 KiB cache","driver":"x86_64","index":0,"arch":0,"units":2,"shared_bytes":0,"cache_bytes":33554432,"memory_bytes":25273532416}','2026-12-31T06:49:59Z','host','mla-tune submit entry.so --shapes board.yaml --backend cpu --kernel plain --name plain','0.1.0',1,'2808985291768696251');
INSERT INTO "runs" VALUES(2,'default','graph','AMD EPYC','cpu','cpu/AMD EPYC/arch 0/2 units/32768 KiB cache','{"name":"AMD EPYC","backend":"cpu","fingerprint":"cpu/AMD EPYC/arch 0/2 units/32768 KiB cache","driver":"x86_64","index":0,"arch":0,"units":2,"shared_bytes":0,"cache_bytes":33554432,"memory_bytes":25273532416}','2026-12-31T06:49:59Z','host','mla-tune submit entry.so --shapes board.yaml --backend cpu --kernel bad_zeros --name bad_zeros','0.1.0',1,'18162045564015053156');
INSERT INTO "runs" VALUES(3,'l''été','graph','AMD EPYC','cpu','cpu/AMD EPYC/arch 0/2 units/32768 KiB cache','{"name":"AMD EPYC","backend":"cpu","fingerprint":"cpu/AMD EPYC/arch 0/2 units/32768 KiB cache","driver":"x86_64","index":0,"arch":0,"units":2,"shared_bytes":0,"cache_bytes":33554432,"memory_bytes":25273532416}','2026-12-31T06:49:59Z','host','mla-tune --shapes suite.yaml --backend cpu --label l''été --shard 0/1','0.1.0',1,'17955306378144881799');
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
INSERT INTO "trials" VALUES(1,1,1,'58bfa6f383e8807710e512993e76d4a5',0,'plain','{}','6706f2a3654c2489853f01c8c8d3cf87',1,0,'ok','',439.415,4.937,0.44,1.83484063171741223e-03,3.61825331474108224938e-07,0.0,'[439.415,458.294,416.381,415.279,456.951]',0,0,0);
INSERT INTO "trials" VALUES(2,1,1,'58bfa6f383e8807710e512993e76d4a5',0,'plain','{}','6706f2a3654c2489853f01c8c8d3cf87',1,1,'ok','',451.293,4.937,0.1,1.83484063171741223e-03,3.61825331474108224938e-07,0.0,'[451.293,472.654,423.201,423.802,413.607,523.34,459.436]',0,0,0);
INSERT INTO "trials" VALUES(3,1,1,'58bfa6f383e8807710e512993e76d4a5',0,'plain','{}','6706f2a3654c2489853f01c8c8d3cf87',1,2,'ok','',441.829,4.937,0.09,1.83484063171741223e-03,3.61825331474108224938e-07,0.0,'[443.742,441.829,425.154,508.107,412.135,505.394,421.619]',0,0,0);
INSERT INTO "trials" VALUES(4,1,1,'58bfa6f383e8807710e512993e76d4a5',0,'plain','{}','6706f2a3654c2489853f01c8c8d3cf87',1,3,'ok','',435.72,4.937,0.23,1.71567410940538398952e-03,3.73070833781241617543e-07,0.0,'[460.888,418.915,427.328,435.72,418.484,456.661,480.877]',0,0,0);
INSERT INTO "trials" VALUES(5,3,2,'5a10c9f9866f0d1debcb9f1c35ec2c66',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','b43126b714f5965d',1,0,'ok','',19.209,1.922,0.271,2.0227098731811481852e-03,2.88319730756825265416e-07,2.95274513115366711579e-02,'[7991.018,10250.489,19.209,9.985,9.605]',0,0,0);
INSERT INTO "trials" VALUES(6,3,2,'5a10c9f9866f0d1debcb9f1c35ec2c66',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','b43126b714f5965d',1,1,'ok','',9.775,1.922,0.17,2.0227098731811481852e-03,2.88319730756825265416e-07,2.95274513115366711579e-02,'[18.738,9.494,8.793,9.324,9.845,9.775,9.925]',0,0,0);
INSERT INTO "trials" VALUES(7,3,2,'5a10c9f9866f0d1debcb9f1c35ec2c66',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','b43126b714f5965d',1,2,'ok','',9.213,1.922,0.12,2.0227098731811481852e-03,2.88319730756825265416e-07,2.95274513115366711579e-02,'[13.7,9.213,8.512,9.364,8.623,9.274,8.633]',0,0,0);
INSERT INTO "trials" VALUES(8,3,2,'5a10c9f9866f0d1debcb9f1c35ec2c66',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','b43126b714f5965d',1,3,'ok','',10.015,1.922,0.101,1.79805702951964089565e-03,2.26309608386543459346e-07,2.95274513115366711579e-02,'[20.541,10.075,10.015,11.207,9.244,9.004,9.915]',0,0,0);
INSERT INTO "trials" VALUES(9,3,3,'9332b245696869813b54a1ea0397d2bd',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','other',1,0,'ok','',56.814,1.572,0.21,2.03206799607933731588e-03,2.97403278892716116388e-07,3.50914877412201037243e-02,'[64.046,56.535,54.831,71.596,56.814]',0,0,0);
INSERT INTO "trials" VALUES(10,3,3,'9332b245696869813b54a1ea0397d2bd',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','other',1,1,'ok','',56.234,1.572,0.07,2.03206799607933731588e-03,2.97403278892716116388e-07,3.50914877412201037243e-02,'[51.888,57.305,60.28,50.175,49.864,56.234,56.714]',0,0,0);
INSERT INTO "trials" VALUES(11,3,3,'9332b245696869813b54a1ea0397d2bd',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','other',1,2,'ok','',52.207,1.572,0.04,2.03206799607933731588e-03,2.97403278892716116388e-07,3.50914877412201037243e-02,'[52.207,52.849,48.001,50.355,48.232,101.261,52.649]',0,0,0);
INSERT INTO "trials" VALUES(12,3,3,'9332b245696869813b54a1ea0397d2bd',0,'splitk_cpu','{"ctas":4,"splits":2,"tile":32}','other',1,3,'ok','',43.155,1.572,0.07,1.93538163306028248786e-03,2.2687063516713124045e-07,3.50914877412201037243e-02,'[42.193,43.155,42.013,40.16,43.805,50.645,51.848]',0,0,0);
INSERT INTO "trials" VALUES(13,3,4,'50973ea43f2b9c4411a72db84e2489af',0,'bmm_openblas','{}','a82a9ab356f98ce4',0,0,'ok','',11.828,1.482,0.28,1.93254124566378865032e-03,3.22578951550411829884e-07,0.0,'[39.82,12.929,11.828,11.527,11.397]',0,0,0);
INSERT INTO "trials" VALUES(14,3,4,'50973ea43f2b9c4411a72db84e2489af',0,'bmm_openblas','{}','a82a9ab356f98ce4',0,1,'ok','',14.431,1.482,0.22,1.93254124566378865032e-03,3.22578951550411829884e-07,0.0,'[38.177,15.704,14.401,13.9,14.582,14.431,14.292]',0,0,0);
INSERT INTO "trials" VALUES(15,3,4,'50973ea43f2b9c4411a72db84e2489af',0,'bmm_openblas','{}','a82a9ab356f98ce4',0,2,'ok','',12.458,1.482,0.081,1.93254124566378865032e-03,3.22578951550411829884e-07,0.0,'[22.213,12.458,11.897,11.367,12.459,11.547,24.787]',0,0,0);
INSERT INTO "trials" VALUES(16,3,4,'50973ea43f2b9c4411a72db84e2489af',0,'bmm_openblas','{}','a82a9ab356f98ce4',0,3,'ok','',11.948,1.482,0.32,2.08589727509011059816e-03,4.12908463864880559412e-07,0.0,'[33.359,12.459,12.038,11.507,11.938,11.297,11.948]',0,0,0);
CREATE TABLE wrong_entries (
  run INTEGER NOT NULL REFERENCES runs,
  kernel TEXT NOT NULL,
  kernel_hash TEXT NOT NULL
);
INSERT INTO "wrong_entries" VALUES(2,'bad_zeros','6706f2a3654c2489853f01c8c8d3cf87');
CREATE INDEX trials_by_run ON trials (run);
CREATE INDEX regions_by_run ON regions (run);
CREATE VIEW timings AS
SELECT label, device, backend, mode, op, heads, kv_heads, qk_dim, v_dim, q_dtype, kv_format, page_size, "window",
       soft_cap, precision, lengths, q_len, kernel, params, run, round, sm_scale, batch, kv_len, status, median_us,
       floor_us, rel_error, plan_us, format_loss, holdout, message, samples_us
FROM trials
JOIN runs ON runs.id = trials.run
JOIN problems ON problems.id = trials.problem
JOIN geometries ON geometries.id = problems.geometry;
CREATE VIEW routes AS
SELECT label, device, backend, mode, op, heads, kv_heads, qk_dim, v_dim, q_dtype, kv_format, page_size, "window",
       soft_cap, precision, lengths, q_len, kernel, params, batch_min, batch_max, kv_len_min, kv_len_max, any_length
FROM regions
JOIN runs ON runs.id = regions.run
JOIN geometries ON geometries.id = regions.geometry;
CREATE INDEX trials_by_problem ON trials (problem);
COMMIT;
