// Modal dialogs. They are queued and shown one at a time, so a click always answers the dialog that is visible.
import { $, $$, cloneTemplate, setImageSource, setText, sleep } from "./dom.js";

// New buttons stay disabled for this long, because an earlier click was aimed at the previous content.
export const CLICK_GUARD_DELAY_MS = 600;
let dialogQueue = Promise.resolve();

/**
 * Queue a dialog, and resolve to its result { buttonValue, inputText, selectedIndices }, or to null if cancelled.
 * In `options`, `inputText` adds a text field, `extraButtons` maps further button values to their labels, and `faces`
 * adds images with checkboxes. `confirmLabel` is a string or a function of the current result. Aborting `signal`
 * cancels the dialog.
 */
export function showDialog(options) {
  dialogQueue = dialogQueue.then(() => openDialog(options));
  return dialogQueue;
}

/**
 * Prompt for a name and pass the dialog's result to `onSubmit`.
 * If the server rejects the name, prompt again with its error message and the entered text.
 */
export async function promptForName(options, onSubmit) {
  const result = await showDialog({ inputText: "", ...options });
  try {
    return result && (await onSubmit(result));
  } catch (error) {
    if (error.status !== 400 || error.skipped) throw error;
    return promptForName({ ...options, inputText: result.inputText, errorMessage: error.message }, onSubmit);
  }
}

function openDialog({
  title,
  note = "",
  errorMessage = "",
  confirmLabel,
  extraButtons = {},
  inputText,
  imageUrl,
  faces = [],
  isDestructive,
  signal,
}) {
  if (signal?.aborted) return null;
  const dialog = document.body.appendChild(cloneTemplate("dialog-template"));
  const [confirmButton, cancelButton] = $$("button", dialog);
  const input = $("[name=person-name]", dialog);
  input.value = inputText ?? "";
  input.hidden = inputText === undefined;
  input.disabled = input.hidden;
  setText($("#dialog-title", dialog), title);
  setText($(".muted", dialog), note);
  setImageSource($("img", dialog), imageUrl);
  setText($(".error-message", dialog), errorMessage);
  const facesWithWarningsFirst = faces.toSorted((first, second) => !first.doubt - !second.doubt);
  $("ul", dialog).append(...facesWithWarningsFirst.map(createFaceCheckbox));
  const extraButtonElements = Object.entries(extraButtons)
    .filter(([, label]) => label)
    .map(([value, textContent]) =>
      Object.assign(document.createElement("button"), { value, textContent, formNoValidate: true }));
  cancelButton.before(...extraButtonElements);
  confirmButton.className = isDestructive ? "danger" : "primary";

  let isClickGuardActive = input.hidden;
  const getResult = () => ({
    buttonValue: dialog.returnValue,
    inputText: input.value.trim(),
    selectedIndices: $$(":checked", dialog).map((checkbox) => Number(checkbox.value)),
  });
  const updateButtons = () => {
    setText(confirmButton, typeof confirmLabel === "function" ? confirmLabel(getResult()) : confirmLabel);
    confirmButton.disabled = isClickGuardActive || (faces.length > 0 && !getResult().selectedIndices.length);
    for (const button of extraButtonElements) button.disabled = isClickGuardActive;
  };
  dialog.oninput = updateButtons;
  updateButtons();
  sleep(CLICK_GUARD_DELAY_MS).then(() => {
    isClickGuardActive = false;
    updateButtons();
  });
  signal?.addEventListener("abort", () => dialog.close(""));
  dialog.showModal();
  (input.hidden ? cancelButton : input).focus();
  input.select();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue ? getResult() : null);
    };
  });
}

function createFaceCheckbox({ label, doubt: warning, imageUrl, index }) {
  const row = cloneTemplate("face-checkbox-template");
  setImageSource($("img", row), imageUrl);
  Object.assign($("input", row), { value: index, checked: !warning });
  setText($("bdi", row), label);
  setText($("small", row), warning ?? "");
  return row;
}
