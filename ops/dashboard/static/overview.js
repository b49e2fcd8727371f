import { inAddress } from "./address.js";
import { alertTable, noAlerts, SEVERITIES } from "./alerts.js";
import { get } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { capital, counted, duration, short, sum, whole } from "./format.js";
import { card, controls, empty, pill, table, tile } from "./parts.js";

export const title = "Overview";
export const about = "What is happening now, across all workers.";

const COLOURS = ["backorder", "suppliers", "items"];
const query = inAddress({ span: [300, 900, 3600] });
let samples = [];

export async function load() {
  const [fresh, urgent] = await Promise.all([
    get("samples", { since: samples.at(-1)?.at ?? 0 }),
    get("alerts", { size: 5 }).catch(() => null),
  ]);
  samples = [...samples, ...fresh].slice(-1800);
  return { urgent };
}

function overTime(label, measure) {
  const to = samples.at(-1)?.at ?? Date.now() / 1000;
  const shown = samples.filter(({ at }) => at >= to - query.span);
  const series = Object.keys(samples.at(-1)?.[measure] ?? {}).map((job) => ({
    name: capital(job),
    colour: COLOURS.indexOf(job) + 1,
    // A break, where the dashboard was not running.
    points: shown.map((sample, n) => [sample.at, sample.at - shown[n - 1]?.at > 20 ? null : sample[measure][job]]),
  }));
  return chart(label, series, { from: Math.min(to - 60, shown[0]?.at ?? to), to, format: short, least: 2 });
}

function tiles({ alerts, jobs, processes }) {
  const work = jobs.filter(({ role }) => role === "worker");
  const workers = processes?.filter(({ role, silent }) => role === "worker" && !silent);
  const latencies = (workers ?? []).map(({ latency }) => latency).filter((latency) => latency != null);
  const lag = sum(work.map(({ lag }) => lag));
  const grave = alerts && SEVERITIES.filter((name) => alerts[name]).slice(0, 2);
  return h(
    "div.tiles.card",
    tile("Open alerts", whole(alerts?.open), [
      grave?.map((name) => h(`span.dot.tone-${name}`, `${whole(alerts[name])} ${name}`)),
      alerts?.snoozed > 0 && h("a", { href: "#alerts?shown=snoozed" }, `and ${whole(alerts.snoozed)} snoozed`),
    ]),
    tile("Messages a second", short(sum(work.map(({ rate }) => rate))), workers && counted(workers.length, "worker")),
    tile("Waiting", whole(lag), lag != null && (lag ? "messages in Kafka" : "All caught up")),
    tile(
      "Time to answer",
      duration(latencies.length ? Math.max(...latencies) : null),
      latencies.length ? "on the slowest worker" : lag === 0 ? "Nothing to answer" : "No answers lately",
    ),
  );
}

function stateOf({ silent, live, problems }) {
  if (silent) return pill("down", "Silent");
  if (!live) return pill("down", "Stalled");
  return problems.length ? pill("degraded", "Not ready") : pill("ok", "Ready");
}

const PROCESS = [
  ["Process", ({ role, name }) => [h("strong", capital(role)), " ", h("span.muted", name)], "lead"],
  ["State", stateOf],
  ["Up for", ({ uptime }) => duration(Math.max(1, uptime)), "number"],
];
const CONSUMER = [
  ["Consumer", ({ name }) => h("strong", capital(name)), "lead"],
  ["A second", ({ rate }) => short(rate), "number"],
  ["Waiting", ({ lag }) => whole(lag), "number"],
];

export function draw({ urgent }, summary) {
  const spans = controls(query).tabs("span", [
    [300, "5 min"],
    [900, "15 min"],
    [3600, "1 h"],
  ]);
  return [
    tiles(summary),
    card(
      "Most urgent",
      h("a", { href: "#alerts" }, "All alerts"),
      urgent
        ? (alertTable(urgent.rows) ?? noAlerts(urgent.snoozed, summary))
        : empty("Not available", "Open alerts are kept in Redis."),
    ),
    h(
      "div.pair",
      card("Throughput", h("span.muted", "messages a second"), overTime("Throughput", "rate")),
      card("Lag", spans, overTime("Lag", "lag")),
    ),
    h(
      "div.pair",
      card(
        "Processes",
        null,
        summary.processes
          ? table("processes", PROCESS, summary.processes)
          : empty("Not available", "Processes report through Redis."),
      ),
      card("Consumers", null, table("consumers", CONSUMER, summary.jobs)),
    ),
  ];
}
