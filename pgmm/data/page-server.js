// Questions and edits for the server. Edits go in turn, and show only once they are on the disk.

const token = new URLSearchParams(location.search).get("token");
const GONE = "The server does not answer, so nothing more is saved. Run pgmm review again, and open its new address.";

const fromServer = {
  images(photo, area, side) {
    const [x0, y0, x1, y1] = area.map((each, n) =>
      Math.min(Math.max((n < 2 ? Math.floor : Math.ceil)(each), 0), photo.size[n % 2]));
    const query = new URLSearchParams({ token, photo: photo.key, area: [x0, y0, x1, y1], side });
    return [make("image", { href: `picture?${query}`, x: x0, y: y0, width: x1 - x0, height: y1 - y0, preserveAspectRatio: "none" })];
  },

  async ask(name, given = {}, keepalive = false) {
    const body = JSON.stringify({ least: least(), ...given }), headers = { "Content-Type": "application/json" };
    const answer = await fetch(`ask/${name}?token=${token}`, { method: "POST", headers, body, keepalive })
      .then((reply) => reply.json()).catch(() => ({ error: GONE }));
    if (answer.error) throw new Error(answer.error);
    return answer;
  },
};

const source = editing ? fromServer : fromReport;
let edits = Promise.resolve(), unsaved = 0, lost = 0;

function complain(error) {
  byId("alert").textContent = error.message + (lost ? ` Your last ${counted(lost, "edit")} could not be saved.` : "");
}

// Resolves to whether the edit was saved.
function edit(action, given = {}) {
  unsaved += 1;
  edits = edits.then(async () => {
    let saved = true;
    try {
      const { said } = await source.ask("edit", { action, with: given });
      lost = 0;
      byId("status").textContent = said;
      byId("alert").textContent = "";
    } catch (error) {
      saved = false;
      lost += error.message === GONE;
      complain(error);
    }
    unsaved -= 1;
    if (!unsaved) refresh();
    return saved;
  });
  return edits;
}

const asSent = (photo, { box, category }) => ({ photo: photo.key, box, category });

// Accept, reject, clear, delete or move some items.
async function judge(action, items) {
  if (!items.length) return false;
  if (action !== "move") return edit(action, { items });
  const name = await chooseCategory(`Move ${counted(items.length, "object")} to`);
  return Boolean(name) && edit(action, { items, name });
}

const dismissed = new Set();
let jobs = {};

function showJobs() {
  const words = { learn: "Learning", export: "The export" };
  refill(byId("jobs"), Object.entries(jobs).filter(([name, job]) => job.running || !dismissed.has(name)).map(([name, job]) => {
    const close = button("Close", () => { dismissed.add(name); showJobs(); }, { "data-key": name });
    const parts = job.running ? [
      make("progress", { "aria-label": words[name], max: job.total, value: job.total && job.done }), `${job.stage}…`,
      name === "learn" && button("Stop", () => source.ask("stop").catch(complain)),
    ] : [job.error ? `${words[name]} failed, and nothing is lost: ${job.error}.` : job.result,
      name === "learn" && job.result && button("Show the rounds", () => go({ list: "rounds" })), close];
    return make("div", { class: job.error && "failed", "data-job": name, "data-running": job.running },
      make("div", { class: "bar" }, parts), job.warnings.map((text) => make("p", { class: "hint" }, `Note: ${text}.`)));
  }));
  byId("learn").disabled = Boolean(jobs.learn?.running);
}

async function startJob(name, given) {
  await edits;
  await source.ask(name, given).catch(complain);
  dismissed.delete(name);
  await refresh();
}
