import { get } from "./api.js";
import { h } from "./dom.js";
import { ago, capital, moment, percent, short, sum, whole } from "./format.js";
import { banner, byRule, change, choose, controls, empty, meter, pill, reasons, table } from "./parts.js";

export const title = "Alerts";
export const about = "Items that are likely to go on backorder.";
export const SEVERITIES = ["critical", "high", "medium", "low"];

const LENGTHS = { "1 hour": 3600, "1 day": 86400, "1 week": 7 * 86400, "4 weeks": 28 * 86400 };
const ORDERS = {
  severity: "Most severe first",
  risk: "Highest risk first",
  cover: "Least cover first",
  shortfall: "Largest shortfall first",
  newest: "Newest first",
};
const query = { search: "", severity: "", shown: "active", order: "severity", start: 0, size: 50 };

export const load = () => get("alerts", query);

function snoozeButton({ sku, location, snoozed_until }) {
  const name = location ? `${sku} at ${location}` : sku;
  const snooze = (seconds) =>
    change("alerts/snooze", { sku, location, seconds }, ({ until }) =>
      seconds ? `${name} is snoozed until ${moment(until)}.` : `${name} is no longer snoozed.`,
    );
  const lengths = Object.entries(LENGTHS).map(([label, seconds]) => [label, () => snooze(seconds)]);
  const ask = () => choose(`Snooze ${name}`, "It leaves this list and the webhook, for everyone, for:", lengths);
  return snoozed_until ? h("button", { onclick: () => snooze(0) }, "Wake") : h("button", { onclick: ask }, "Snooze");
}

function why(alert) {
  const suppliers = alert.suppliers?.map(({ name, supplier_id }) => name ?? supplier_id) ?? [];
  return [
    reasons(alert.reasons),
    suppliers.length > 0 && h("p.muted", "Ask ", h("strong", suppliers.slice(0, 3).join(", "))),
    alert.snoozed_until && pill("notice", `Snoozed until ${moment(alert.snoozed_until)}`),
    byRule(alert),
  ];
}

function item({ sku, name, location, as_of }) {
  const facts = [name && sku, location].filter(Boolean).map((fact) => `${fact} · `);
  return [h("strong", name ?? sku), h("p.muted", facts, h("time", { title: `As of ${moment(as_of)}` }, ago(as_of)))];
}

export function alertTable(alerts) {
  const columns = [
    ["Item", item, "lead"],
    ["Severity", ({ severity }) => pill(severity)],
    ["Risk", ({ probability, severity }) => [percent(probability), meter(probability, severity)], "number"],
    ["Cover", ({ days_of_cover: days }) => (days == null ? whole(null) : `${whole(days)} d`), "number"],
    ["Shortfall", ({ shortfall }) => whole(shortfall), "number"],
    ["Why", why, "wide"],
    ["", snoozeButton, "action"],
  ];
  return table("alerts", columns, alerts, ({ id }) => id);
}

function nothing(summary) {
  if (query.search || query.severity) return empty("No alert matches", "Try fewer words, or another severity.");
  if (query.shown === "snoozed") return empty("Nothing is snoozed", "A snoozed alert waits here until its time is up.");
  if (summary.alerts?.snoozed) return empty("All open alerts are snoozed", "They come back when their time is up.");
  return empty("Nothing is at risk", "Send stock levels with `purveyor publish inventory-snapshots FILE`.");
}

export function draw({ rows, total, counts, stale }, summary) {
  const control = controls(query);
  const tab = (value, label, count) => [value, label, h("b", short(count))];
  const severities = SEVERITIES.filter((name) => name !== "low" || counts.low || query.severity === name).map((name) =>
    tab(name, capital(name), counts[name]),
  );
  return [
    stale && banner("degraded", "These are the alerts that were open when Redis last answered."),
    h(
      "section.card",
      { "data-key": "list" },
      h(
        "header.filters",
        control.search("Search item, location or reason"),
        control.tabs("severity", [tab("", "All", sum(Object.values(counts))), ...severities]),
        control.select("shown", "Show", { active: "Not snoozed", snoozed: "Snoozed", all: "Both" }),
        control.select("order", "Order", ORDERS),
      ),
      rows.length ? alertTable(rows) : nothing(summary),
      control.pages(total),
    ),
  ];
}
