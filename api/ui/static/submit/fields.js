// A form's fields from a method's JSON Schema, and values from what is typed in them.

import { toJson } from "../api.js";
import { words } from "../format.js";
import { flatten, isSection, merge, unflatten } from "../specs.js";

/** Each is `{name, kind, choices, isNullable, description, fallback}`, with a dotted name. */
export function fieldsOf(root, section = root, prefix = "") {
  const follow = (schema) => (schema.$ref ? root.$defs[schema.$ref.split("/").at(-1)] : schema);
  return Object.entries(section.properties).flatMap(([key, property]) => {
    const options = (property.anyOf ?? [property]).map(follow);
    const [schema, ...others] = options.filter((option) => option.type !== "null");
    if (!schema || ("const" in schema && options.length === 1)) return [];
    if (Object.keys(schema.properties ?? {}).length && !others.length) return fieldsOf(root, schema, `${prefix}${key}.`);
    const choices = schema.type === "boolean" ? [true, false] : !others.length && schema.enum;
    const item = schema.items && follow(schema.items);
    const listKind = item && (item.properties?.uri ? "sources" : (item.anyOf ?? [item]).some((one) => one.type === "string") && "words");
    const kind = listKind || (schema.type === "string" && !others.length ? "text" : "json");
    const isNullable = options.some((option) => option.type === "null");
    return [{ name: prefix + key, kind, choices, isNullable, description: property.description ?? "", fallback: property.default }];
  });
}

/** Only a script knows its params, so each that the spec already has gets a field. */
export function paramFields(spec) {
  const field = ([label, value]) => ({ name: `script.params.${label}`, label, kind: typeof value === "string" ? "text" : "json", description: "", isParam: true });
  return Object.entries(spec.script?.params ?? {}).filter(([label]) => !label.includes(".")).map(field);
}

/** `typed` gives a field's text. */
export function specOf({ start, fields }, typed) {
  const changes = fields.filter((field) => typed(field).trim()).map((field) => unflatten([[field.name, readValue(field, typed(field))]]));
  return merge(start, ...changes);
}

/** The other way: what to type, by field, and the names of the values that would still differ. */
export function intoFields(spec, origin) {
  const typed = new Map();
  for (const field of origin.fields) {
    const value = valueAt(spec, field.name);
    const isInParams = field.name === "script.params" && Object.keys(value ?? {}).every((key) => origin.fields.some(({ label }) => label === key));
    if (value === undefined || isInParams || toJson(value) === toJson(valueAt(origin.start, field.name))) continue;
    const text = [showValue(field, value), toJson(value)].find((one) => one && toJson(readValue(field, one)) === toJson(value));
    if (text) typed.set(field.name, text);
  }
  const [wanted, made] = [flatten(spec), flatten(specOf(origin, (field) => typed.get(field.name) ?? ""))];
  const isSaid = ([name, value]) => name === "fork_from" || toJson(made.get(name) ?? null) === toJson(value);
  const removed = [...made.keys()].filter((name) => !wanted.has(name) && origin.run && !origin.checkpoint).map((name) => `the removal of ${name}`);
  return { typed, left: [...[...wanted].filter((one) => !isSaid(one)).map(([name]) => name), ...removed.slice(0, 5)] };
}

/** What cannot be read is passed on as text, for the API to say what is wrong with it. */
export function readValue({ kind, isNullable }, typed) {
  const text = typed.trim();
  if (isNullable && text === "null") return null;
  if (kind === "text") return text;
  if (kind === "words" && !text.startsWith("[")) return words(text);
  if (kind === "sources" && !/^[[{]/.test(text)) return text.includes("\n") ? text.split(/\s*\n\s*/) : text;
  if (/^\d{16,}$/.test(text)) return BigInt(text);
  if (text && Number.isFinite(Number(text))) return Number(text);
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/** A list or a section, such as YAML's `{a: 1}`, that would reach the API as text. */
export const isBadJson = (field, typed) => field.kind !== "text" && /^\s*[[{]/.test(typed) && typeof readValue(field, typed) === "string";

export function showValue({ kind }, value) {
  if (value === undefined) return "";
  if (value === null) return "not set";
  if (kind === "words" && Array.isArray(value) && !value.some(isSection)) return value.join(", ");
  if (kind === "sources" && Array.isArray(value) && value.every((source) => source.weight == null)) return value.map((source) => source.uri).join("\n");
  return typeof value === "string" ? value : toJson(value);
}

export const valueAt = (spec, name) => name.split(".").reduce((section, key) => (isSection(section) ? section[key] : undefined), spec);

/** The field that a problem is about: its own, or the list or section of values that it lies in. */
export const fieldFor = (fields, problem) => fields.find(({ name }) => `${problem.field}.`.startsWith(`${name}.`));
