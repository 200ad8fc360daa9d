// The live camera previews and the list of the faces in view.
import { buildApiUrl } from "./api.js";
import { $, $$, cloneTemplate, renderList, setText, sleep } from "./dom.js";

// All cameras share this interval, which caps the total cost of any number of previews at that of two.
const MIN_FRAME_REQUEST_INTERVAL_MS = 30;
const IDLE_POLL_INTERVAL_MS = 250;
const FRAME_TIMEOUT_MS = 10_000;
const MAX_DOWNSCALED_WIDTH_PIXELS = 640; // in a wider preview, the labels of a full-size frame are readable

export let cameras = [];

/** Return the text that a camera tile shows while it has no frame. */
function getPlaceholderText({ state, problem: errorMessage }) {
  const textByState = {
    live: "Waiting for the picture…",
    lost: errorMessage ? `No picture: ${errorMessage}. Trying again…` : "Connecting to the camera…",
    ended: "The video has ended. To play it again, restart livefaces serve.",
    offline: "No picture.",
  };
  return textByState[state];
}

/** Render the camera tiles and the connection state from `status`, which is nullish while the server is unreachable. */
export function renderCameras(status) {
  cameras = status?.cameras ?? cameras.map((camera) => ({ ...camera, state: "offline", faces: [] }));
  const isEnrolling = !$("#enrolment-overlay").hidden;
  const enrolmentCameras = isEnrolling ? cameras.filter(({ name }) => name === status?.enrolment.camera) : [];
  const tileOptions = {
    getKey: (camera) => camera.name,
    createRow: () => cloneTemplate("camera-template"),
    updateRow: renderCameraTile,
  };
  renderList($("#cameras"), cameras, tileOptions);
  renderList($("#enrolment-camera"), enrolmentCameras, tileOptions);
  const liveCameras = cameras.filter((camera) => camera.state === "live");
  const stateLabel = status ? getConnectionLabel(liveCameras) : "Offline";
  setText($("#connection-state"), stateLabel);
  $("#connection-state").dataset.state = stateLabel;
  renderCurrentFaces(liveCameras);
}

function renderCameraTile(tile, camera) {
  tile.isLive = camera.state === "live";
  if (!tile.isLive) $("img", tile).hidden = true;
  setText($("p", tile), getPlaceholderText(camera));
  setText($("bdi", tile), camera.name);
  setText($("span", tile), tile.isLive ? ` · ${Math.round(camera.fps)} fps` : "");
}

function getConnectionLabel(liveCameras) {
  const liveCount = liveCameras.length;
  if (liveCount) return liveCount === cameras.length ? "Live" : `${liveCount} of ${cameras.length} live`;
  if (cameras.every((camera) => camera.state === "ended")) return "Ended";
  return cameras.some((camera) => camera.problem) ? "Camera lost" : "Connecting";
}

function renderCurrentFaces(liveCameras) {
  const noFacesText = liveCameras.length < cameras.length ? "Nobody at the cameras that work." : "Nobody is in view.";
  const currentFaces = liveCameras.flatMap(({ name, faces }) => faces.map((face) => ({ ...face, camera: name })));
  renderList($("#current-faces"), currentFaces, {
    getKey: (face) => `${face.track} ${face.camera}`,
    createRow: (face) => Object.assign(document.createElement("li"), { dir: "auto", title: face.camera }),
    updateRow(chip, face) {
      setText(chip, (face.name ?? "Unknown") + (face.picture ? " (picture)" : ""));
      chip.classList.toggle("unknown", !face.name);
    },
    emptyText: liveCameras.length ? noFacesText : "There is no picture to tell from.",
  });
}

/** Poll the frames of the visible tiles forever, one request at a time: a browser allows six connections per host. */
export async function pollFrames() {
  for (;;) {
    const tileList = $("#enrolment-overlay").hidden ? $("#cameras") : $("#enrolment-camera");
    const visibleTiles = $$("li", tileList).filter((tile) => tile.isLive && tile.offsetParent && !document.hidden);
    const useLongPolling = visibleTiles.length === 1;
    for (const tile of visibleTiles) {
      const frameLoaded = loadNextFrame(tile, useLongPolling).catch(() => sleep(IDLE_POLL_INTERVAL_MS));
      await Promise.all([frameLoaded, sleep(MIN_FRAME_REQUEST_INTERVAL_MS)]);
    }
    if (!visibleTiles.length) await sleep(IDLE_POLL_INTERVAL_MS);
  }
}

async function loadNextFrame(tile, useLongPolling) {
  const query = { camera: tile.key, after: tile.frameIndex ?? -1, wait: Number(useLongPolling) };
  const image = $("img", tile);
  // The server draws the labels after scaling the frame to `width`, so they stay readable on a phone.
  const { clientWidth, clientHeight } = image.parentElement;
  const width = Math.round(Math.min(clientWidth, (clientHeight * image.naturalWidth) / image.naturalHeight || clientWidth));
  if (width <= MAX_DOWNSCALED_WIDTH_PIXELS) query.width = width;
  const response = await fetch(buildApiUrl(["frame"], query), { signal: AbortSignal.timeout(FRAME_TIMEOUT_MS) });
  if (response.status !== 200) return;
  const previousUrl = image.src;
  image.src = URL.createObjectURL(await response.blob());
  tile.frameIndex = response.headers.get("X-Frame");
  await image.decode().finally(() => URL.revokeObjectURL(previousUrl));
  image.hidden = !tile.isLive;
}
