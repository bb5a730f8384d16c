// Elements, tables and charts. Strings only ever become text nodes, so no name or message can turn into markup.
"use strict";

const tips = new WeakMap();

function fill(node, {colour, tip, onclick, ...attributes}, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  if (colour) node.style.setProperty("--colour", colour);
  if (tip) tips.set(node, tip);
  if (onclick) node.addEventListener("click", onclick);
  for (const child of children.flat(2)) if (child || child === 0) node.append(child);
  return node;
}

const html = (tag, options = {}, ...children) => fill(document.createElement(tag), options, children);
const svg = (tag, options = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), options, children);

function showTip(event) {
  const box = document.getElementById("tip");
  let node = event.target;
  while (node && !tips.has(node)) node = node.parentNode;
  box.hidden = !node;
  if (!node) return;
  box.textContent = tips.get(node)();
  const {left, right, top, bottom} = node.getBoundingClientRect();
  const room = document.documentElement.clientWidth - box.offsetWidth - 4;
  box.style.left = `${Math.max(4, Math.min((left + right - box.offsetWidth) / 2, room))}px`;
  box.style.top = `${top > box.offsetHeight + 10 ? top - box.offsetHeight - 6 : bottom + 6}px`;
}
for (const name of ["pointerover", "focusin", "scroll"]) document.addEventListener(name, showTip, true);

// Spreading a long list into Math.min would overflow the stack.
const least = values => values.reduce((a, b) => Math.min(a, b), Infinity);
const most = values => values.reduce((a, b) => Math.max(a, b), -Infinity);
const distinct = values => [...new Set(values)];
const ascending = values => distinct(values).sort((a, b) => a - b);
const geomean = values => Math.exp(values.reduce((sum, value) => sum + Math.log(value), 0) / values.length);

const grouped = new Intl.NumberFormat("en-US");
const figure = value => (value >= 1000 ? grouped.format(Math.round(value)) : value.toFixed(value >= 10 ? 1 : 2));
const percent = share => `${Math.round(100 * share)}%`;
const tokens = count => (count >= 1024 && count % 1024 === 0 ? `${count / 1024}k` : `${count}`);

