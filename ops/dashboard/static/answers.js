// The latest shortlists and recommendations: a list, and the chosen one beside it.
import { get } from "./api.js";
import { h, redraw } from "./dom.js";
import { ago, figure } from "./format.js";
import { byRule, empty, reasons, table } from "./parts.js";

function ranked(heading, noun, entries, note) {
  const columns = [
    ["#", ([rank]) => rank, "rank"],
    [noun, ([, entry]) => h("strong", entry.name ?? entry.supplier_id ?? entry.item_id), "lead"],
    ["Score", ([, { score }]) => figure(score), "number"],
    ["Why", ([, entry]) => reasons(entry.reasons), "wide"],
  ];
  return [
    heading && h("h3", heading),
    entries.length > 0 &&
      table(
        "ranked",
        columns,
        entries.map((entry, n) => [n + 1, entry]),
      ),
    (note || !entries.length) && h("p.note.muted", note ?? "None."),
  ];
}

function view({ path, key, caption, lists, hint, ...rest }) {
  let chosen; // it stays while newer answers arrive
  const choose = (answer) => {
    chosen = answer;
    redraw();
    if (matchMedia("(max-width: 900px)").matches) document.querySelector(".answer").scrollIntoView();
  };
  const entry = (answer) =>
    h(
      "button",
      { "data-key": answer[key], "aria-pressed": String(answer[key] === chosen[key]), onclick: () => choose(answer) },
      h("span", h("strong", answer[key]), h("time.muted", ago(answer.at))),
      h("small.muted", caption(answer)),
    );
  function draw(answers) {
    if (!answers.length) return h("div.card", empty(`No ${path} yet`, hint));
    chosen = answers.find((answer) => answer[key] === chosen?.[key]) ?? chosen ?? answers[0];
    const facts = [chosen.purchaser_id, ago(chosen.at), chosen.model_version && `model ${chosen.model_version}`];
    const heading = [
      h("h2", chosen[key]),
      chosen.description && h("p", chosen.description),
      h("p.muted", facts.filter(Boolean).join(" · ")),
    ];
    return h(
      "div.split",
      h("div.card.latest", answers.map(entry)),
      h("section.card.answer", h("header", h("div", heading), byRule(chosen)), lists(chosen)),
    );
  }
  return { ...rest, load: () => get(path), draw };
}

const names = (entries) =>
  entries
    .slice(0, 3)
    .map((one) => one.name ?? one.supplier_id ?? one.item_id)
    .join(", ");

export const shortlists = view({
  title: "Shortlists",
  about: "Whom to invite to the latest procurement events.",
  hint: "Each new event gets one. Send events with `purveyor publish procurement-events FILE`.",
  path: "shortlists",
  key: "event_id",
  caption: ({ description, suppliers }) => description ?? names(suppliers),
  lists: ({ suppliers, note, lots }) => [
    ranked(null, "Supplier", suppliers, note),
    (lots ?? []).map((lot) => ranked(`Lot ${lot.lot_id}`, "Supplier", lot.suppliers, lot.note)),
  ],
});

export const recommendations = view({
  title: "Recommendations",
  about: "What the latest buyers are likely to need.",
  hint: "A buyer gets them on ordering or listing a product. Send orders with `purveyor publish orders FILE`.",
  path: "recommendations",
  key: "buyer_id",
  caption: ({ new_items, next_order }) => names([...new_items, ...next_order]),
  lists: ({ new_items, next_order }) => [
    ranked("New to this buyer", "Item", new_items),
    ranked("Likely next order", "Item", next_order),
  ],
});
