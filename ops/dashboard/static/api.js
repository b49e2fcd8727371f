// Paths are relative, so that a proxy can serve the dashboard under a path of its own.

async function ask(path, options) {
  let response;
  try {
    response = await fetch(path, options);
  } catch {
    throw new Error("The dashboard's server is not answering.");
  }
  if (response.status === 401 && path.startsWith("api/")) location.reload();
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The server answered with status ${response.status}.`);
}

const address = (path, query = {}) => `api/${path}?${new URLSearchParams(query)}`;
const json = (response) => response.json();

export const get = (path, query) => ask(address(path, query), { signal: AbortSignal.timeout(15000) }).then(json);

export const post = (path, body) =>
  ask(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) }).then(json);

/** Fetch a file into the user's downloads. */
export async function save(name, query) {
  const href = URL.createObjectURL(await (await ask(address(name, query))).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
