// The report's sections, drawn from what page_data.cpp gathered.

const data = JSON.parse(document.getElementById("data").textContent);
const chosen = {series: data.series[0], workload: undefined, shapes: [], shape: undefined};

const GREY = "var(--soft)";
const byId = id => document.getElementById(id);
const problemOf = shape => data.problems[shape.problem];
const hasWinner = shape => shape.winner !== undefined;
const winnerOf = shape => data.candidates[shape.winner];
const shapeName = shape => `${problemOf(shape).batch} × ${tokens(problemOf(shape).kv_len)}`;
const gigabytes = (shape, time) => problemOf(shape).bytes / time / 1e3;
const moment = text => text.replace("T", " ").slice(0, 16);
const EARLIER = "by an earlier timing method";
const shortCommit = commit => commit.replace(/^(.{7})\w*/, "$1").replace("-dirty", "+");
const triples = flat => Array.from({length: flat.length / 3}, (_, index) => flat.slice(3 * index, 3 * index + 3));

// A kernel keeps its colour throughout, and winners get the first ones. Others' kernels are diamonds, and take the
// colours from the end, so that a mark seldom stands for two kernels.
const byPrecedence = [...data.series.flatMap(series => series.shapes.filter(hasWinner).map(winnerOf)), ...data.candidates];
const [ours, peers] = [true, false].map(wanted =>
  distinct(byPrecedence.filter(candidate => candidate.is_ours === wanted).map(candidate => candidate.kernel)));
const colourOf = kernel => `var(--c${ours.includes(kernel) ? ours.indexOf(kernel) % 8 : 7 - (peers.indexOf(kernel) % 8)})`;
const markOf = ({kernel, is_ours}) => ({colour: colourOf(kernel), diamond: !is_ours});
const kernelLegend = candidates => legend(distinct(candidates.map(candidate => candidate.kernel))
  .map(name => ({name, colour: colourOf(name), mark: ours.includes(name) ? "" : "diamond"})));
const FLOOR = {name: "floor: a kernel that only reads as many bytes", colour: GREY, mark: "dash"};
const ringed = name => ({name, colour: "var(--ink)", mark: "ringed"});
const TIME_AXIS = "Time of a call in µs (lower is better)";

function shapeTip(shape) {
  if (!hasWinner(shape)) return `${shapeName(shape)}\nNo kernel finished; see Failures`;
  return `${shapeName(shape)}: ${figure(shape.time_us)} µs, ${figure(gigabytes(shape, shape.time_us))} GB/s
${percent(shape.floor_us / shape.time_us)} of the floor's speed, error ${shape.rel_error.toFixed(4)}
${winnerOf(shape).text}${shape.outdated ? `\nTimed ${EARLIER}` : ""}`;
}

function drawFigures() {
  const timed = chosen.shapes.filter(hasWinner);
  const of = body => (timed.length ? body() : "–");
  const figures = [
    ["Shapes", grouped.format(chosen.shapes.length)],
    ["Geomean time", of(() => `${figure(geomean(timed.map(shape => shape.time_us)))} µs`)],
    ["Of the floor's speed", of(() => percent(geomean(timed.map(shape => shape.floor_us / shape.time_us))))],
    ["Best bandwidth", of(() => `${figure(most(timed.map(shape => gigabytes(shape, shape.time_us))))} GB/s`)],
    ["Worst error", of(() => most(timed.map(shape => shape.rel_error)).toFixed(4))],
    ["Trials of this label", grouped.format(chosen.series.trials)],
    ["Failed trials", grouped.format(chosen.series.failures.length)]];
  byId("figures").replaceChildren(...figures.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));
}

