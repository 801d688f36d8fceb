// Questions to the person. Nothing happens until one is answered.

// Resolves to what `close` is given, or to null.
function dialog(title, fill) {
  const box = byId("dialog");
  return new Promise((resolve) => {
    const close = (answer) => { box.close(); resolve(answer); };
    box.oncancel = () => resolve(null);
    box.setAttribute("aria-label", title);
    box.replaceChildren(make("div", {}, make("h2", {}, title), fill(close)));
    box.showModal();
  });
}

const answers = (close, label, answer) => make("div", { class: "bar" },
  button(label, () => close(answer()), { class: "main" }), button("Cancel", () => close(null)));

const confirmed = (title, label) => dialog(title, (close) => answers(close, label, () => true));
const tidy = (name) => name.trim().replace(/\s+/g, " ").normalize("NFC");

// Resolves to a category's title, which may be new unless it is `other` than some category.
function chooseCategory(title, other) {
  return dialog(title, (close) => {
    const choices = make("div", { class: "bar" });
    const input = make("input", { type: "text", "aria-label": "Category", maxlength: 200, autocomplete: "off", input: offer });
    input.placeholder = other ? "Search" : "Search, or a new name";
    function offer() {
      const typed = tidy(input.value), lower = typed.toLowerCase();
      const rank = (name) => (name === typed ? 0 : name.toLowerCase() === lower ? 1 : 2);
      const known = liveCategories().filter((each) => each.id !== other && each.title.toLowerCase().includes(lower))
        .sort((a, b) => rank(a.title) - rank(b.title));
      const buttons = known.map(({ id, title: name }) => button(name, () => close(rootOf(id).title))); // a round may renumber it
      const best = known.length ? rank(known[0].title) : 2;
      if (typed && !other && best) buttons.splice(best === 1 ? 1 : 0, 0, button(`New: ${typed}`, () => close(typed)));
      if (typed) buttons[0]?.classList.add("main"); // what Enter takes: never a name that only contains the text
      choices.replaceChildren(...buttons);
    }
    offer();
    const submit = (event) => { event.preventDefault(); choices.querySelector(".main")?.click(); };
    return make("form", { submit }, input, choices, make("div", { class: "bar" }, button("Cancel", () => close(null))));
  });
}

async function exportSet() {
  const choice = (name, value, label, checked) =>
    make("label", {}, make("input", { type: "radio", name, value, checked: checked ? "" : null }), ` ${label}`);
  const formats = { yolo: "YOLO", coco: "COCO", voc: "VOC", crops: "A picture of each object", folders: "A folder of photos for each category" };
  const done = overview.lists.complete;
  const form = make("form", {},
    make("p", {}, "Which photos?"),
    choice("which", "reviewed", `Only the ${counted(done, "photo")} marked complete`, done),
    choice("which", "all", `All, with your boxes and the findings from ${least().toFixed(2)}`, !done),
    make("p", {}, "In which format?"),
    Object.entries(formats).map(([value, label], n) => choice("format", value, label, !n)));
  const given = await dialog("Export", (close) => [form, answers(close, "Export",
    () => ({ format: form.elements.format.value, reviewed: form.elements.which.value === "reviewed" }))]);
  if (given) startJob("export", given);
}

// Each is its keys, what they do, and whether a report has them too.
const KEYS = {
  "Among tiles": [
    ["← → ↑ ↓", "Go to another tile", true], ["Enter", "Open its photo, as a double click does", true],
    ["a, x", "Accept or reject the selected tiles, or else this one, and go on"],
    ["m, u", "Move them to another category, or take their verdicts back"],
    ["Space", "Select this tile too, as a click does"], ["Shift + arrows", "Select a range, as Shift with a click does"],
    ["Ctrl + a, Esc", "Select all, or none"], ["Shift + a", "Accept all that were in view and have no verdict"],
  ],
  "In a photo": [
    ["← →", "Go to another photo", true], ["↑ ↓", "Choose a box", true], ["+, −, 0", "Zoom in, zoom out, or fit", true],
    ["Esc", "Choose no box, and then go back", true],
    ["a, x, m, u", "Accept, reject, move or take back, as among tiles"], ["Delete", "Delete the box"],
    ["n, d", "Add a box in the middle, or choose the category of new boxes"],
    ["Shift + arrows", "Move the box"], ["Alt + arrows", "Resize it"],
    ["c", "Accept the boxes that reach the slider, mark the photo complete, and go on"],
    ["e", "Mark it empty, and go on"], ["o", "Mark it incomplete again"],
  ],
  Anywhere: [
    ["z, Shift + z", "Undo or redo, also with Ctrl"], ["[, ]", "Go to another list or category", true],
    ["Shift + l, Shift + e", "Learn again, or export"], ["?", "Show these keys", true],
  ],
};

function showKeys() {
  dialog("Keys", (close) => [
    ...Object.entries(KEYS).flatMap(([title, rows]) => [make("h3", { tabindex: -1 }, title), make("table", {},
      rows.filter((row) => editing || row[2]).map(([keys, text]) => make("tr", {}, make("td", {}, make("kbd", {}, keys)), make("td", {}, text))))]),
    make("div", { class: "bar" }, button("Close", close)),
  ]);
}
