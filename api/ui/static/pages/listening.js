export function openListening(page) {
  page.fail("Not found", "The dashboard has no such page.");
}
