// What a user sets going: each shows that it is working, and says how it went.
import { post, save } from "./api.js";
import { h, patch, redraw, reload } from "./dom.js";

const working = new Set();
let hiding;

function toast(...content) {
  const box = document.querySelector("#toast");
  patch(box, content);
  clearTimeout(hiding);
  if (!box.querySelector("[aria-busy]")) hiding = setTimeout(() => patch(box), 8000);
}

/** A button that is busy, and cannot be pressed again, until `run` ends. `key` names it across redraws. */
export function actionButton(label, key, run, attributes = {}) {
  async function onclick() {
    if (working.has(key)) return;
    working.add(key);
    redraw();
    try {
      await run();
    } finally {
      working.delete(key);
      redraw();
    }
  }
  return h("button", { ...attributes, onclick, "aria-busy": working.has(key) && "true" }, label);
}

async function report(promise, describe) {
  toast(h("span", { "aria-busy": "true" }, "Working…"));
  toast(await promise.then(describe, (error) => `Not done. ${error.message}`));
}

export const change = (path, body, describe) => report(post(`api/${path}`, body), describe).then(reload);
export const download = (name, query) => report(save(name, query), () => `Saved ${name}.`);

/** Ask before acting. `content` makes the body from a function that gives the answer. Cancelling gives undefined. */
export function ask(title, text, content) {
  const dialog = document.querySelector("dialog");
  return new Promise((resolve) => {
    const answer = (value) => (resolve(value), dialog.close());
    const cancel = h("button.quiet", { onclick: () => answer() }, "Cancel");
    dialog.replaceChildren(h("h2", title), h("p.muted", text), ...content(answer, cancel));
    dialog.onclose = () => dialog.open || resolve();
    dialog.showModal();
  });
}

export const confirm = (title, text, label) =>
  ask(title, text, (answer, cancel) => [h("div.choices", h("button", { onclick: () => answer(true) }, label), cancel)]);
