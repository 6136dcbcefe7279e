// YAML that was written by hand. The tab keeps it through reloads and sign-ins, until it is submitted or discarded.

import { prefixed } from "../prefix.js";

const KEY = prefixed("/ui/submit");

/** Null, or `{text}`. After a return to the form also `form`, the YAML of that form, and `left`, what had no place in it. */
export const readDraft = () => JSON.parse(sessionStorage.getItem(KEY));
export const keepDraft = (draft) => sessionStorage.setItem(KEY, JSON.stringify(draft));
export const dropDraft = () => sessionStorage.removeItem(KEY);
