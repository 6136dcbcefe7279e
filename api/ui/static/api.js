// Requests to the public routes.

import { pathOf, prefixed } from "./prefix.js";

const RANKS = ["viewer", "member", "admin"];

/** `{name, role, run_code}` of whoever was signed in when the page was loaded. */
export const viewer = JSON.parse(document.querySelector("meta[name=viewer]").content);
export const { role } = viewer;
export const may = (needed) => RANKS.indexOf(role) >= RANKS.indexOf(needed);

export class Unreachable extends Error {}

export class Refusal extends Error {
  constructor(status, problem) {
    super(problem.detail);
    this.status = status;
    this.errors = problem.errors ?? [{ field: "", message: problem.detail }];
  }
}

/** `path` with a query. Empty values are left out, and a list repeats its name. */
export function withQuery(path, params = {}) {
  const pairs = Object.entries(params).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  const query = String(new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")));
  return query ? `${path}?${query}` : path;
}

export const askToSignIn = () => location.assign(withQuery(prefixed("/ui/sign-in"), { next: pathOf(location) + location.search, why: "ended" }));

// A seed may have more digits than a JavaScript number holds.
const readLongSeed = (key, value, context) =>
  key === "seed" && typeof value === "number" && !Number.isSafeInteger(value) && context ? BigInt(context.source) : value;
const parse = (text) => JSON.parse(text, /"seed":\d{16}/.test(text) ? readLongSeed : undefined);
export const toJson = (value) => JSON.stringify(value, (_, one) => (typeof one === "bigint" ? JSON.rawJSON(one) : one));

/** A `body` that is a string is sent as YAML, bytes as they are, and any other as JSON. */
export async function request(method, path, { body, signal, headers, seconds = 30 } = {}) {
  const isYaml = typeof body === "string";
  let reply, text;
  try {
    reply = await fetch(prefixed(path), {
      method,
      body: isYaml || body instanceof Blob ? body : toJson(body),
      headers: { "X-Requested-With": "dalsegno", "Content-Type": `application/${isYaml ? "yaml" : "json"}`, ...headers },
      signal: AbortSignal.any([AbortSignal.timeout(1000 * seconds), ...(signal ? [signal] : [])]),
    });
    text = await reply.text();
  } catch {
    signal?.throwIfAborted();
  }
  const isLost = text === undefined || [429, 502, 503, 504].includes(reply.status);
  document.getElementById("unreachable").hidden = !isLost;
  if (isLost) throw new Unreachable("the API cannot be reached");
  if (reply.status === 401) askToSignIn();
  if (reply.ok) return text ? parse(text) : null;
  const isProblem = reply.headers.get("Content-Type")?.includes("json");
  throw new Refusal(reply.status, isProblem ? parse(text) : { detail: `${reply.status} ${reply.statusText}` });
}
