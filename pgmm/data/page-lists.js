// Tiles of a category's objects, or of photos. A tile keeps its place whatever its verdict.

const PAGE = 60; // tiles that are added at a time
const LISTS = {
  queue: ["To label next", "The photos that the model doubts most, of kinds that you have labelled least. Open the first."],
  all: ["All photos", ""],
  complete: ["Complete", "Every object in these has a box."],
  nothing: ["Nothing found", "No object in these reaches the slider."],
};
const SECTIONS = {
  typical: ["Typical", "Findings without a verdict, the surest first."],
  doubtful: ["Doubtful", "Findings without a verdict, those nearest to the slider first. Verdicts teach most here."],
  accepted: ["Accepted", "The boxes that a person drew or accepted."],
  rejected: ["Rejected", "The findings that a person rejected."],
  parts: ["Parts", "Each numbered part, in up to four members."],
};
const ROUNDS = "Rounds";

let place = {}; // a list, or a category and a section
let tiles = [], total = 0, anchor = 0, visit = 0, saveName = () => {};

// Only a tile that was in view can have been judged.
const viewed = new WeakSet(), viewing = new IntersectionObserver(
  (entries) => entries.forEach((each) => each.intersectionRatio >= 0.5 && viewed.add(each.target)), { threshold: 0.5 });
const tileKey = ({ photo, item }) => `${photo.key} ${item?.box}`;
const focusedTile = () => tiles.findIndex((tile) => tile.element.contains(document.activeElement));

async function showList(focus) {
  const own = ++visit, category = categoryBy(place.category), list = byId("list");
  const [title, text] = category ? SECTIONS[place.section] : LISTS[place.list] ?? [ROUNDS, ""];
  const body = place.list === "rounds" ? make("div", { id: "rounds" }) : place.section === "parts" ? await partsOf(category) : null;
  const answer = body ? { tiles: [], total: 0 } : await askTiles(PAGE);
  if (own !== visit) return;
  saveName();
  viewing.disconnect();
  [tiles, anchor, saveName] = [[], 0, () => {}];
  list.replaceChildren(make("div", {},
    make("h2", { id: "title" }, title), category && categoryHead(category), make("p", { class: "hint" }, text),
    make("div", { id: "actions", class: "bar editing", hidden: category && !body ? null : "" }),
    body ?? make("div", { class: "tiles", id: "tiles", tabindex: -1, role: "listbox", "aria-label": title, "aria-multiselectable": true }),
    button("", moreTiles, { id: "more" }),
    place.list === "nothing" && overview.unread.length > 0
      && [make("h3", {}, "Not read"), ...overview.unread.slice(0, 1000).map((line) => make("p", {}, line))]));
  list.scrollTop = 0;
  addTiles(answer);
  if (focus) focusTile(0);
}

const askTiles = (count) => source.ask(place.list ? "list" : "objects", { ...place, count });

async function moreTiles() {
  const own = visit, known = tiles.length, answer = await edits.then(() => askTiles(known + PAGE));
  if (own !== visit) return;
  const focus = document.activeElement === byId("more");
  addTiles(answer);
  if (focus) focusTile(known);
}

function addTiles(answer) {
  const known = new Set(tiles.map(tileKey)), fresh = answer.tiles.filter((tile) => !known.has(tileKey(tile)));
  total = tiles.length + answer.total - (answer.tiles.length - fresh.length);
  for (const given of fresh.slice(0, PAGE)) {
    const at = tiles.length, tile = { ...given, selected: false, marks: make("g"), caption: make("figcaption") };
    const picture = closeUp(tile.photo, tile.item?.box ?? [0, 0, ...tile.photo.size], tile.item ? 0.1 : 0, tile.marks);
    picture.addEventListener("click", (event) => (editing && tile.item ? pick(at, event.shiftKey) : openPhoto(at)));
    picture.addEventListener("dblclick", () => openPhoto(at));
    tile.element = make("figure", { role: "option", tabindex: at ? -1 : 0, title: tile.photo.name, "data-photo": tile.photo.name }, picture, tile.caption);
    tiles.push(tile);
    byId("tiles").append(tile.element);
    viewing.observe(tile.element);
  }
  updateList();
}

// Tiles take the state that their photos now have.
function takePhotos(photos) {
  const known = new Map(photos.map((photo) => [photo.key, photo]));
  for (const tile of tiles.filter((each) => known.has(each.photo.key))) {
    tile.photo = known.get(tile.photo.key);
    const same = tile.item && tile.photo.items.filter((item) => sameBox(item, tile.item));
    if (same) {
      tile.gone = !same.length;
      const now = same.find((item) => item.category === tile.item.category) ?? same[0] ?? { verdict: null };
      tile.item = { ...tile.item, ...now, chance: now.chance ?? tile.item.chance };
    }
  }
}

