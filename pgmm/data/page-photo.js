// One photo with its boxes. Each box that is listed is drawn, and each that is drawn is listed.

const HANDLES = [[0, 1], [2, 1], [0, 3], [2, 3], [0], [2], [1], [3]]; // the sides that each one moves
const CURSORS = ["nwse", "nesw", "nesw", "nwse", "ew", "ew", "ns", "ns"];
const SIDE = 2048, CLICK = 4; // pixels: of a picture, and of a drag that is none

let opened = null; // the tile's number, its photo, the chosen item, and the area in view
let drawAs = null; // the title that new boxes get
let drag = null, turn = 0, sharpening = 0;

function shownItems() {
  const always = (item) => item.verdict || (opened.first && sameBox(item, opened.first));
  return opened.photo.items
    .filter((item) => always(item) || (!rootOf(item.category).dropped && (byId("show-doubtful").checked || item.chance >= least())))
    .sort((a, b) => a.box[0] - b.box[0] || a.box[1] - b.box[1]);
}

const chosenItem = () => opened.chosen && shownItems().find((item) => sameBox(item, opened.chosen));

// That of a tile, or after a reload one that the list no longer has.
async function openPhoto(at, key = tiles[at].photo.key) {
  const own = ++turn, item = tiles[at]?.item;
  const [photo] = (await changing(source.ask("photos", { keys: [key], details: true }))).photos;
  if (own !== turn || !photo) return;
  opened = { at, photo, chosen: item, first: item, area: [0, 0, ...photo.size] };
  [drag, byId("list").hidden, byId("photo").hidden] = [null, true, false];
  byId("pixels").replaceChildren(...source.images(photo, opened.area, SIDE).filter(Boolean));
  updatePhoto();
  if (!byId("photo").contains(document.activeElement)) byId("photo").focus();
  keepPlace();
}

function closePhoto() {
  const at = opened?.at;
  [opened, drag, turn, byId("list").hidden, byId("photo").hidden] = [null, null, turn + 1, false, true];
  if (at !== undefined) focusTile(at);
  keepPlace();
}

async function stepPhoto(by, said = "") {
  const own = opened, other = (tile, n) => (n - own.at) * by > 0 && tile.photo.key !== own.photo.key;
  if (by > 0 && !tiles.some(other) && total > tiles.length) await changing(moreTiles());
  const at = by > 0 ? tiles.findIndex(other) : tiles.findLastIndex(other);
  if (opened !== own) return;
  if (at >= 0) await openPhoto(at);
  else byId("status").textContent = `${said} That was the ${by > 0 ? "last" : "first"} photo of this list.`;
}

// The photo's pixels in one of the screen's.
function unit() {
  const [x0, y0, x1, y1] = opened.area, { width, height } = byId("canvas").getBoundingClientRect();
  return Math.max((x1 - x0) / (width || 1), (y1 - y0) / (height || 1));
}

function updatePhoto() {
  const { photo } = opened, items = shownItems(), chosen = chosenItem();
  byId("photo-name").textContent = photo.name + (photo.complete ? " (complete)" : "");
  byId("complete").textContent = photo.complete ? "Mark incomplete" : "Complete";
  byId("draw-as").textContent = `Draw: ${drawAs ?? "ask"}`;
  refill(byId("rows"), items.map((item, n) => {
    const act = (action) => judge(action, [asSent(photo, item)]), pointed = (on) => () => point(n, on);
    const row = make("li", {
      class: [item.verdict, item === chosen && "chosen"].filter(Boolean).join(" "), "data-box": `${item.box} ${item.category} ${photo.key}`,
      style: `border-color: ${colour(rootOf(item.category).id)}`,
      pointerenter: pointed(true), pointerleave: pointed(false), focusin: pointed(true), focusout: pointed(false),
    }, make("span", { click: () => choose(item) }, titleOf(item)), verdictButtons(item, act),
    button("✎", () => act("move"), { class: "editing", "aria-label": "Rename", title: "Rename" }));
    for (const each of row.querySelectorAll("button")) each.dataset.key += n;
    return row;
  }));
  drawMarks();
}

function titleOf(item) {
  const { title, dropped } = rootOf(item.category);
  return title + (dropped ? " (dropped)" : "") + (item.verdict ? "" : ` ${item.chance.toFixed(2)}`);
}

