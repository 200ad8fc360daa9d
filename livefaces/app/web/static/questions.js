// The one path for the server's confirmation questions. Their text is the server's; the page adds only the buttons.
import { buildApiUrl, sendRequest } from "./api.js";
import { showDialog } from "./dialogs.js";
import { formatCount } from "./format.js";

export const CANCELLED_MESSAGE = "Cancelled. Nothing was changed.";
const UNDO_OFFER_LABEL = "Undo that change too";

const toSentence = (text) => text?.replace(/[^.?]$/, "$&.");

/**
 * Show `question` about the person `name`, and resolve to the answer for `keep`, or to null if cancelled.
 * `confirmLabel` labels the answer "all". `signal` closes the dialog.
 */
export async function askQuestion(question, name, { confirmLabel, isDestructive, signal } = {}) {
  const { id, warnings, effect, sources = [], suggestion, undo_offer: undoOffer } = question;
  const faces = sources.map((source, index) => ({ ...source, index, imageUrl: buildApiUrl(["questions", id, index]) }));
  const isSelectable = faces.length > 1 && !suggestion; // after the name is chosen, the server asks about the faces
  const acceptLabel = suggestion ? `Keep ${name}` : (confirmLabel ?? `Save as ${name}`);
  const selectionLabel = ({ selectedIndices }) => `Save ${formatCount(selectedIndices.length, "face")} as ${name}`;

  // If the buttons differ in their effect, each effect is shown with the label of its button.
  let effects = [effect];
  if (suggestion) effects = [effect && `${acceptLabel}: ${effect}`];
  else if (undoOffer) effects = [effect && `${acceptLabel}: ${effect}`, `${UNDO_OFFER_LABEL}: ${undoOffer}`];
  else if (isSelectable) effects = [effect && `With every face ticked: ${effect}`, "Only the ticked faces will be saved"];
  const joinLines = (lines) => lines.filter(Boolean).map(toSentence).join("\n");
  const warningText = joinLines(warnings.map((warning) => warning.text));

  const buttonOptions = suggestion
    ? { confirmLabel: `Use ${suggestion}`, extraButtons: { typed: acceptLabel } }
    : { confirmLabel: isSelectable ? selectionLabel : acceptLabel, extraButtons: { undo: undoOffer && UNDO_OFFER_LABEL } };
  const result = await showDialog({
    title: warningText || joinLines(effects) || "Go ahead?",
    note: warningText && joinLines(effects),
    ...(isSelectable ? { faces } : { imageUrl: faces[0]?.imageUrl }),
    ...buttonOptions,
    isDestructive,
    signal,
  });
  if (!result) return null;
  if (result.buttonValue !== "confirm") return result.buttonValue;
  if (suggestion) return "suggested";
  return isSelectable ? result.selectedIndices : "all";
}

/** Ask each question that follows from `response`. Resolve to the final outcome, which may have `isCancelled` set. */
export async function resolveQuestions(response, dialogOptions) {
  const { question, name, skipped } = response;
  if (!question) return response;
  const pathSegments = ["questions", question.id];
  const keep = await askQuestion(question, name, dialogOptions);
  if (keep) return resolveQuestions(await sendRequest("POST", pathSegments, { body: { keep } }), dialogOptions);
  sendRequest("DELETE", pathSegments).catch(() => {}); // a failure is harmless, because the question expires
  return { message: CANCELLED_MESSAGE, skipped, isCancelled: true };
}

/** Post a change to `pathSegments`. The server asks first if it has a warning, or would move or delete samples. */
export async function submitChange(pathSegments, body, dialogOptions) {
  return resolveQuestions(await sendRequest("POST", pathSegments, { body, query: { ask: 1 } }), dialogOptions);
}

/** Check `name` for a typo before a guided enrolment. Resolve to the name to use, or to null if cancelled. */
export async function checkNameForTypo(name) {
  const question = await sendRequest("GET", ["suggestion"], { query: { name } });
  if (!question.suggestion) return name;
  const answer = await askQuestion(question, name);
  return answer && (answer === "suggested" ? question.suggestion : name);
}
