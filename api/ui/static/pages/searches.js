export function openSearches(page) {
  page.fail("Not found", "The dashboard has no such page.");
}
