// A list arrives after Back has been pressed, which is too late for the browser to find the reader's place in it.

/** Keeps the scroll and the followed link in the history. Returns a function to call after each drawing. */
export function keepPlace(page) {
  let place = history.state?.place;
  function keep(event) {
    const link = event.target.closest?.("tbody a")?.getAttribute("href");
    if (!place) history.replaceState({ ...history.state, place: { top: scrollY, link } }, "");
  }
  for (const type of ["click", "scrollend"]) addEventListener(type, keep, { capture: true, signal: page.signal });
  return () => {
    if (!place || page.signal.aborted) return;
    [...document.querySelectorAll("main tbody a")].find((link) => link.getAttribute("href") === place.link)?.focus({ preventScroll: true });
    scrollTo(0, place.top);
    place = null;
  };
}
