// All tabs share one cookie, so a tab must notice when another signs in or out.

import { askToSignIn, request, viewer } from "./api.js";
import { prefixed } from "./prefix.js";

const tabs = new BroadcastChannel("dalsegno-session"); // sign-in.js speaks on it too

/** Under a new name the page is loaded again. Its address and the draft of a spec outlive that. */
async function checkViewer() {
  const session = await request("GET", "/ui/session").catch(() => null); // the notice says that the API is away
  if (session && !session.viewer) askToSignIn();
  else if (session && Object.keys(viewer).some((fact) => session.viewer[fact] !== viewer[fact])) location.reload();
}

export function followSession() {
  tabs.onmessage = checkViewer;
  document.addEventListener("visibilitychange", () => document.hidden || checkViewer()); // a frozen tab hears nothing
}

export async function signOut() {
  await request("DELETE", "/ui/session");
  tabs.postMessage("changed");
  location.assign(prefixed("/ui/sign-in?why=left"));
}
