import { actionButton, change, confirm } from "./actions.js";
import { inAddress } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { ago, counted, whole } from "./format.js";
import { banner, controls, empty, pill, table } from "./parts.js";
import { steady } from "./steady.js";

export const title = "Dead letters";
export const about = "Messages that could not be answered. Put the cause right, then replay them.";

const SHOWN = { waiting: "Waiting", replayed: "Replayed" };
const query = inAddress({ search: "", shown: Object.keys(SHOWN), start: 0, size: 50, letter: "" });
let opened = {}; // the chosen letter, whole

export async function load() {
  const { letter: id, ...asked } = query;
  if (id && id !== opened.id) {
    const failed = ({ message }) => ({ id, text: message });
    opened = await get(`dead-letters/${encodeURIComponent(id)}`).then((whole) => ({ id, ...whole }), failed);
  }
  return { ...asked, ...(await get("dead-letters", asked)) };
}

const replay = (chosen) =>
  change("dead-letters/replay", chosen, ({ replayed, skipped }) => {
    const reasons = Object.values(skipped);
    const left = reasons.length ? ` Left ${counted(reasons.length, "letter")}: ${reasons[0]}.` : "";
    return `Replayed ${counted(replayed, "letter")}.${left}`;
  });
const dismiss = (chosen) =>
  change("dead-letters/dismiss", chosen, ({ dismissed }) => `Dismissed ${counted(dismissed, "letter")}.`);

const ACTIONS = [
  ["Replay", replay, "Each goes back to its topic as it first arrived. One that fails again becomes a new letter."],
  ["Dismiss", dismiss, "They stay unanswered, and leave this list for everyone."],
];

/** These act on what the list was loaded for, so that the count is the one that they were told. */
function forAll({ search, total }) {
  const which = search.trim() ? `${counted(total, "letter")} with “${search}”` : counted(total, "waiting letter");
  return ACTIONS.map(([verb, act, text]) => {
    const label = `${verb} ${search.trim() ? "" : "all "}${whole(total)}`;
    const run = async () => (await confirm(`${verb} ${which}?`, text, verb)) && act({ ids: "all", search });
    return actionButton(label, verb, run, { disabled: !total });
  });
}

const source = ({ topic, partition, offset, at, key }) => [
  h("strong", topic),
  key != null && h("p.key", h("span.muted", "key "), key),
  h("p.muted", `partition ${partition}, offset ${offset} · ${ago(at)}`),
];

function message({ id, reason, preview }) {
  const isOpen = query.letter === id && opened.id === id;
  const toggle = { "aria-expanded": String(isOpen), onclick: () => query.set({ letter: isOpen ? "" : id }) };
  return [h("p", reason), h("button.preview", toggle, preview || "No content"), isOpen && h("pre", opened.text)];
}

const action = ({ id, replayed_at, gone }) =>
  replayed_at
    ? pill("notice", `Replayed ${ago(replayed_at)}`)
    : ACTIONS.map(([verb, act]) => actionButton(verb, verb + id, () => act({ ids: [id] }), { disabled: gone }));

const LETTER = [
  ["From", source, "lead"],
  ["Why", message, "wide"],
  ["", action, "action"],
];

function nothing({ search, shown }) {
  if (search) return empty("No letter matches", "The text is looked for as it is written, in any letter case.");
  if (shown === "replayed") return empty("No recent letter was replayed");
  return empty("No letter is waiting", "A message that cannot be answered is kept here, whole, with the reason.");
}

export function draw(list) {
  const { total, listed, stale, shown } = list;
  const [control, rows] = [controls(query), steady(list.rows, ({ id }) => id)];
  const more = `${counted(total - listed, "older letter")} can be found by searching`;
  return [
    stale && banner("degraded", "These are the letters that were there when Kafka last answered."),
    h(
      "section.card",
      { "data-key": "list" },
      h(
        "header.filters",
        control.search("Search topic, reason, key or message"),
        control.select("shown", "Show", Object.entries(SHOWN)),
        shown === "waiting" && forAll(list),
      ),
      rows.length
        ? table("letters", LETTER, rows, ({ id }) => id)
        : total
          ? empty("No recent letter", more)
          : nothing(list),
      control.pages(listed, total > listed && ` · ${whole(total - listed)} older ones are not listed`),
    ),
  ];
}
