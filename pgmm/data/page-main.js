// Where the person is, and keeping the page in step with the run.

const POLL = 1500; // milliseconds between two looks at what other tabs and jobs have done
let seen = {}, refreshing = Promise.resolve();

function places() {
  const lists = Object.entries(LISTS).filter(([list]) => list in overview.lists)
    .map(([list, [title]]) => ({ to: { list }, title, count: overview.lists[list] }));
  if (editing || overview.rounds.length) lists.push({ to: { list: "rounds" }, title: ROUNDS, count: overview.rounds.length });
  const categories = (dropped) => overview.categories.filter((each) => each.root === each.id && each.dropped === dropped)
    .map(({ id, title, found, accepted }) => ({ to: { category: id, section: found || !accepted ? "typical" : "accepted" }, title, count: found + accepted, dropped }));
  return { Photos: lists, Categories: categories(false), Dropped: categories(true) };
}

const isHere = ({ to }) => to.list === place.list && to.category === place.category;

function updatePlaces() {
  byId("least-shown").value = least().toFixed(2);
  refill(byId("places"), Object.entries(places()).filter(([, own]) => own.length).flatMap(([heading, own]) => [
    make("h2", {}, heading),
    ...own.map((each) => make("button", {
      "aria-current": isHere(each) ? "page" : null, "data-key": each.to.list ?? each.to.category, "data-section": each.to.section,
      class: each.to.list ? "list" : each.dropped ? "dropped" : "category", click: () => go(each.to),
    }, each.to.category && make("i", { class: "swatch", style: `background: ${colour(each.to.category)}` }),
    make("span", {}, each.title), each.count.toLocaleString("en"))),
  ]));
}

function keepPlace() {
  const kept = { ...place, least: least(), ...(opened && { photo: opened.photo.key }) };
  history.replaceState(null, "", `#${new URLSearchParams(kept)}`);
}

async function go(to, focus = true) {
  place = to;
  closePhoto();
  updatePlaces();
  await changing(edits.then(() => showList(focus))).catch(complain);
}

// Resolves to whether the page is now up to date.
function refresh() {
  refreshing = refreshing.then(takeNews).then(() => true, (error) => { complain(error); return false; });
  return refreshing;
}

async function takeNews() {
  const state = editing ? await source.ask("state") : {}, now = { ...state, least: least() };
  if (editing) {
    if (!lost && byId("alert").textContent === GONE) byId("alert").textContent = "";
    jobs = state.jobs;
    showJobs();
    for (const name of ["undo", "redo"]) {
      Object.assign(byId(name), { disabled: !state[name], title: state[name] ? `${byId(name).textContent} ${state[name]}` : "" });
    }
  }
  if (now.version === seen.version && now.least === seen.least) return;
  const own = opened, ask = (keys, details) => (editing && keys.length ? source.ask("photos", { keys, details }) : { photos: [] });
  const [all, listed, large] = await Promise.all([
    source.ask("overview"), ask([...new Set(tiles.map((tile) => tile.photo.key))]), ask(own ? [own.photo.key] : [], true)]);
  const drawn = overview.categories.find((each) => each.title === drawAs);
  overview = all;
  if (drawn) drawAs = liveCategories().find((each) => each === rootOf(drawn.id))?.title ?? null;
  takePhotos(listed.photos);
  const busy = unsaved || drag?.sides || opened !== own;
  if (own && !busy) own.photo = large.photos[0] ?? own.photo;
  if (seen.round && now.round !== seen.round && place.list !== "rounds") {
    byId("status").replaceChildren("There are new findings. ", button("Show them", () => go(homeOf(place))));
  }
  seen = { ...now, version: busy ? null : now.version };
  updatePlaces();
  updateList();
  if (opened) updatePhoto();
}

// That place if it still exists, or else the first category.
function homeOf({ list, category, section }) {
  const every = Object.values(places()).flat().map((each) => each.to);
  const same = every.find((to) => (list ? to.list === list : to.category === category));
  if (same?.category && Object.hasOwn(SECTIONS, section)) return { category, section };
  return same ?? every.find((to) => to.category) ?? every[0];
}

