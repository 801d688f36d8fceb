// What all parts of the page use. People's text reaches it only as text nodes and attribute values.

const content = JSON.parse(document.getElementById("content").textContent); // a report's, or null
const editing = !content;
const byId = (id) => document.getElementById(id);
const least = () => Number(byId("least").value);
const colour = (number) => `hsl(${(number * 137.508) % 360} 90% 55%)`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const DRAWN = new Set(["svg", "g", "image", "rect", "polygon", "circle", "text"]);

let overview = { categories: [], lists: {}, rounds: [], unread: [] };
const categoryBy = (id) => overview.categories.find((each) => each.id === id);
const rootOf = (id) => categoryBy(categoryBy(id)?.root) ?? { id, title: "an earlier category" };
const liveCategories = () => overview.categories.filter((each) => each.root === each.id && !each.dropped);
const sameBox = (a, b) => a.box.every((side, n) => side === b.box[n]);
const counts = (item) => !rootOf(item.category).dropped
  && (item.verdict ? item.verdict === "accepted" : item.chance >= least());

// Until the page shows what was asked for, a verdict would fall on what the person is leaving.
let changes = 0;
function changing(promise) {
  changes += 1;
  return promise.finally(() => { changes -= 1; });
}

function make(tag, attributes = {}, ...children) {
  const element = DRAWN.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== null) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

function button(label, click, attributes = {}) {
  return make("button", { type: "button", "data-key": label, ...attributes, click }, label);
}

// New children, among which the one with the same key keeps the focus.
function refill(parent, ...children) {
  const fresh = make("div", {}, ...children);
  if (fresh.innerHTML === parent.innerHTML) return; // a click that has begun keeps its target
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...fresh.childNodes);
  if (key) parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

function frame([x0, y0, x1, y1], attributes) {
  return make("rect", { x: x0, y: y0, width: x1 - x0, height: y1 - y0, "stroke-width": 2, fill: "none", ...attributes });
}

function closeUp(photo, [x0, y0, x1, y1], margin, ...marks) {
  const more = margin * Math.max(x1 - x0, y1 - y0, 1), area = [x0 - more, y0 - more, x1 + more, y1 + more];
  const viewBox = `${area[0]} ${area[1]} ${area[2] - area[0]} ${area[3] - area[1]}`;
  return make("svg", { viewBox, role: "img", "aria-label": photo.name }, source.images(photo, area, 300), ...marks);
}

// The buttons for one item. `act` takes an action's name.
function verdictButtons(item, act, tabindex) {
  const one = (sign, label, action, pressed) => button(sign, () => act(action),
    { "aria-label": label, title: label, "aria-pressed": pressed, tabindex, class: "editing" });
  return [ // the others stay where they are when the first appears
    item.verdict && one("↶", "Take back", "clear"),
    one("✓", "Accept", "accept", item.verdict === "accepted"),
    one("✕", "Reject", "reject", item.verdict === "rejected"),
  ];
}
