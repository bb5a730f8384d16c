// The top of the report: what to run, and what that gains.

const NO_TABLE = "no table";
const gainText = gain => `${gain.toFixed(2)}×`;
const counted = (count, noun) => `${grouped.format(count)} ${noun}${count === 1 ? "" : "s"}`;
const gainClass = gain => (gain >= 1.03 ? "good" : gain <= 1 / 1.03 ? "bad" : "");

// Each is [name, time]. No kernel's name has a space or a star, so none can pass for another row.
function rivalsOf({rivals: {no_table_us, peers_us, inexact_peers_us = {}}}) {
  return [...(no_table_us ? [[NO_TABLE, no_table_us]] : []), ...Object.entries(peers_us),
    ...Object.entries(inexact_peers_us).map(([name, time]) => [`${name}*`, time])];
}

// By rival, the table's speed over its speed on each load that both ran.
function gainsOn(loads) {
  const gains = new Map();
  for (const load of loads) {
    for (const [name, time] of rivalsOf(load)) {
      if (!gains.has(name)) gains.set(name, []);
      gains.get(name).push(time / load.time_us);
    }
  }
  return gains;
}

function gainsOverFastestPeer(loads) {
  const fastest = load => least(rivalsOf(load).filter(([name]) => name !== NO_TABLE).map(([, time]) => time));
  return loads.map(load => fastest(load) / load.time_us).filter(Number.isFinite);
}

// Routes for known lengths and for any length answer different questions, so they are never averaged together.
function kindsOfLoad(series) {
  return [
    {noun: "shape", where: "", loads: series.shapes.filter(shape => shape.rivals)},
    {noun: "load", where: "In captured graphs, which serve any length, ", loads: series.any_length},
  ].filter(kind => kind.loads.length);
}

function headline({noun, where, loads}) {
  const claims = [[gainsOn(loads).get(NO_TABLE) ?? [], NO_TABLE], [gainsOverFastestPeer(loads), "the fastest peer"]]
    .filter(([gains]) => gains.length).map(([gains, name], index) => [index > 0 && ", and ",
      html("b", {class: gainClass(geomean(gains))}, gainText(geomean(gains))),
      ` as fast as ${name} on ${counted(gains.length, noun)}`]);
  const subject = `${where}${where ? "the" : "The"} tuned table`;
  return html("p", {class: "headline"}, claims.length ? [`${subject} is `, ...claims, "."]
    : `${subject} routes ${counted(loads.length, noun)}. No time of the default or of a peer is known.`);
}

function stepsToRun(series) {
  const command = text => html("pre", {}, text);
  if (series.unfinished) {
    return html("div", {}, html("h3", {}, "Finish the tune first"),
      html("p", {}, `It lacks ${counted(series.unfinished, "problem")}. Run the same command again, without --fresh.`));
  }
  return html("div", {},
    html("h3", {}, "1. Write the table"), command(series.export_command),
    html("h3", {}, "2. Give it to your engine"), command('MLA_TABLE="$PWD/routes.json" vllm serve MODEL'),
    html("p", {}, "SGLang and Transformers read MLA_TABLE too. From C or C++, load the file with libmla.",
      !series.any_length.length && " For an engine's captured graphs, tune with --engine first."));
}

function gainBars(kinds) {
  const rows = kinds.flatMap(({noun, where, loads}) => [...gainsOn(loads)].map(([name, gains]) => ({
    name, gain: geomean(gains), worst: least(gains), scope: counted(gains.length, noun) + (where && " in graphs")}))
    .sort((a, b) => (b.name === NO_TABLE) - (a.name === NO_TABLE) || a.gain - b.gain));
  const hint = !rows.some(row => row.name !== NO_TABLE) &&
    html("p", {}, "No peer was timed. Tune with --peers to compare with other packages.");
  if (!rows.length) return html("div", {}, hint);
  // A logarithmic scale gives a loss as long a bar as the same gain.
  const [low, high] = [least([1 / 1.05, ...rows.map(row => row.gain)]), most([1.25, ...rows.map(row => row.gain)])];
  const place = gain => (100 * Math.log(gain / low)) / Math.log(high / low);
  const bar = gain => html("div", {class: "track"},
    html("i", {colour: gain >= 1 ? "var(--good)" : "var(--bad)",
      style: `left: ${place(Math.min(gain, 1))}%; width: ${Math.abs(place(gain) - place(1))}%`}),
    html("u", {style: `left: ${place(1)}%`}));
  return html("div", {},
    table([
      {name: "Against", kind: "text", cell: row => row.name},
      {name: "Speed of the table (log scale)", kind: "bar", cell: row => bar(row.gain)},
      {name: "Geomean", kind: "number", cell: row => html("b", {}, gainText(row.gain))},
      {name: "At worst", kind: "number", cell: row => gainText(row.worst)},
      {name: "On", kind: "number", cell: row => row.scope},
    ], rows),
    legend([{name: "the table is faster", colour: "var(--good)", mark: "box"},
      {name: "slower", colour: "var(--bad)", mark: "box"}, {name: "equally fast", colour: "var(--ink)", mark: "tick"}]),
    html("p", {class: "small"}, "With no table, libmla runs its default kernel.",
      rows.some(row => row.name.endsWith("*")) && " * rounds Q to fp8, so it cannot win these routes."),
    hint);
}

function routesByWorkload(kinds) {
  const rows = kinds.flatMap(({noun, loads}) => {
    const byWorkload = new Map();
    for (const load of loads) {
      const name = load.workload ?? problemOf(load).workload;
      if (!byWorkload.has(name)) byWorkload.set(name, []);
      byWorkload.get(name).push(load);
    }
    return [...byWorkload].map(([name, its]) => ({name, noun, loads: its, gains: gainsOn(its)}));
  });
  const winnersOf = ({loads, noun}) => distinct(loads.map(load => winnerOf(load).kernel)).map(kernel => html("div", {},
    `${kernel} on ${counted(loads.filter(load => winnerOf(load).kernel === kernel).length, noun)}`));
  const gainColumn = name => ({name: `vs ${name}`, kind: "number", cell: ({gains}) => (gains.has(name)
    ? html("span", {class: gainClass(geomean(gains.get(name)))}, gainText(geomean(gains.get(name)))) : "–")});
  return table([
    {name: "Workload", kind: "text", cell: row => row.name},
    {name: "The table runs", cell: winnersOf},
    {name: "Geomean time", kind: "number", cell: row => `${figure(geomean(row.loads.map(load => load.time_us)))} µs`},
    ...distinct(rows.flatMap(row => [...row.gains.keys()])).map(gainColumn),
  ], rows);
}

function answer() {
  const kinds = kindsOfLoad(chosen.series);
  if (!kinds.length) return empty("This label has no timed route, so there is nothing to run yet.");
  return [...kinds.map(headline), html("div", {class: "halves"}, stepsToRun(chosen.series), gainBars(kinds)),
    routesByWorkload(kinds)];
}