function point(n, on) {
  for (const parent of ["rows", "marks"]) byId(parent).children[n]?.classList.toggle("pointed", on);
}

function choose(item) {
  opened.chosen = item;
  updatePhoto();
  byId("rows").querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
}

function drawMarks() {
  const [x0, y0, x1, y1] = opened.area, size = unit(), chosen = chosenItem(), shown = (id) => byId(`show-${id}`).checked;
  byId("canvas").setAttribute("viewBox", `${x0} ${y0} ${x1 - x0} ${y1 - y0}`);
  const marks = shownItems().map((item) => {
    const box = (item === chosen && drag?.sides && drag.box) || item.box;
    const stroke = item.verdict === "rejected" ? "#d84040" : colour(rootOf(item.category).id);
    const sign = { accepted: "✓ ", rejected: "✕ " }[item.verdict] ?? "", title = sign + titleOf(item);
    const fits = item === chosen || box[2] - box[0] > 4 * size * title.length;
    return make("g", { class: item === chosen ? "chosen" : null },
      shown("masks") && item.outline?.map((points) => make("polygon", { points: points.join(" "), fill: stroke, "fill-opacity": 0.3 })),
      shown("parts") && item.parts?.map(([part, cx, cy, r]) => make("circle", { cx, cy, r, stroke: colour(part), "stroke-width": 2, fill: "none" })),
      frame(box, { class: "box", stroke, "stroke-dasharray": counts(item) ? null : "5 5" }),
      make("text", { x: box[0] + 3 * size, y: box[1] + 14 * size, "font-size": 13 * size }, fits ? title : sign));
  });
  const box = drag?.box ?? chosen?.box, handles = editing && chosen ? HANDLES : [];
  byId("marks").replaceChildren(...marks, make("g", { class: "chosen" }, drag?.drawing && box && frame(box, { stroke: "#fff" }),
    handles.map((sides, n) => {
      const along = (axis) => box[sides.find((side) => side % 2 === axis)] ?? (box[axis] + box[axis + 2]) / 2;
      const [x, y, half] = [along(0), along(1), 5 * size];
      return frame([x - half, y - half, x + half, y + half], { class: "handle", "data-handle": n, style: `cursor: ${CURSORS[n]}-resize` });
    })));
}

function showArea(area) {
  const own = opened, { size } = own.photo;
  const shift = [0, 1].map((axis) => Math.max(-area[axis], Math.min(size[axis] - area[axis + 2], 0)));
  own.area = area.map((side, n) => side + shift[n % 2]);
  drawMarks();
  clearTimeout(sharpening);
  if (!editing || Math.max(...size) <= SIDE) return;
  sharpening = setTimeout(() => {
    if (opened !== own) return;
    byId("pixels").children[1]?.remove();
    byId("pixels").append(...source.images(own.photo, own.area, SIDE));
  }, 250);
}

function zoom(by, around) {
  const { area, photo } = opened, box = chosenItem()?.box ?? area, width = area[2] - area[0];
  const centre = around ?? [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2];
  const scale = Math.min(Math.max(1 / by, 16 / width), photo.size[0] / width);
  showArea(area.map((side, n) => centre[n % 2] + (side - centre[n % 2]) * scale));
}

function placeOf(event) {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(byId("canvas").getScreenCTM().inverse());
  return [x, y];
}

// A box with some of its sides shifted. Moved as a whole, it keeps its size at the photo's edge.
function shifted(box, sides, by) {
  const { size } = opened.photo, within = (value, low, high) => Math.min(Math.max(value, low), high);
  const step = sides.length < 4 ? by : by.map((each, axis) => within(each, -box[axis], size[axis] - box[axis + 2]));
  const [a, b, c, d] = box.map((side, n) => Math.round(1000 * within(side + (sides.includes(n) ? step[n % 2] : 0), 0, size[n % 2])) / 1000);
  return [Math.min(a, c), Math.min(b, d), Math.max(a, c), Math.max(b, d)];
}

