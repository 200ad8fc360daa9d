// Formatting of counts, dates, times and durations for display, and the order of names.

/** Return `count` followed by `noun`, which is pluralised unless `count` is 1. */
export const formatCount = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
export const formatFullDate = (isoDate) => new Date(`${isoDate}T12:00`).toLocaleDateString([], { dateStyle: "full" });
export const getTodayIsoDate = () => new Date().toLocaleDateString("sv"); // the Swedish locale uses ISO 8601 dates
/** Compare two names in the alphabetical order of the browser's locale, in which "bob" and "Émile" precede "Zoe". */
export const compareNames = new Intl.Collator([], { numeric: true }).compare;

export function formatDuration(seconds) {
  const minutes = Math.round(seconds / 60);
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return minutes < 90 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/**
 * Format `time`, which is an offset in seconds for a video file and an ISO timestamp for a live camera.
 * A timestamp stays in the server's time zone, and shows its date only if that differs from `referenceIsoDate`.
 */
export function formatTime(time, referenceIsoDate) {
  if (typeof time === "number") return `${Math.floor(time / 60)}:${String(Math.floor(time % 60)).padStart(2, "0")}`;
  const dateOptions = time.startsWith(referenceIsoDate) ? {} : { day: "numeric", month: "short" };
  const timeWithoutOffset = time.slice(0, 19);
  return new Date(timeWithoutOffset).toLocaleString([], { ...dateOptions, hour: "numeric", minute: "2-digit" });
}
