import { actionButton, download } from "./actions.js";
import { inAddress, link } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { amount, capital, counted, day, moment, percent, short, sum, whole, when } from "./format.js";
import { banner, controls, empty, pill, prose, reasons, table } from "./parts.js";
import { snoozeButton } from "./snooze.js";
import { steady } from "./steady.js";

export const title = "Alerts";
export const about = "Items that are out of stock or likely to run out.";
export const SEVERITIES = ["critical", "high", "medium", "low"];

const SHOWN = { active: "Not snoozed", snoozed: "Snoozed", all: "Snoozed or not" };
const ORDERS = {
  urgency: "Most urgent first",
  value: "Highest value first",
  severity: "Most severe first",
  risk: "Highest risk first",
  cover: "Least cover first",
  shortfall: "Largest shortfall first",
  newest: "Newest first",
};
const query = inAddress({
  search: "",
  location: "",
  supplier: "",
  severity: ["", ...SEVERITIES],
  shown: Object.keys(SHOWN),
  order: Object.keys(ORDERS),
  start: 0,
  size: 50,
});

export const load = () => get("alerts", query);

export const tools = () => [
  actionButton("Buy list", "buy-list", () => download("buy-list.xlsx")),
  actionButton("Export this list", "export", () => download("alerts.xlsx", query)),
];

const keyOf = ({ sku, location }) => JSON.stringify([sku, location]);
export const supplierOf = ({ supplier_name, supplier_id }) => supplier_name ?? supplier_id;
export const suggested = ({ suppliers, supplier_id }) =>
  suppliers
    .filter((one) => one.supplier_id !== supplier_id)
    .map((one) => one.name ?? one.supplier_id)
    .join(", ");

export const marks = (alert) => [
  alert.stale && pill("degraded", "Not reporting"),
  alert.snoozed_until && pill("notice", `Snoozed until ${moment(alert.snoozed_until)}`),
];

function item(alert) {
  const { sku, name, location } = alert;
  return [
    h("a", { href: link("item", { sku, location }) }, name ?? sku),
    h("p.muted", [name && sku, location].filter(Boolean).join(" · ")),
    alert.supplier_id && h("p.muted", supplierOf(alert)),
  ];
}

function runsOut({ out_of_stock, runs_out_on, days_of_cover: days, as_of }) {
  const text = runs_out_on ? day(runs_out_on) : days == null ? "Unknown" : `in ${whole(days)} d`;
  return [
    h("strong", out_of_stock ? "Now" : text),
    h("p.muted", h("time", { title: moment(as_of) }, `counted ${when(as_of)}`)),
  ];
}

function order({ order_quantity: quantity, order_by, too_late }) {
  if (!quantity) return quantity === 0 ? "None" : amount(null);
  return [h("strong", amount(quantity)), order_by && h("p.muted", too_late ? "now" : `by ${day(order_by)}`)];
}

function why(alert) {
  const { expedite, transfer, supplier_id } = alert;
  const steps = [
    expedite && ["Expedite ", expedite],
    transfer && [`Move ${amount(transfer.quantity)} from `, transfer.location],
    !supplier_id && suggested(alert) && ["Ask ", suggested(alert)],
  ].filter(Boolean);
  return [
    reasons(alert.reasons),
    steps.length > 0 &&
      h(
        "p",
        steps.map(([verb, name], n) => [n ? " · " : "", verb, h("strong", name)]),
      ),
    marks(alert),
  ];
}

function severity(alert) {
  const basis = alert.basis === "model" ? `${percent(alert.probability)} risk` : "by rule";
  return [pill(alert.severity), !alert.out_of_stock && h("p.muted", basis)];
}

