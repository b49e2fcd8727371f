import { inAddress } from "./address.js";
import { get } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { ago, capital, counted, duration, figure, figureName, whole } from "./format.js";
import { card, controls, empty, meter, pill, table, tile } from "./parts.js";
import { shadowCard } from "./shadow.js";

export const title = "Models";
export const about = "What is serving, and how its answers compare with what happened afterwards.";
export const load = () => get("status");

const TONES = {
  serving: "ok",
  released: "ok",
  held: "degraded",
  refused: "degraded",
  failed: "down",
};
const query = inAddress({ kind: ["backorder", "suppliers", "items"], figure: "" });
const outcome = (name) => pill(TONES[name] ?? "notice", capital(name));
const seconds = (time) => new Date(time) / 1000;

function quality(model, shown) {
  const points = model.quality.filter((one) => one.figure === shown);
  if (!points.length) return empty("Not measured yet", "The trainer measures it once outcomes of its answers arrive.");
  const versions = [...new Set(points.map(({ version }) => version))].slice(-4);
  const series = versions.map((version, n) => ({
    name: version ?? "Plain rule",
    colour: (versions.length - n) % 4,
    dots: true,
    points: points.filter((one) => one.version === version).map(({ at, value }) => [seconds(at), value]),
  }));
  const times = series.flatMap((one) => one.points.map(([at]) => at));
  const to = Math.max(...times);
  return chart("Live quality", series, {
    from: Math.min(...times, to - 300),
    to,
    format: figure,
    least: 0.1,
  });
}

function drift({ drift, drifted }) {
  const inputs = Object.entries(drift).slice(0, 5);
  if (!inputs.length) return empty("Not measured yet", "The trainer compares new inputs with the training data.");
  const columns = [
    ["Input", ([name]) => name, "lead"],
    [
      "Shift (PSI)",
      ([name, index]) => [figure(index), meter(2 * index, drifted.includes(name) ? "high" : "ok")],
      "number",
    ],
  ];
  return table("drift", columns, inputs);
}

function tiles({ serving, live, running, interrupted, decided, runs }, shown) {
  const now = live.find((one) => one.figure === shown);
  const last = decided ?? runs[0];
  return h(
    "div.tiles.card",
    tile(
      "Serving",
      serving ? "Model" : "Plain rule",
      serving
        ? `${serving.version}${serving.status === "held" ? ", held by a rollback" : ""}`
        : "until a model is trained",
    ),
    tile("Trained", serving ? ago(serving.trained_at) : "Never", serving && `on ${counted(serving.rows, "row")}`),
    tile(
      now ? `Live quality: ${figureName(now.figure)}` : "Live quality",
      figure(now?.value),
      now ? `over ${counted(now.cases, "case")}` : "No outcomes yet",
    ),
    running
      ? tile("Training", "Running", `since ${ago(running.started_at)}`)
      : interrupted
        ? tile("Training", "Interrupted", `The run that began ${ago(interrupted.started_at)} lost its trainer`)
        : tile("Last decision", last ? capital(last.outcome) : "None", last && ago(last.ended_at)),
  );
}

function figures({ figures, metrics }) {
  const shown = Object.entries(Object.keys(figures).length ? figures : metrics).slice(0, 3);
  return shown.map(([name, value]) =>
    h("p", h("span.muted", `${figureName(name)} `), value >= 100 ? whole(value) : figure(value)),
  );
}

function standing({ status, rolled_back }) {
  if (status === "held") return pill("degraded", "Held by rollback");
  if (status === "released") return rolled_back ? pill("degraded", "Rolled back") : pill("notice", "Replaced");
  return status === "shadowed" ? pill("notice", "Was a shadow") : outcome(status);
}

function noModel({ kind, decided }) {
  const byHand = `\`purveyor train ${kind} PATH\` makes one from files.`;
  if (!decided) return empty("No model yet", `The trainer makes one when it has enough history. ${byHand}`);
  return empty("No model yet", `${capital(decided.reason).replace(/\.$/, "")}. ${byHand}`);
}

/** Runs that found nothing new would crowd out those that say why there is this model, or none. */
const telling = (runs) => runs.filter(({ outcome }, n) => outcome !== "unchanged" || n === 0).slice(0, 10);

const VERSION = [
  ["Version", ({ version, trained_at }) => [h("strong", version), h("p.muted", ago(trained_at))], "lead"],
  ["Status", standing],
  ["Rows", ({ rows }) => whole(rows), "number"],
  ["On held-out data", figures, "number"],
  ["Why", ({ reason }) => reason, "wide"],
];
const RUN = [
  ["Started", (run) => [h("strong", ago(run.started_at)), h("p.muted", run.trigger)], "lead"],
  ["Outcome", (run) => outcome(run.outcome)],
  ["Took", (run) => duration(seconds(run.ended_at) - seconds(run.started_at)), "number"],
  ["Why", ({ reason }) => reason, "wide"],
];

export function draw({ models }) {
  if (!models) return h("div.card", empty("Not available", "Models are kept in the store, which cannot be read."));
  const model = models.find(({ kind }) => kind === query.kind);
  const { versions, runs } = model;
  const measured = [...new Set(model.quality.map((one) => one.figure))];
  const shown = measured.includes(query.figure) ? query.figure : measured[0];
  const choices = measured.map((name) => [name, figureName(name)]);
  return [
    controls(query).tabs(
      "kind",
      models.map((one) => [one.kind, capital(one.kind)]),
    ),
    tiles(model, shown),
    shadowCard(model),
    h(
      "div.pair",
      card(
        "Live quality",
        measured.length > 0 && controls(query).tabs("figure", choices, shown),
        quality(model, shown),
      ),
      card("Drift", h("span.muted", "since training"), drift(model)),
    ),
    card("Versions", null, versions.length ? table("versions", VERSION, versions) : noModel(model)),
    runs.length > 0 && card("Training runs", null, table("runs", RUN, telling(runs))),
  ];
}
