// Uploads of photos and videos from a file picker or by drag and drop. Each drop zone handles only its own files.
import { runUserAction, sendRequest } from "./api.js";
import { promptForName } from "./dialogs.js";
import { $, $$, cloneTemplate, setImageSource, setText, showNotification } from "./dom.js";
import { formatCount } from "./format.js";
import { resolveQuestions } from "./questions.js";

const MULTIPART_OVERHEAD_BYTES = 1000; // an upper bound for the boundary and headers of one file
const MAX_OVERLAY_LABELS = 6; // more would cover the faces of a group photo

/** Post `files` as a multipart form to `pathSegments`, and show `statusText` with the progress, fixed on screen. */
async function uploadFiles(statusText, pathSegments, files, query) {
  const maxBytes = Number(document.body.dataset.maxUploadBytes);
  const requestBytes = files.reduce((sum, file) => sum + file.size + MULTIPART_OVERHEAD_BYTES, 0);
  if (requestBytes > maxBytes) {
    const maxMegabytes = maxBytes / 2 ** 20;
    throw new Error(`That is more than the limit of ${maxMegabytes} MB at a time. Choose fewer photos, or a shorter video.`);
  }
  const body = new FormData();
  for (const file of files) {
    await file.slice(0, 1).text().catch(() => Promise.reject(new Error(`${file.name} cannot be read.`)));
    body.append("photo", file, file.name);
  }
  const progressRow = $("#uploads").appendChild(cloneTemplate("upload-template"));
  const progressBar = $("progress", progressRow);
  setText($("span", progressRow), statusText);
  const onProgress = ({ loaded, total }) => {
    if (loaded < total) progressBar.value = loaded / total;
    else progressBar.removeAttribute("value"); // makes the bar indeterminate while the server processes the files
  };
  return sendRequest("POST", pathSegments, { body, query, onProgress }).finally(() => progressRow.remove());
}

/** Enrol the faces in `files` as `name`. If `name` is empty, prompt for one. */
export function enrolFiles(files, name) {
  const uploadForPerson = async (personName) => {
    const statusText = `Looking for ${personName} in ${formatCount(files.length, "file")}…`;
    return resolveQuestions(await uploadFiles(statusText, ["people", personName], files));
  };
  if (name) return uploadForPerson(name);
  const singleFileLabel = files[0].type.startsWith("video/") ? "this video" : "this photo";
  const title = `Who is in ${files.length === 1 ? singleFileLabel : `these ${files.length} files`}?`;
  return promptForName({ title, confirmLabel: "Enrol" }, ({ inputText }) => uploadForPerson(inputText));
}

async function enrolFromForm(form, files) {
  const nameInput = $("[list]", form);
  const name = nameInput.value.trim();
  const outcome = await enrolFiles(files, name);
  if (nameInput.value.trim() === name) nameInput.value = ""; // prevents saving the next files under this name
  return outcome;
}

async function identifyPhoto(files) {
  const image = $("#identify img");
  setText($("#identify-result"), "");
  setImageSource(image, null);
  URL.revokeObjectURL(image.src);
  $("#identify-labels").replaceChildren();
  const response = await uploadFiles("Looking for faces…", ["identify"], files, { picture: 1 });
  const { faces, picture: jpegBase64, size } = response;
  const jpegBytes = Uint8Array.from(atob(jpegBase64), (character) => character.charCodeAt());
  setImageSource(image, URL.createObjectURL(new Blob([jpegBytes], { type: "image/jpeg" })));
  image.parentElement.href = image.src;
  if (faces.length <= MAX_OVERLAY_LABELS) $("#identify-labels").append(...faces.map((face) => createFaceLabel(face, size)));
  // Each name gets a <bdi> element, so that right-to-left names keep the left-to-right order of their faces.
  const createNameElement = ({ name }) =>
    Object.assign(document.createElement("bdi"), { textContent: name ?? "Unknown" });
  const facesLeftToRight = faces.toSorted((first, second) => first.box[0] - second.box[0]);
  const nameNodes = facesLeftToRight.flatMap((face) => [", ", createNameElement(face)]).slice(1);
  $("#identify-result").append(createNameElement(files[0]), ": ", ...(nameNodes.length ? nameNodes : ["no face found"]));
}

/** Return a text label that covers the one drawn in the photo, which shrinks with the photo until it is unreadable. */
function createFaceLabel({ name, box: [left, top] }, [width, height]) {
  const label = Object.assign(document.createElement("bdi"), { textContent: name ?? "Unknown" });
  label.classList.toggle("unknown", !name);
  label.style.setProperty("--left", `${(100 * left) / width}%`);
  label.style.setProperty("--top", `${(100 * top) / height}%`);
  return label;
}

/** Resolve to the files of a dropped `entry`: the file itself, or all non-hidden files under the directory. */
async function collectFiles(entry) {
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader();
  const files = [];
  const readNextBatch = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  for (let batch = await readNextBatch(); batch.length; batch = await readNextBatch()) {
    for (const childEntry of batch) {
      if (!childEntry.name.startsWith(".")) files.push(...(await collectFiles(childEntry)));
    }
  }
  return files;
}

/** Call `onFiles` with the files that are dropped on `dropZone` or chosen with its file picker. */
export function registerDropZone(dropZone, onFiles) {
  const fileInput = $("[type=file]", dropZone);
  // Each item of `pendingFiles` is a file, or a promise of the files in a directory.
  const handleFiles = (pendingFiles) => {
    if (dropZone.ariaBusy) return showNotification({ message: "Wait until the last photos are done.", isError: true });
    runUserAction(dropZone, async () => {
      const files = (await Promise.all(pendingFiles)).flat();
      if (!files.length) throw new Error("There is no photo in that.");
      return onFiles(files);
    });
  };
  for (const button of $$(".file-picker", dropZone)) button.onclick = () => fileInput.click();
  fileInput.onchange = () => {
    if (fileInput.files.length) handleFiles([...fileInput.files]);
    fileInput.value = ""; // otherwise choosing the same file again would fire no change event
  };
  dropZone.ondrop = ({ dataTransfer }) => {
    const items = [...dataTransfer.items].filter((item) => item.kind === "file");
    const isDirectory = (item) => item.webkitGetAsEntry()?.isDirectory;
    handleFiles(items.map((item) => (isDirectory(item) ? collectFiles(item.webkitGetAsEntry()) : item.getAsFile())));
  };
}

/** Highlight the drop zone under dragged files, and show an error for a drop outside every drop zone. */
function handleDragEvent(event) {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault(); // otherwise the browser would navigate to the dropped file
  const targetZone = event.target.closest?.(".drop-zone");
  for (const dropZone of $$(".drop-zone")) {
    dropZone.classList.toggle("drag-over", event.type === "dragover" && dropZone === targetZone);
  }
  if (event.type === "drop" && !targetZone) {
    const zoneNames = $("#people-view").hidden ? "“Enrol someone” or “Who is in a photo?”" : "“Add someone” or a person";
    showNotification({ message: `Nothing was saved. Drop photos on ${zoneNames}.`, isError: true });
  }
}

for (const form of $$("form.drop-zone")) registerDropZone(form, (files) => enrolFromForm(form, files));
registerDropZone($("#identify"), identifyPhoto);
$("#add-person").onsubmit = (event) => {
  event.preventDefault();
  $("#add-person-files").click();
};
for (const eventType of ["dragover", "dragleave", "drop"]) addEventListener(eventType, handleDragEvent);
