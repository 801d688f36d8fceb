"use strict";
// People's text reaches the page only as text nodes.
const { classes, index, shown, nouns, blockNames } = JSON.parse(document.getElementById("content").textContent);
const byId = (id) => document.getElementById(id);
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const order = [...classes.keys()].sort((a, b) => classes[b].rowShare - classes[a].rowShare);
const SIDE = 400, ALIKE = 6, LONGEST_PHRASE = 8;
let current = order[0];

function make(tag, attributes, ...children) {
  const element = ["g", "circle", "text", "title"].includes(tag)
    ? document.createElementNS(byId("map").namespaceURI, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

const commas = (parts) => parts.flatMap((part, at) => (at ? [", ", part] : [part]));
const letters = (text, script) => text.match(script)?.length ?? 0;
const RIGHT_TO_LEFT = /(?=\p{L})[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufeff]/gu;
// By most of its letters. The browser would go by the first, which may be a Latin word's.
const direction = (text) => (2 * letters(text, RIGHT_TO_LEFT) > letters(text, /\p{L}/gu) ? "rtl" : "ltr");
const apart = (text) => make("bdi", { dir: direction(text) }, text);
const named = (number, name) => [`${number}: `, make("bdi", { dir: direction(name) }, ...commas(name.split(", ").map(apart)))];
const choosing = (number) => ({ "data-class": number, click: () => { current = number; show(); } });
const wordButton = (word) => make("button", { "data-word": word, click: () => lookUp(word) }, apart(word));

// A button that is drawn again keeps the focus, and one that is gone hands it to the search.
function lookUp(word) {
  const list = document.activeElement.closest("[id]");
  byId("search").value = word;
  search();
  const again = [...list?.querySelectorAll("[data-word]") ?? []].find((each) => each.dataset.word === word);
  (again ?? byId("search")).focus({ preventScroll: Boolean(again) });
}

function drawMap() {
  const drawn = order.filter((number) => classes[number].circle);
  const circles = drawn.map((number) => classes[number].circle.map((value) => SIDE * value));
  const [left, top] = [0, 1].map((axis) => Math.min(0, ...circles.map((own) => own[axis] - own[2])) - 5);
  const [right, bottom] = [0, 1].map((axis) => Math.max(SIDE, ...circles.map((own) => own[axis] + own[2])) + 5);
  byId("map").setAttribute("viewBox", `${left} ${top} ${right - left} ${bottom - top}`);
  byId("map").append(...drawn.map((number, at) => {
    const [cx, cy, r] = circles[at];
    return make("g", choosing(number), make("title", {}, classes[number].name),
      make("circle", { cx, cy, r }), make("text", { x: cx, y: cy }, number));
  }));
}

function branch(parent) {
  const own = order.filter((number) => (classes[number].parent ?? -1) === parent);
  return make("ul", {}, ...own.map((number) => {
    const { name, rowShare, share } = classes[number];
    const cells = [named(number, name), [percent(rowShare)], [percent(share)]].map((parts) => make("span", {}, ...parts));
    return make("li", {}, make("button", choosing(number), ...cells), branch(number));
  }));
}

function show() {
  const own = classes[current], weight = Number(byId("relevance").value);
  const relevance = ([, inside, overall]) => Math.log(inside) - (1 - weight) * Math.log(overall);
  const words = [...own.words].sort((a, b) => relevance(b) - relevance(a)).slice(0, shown);
  const widest = Math.max(...words.map(([, , overall]) => overall));
  byId("chosen").replaceChildren("Cluster ", ...named(current, own.name));
  byId("sizes").textContent =
    `${percent(own.rowShare)} of the ${nouns[0]}, ${percent(own.share)} of the ${nouns[1]}; NPMI ${own.npmi.toFixed(2)}`;
  byId("words").replaceChildren(...words.map(([word, inside, overall]) => make("li", {}, wordButton(word),
    make("div", { class: "bar", style: `width: ${100 * overall / widest}%` },
      make("div", { style: `width: ${Math.min(100 * own.share * inside / overall, 100)}%` })))));
  byId("blocks")?.replaceChildren(...own.blocks.map(([number, rate, held]) => make("li", {},
    make("strong", {}, "Cluster ", ...named(number, blockNames[number])), `, at ${rate} times the usual rate:`,
    ...held.map(wordButton))));
  byId("typical").replaceChildren(...own.rows.map(([label, share, parts]) =>
    make("li", {}, make("strong", {}, apart(label)), ` (${percent(share)})`,
      make("div", { dir: direction(parts.join("")) }, ...(parts.length > 1 ? commas(parts.map(apart)) : parts)))));
  for (const each of document.querySelectorAll("[data-class]")) {
    if (Number(each.dataset.class) === current) each.setAttribute("aria-current", "true");
    else each.removeAttribute("aria-current");
  }
}

// Case, punctuation and the forms of Unicode never count. Accents do only where a word has them.
const tokens = (text) => text.normalize("NFKC").replace(/\p{Cf}/gu, "").toLowerCase().toUpperCase()
  .normalize("NFKC").match(/[\p{L}\p{N}\p{M}]+/gu) ?? [];
const plain = (key) => key.normalize("NFD").replace(/\p{M}/gu, "");
const keys = index.map(([word]) => tokens(word).join(" ")), plainKeys = keys.map(plain);

function entryFor(key) {
  const at = keys.indexOf(key);
  return index[at < 0 ? plainKeys.indexOf(plain(key)) : at];
}

// The longest known phrases from left to right, and the tokens that are part of none.
function read(typed) {
  const exact = index.find(([word]) => word === typed.trim());
  if (exact) return [[exact], []];
  const parts = tokens(typed.replace(/['’]s\b/giu, (ending) => (entryFor(tokens(typed).join(" ")) ? ending : "")));
  const found = [], unknown = [];
  while (parts.length) {
    let size = Math.min(parts.length, LONGEST_PHRASE), entry;
    while (!(entry = entryFor(parts.slice(0, size).join(" "))) && size > 1) size -= 1;
    const [first] = parts.splice(0, size);
    if (entry) found.push(entry);
    else unknown.push(first);
  }
  return [[...new Set(found)], unknown];
}

function search() {
  const [found, unknown] = read(byId("search").value), totals = new Map();
  for (const [number, share] of found.flatMap(([, homes]) => homes)) {
    totals.set(number, (totals.get(number) ?? 0) + share / found.length);
  }
  if (totals.size) current = [...totals].reduce((a, b) => (b[1] > a[1] ? b : a))[0];
  const lines = found.map(([word, homes, block]) => make("p", {}, make("strong", {}, apart(word)),
    ...(block === null ? [] : [` (cluster ${block} of the ${nouns[1]})`]), " occurs in",
    ...homes.map(([number, share]) => make("button", choosing(number), ...named(number, classes[number].name), ` (${percent(share)})`))));
  for (const key of unknown) {
    const alike = index.filter((_, at) => plainKeys[at].includes(plain(key))).slice(0, ALIKE);
    lines.push(make("p", {}, make("strong", {}, apart(key.toLowerCase())), ` is not among the model's ${nouns[1]}.`,
      ...(alike.length ? [" These hold it:", ...alike.map(([word]) => wordButton(word))] : [])));
  }
  byId("matches").replaceChildren(...lines);
  for (const circle of byId("map").querySelectorAll("circle")) {
    const share = totals.get(Number(circle.parentNode.dataset.class)) ?? 0;
    circle.setAttribute("fill-opacity", totals.size ? 0.03 + 0.6 * share : 0.3);
  }
  show();
  const list = byId("topics"), line = list.querySelector("[aria-current]").getBoundingClientRect();
  const frame = list.getBoundingClientRect();
  if (line.top < frame.top || line.bottom > frame.bottom) list.scrollTop += line.top - frame.top;
}

byId("topics").append(branch(-1));
drawMap();
byId("relevance").addEventListener("input", show);
byId("search").addEventListener("input", search);
search();
