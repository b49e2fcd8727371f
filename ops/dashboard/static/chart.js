// A line chart over time. It is laid out in percentages, so it fits any width without being measured.
import { h, redraw } from "./dom.js";

const HEIGHT = 140;
const pointers = new Map(); // where the pointer is over each chart, from 0 to 1

function ceiling(highest) {
  const unit = 10 ** Math.floor(Math.log10(highest));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= highest);
}

function clock(seconds, span) {
  const time = { hour: "2-digit", minute: "2-digit", hourCycle: "h23", second: span <= 600 ? "2-digit" : undefined };
  return new Date(seconds * 1000).toLocaleString([], span > 86400 ? { month: "short", day: "numeric" } : time);
}

/** Each series is {name, colour, points: [[seconds, value or null]]}. `least` is the lowest top of the scale. */
export function chart(label, series, { from, to, format, least, dots = false }) {
  const values = series.flatMap(({ points }) => points.map(([, value]) => value ?? 0));
  const top = ceiling(Math.max(least, ...values));
  const x = (seconds) => (100 * (seconds - from)) / (to - from);
  const y = (value) => HEIGHT * (1 - value / top);
  const pointer = pointers.get(label);
  const pointed = pointer == null ? null : from + pointer * (to - from);

  const trace = (points) =>
    points.map(([at, value], n) =>
      value == null ? "" : `${points[n - 1]?.[1] == null ? "M" : "L"}${x(at)} ${y(value)}`,
    );
  const reading = (points) => (pointed == null ? points.at(-1) : points.findLast(([at]) => at <= pointed))?.[1];
  const point = (share) => (pointers.set(label, share), redraw());
  const plot = h(
    "svg.plot",
    {
      height: HEIGHT,
      role: "img",
      "aria-label": label,
      onpointerleave: () => point(null),
      onpointermove(event) {
        const { left, width } = event.currentTarget.getBoundingClientRect();
        point(Math.min(1, Math.max(0, (event.clientX - left) / width)));
      },
    },
    [0, top / 2, top].map((value) => [
      h("line.rule", { x2: "100%", y1: y(value), y2: y(value) }),
      h("text", { x: -8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
    ]),
    ["start", "middle", "end"].map((anchor, n) =>
      h(
        "text",
        { x: `${50 * n}%`, y: HEIGHT + 18, "text-anchor": anchor },
        clock(from + (n * (to - from)) / 2, to - from),
      ),
    ),
    h(
      "svg",
      { viewBox: `0 0 100 ${HEIGHT}`, preserveAspectRatio: "none" },
      series.map(({ colour, points }) => h(`path.series-${colour}`, { d: trace(points).join("") })),
    ),
    dots &&
      series.map(({ colour, points }) =>
        points.slice(-1).map(([at, value]) => h(`circle.series-${colour}`, { cx: `${x(at)}%`, cy: y(value), r: 3 })),
      ),
    pointed != null && h("line.pointer", { x1: `${x(pointed)}%`, x2: `${x(pointed)}%`, y2: HEIGHT }),
  );
  const legend = series.map(({ name, colour, points }) =>
    h("span", h(`i.series-${colour}`), name, h("b", format(reading(points)))),
  );
  return h(
    "figure",
    plot,
    h("figcaption", legend, pointed != null && h("time", clock(pointed, Math.min(to - from, 1e5)))),
  );
}
