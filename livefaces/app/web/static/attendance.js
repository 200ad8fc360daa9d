// The Attendance view: who was present on each day, as a card for each day or as a grid of people by days.
import { buildApiUrl, sendRequest } from "./api.js";
import { $, $$, cloneTemplate, renderList, renderOptions, setText } from "./dom.js";
import { compareNames, formatCount, formatDuration, formatFullDate } from "./format.js";
import { buildPageUrl, getQueryParameters, setQueryParameters, watchFilters } from "./url-state.js";

const NO_ROWS_TEXT = "Nothing to show. A day is listed only if a camera ran.";
const STATUS_LABELS = { absent: "Absent", unconfirmed: "Unconfirmed" };
const filterFields = $("#attendance-filters").elements;
let latestRequestId = 0;

export async function loadAttendance() {
  if ($("#attendance-view").hidden) return;
  const requestId = ++latestRequestId;
  const { attendee = "", layout = "", ...dateRange } = getQueryParameters("since", "until", "attendee", "layout");
  const query = { ...dateRange, person: attendee };
  const report = await sendRequest("GET", ["attendance"], { query })
    .catch((error) => ({ ...dateRange, error, lines: [], days: [], names: [] }));
  if (requestId !== latestRequestId) return; // a newer request has superseded this one
  for (const field of [filterFields.since, filterFields.until]) {
    if (document.activeElement !== field) field.value = report[field.name] ?? field.value;
  }
  renderOptions(filterFields.attendee, ["", ...report.names.toSorted(compareNames), attendee], "Everyone");
  filterFields.attendee.value = attendee;
  filterFields.layout.value = layout;
  const isGrid = layout === "grid" && report.days.length > 0;
  const csvUrl = buildApiUrl(["attendance.csv"], layout === "grid" ? { ...query, grid: 1 } : query);
  Object.assign($("#download-csv"), { href: csvUrl, hidden: Boolean(report.error) });
  setText($("#attendance-notice"), report.notice ?? "");
  $("#attendance-grid").hidden = !isGrid;
  $("#attendance-days").parentElement.hidden = isGrid;
  if (isGrid) return renderGrid(report);
  const recordsByDate = Map.groupBy(report.lines, (record) => record.date);
  renderList($("#attendance-days"), report.days.toReversed(), {
    getKey: ({ date }) => date,
    createRow: () => cloneTemplate("attendance-day-template"),
    updateRow: (card, day) => renderAttendanceDay(card, day, recordsByDate.get(day.date) ?? []),
    emptyText: report.error ? `The sheet could not be loaded. ${report.error.message}` : NO_ROWS_TEXT,
  });
}

function renderAttendanceDay(card, { date, camera_seconds: cameraSeconds, review_count: reviewCount }, records) {
  const personRecords = records.filter(({ status }) => status !== "unresolved");
  setText($("h2", card), formatFullDate(date));
  const cameraText = cameraSeconds === null ? "Camera time was not recorded." : `Cameras ran for ${formatDuration(cameraSeconds)}.`;
  setText($(".camera-time", card), cameraText + (records.length ? "" : " Nobody is listed."));
  renderList($("tbody", card), personRecords.toSorted((first, second) => compareNames(first.name, second.name)), {
    getKey: ({ name }) => name,
    createRow: () => cloneTemplate("attendance-row-template"),
    updateRow: renderAttendanceRow,
  });
  $(".unresolved", card).hidden = !reviewCount;
  const hasUnconfirmed = records.some(({ status }) => status === "unconfirmed");
  const reason = hasUnconfirmed ? " may be of someone who is unconfirmed." : " to review.";
  setText($(".unresolved span", card), formatCount(reviewCount, "Unknown visit") + reason);
  $(".review-link", card).href = buildPageUrl({ review: date }, "review");
  $(".history-link", card).href = buildPageUrl({ day: date, person: "Unknown", camera: "" }, "history");
}

function renderAttendanceRow(row, record) {
  const { name, status, first_seen: firstSeen, last_seen: lastSeen, seconds_present: secondsPresent } = record;
  const cellTexts = status === "present" ? [firstSeen, lastSeen, formatDuration(secondsPresent)] : [STATUS_LABELS[status]];
  row.className = status;
  setText($("bdi", row), name);
  for (const [columnIndex, cell] of $$("td", row).entries()) {
    setText(cell, cellTexts[columnIndex] ?? "");
    Object.assign(cell, { hidden: columnIndex >= cellTexts.length, colSpan: 3 / cellTexts.length });
  }
}

function renderGrid({ grid: { columns, rows }, days }) {
  const renderRows = (section, textRows, getCellTag) =>
    renderList(section, [...textRows.entries()], {
      getKey: ([rowIndex]) => rowIndex,
      createRow: () => document.createElement("tr"),
      updateRow: (row, [, texts]) =>
        renderList(row, [...texts.entries()], {
          getKey: ([columnIndex]) => columnIndex,
          createRow: ([columnIndex]) => document.createElement(getCellTag(columnIndex)),
          updateRow(cell, [, text]) {
            setText(cell, text);
            cell.className = Object.hasOwn(STATUS_LABELS, text) ? text : "";
          },
        }),
    });
  renderRows($("#attendance-grid thead"), [columns], () => "th");
  renderRows($("#attendance-grid tbody"), rows, (columnIndex) => (columnIndex ? "td" : "th"));
  renderList($("#grid-review-links"), days.filter((day) => day.review_count), {
    getKey: ({ date }) => date,
    createRow: () => Object.assign(document.createElement("a"), { className: "button" }),
    updateRow(link, { date }) {
      setText(link, `Review ${date}`);
      link.href = buildPageUrl({ review: date }, "review");
    },
  });
}

watchFilters($("#attendance-filters"), (filters) => {
  setQueryParameters(filters);
  loadAttendance();
});
