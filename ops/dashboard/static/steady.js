// Keeps rows from moving under the pointer, where a click could land on the wrong one.
import { redraw } from "./dom.js";

const IDLE = 60000; // a pointer that has rested this long is not about to click
let movedAt = 0;
let address; // that which the content being drawn was loaded for
let last = {};

addEventListener("pointermove", () => (movedAt = Date.now()));
addEventListener("pointerout", () => last.held && setTimeout(redraw));

// The second click of a double click would act on whatever has come under the pointer.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("dialog button, tbody :is(a, button)")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

const pointedRow = () => Date.now() - movedAt < IDLE && document.querySelector("tr[data-key]:hover");

/** Whether what is being drawn was loaded for the present address. */
export const isCurrent = () => address === location.hash;

/** These rows, or while one is pointed at, those that were shown. Of them, any that has left the list is `gone`. */
export function steady(rows, key) {
  const fresh = new Map(rows.map((row) => [key(row), row]));
  const held = last.address === address && pointedRow();
  last = { address, held, rows: held ? last.rows.map((row) => fresh.get(key(row)) ?? { ...row, gone: true }) : rows };
  return last.rows;
}

/** Draw what was loaded for an address, and scroll by as much as that moves the row that is pointed at. */
export function drawSteadily(loadedFor, draw) {
  const row = address === loadedFor && pointedRow();
  const top = row && row.getBoundingClientRect().top;
  address = loadedFor;
  draw();
  if (row && row.isConnected) scrollBy(0, row.getBoundingClientRect().top - top);
}