function startDrag(event) {
  if (changes) return;
  const from = placeOf(event), chosen = chosenItem(), handle = HANDLES[event.target.dataset.handle];
  const inside = chosen && from.every((each, axis) => each >= chosen.box[axis] && each <= chosen.box[axis + 2]);
  drag = { from, screen: [event.clientX, event.clientY] };
  if (!editing || event.shiftKey || event.button) drag.area = opened.area;
  else if (handle || inside) Object.assign(drag, { item: chosen, sides: handle ?? [0, 1, 2, 3] });
  else drag.drawing = true;
  byId("canvas").setPointerCapture(event.pointerId);
}

function moveDrag(event) {
  if (!drag) return;
  const screen = [event.clientX - drag.screen[0], event.clientY - drag.screen[1]], by = screen.map((each) => each * unit());
  if (!(drag.moved ||= Math.hypot(...screen) > CLICK)) return;
  if (drag.area) return showArea(drag.area.map((side, n) => side - by[n % 2]));
  if (drag.drawing) opened.chosen = null;
  drag.box = drag.drawing ? shifted([...drag.from, ...drag.from], [2, 3], by) : shifted(drag.item.box, drag.sides, by);
  drawMarks();
}

async function endDrag() {
  const ended = drag;
  if (!ended || ended.ending) return;
  ended.ending = true;
  if (ended.drawing && ended.moved) await drawBox(ended.box);
  else if (ended.box) resize(ended.item, ended.box);
  if (drag === ended) drag = null;
  if (!opened) return;
  if (ended.moved) return drawMarks();
  const area = ({ box }) => (box[2] - box[0]) * (box[3] - box[1]);
  choose(shownItems().filter(({ box }) => ended.from.every((each, axis) => each >= box[axis] && each <= box[axis + 2]))
    .sort((a, b) => area(a) - area(b))[0]);
}

// The box shows in its new place at once, so that the next change starts from there.
function resize(item, box) {
  if (Math.min(box[2] - box[0], box[3] - box[1]) < 1) return;
  edit("resize", { item: asSent(opened.photo, item), box });
  opened.chosen = Object.assign(item, { box, verdict: "accepted" });
  updatePhoto();
}

async function chooseDrawing() {
  drawAs = await chooseCategory("Draw new boxes as") ?? drawAs;
  if (opened) updatePhoto();
}

async function drawBox(box) {
  const own = opened;
  if (!drawAs) await chooseDrawing();
  if (drawAs && await edit("draw", { photo: own.photo.key, box, name: drawAs })) own.chosen = { box };
}

// The findings that are accepted are those that the person sees.
async function markPhoto(action) {
  const own = opened, items = shownItems().filter((item) => !item.verdict && counts(item)).map((item) => asSent(own.photo, item));
  if (changes) return;
  const saved = await changing(edit(action, { photo: own.photo.key, ...(action === "complete" ? { items } : {}) }));
  if (saved && action !== "reopen" && opened === own) await stepPhoto(1, byId("status").textContent);
}

function photoKey(key, event) {
  const items = shownItems(), chosen = chosenItem(), at = items.indexOf(chosen);
  const by = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
  if (by && (event.shiftKey || event.altKey)) {
    const sides = event.altKey ? [2, 3] : [0, 1, 2, 3];
    return () => editing && chosen && resize(chosen, shifted(chosen.box, sides, by.map((each) => 3 * each * unit())));
  }
  if (by) return () => (by[0] ? stepPhoto(by[0]) : choose(items.at(chosen ? (at + by[1]) % items.length : Math.min(by[1], 0))));
  const act = (action) => () => {
    if (!chosen) return;
    judge(action, [asSent(opened.photo, chosen)]);
    if (action === "accept" || action === "reject") choose(items[at + 1]);
  };
  const middle = opened.area.map((side, n) => Math.round(0.6 * side + 0.4 * opened.area[(n + 2) % 4]));
  return {
    "+": () => zoom(1.5), "=": () => zoom(1.5), "-": () => zoom(1 / 1.5), 0: () => zoom(0),
    Escape: () => (chosen && editing ? choose(null) : closePhoto()),
    ...(editing && {
      a: act("accept"), x: act("reject"), m: act("move"), u: act("clear"), Delete: act("delete"), Backspace: act("delete"),
      n: () => drawBox(middle), d: chooseDrawing,
      c: () => markPhoto("complete"), e: () => markPhoto("empty"), o: () => markPhoto("reopen"),
    }),
  }[key];
}
