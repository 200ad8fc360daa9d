// The prompt "Is this Ada?", which shows the new face beside the enrolled one.
import { runUserAction } from "./api.js";
import { CLICK_GUARD_DELAY_MS } from "./dialogs.js";
import { $, $$, setImageSource, setText } from "./dom.js";
import { getPortraitUrl } from "./people.js";
import { submitChange } from "./questions.js";

/**
 * Show the prompt in `row` for the visit or visitor at `pathSegments`, whose face is at `imageUrl`.
 * It is hidden unless there is a `guessedName` and both faces can be shown, as the user could not check it otherwise.
 * One click on Yes enrols the face, so Yes is briefly disabled after the prompt appears, changes or moves.
 */
export function renderGuessPrompt(row, pathSegments, guessedName, imageUrl) {
  const portraitUrl = guessedName && imageUrl && getPortraitUrl(guessedName);
  const guessPrompt = Object.assign($(".guess", row), { hidden: !portraitUrl });
  const [yesButton, noButton] = $$("button", guessPrompt);
  for (const nameElement of $$("bdi", guessPrompt)) setText(nameElement, portraitUrl ? guessedName : "");
  setImageSource($(".new-face", guessPrompt), portraitUrl && imageUrl);
  setImageSource($(".enrolled-face", guessPrompt), portraitUrl);
  const layoutKey = portraitUrl && `${guessedName} ${imageUrl} ${guessPrompt.offsetTop} ${guessPrompt.offsetLeft}`;
  if (layoutKey !== guessPrompt.layoutKey) {
    yesButton.ariaDisabled = "true";
    clearTimeout(guessPrompt.enableTimer);
    guessPrompt.layoutKey = layoutKey;
    guessPrompt.enableTimer = setTimeout(() => (yesButton.ariaDisabled = null), CLICK_GUARD_DELAY_MS);
  }
  const sendDecision = (decision) =>
    runUserAction(row, () => submitChange([...pathSegments, decision], { name: guessedName }));
  yesButton.onclick = () => yesButton.ariaDisabled || sendDecision("confirm");
  noButton.onclick = () => sendDecision("decline");
}
