export function openAdmin(page) {
  page.fail("Not found", "The dashboard has no such page.");
}