function bytes(count) {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log10(count) / 3)));
  return `${+(count / 1000 ** power).toPrecision(3)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

const empty = text => html("p", {class: "empty"}, text);
// A mark is a class of page.css; by default it is a dot.
const legend = items =>
  html("div", {class: "legend"},
    items.filter(Boolean).map(({name, colour, mark = ""}) => html("span", {}, html("i", {colour, class: mark}), name)));

// A column is {name, kind, cell(row)}. Long tables grow on request, which keeps the page quick.
function table(columns, rows) {
  const body = html("tbody");
  const more = html("button", {class: "more", onclick: () => grow(500)});
  function grow(count) {
    for (const row of rows.slice(body.rows.length, body.rows.length + count))
      body.append(html("tr", {}, columns.map(({kind = "", cell}) => html("td", {class: kind}, cell(row)))));
    more.hidden = body.rows.length === rows.length;
    more.textContent = `Show more (${grouped.format(rows.length - body.rows.length)} left)`;
  }
  grow(50);
  const head = html("tr", {}, columns.map(({name, kind = ""}) => html("th", {class: kind}, name)));
  return html("div", {class: "scroll"}, html("table", {class: "rows"}, html("thead", {}, head), body), more);
}

// An axis is {title, place(value) from 0 to 1, ticks: [[value, text]]}.
function linearAxis(title, low, high) {
  const rough = (high - low || high || 1) / 5;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find(factor => factor * unit >= rough);
  const first = Math.floor(low / step);
  const last = Math.max(Math.ceil(high / step), first + 1);
  const values = Array.from({length: last - first + 1}, (_, index) => +((first + index) * step).toPrecision(9));
  return {title, place: value => (value / step - first) / (last - first), ticks: values.map(v => [v, grouped.format(v)])};
}

function logAxis(title, low, high, text) {
  [low, high] = [low / 1.25, high * 1.25];
  const factors = high / low > 300 ? [1] : high / low > 8 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
  const ticks = [];
  for (let unit = 10 ** Math.floor(Math.log10(low)); unit <= high; unit *= 10) {
    for (const value of factors.map(factor => +(factor * unit).toPrecision(3)))
      if (value >= low && value <= high) ticks.push([value, text(value)]);
  }
  return {title, place: value => Math.log(value / low) / Math.log(high / low), ticks};
}

// Evenly spaced places 0, 1, 2 and so on.
function listAxis(title, names) {
  return {title, place: index => (index + 0.5) / names.length, ticks: names.map((name, index) => [index, name])};
}

// The same for counts, and after them wider places whose names take two lines.
function countAxis(title, counts, names) {
  const room = Math.max(1, counts.length / 4);
  const middle = index => (index < counts.length ? index + 0.5 : counts.length + (index - counts.length + 0.5) * room);
  return {title, place: index => middle(index) / (counts.length + names.length * room),
    ticks: [...counts.map(String), ...names].map((name, index) => [index, name])};
}

// A trace is {points: [[x, y]], colour, faint}, and a dot is {x, y, colour, diamond, hollow, chosen, tip, onclick}.
// `level` is a dashed line across the chart.
function chart({width, x, y, traces = [], dots = [], level}) {
  const lines = most([1, ...x.ticks.map(([, text]) => text.split("\n").length)]);
  const [height, left, right, top, bottom] = [290, 66, 12, 10, 29 + 14 * lines];
  const across = value => +(left + x.place(value) * (width - left - right)).toFixed(1);
  const down = value => +(height - bottom - y.place(value) * (height - top - bottom)).toFixed(1);
  const label = (text, options) => svg("text", {"text-anchor": "middle", ...options}, text);
  let taken = -Infinity;
  const xTicks = x.ticks.filter(([value, text]) => {
    const half = 3.3 * most(text.split("\n").map(line => line.length)) + 2;
    if (across(value) - half < taken || across(value) + half > width + 4) return false;
    taken = across(value) + half;
    return true;
  });
  const radius = dots.length > 400 ? 1.6 : 3.6;
  const tall = radius + 1;
  return svg("svg", {viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${y.title} against ${x.title}`},
    y.ticks.map(([value, text]) => [
      svg("line", {class: "grid", x1: left, x2: width - right, y1: down(value), y2: down(value)}),
      label(text, {x: left - 6, y: down(value) + 4, "text-anchor": "end"})]),
    xTicks.flatMap(([value, text]) =>
      text.split("\n").map((line, index) => label(line, {x: across(value), y: height - bottom + 17 + 14 * index}))),
    level > 0 && svg("line", {class: "trace faint", colour: "var(--soft)", x1: left, x2: width - right,
      y1: down(level), y2: down(level)}),
    label(x.title, {class: "title", x: (left + width - right) / 2, y: height - 4}),
    label(y.title, {class: "title", transform: `translate(11 ${(top + height - bottom) / 2}) rotate(-90)`}),
    traces.map(({points, colour, faint}) => svg("polyline", {
      class: faint ? "trace faint" : "trace", colour, points: points.map(([a, b]) => `${across(a)},${down(b)}`).join(" ")})),
    dots.map(({colour, diamond, hollow, tip, onclick, ...dot}) => svg(diamond ? "path" : "circle", {
      class: `dot${hollow ? " hollow" : ""}${onclick ? " link" : ""}`, colour, tip, onclick,
      ...(diamond ? {d: `M${across(dot.x)} ${down(dot.y) - tall}l${tall} ${tall}l-${tall} ${tall}l-${tall} -${tall}z`}
        : {cx: across(dot.x), cy: down(dot.y), r: radius})})),
    dots.filter(dot => dot.chosen).map(dot => svg("circle", {class: "ring", cx: across(dot.x), cy: down(dot.y), r: 7.5})));
}
