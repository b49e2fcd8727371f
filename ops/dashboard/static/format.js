const NONE = "–";
const formatter = (options) => {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? NONE : format(value));
};

export const whole = formatter({ maximumFractionDigits: 0 });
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

export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

const FIGURES = { ndcg10: "NDCG@10", pr_auc: "PR AUC", roc_auc: "ROC AUC" };
export const figureName = (name) =>
  capital(name.replace(/ndcg10|pr_auc|roc_auc/, (found) => FIGURES[found]).replaceAll("_", " "));
