import { actionButton, change, confirm } from "./actions.js";
import { inAddress } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { ago, counted } from "./format.js";
import { banner, controls, empty, pill, table } from "./parts.js";

export const title = "Dead letters";
export const about = "Messages that could not be answered. Put the cause right, then replay them.";

const query = inAddress({ search: "", shown: ["waiting", "all"], start: 0, size: 50 });

export const load = () => get("dead-letters", query);

function replay(ids) {
  return change("dead-letters/replay", { ids }, ({ replayed, skipped }) => {
    const reasons = Object.values(skipped);
    const left = reasons.length ? ` Left ${counted(reasons.length, "letter")}: ${reasons[0]}.` : "";
    return `Replayed ${counted(replayed, "letter")}.${left}`;
  });
}

async function replayAll() {
  const text = "Each goes back to its topic as it first arrived. One that fails again becomes a new letter.";
  if (await confirm("Replay all waiting letters?", text, "Replay all")) await replay("all");
}

const source = ({ topic, partition, offset, at }) => [
  h("strong", topic),
  h("p.muted", `partition ${partition}, offset ${offset} · ${ago(at)}`),
];
const action = ({ id, replayed_at }) =>
  replayed_at ? pill("notice", `Replayed ${ago(replayed_at)}`) : actionButton("Replay", id, () => replay([id]));

const LETTER = [
  ["From", source, "lead"],
  ["Why", ({ reason, preview }) => [h("p", reason), preview && h("details", h("summary", preview))], "wide"],
  ["", action, "action"],
];

export function draw({ rows, total, stale }, { dead_letters: letters }) {
  const control = controls(query);
  const nothing = query.search
    ? empty("No letter matches", "Try fewer words.")
    : empty("No letter is waiting", "A message that cannot be answered is kept here, whole, with the reason.");
  return [
    stale && banner("degraded", "These are the letters that were there when Kafka last answered."),
    letters?.older && banner("notice", "Only the newest 10,000 are here. `purveyor dead-letters list` has them all."),
    h(
      "section.card",
      { "data-key": "list" },
      h(
        "header.filters",
        control.search("Search topic, reason or message"),
        control.select("shown", "Show", Object.entries({ waiting: "Waiting", all: "Replayed too" })),
        h("button", { disabled: !letters?.waiting && !letters?.older, onclick: replayAll }, "Replay all"),
      ),
      rows.length ? table("letters", LETTER, rows, ({ id }) => id) : nothing,
      control.pages(total),
    ),
  ];
}
