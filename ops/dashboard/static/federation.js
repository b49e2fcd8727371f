import { h } from "./dom.js";
import { ago, capital, figure, figureName, whole } from "./format.js";
import { card, empty, meter, pill, table } from "./parts.js";

export const title = "Federation";
export const about = "Training the backorder model with other companies, without sharing rows.";
export const load = async () => ({}); // the status has it all

const LEVELS = { done: "ok", idle: "ok", failed: "down" };
const stageOf = ({ stage, state, trouble }) =>
  trouble ? pill("degraded", state === "stalled" ? "No quorum" : "Silent") : pill(LEVELS[stage] ?? "notice", capital(stage));
const QUIET = {
  idle: "The coordinator is waiting. A run begins when any party is due for retraining.",
  stopped: "The coordinator was stopped. The run goes on when it is started again.",
};

const ROUND = [
  ["Stage", ({ stage, round }) => h("strong", stage === "train" ? `Round ${round}` : capital(stage)), "lead"],
  ["Began", ({ since }) => ago(since), "number"],
  ["Present", ({ present, roster }) => `${present.length} of ${roster.length}`, "number"],
  ["Missing", ({ missing }) => missing.join(", ") || "None", "wide"],
];
const REFUSAL = [
  ["Sender", ({ party }) => h("strong", party ?? "Unverified"), "lead"],
  ["Why", ({ reason }) => capital(reason)],
  ["Updates", ({ count }) => whole(count), "number"],
  ["Last in round", ({ last_round }) => whole(last_round), "number"],
];

function progressCard(call) {
  const { aggregation, rounds, private: isPrivate } = call.plan;
  const done = Math.min(call.round, rounds);
  const method = aggregation === "secure" ? "secure aggregation" : `each update checked, and their ${aggregation} taken`;
  const note = call.trouble ?? QUIET[call.stage];
  return card(
    `Run ${call.run}`,
    stageOf(call),
    h(
      "div.note",
      call.stage !== "idle" && [
        h("p", `Round ${done} of ${rounds}, with ${method}${isPrivate ? ", under differential privacy" : ""}`),
        meter(done / rounds, call.failure ? "down" : call.trouble ? "degraded" : "ok"),
      ],
      note && h("p", note),
    ),
  );
}

function outcomeCard({ at, failure, figures, contributors }) {
  const facts = Object.entries(figures).map(([name, value]) => `${figureName(name)} ${figure(value)}`);
  return card(
    "Last result",
    failure ? pill("down", "Failed") : pill("ok", "Done"),
    h(
      "div.note",
      h("p", failure ? `${capital(failure)}.` : `Trained by ${contributors.join(", ")}.`),
      h("p.muted", "Ended ", ago(at), facts.map((fact) => ` · ${fact}`)),
    ),
  );
}

export function draw(_, { federation: rounds }) {
  if (!rounds) return h("div.card", empty("Not available", "The federation's rounds cannot be read."));
  if (!rounds.length)
    return h("div.card", empty("No rounds yet", "`purveyor federate --help` shows how to begin or join a federation."));
  const [last] = rounds;
  const own = rounds.filter(({ run }) => run === last.run);
  return [
    progressCard(last),
    last.outcome && outcomeCard(last.outcome),
    last.stage !== "idle" && card("Latest rounds", null, table("rounds", ROUND, own)),
    last.refusals.length > 0 && card("Refused updates", null, table("refusals", REFUSAL, last.refusals)),
  ];
}
