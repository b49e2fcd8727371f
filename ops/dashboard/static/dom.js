// Elements from plain values. Strings only ever become text nodes, so users' text cannot become markup.

const SVG = new Set(["svg", "path", "line", "text", "rect", "circle"]);
const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onpointermove", "onpointerleave"];
const shown = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

/** An element, from a name like "span.pill.high", optional attributes, and children. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  for (const [name, value] of Object.entries(rest[0]?.constructor === Object ? rest.shift() : {})) {
    if (HANDLERS.includes(name)) node[name] = value;
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...shown(rest));
  return node;
}

/** Give `parent` these children, changing only what differs, so that focus, selection and open details survive. */
export function patch(parent, ...children) {
  const wanted = shown(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const keys = new Set(wanted.map(identity));
  for (const old of [...parent.childNodes]) if (!keys.has(identity(old))) old.remove();
  wanted.forEach((node, position) => {
    let old = parent.childNodes[position];
    while (old && identity(old) !== identity(node)) old = old.nextSibling;
    if (old) update(old, node);
    if (!old || old !== parent.childNodes[position])
      parent.insertBefore(old ?? node, parent.childNodes[position] ?? null);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function update(old, node) {
  if (old instanceof Text) {
    if (old.data !== node.data) old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames())
    if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) === value) continue;
    old.setAttribute(name, value);
    // Once a user has touched a control, only its property changes what it shows.
    if ((name === "value" || name === "selected") && old[name] !== node[name]) old[name] = node[name];
  }
  for (const name of HANDLERS) old[name] = node[name];
  patch(old, [...node.childNodes]);
}

export const redraw = () => dispatchEvent(new Event("redraw"));
export const reload = () => dispatchEvent(new Event("reload"));
