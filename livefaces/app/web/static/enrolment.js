// Guided enrolment from a camera. It is rendered from the polled status, so every tab shows the same state.
import { runUserAction, sendRequest } from "./api.js";
import { cameras } from "./cameras.js";
import { $, renderOptions, setText, showNotification } from "./dom.js";
import { enrolledPeople } from "./people.js";
import { CANCELLED_MESSAGE, askQuestion, checkNameForTypo } from "./questions.js";

const cameraSelect = $("#enrol-form select");
let displayedEnrolment = {};
let isCameraSelected = false;
let pendingEnrolment = JSON.parse(getLocalStorage().pendingEnrolment ?? "null"); // its result has not been shown yet
let openQuestion = null; // the `id` of the question that is being asked, and the `controller` that closes its dialog
let lastCommandTime = 0; // when the last request to start, confirm or cancel completed; Infinity while one is in flight

function getLocalStorage() {
  try {
    return localStorage;
  } catch {
    return {}; // the browser's settings block localStorage
  }
}

function setPendingEnrolment(enrolment) {
  pendingEnrolment = enrolment;
  getLocalStorage().pendingEnrolment = JSON.stringify(enrolment);
}

/** Render the enrolment in `status`, which was requested at `requestTime` and is nullish if the server is unreachable. */
export function renderEnrolmentStatus(status, requestTime) {
  if (requestTime <= lastCommandTime) return; // the status may predate that command
  if (status) showEnrolmentResult(status.last_enrolment);
  renderEnrolment(status?.enrolment ?? {});
}

function renderEnrolment(enrolment) {
  const { id, state, name, message, hint, advice, taken: sampleCount, wanted: targetCount } = enrolment;
  const panel = $("#enrolment-panel");
  const isActive = ["collecting", "saving", "confirm"].includes(state);
  if (!isActive && panel.contains(document.activeElement)) $("#camera-area").focus();
  $("#enrolment-overlay").hidden = !isActive;
  setText($("bdi", panel), name ?? "");
  setText($("strong", panel), state === "confirm" ? "Waiting for your answer" : (message ?? ""));
  setText($(".hint", panel), state === "collecting" ? `${sampleCount} of ${targetCount}${hint && `: ${hint}`}` : "");
  setText($(".advice", panel), advice ?? "");
  Object.assign($("progress", panel), { max: targetCount || 1, value: sampleCount ?? 0, hidden: state === "confirm" });
  if (isActive && pendingEnrolment?.id !== id) setPendingEnrolment({ id, name });
  displayedEnrolment = enrolment;
  renderQuestion(enrolment);
}

/** Ask the question of `enrolment`, and close the dialog of one that has expired or was answered in another tab. */
async function renderQuestion({ id, name, state, question }) {
  const questionId = state === "confirm" && !$("#live-view").hidden ? question?.id : undefined;
  if (questionId === openQuestion?.id) return;
  openQuestion?.controller.abort();
  openQuestion = questionId ? { id: questionId, controller: new AbortController() } : null;
  if (!openQuestion) return;
  const { signal } = openQuestion.controller;
  const keep = await askQuestion(question, name, { signal });
  if (signal.aborted) return;
  await runUserAction($("#enrolment-panel"), () =>
    keep ? sendCommand("POST", ["enrolment", "confirm"], { query: { id } }).then(() => null) : cancelEnrolment(id));
  if (openQuestion?.id === questionId) openQuestion = null; // the request failed, so the next status asks again
}

/** Show how the pending enrolment ended, once, even if the page was closed or the server restarted in between. */
function showEnrolmentResult(lastEnrolment) {
  if (!pendingEnrolment) return;
  if (lastEnrolment.id !== pendingEnrolment.id) {
    const message = `Enrolling ${pendingEnrolment.name} was interrupted.`;
    const notes = ["livefaces stopped, or the enrolment ended elsewhere. Recent changes, under People, lists what was saved."];
    showNotification({ message, notes, isError: true });
  } else if (["saved", "failed"].includes(lastEnrolment.state)) {
    showNotification({ ...lastEnrolment, isError: lastEnrolment.state === "failed", isPersistent: true });
  } else {
    return;
  }
  setPendingEnrolment(null);
}

/** Send a request that changes the enrolment, and render and resolve to the status in its response. */
async function sendCommand(...requestArguments) {
  lastCommandTime = Infinity;
  const enrolment = await sendRequest(...requestArguments).finally(() => (lastCommandTime = performance.now()));
  renderEnrolment(enrolment);
  return enrolment;
}

/** Cancel the enrolment `id`. If that is too late, resolve to its result, whose notes say so. */
async function cancelEnrolment(id) {
  const enrolment = await sendCommand("DELETE", ["enrolment"], { query: { id } });
  setPendingEnrolment(null);
  return enrolment.is_cancelled ? { message: CANCELLED_MESSAGE } : { ...enrolment, isError: enrolment.state === "failed" };
}

export function renderEnrolForm() {
  const firstLiveCamera = cameras.find((camera) => camera.state === "live");
  renderOptions(cameraSelect, cameras.map((camera) => camera.name));
  if (firstLiveCamera && !isCameraSelected) {
    cameraSelect.value = firstLiveCamera.name;
    isCameraSelected = true; // from now on only the user changes it, or the wrong person could be enrolled
  }
  const selectedCamera = cameras.find(({ name }) => name === cameraSelect.value);
  $("#enrol-camera-field").hidden = cameras.length < 2;
  $("#enrol-from-camera").disabled = !$("#enrolment-overlay").hidden || selectedCamera?.state !== "live";
  const enteredName = $("#enrol-name").value.trim().toLowerCase();
  const existingPerson = enrolledPeople.find(({ name }) => name.toLowerCase() === enteredName);
  const existingPersonHint = existingPerson && `This adds to ${existingPerson.name}, who is already enrolled.`;
  const cameraHint = getUnavailableCameraHint(selectedCamera, firstLiveCamera);
  setText($("#enrol-hint"), cameraHint ?? existingPersonHint ?? "Or drop photos, a video or a folder here.");
}

/** Return why `camera` cannot be used for enrolment and what to do instead, or null if no hint applies. */
function getUnavailableCameraHint(camera, fallbackCamera) {
  if (!camera || ["live", "offline"].includes(camera.state)) return null;
  const reason = camera.state === "ended" ? "The video has ended." : `There is no picture from ${camera.name}.`;
  const advice = camera.state === "ended" ? "Restart livefaces serve with a camera" : "Check the camera";
  return `${reason} ${fallbackCamera ? `Choose ${fallbackCamera.name}` : advice}, or use photos or a video.`;
}

cameraSelect.oninput = () => (isCameraSelected = true);
$("#enrol-form").oninput = renderEnrolForm;
$("#enrol-form").onsubmit = (event) => {
  event.preventDefault();
  runUserAction($("#enrol-form"), async () => {
    const query = { camera: cameraSelect.value };
    const name = await checkNameForTypo($("#enrol-name").value.trim());
    if (!name) return;
    await sendCommand("POST", ["enrolment"], { body: { name }, query });
    $("#enrol-name").value = ""; // prevents saving the next person under this name
    $("#camera-area").focus();
  });
};

$("#enrolment-cancel").onclick = ({ target }) => runUserAction(target, () => cancelEnrolment(displayedEnrolment.id));