function updateList() {
  for (const [at, tile] of tiles.entries()) {
    const { photo, item, element } = tile, root = item && rootOf(item.category);
    const moved = item && root.id !== rootOf(place.category).id;
    const text = !item ? (photo.complete ? "✓ " : "") + photo.name.split(/[\\/]/).pop()
      : tile.gone ? "changed" : moved ? `→ ${root.title}` : item.chance?.toFixed(2) ?? "";
    element.className = `tile ${(item ? item.verdict : photo.complete && "accepted") || ""}`;
    element.setAttribute("aria-selected", tile.selected);
    refill(tile.marks, (item ? [item] : photo.items.filter(counts)).map((each) => frame(each.box, { stroke: colour(rootOf(each.category).id) })));
    refill(tile.caption, make("span", {}, text),
      item && !tile.gone && verdictButtons(item, (action) => { focusTile(at); judgeTiles(action, [tile]); }, -1));
  }
  if (!byId("more")) return;
  byId("more").hidden = total <= tiles.length;
  byId("more").textContent = `Show more of the ${(total - tiles.length).toLocaleString("en")} left`;
  const count = tiles.filter((tile) => tile.selected).length, disabled = count ? null : "";
  refill(byId("actions"),
    Object.entries({ Accept: "accept", Reject: "reject", "Move…": "move", "Take back": "clear" })
      .map(([label, action]) => button(label, () => judgeChosen(action), { disabled })),
    make("span", { class: "gap hint" }, count ? `${count} selected` : "Click to select, or press a or x."),
    button("Accept the rest", acceptRest, { title: "All that were in view and have no verdict" }));
  if (place.category) updateCategory(categoryBy(place.category));
  if (byId("rounds")) refill(byId("rounds"), roundsTable());
}

function focusTile(at) {
  const tile = tiles[Math.min(Math.max(at, 0), tiles.length - 1)];
  for (const each of tiles) each.element.tabIndex = each === tile ? 0 : -1;
  tile?.element.focus();
}

function pick(at, range) {
  if (range) tiles.forEach((tile, n) => { tile.selected = (n - anchor) * (n - at) <= 0; });
  else [tiles[at].selected, anchor] = [!tiles[at].selected, at];
  focusTile(at);
  updateList();
}

function selectAll(selected) {
  for (const tile of tiles) tile.selected = selected;
  updateList();
}

function judgeTiles(action, some) {
  return judge(action, some.filter((tile) => !tile.gone).map(({ photo, item }) => asSent(photo, item)));
}

async function judgeChosen(action) {
  const selected = tiles.filter((tile) => tile.selected), at = focusedTile();
  const chosen = selected.length ? selected : tiles.slice(at, at + 1), saving = judgeTiles(action, chosen);
  if (!chosen.length || (action === "move" && !(await saving))) return;
  selectAll(false);
  const next = tiles.indexOf(chosen.at(-1)) + (action !== "clear");
  focusTile(next);
  if (next >= tiles.length) byId(total > tiles.length ? "more" : "tiles").focus({ preventScroll: total <= tiles.length });
}

// It waits for the verdicts that are on their way, so that it overrides none.
async function acceptRest() {
  const shown = tiles.filter((tile) => viewed.has(tile.element));
  if (await edits.then(refresh)) judgeTiles("accept", shown.filter((tile) => !tile.item.verdict));
}

function listKey(key, event) {
  const at = focusedTile(), objects = editing && Boolean(tiles[0]?.item);
  const across = tiles.filter((tile) => tile.element.offsetTop === tiles[0].element.offsetTop).length;
  const by = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[key];
  if (by) {
    const to = at < 0 ? tiles.findIndex((tile) => !tile.element.tabIndex) : Math.min(Math.max(at + by, 0), tiles.length - 1);
    if (objects && event.shiftKey && !tiles.some((tile) => tile.selected)) anchor = Math.max(at, 0);
    return () => (objects && event.shiftKey ? pick(to, true) : focusTile(to));
  }
  if (key === "Enter") return at >= 0 && event.target === tiles[at].element && (() => openPhoto(at));
  const action = { a: "accept", x: "reject", m: "move", u: "clear" }[key];
  return objects && (action ? () => judgeChosen(action) : {
    " ": at >= 0 && (() => pick(at, false)), "Ctrl+a": () => selectAll(true), Escape: () => selectAll(false), A: acceptRest,
  }[key]);
}

