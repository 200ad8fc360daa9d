// DOM helpers. Text is only ever inserted through textContent, so it is never parsed as HTML.
import { formatCount } from "./format.js";

const SUCCESS_NOTIFICATION_DURATION_MS = 6000;
const UNDOABLE_NOTIFICATION_DURATION_MS = 20_000;

export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
export const cloneTemplate = (templateId) => $(`template#${templateId}`).content.firstElementChild.cloneNode(true);
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Set the text of `element` only if it differs from `text`, because screen readers announce every write. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Show `url` in the element `image`, or hide the element if `url` is falsy. */
export function setImageSource(image, url) {
  image.hidden = !url;
  if (url && image.getAttribute("src") !== url) image.src = url;
}

/** Show `name` and its avatar in `row`. Without `imageUrl`, the avatar is the first character of `name`. */
export function renderNameAndAvatar(row, name, imageUrl) {
  row.classList.toggle("unknown", !name);
  setText($("bdi", row), name ?? "Unknown");
  setImageSource($(".avatar img", row), imageUrl);
  $(".avatar", row).dataset.initial = imageUrl ? "" : [...(name ?? "?")][0];
}

/**
 * Reconcile the children of `list` with `items` by key. Existing rows are reused, which preserves focus and input.
 * `emptyText` goes in the element after `list`, which the style sheet shows only while `list` is empty.
 */
export function renderList(list, items, { getKey, createRow, updateRow, emptyText }) {
  const rowsByKey = new Map([...list.children].map((row) => [row.key, row]));
  const itemKeys = new Set(items.map(getKey));
  for (const [rowKey, row] of rowsByKey) {
    if (itemKeys.has(rowKey)) continue;
    if (row.contains(document.activeElement)) Object.assign(list.parentElement, { tabIndex: -1 }).focus();
    row.remove();
  }
  items.forEach((item, index) => {
    const row = rowsByKey.get(getKey(item)) ?? Object.assign(createRow(item), { key: getKey(item) });
    if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
    updateRow?.(row, item);
  });
  if (emptyText) setText(list.nextElementSibling, emptyText);
}

/** Fill `select` with one option for each distinct value in `values`. The empty value is shown as `emptyLabel`. */
export function renderOptions(select, values, emptyLabel) {
  const createRow = (value) => new Option(value || emptyLabel, value);
  renderList(select, [...new Set(values)], { getKey: (value) => value, createRow });
}

/**
 * Show a notification, with an Undo button if it has a `change_id`.
 * A success without `notes` closes after a timeout unless `isPersistent`; others stay open.
 */
export function showNotification(outcome) {
  const { message, notes = [], skipped = [], is_partial: isPartial, change_id: changeId, isError, isPersistent } = outcome;
  const notification = $("#notification");
  const nonErrorKind = isPartial || skipped.length ? "partial" : "success";
  notification.hidden = false;
  notification.dataset.kind = isError ? "error" : nonErrorKind;
  $("[role=alert]", notification).textContent = message;
  $("div > .muted", notification).textContent = notes.join("\n");
  Object.assign($("details", notification), { hidden: !skipped.length, open: !isError && skipped.length <= 3 });
  $("summary", notification).textContent = `${formatCount(skipped.length, "file")} not used`;
  $("details p", notification).textContent = skipped.join("\n");
  Object.assign($("#undo-change"), { hidden: !changeId, value: changeId ?? "" });
  clearTimeout(notification.closeTimer);
  const shouldAutoClose = notification.dataset.kind === "success" && !notes.length && !isPersistent && !document.hidden;
  if (shouldAutoClose) {
    const durationMs = changeId ? UNDOABLE_NOTIFICATION_DURATION_MS : SUCCESS_NOTIFICATION_DURATION_MS;
    notification.closeTimer = setTimeout(() => (notification.hidden = true), durationMs);
  }
}

$("#close-notification").onclick = () => ($("#notification").hidden = true);
