// Calls to the JSON API. The token lives in this tab's session storage, and in no cookie.

import { h } from "./dom.js";
import { emit, state } from "./state.js";

export const keepToken = (token) => sessionStorage.setItem("token", token);

/** `parameters` go into the address, with the current collection unless they name one. */
async function send(method, path, parameters, body) {
  const given = Object.entries({ collection: state.collection?.name, ...parameters }).filter(
    ([, value]) => value != null,
  );
  const isFile = body instanceof Blob;
  const response = await fetch(`api/${path}?${new URLSearchParams(given)}`, {
    method,
    headers: {
      Authorization: `Bearer ${sessionStorage.getItem("token")}`,
      "Content-Type": isFile ? "application/octet-stream" : "application/json",
    },
    body: isFile ? body : JSON.stringify(body),
  }).catch(() => {
    throw Object.assign(new Error("the viewer does not answer"), { hint: "See whether cbidr serve is still running." });
  });
  if (response.ok) return response;
  if (response.status === 401 && path !== "session") emit("signed-out");
  const problem = await response.json().catch(() => ({}));
  throw Object.assign(new Error(problem.message ?? `the viewer answered ${response.status}`), {
    hint: problem.hint,
    status: response.status,
  });
}

// A key beyond 2^53 would be rounded to another case's, so it stays text.
const keepingDigits = (_key, value, context) =>
  typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? context.source : value;

export const call = async (...request) => JSON.parse(await (await send(...request)).text(), keepingDigits);
export const get = (path, parameters) => call("GET", path, parameters);
export const post = (path, body, parameters) => call("POST", path, parameters, body);

export async function download(name, ...request) {
  // As plain bytes, so that no browser shows it as a page of this site.
  const file = new Blob([await (await send(...request)).blob()], { type: "application/octet-stream" });
  const link = h("a", { href: URL.createObjectURL(file), download: name });
  link.click();
  URL.revokeObjectURL(link.href);
}

/** Shows an error as any unhandled one is shown, and lets the caller go on. */
export const report = (error) => void Promise.reject(error);

/**
 * Runs `work` one at a time, and again if asked meanwhile, so that a slider never queues requests.
 * `work` gets a function that says whether it has been asked again.
 */
export function lane(work) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    while (wanted) {
      wanted = false;
      await work(() => wanted).catch(report);
    }
    running = false;
  };
}
