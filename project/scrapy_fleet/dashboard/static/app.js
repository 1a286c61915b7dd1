// Polls the server, and sends it what the buttons ask for.

import { byId, html, show } from "./elements.js";
import { drawFailures, drawItems, drawStatus } from "./panels.js";

const POLL_MS = 1000, EXAMPLES_MS = 3000, PATIENCE_MS = 15000, TOAST_MS = 4000;
const NO_EXAMPLES = { failures: {}, items: [] };

let status = null, examples = NO_EXAMPLES, examplesAt = 0;
let latestRefresh = 0, pollTimer, toastTimer;

class SignedOut extends Error {}

async function call(path, fields) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const options = fields
    ? { method: "POST", body: JSON.stringify(fields), headers: { ...headers, "Content-Type": "application/json" } }
    : { headers, signal: AbortSignal.timeout(PATIENCE_MS) };
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The dashboard's server does not answer.");
  });
  if (response.ok) return response.json();
  throw new (response.status === 401 ? SignedOut : Error)(await response.text());
}

function showOnly(view) {
  for (const id of ["login", "nothing", "fleet"]) byId(id).hidden = id !== view;
}

function draw(overview) {
  if (overview.status?.spider !== status?.spider) [examples, examplesAt] = [NO_EXAMPLES, 0];
  status = overview.status;
  show("spiders", overview.spiders.map((name) => html(
    "a",
    { href: `#${new URLSearchParams({ spider: name })}`, "aria-current": name === status?.spider ? "page" : null },
    name,
  )));
  showOnly(status ? "fleet" : "nothing");
  if (!status) return;
  document.title = `${status.spider}: ${status.state} · scrapy-fleet`;
  drawStatus(status, overview.history);
  drawExamples();
}

function drawExamples() {
  drawFailures(status, examples.failures);
  drawItems(examples.items);
}

function showOutage(message) {
  byId("outage").hidden = !message;
  byId("outage").textContent = message && `${message} Trying again.`;
  byId("fleet").classList.toggle("stale", Boolean(message));
}

async function refresh() {
  clearTimeout(pollTimer);
  const mine = ++latestRefresh; // an answer that a later call has overtaken is dropped
  try {
    const spider = new URLSearchParams(location.hash.slice(1)).get("spider") ?? status?.spider ?? "";
    const overview = await call(`overview?${new URLSearchParams({ spider })}`);
    if (mine !== latestRefresh) return;
    showOutage("");
    draw(overview);
    if (status && Date.now() - examplesAt > EXAMPLES_MS) refreshExamples(status.spider);
  } catch (error) {
    if (mine !== latestRefresh) return;
    if (error instanceof SignedOut) return askForToken();
    showOutage(error.message);
  }
  if (!document.hidden) pollTimer = setTimeout(refresh, POLL_MS);
}

// Apart from the status, which a slow database must not hold up.
async function refreshExamples(spider) {
  examplesAt = Infinity;
  const found = await call(`examples?${new URLSearchParams({ spider })}`).catch(() => examples);
  if (spider !== status?.spider) return;
  [examples, examplesAt] = [found, Date.now()];
  drawExamples();
}

function askForToken() {
  byId("login-error").textContent = sessionStorage.getItem("token") ? "That token is wrong." : "";
  sessionStorage.removeItem("token");
  showOutage("");
  showOnly("login");
  byId("token").focus();
}

function toast(message) {
  clearTimeout(toastTimer);
  byId("toast").textContent = message;
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_MS);
}

async function act(action, fields) {
  const { message } = await call(action, { ...fields, spider: status.spider });
  toast(message);
  examplesAt = 0;
  refresh();
}

byId("fleet").addEventListener("click", ({ target }) => {
  const { action, fields } = target.closest("button")?.dataset ?? {};
  if (action === "open-seeds") byId("seeding").showModal();
  else if (action) act(action, JSON.parse(fields)).catch((error) => toast(error.message));
});

byId("seed-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  event.submitter.disabled = true;
  try {
    await act("seed", { seeds: byId("seeds").value });
    byId("seed-form").reset();
    byId("seeding").close();
  } catch (error) {
    byId("seed-error").textContent = error.message;
  }
  event.submitter.disabled = false;
});
byId("seed-cancel").addEventListener("click", () => byId("seeding").close());
byId("seeding").addEventListener("close", () => byId("seed-error").replaceChildren());

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  byId("login").reset();
  refresh();
});

addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
