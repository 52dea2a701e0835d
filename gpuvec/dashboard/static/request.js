// The form that says what to run.

import { byId, options } from "./dom.js";

export function setUpRequest({ routers, router, points, seed }) {
  const named = routers.map((name) => [name, name]);
  const offer = (id, pairs, wanted) => {
    byId(id).append(...options(pairs));
    byId(id).parentElement.hidden = !wanted;
  };
  offer("point", [...points.entries()], points.length > 1);
  offer("router", named, routers.length);
  offer("rival", [["", "none"], ...named], routers.length);
  // Unless told otherwise, the scenario's own router is compared with another.
  const pair = points[0] === routers[0] ? routers.slice(0, 2) : [routers[0], points[0]];
  showRequest(router?.split(",") ?? pair, { seed, point: 0 });
}

export function showRequest(labels, { seed, point }) {
  Object.entries({ router: labels[0], rival: labels[1] ?? "", seed, point }).forEach(([id, value]) => {
    byId(id).value = value;
  });
}

export function readRequest() {
  const router = [byId("router").value, byId("rival").value].filter(Boolean).join();
  return { router: router || undefined, seed: byId("seed").valueAsNumber, point: byId("point").value };
}
