// Specs as dotted fields and as YAML.

import { toJson } from "./api.js";

export const isSection = (value) => value?.constructor === Object;
const hasParts = (value) => (isSection(value) && Object.keys(value).length > 0) || (Array.isArray(value) && value.some(isSection));

/** A map from dotted field to value. With `intoLists`, lists of sections are opened too. */
export function flatten(spec, intoLists = false, prefix = "") {
  const opens = (value) => hasParts(value) && (intoLists || isSection(value));
  return new Map(
    Object.entries(spec).flatMap(([key, value]) => (opens(value) ? [...flatten(value, intoLists, `${prefix}${key}.`)] : [[prefix + key, value]])),
  );
}

export function unflatten(fields) {
  const spec = {};
  for (const [field, value] of fields) {
    const keys = field.split(".");
    const last = keys.pop();
    const section = keys.reduce((parent, key) => (parent[key] = isSection(parent[key]) ? parent[key] : {}), spec);
    section[last] = value;
  }
  return spec;
}

/** Later layers win. Sections merge key by key, as they do in the API. */
export function merge(...layers) {
  const merged = {};
  for (const [key, value] of layers.flatMap(Object.entries)) merged[key] = isSection(value) && isSection(merged[key]) ? merge(merged[key], value) : value;
  return merged;
}

/** One value on one line, in quotes wherever YAML might take text for something else. */
export function scalar(value) {
  if (Array.isArray(value)) return `[${value.map(scalar).join(", ")}]`;
  const isPlain = typeof value === "string" && /^[a-z/][\w./-]*$/i.test(value) && !/^(null|true|false)$/i.test(value);
  return isPlain ? value : toJson(value);
}

export function toYaml(spec) {
  const indent = (text) => text.replaceAll("\n", "\n  ");
  if (Array.isArray(spec)) return spec.map((item) => `- ${hasParts(item) ? indent(toYaml(item)) : scalar(item)}`).join("\n");
  const line = ([key, value]) => `${scalar(key)}:${hasParts(value) ? indent(`\n${toYaml(value)}`) : ` ${scalar(value)}`}`;
  return Object.entries(spec).map(line).join("\n");
}
