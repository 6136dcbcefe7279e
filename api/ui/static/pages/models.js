export function openModels(page) {
  page.fail("Not found", "The dashboard has no such page.");
}
