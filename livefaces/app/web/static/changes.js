// Undo, from a notification or from the list of recent changes.
import { runUserAction, sendRequest } from "./api.js";
import { $, cloneTemplate, renderList, setText } from "./dom.js";
import { formatTime, getTodayIsoDate } from "./format.js";
import { submitChange } from "./questions.js";

const MAX_LISTED_CHANGES = 20;
let latestRequestId = 0;

/** Undo the change `changeId` without a question, and resolve to the outcome with its `undoneChangeId`. */
export async function undoChange(changeId) {
  return { ...(await sendRequest("POST", ["changes", changeId, "undo"])), undoneChangeId: changeId };
}

export async function loadChanges() {
  if ($("#people-view").hidden) return;
  const requestId = ++latestRequestId;
  let emptyText = "None yet.";
  const changes = await sendRequest("GET", ["changes"], { query: { limit: MAX_LISTED_CHANGES } }).catch((error) => {
    emptyText = `The list could not be loaded. ${error.message}`;
    return [];
  });
  if (requestId !== latestRequestId) return; // a newer request has superseded this one
  renderList($("#changes"), changes, {
    getKey: ({ id }) => id,
    createRow: () => cloneTemplate("change-template"),
    updateRow: renderChangeRow,
    emptyText,
  });
}

function renderChangeRow(row, { id, time, description, can_undo: canUndo }) {
  setText($(".description", row), description);
  setText($(".muted", row), `${formatTime(time, getTodayIsoDate())} · change ${id}`);
  const dialogOptions = { confirmLabel: "Undo", isDestructive: true };
  Object.assign($("button", row), {
    hidden: !canUndo,
    ariaLabel: `Undo: ${description}`,
    onclick: () => runUserAction(row, () => submitChange(["changes", id, "undo"], undefined, dialogOptions)),
  });
}

$("#undo-change").onclick = ({ target }) => runUserAction(target, () => undoChange(Number(target.value)));
