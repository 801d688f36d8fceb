"use strict";
// People's text reaches the page only through textContent and attribute values.

const content = JSON.parse(document.getElementById("content").textContent);
const PAGE = 48; // tiles that a section adds at a time
const EXAMPLES = 20; // typical members that stand for a category in the saved labels
const NOTHING = -1;
const STORE = `pgmm:${content.key}`;
const byId = (id) => document.getElementById(id);

const objects = content.photos.flatMap((photo) =>
  photo.objects.map((found) => Object.assign(found, { photo })));
objects.forEach((found, id) => { found.id = id; });
const ranked = [...objects].sort((a, b) => b.chance - a.chance);

// The edits: names, merges and drops by category, and verdicts and moves by object.
let edits = { names: {}, merged: {}, dropped: {}, verdicts: {}, moved: {}, added: 0 };
let stored = true;
try { Object.assign(edits, JSON.parse(localStorage.getItem(STORE))); } catch { stored = false; }
const earlier = [];
let current = 0, limits = {}, viewed = null;

function edit(change) {
  earlier.push(JSON.stringify(edits));
  change();
  keep();
}

function keep() {
  try { localStorage.setItem(STORE, JSON.stringify(edits)); } catch { stored = false; }
  render();
}

const least = () => Number(byId("least").value);
const root = (category) => (category in edits.merged ? root(edits.merged[category]) : category);
const categoryOf = (found) => root(edits.moved[found.id] ?? found.category);
const titleOf = (category) => edits.names[category] ?? content.categories[category].title;
const isNamed = (category) => category in edits.names || content.categories[category]?.named;
const verdictOf = (found) => edits.verdicts[found.id];
const counts = (found) => (verdictOf(found) ? verdictOf(found) === "accepted" : found.chance >= least());
const isKept = (found) => counts(found) && !edits.dropped[categoryOf(found)];
const colour = (number) => `hsl(${(number * 137.508) % 360} 90% 55%)`;

function categories() {
  const all = Array.from({ length: content.categories.length + edits.added }, (_, n) => n);
  return all.filter((category) => root(category) === category);
}

