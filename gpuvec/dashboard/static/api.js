// The server's routes. Each throws an error with the server's own message.

const GONE = "the server does not answer; start `gpuvec dashboard` again, and reload";

async function call(method, route, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined);
  const response = await fetch(`api/${route}?${new URLSearchParams(given)}`, { method }).catch(() => {
    throw new Error(GONE);
  });
  const body = response.status === 204 ? null : await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

export const get = (route, parameters) => call("GET", route, parameters);
export const post = (route, parameters) => call("POST", route, parameters);

// Follows the latest run, and gives its last state.
export function follow(onState, onFrame) {
  const source = new EventSource("api/events");
  const on = (name, handle) => source.addEventListener(name, (event) => handle(JSON.parse(event.data)));
  on("state", onState);
  on("frame", onFrame);
  return new Promise((resolve, reject) => {
    on("end", resolve);
    source.addEventListener("error", () => reject(new Error(GONE)));
  }).finally(() => source.close());
}
