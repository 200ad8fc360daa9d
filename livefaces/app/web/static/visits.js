// The cards of Unknown visitors, the visit lists and the dialog that corrects the name of a visit.
import { buildApiUrl, runUserAction, sendRequest } from "./api.js";
import { cameras } from "./cameras.js";
import { promptForName, showDialog } from "./dialogs.js";
import { $, cloneTemplate, renderList, renderNameAndAvatar, setImageSource, setText } from "./dom.js";
import { formatCount, formatDuration, formatTime, getTodayIsoDate } from "./format.js";
import { renderGuessPrompt } from "./guess.js";
import { submitChange } from "./questions.js";

let displayedVisitors = [];
let isPointerOverVisitors = false; // replaces :hover, which on a touch screen persists at the last tap

$("#visitors").onpointerenter = () => (isPointerOverVisitors = true);
$("#visitors").onpointerleave = () => (isPointerOverVisitors = false);

/**
 * Render a card for each of `visitors` without moving any card under the pointer.
 * New cards are appended, and while the user interacts with the list, expired cards are disabled instead of removed.
 */
export function renderVisitors(visitors) {
  const list = $("#visitors");
  const isUserInteracting = isPointerOverVisitors || $(":focus", list)?.value;
  const currentById = new Map(visitors.toReversed().map((visitor) => [visitor.id, visitor]));
  const retainedEntries = displayedVisitors
    .filter(({ id }) => isUserInteracting || currentById.has(id))
    .map((visitor) => [visitor.id, visitor]);
  displayedVisitors = [...new Map([...retainedEntries, ...currentById]).values()];
  renderList(list, displayedVisitors, {
    getKey: (visitor) => visitor.id,
    createRow: createVisitorCard,
    updateRow(card, { id, seen: timestamp, camera, guess }) {
      const cameraSuffix = cameras.length > 1 ? ` · ${camera}` : "";
      card.inert = !currentById.has(id);
      setText($(".muted", card), formatTime(timestamp, getTodayIsoDate()) + cameraSuffix);
      renderGuessPrompt(card, ["visitors", id], guess, buildApiUrl(["visitors", id]));
    },
    emptyText: "None lately.",
  });
}

/** Show whether the faces of visitors are saved under the current settings, and for how long. */
export function renderRetentionNote({ picture_days: retentionDays, blur }) {
  const storageText = retentionDays
    ? `A picture of each visit, a stranger’s too, is saved on disk for up to ${formatCount(retentionDays, "day")}. Forget deletes it.`
    : "Their faces are saved only if you say so.";
  const note = blur === "none"
    ? `Strangers appear here for up to an hour. ${storageText}`
    : "While the setting blur is on, no visitor’s face is shown or saved.";
  setText($("#retention-note"), note);
}

function createVisitorCard({ id }) {
  const card = cloneTemplate("visitor-template");
  const nameInput = $("input", card);
  setImageSource($(":scope > img", card), buildApiUrl(["visitors", id]));
  $("form", card).onsubmit = async (event) => {
    event.preventDefault();
    const outcome = await runUserAction(card, () => submitChange(["visitors", id], { name: nameInput.value.trim() }));
    if (outcome?.name) nameInput.value = "";
  };
  $(".forget", card).onclick = async () => {
    const outcome = await runUserAction(card, () => sendRequest("DELETE", ["visitors", id]));
    if (outcome) card.classList.add("forgotten");
  };
  return card;
}

export function renderRecentVisits({ ongoing_visits: ongoingVisits, ended_visits: endedVisits }) {
  const openVisits = ongoingVisits
    .filter(({ id }) => !endedVisits.some((visit) => visit.id === id))
    .map((visit) => ({ ...visit, end: null }));
  renderVisits($("#visits"), [...openVisits.reverse(), ...endedVisits], {
    referenceIsoDate: getTodayIsoDate(),
    showCameraName: cameras.length > 1,
    emptyText: "None since livefaces started.",
  });
}

/** Render `visits` in `list`. A start time includes its date only if that differs from `referenceIsoDate`. */
export function renderVisits(list, visits, { referenceIsoDate, showCameraName, emptyText }) {
  const updateRow = (row, visit) => {
    const startText = formatTime(visit.start, referenceIsoDate);
    const isOpen = visit.end === null;
    const timeText = isOpen ? `Here since ${startText}` : `${startText}, for ${formatDuration(visit.duration)}`;
    const caption = showCameraName ? `${timeText} · ${visit.camera}` : timeText;
    const correctButton = $(".correct-name", row);
    const imageUrl = visit.has_face && buildApiUrl(["visits", visit.id]);
    renderNameAndAvatar(row, visit.name, imageUrl);
    setText($(".muted", row), caption);
    setText(correctButton, visit.name ? "Correct…" : "Name…");
    renderGuessPrompt(row, ["visits", visit.id], visit.guess, imageUrl);
    correctButton.onclick = () => runUserAction(row, () => promptToCorrectVisit(visit, caption));
  };
  renderList(list, visits, {
    getKey: (visit) => visit.id,
    createRow: () => cloneTemplate("visit-template"),
    updateRow,
    emptyText,
  });
}

/** Resolve to a sentence that says whether naming the visit `visitId` would teach its face. */
export async function fetchTeachingNote(visitId) {
  const { can_teach: canTeach } = await sendRequest("GET", ["visits", visitId, "teaching"]);
  return canTeach ? "A name also teaches this face." : "No usable picture of this face is kept, so a name teaches nothing.";
}

async function promptToCorrectVisit({ id, name, has_face: hasFace }, caption) {
  const pathSegments = ["visits", id];
  const imageUrl = hasFace && buildApiUrl(pathSegments);
  const visitLabel = `${name ?? "Unknown"} · ${caption}`;
  const dialogOptions = {
    title: hasFace ? "Who is this?" : "Who was this?",
    note: `${visitLabel}\n${await fetchTeachingNote(id)}`,
    imageUrl,
    confirmLabel: ({ inputText }) => `This is ${inputText || "…"}`,
    extraButtons: {
      denyName: name && `Not ${name}`,
      clearName: name && "Leave Unknown",
      deleteVisit: "Delete visit…",
    },
  };
  const handlersByButton = {
    confirm: ({ inputText }) => submitChange(pathSegments, { name: inputText }),
    clearName: () => submitChange(pathSegments, { name: "Unknown" }, { confirmLabel: "Leave Unknown", isDestructive: true }),
    denyName: () => submitChange([...pathSegments, "deny"], { name }, { confirmLabel: `Not ${name}`, isDestructive: true }),
    async deleteVisit() {
      const confirmation = await showDialog({
        title: "Delete this visit for good?",
        note: visitLabel,
        imageUrl,
        confirmLabel: "Delete",
        isDestructive: true,
      });
      return confirmation && sendRequest("DELETE", pathSegments);
    },
  };
  return promptForName(dialogOptions, (result) => handlersByButton[result.buttonValue](result));
}
