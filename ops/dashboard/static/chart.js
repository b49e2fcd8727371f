// A line chart over time. It is laid out in percentages, so it fits any width without being measured.
import { h, redraw } from "./dom.js";

const pointers = new Map(); // where the pointer is over each chart, from 0 to 1

function ceiling(highest) {
  const unit = 10 ** Math.floor(Math.log10(highest));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= highest);
}

function clock(seconds, span) {
  const time = { hour: "2-digit", minute: "2-digit", hourCycle: "h23", second: span <= 600 ? "2-digit" : undefined };
  return new Date(seconds * 1000).toLocaleString([], span > 86400 ? { month: "short", day: "numeric" } : time);
}

/** On the straight line between the points around it; null outside them. */
export function valueAt(points, time) {
  const n = points.findLastIndex(([at]) => at <= time);
  const [[before, from] = [], [after, to] = []] = [points[n], points[n + 1]];
  if (before === time) return from;
  return before == null || after == null ? null : from + ((to - from) * (time - before)) / (after - before);
}

/**
 * Each series is {name, colour, points: [[seconds, value or null]]}, and may have `dots` or be `projected`.
 * `least` is the lowest top of the scale, `dates` are [seconds, text] to mark, and `label` names a time.
 */
export function chart(title, series, { from, to, format, least, height = 140, dates = [], label = clock }) {
  const values = series.flatMap(({ points }) => points.map(([, value]) => value ?? 0));
  const [top, lowest] = [ceiling(Math.max(least, ...values)), Math.min(0, ...values)];
  const bottom = lowest && -ceiling(Math.max(-lowest, top / 8));
  const x = (seconds) => (100 * (seconds - from)) / (to - from);
  const y = (value) => (height * (top - value)) / (top - bottom);
  const pointer = pointers.get(title);
  const pointed = pointer == null ? null : from + pointer * (to - from);

  const trace = (points) =>
    points.map(([at, value], n) =>
      value == null ? "" : `${points[n - 1]?.[1] == null ? "M" : "L"}${x(at)} ${y(value)}`,
    );
  function reading({ points, projected }) {
    if (projected) return pointed != null && format(valueAt(points, pointed));
    return format((pointed == null ? points.at(-1) : points.findLast(([at]) => at <= pointed))?.[1]);
  }
  const point = (share) => (pointers.set(title, share), redraw());
  const upright = (classes, at) => h(`line.${classes}`, { x1: `${x(at)}%`, x2: `${x(at)}%`, y2: height });
  const plot = h(
    "svg.plot",
    {
      height,
      role: "img",
      "aria-label": title,
      onpointerleave: () => point(null),
      onpointermove(event) {
        const { left, width } = event.currentTarget.getBoundingClientRect();
        point(Math.min(1, Math.max(0, (event.clientX - left) / width)));
      },
    },
    [...new Set([bottom, 0, -bottom < top ? top / 2 : 0, -bottom < 8 * top ? top : 0])].map((value) => [
      h("line.rule", { x2: "100%", y1: y(value), y2: y(value) }),
      h("text", { x: -8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
    ]),
    ["start", "middle", "end"].map((anchor, n) =>
      h(
        "text",
        { x: `${50 * n}%`, y: height + 18, "text-anchor": anchor },
        label(from + (n * (to - from)) / 2, to - from),
      ),
    ),
    dates.map(([at, text], n) => [
      upright("date", at),
      h("text.date", { x: `${x(at)}%`, dx: -5, y: 14 + 15 * n, "text-anchor": "end" }, text),
    ]),
    h(
      "svg",
      { viewBox: `0 0 100 ${height}`, preserveAspectRatio: "none" },
      series.map(({ colour, points, projected }) =>
        h(`path.series-${colour}`, { d: trace(points).join(""), "stroke-dasharray": projected && "5 4" }),
      ),
    ),
    series.map(({ colour, points, dots }) =>
      points
        .slice(dots ? -1 : Infinity)
        .map(([at, value]) => h(`circle.series-${colour}`, { cx: `${x(at)}%`, cy: y(value), r: 3 })),
    ),
    pointed != null && upright("pointer", pointed),
  );
  const legend = series.map((one) => h("span", h(`i.series-${one.colour}`), one.name, h("b", reading(one))));
  return h(
    "figure",
    plot,
    h("figcaption", legend, pointed != null && h("time", label(pointed, Math.min(to - from, 1e5)))),
  );
}
