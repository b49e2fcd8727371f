// The address holds the view and all that is chosen in it, like #alerts?location=Lyon, so a link shows the same.

export const viewName = () => location.hash.slice(1).split("?")[0];
const parameters = () => new URLSearchParams(location.hash.split("?").slice(1).join("?"));

export function link(view, fields = {}) {
  const given = Object.entries(fields).filter(([, value]) => value != null);
  return `#${view}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

/**
 * A view's query, whose fields are read from the address. Each is given by its default, or by a list of choices that
 * begins with it. `set` writes some, as a new step of the browser's history unless `replace` is true.
 */
export function inAddress(fields) {
  const usual = (name) => [fields[name]].flat()[0];
  function read(name) {
    const given = parameters().get(name);
    if (Array.isArray(fields[name])) return fields[name].find((choice) => String(choice) === given) ?? usual(name);
    if (typeof fields[name] === "number") return /^\d{1,9}$/.test(given) ? Number(given) : usual(name);
    return given ?? usual(name);
  }
  function set(changes, replace = false) {
    const unusual = Object.entries({ ...query, ...changes }).filter(
      ([name, value]) => name in fields && value !== usual(name),
    );
    history[replace ? "replaceState" : "pushState"](null, "", link(viewName(), Object.fromEntries(unusual)));
    dispatchEvent(new Event("reload"));
  }
  const query = Object.defineProperty({}, "set", { value: set });
  for (const name in fields) Object.defineProperty(query, name, { enumerable: true, get: () => read(name) });
  return query;
}
