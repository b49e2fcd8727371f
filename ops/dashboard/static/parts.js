// What the views are built from.
import { h } from "./dom.js";
import { capital, whole } from "./format.js";
import { isCurrent } from "./steady.js";

export const card = (title, aside, ...body) => h("section.card", h("header", h("h2", title), aside), body);
export const empty = (title, hint = "", next) => h("div.empty", h("strong", title), h("p", prose(hint)), next);
export const pill = (tone, text = capital(tone)) => h(`span.pill.tone-${tone}`, text);
export const banner = (level, text) => h(`p.banner.tone-${level}`, prose(text));
export const tile = (label, value, note) => h("div.tile", h("span.muted", label), h("strong", value), h("small", note));
export const reasons = ([first, ...rest]) => [h("p", first), rest.length > 0 && h("p.muted", rest.join(" · "))];
export const byRule = (answer) => answer.basis !== "model" && pill("notice", `By rule: ${answer.basis}`);

/** Text in which `backticks` mark commands. */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

/** Each column is [heading, a function from a row to its cell, and classes]. */
export function table(name, columns, rows, key = () => null) {
  const cell = (tag, classes) => (classes ? `${tag}.${classes}` : tag);
  const line = (row) =>
    columns.map(([label, show, classes]) => h(cell("td", classes), { "data-label": label }, show(row)));
  return h(
    `table.${name}`,
    h(
      "thead",
      h(
        "tr",
        columns.map(([label, , classes]) => h(cell("th", classes), { scope: "col" }, label)),
      ),
    ),
    h(
      "tbody",
      rows.map((row) => h("tr", { "data-key": key(row), "aria-disabled": row.gone && "true" }, line(row))),
    ),
  );
}

export function meter(share, tone) {
  const bar = (classes, width) => h(`rect.${classes}`, { width: `${width}%`, height: 4, rx: 2 });
  const filled = 100 * Math.min(1, Math.max(0, share));
  return h("svg.meter", { height: 4, "aria-hidden": "true" }, bar("track", 100), bar(`tone-${tone}`, filled));
}

/** Controls for a query that is in the address. A change goes back to the first page. */
export function controls(query) {
  const set = (name, value, replace) => query.set({ start: 0, [name]: value }, replace);
  const step = (label, start, disabled) => h("button", { disabled, onclick: () => set("start", start) }, label);
  return {
    search: (label) =>
      h("input", {
        type: "search",
        placeholder: label,
        "aria-label": label,
        maxlength: 200,
        value: query.search,
        oninput: (event) => set("search", event.target.value, query.search !== ""),
      }),
    select: (name, label, choices) =>
      h(
        "select",
        { name, "data-key": name, "aria-label": label, onchange: (event) => set(name, event.target.value) },
        choices.map(([value, text]) =>
          h("option", { value, "data-key": value, selected: query[name] === value }, text),
        ),
      ),
    tabs: (name, choices, chosen = query[name]) =>
      h(
        "div.tabs",
        choices.map(([value, ...label]) =>
          h("button", { value, "aria-pressed": String(chosen === value), onclick: () => set(name, value) }, label),
        ),
      ),
    pages(total, note, ...buttons) {
      const { start, size } = query;
      const lastPage = Math.max(0, Math.ceil(total / size) - 1) * size;
      if (start && start >= total && isCurrent()) queueMicrotask(() => set("start", lastPage, true));
      return (
        total > 0 &&
        h(
          "footer.pages",
          h("span.muted", `${whole(start + 1)}–${whole(Math.min(total, start + size))} of ${whole(total)}`, note),
          buttons,
          total > size && [
            step("Previous", Math.max(0, start - size), !start),
            step("Next", start + size, start + size >= total),
          ],
        )
      );
    },
  };
}
