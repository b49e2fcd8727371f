// Shortlists and recommendations: a list to search, and the chosen answer beside it.
import { actionButton, ask, download } from "./actions.js";
import { inAddress } from "./address.js";
import { get, post } from "./api.js";
import { h } from "./dom.js";
import { ago, amount, figure } from "./format.js";
import { banner, byRule, controls, empty, reasons, table } from "./parts.js";

function ranked(heading, noun, entries, note) {
  const who = ({ name, supplier_id, item_id }) => [
    h("strong", name ?? supplier_id ?? item_id),
    name && item_id && h("p.muted", item_id),
  ];
  const amounts = (label, field) =>
    entries.some((entry) => entry[field] != null) && [label, (entry) => amount(entry[field]), "number"];
  const columns = [
    ["#", (entry) => entries.indexOf(entry) + 1, "rank"],
    [noun, who, "lead"],
    amounts("Usual quantity", "quantity"),
    amounts("In stock", "available"),
    ["Score", ({ score }) => figure(score), "number"],
    ["Why", (entry) => reasons(entry.reasons), "wide"],
  ];
  return [
    heading && h("h3", heading),
    note && h("div.note", banner("degraded", note)),
    entries.length ? table("ranked", columns.filter(Boolean), entries) : !note && h("p.note.muted", "None."),
  ];
}

function answerCard(title, description, facts, answer, lists, ...buttons) {
  const known = [...facts, answer.model_version && `model ${answer.model_version}`].filter(Boolean);
  const heading = h("div", h("h2", title), description && h("p", description), h("p.muted", known.join(" · ")));
  return h("section.card.answer", h("header", heading, h("div.tools", byRule(answer), buttons)), lists);
}

/** `card` draws the chosen answer, and `instead` may give another card for its place. */
function view({ path, query, noun, find, hint, card, instead = () => null, ...rest }) {
  let first = {}; // the answer that was on top when this search was made; it stays while newer ones arrive
  let listed = {};

  async function load() {
    const { search, id } = query;
    const found = await get(path, { ...query, id: id || (first.search === search ? first.key : "") });
    if (!id) first = found.chosen ? { search, key: found.chosen.key } : {};
    // Rows do not move under the pointer.
    const held = listed.address === location.hash && document.querySelector(".latest:hover");
    listed = held ? listed : { address: location.hash, rows: found.rows };
    return { ...found, rows: listed.rows };
  }

  function choose(id) {
    query.set({ id, trial: "" });
    if (matchMedia("(max-width: 900px)").matches) document.querySelector(".answer")?.scrollIntoView();
  }

  function draw({ total, rows, chosen }) {
    const other = instead();
    if (!total && !query.search && !other) return h("div.card", empty(`No ${path} yet`, hint));
    const entry = ({ key, at, caption }) =>
      h(
        "button",
        { "data-key": key, "aria-pressed": String(!other && key === chosen?.key), onclick: () => choose(key) },
        h("span", h("strong", key), h("time.muted", ago(at * 1000))),
        h("small.muted", caption),
      );
    const control = controls(query);
    const missing = query.id ? `No answer for ${query.id}` : `No ${noun} matches`;
    return h(
      "div.split",
      h("div.card", h("header.filters", control.search(find)), h("div.latest", rows.map(entry)), control.pages(total)),
      other ?? (chosen ? card(chosen) : h("div.card", empty(missing, `Only answers that Kafka still keeps are here. ${hint}`))),
    );
  }
  return { ...rest, load, draw };
}

const browsed = { search: "", id: "", start: 0, size: 25 };
const tenders = inAddress({ ...browsed, trial: "" });
let tried = { typed: {} }; // the last tender that was typed in, and its answer

const supplierLists = ({ suppliers, note, lots }) => [
  ranked(null, "Supplier", suppliers, note),
  (lots ?? []).map((lot) => ranked(`Lot ${lot.lot_id}`, "Supplier", lot.suppliers, lot.note)),
];
const exportButton = (id) => actionButton("Export", "export", () => download("shortlist.xlsx", { id }));

async function tryTender() {
  const field = (name, label, attributes = {}) =>
    h("label", label, h("input", { name, value: tried.typed[name], maxlength: 1000, ...attributes }));
  const problem = h("p.muted", { role: "alert" });
  const found = await ask("Try a tender", "Nothing is published or kept.", (answer, cancel) => {
    function onsubmit(event) {
      event.preventDefault();
      const typed = Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value.trim()));
      post("api/shortlists", { event_id: "trial", purchaser_id: "unknown", ...typed }).then(
        (ranking) => answer({ typed, ranking }),
        ({ message }) => problem.replaceChildren(message),
      );
    }
    cancel.type = "button";
    const description = h("textarea", { name: "description", rows: 3, required: true }, tried.typed.description);
    return [
      h(
        "form.tender",
        { onsubmit },
        h("label", "What is being bought", description),
        field("purchaser_id", "Purchaser's id"),
        field("region", "Region"),
        field("category", "Category"),
        field("value", "Value", { type: "number", min: 0, step: "any" }),
        problem,
        h("div.choices", h("button", "Rank suppliers"), cancel),
      ),
    ];
  });
  if (!found) return;
  tried = found;
  tenders.set({ trial: found.ranking.id });
}

export const shortlists = view({
  title: "Shortlists",
  about: "Whom to invite to each procurement event.",
  hint: "Each new event gets one. Send events with `purveyor publish procurement-events FILE`.",
  path: "shortlists",
  query: tenders,
  noun: "tender",
  find: "Find by id, purchaser or words",
  tools: () => h("button", { onclick: tryTender }, "Try a tender"),
  card: ({ key, at, caption, purchaser_id, answer }) =>
    answerCard(key, purchaser_id && caption, [purchaser_id, ago(at * 1000)], answer, supplierLists(answer), exportButton(key)),
  instead() {
    const { typed, ranking } = tried;
    if (ranking?.id !== tenders.trial) return null;
    const facts = [typed.purchaser_id, typed.region, typed.category, "not published"];
    return answerCard("A trial", typed.description, facts, ranking, supplierLists(ranking), exportButton(ranking.id));
  },
});

export const recommendations = view({
  title: "Recommendations",
  about: "What each buyer is likely to need.",
  hint: "A buyer gets them on ordering or listing a product. Send orders with `purveyor publish orders FILE`.",
  path: "recommendations",
  query: inAddress(browsed),
  noun: "buyer",
  find: "Find a buyer",
  card: ({ key, at, answer }) =>
    answerCard(key, null, [ago(at * 1000)], answer, [
      ranked("New to this buyer", "Item", answer.new_items),
      ranked("Likely next order", "Item", answer.next_order),
    ]),
});
