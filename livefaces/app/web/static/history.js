// The History view: the visits of one day, as a timeline and a list.
import { sendRequest } from "./api.js";
import { $, cloneTemplate, renderList, renderOptions, setText } from "./dom.js";
import { compareNames, formatCount, formatFullDate } from "./format.js";
import { getQueryParameters, setQueryParameters, watchFilters } from "./url-state.js";
import { renderVisits } from "./visits.js";

const VISITS_PER_PAGE = 50;
const filterFields = $("#history-filters").elements;
let visitLimit = VISITS_PER_PAGE;
let latestRequestId = 0;
let displayedSummary = {};

export async function loadHistory() {
  if ($("#history-view").hidden) return;
  const requestId = ++latestRequestId;
  // Without `day` the server returns the current date, so the view advances at midnight.
  const query = { ...getQueryParameters("day", "person", "camera"), limit: visitLimit };
  const summary = await sendRequest("GET", ["history"], { query })
    .catch((error) => ({ error, visits: [], timeline: [] }));
  if (requestId !== latestRequestId) return; // a newer request has superseded this one
  renderDailySummary(summary, query);
}

function renderDailySummary(summary, { person = "", camera = "" }) {
  displayedSummary = summary;
  const { error, day, today, visits, timeline, total: visitCount, days_kept: retentionDays } = summary;
  if (!error) {
    if (document.activeElement !== filterFields.day) filterFields.day.value = day;
    renderOptions(filterFields.person, ["", ...summary.names.toSorted(compareNames), "Unknown", person], "Everyone");
    renderOptions(filterFields.camera, ["", ...summary.cameras, camera], "All cameras");
    filterFields.person.value = person;
    filterFields.camera.value = camera;
  }
  setText($("#history-title"), error ? "History" : `${formatFullDate(day)} · ${formatCount(visitCount, "visit")}`);
  $("#previous-day").ariaDisabled = !summary.earlier;
  $("#next-day").ariaDisabled = !summary.later && !(day < today);
  $("#show-more").hidden = !(visits.length < visitCount);
  setText($("#history-notice"), summary.notice ?? "");
  const compareRows = (first, second) => !first.name - !second.name || compareNames(first.name, second.name);
  renderList($("#timeline"), timeline.toSorted(compareRows), {
    getKey: ({ name }) => name,
    createRow: () => cloneTemplate("timeline-row-template"),
    updateRow: renderTimelineRow,
  });
  const isFiltered = person || camera;
  const retentionText = retentionDays === null ? "good" : formatCount(retentionDays ?? 0, "day");
  const noVisitsText = retentionDays === 0
    ? "No history is kept, as the setting history_days is 0."
    : `No ${isFiltered ? "such " : ""}visits on this day. Visits are kept for ${retentionText}.`;
  renderVisits($("#history-visits"), visits, {
    referenceIsoDate: day,
    showCameraName: summary.cameras?.length > 1,
    emptyText: error ? `The history could not be loaded. ${error.message}` : noVisitsText,
  });
}

function renderTimelineRow(row, { name, visits: visitCount, spans }) {
  row.classList.toggle("unknown", !name);
  setText($("bdi", row), name ?? "Unknown");
  $("svg", row).ariaLabel = formatCount(visitCount, "visit");
  const rectanglePaths = spans.map(([startMinute, endMinute]) => `M${startMinute} 0H${endMinute}V1H${startMinute}Z`);
  $("path", row).setAttribute("d", rectanglePaths.join(""));
}

function applyHistoryFilters(filters) {
  setQueryParameters(filters);
  visitLimit = VISITS_PER_PAGE;
  loadHistory();
}

watchFilters($("#history-filters"), applyHistoryFilters);
$("#previous-day").onclick = () => displayedSummary.earlier && applyHistoryFilters({ day: displayedSummary.earlier });
$("#next-day").onclick = () => applyHistoryFilters({ day: displayedSummary.later ?? "" });
$("#show-more").onclick = () => {
  visitLimit += VISITS_PER_PAGE;
  loadHistory();
};