function stepPlace(by) {
  const every = Object.values(places()).flat();
  go(every.at((every.findIndex(isHere) + by) % every.length).to);
}

function onKey(event) {
  const { target } = event, typing = target.id === "name" || (target.type === "range" && event.key.startsWith("Arrow"));
  if (target.id === "name" && event.key === "Escape") focusTile(0);
  if (byId("dialog").open || typing || (event.altKey && !(opened && event.key.startsWith("Arrow")))) return;
  const letter = /^[a-z]$/i.test(event.key) && event.key[event.shiftKey ? "toUpperCase" : "toLowerCase"]();
  const key = (event.ctrlKey || event.metaKey ? "Ctrl+" : "") + (letter || event.key);
  const [undo, redo] = ["undo", "redo"].map((action) => () => edit(action));
  const action = {
    "?": showKeys, "[": () => stepPlace(-1), "]": () => stepPlace(1),
    ...(editing && { z: undo, "Ctrl+z": undo, Z: redo, "Ctrl+Z": redo, "Ctrl+y": redo, L: () => startJob("learn"), E: exportSet }),
  }[key] ?? (opened ? photoKey : listKey)(key, event);
  if (!action) return;
  event.preventDefault();
  const judges = /^([axceomunA]|Delete|Backspace)$/.test(key);
  if (!judges || !(event.repeat || changes)) action(); // a key that is held judges once
}

const once = (action) => (event) => event.detail < 2 && action(); // a double click would judge the next photo too
const clicks = {
  undo: () => edit("undo"), redo: () => edit("redo"), learn: () => startJob("learn"), export: exportSet, help: showKeys,
  back: closePhoto, previous: () => stepPhoto(-1), next: () => stepPhoto(1), "draw-as": chooseDrawing,
  complete: once(() => markPhoto(opened.photo.complete ? "reopen" : "complete")), empty: once(() => markPhoto("empty")),
  "zoom-in": () => zoom(1.5), "zoom-out": () => zoom(1 / 1.5), "zoom-fit": () => zoom(0),
};
for (const [id, action] of Object.entries(clicks)) byId(id).addEventListener("click", action);
for (const id of ["doubtful", "masks", "parts"]) byId(`show-${id}`).addEventListener("change", updatePhoto);
for (const [name, action] of Object.entries({
  pointerdown: startDrag, pointermove: (event) => drag?.ending || moveDrag(event), pointerup: endDrag,
  pointercancel: () => { drag = null; drawMarks(); },
  wheel: (event) => { event.preventDefault(); zoom(Math.exp(-Math.sign(event.deltaY) * Math.min(Math.abs(event.deltaY) / 200, 0.3)), placeOf(event)); },
})) byId("canvas").addEventListener(name, action);
byId("least").addEventListener("input", updatePlaces);
byId("least").addEventListener("change", async () => {
  keepPlace();
  if (await refresh() && !opened) showList(false).catch(complain);
});
document.addEventListener("keydown", onKey);
addEventListener("resize", () => opened && drawMarks());
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
addEventListener("pagehide", () => saveName(true));
addEventListener("unhandledrejection", (event) => { if (event.reason?.message === GONE) { event.preventDefault(); complain(event.reason); } });

async function begin() {
  const kept = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  byId("least").value = kept.least ?? Math.floor(100 * (await source.ask("overview")).listed) / 100;
  await refresh();
  await go(homeOf({ ...kept, category: Number(kept.category) }));
  if (kept.photo) await openPhoto(tiles.findIndex((tile) => tile.photo.key === kept.photo), kept.photo);
  while (editing) {
    await new Promise((resolve) => { setTimeout(resolve, jobs.learn?.running || jobs.export?.running ? POLL / 3 : POLL); });
    if (!unsaved) await refresh();
  }
}

begin().catch(complain);
