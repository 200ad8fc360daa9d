// The Review view: it shows a day's Unknown visits one at a time, and each gets a name or is marked as a visitor's.
import { buildApiUrl, runUserAction, sendRequest } from "./api.js";
import { undoChange } from "./changes.js";
import { $, $$, renderList, setImageSource, setText } from "./dom.js";
import { formatCount, formatDuration, formatFullDate, formatTime, getTodayIsoDate } from "./format.js";
import { renderGuessPrompt } from "./guess.js";
import { enrolledPeople } from "./people.js";
import { submitChange } from "./questions.js";
import { getQueryParameters } from "./url-state.js";
import { fetchTeachingNote } from "./visits.js";

const MAX_NAME_BUTTONS = 12; // with more people, the name field's suggestions are quicker to search
const view = $("#review-view");
const form = $("#review-form");
const nameInput = $("#review-name");

let report = { visits: [] };
let currentVisitId; // a reload keeps this visit on screen, so an answer cannot reach one that the user has not seen
let displayedVisitId;
let currentIndex = 0;
let isReportStale = false; // true between a change and the reload that follows it
let latestRequestId = 0;
let undoStack = []; // the { changeId, visitId } of each answer, oldest first

export async function loadReview() {
  if (view.hidden) return;
  const requestId = ++latestRequestId;
  const { review: day } = getQueryParameters("review");
  const response = await sendRequest("GET", ["review"], { query: day && { day } }).catch((error) => ({ error, visits: [] }));
  if (requestId !== latestRequestId) return; // a newer request has superseded this one
  report = { ...response, day: day ?? getTodayIsoDate() };
  isReportStale = false;
  const index = report.visits.findIndex(({ id }) => id === currentVisitId);
  selectVisit(index < 0 ? currentIndex : index);
}

/** Show the visit at `index`. Past the last visit, the skipped ones come round again. */
function selectVisit(index) {
  const { visits, day, error } = report;
  currentIndex = index < visits.length ? index : 0;
  const visit = visits[currentIndex];
  currentVisitId = visit?.id;
  setText($("h2", view), error ? "Review" : `Review · ${formatFullDate(day)}`);
  const progressText = visit
    ? `${formatCount(visits.length, "visit")} to review. This is number ${currentIndex + 1}.`
    : "Nothing is left to review on this day.";
  setText($("#review-progress"), error ? `The visits could not be loaded. ${error.message}` : progressText);
  setText($("#review-picture-note"), visits.every(({ has_face: hasFace }) => hasFace) ? "" : getPictureNote());
  $("#review-undo").disabled = !undoStack.length;
  $("#review-skip").disabled = visits.length < 2;
  form.hidden = !visit;
  if (visit) renderVisit(visit);
  displayedVisitId = currentVisitId;
}

function getPictureNote() {
  return report.picture_days
    ? `Pictures are kept for ${formatCount(report.picture_days, "day")}, and some of these visits have none. Go by their time and camera.`
    : "Pictures are not saved, so go by the time and camera where a visit has none. To save them from now on, set picture_days: 7 in config.yaml and restart livefaces.";
}

function renderVisit({ id, start, duration, camera, guess, has_face: hasFace, is_motionless: isMotionless }) {
  const imageUrl = hasFace && buildApiUrl(["visits", id]);
  // A browser shows the previous face until the next one has loaded, unless its source is removed.
  if (id !== displayedVisitId) for (const image of $$("img", form)) image.removeAttribute("src");
  renderGuessPrompt(form, ["visits", id], guess, imageUrl);
  setImageSource($("#review-face"), $(".guess", form).hidden && imageUrl);
  setText($("#review-caption"), `${formatTime(start, report.day)}, for ${formatDuration(duration)} · ${camera}`);
  $("#review-motionless").hidden = !isMotionless;
  renderList($("#review-names"), enrolledPeople.length > MAX_NAME_BUTTONS ? [] : enrolledPeople, {
    getKey: ({ name }) => name,
    createRow: ({ name }) =>
      Object.assign(document.createElement("button"), { type: "button", textContent: name, onclick: () => assignName(name) }),
  });
  if (id === displayedVisitId) return;
  nameInput.value = "";
  if (matchMedia("(pointer: fine)").matches) nameInput.focus(); // an on-screen keyboard would cover the face
  setText($("#review-teaching"), "");
  if (hasFace) renderTeachingNote(id);
}

async function renderTeachingNote(visitId) {
  const note = await fetchTeachingNote(visitId).catch(() => "");
  if (visitId === currentVisitId) setText($("#review-teaching"), note);
}

function runReviewAction(action) {
  if (!isReportStale) runUserAction(form, action);
}

function assignName(name) {
  runReviewAction(async () => {
    const outcome = await submitChange(["visits", currentVisitId], { name });
    // The view already says once that pictures are not kept.
    return { ...outcome, notes: outcome.notes?.filter((note) => !note.includes("picture_days")) };
  });
}

const markVisitor = () => currentVisitId && runReviewAction(() => submitChange(["visits", currentVisitId, "visitor"]));
const undoLastAnswer = () => undoStack.length && runReviewAction(() => undoChange(undoStack.at(-1).changeId));

function skipVisits(offset) {
  const visitCount = report.visits.length;
  if (visitCount && !form.ariaBusy && !isReportStale) selectVisit((currentIndex + offset + visitCount) % visitCount);
}

/** Keep `undoStack` in step with the `outcome` of an action, which may come from the notification's Undo button. */
function recordOutcome({ detail: outcome }) {
  if (view.hidden || !(outcome?.change_id || outcome?.undoneChangeId)) return;
  isReportStale = true;
  if (outcome.change_id) undoStack.push({ changeId: outcome.change_id, visitId: currentVisitId });
  currentVisitId = undoStack.find(({ changeId }) => changeId === outcome.undoneChangeId)?.visitId ?? currentVisitId;
  undoStack = undoStack.filter(({ changeId }) => changeId !== outcome.undoneChangeId);
}

/** Run a keyboard shortcut. None is a plain letter or applies while a name is being typed, as that could mislabel. */
function handleShortcut(event) {
  if (view.hidden || $("dialog[open]") || nameInput.value) return;
  const modifier = ((event.ctrlKey || event.metaKey) && "Control+") || (event.shiftKey && "Shift+") || "";
  const action = {
    "Shift+Enter": markVisitor,
    "Control+z": undoLastAnswer,
    ArrowRight: () => skipVisits(1),
    ArrowLeft: () => skipVisits(-1),
  }[modifier + event.key];
  if (!action || event.altKey) return;
  event.preventDefault();
  if (!event.repeat) action();
}

form.onsubmit = (event) => {
  event.preventDefault();
  assignName(nameInput.value.trim());
};
$("#review-visitor").onclick = markVisitor;
$("#review-skip").onclick = () => skipVisits(1);
$("#review-undo").onclick = undoLastAnswer;
addEventListener("keydown", handleShortcut);
addEventListener("useraction", recordOutcome);
