// One item at one location: its stock, where that is heading, what to do, and how its alert has changed.
import { inAddress, link } from "./address.js";
import { marks, suggested, supplierOf } from "./alerts.js";
import { get } from "./api.js";
import { chart, valueAt } from "./chart.js";
import { h, redraw } from "./dom.js";
import { amount, capital, counted, day, moment, money, percent, rough, short, whole, when } from "./format.js";
import { byRule, card, empty, pill, prose, table, tile } from "./parts.js";
import { snoozeButton } from "./snooze.js";

export const title = "Item";
export const about = "Its stock, when that runs out, and what to do.";
export const under = "alerts";

const DAY = 86400;
const AHEAD = 120 * DAY; // of the projection, unless the stock lasts longer
const query = inAddress({ sku: "", location: "" });
const seconds = (time) => new Date(time) / 1000;
const remark = (text) => h("p.note.muted", text);
let past = {}; // {subject, version, changes, error}

/** Past changes take long to find, so they come by themselves, and again only now and then. */
function loadPast({ alert }, asked) {
  const [subject, version] = [JSON.stringify(asked), `${alert?.id} ${Math.floor(Date.now() / 30000)}`];
  if (past.subject === subject && past.version === version) return;
  const own = (past = { ...(past.subject === subject && past), subject, version });
  get("item/changes", asked)
    .then(
      (changes) => Object.assign(own, { changes, error: null }),
      ({ message }) => (own.error = message),
    )
    .then(redraw);
}

export async function load() {
  const asked = { ...query };
  const item = await get("item", asked);
  if (item.advice) loadPast(item, asked);
  return item;
}

export function heading({ advice }) {
  if (!advice) return {};
  const facts = [advice.name && advice.sku, advice.location, `counted ${when(advice.as_of)}`];
  return { title: advice.name ?? advice.sku, about: facts.filter(Boolean).join(" · ") };
}

export function tools({ advice, alert } = {}) {
  if (alert) return [marks(alert), pill(alert.severity), snoozeButton(alert)];
  return advice && [marks(advice), pill("ok", "No alert")];
}

function tiles(advice) {
  const { stock, daily_demand: demand, runs_out_on, order_quantity: quantity, order_by } = advice;
  const runsOut = advice.out_of_stock
    ? "Now"
    : runs_out_on
      ? day(runs_out_on)
      : demand == null
        ? "Unknown"
        : "Not expected";
  const deadline = advice.too_late ? "now; it is already late" : order_by && `by ${day(order_by)}`;
  return h(
    "div.tiles.card",
    tile("Free stock", amount(stock), demand == null ? "Demand is unknown" : `${rough(demand)} wanted a day`),
    tile(
      "Runs out",
      runsOut,
      stock > 0 && demand > 0 && `${counted(Math.round(stock / demand), "day")} of cover in stock`,
    ),
    tile(
      "Order",
      quantity === 0 ? "Nothing" : amount(quantity),
      quantity > 0 ? deadline : quantity === 0 && !advice.too_late && order_by && `the next ${deadline}`,
    ),
    tile(
      "Value at risk",
      whole(advice.value_at_risk),
      advice.shortfall > 0 && `${amount(advice.shortfall)} units short`,
    ),
  );
}

function stockChart({ advice, readings, projection }) {
  if (advice.stock == null) return empty("No counts yet", "The figures come with the item's next snapshot.");
  const [known, projected] = [readings, projection].map((own) => own.map(([at, stock]) => [seconds(at), stock]));
  const now = seconds(advice.as_of);
  const limit = Math.max(now + AHEAD, advice.runs_out_on ? seconds(advice.runs_out_on) + DAY : 0);
  const end = Math.min(limit, projected.at(-1)?.[0] ?? now);
  const shown = [...projected.filter(([at]) => at < end), [end, valueAt(projected, end)]];
  const emptyAt = projected.find(([at, stock]) => stock <= 0 && at >= seconds(advice.runs_out_on))?.[0];
  const dates = [
    advice.order_quantity > 0 && !advice.too_late && advice.order_by && [seconds(advice.order_by), "Order by"],
    !advice.out_of_stock && advice.runs_out_on && [emptyAt ?? seconds(advice.runs_out_on), "Runs out"],
  ];
  const series = [
    { name: "Counted", colour: 1, points: known.length ? known : [[now, advice.stock]], dots: true },
    projected.length > 0 && { name: "Projected, with deliveries", colour: 2, points: shown, projected: true },
  ];
  return chart("Free stock", series.filter(Boolean), {
    from: Math.min(known[0]?.[0] ?? now, now - 2 * DAY),
    to: Math.max(end + DAY, now + 2 * DAY),
    format: short,
    least: 2,
    height: 220,
    dates: dates.filter(Boolean),
    label: (at) => day(new Date(at * 1000).toISOString().slice(0, 10)),
  });
}

