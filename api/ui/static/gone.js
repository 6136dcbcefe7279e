// For what someone else may delete while it is on show.

import { Refusal } from "./api.js";

/** What `asking` gives, or null if the API no longer has its subject. A page would otherwise end at the 404. */
export function unlessGone(asking) {
  return asking.catch((error) => {
    if (error instanceof Refusal && error.status === 404) return null;
    throw error;
  });
}