function make(tag, attributes = {}, ...children) {
  const drawn = ["svg", "image", "rect", "polygon", "circle", "text"].includes(tag);
  const element = drawn
    ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

function picture(photo, [x0, y0, x1, y1], ...marks) {
  const [width, height] = photo.size;
  const href = photo.copy ? `data:image/jpeg;base64,${photo.copy}` : undefined;
  return make("svg", { viewBox: `${x0} ${y0} ${x1 - x0} ${y1 - y0}`, role: "img", "aria-label": photo.shown },
    make("image", { href, width, height, preserveAspectRatio: "none" }), ...marks);
}

function frame([x0, y0, x1, y1], stroke) {
  return make("rect", { x: x0, y: y0, width: x1 - x0, height: y1 - y0, stroke, "stroke-width": 2, fill: "none" });
}

function closeUp(found) {
  const [x0, y0, x1, y1] = found.box, margin = 0.08 * Math.max(x1 - x0, y1 - y0);
  return picture(found.photo, [x0 - margin, y0 - margin, x1 + margin, y1 + margin],
    frame(found.box, colour(categoryOf(found))));
}

// A list that is filled only when it is opened, as a page may hold a hundred of them.
function chooser(label, except, choose, more = []) {
  const list = make("select", { "aria-label": label, change: () => choose(list.value) },
    make("option", { value: "" }, `${label}…`));
  const fill = () => list.length > 1 || list.append(
    ...categories().filter((c) => c !== except).map((c) => make("option", { value: c }, titleOf(c))), ...more);
  for (const event of ["focus", "pointerdown"]) list.addEventListener(event, fill);
  return list;
}

function tidy(name) {
  return name.trim().replace(/\s+/g, " ").normalize("NFC");
}

function move(found, choice) {
  const name = choice === "new" ? tidy(prompt("The new category's name") ?? "") : titleOf(Number(choice));
  if (!name) return render();
  edit(() => {
    let category = categories().find((c) => titleOf(c) === name);
    if (category === undefined) edits.names[category = content.categories.length + edits.added++] = name;
    edits.moved[found.id] = category;
    edits.verdicts[found.id] = "accepted";
  });
}

function controls(found) {
  const button = (verdict, label, sign) => make("button", {
    "aria-label": label, title: label, "aria-pressed": verdictOf(found) === verdict,
    "data-key": `${label} ${found.id}`,
    click: () => edit(() => {
      if (verdictOf(found) === verdict) delete edits.verdicts[found.id];
      else edits.verdicts[found.id] = verdict;
    }),
  }, sign);
  return [
    make("span", {}, found.chance.toFixed(2)), button("accepted", "Accept", "✓"), button("rejected", "Reject", "✕"),
    chooser("Move", categoryOf(found), (choice) => move(found, choice), [make("option", { value: "new" }, "A new category…")]),
  ];
}

function section(title, text, items, tile) {
  const limit = limits[title] ?? PAGE / 2;
  const more = make("button", { "data-key": title, click: () => { limits[title] = limit + PAGE; render(); } },
    `Show more of the ${items.length - limit} left`);
  return make("section", { "aria-label": title },
    make("h3", {}, `${title} (${items.length})`), make("p", {}, text),
    make("div", { class: "tiles" }, ...items.slice(0, limit).map((item, at) => tile(item, items, at))),
    ...(items.length > limit ? [more] : []));
}

function objectTile(found, items, at) {
  return make("figure", { class: `tile ${verdictOf(found) ?? ""}`, "data-photo": found.photo.shown },
    make("button", { title: found.photo.shown, click: () => enlarge(items.map((each) => each.photo), at) }, closeUp(found)),
    make("figcaption", {}, ...controls(found)));
}

function photoTile(photo, items, at) {
  return make("figure", { class: "tile" },
    make("button", { title: photo.shown, click: () => enlarge(items, at) }, picture(photo, [0, 0, ...photo.size])),
    make("figcaption", {}, photo.shown.split(/[\\/]/).pop()));
}

function partsOf(members) {
  const parts = new Map(); // numbers hold within one learnt category
  for (const found of members.filter((each) => each.category === members[0].category).slice(0, 30)) {
    for (const [part, x, y, radius] of found.parts) {
      const own = parts.get(part) ?? parts.set(part, []).get(part), reach = 1.5 * Math.max(radius, 1);
      if (own.length < 4) own.push(picture(found.photo, [x - reach, y - reach, x + reach, y + reach]));
    }
  }
  const rows = [...parts].sort((a, b) => a[0] - b[0]).map(([part, own]) => make("div", {}, ...own, ` ${part}`));
  return make("section", { "aria-label": "Parts" }, make("h3", {}, "Parts"),
    make("p", {}, "Each numbered part, in four typical members."), make("div", { class: "parts" }, ...rows));
}

function rename(category, text) {
  const name = tidy(text), other = categories().find((c) => c !== category && titleOf(c) === name);
  if (other !== undefined) return merge(category, other);
  if (name && name !== titleOf(category)) edit(() => { edits.names[category] = name; });
}

function merge(category, into) {
  edit(() => {
    if (!isNamed(into) && isNamed(category)) edits.names[into] = titleOf(category);
    edits.merged[category] = into;
  });
}

function categoryPage(category, members) {
  const typical = members.filter(counts), dropped = Boolean(edits.dropped[category]);
  const doubtful = members.filter((found) => !verdictOf(found) && found.chance < least() + 0.2);
  doubtful.sort((a, b) => Math.abs(a.chance - least()) - Math.abs(b.chance - least()));
  const name = make("input", { "aria-label": "Name", "data-key": "name", value: isNamed(category) ? titleOf(category) : "", placeholder: "A name" });
  const rejected = members.filter((found) => verdictOf(found) === "rejected");
  const moved = members.filter((found) => found.id in edits.moved && counts(found));
  return [
    make("h2", {}, titleOf(category) + (dropped ? " (dropped)" : "")),
    make("form", { class: "bar", submit: (event) => { event.preventDefault(); rename(category, name.value); } },
      name, make("button", {}, "Rename"),
      chooser("Merge into", category, (into) => merge(category, Number(into))),
      make("button", { type: "button", "data-key": "drop", click: () => edit(() => { edits.dropped[category] = !dropped; }) },
        dropped ? "Keep" : "Drop")),
    section("Typical", "The surest first.", typical, objectTile),
    section("Doubtful", "Those nearest to the slider first. Your verdicts teach most here.", doubtful, objectTile),
    ...(moved.length ? [section("Moved here", "They count as accepted.", moved, objectTile)] : []),
    ...(rejected.length ? [section("Rejected", "Press ✕ again to take one back.", rejected, objectTile)] : []),
    partsOf(typical),
  ];
}

function render() {
  const focused = document.activeElement?.dataset?.key;
  const members = new Map(categories().map((category) => [category, []]));
  for (const found of ranked) members.get(categoryOf(found)).push(found);
  const empty = content.photos.filter((photo) => !photo.objects.some(isKept));
  if (current !== NOTHING) current = members.has(root(current)) ? root(current) : NOTHING;
  const entry = (category, title, count, ...first) => make("button", {
    "aria-current": category === current ? "page" : undefined, "data-key": `category ${category}`,
    class: edits.dropped[category] ? "dropped" : undefined,
    click: () => { current = category; limits = {}; render(); byId("gallery").scrollTop = 0; },
  }, ...first, make("span", {}, title), String(count));
  byId("categories").replaceChildren(
    ...[...members].map(([c, own]) => entry(c, titleOf(c), own.filter(counts).length, ...own.slice(0, 1).map(closeUp))),
    entry(NOTHING, "Nothing found", empty.length));
  byId("gallery").replaceChildren(...(current !== NOTHING ? categoryPage(current, members.get(current)) : [
    section("Nothing found", "No object in these reaches the slider.", empty, photoTile),
    ...(content.unread.length ? [section("Not read", "", content.unread, (text) => make("p", {}, text))] : []),
  ]));
  byId("least-shown").value = least().toFixed(2);
  byId("undo").disabled = !earlier.length;
  byId("status").textContent = `${objects.filter(isKept).length} objects in ${content.photos.length} photos.`
    + (stored ? "" : " This browser does not keep edits, so save them before you leave.");
  if (viewed) renderView();
  const within = viewed ? byId("view") : document;
  if (focused) within.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

function enlarge(photos, at) {
  viewed = { photos, at };
  renderView();
  byId("view").showModal();
}

function renderView() {
  const photo = viewed.photos[viewed.at], [width, height] = photo.size, size = Math.max(width, height) / 36;
  const shown = (id) => byId(`show-${id}`).checked, marks = [];
  for (const found of photo.objects.filter(isKept)) {
    const stroke = colour(categoryOf(found));
    if (shown("masks")) marks.push(...found.outline.map((points) => make("polygon", { points: points.join(" "), fill: stroke, "fill-opacity": 0.3 })));
    if (shown("parts")) marks.push(...found.parts.map(([part, cx, cy, r]) => make("circle", { cx, cy, r, stroke: colour(part), "stroke-width": 2, fill: "none" })));
    if (shown("boxes")) {
      marks.push(frame(found.box, stroke), make("text", {
        x: found.box[0] + size / 4, y: found.box[1] + size, "font-size": size, fill: "#fff", stroke: "#000", "stroke-width": 3, "paint-order": "stroke",
      }, `${titleOf(categoryOf(found))} ${found.chance.toFixed(2)}`));
    }
  }
  const original = make("image", { href: photo.link, width, height, preserveAspectRatio: "none", opacity: 0, load: () => original.setAttribute("opacity", 1) });
  byId("view-path").textContent = photo.shown;
  byId("view-picture").replaceChildren(picture(photo, [0, 0, width, height], original, ...marks));
  byId("view-objects").replaceChildren(...photo.objects.map((found) =>
    make("li", { style: `border-color: ${colour(categoryOf(found))}` }, ...controls(found), titleOf(categoryOf(found)))));
}

function step(by) {
  viewed.at = (viewed.at + by + viewed.photos.length) % viewed.photos.length;
  renderView();
}

// COCO, with the verdicts, the labels of earlier rounds, and the typical members of each category
// that was named, merged or dropped.
function labels() {
  const file = { info: { description: "Labels from a pgmm report" }, images: [], annotations: [], rejections: [] };
  const touched = new Set([...Object.keys(edits.merged).map((c) => root(Number(c))), ...objects.filter(verdictOf).map(categoryOf)]);
  const examples = new Map(), photos = new Map(), names = new Map(), earlierOnes = new Set();
  const idIn = (ids, key) => ids.get(key) ?? ids.set(key, ids.size + 1).get(key);
  function add(photo, name, [x0, y0, x1, y1], rejected, dropped) {
    file[rejected || dropped ? "rejections" : "annotations"].push({
      id: file.annotations.length + file.rejections.length + 1, image_id: idIn(photos, photo), category_id: idIn(names, name),
      ...(x0 === undefined ? {} : { bbox: [x0, y0, x1 - x0, y1 - y0], area: (x1 - x0) * (y1 - y0) }),
      iscrowd: 0, ...(dropped ? { dropped: true } : {}),
    });
  }
  for (const photo of content.photos) {
    for (const { name, box, rejected, dropped } of photo.labels) {
      const same = photo.objects.find((found) => !rejected && found.box.every((side, n) => Math.abs(side - box[n]) < 0.1));
      const before = dropped ? -1 : content.categories.findIndex(({ title }) => title === name);
      const gone = before >= 0 && edits.dropped[root(before)];
      if (same) earlierOnes.add(same);
      else if (box.length || !gone) add(photo, before < 0 ? name : titleOf(root(before)), box, rejected, dropped || (gone && !rejected));
    }
  }
  for (const found of ranked) {
    const category = categoryOf(found), dropped = edits.dropped[category];
    if (!verdictOf(found) && !earlierOnes.has(found)) {
      const taken = examples.get(found.category) ?? 0;
      if (!(dropped || isNamed(category) || touched.has(category)) || !counts(found) || taken >= EXAMPLES) continue;
      examples.set(found.category, taken + 1);
    }
    add(found.photo, titleOf(category), found.box, !counts(found), dropped);
  }
  file.images = [...photos].map(([{ path, size }, id]) => ({ id, file_name: path, width: size[0], height: size[1] }));
  file.categories = [...names].map(([name, id]) => ({ id, name }));
  return file;
}

function save() {
  const file = labels(), count = file.annotations.length + file.rejections.length;
  if (count) {
    const href = URL.createObjectURL(new Blob([JSON.stringify(file)], { type: "application/json" }));
    make("a", { href, download: "labels.json" }).click();
  }
  byId("status").textContent = count
    ? `Saved ${count} labels. Run pgmm discover again with --labels labels.json.`
    : "There is nothing to save yet. Name a category, or accept or reject an object.";
}

byId("least").addEventListener("input", render);
byId("save").addEventListener("click", save);
byId("undo").addEventListener("click", () => { edits = JSON.parse(earlier.pop()); keep(); });
byId("previous").addEventListener("click", () => step(-1));
byId("next").addEventListener("click", () => step(1));
byId("close").addEventListener("click", () => byId("view").close());
byId("view").addEventListener("close", () => { viewed = null; });
byId("view").addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && event.target.tagName !== "SELECT") step(by);
});
for (const id of ["boxes", "masks", "parts"]) byId(`show-${id}`).addEventListener("change", renderView);
render();
