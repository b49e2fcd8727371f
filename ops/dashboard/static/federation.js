import { h } from "./dom.js";
import { ago, capital, figure, figureName, whole } from "./format.js";
import { card, empty, meter, pill, table } from "./parts.js";

export const title = "Federation";
export const about = "Training the backorder model with other companies, without sharing rows.";
export const load = async () => ({}); // the status has it all

const stageOf = ({ stage }) => pill({ done: "ok", failed: "down" }[stage] ?? "notice", capital(stage));
const absent = ({ round, roster, heard }) => (round ? roster.filter((name) => !heard.includes(name)) : []);

const ROUND = [
  ["Stage", ({ stage, round }) => h("strong", stage === "train" ? `Round ${round}` : capital(stage)), "lead"],
  ["Began", ({ at }) => ago(at), "number"],
  ["Heard before it", ({ heard, roster }) => `${heard.length} of ${roster.length}`, "number"],
  ["Missing", (call) => absent(call).join(", ") || "None", "wide"],
];
const REFUSAL = [
  ["Sender", ({ party }) => h("strong", party ?? "Unverified"), "lead"],
  ["Why", ({ reason }) => capital(reason)],
  ["Updates", ({ count }) => whole(count), "number"],
  ["Last in round", ({ last_round }) => whole(last_round), "number"],
];

export function draw(_, { federation: rounds }) {
  if (!rounds) return h("div.card", empty("Not available", "The federation's rounds cannot be read."));
  if (!rounds.length)
    return h("div.card", empty("No rounds yet", "`purveyor federate --help` shows how to begin or join a federation."));
  const [last] = rounds;
  const done = Math.min(last.round, last.plan.rounds);
  const facts = Object.entries(last.figures).map(([name, value]) => `${figureName(name)} ${figure(value)}`);
  return [
    card(
      `Run ${last.run}`,
      stageOf(last),
      h(
        "div.note",
        h("p", `Round ${done} of ${last.plan.rounds}, with updates combined by their ${last.plan.aggregation}`),
        meter(done / last.plan.rounds, last.failure ? "down" : "ok"),
        h("p.muted", last.failure ? capital(last.failure) : facts.join(" · ")),
      ),
    ),
    card(
      "Latest rounds",
      null,
      table(
        "rounds",
        ROUND,
        rounds.filter(({ run }) => run === last.run),
      ),
    ),
    last.refusals.length > 0 && card("Refused updates", null, table("refusals", REFUSAL, last.refusals)),
  ];
}
