// What the views are built from.
import { post } from "./api.js";
import { h, patch, reload } from "./dom.js";
import { capital, whole } from "./format.js";

export const card = (title, aside, ...body) => h("section.card", h("header", h("h2", title), aside), body);
export const empty = (title, ...hint) => h("div.empty", h("strong", title), h("p", prose(hint.join(" "))));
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
      rows.map((row) => h("tr", { "data-key": key(row) }, line(row))),
    ),
  );
}

export function meter(share, tone) {
  const bar = (classes, width) => h(`rect.${classes}`, { width: `${width}%`, height: 4, rx: 2 });
  const filled = 100 * Math.min(1, Math.max(0, share));
  return h("svg.meter", { height: 4, "aria-hidden": "true" }, bar("track", 100), bar(`tone-${tone}`, filled));
}

/** Controls for a query that a view keeps. A change goes back to the first page. */
export function controls(query) {
  const set = (name, value) => {
    Object.assign(query, { start: 0, [name]: value });
    reload();
  };
  const step = (label, start, disabled) => h("button", { disabled, onclick: () => set("start", start) }, label);
  return {
    search: (label) =>
      h("input", {
        type: "search",
        placeholder: label,
        "aria-label": label,
        maxlength: 200,
        value: query.search,
        oninput: (event) => set("search", event.target.value),
      }),
    select: (name, label, choices) =>
      h(
        "select",
        { name, "aria-label": label, onchange: (event) => set(name, event.target.value) },
        Object.entries(choices).map(([value, text]) => h("option", { value, selected: query[name] === value }, text)),
      ),
    tabs: (name, choices) =>
      h(
        "div.tabs",
        choices.map(([value, ...label]) =>
          h("button", { value, "aria-pressed": String(query[name] === value), onclick: () => set(name, value) }, label),
        ),
      ),
    pages(total) {
      const { start, size } = query;
      if (start && start >= total) queueMicrotask(() => set("start", Math.max(0, Math.ceil(total / size) - 1) * size));
      return (
        total > 0 &&
        h(
          "footer.pages",
          h("span.muted", `${whole(start + 1)}–${whole(Math.min(total, start + size))} of ${whole(total)}`),
          total > size && [step("Previous", start - size, !start), step("Next", start + size, start + size >= total)],
        )
      );
    },
  };
}

/** Ask before acting. Each choice is [label, action]. */
export function choose(title, text, choices) {
  const dialog = document.querySelector("dialog");
  const button = ([label, action]) => h("button", { onclick: () => (dialog.close(), action?.()) }, label);
  patch(dialog, h("h2", title), h("p.muted", text), h("div.choices", choices.map(button), button(["Cancel"])));
  dialog.showModal();
}

let hiding;

/** Send a change, and say how it went. */
export async function change(path, body, describe) {
  const toast = document.querySelector("#toast");
  patch(toast, await post(`api/${path}`, body).then(describe, (error) => `Not done. ${error.message}`));
  clearTimeout(hiding);
  hiding = setTimeout(() => patch(toast), 8000);
  reload();
}
