// How a shadow model, whose answers are not published, compares with the one that serves.
import { h } from "./dom.js";
import { ago, counted, figure, figureName, percent, whole } from "./format.js";
import { card, pill, prose, table } from "./parts.js";

const answer = (given) => given.join(", ") || "None";
const EXAMPLE = [
  ["For", ({ key }) => h("strong", key), "lead"],
  ["Serving", ({ serving }) => answer(serving), "labelled"],
  ["Shadow", ({ shadow }) => answer(shadow), "labelled"],
];
const VERDICTS = { shadow: ["ok", "The shadow is better"], serving: ["degraded", "The shadow is worse"] };

function findings({ since, answers, changed, figure: name, figures, cases }) {
  const scores = `${figureName(name)} ${figure(figures.shadow)}, against ${figure(figures.serving)} for what serves`;
  return [
    h(
      "p",
      `${whole(changed)} of ${counted(answers, "answer")} would change (${percent(changed / answers)}). It began ${ago(since)}.`,
    ),
    h(
      "p",
      figures.shadow == null ? "Too few outcomes have come to judge it." : `${scores}, over ${counted(cases, "case")}.`,
    ),
  ];
}

export function shadowCard({ kind, shadow, comparison }) {
  if (!shadow) return null;
  const next = `\`purveyor models promote ${kind}\` releases it, and \`purveyor models discard ${kind}\` drops it.`;
  return card(
    `Shadow ${shadow}`,
    pill(...(VERDICTS[comparison?.better] ?? ["notice", "No clear difference yet"])),
    h(
      "div.note",
      comparison?.answers ? findings(comparison) : h("p", "The trainer compares the two once new messages have come."),
      h("p.muted", prose(next)),
    ),
    comparison?.examples.length > 0 && table("examples", EXAMPLE, comparison.examples),
  );
}
