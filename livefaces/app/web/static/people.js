// The People view: the enrolled people, their samples and the known strangers.
import { buildApiUrl, runUserAction, sendRequest } from "./api.js";
import { promptForName, showDialog } from "./dialogs.js";
import { $, $$, cloneTemplate, renderList, renderNameAndAvatar, renderOptions, setText } from "./dom.js";
import { compareNames, formatCount } from "./format.js";
import { resolveQuestions } from "./questions.js";
import { enrolFiles, registerDropZone } from "./uploads.js";

export let enrolledPeople = [];
let loadQueue = Promise.resolve();

/** Reload the view and resolve to whether that succeeded. Loads are queued, so an old list never replaces a new one. */
export function loadPeople() {
  loadQueue = loadQueue.then(async () => {
    try {
      const requests = [sendRequest("GET", ["people"]), sendRequest("GET", ["strangers"])];
      const [people, strangers] = await Promise.all(requests);
      renderPeople(people.toSorted((first, second) => compareNames(first.name, second.name)), strangers);
      return true;
    } catch (error) {
      for (const placeholder of $$(":is(#people-list, #strangers) + .empty-state")) {
        setText(placeholder, `The list could not be loaded. ${error.message}`);
      }
      return false;
    }
  });
  return loadQueue;
}

/** Return the URL of a valid sample of the enrolled person `name`, or undefined if there is none. */
export function getPortraitUrl(name) {
  const sample = enrolledPeople.find((person) => person.name === name)?.samples.find(({ problem }) => !problem);
  return sample && buildApiUrl(["people", name, sample.id]);
}

function renderPeople(people, strangers) {
  enrolledPeople = people;
  renderOptions($("#enrolled-names"), people.map(({ name }) => name));
  renderList($("#people-list"), people, {
    getKey: ({ name }) => name,
    createRow: createPersonRow,
    updateRow: renderPersonRow,
    emptyText: "Nobody is enrolled yet, so everyone is Unknown.",
  });
  renderList($("#strangers"), strangers, {
    getKey: ({ id }) => id,
    createRow: ({ id }) => createDeletableThumbnail(["strangers", id], "this known stranger"),
    emptyText: "None. When a visit has the wrong name, “Correct…” can save its face here, so that it stays Unknown.",
  });
}

function renderPersonRow(row, { name, samples }) {
  const warningCount = samples.filter((sample) => sample.problem).length;
  const warningSuffix = warningCount ? `, ${warningCount} to check` : "";
  setText($("summary .muted", row), formatCount(samples.length, "sample") + warningSuffix);
  renderNameAndAvatar(row, name, getPortraitUrl(name));
  const details = $("details", row);
  const renderSamples = () => {
    // Samples with a warning are sorted first.
    const visibleSamples = details.open ? samples.toSorted((first, second) => !first.problem - !second.problem) : [];
    renderList($("ul", row), visibleSamples, {
      getKey: ({ id }) => id,
      createRow: ({ id }) => createDeletableThumbnail(["people", name, id], `this sample of ${name}`),
      updateRow: (thumbnail, sample) => setText($("small", thumbnail), sample.problem ?? ""),
    });
  };
  details.ontoggle = renderSamples;
  renderSamples();
}

function createPersonRow({ name }) {
  const row = cloneTemplate("person-template");
  registerDropZone(row, (files) => enrolFiles(files, name));
  $(".rename", row).onclick = async () => {
    const outcome = await runUserAction(row, () => promptToRenamePerson(name));
    await loadPeople();
    const renamedRow = [...$("#people-list").children].find((personRow) => personRow.key === outcome?.name);
    if (renamedRow) $("summary", renamedRow).focus();
  };
  $(".delete", row).onclick = () =>
    runUserAction(row, async () => {
      const response = await sendRequest("DELETE", ["people", name]);
      return resolveQuestions(response, { confirmLabel: `Delete ${name}`, isDestructive: true });
    });
  return row;
}

function promptToRenamePerson(name) {
  const dialogOptions = {
    title: `A new name for ${name}`,
    note: "Giving another person’s name merges the two.",
    confirmLabel: "Rename",
    inputText: name,
  };
  return promptForName(dialogOptions, async ({ inputText: newName }) => {
    const response = await sendRequest("PATCH", ["people", name], { body: { name: newName } });
    return resolveQuestions(response, { confirmLabel: "Merge", isDestructive: true });
  });
}

/** Return a thumbnail of the API resource at `pathSegments` with a delete button. `description` is its alt text. */
function createDeletableThumbnail(pathSegments, description) {
  const thumbnail = cloneTemplate("thumbnail-template");
  const imageUrl = buildApiUrl(pathSegments);
  Object.assign($("img", thumbnail), { src: imageUrl, alt: description });
  $("button", thumbnail).ariaLabel = `Delete ${description}`;
  $("button", thumbnail).onclick = () =>
    runUserAction(thumbnail, async () => {
      const title = `Delete ${description} for good?`;
      const confirmation = await showDialog({ title, confirmLabel: "Delete", imageUrl, isDestructive: true });
      return confirmation && sendRequest("DELETE", pathSegments);
    });
  return thumbnail;
}
