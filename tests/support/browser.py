"""What a person does to a page."""


def type_into(field, text):
    """Replaces a field's text by key presses. `fill()` presses none, so it cannot tell a field that takes none."""
    field.click()
    field.press("ControlOrMeta+a")
    field.press("Backspace")
    field.press_sequentially(text)
