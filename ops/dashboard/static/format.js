const NONE = "–";
const formatter = (options) => {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? NONE : format(value));
};

export const whole = formatter({ maximumFractionDigits: 0 });
export const amount = formatter({ maximumFractionDigits: 2 });
export const money = formatter({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const rough = formatter({
  maximumSignificantDigits: 3,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision",
});
export const short = formatter({ notation: "compact", maximumFractionDigits: 1 });
export const percent = formatter({ style: "percent" });
export const figure = formatter({ minimumFractionDigits: 3, maximumFractionDigits: 3 });
export const capital = (text) => text[0].toUpperCase() + text.slice(1);
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (values) => (values.includes(null) ? null : values.reduce((total, value) => total + value, 0));

export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds < 1) return `${whole(seconds * 1000)} ms`;
  const units = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ];
  const [size, unit] = units.find(([size]) => seconds >= 1.5 * size) ?? [1, "s"];
  return `${whole(seconds / size)} ${unit}`;
}

export function ago(time) {
  const seconds = (Date.now() - new Date(time)) / 1000;
  return seconds < 5 ? "just now" : `${duration(seconds)} ago`;
}

const MIDNIGHT = /^\d{4}-\d\d-\d\d(T00:00:00(Z|\+00:00))?$/;

/** The browser's date at a time, like 2026-03-31. */
export const localDay = (time) => new Date(time).toLocaleDateString("sv");

/** A date without a time travels as midnight: in UTC, or in the zone that its file was read in. */
function dateOf(time) {
  if (MIDNIGHT.test(time)) return time.slice(0, 10);
  return Number(new Date(`${localDay(time)}T00:00`)) === Number(new Date(time)) ? localDay(time) : null;
}

/** A date like 2026-03-31 is that day in every zone. The year is left out while it is this one. */
export function day(date) {
  const year = date.startsWith(new Date().getFullYear()) ? undefined : "numeric";
  return new Date(date).toLocaleDateString([], { timeZone: "UTC", year, month: "short", day: "numeric" });
}

export const moment = (time) =>
  dateOf(time) ? day(dateOf(time)) : new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const when = (time) => (dateOf(time) || new Date(time) - Date.now() > 60000 ? moment(time) : ago(time));

const FIGURES = { ndcg10: "NDCG@10", pr_auc: "PR AUC", roc_auc: "ROC AUC" };
export const figureName = (name) =>
  capital(name.replace(/ndcg10|pr_auc|roc_auc/, (found) => FIGURES[found]).replaceAll("_", " "));
