// The sign-in page. A link may bring the token in its fragment, which no server or proxy sees.

const form = document.querySelector("form");
const field = document.getElementById("token");
const WHY = {
  left: "You have signed out.",
  ended: "Your session has ended: it was signed out in another tab, or its cookie has expired.",
};
const goOn = () => location.replace(form.dataset.next);

function ask(problem = "") {
  document.getElementById("problem").textContent = problem;
  form.hidden = false;
  field.select();
}

async function signIn(token) {
  const reply = await fetch("session", {
    method: "POST",
    headers: { "Content-Type": "application/json", "X-Requested-With": "dalsegno" },
    body: JSON.stringify({ token }),
  });
  if (!reply.ok) return ask((await reply.json()).detail);
  new BroadcastChannel("dalsegno-session").postMessage("changed"); // to session.js, in the other tabs
  goOn();
}

async function arrive() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  history.replaceState(null, "", location.pathname + location.search);
  if (token) return signIn(token);
  const { signed_in: isSignedIn, refusal } = await (await fetch("session")).json();
  if (isSignedIn) return goOn();
  const why = new URLSearchParams(location.search).get("why");
  document.getElementById("why").textContent = refusal ? `Your session has ended: ${refusal}.` : Object.hasOwn(WHY, why) ? WHY[why] : "";
  ask();
}

const unreachable = () => ask("the API cannot be reached; try again");
form.onsubmit = (event) => {
  event.preventDefault();
  signIn(field.value.trim()).catch(unreachable);
};
onhashchange = () => arrive().catch(unreachable);
arrive().catch(unreachable);