function steps({ advice, alert }) {
  const { order_quantity: quantity, unit_cost: cost, transfer, expedite, note } = advice;
  const supplier = supplierOf(advice);
  const order = [
    `Order ${amount(quantity)}`,
    supplier && ` from ${supplier}`,
    cost != null && `, for ${money(quantity * cost)}`,
  ];
  const todo = [
    quantity > 0 && order,
    expedite && `Expedite ${expedite}`,
    transfer && [
      `Move ${amount(transfer.quantity)} from `,
      h("a", { href: link("item", { ...query, location: transfer.location }) }, transfer.location),
    ],
  ].filter(Boolean);
  const risk =
    advice.basis === "model" && !advice.out_of_stock && `The model puts the risk at ${percent(advice.probability)}`;
  return h(
    "div.note",
    todo.length ? todo.map((step) => h("strong", step)) : quantity === 0 && h("strong", "Nothing to do today"),
    alert && suggested(alert) && h("p", `${supplier ? "Or ask" : "Ask"} ${suggested(alert)}`),
    note && h("p", prose(note)),
    h(
      "ul.muted",
      [...(alert ?? advice).reasons, risk].filter(Boolean).map((reason) => h("li", reason)),
    ),
  );
}

const DELIVERY = [
  ["Order", ({ order_id }) => h("strong", order_id ?? "In transit"), "lead"],
  ["Expected", ({ at, overdue }) => [day(at.slice(0, 10)), " ", overdue && pill("degraded", "Overdue")], "labelled"],
  ["Units", ({ quantity }) => amount(quantity), "number"],
];
const CHANGE = [
  [
    "Change",
    ({ change, status }) => h("strong", capital(change ?? (status === "firing" ? "opened" : "closed"))),
    "lead",
  ],
  ["Severity", ({ status, severity }) => status === "firing" && severity && pill(severity)],
  ["Counted", ({ as_of }) => moment(as_of), "number"],
];

function changes({ alert }) {
  if (!past.changes) return remark(past.error ?? "Loading…");
  const isNewer = alert && !past.changes.some(({ id }) => id === alert.id);
  const rows = isNewer ? [alert, ...past.changes] : past.changes;
  return rows.length ? table("changes", CHANGE, rows) : remark("None lately.");
}

function elsewhere({ places, advice }) {
  const others = places.filter(([sku, location]) => sku !== query.sku || (location ?? "") !== query.location);
  const name = (sku, location) => [sku !== query.sku && sku, location].filter(Boolean).join(" at ") || "No location";
  const links = others.map(([sku, location]) => h("a", { href: link("item", { sku, location }) }, name(sku, location)));
  return links.length > 0 && h("p.places", advice && h("span.muted", "Also at"), links);
}

export function draw(item) {
  const { advice, deliveries, places } = item;
  if (!advice && places.length) return h("div.card", empty(query.sku, "Choose a location.", elsewhere(item)));
  if (!advice) return h("div.card", empty("No such item", "No snapshot has this SKU and location, or it was retired."));
  return [
    tiles(advice),
    h("div.pair.uneven", card("Free stock", null, stockChart(item)), card("Advice", byRule(advice), steps(item))),
    h(
      "div.pair",
      card(
        "Deliveries",
        null,
        deliveries.length ? table("deliveries", DELIVERY, deliveries) : remark("None is known to be on its way."),
      ),
      card("Alerts", null, changes(item)),
    ),
    elsewhere(item),
  ];
}