function winners() {
  const batches = ascending(chosen.shapes.map(shape => problemOf(shape).batch));
  const lengths = ascending(chosen.shapes.map(shape => problemOf(shape).kv_len));
  const shapes = new Map(chosen.shapes.map(shape => [`${problemOf(shape).batch} ${problemOf(shape).kv_len}`, shape]));
  const roomy = lengths.length <= 7 && batches.length <= 10;
  const dense = lengths.length > 9 || batches.length > 18;  // Only colours fit, and the tips give the rest.
  const everyNth = (values, room) => (value, index) => !dense || index % Math.ceil(values.length / room) === 0;
  const [namesLength, namesBatch] = [everyNth(lengths, 8), everyNth(batches, 16)];
  const caption = ({kernel, splits}) =>
    kernel.split("_")[0] + (splits && lengths.length <= 3 ? `, ${splits} split${splits === "1" ? "" : "s"}` : "");
  const face = shape => (hasWinner(shape)
    ? [figure(shape.time_us), roomy && [" µs", html("small", {}, caption(winnerOf(shape)))]] : "failed");
  const cell = shape => shape && html("button", {
    colour: hasWinner(shape) ? colourOf(winnerOf(shape).kernel) : "var(--bad)", "data-problem": shape.problem,
    "aria-pressed": shape === chosen.shape, tip: () => shapeTip(shape), onclick: () => chooseShape(shape),
    ...(dense && {"aria-label": shapeName(shape)}),
  }, !dense && face(shape));
  const height = Math.max(dense ? 8 : roomy ? 34 : 22, Math.min(88, 280 / batches.length - 3));
  return [
    html("div", {class: "axis"}, "Tokens in a sequence (kv_len)"),
    html("div", {class: "beside"}, html("div", {class: "axis upright"}, "Sequences (batch)"),
      html("div", {class: "scroll"}, html("table", {class: dense ? "map dense" : "map", style: `--height: ${height}px`},
        html("tr", {}, html("th"),
          lengths.map((length, index) => html("th", {scope: "col"}, namesLength(length, index) && tokens(length)))),
        batches.map((batch, index) => html("tr", {}, html("th", {scope: "row"}, namesBatch(batch, index) && batch),
          lengths.map(length => html("td", {}, cell(shapes.get(`${batch} ${length}`))))))))),
    kernelLegend(chosen.shapes.filter(hasWinner).map(winnerOf))];
}

const BALANCED = "balanced\non the GPU";
const NO_SETTING = "no split\nsetting";

// Of someone else's kernel, all that is known is what it was asked for.
function splitsOf({splits, most_splits, params}) {
  if (splits) return most_splits ?? BALANCED;
  return params.splits || params.num_splits || NO_SETTING;
}

function splits(width) {
  const shape = chosen.shape;
  const tried = triples(shape.times).map(([place, time, finalist]) =>
    ({place, time, finalist, candidate: data.candidates[place], splits: splitsOf(data.candidates[place])}));
  if (!tried.length) return empty("No candidate worked on this shape.");
  const counts = ascending(tried.map(entry => entry.splits).filter(Number.isInteger));
  const names = [BALANCED, NO_SETTING].filter(name => tried.some(entry => entry.splits === name));
  const columns = [...counts, ...names];
  const traces = distinct(tried.map(entry => entry.candidate.kernel)).map(kernel => ({
    colour: colourOf(kernel),
    points: counts.map((count, column) => [column, least(
      tried.filter(entry => entry.candidate.kernel === kernel && entry.splits === count).map(entry => entry.time))])
      .filter(([, time]) => time < Infinity)}));
  const times = [...tried.map(entry => entry.time), shape.floor_us].filter(Boolean);
  return [
    chart({width, traces, level: shape.floor_us,
      x: countAxis("Splits that ran (parts of one sequence)", counts, names),
      y: logAxis(TIME_AXIS, least(times), most(times), grouped.format),
      dots: tried.sort((a, b) => b.time - a.time).map(({place, time, finalist, candidate, splits}) => ({
        x: columns.indexOf(splits), y: time, ...markOf(candidate), hollow: !finalist,
        chosen: place === shape.winner, tip: () => `${figure(time)} µs\n${candidate.text}`}))}),
    kernelLegend(tried.map(entry => entry.candidate)),
    legend([tried.some(entry => !entry.finalist) && {name: "dropped after one round", colour: GREY, mark: "hollow"},
      shape.floor_us > 0 && FLOOR, hasWinner(shape) && ringed(`the winner: ${winnerOf(shape).text}`)])];
}

function bandwidth(width) {
  const shapes = chosen.shapes.filter(shape => shape.floor_us).sort((a, b) => problemOf(a).bytes - problemOf(b).bytes);
  if (!shapes.length) return empty("No shape of this workload has a time.");
  const floors = shapes.map(shape => ({x: problemOf(shape).bytes, y: gigabytes(shape, shape.floor_us), colour: GREY,
    hollow: true, tip: () => `${shapeName(shape)}: the floor is ${figure(shape.floor_us)} µs`}));
  const reached = shapes.map(shape => ({x: problemOf(shape).bytes, y: gigabytes(shape, shape.time_us),
    ...markOf(winnerOf(shape)), chosen: shape === chosen.shape, tip: () => shapeTip(shape),
    onclick: () => chooseShape(shape)}));
  const dots = [...floors, ...reached];
  return [
    chart({width, dots, x: logAxis("Data of a call: cache, Q and output", floors[0].x, floors.at(-1).x, bytes),
      y: linearAxis("GB/s (higher is better)", 0, most(dots.map(dot => dot.y))),
      traces: floors.length > 100 ? [] : [{colour: GREY, faint: true, points: floors.map(dot => [dot.x, dot.y])}]}),
    kernelLegend(shapes.map(winnerOf)),
    legend([{...FLOOR, mark: "hollow"}, chosen.shape.floor_us > 0 && ringed(`the chosen shape, ${shapeName(chosen.shape)}`)])];
}

