"""Codes of the window's non-text keys, and the help text of its keyboard shortcuts."""

CLOSE = "<close>"  # the window's close button, which is reported as a key
ESCAPE = "<escape>"
ENTER = "<enter>"
BACKSPACE = "<backspace>"
TAB = "<tab>"
PREVIOUS = "<previous>"  # the key code of the left and up arrow keys
NEXT = "<next>"  # the key code of the right and down arrow keys

KEY_DESCRIPTIONS = {
    "E": "Enrol the person in view",
    "T": "Name a face (or click it)",
    "U": "Undo the latest change",
    "Y, N": 'Answer a question, such as "Is this Ada?"',
    "X": "Explain how a face is judged",
    "Tab": "Next camera, or complete a name",
    "F": "Fill the screen, or go back",
    "H": "Show these keys",
    "Esc": "Cancel a change, or else quit",
    "Q": "Quit",
}
