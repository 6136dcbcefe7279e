"""What a person does to a page."""


def type_into(field, text):
    """Replaces a field's text by key presses. `fill()` presses none, so it cannot tell a field that takes none."""
    field.click()
    field.press("ControlOrMeta+a")
    field.press("Backspace")
    field.press_sequentially(text)


def tab_to(control, key="Tab"):
    """Presses Tab until the control has the focus, so it fails for one that a keyboard cannot reach."""
    control.wait_for()
    for _ in range(200):
        if control.evaluate("node => node === document.activeElement"):
            return control
        control.page.keyboard.press(key)
    raise AssertionError(f"{key} never reaches {control}")


def is_on_screen(locator):
    """From side to side. A table that scrolls hides its last columns without making the page any wider."""
    box = locator.bounding_box()
    return box["x"] >= 0 and box["x"] + box["width"] <= locator.page.viewport_size["width"]