const comparableRuns = () => data.runs.filter(run => run.setting === chosen.series.setting);

function pastTimes(width) {
  const steps = comparableRuns().flatMap(run => triples(run.times).filter(([problem]) => problem === chosen.shape.problem)
    .map(([, place, time]) => ({run, time, candidate: data.candidates[place]})));
  if (!steps.length) return empty("No run finished this shape.");
  const times = steps.map(step => step.time);
  const labelled = distinct(steps.map(step => step.run.label)).length > 1;
  const committed = distinct(steps.map(step => step.run.commit)).length > 1;
  const names = steps.map(({run}) => {
    if (committed && run.commit) return `${shortCommit(run.commit)} ${run.started_at.slice(5, 10)}`;
    return labelled ? [...run.label].slice(0, 14).join("") : moment(run.started_at).slice(5);
  });
  const traces = distinct(steps.map(step => step.run.method_version)).map(version => ({colour: GREY,
    points: steps.flatMap(({run, time}, index) => (run.method_version === version ? [[index, time]] : []))}));
  const origin = run => `${run.label}, ${moment(run.started_at)} UTC${run.commit && `, commit ${run.commit}`}` +
    (run.outdated ? `\nTimed ${EARLIER}` : "");
  return [
    chart({width, traces, x: listAxis("Runs, oldest first", names),
      y: linearAxis(TIME_AXIS, 0.95 * least(times), 1.05 * most(times)),
      dots: steps.map(({run, time, candidate}, index) => ({x: index, y: time, ...markOf(candidate),
        hollow: run.outdated, tip: () => `${figure(time)} µs\n${origin(run)}\n${candidate.text}`}))}),
    kernelLegend(steps.map(step => step.candidate)),
    steps.some(step => step.run.outdated) && legend([{name: `timed ${EARLIER}`, colour: GREY, mark: "hollow"}])];
}

function runs() {
  const latest = new Map();
  const rows = comparableRuns().map(run => {
    const times = triples(run.times).map(([problem, , time]) => [`${problem} ${run.method_version}`, time]);
    const ratios = times.filter(([key]) => latest.has(key)).map(([key, time]) => time / latest.get(key));
    for (const [key, time] of times) latest.set(key, time);
    return {...run, shapes: times.length, change: ratios.length ? 100 * (geomean(ratios) - 1) : undefined};
  });
  return table([
    {name: "Started, UTC", cell: row => moment(row.started_at)},
    {name: "Commit", cell: row => row.commit || "–"},
    {name: "Label", kind: "text", cell: row => [row.label, row.outdated && html("small", {}, EARLIER)]},
    {name: "Shapes", kind: "number", cell: row => grouped.format(row.shapes)},
    {name: "Trials", kind: "number", cell: row => grouped.format(row.trials)},
    {name: "Change", kind: "number",
      cell: ({change}) => (change === undefined ? "–" : `${change < 0 ? "−" : "+"}${Math.abs(change).toFixed(1)}%`)},
  ], rows.reverse());
}

function board({suite, device, kv_format, precision, mode, outdated, entries}) {
  const shapeColumn = ({shape}, index) => {
    const best = least(entries.map(entry => entry.shapes[index].median_us));
    return {name: shape, kind: "number", cell: ({shapes: {[index]: cell}}) => html("span", {
      class: cell.median_us === best && entries.length > 1 ? "best" : "",
      tip: () => `${cell.candidate}\n${cell.kv_format}, error ${cell.rel_error.toFixed(4)}, floor ${figure(cell.floor_us)} µs`,
    }, figure(cell.median_us), kv_format === "mixed" && html("small", {}, cell.kv_format))};
  };
  const ranking = table([
    {name: "Rank", kind: "number", cell: entry => `${entry.tied ? "=" : ""}${entry.rank}`},
    {name: "Entry", kind: "text", cell: entry => [entry.name, entry.remark && html("small", {}, entry.remark)]},
    {name: "Kind", cell: entry => entry.kind},
    {name: "Author", kind: "text", cell: entry => entry.author},
    {name: "Date", cell: entry => entry.date.slice(0, 10)},
    {name: "Geomean", kind: "number", cell: entry => html("b", {}, figure(entry.geomean_us))},
    {name: "Of floor", kind: "number", cell: entry => percent(entry.floor_share)},
    {name: "Error", kind: "number", cell: entry => entry.rel_error.toFixed(4)},
    ...entries[0].shapes.slice(0, 64).map(shapeColumn),
  ], entries);
  const hidden = entries[0].shapes.length - 64;
  return [html("h3", {}, `${suite} on ${device}: ${kv_format}, ${precision}, mode ${mode}${outdated ? `, ${EARLIER}` : ""}`), ranking,
    hidden > 0 && html("p", {}, `The geomean covers ${hidden} more shapes, which mla-tune leaderboard lists.`)];
}

