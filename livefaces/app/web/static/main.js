// The entry point: it switches between the views and runs the polling loops that update them.
import { sendRequest } from "./api.js";
import { loadAttendance } from "./attendance.js";
import { pollFrames, renderCameras } from "./cameras.js";
import { loadChanges } from "./changes.js";
import { $, $$, setText, sleep } from "./dom.js";
import { renderEnrolForm, renderEnrolmentStatus } from "./enrolment.js";
import { loadHistory } from "./history.js";
import { loadPeople } from "./people.js";
import { loadReview } from "./review.js";
import { renderRecentVisits, renderRetentionNote, renderVisitors } from "./visits.js";

const STATUS_POLL_INTERVAL_MS = 300;
const STATUS_TIMEOUT_MS = 5000; // without a timeout, the last frame of a hung server would appear to be live
const RETRY_DELAY_MS = 2000;
const VIEW_POLL_INTERVAL_MS = 5000;

// Each of these loads only while its view is visible.
const loadActiveView = () => Promise.all([loadHistory(), loadAttendance(), loadReview(), loadChanges()]);
let galleryVersion;
let serverRunId;

async function pollStatus() {
  for (;;) {
    let errorMessage = "";
    const requestTime = performance.now();
    const status = await sendRequest("GET", ["status"], { timeoutMs: STATUS_TIMEOUT_MS }).catch((error) => {
      errorMessage = error.message;
    });
    serverRunId ??= status?.run;
    // A restarted server reuses visitor ids, so a stale card could assign its name to a different visitor.
    if (status && status.run !== serverRunId) return location.reload();
    setText($("#connection-error"), errorMessage);
    renderEnrolmentStatus(status, requestTime);
    if (status) renderRetentionNote(status);
    renderCameras(status);
    renderEnrolForm();
    renderVisitors(status?.visitors ?? []);
    renderRecentVisits(status ?? { ongoing_visits: [], ended_visits: [] });
    if (!status) {
      for (const list of $$("#visitors, #visits")) setText(list.nextElementSibling, "Not known just now.");
    }
    galleryVersion = status?.gallery_version;
    await sleep(STATUS_POLL_INTERVAL_MS);
  }
}

/** Reload the people and the active view whenever `galleryVersion` changes, and retry after a failure. */
async function watchGalleryVersion() {
  let loadedVersion = null;
  for (;;) {
    const currentVersion = galleryVersion;
    if (currentVersion !== loadedVersion) {
      if (await loadPeople()) {
        loadedVersion = currentVersion;
      } else {
        await sleep(RETRY_DELAY_MS);
        loadedVersion = null;
      }
      loadActiveView();
    }
    await sleep(STATUS_POLL_INTERVAL_MS);
  }
}

async function pollActiveView() {
  for (;;) {
    if (!document.hidden) await loadActiveView();
    await sleep(VIEW_POLL_INTERVAL_MS);
  }
}

function showActiveView() {
  const views = $$("main");
  const activeView = views.find(({ id }) => `#${id}` === `${location.hash}-view`) ?? views[0];
  for (const view of views) view.hidden = view !== activeView;
  const activeHash = activeView.dataset.parentView ?? `#${activeView.id.replace("-view", "")}`;
  for (const link of $$("nav a")) link.ariaCurrent = link.hash === activeHash ? "page" : null;
}

function reloadData() {
  if (location.hash === "#people") loadPeople();
  loadActiveView();
}

/** Cancel the second click of a double click on a button, because it would hit whatever the first click opened. */
function suppressDoubleClick(event) {
  if (event.detail < 2 || !event.target.closest("button:not(.allows-double-click)")) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("click", suppressDoubleClick, { capture: true });
addEventListener("useraction", reloadData);
addEventListener("hashchange", () => {
  showActiveView();
  reloadData();
});

showActiveView();
pollStatus();
pollFrames();
watchGalleryVersion();
pollActiveView();
