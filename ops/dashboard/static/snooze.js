import { actionButton, ask, change } from "./actions.js";
import { h } from "./dom.js";
import { localDay, moment } from "./format.js";

const DAY = 86400;
const LENGTHS = { "1 hour": 3600, "1 day": DAY, "1 week": 7 * DAY, "4 weeks": 28 * DAY };
const UNITS = { days: DAY, minutes: 60, hours: 3600, weeks: 7 * DAY };

function choices(answer, cancel) {
  const form = (label, fields, value) =>
    h(
      "form.custom",
      { onsubmit: (event) => (event.preventDefault(), answer(value())) },
      h("label", h("span.muted", label), fields),
      h("button", "Snooze"),
    );
  const count = h("input", { type: "number", min: 0.01, step: "any", required: true, "aria-label": "Length" });
  const units = Object.entries(UNITS).map(([name, value]) => h("option", { value }, name));
  const unit = h("select", { "aria-label": "Unit" }, units);
  const date = h("input", { type: "date", min: localDay(Date.now() + 1000 * DAY), max: "2999-12-31", required: true });
  const usual = ([label, seconds]) => h("button", { onclick: () => answer({ seconds }) }, label);
  return [
    h("div.choices", Object.entries(LENGTHS).map(usual)),
    form("For", [count, unit], () => ({ seconds: count.value * unit.value })),
    form("Until", date, () => ({ until: new Date(`${date.value}T00:00`) })),
    h("div.choices", cancel),
  ];
}

export function snoozeButton({ sku, name, location, notice, snoozed_until, gone }) {
  const item = location ? `${name ?? sku} at ${location}` : (name ?? sku);
  const send = (end, describe) => change("alerts/snooze", { sku, location, notice: notice ?? 0, ...end }, describe);
  const wake = () => send({ seconds: 0 }, () => `${item} is no longer snoozed.`);
  async function snooze() {
    const end = await ask(
      `Snooze ${item}`,
      "It leaves the list and the webhook, for everyone, unless it worsens.",
      choices,
    );
    if (end) await send(end, ({ until }) => `${item} is snoozed until ${moment(until)}.`);
  }
  const [label, run] = snoozed_until ? ["Wake", wake] : ["Snooze", snooze];
  return actionButton(label, JSON.stringify([sku, location]), run, { disabled: gone });
}