function leaderboard() {
  const {boards} = data.leaderboard;
  return boards.length ? boards.map(board) : empty("Nothing is ranked yet. Add an entry with mla-tune submit.");
}

function failures() {
  const rows = [
    ...data.leaderboard.rejected.map(({name, suite, device, shape, status, reason}) =>
      ({status, what: name, where: [`entry for ${suite} on ${device}`, shape], text: reason})),
    ...data.series.flatMap(series => series.failures.map(([problem, candidate, message]) => ({
      ...data.messages[message], what: data.candidates[candidate].text,
      where: [data.problems[problem].title, `${series.label} on ${series.device}`]})))];
  if (!rows.length) return empty("Nothing failed.");
  return table([
    {name: "Status", kind: "bad", cell: row => row.status},
    {name: "Candidate", kind: "text", cell: row => [row.what, html("small", {}, row.where.filter(Boolean).join("; "))]},
    {name: "Reason", kind: "text message", cell: row => row.text},
  ], rows);
}

// Each key is a section's id, and each value draws that section.
function draw(sections) {
  for (const [id, section] of Object.entries(sections)) {
    const body = document.querySelector(`#${id} .body`);
    body.replaceChildren(html("div", {}, [section(Math.max(body.clientWidth, 280))].flat(2)));
  }
}

function offer(id, items, name, current, choose) {
  const select = byId(id);
  select.replaceChildren();
  for (const item of items) select.append(new Option(name(item), "", false, item === current));
  select.onchange = () => choose(items[select.selectedIndex]);
}

function chooseShape(shape) {
  chosen.shape = shape;
  byId("shape").selectedIndex = chosen.shapes.indexOf(shape);
  for (const node of document.querySelectorAll(".shape-name")) node.textContent = shapeName(shape);
  for (const node of document.querySelectorAll(".map button"))
    node.setAttribute("aria-pressed", Number(node.dataset.problem) === shape.problem);
  draw({splits, bandwidth, history: pastTimes});
}

function chooseWorkload(workload) {
  chosen.workload = workload;
  chosen.shapes = chosen.series.shapes.filter(shape => problemOf(shape).workload === workload)
    .sort((a, b) => problemOf(a).batch - problemOf(b).batch || problemOf(a).kv_len - problemOf(b).kv_len);
  drawFigures();
  if (!chosen.shapes.length) return;
  const same = chosen.shape && chosen.shapes.find(shape => shapeName(shape) === shapeName(chosen.shape));
  const shape = same ?? chosen.shapes.reduce((a, b) => (b.times.length > a.times.length ? b : a));
  offer("shape", chosen.shapes, shapeName, shape, chooseShape);
  draw({winners});
  chooseShape(shape);
}

function chooseSeries(series) {
  chosen.series = series;
  const outdated = series.shapes.filter(shape => shape.outdated).length;
  byId("origin").textContent = `${series.device} (${series.backend}, ${series.driver}), mode ${series.mode}, ` +
    `label ${series.label}, measured ${moment(series.measured_at)} UTC` +
    (outdated ? `; ${outdated} of ${series.shapes.length} shapes ${EARLIER}` : "");
  const workloads = distinct(series.shapes.map(shape => problemOf(shape).workload))
    .sort(new Intl.Collator("en", {numeric: true}).compare);
  const workload = workloads.includes(chosen.workload) ? chosen.workload : workloads[0];
  offer("workload", workloads, name => name, workload, chooseWorkload);
  // A tune for captured graphs alone has no shapes.
  for (const node of document.querySelectorAll(".of-shapes")) node.hidden = !workloads.length;
  chooseWorkload(workload);
  draw({answer, runs});
}

if (chosen.series) {
  offer("series", data.series, series => `${series.label}, ${series.device}, ${series.mode}`, chosen.series, chooseSeries);
  byId("labels").hidden = data.series.length === 1;
  chooseSeries(chosen.series);
  addEventListener("resize", () => chosen.shape && draw({splits, bandwidth, history: pastTimes}));
} else {
  for (const node of document.querySelectorAll("#labels, .of-shapes")) node.remove();
  for (const node of document.querySelectorAll(".body")) node.append(empty("Nothing has been tuned."));
}
draw({leaderboard, failures});
document.querySelector("footer").textContent = `Written by mla-tune ${data.version}.` + (data.series_left_out
  ? ` ${grouped.format(data.series_left_out)} older labels appear only in the history; --label shows one of them.` : "");
