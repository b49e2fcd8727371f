// Paths are relative, so that a proxy can serve the dashboard under a path of its own.

async function ask(path, options) {
  let response;
  try {
    response = await fetch(path, options);
  } catch {
    throw new Error("The dashboard's server is not answering.");
  }
  if (response.status === 401 && path.startsWith("api/")) location.reload();
  const content = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(content.error ?? `The server answered with status ${response.status}.`);
  return content;
}

export const get = (path, query = {}) =>
  ask(`api/${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(15000) });

export const post = (path, body) =>
  ask(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
