// Shows the view that the address names, and keeps it current.
import { actionButton } from "./actions.js";
import { viewName } from "./address.js";
import * as alerts from "./alerts.js";
import { recommendations, shortlists } from "./answers.js";
import { get, post } from "./api.js";
import { h, patch } from "./dom.js";
import * as federation from "./federation.js";
import { short } from "./format.js";
import * as item from "./item.js";
import * as letters from "./letters.js";
import * as models from "./models.js";
import * as overview from "./overview.js";
import { banner, empty } from "./parts.js";
import { drawSteadily } from "./steady.js";

const VIEWS = { overview, alerts, item, shortlists, recommendations, models, federation, "dead-letters": letters };
const STATES = { ok: "Running", degraded: "Needs attention", down: "Down", lost: "No connection" };
const EVERY = 2000;

const loaded = {}; // by view: {content, address, error}
const visited = {}; // by view: its last address, to which the menu goes back
let status = {};
let timer;
let busy = false;
let again = false;

const current = () => (Object.hasOwn(VIEWS, viewName()) ? viewName() : "overview");
const signOut = () => post("sign-out", {}).then(() => location.reload());

function draw() {
  const name = current();
  const view = VIEWS[name];
  // A page that is not in the menu is about one thing, and must not show the last one meanwhile.
  const { content, address, error } =
    (!view.under || loaded[name]?.address === location.hash ? loaded[name] : null) ?? {};
  const { title, about } = { ...view, ...(content && view.heading?.(content)) };
  const summary = status.content;
  const state = status.error ? "lost" : summary?.state;
  const counts = { alerts: summary?.alerts?.open, "dead-letters": summary?.dead_letters?.waiting };
  const link = ([key, { title }]) =>
    h(
      "a",
      { href: visited[key] || `#${key}`, "aria-current": key === (view.under ?? name) && "page" },
      title,
      counts[key] > 0 && h("b", short(counts[key])),
    );
  // Notices stay on the overview; an outage shows everywhere.
  const findings = (summary?.findings ?? []).filter(({ level }) => view === overview || level === "down");

  visited[name] = location.hash;
  document.title = `${title} · Purveyor`;
  patch(
    document.querySelector("nav"),
    Object.entries(VIEWS)
      .filter(([, { under }]) => !under)
      .map(link),
  );
  patch(
    document.querySelector("#state"),
    state && h(`a.dot.tone-${state}`, { href: "#overview" }, STATES[state]),
    summary?.signed_in && actionButton("Sign out", "sign-out", signOut),
  );
  const page = () => [
    h("header", h("div", h("h1", title), h("p.muted", about)), h("div.tools", view.tools?.(content))),
    h(
      "div.banners",
      status.error
        ? banner("down", `${status.error} What you see may be out of date.`)
        : findings.map(({ level, text }) => banner(level, text)),
      !status.error && error && content && banner("degraded", `${error} What you see may be out of date.`),
    ),
    h(
      "div.view",
      { "data-key": name, "aria-busy": address !== location.hash && "true" },
      content && summary
        ? view.draw(content, summary)
        : h("div.card", error ? empty("Not available", error) : empty("Loading…")),
    ),
  ];
  drawSteadily(address, () => patch(document.querySelector("main"), page()));
}

/** One load at a time, so that an old answer never replaces a newer one. */
async function load() {
  draw();
  again = busy;
  if (busy) return;
  busy = true;
  clearTimeout(timer);
  const [name, address] = [current(), location.hash];
  const keep = (promise, last) =>
    promise.then(
      (content) => ({ content, address }),
      ({ message }) => ({ ...(last?.address === address && last), address, error: message }),
    );
  try {
    await Promise.all([
      keep(get("status", { brief: "" }), { ...status, address })
        .then((result) => (status = result))
        .then(draw),
      keep(VIEWS[name].load(), loaded[name])
        .then((result) => (loaded[name] = result))
        .then(draw),
    ]);
  } finally {
    busy = false;
    if (again || !document.hidden) timer = setTimeout(load, again ? 0 : EVERY);
  }
}

addEventListener("redraw", draw);
addEventListener("reload", load);
addEventListener("hashchange", () => (scrollTo(0, 0), load()));
document.addEventListener("visibilitychange", load);
load();