function categoryHead({ id }) {
  const input = make("input", { id: "name", "aria-label": "Name", placeholder: "A name", maxlength: 200, autocomplete: "off" });
  let typed = false;
  input.addEventListener("input", () => { typed = true; });
  // A name is saved as soon as the person leaves it, in whatever way.
  const save = async (leaving) => {
    const name = tidy(input.value), other = liveCategories().find((each) => each.title === name && each.id !== id);
    if (!typed || !name) return;
    typed = false;
    if (leaving) source.ask("edit", { action: "rename", with: { category: id, name } }, true).catch(complain);
    else if (!other) edit("rename", { category: id, name });
    else if (await confirmed(`There is a category “${name}”. Merge ${rootOf(id).title} into it?`, "Merge")) merge(id, other.id);
    else updateList();
  };
  saveName = save;
  input.addEventListener("blur", () => save());
  const submit = (event) => { event.preventDefault(); focusTile(0); save(); };
  return [
    make("form", { class: "bar editing", submit }, input, make("span", { class: "bar", id: "category-edits" })),
    make("div", { id: "merged" }), make("div", { class: "bar", id: "sections" }),
  ];
}

async function merge(category, into) {
  if (await edit("merge", { category, into }) && place.category === category) go({ category: into, section: "typical" });
}

function updateCategory(category) {
  if (!category || !byId("name")) return;
  const { id, title, dropped } = category;
  byId("title").textContent = title + (dropped ? " (dropped)" : category.root !== id ? ` (merged into ${rootOf(id).title})` : "");
  if (document.activeElement !== byId("name") && !unsaved) byId("name").value = category.named ? title : "";
  const mergeInto = async () => {
    const name = await chooseCategory(`Merge ${rootOf(id).title} into`, id), other = liveCategories().find((each) => each.title === name);
    if (other) merge(id, other.id);
  };
  refill(byId("category-edits"), !dropped && button("Merge into…", mergeInto),
    button(dropped ? "Keep" : "Drop", (event) => event.detail < 2 && edit("drop", { category: id, dropped: !dropped }), { "data-key": "drop" }));
  refill(byId("merged"), overview.categories.filter((each) => each.root === id && each.id !== id).map((each) =>
    make("p", { "data-id": each.id }, `${each.title} was merged into it. `,
      button("Separate", (event) => event.detail < 2 && edit("separate", { category: each.id }).then(() => go(place)), { class: "editing" }))));
  const numbers = { typical: category.found, accepted: category.accepted, rejected: category.rejected };
  refill(byId("sections"), Object.entries(SECTIONS).map(([section, [label]]) =>
    button(section in numbers ? `${label} ${numbers[section].toLocaleString("en")}` : label, () => go({ category: id, section }),
      { "aria-current": section === place.section ? "page" : null, "data-key": section })));
}

async function partsOf({ id }) {
  const sections = await Promise.all(["accepted", "typical"].map((section) => source.ask("objects", { category: id, section, count: 12 })));
  const keys = sections.flatMap((own) => own.tiles.map((tile) => tile.photo.key)), parts = new Map();
  const { photos } = await source.ask("photos", { keys: [...new Set(keys)], details: true });
  const members = photos.flatMap((photo) => photo.items
    .filter((item) => item.parts && item.verdict !== "rejected" && rootOf(item.category).id === id && (item.chance ?? 1) >= least())
    .map((item) => ({ photo, item })));
  for (const { photo, item } of members.filter((each) => each.item.category === members[0].item.category)) {
    for (const [part, x, y, radius] of item.parts) { // numbers hold within one learnt category
      const own = parts.get(part) ?? parts.set(part, []).get(part), reach = 1.5 * Math.max(radius, 1);
      if (own.length < 4) own.push(closeUp(photo, [x - reach, y - reach, x + reach, y + reach], 0));
    }
  }
  return make("div", { class: "parts" }, [...parts].sort((a, b) => a[0] - b[0]).map(([part, own]) => make("div", {}, own, ` ${part}`)));
}

function roundsTable() {
  const rounds = overview.rounds.map((round, n) => ({ ...round, number: n + 1 })).slice(-8);
  if (!rounds.length) return make("p", {}, "Once the model has learnt from your boxes, each class's figures stand here.");
  const row = (title, cell, tag = "td") => make("tr", {}, make("th", {}, title), rounds.map((round) => make(tag, {}, String(cell(round)))));
  const percent = (share) => `${Math.round(100 * share)}%`;
  const ids = [...new Set(rounds.flatMap((round) => round.classes.map((each) => each.id)))];
  return [
    make("p", { class: "hint" }, "Precision and recall at a probability of 0.5, on labelled photos that the model had not yet learnt from, "
      + "and their number of objects. With few objects they move much. In a photo that is not complete, only findings near a box are judged."),
    make("table", {}, row("", (round) => `Round ${round.number}`, "th"), row("Boxes", (round) => round.boxes),
      row("Complete photos", (round) => round.complete), row("Held-out photos", (round) => round.held_out),
      ids.map((id) => row(categoryBy(id)?.title ?? "An earlier category", (round) => {
        const own = round.classes.find((each) => each.id === id);
        return own ? `${percent(own.precision)}, ${percent(own.recall)} of ${own.objects}` : "unchecked";
      }))),
  ];
}
