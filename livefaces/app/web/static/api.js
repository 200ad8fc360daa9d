// The client for the livefaces HTTP API.
import { $, showNotification } from "./dom.js";

const token = new URLSearchParams(location.search).get("token");
const UNREACHABLE_MESSAGE = "livefaces does not answer. Is it still running?";
// Messages for responses that have no JSON error, by HTTP status. Status 0 is a network error or a timeout.
const FALLBACK_ERROR_MESSAGES = {
  0: UNREACHABLE_MESSAGE,
  413: "That is more than the proxy in front of livefaces allows. In nginx, raise client_max_body_size.",
  502: UNREACHABLE_MESSAGE,
  504: "livefaces took longer than the proxy in front of it waits. It may still finish.",
};

/** Return the relative API URL for `pathSegments`, with the access token and `query` as its query string. */
export function buildApiUrl(pathSegments, query = {}) {
  const [resource, person, ...remainingSegments] = pathSegments;
  // A person's name goes in the query, because browsers and proxies treat ".." or "AC/DC" as path syntax.
  const hasPersonName = resource === "people" && pathSegments.length > 1;
  const safeSegments = hasPersonName ? [resource, "-", ...remainingSegments] : pathSegments;
  const personQuery = hasPersonName ? { person } : {};
  const path = safeSegments.map(encodeURIComponent).join("/");
  return `api/${path}?${new URLSearchParams({ token, ...personQuery, ...query })}`;
}

function getErrorMessage({ status, statusText, response }) {
  if (status === 401) return "This link’s token has been replaced. Open the link that livefaces printed last.";
  const serverMessage = response?.error?.replace(/^[a-z](?=[a-z]* )/, (firstLetter) => firstLetter.toUpperCase());
  return serverMessage ?? FALLBACK_ERROR_MESSAGES[status] ?? `Error ${status} ${statusText}`;
}

/**
 * Send an API request and resolve to its JSON response, which holds a `question` if the status is 409.
 * It uses XMLHttpRequest because fetch does not report upload progress.
 */
export function sendRequest(method, pathSegments, { body, query, timeoutMs = 0, onProgress = null } = {}) {
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json", timeout: timeoutMs });
    request.upload.onprogress = onProgress;
    request.onloadend = () => {
      const { status, response } = request;
      if (response && (status === 200 || status === 409)) return resolve(response);
      reject(Object.assign(new Error(getErrorMessage(request)), { status, skipped: response?.skipped }));
    };
    request.open(method, buildApiUrl(pathSegments, query));
    request.setRequestHeader("Livefaces-Site", "same-origin");
    request.send(body instanceof FormData ? body : JSON.stringify(body));
  });
}

/**
 * Run `action` while `element` is marked busy, and show its message or error as a notification.
 * Resolve to the result of `action`, or to null if it failed or `element` was already busy.
 * Afterwards, a "useraction" event with that result as its `detail` makes the views reload their data.
 */
export async function runUserAction(element, action) {
  if (element.ariaBusy) return null;
  element.ariaBusy = "true";
  $("#notification").hidden = true;
  let result = null;
  try {
    result = await action();
    if (result?.message) showNotification(result);
  } catch ({ message, skipped }) {
    showNotification({ message, skipped: skipped?.length > 1 ? skipped : [], isError: true });
  }
  element.ariaBusy = null;
  dispatchEvent(new CustomEvent("useraction", { detail: result }));
  return result;
}