/** It is null without rows. */
export function alertTable(alerts) {
  const rows = steady(alerts, keyOf);
  const columns = [
    ["Item", item, "lead"],
    ["Severity", severity, "snug"],
    ["Runs out", runsOut, "snug.labelled"],
    ["Order", order, "number"],
    rows.some((row) => row.value_at_risk != null) && ["Value at risk", (row) => whole(row.value_at_risk), "number"],
    ["Why", why, "wide"],
    ["", snoozeButton, "action"],
  ];
  return rows.length ? table("alerts", columns.filter(Boolean), rows, keyOf) : null;
}

/** What to say where no alert is shown, and no filter is the cause. */
export function noAlerts(snoozed, { jobs }) {
  const { lag } = jobs.find(({ name }) => name === "backorder");
  if (!snoozed && lag) return empty("No alert yet", `The backorder job has ${counted(lag, "message")} still to read.`);
  if (!snoozed)
    return empty("Nothing is at risk", "Send stock levels with `purveyor publish inventory-snapshots FILE`.");
  const see = h("a", { href: link("alerts", { shown: "snoozed" }) }, "Show snoozed alerts");
  return empty(
    `${counted(snoozed, "alert")} still open, but snoozed`,
    "Each comes back when its time is up, or if it worsens.",
    see,
  );
}

function nothing(snoozed, summary) {
  const { search, location, supplier, severity, shown } = query;
  if (!(search || location || supplier || severity))
    return shown === "snoozed"
      ? empty("Nothing is snoozed", "A snoozed alert waits here until its time is up.")
      : noAlerts(snoozed, summary);
  if (snoozed)
    return empty(snoozed === 1 ? "The only match is snoozed" : "All matches are snoozed", "", showSnoozed(snoozed));
  const page = search.trim() && h("a", { href: link("item", { sku: search.trim() }) }, `Look for the SKU ${search}`);
  return empty("No alert matches", "Try fewer words or filters.", page);
}

const showSnoozed = (count) =>
  h("button", { onclick: () => query.set({ shown: "all", start: 0 }) }, `Show ${whole(count)} snoozed`);

function filters({ counts, locations, suppliers }) {
  const control = controls(query);
  const tab = (value, label, count) => [value, label, h("b", short(count))];
  const severities = SEVERITIES.filter((name) => name !== "low" || counts.low || query.severity === name);
  function exactly(name, choices) {
    const all = new Map([...(query[name] ? [[query[name], query[name]]] : []), ...choices]);
    const sorted = [...all].sort(([, a], [, b]) => a.localeCompare(b, undefined, { numeric: true }));
    return all.size > 0 && control.select(name, capital(name), [["", `All ${name}s`], ...sorted]);
  }
  return h(
    "header.filters",
    control.search("Search item, supplier, location or reason"),
    control.tabs("severity", [
      tab("", "All", sum(Object.values(counts))),
      ...severities.map((name) => tab(name, capital(name), counts[name])),
    ]),
    h(
      "div.selects",
      exactly(
        "location",
        locations.map((name) => [name, name]),
      ),
      exactly(
        "supplier",
        suppliers.map(([id, name]) => [id, name ?? id]),
      ),
      control.select("shown", "Show", Object.entries(SHOWN)),
      control.select("order", "Order", Object.entries(ORDERS)),
    ),
  );
}

/** What is unknown is said once for all the rows that lack it. */
const notes = (rows) =>
  [...Map.groupBy(rows, ({ note }) => note)].map(
    ([note, own]) => note && h("p.footnote.muted", h("strong", `${counted(own.length, "alert")} here. `), prose(note)),
  );

export function draw(list, summary) {
  const { rows, total, value_at_risk: value, stale } = list;
  const hidden = query.shown === "active" ? list.snoozed : 0;
  return [
    stale && banner("degraded", "These are the alerts that were open when Redis last answered."),
    h(
      "section.card",
      { "data-key": "list" },
      filters(list),
      alertTable(rows) ?? nothing(hidden, summary),
      notes(rows),
      controls(query).pages(
        total,
        value != null && ` · value at risk ${whole(value)}`,
        hidden > 0 && showSnoozed(hidden),
      ),
    ),
  ];
}
