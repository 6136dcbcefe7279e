// A form's fields from a method's JSON Schema, and values from what is typed in them.

import { toJson } from "../api.js";
import { words } from "../format.js";
import { isSection } from "../specs.js";

/** Each is `{name, kind, choices, isNullable, description, fallback}`, with a dotted name. */
export function fieldsOf(root, section = root, prefix = "") {
  const follow = (schema) => (schema.$ref ? root.$defs[schema.$ref.split("/").at(-1)] : schema);
  return Object.entries(section.properties).flatMap(([key, property]) => {
    const options = (property.anyOf ?? [property]).map(follow);
    const [schema, ...others] = options.filter((option) => option.type !== "null");
    if (!schema || ("const" in schema && options.length === 1)) return [];
    if (schema.properties && !others.length) return fieldsOf(root, schema, `${prefix}${key}.`);
    const choices = schema.type === "boolean" ? [true, false] : !others.length && schema.enum;
    const item = schema.items && follow(schema.items);
    const listKind = item && (item.properties?.uri ? "sources" : item.type === "string" && "words");
    const kind = listKind || (schema.type === "string" && !others.length ? "text" : "json");
    const isNullable = options.some((option) => option.type === "null");
    return [{ name: prefix + key, kind, choices, isNullable, description: property.description ?? "", fallback: property.default }];
  });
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

export function showValue({ kind }, value) {
  if (value === undefined) return "";
  if (value === null) return "not set";
  if (kind === "words" && Array.isArray(value)) return value.join(", ");
  if (kind === "sources" && Array.isArray(value) && value.every((source) => source.weight == null)) return value.map((source) => source.uri).join("\n");
  return typeof value === "string" ? value : toJson(value);
}

export const valueAt = (spec, name) => name.split(".").reduce((section, key) => (isSection(section) ? section[key] : undefined), spec);

/** The field that a problem is about: its own, or the list or section of values that it lies in. */
export const fieldFor = (fields, problem) => fields.find(({ name }) => `${problem.field}.`.startsWith(`${name}.`));
